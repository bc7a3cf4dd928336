"""`jupyter agent verify`."""

import argparse
from pathlib import Path

from ..agent import Agent
from ..messages import ToolResult, visible


def notebook_file(name: str) -> Path:
    path = Path(name).expanduser().resolve()
    if path.suffix.lower() != ".ipynb" or not path.is_file():
        raise argparse.ArgumentTypeError(f"there is no .ipynb file {path}")
    return path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("notebook", type=notebook_file)
    parser.add_argument("--yes", action="store_true", help="run its cells without showing them first")


def run_through(notebook: Path, approve: bool | None) -> ToolResult:
    with Agent(workspace=notebook.parent, scope="coding", approve=approve) as agent:
        return agent.call("verify_notebook", path=notebook.name)


def main(options: argparse.Namespace) -> int:
    result = run_through(options.notebook, options.yes or None)
    print(visible(result.text))
    return int(result.is_error)
