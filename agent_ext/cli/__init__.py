"""`jupyter agent`."""

import argparse
import atexit
import difflib
import gc
import io
import os
import re
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from .. import __version__
from ..errors import AgentError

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


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if match := re.search(r"invalid choice: '(.*)' \(choose from (.*)\)", message):
            near = difflib.get_close_matches(match[1], re.findall(r"[\w-]+", match[2]), n=1)
            message += f"\nDid you mean `{near[0]}`?" if near else ""
        super().error(message)


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = asked = _Parser(
        "jupyter agent",
        description="An agent for your notebooks and data.",
        epilog='To begin: jupyter agent run "What is in this directory?"',
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary}.")
        # Only the command that was asked for is imported.
        if name in arguments[:1]:
            module, asked = import_module(f"{__name__}.{name}"), command
            module.add_arguments(command)
            command.set_defaults(main=module.main)
    options, rest = parser.parse_known_args(["--help"] if list(arguments) in ([], ["help"]) else arguments)
    if rest:
        near = difflib.get_close_matches(rest[0], re.findall(r"--[\w-]+", asked.format_usage()), n=1)
        advice = "" if rest[0].startswith("-") else "\nPut text that has spaces in quotes."
        asked.error(
            f"unrecognized arguments: {' '.join(rest)}" + (f"\nDid you mean {near[0]}?" if near else advice)
        )
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    # nbformat would take over a second to import this optional grammar.
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]
    # Collecting every module's objects at exit would take a fifth of a short command's time.
    atexit.register(gc.freeze)
    # A stream that the caller closed is None, and `print` would send notes to standard output.
    sys.stdout, sys.stderr = (stream or open(os.devnull, "w") for stream in (sys.stdout, sys.stderr))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        options = _parse(sys.argv[1:] if arguments is None else arguments)
        status = int(options.main(options))
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would fail again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (AgentError, OSError) as error:
        from .terminal import note

        note(f"Error: {error}")
        return 1
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 130
