"""`jupyter agent run`: the answer goes to standard output, and all else to standard error."""

import argparse
import sys
import tempfile
from contextlib import closing, redirect_stdout
from functools import partial
from pathlib import Path

import msgspec

from .. import events
from ..agent import Agent, RunOptions
from ..api import MAX_MESSAGE
from ..client import local
from ..client.lines import line_for
from ..errors import BadRequest, RunFailed
from ..messages import visible
from ..workspace import Workspace
from . import piped
from .options import add_options, settings_of
from .terminal import note, print_json

EXIT_STATUS = {"done": 0, "failed": 1, "limit": 3, "cancelled": 130}
IN_NOTEBOOK = "The notebook is the result. Build it with edit_cells, as code and prose that run from the top."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prompt", nargs="?", default="-", help="default: standard input")
    add_options(parser)
    parser.add_argument("--stdin", action="store_true", help="wait for standard input, however slow it is")
    parser.add_argument(
        "--attach", metavar="FILE", action="append", default=[], help="an image or document; repeatable"
    )
    parser.add_argument(
        "--notebook", metavar="FILE", help="do the work in a new notebook, and save it executed"
    )
    parser.add_argument("--stream-json", action="store_true", help="print each event as a line of JSON")


def main(options: argparse.Namespace) -> int:
    if options.prompt == "-":
        options.prompt = piped.read(MAX_MESSAGE, wanted=True).decode("utf-8-sig", "replace").strip()
        if not options.prompt:
            raise BadRequest("Give a prompt, as an argument or on standard input.")
    elif (
        data := piped.read(local.shared().call("GET", "uploads")["max_bytes"], wanted=options.stdin)
    ).strip():
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "stdin")).write_bytes(data)
            return _run(options, path)
    return _run(options)


def _run(options: argparse.Namespace, *attachments: Path) -> int:
    agent = Agent(
        **settings_of(options),
        workspace=options.workspace,
        session=options.session,
        approve=options.yes or (None if sys.stdin and sys.stdin.isatty() else False),
    )
    how: RunOptions = {"attachments": [*options.attach, *attachments]}
    if options.notebook:
        notebook = _new_notebook(options)
        how.update({"notebook": notebook, "context": IN_NOTEBOOK})
    show = partial(print_json, out=sys.stdout) if options.stream_json else _Printer().show
    # What a hook or a plugin's tool prints is no part of the answer.
    with redirect_stdout(sys.stderr), agent, closing(agent.stream(options.prompt, **how)) as stream:
        for event in stream:
            show(event)
    assert isinstance(event, events.AgentEnd)
    if options.notebook and event.status == "done":
        _execute(agent, notebook)
    return EXIT_STATUS[event.status]


def _new_notebook(options: argparse.Namespace) -> Path:
    path = Workspace(Path(options.workspace).resolve()).resolve(options.notebook)
    if path.suffix != ".ipynb" or path.exists():
        raise BadRequest(f"--notebook needs the name of an .ipynb file that doesn't exist yet, not {path}.")
    return path


def _execute(agent: Agent, notebook: Path) -> None:
    """The agent was closed, so this is a fresh kernel: the saved outputs are those of a run from the top."""
    with redirect_stdout(sys.stderr), agent:
        if not notebook.exists():
            agent.run(f"/export {notebook}")
        if any(cell["cell_type"] == "code" for cell in msgspec.json.decode(notebook.read_bytes())["cells"]):
            result = agent.call("run_cells", cells=["*"], path=str(notebook))
            if result.is_error:
                raise RunFailed(f"{notebook.name} doesn't run from the top:\n{result.text[-2000:]}")
    note(f"Saved {notebook}")


class _Printer:
    def __init__(self) -> None:
        self._out, self._streamed = sys.stdout, False

    def show(self, event: events.Event) -> None:
        match event:
            # A pipe gets each reply whole: it can't take back the text of an attempt that is retried.
            case events.MessageDelta() if self._out.isatty():
                self._streamed = True
                print(visible(event.text), end="", file=self._out, flush=True)
            case events.MessageEnd() | events.Notice() | events.AgentEnd() if self._streamed:
                self._streamed = False
                print(file=self._out, flush=True)
            case events.MessageEnd(message=message) if message.content:
                out = sys.stderr if message.tool_calls else self._out
                print(visible(message.content), file=out, flush=True)
            case events.ToolProgress():
                print(visible(event.text), end="", file=sys.stderr, flush=True)
        if isinstance(event, events.AgentEnd) and event.error:
            note(f"Error: {event.error}")
        if line := line_for(event):
            note(f"> {line}" if isinstance(event, events.ToolCall) else line)
