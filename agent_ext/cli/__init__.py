"""`jupyter agent`."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from .. import __version__
from ..errors import AgentError
from ..messages import visible

COMMANDS = {
    "run": "Run one prompt, and print the answer",
    "chat": "Talk with the agent in this terminal",
    "review": "Review the git diff, and notebooks in it by cell",
    "sessions": "List, export, import and delete conversations",
    "serve": "Serve JSON-RPC on a Unix socket",
    "verify": "Run a notebook top to bottom in a fresh kernel, and report the first failing cell",
    "record": "Run a notebook, and record its model replies under .agent/ so that it replays with no key",
    "mcp": "Offer the tools and the open notebook to another agent, as an MCP server over stdio",
    "acp": "Let an editor host the agent, by the Agent Client Protocol over stdio",
    "gateway": "Run as a JupyterHub service that holds the keys, relays model calls and keeps budgets",
    "plugins": "List, search, install and remove plugins",
    "doctor": "Check the configuration, model, database and extension",
}


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser("jupyter agent", description="An agent for your notebooks and data.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary}.")
        # Only the command that was asked for is imported.
        if name in arguments[:1]:
            module = import_module(f"{__name__}.{name}")
            module.add_arguments(command)
            command.set_defaults(main=module.main)
    options = parser.parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return int(options.main(options))
    except AgentError as error:
        print(visible(f"Error: {error}"), file=sys.stderr)
        return 1
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 130
