"""`jupyter agent verify`."""

import argparse
from pathlib import Path

from ..agent import Agent
from ..messages import ToolResult, visible


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("notebook", type=Path)
    parser.add_argument("--yes", action="store_true", help="run its cells without showing them first")


def run_through(notebook: Path, approve: bool | None) -> ToolResult:
    path = notebook.expanduser().resolve()
    with Agent(workspace=path.parent, scope="coding", approve=approve) as agent:
        return agent.call("verify_notebook", path=path.name)


def main(options: argparse.Namespace) -> int:
    result = run_through(options.notebook, options.yes or None)
    print(visible(result.text))
    return int(result.is_error)
