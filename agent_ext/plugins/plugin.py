"""What a plugin's module may hold. All of it is optional.

`@tool` functions     join the menu
`COMMANDS`            {name: function(context, argument) -> Markdown}; the docstring is its help
`PROVIDERS`           {name: function(model_id, settings) -> Provider or Model}; its `models` are listed
`before_prompt`, `before_tool`, `after_tool`, `at_end`    as in a hook file
`watch`               a `Watcher`
`GUIDANCE`            a folder with `skills/`, `packs/` or `prompts/` in it
"""

import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import ConfigError
from ..harness.hooks import MOMENTS
from ..messages import Json
from ..providers.catalog import MakeProvider
from ..providers.presets import PRESETS
from ..tooling import Action, Context, Tool, Watcher

Command = Callable[[Context, str], Any]
# Runs and faces add these themselves.
_LATE_TOOLS = ("ask_agent", "read_attachment", "search_mcp_tools", "call_mcp_tool")


@dataclass(frozen=True)
class Plugin:
    name: str
    module: str
    version: str = ""
    """Empty for one that ships with the agent."""
    problem: str = ""
    """Why it was skipped."""
    tools: Mapping[str, Tool] = field(default_factory=dict)
    commands: Mapping[str, Command] = field(default_factory=dict)
    providers: Mapping[str, MakeProvider] = field(default_factory=dict)
    hooks: object = None
    watcher: Watcher | None = None
    guidance: Path | None = None

    def summary(self) -> Json:
        parts = {"hooks": self.hooks, "a watcher": self.watcher, "guidance": self.guidance}
        offers = [*self.tools, *(f"/{n}" for n in self.commands), *(f"{n}/" for n in self.providers)]
        offers += [name for name, part in parts.items() if part]
        about = {"name": self.name, "module": self.module, "version": self.version, "problem": self.problem}
        return about | {"built_in": not self.version, "offers": offers}


def read(plugin: Plugin, module: ModuleType) -> Plugin:
    names = vars(module)
    return replace(
        plugin,
        tools={value.name: value for value in names.values() if isinstance(value, Tool)},
        commands=dict(names.get("COMMANDS", {})),
        providers=dict(names.get("PROVIDERS", {})),
        hooks=module if any(moment in names for moment in MOMENTS) else None,
        watcher=None if isinstance(names.get("watch"), Tool) else names.get("watch"),
        guidance=Path(names["GUIDANCE"]) if "GUIDANCE" in names else None,
    )


def admit(plugin: Plugin, earlier: Sequence[Plugin], commands: Collection[str]) -> Plugin:
    """Check somebody else's plugin, so that a fault in it shows now and not in every run."""
    known = {name: tool for other in earlier for name, tool in other.tools.items()}
    # It may import another's tool in order to call it.
    tools = {name: tool for name, tool in plugin.tools.items() if known.get(name) is not tool}
    taken_commands = [*commands, *(name for other in earlier for name in other.commands)]
    taken_providers = [*PRESETS, "scripted", "local", *(n for other in earlier for n in other.providers)]
    _check("tool", tools, [*known, *_LATE_TOOLS], r"(?!mcp_)[\w-]{1,64}")
    _check("command", plugin.commands, taken_commands, r"[a-z0-9][a-z0-9_-]*")
    _check("provider", plugin.providers, taken_providers, r"[\w-]+")
    for name, make in plugin.providers.items():
        ids = getattr(make, "models", ())
        if not (isinstance(ids, list | tuple) and all(isinstance(id, str) for id in ids)):
            raise ConfigError(f"the `models` of its provider `{name}` must be a list of ids.")
    if plugin.watcher and not inspect.iscoroutinefunction(plugin.watcher):
        raise ConfigError("its `watch` must be `async def watch(context, action, execute)`.")
    if plugin.guidance and not (plugin.guidance.is_absolute() and plugin.guidance.is_dir()):
        raise ConfigError(f"its GUIDANCE must be a folder's absolute path, not {plugin.guidance}.")
    unknown = Action(frozenset({"execute"}), foreign=f"the plugin {plugin.name}, which declares no effect")
    for name, tool in tools.items():
        if not (tool.effect or tool.describe):
            tools[name] = replace(tool, effect="execute", describe=lambda context, /, **_: unknown)
        tools[name].warm()
    return replace(plugin, tools=tools)


def _check(kind: str, offered: Mapping[str, object], taken: Collection[str], pattern: str) -> None:
    for name, function in offered.items():
        if name in taken:
            raise ConfigError(f"there already is a {kind} `{name}`, and a plugin can't replace one.")
        if not (re.fullmatch(pattern, name, re.ASCII) and callable(function)):
            raise ConfigError(f"its {kind} `{name}` must be a function, with a name that fits {pattern}.")
