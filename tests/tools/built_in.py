from importlib import import_module

from agent_ext.tooling import Tool
from agent_ext.tools import MODULES


def built_in() -> dict[str, Tool]:
    values = (value for name in MODULES for value in vars(import_module(f"agent_ext.tools.{name}")).values())
    return {value.name: value for value in values if isinstance(value, Tool)}
