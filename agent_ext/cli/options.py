"""The options that mean the same to every command that has them."""

import argparse
import os
from typing import Any

from ..messages import Json

_OPTIONS: dict[str, dict[str, Any]] = {
    "workspace": {
        "metavar": "DIR",
        "type": lambda name: os.path.abspath(os.path.expanduser(name)),
        "default": ".",
        "help": "the directory to work in; default: this one",
    },
    "model": {"metavar": "M", "help": "provider/model"},
    "scope": {"metavar": "S", "help": "ask, research, plan, coding or computer_use"},
    "tools": {
        "metavar": "A,B",
        "type": lambda names: names.replace(",", " ").split(),
        "help": "offer these tools only",
    },
    "session": {"metavar": "NAME", "help": "continue the workspace's conversation of that name"},
    "yes": {"action": "store_true", "help": "approve what would have been asked"},
}


def add_options(parser: argparse.ArgumentParser, *names: str) -> None:
    """With no names, all of them."""
    for name in names or _OPTIONS:
        parser.add_argument(f"--{name}", **_OPTIONS[name])


def settings_of(options: argparse.Namespace) -> Json:
    """The model, scope and tools, as far as they were given."""
    return {name: value for name in ("model", "scope", "tools") if (value := vars(options)[name]) is not None}
