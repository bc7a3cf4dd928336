"""`jupyter agent plugins`."""

import argparse
import asyncio
import shlex
import sys
from importlib import import_module

from .. import config_files, plugins
from ..engine.commands import COMMANDS
from ..messages import visible
from ..plugins import installing
from ..plugins.index import Index
from .terminal import print_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    actions.add_parser("list", help="load every plugin, and show what it offers or why it was skipped")
    actions.add_parser("search", help="look in the index").add_argument("words", nargs="*", metavar="WORD")
    actions.add_parser("install", help="install or replace one from the index").add_argument("name")
    actions.add_parser("remove", help="remove one that came from an index").add_argument("name")


def main(options: argparse.Namespace) -> int:
    settings = config_files.load()
    match options.action:
        case "list":
            import_module("agent_ext.engine.routes")  # It registers the commands whose names are taken.
            rows = []
            for plugin in asyncio.run(plugins.follow(settings, COMMANDS)).listing():
                about = f"SKIPPED: {plugin['problem']}" if plugin["problem"] else ", ".join(plugin["offers"])
                rows.append([plugin["name"], plugin["version"] or "built in", about])
            print_table(rows)
        case "search":
            rows = [
                [entry.name, entry.version, entry.description]
                for entry in Index(settings).search(options.words)
            ]
            print_table(rows or [["Nothing in the index matches."]])
        case "install":
            missing = installing.install(settings, options.name)
            print(f"Installed {options.name}. A running server takes it up with its next message.")
            print("One that has already loaded another version of it needs a restart, and says so.")
            if missing:
                line = shlex.join([sys.executable, "-m", "pip", "install", *missing])
                print(visible(f"It needs packages that are missing, and were not installed: {line}"))
        case "remove":
            installing.remove(settings, options.name)
            print(f"Removed {options.name}. A running server stops using it with its next message.")
    return 0
