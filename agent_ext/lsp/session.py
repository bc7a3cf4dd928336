"""The servers of one session, and what they find, in words."""

import asyncio
import os
import re
import shlex
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import Refused, ToolError
from ..process import environment
from ..tooling import Action, Context
from . import sources
from .options import PYTHON, Options, ServerOptions
from .sources import Source

if TYPE_CHECKING:
    from .server import Problem, Server

NOTE = (
    "This starts a language server until the session ends, with your rights and in no sandbox. "
    "It reads the workspace, and some servers run code that they find there."
)
# pyflakes words a top-level `await` as a `yield`.
_FINE_IN_A_CELL = re.compile(r"(await|async|'yield').*(outside|only)|__future__", re.IGNORECASE)


def started(context: Context) -> "dict[str, Server]":
    return context.run.notes.get(__name__, {})  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Language:
    context: Context
    options: ServerOptions

    @classmethod
    def of(cls, context: Context, path: Path, language: str = "") -> "Language":
        for options in [*context.options("lsp", Options).servers, PYTHON]:
            if options.language.lower() == language if language else path.suffix in options.extensions:
                return cls(context, options)
        kind = language or path.suffix or path.name
        raise ToolError(f"No language server is set for {kind}. The user adds one in plugins.settings.lsp.")

    @property
    def _key(self) -> str:
        return repr(self.options.trait_values())

    @property
    def running(self) -> "Server | None":
        server = started(self.context).get(self._key)
        return server if server and server.alive else None

    def _launch(self) -> tuple[list[str], dict[str, str]]:
        """Nothing is looked up in the workspace, though a virtual environment there may be on PATH."""
        environ, root = environment(self.context.run.secrets), self.context.workspace.root
        for name in environ.keys() & {"PATH", "PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV"}:
            folders = filter(os.path.isabs, environ[name].split(os.pathsep))
            environ[name] = os.pathsep.join(f for f in folders if not Path(f).resolve().is_relative_to(root))
        name, *arguments = self.options.command
        program = shutil.which(os.path.expanduser(name), path=environ.get("PATH", os.defpath))
        if not (program and os.path.isabs(program)):
            raise ToolError(
                f"`{name}` is not on PATH outside the workspace. The user can give its full path."
            )
        return [program, *arguments], {name: value for name, value in environ.items() if value}

    async def server(self) -> "Server":
        """Starting one is a step of its own through the gate, also after a crash."""
        context, run = self.context, self.context.run
        async with run.notes.setdefault(f"{__name__}.starting", asyncio.Lock()):
            command, environ = await asyncio.to_thread(self._launch)
            if (server := self.running) is None:
                try:
                    module = await asyncio.to_thread(import_module, f"{__package__}.server")
                except ImportError:
                    raise ToolError("Language servers need `pip install 'agent-ext[lsp]'`.") from None
                line = shlex.join(command)
                await context.authorise(Action(frozenset({"execute"}), command=line, preview=line, note=NOTE))
                server = module.Server(
                    self.options, context.workspace.root, context.options("lsp", Options).seconds
                )
                run.notes.setdefault(__name__, {})[self._key] = server
                run.cleanups.push_async_callback(asyncio.to_thread, server.stop)
            await asyncio.to_thread(server.start, command, environ)
            return server

    def shown_as(self, source: Source) -> Path:
        """A notebook's code passes for a file beside it, so that its imports are found. None is written."""
        return Path(f"{source.path}{self.options.extensions[0]}") if source.language else source.path

    async def problems(self, server: "Server", source: Source) -> "list[Problem]":
        found = await asyncio.to_thread(server.problems, self.shown_as(source), source.text)
        return [p for p in found if not (source.language and _FINE_IN_A_CELL.search(p.message))]

    async def places(self, source: Source, at: tuple[int, int], references: bool) -> list[tuple[str, str]]:
        server = await self.server()
        found = await asyncio.to_thread(server.places, self.shown_as(source), source.text, at, references)
        return await asyncio.to_thread(self._quoted, source, found)

    def _quoted(self, source: Source, found: Sequence[tuple[Path, int]]) -> list[tuple[str, str]]:
        """The server sees more than the model may."""
        workspace, known = self.context.workspace, {self.shown_as(source): source}
        rows, withheld = [], 0
        for path, line in found:
            try:
                if path not in known:
                    if workspace.hides(real := workspace.resolve(path)):
                        raise Refused
                    known[path] = sources.of_file(real, workspace.relative(real))
                rows.append((known[path].place(line), known[path].written(line)))
            except ToolError:
                withheld += 1
        if withheld:
            rows.append((f"[{withheld} left out: outside the workspace, hidden or unreadable]", ""))
        return rows
