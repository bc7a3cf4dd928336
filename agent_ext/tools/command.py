"""Shell commands."""

import asyncio
import functools
import os
import shutil
import sys
import tempfile
from pathlib import Path

from msgspec.structs import replace

from ..errors import ToolError
from ..messages import ToolResult
from ..process import environment
from ..tooling import Action, Context, tool
from . import sandbox
from .capture import capture
from .danger import danger


@functools.cache
def shell() -> str:
    """The path of the shell. Not the user's own: models write bash far better than fish or csh."""
    if sys.platform == "win32":
        return os.environ.get("COMSPEC", "cmd.exe")
    return shutil.which("bash") or "/bin/sh"


def _describe(context: Context, command: str, working_dir: str, network: bool) -> Action:
    if not command.strip() or "\0" in command:
        raise ToolError("The command is empty, or holds a NUL character.")
    directory = context.workspace.directory(working_dir)
    if why := sandbox.obstacle(context.settings):
        note = f"It is not sandboxed, as {why}: it can change any of your files and reach the network."
    elif network:
        note = (
            "It is sandboxed, to write only in the workspace, but it can reach the network and local "
            "services, and send them any file that it can read, saved logins such as ~/.ssh included."
        )
    else:
        note = "It is sandboxed: it can write only in the workspace, and has no network."
    if directory != context.workspace.root:
        note += f" It runs in {context.workspace.relative(directory)}."
    return Action(
        frozenset({"execute", "network"} if network else {"execute"}),
        reads=(directory,),
        command=command,
        preview=command,
        language=Path(shell()).stem.lower(),
        note=note,
        danger=danger(command),
    )


def _temporary(context: Context) -> Path:
    """One for the session, so that a command finds what the last one left."""
    folder: Path | None = context.run.notes.get(__name__)
    if folder is None or not folder.is_dir():
        made = tempfile.TemporaryDirectory(prefix="agent-", ignore_cleanup_errors=True)
        context.run.cleanups.push_async_callback(asyncio.to_thread, made.cleanup)
        folder = context.run.notes[__name__] = Path(made.name).resolve()
    return folder


@tool(effect="execute", describe=_describe)
async def execute_command(
    context: Context, command: str, working_dir: str = ".", network: bool = False
) -> ToolResult:
    """Run a command in a new shell, with no input. Redirect the output of background jobs to a file.

    Args:
        network: Set if it needs the network, or localhost.
    """
    directory = context.workspace.directory(working_dir)
    variables = environment(context.run.secrets) | {"PYTHONUNBUFFERED": "1"}
    arguments = [shell(), "-c", command]
    if await asyncio.to_thread(sandbox.obstacle, context.settings):
        line = f'"{shell()}" /d /s /c "{command}"'
        return await capture(context, line if sys.platform == "win32" else arguments, directory, variables)
    box = sandbox.Sandbox(context.workspace, _temporary(context), network, context.settings.files)
    arguments = await asyncio.to_thread(box.wrap, arguments, directory)
    result = await capture(context, arguments, directory, variables | box.environment)
    # Whatever the status: in `curl … | head` the failure isn't the last command's.
    hint = box.explain(result.text[-4000:]) if result.is_error or len(result.text) < 500 else ""
    return replace(result, text=f"{result.text}\n[{hint}]") if hint else result
