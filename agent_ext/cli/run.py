"""`jupyter agent run`: the answer goes to standard output, and all else to standard error."""

import argparse
import sys
from contextlib import closing
from pathlib import Path

import msgspec

from .. import events
from ..agent import Agent, RunOptions
from ..client.lines import call_line, last_line
from ..errors import BadRequest, RunFailed
from ..messages import visible
from ..workspace import Workspace

EXIT_STATUS = {"done": 0, "failed": 1, "limit": 3, "cancelled": 130}
IN_NOTEBOOK = "The notebook is the result. Build it with edit_cells, as code and prose that run from the top."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("prompt")
    parser.add_argument("--workspace", metavar="DIR", help="the directory to work in; default: this one")
    parser.add_argument("--model", metavar="M", help="provider/model")
    parser.add_argument("--scope", metavar="S", help="ask, research, plan, coding or computer_use")
    parser.add_argument("--tools", metavar="A,B", help="offer these tools only")
    parser.add_argument(
        "--session", metavar="NAME", help="continue the workspace's conversation of that name"
    )
    parser.add_argument(
        "--attach", metavar="FILE", action="append", default=[], help="an image or document; repeatable"
    )
    parser.add_argument(
        "--notebook", metavar="FILE", help="do the work in a new notebook, and save it executed"
    )
    parser.add_argument("--yes", action="store_true", help="approve what would have been asked")
    parser.add_argument("--stream-json", action="store_true", help="print each event as a line of JSON")


def main(options: argparse.Namespace) -> int:
    agent = Agent(
        options.model,
        workspace=options.workspace,
        tools=None if options.tools is None else options.tools.replace(",", " ").split(),
        scope=options.scope,
        session=options.session,
        approve=options.yes or (None if sys.stdin and sys.stdin.isatty() else False),
    )
    how: RunOptions = {"attachments": options.attach}
    if options.notebook:
        notebook = _new_notebook(options)
        how.update({"notebook": notebook, "context": IN_NOTEBOOK})
    with agent, closing(agent.stream(options.prompt, **how)) as stream:
        for event in stream:
            if options.stream_json:
                sys.stdout.buffer.write(msgspec.json.encode(event) + b"\n")
                sys.stdout.flush()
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
    _note(f"Saved {notebook}")


def _print(event: events.Event) -> None:
    # A pipe gets each reply whole: it can't take back the text of an attempt that is retried.
    live = sys.stdout.isatty()
    match event:
        case events.MessageDelta() if live:
            print(visible(event.text), end="", flush=True)
        case events.MessageEnd(message=message) if message.content:
            out = sys.stderr if message.tool_calls and not live else sys.stdout
            print("" if live else message.content, file=out, flush=True)
        case events.ToolCall():
            _note(f"> {call_line(event)}")
        case events.ToolProgress():
            print(visible(event.text), end="", file=sys.stderr, flush=True)
        case events.ToolExecutionEnd(is_error=True):
            _note(f"  {last_line(event.text)}")
        case events.Notice() | events.Compaction():
            _note(event.text)
        case events.AgentEnd():
            if event.error:
                _note(f"Error: {event.error}")
            if event.usage.seconds:
                _note(str(event.usage))


def _note(text: str) -> None:
    print(visible(text), file=sys.stderr, flush=True)
