"""The plugins of this process. Ours and others' are read by the one specification in `plugin`."""

import asyncio
import functools
import threading
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path

from ..config import Settings
from ..messages import Json
from ..providers.catalog import MakeProvider
from ..tooling import Tool, Watcher
from ..tools import MODULES
from . import finding
from .plugin import Command, Plugin, read

# Not left to the package's metadata, which goes stale in an editable install.
SHIPPED = {name: f"agent_ext.tools.{name}" for name in MODULES}
SHIPPED |= {"lsp": "agent_ext.lsp", "computer": "agent_ext.computer"}


@dataclass(frozen=True)
class Plugins:
    each: tuple[Plugin, ...]

    @cached_property
    def tools(self) -> dict[str, Tool]:
        return {name: tool for plugin in self.each for name, tool in plugin.tools.items()}

    @cached_property
    def commands(self) -> dict[str, Command]:
        return {name: command for plugin in self.each for name, command in plugin.commands.items()}

    @cached_property
    def providers(self) -> dict[str, MakeProvider]:
        return {name: make for plugin in self.each for name, make in plugin.providers.items()}

    @property
    def hooks(self) -> list[object]:
        return [plugin.hooks for plugin in self.each if plugin.hooks]

    @property
    def watchers(self) -> list[Watcher]:
        return [plugin.watcher for plugin in self.each if plugin.watcher]

    @property
    def guidance(self) -> list[Path]:
        return [plugin.guidance for plugin in self.each if plugin.guidance]

    @property
    def problems(self) -> list[str]:
        return [f"The plugin {p.name} was skipped: {p.problem}" for p in self.each if p.problem]

    def listing(self) -> list[Json]:
        return [plugin.summary() for plugin in self.each]


@functools.cache
def shipped() -> Plugins:
    return Plugins(tuple(read(Plugin(name, path), import_module(path)) for name, path in SHIPPED.items()))


_loading = threading.Lock()
_active: tuple[object, Plugins] | None = None


def active() -> Plugins:
    """As of the last `follow`. One set serves the process, as imported modules do."""
    return _active[1] if _active else shipped()


async def follow(settings: Settings, commands: Collection[str] = ()) -> Plugins:
    """Take up what was installed, removed or blocked. `commands` are the names that are taken."""
    state = finding.fingerprint(settings)
    if not (_active and _active[0] == state):
        await asyncio.to_thread(_load, settings, commands, state)
    return active()


def _load(settings: Settings, commands: Collection[str], state: object) -> None:
    global _active
    with _loading:
        loaded = shipped()
        for found in finding.entry_points(settings):
            loaded = Plugins((*loaded.each, found.load(settings, loaded.each, commands)))
        _active = state, loaded
