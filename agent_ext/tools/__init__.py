"""The built-in tools. Each of these modules is a plugin."""

from importlib import import_module

from ..tooling import Tool

MODULES = (
    "files",
    "find",
    "command",
    "git",
    "patch",
    "repo_map",
    "kernel",
    "notebook",
    "paging",
    "verify",
    "database",
    "web",
    "dialogue",
    "guidance",
    "memory",
)


def built_in() -> dict[str, Tool]:
    modules = [import_module(f"{__name__}.{name}") for name in MODULES]
    return {
        value.name: value for module in modules for value in vars(module).values() if isinstance(value, Tool)
    }
