"""From a chat to something that runs again: `/export` and `/verify`."""

import asyncio
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from ...api import Prompt
from ...errors import BadRequest
from ...markdown import fenced, inert
from ...messages import Message
from ...records import Call
from ...tools.verify import NESTED, VERIFYING
from ..commands import command, require_idle
from ..job import Job


@command
async def verify(job: Job, argument: str) -> Prompt | str:
    """Run the notebook from the top in a fresh kernel, and report the first failure: `/verify [FILE]`"""
    job.setup.locks.require_writing("`/verify`")
    require_idle(job)
    if NESTED in os.environ:
        return VERIFYING
    if not (argument or job.place.notebook):
        raise BadRequest("This chat is in no notebook. Name one: `/verify FILE`.")
    arguments = {"path": argument.strip("\"'")} if argument else {}
    return replace(job.prompt, call=Call("verify_notebook", arguments))


def _cells(messages: Iterable[Message]) -> Iterator[tuple[str, str]]:
    """Each is its language, or nothing for prose, and its text."""
    for message in messages:
        if message.role == "user":
            first, _, rest = message.content.strip().partition("\n")
            yield "", inert(f"## {first}\n\n{rest}".strip())
        elif message.role == "assistant" and message.content.strip():
            yield "", inert(message.content.strip())
        for language, code in message.details.get("ran", ()):
            yield language, code.strip("\n")


def _without_dead_ends(messages: list[Message]) -> list[Message]:
    """What the model said while announcing calls that all failed went nowhere."""
    failed = {message.call_id for message in messages if message.is_error and not message.details.get("ran")}
    return [m for m in messages if not (m.tool_calls and all(call.id in failed for call in m.tool_calls))]


def _write(path: Path, cells: list[tuple[str, str]]) -> None:
    from nbformat import v4, writes

    if path.suffix.lower() == ".md":
        text = "\n\n".join(fenced(text, language) if language else text for language, text in cells) + "\n"
    else:
        language = next((language for language, _ in cells if language), "python")
        made = [v4.new_code_cell(text) if kind else v4.new_markdown_cell(text) for kind, text in cells]
        text = writes(v4.new_notebook(cells=made, metadata={"kernelspec": _kernel_for(language)}))
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("x", encoding="utf-8") as file:
        file.write(text)


def _kernel_for(language: str) -> dict[str, str]:
    from jupyter_client.kernelspec import KernelSpecManager

    specs = {name: found["spec"] for name, found in KernelSpecManager().get_all_specs().items()}
    fitting = [name for name, spec in specs.items() if spec["language"].lower() == language]
    name = "python3" if language == "python" else next(iter(fitting), language)
    return {"name": name, "display_name": specs.get(name, {}).get("display_name", name), "language": language}


@command
async def export(job: Job, argument: str) -> str:
    """Save the conversation as a notebook or Markdown, with the code that worked: `/export [FILE]`"""
    job.setup.locks.require_writing("`/export`")
    session = job.conversation.session
    branch = await job.conversation.store.branch(session.id, session.head) if session.head else []
    turns = [messages for _, messages in branch if messages and not messages[0].content.startswith("/")]
    cells = [cell for messages in turns for cell in _cells(_without_dead_ends(messages))]
    if not cells:
        raise BadRequest("There is nothing to export yet.")
    words = re.findall(r"[^\W_]+", session.title.lower())[:6] or ["chat"]
    name = argument.strip("\"'") or f"{'-'.join(words)}.ipynb"
    path = job.workspace.resolve(name)
    if path.suffix.lower() not in (".ipynb", ".md"):
        raise BadRequest("The file's name must end in .ipynb or .md.")
    try:
        await asyncio.to_thread(_write, path, cells)
    except OSError as error:
        raise BadRequest(f"{name} can't be written: {error.strerror}. Give another name.") from None
    count = sum(bool(language) for language, _ in cells)
    return f"Wrote `{job.workspace.relative(path)}`, with {count} piece{'s' * (count != 1)} of code."
