"""`jupyter agent run`: the answer goes to standard output, and all else to standard error."""

import argparse
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec

from .. import events
from ..agent import Agent, RunOptions
from ..api import MAX_MESSAGE
from ..client import local
from ..client.lines import call_line, child_line, last_line
from ..errors import BadRequest, RunFailed
from ..messages import Json, visible
from ..workspace import Workspace
from . import piped
from .terminal import note, print_json

EXIT_STATUS = {"done": 0, "failed": 1, "limit": 3, "cancelled": 130}
IN_NOTEBOOK = "The notebook is the result. Build it with edit_cells, as code and prose that run from the top."


def add_settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workspace", metavar="DIR", help="the directory to work in; default: this one")
    parser.add_argument("--model", metavar="M", help="provider/model")
    parser.add_argument("--scope", metavar="S", help="ask, research, plan, coding or computer_use")
    parser.add_argument("--tools", metavar="A,B", help="offer these tools only")
    parser.add_argument(
        "--session", metavar="NAME", help="continue the workspace's conversation of that name"
    )
    parser.add_argument("--yes", action="store_true", help="approve what would have been asked")


def settings_of(options: argparse.Namespace) -> Json:
    """The model, scope and tools, as far as they were given."""
    tools = None if options.tools is None else options.tools.replace(",", " ").split()
    given = {"model": options.model, "scope": options.scope, "tools": tools}
    return {name: value for name, value in given.items() if value is not None}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prompt", nargs="?", default="-", help="default: standard input")
    add_settings(parser)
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
    with agent, closing(agent.stream(options.prompt, **how)) as stream:
        for event in stream:
            if options.stream_json:
                print_json(event)
            else:
                _print(event)
    assert isinstance(event, events.AgentEnd)
    if options.notebook and event.status == "done":
        _execute(agent, notebook)
    return EXIT_STATUS[event.status]


def _new_notebook(options: argparse.Namespace) -> Path:
    path = Workspace(Path(options.workspace or ".").expanduser().resolve()).resolve(options.notebook)
    if path.suffix != ".ipynb" or path.exists():
        raise BadRequest(f"--notebook needs the name of an .ipynb file that doesn't exist yet, not {path}.")
    return path


def _execute(agent: Agent, notebook: Path) -> None:
    """The agent was closed, so this is a fresh kernel: the saved outputs are those of a run from the top."""
    with agent:
        if not notebook.exists():
            agent.run(f"/export {notebook}")
        if any(cell["cell_type"] == "code" for cell in msgspec.json.decode(notebook.read_bytes())["cells"]):
            result = agent.call("run_cells", cells=["*"], path=str(notebook))
            if result.is_error:
                raise RunFailed(f"{notebook.name} doesn't run from the top:\n{result.text[-2000:]}")
    note(f"Saved {notebook}")


def _print(event: events.Event) -> None:
    # A pipe gets each reply whole: it can't take back the text of an attempt that is retried.
    live = sys.stdout.isatty()
    match event:
        case events.MessageDelta() if live:
            print(visible(event.text), end="", flush=True)
        case events.MessageEnd(message=message) if message.content:
            out = sys.stderr if message.tool_calls and not live else sys.stdout
            print("" if live else visible(message.content), file=out, flush=True)
        case events.ToolCall():
            note(f"> {call_line(event)}")
        case events.ToolProgress():
            print(visible(event.text), end="", file=sys.stderr, flush=True)
        case events.ToolExecutionEnd(is_error=True):
            note(f"  {last_line(event.text)}")
        case events.Notice() | events.Compaction():
            note(event.text)
        case events.ChildEvent() if line := child_line(event):
            note(f"  {line}")
        case events.AgentEnd():
            if event.error:
                note(f"Error: {event.error}")
            if event.usage.seconds:
                note(str(event.usage))
