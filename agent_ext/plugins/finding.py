"""Entry points, from the environment, PYTHONPATH and `plugins install`, never the current directory."""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING
from urllib.parse import unquote

from ..config import Settings
from ..errors import AgentError, ConfigError
from .plugin import Plugin, admit, read

if TYPE_CHECKING:
    from importlib.metadata import Distribution

GROUP = "agent_ext.plugins"
CHECKSUM = ".sha256"
_imported: dict[str, object] = {}


def folder(settings: Settings) -> Path:
    """Holds each installed wheel in a folder of its own. No tool may touch the data directory."""
    return Path(settings.data_dir, "plugins")


def installed(settings: Settings) -> list[Path]:
    try:
        return [folder(settings) / name for name in sorted(os.listdir(folder(settings))) if name[0] != "."]
    except OSError:
        return []


def sites() -> list[str]:
    """Not all of `sys.path`: Python puts a notebook's or a script's own directory there."""
    # A relative or empty entry of PYTHONPATH would mean whichever directory the program starts in.
    named = {os.path.normpath(p) for p in os.environ.get("PYTHONPATH", "").split(os.pathsep)}
    return [
        p
        for p in sys.path
        if os.path.isabs(p) and (p in named or p.endswith(("site-packages", "dist-packages")))
    ]


def fingerprint(settings: Settings) -> object:
    """Taken for every message, so it is cheap."""
    stamps = []
    for place in [*sites(), *map(str, installed(settings))]:
        with suppress(OSError):
            stat = os.stat(place)
            stamps.append((place, stat.st_ino, stat.st_mtime_ns))
    return stamps, tuple(settings.plugins.blocklist)


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def require_unblocked(settings: Settings, *names: str) -> None:
    for pattern in settings.plugins.blocklist:
        if any(fnmatchcase(canonical(name), canonical(pattern)) for name in names if name):
            if pattern in settings.locks.plugins:
                raise settings.locks.refusal("plugins.blocklist", f"`{pattern}` forbids it.")
            raise ConfigError(f"`{pattern}` in the setting `plugins.blocklist` forbids it.")


@dataclass(frozen=True)
class Found:
    plugin: Plugin
    distribution: Distribution
    place: Path

    def load(self, settings: Settings, earlier: Sequence[Plugin], commands: Collection[str]) -> Plugin:
        if self.plugin.problem:
            return self.plugin
        try:
            checksum = (self.place / CHECKSUM).read_text() if (self.place / CHECKSUM).exists() else ""
            require_unblocked(settings, self.plugin.name, self.distribution.name, checksum)
            if any(other.name == self.plugin.name and not other.problem for other in earlier):
                raise ConfigError("another plugin has that name.")
            return admit(read(self.plugin, self._module(checksum)), earlier, commands)
        except BaseException as error:  # On this thread, even an interrupt is the plugin's own doing.
            why = str(error) if isinstance(error, AgentError) else f"{type(error).__name__}: {error}"
            return replace(self.plugin, problem=why)

    def _module(self, checksum: str) -> ModuleType:
        if not re.fullmatch(r"\w+(\.\w+)*", self.plugin.module):
            raise ConfigError(f"its entry point must name a module, not `{self.plugin.module}`.")
        top, build = self.plugin.module.partition(".")[0], (self.place, self.plugin.version, checksum)
        if top in sys.modules and _imported.get(top, build) != build:
            raise ConfigError("it changed after it was loaded. Restart the Jupyter server, or this program.")
        if str(self.place) not in sys.path:
            # Last, so that it can stand in for none of the environment's packages.
            sys.path.append(str(self.place))
        spec = importlib.util.find_spec(top)
        own = PathFinder.find_spec(top, [str(self.place), *sites()])
        if spec and _file(spec) != _file(own) and not self._is_its_source(spec.origin):
            raise ConfigError(f"{spec.origin} would be imported in its place. Rename that.")
        _imported[top] = build
        return importlib.import_module(self.plugin.module)

    def _is_its_source(self, origin: str | None) -> bool:
        """An editable install leaves its modules where they were written."""
        source = json.loads(self.distribution.read_text("direct_url.json") or "{}")
        inside = unquote(source.get("url", "")).rstrip("/") + "/"
        editable = source.get("dir_info", {}).get("editable")
        return bool(origin and editable and unquote(Path(origin).as_uri()).startswith(inside))


def _file(spec: ModuleSpec | None) -> str | None:
    return os.path.realpath(spec.origin) if spec and spec.origin else None


def entry_points(settings: Settings) -> Iterator[Found]:
    from importlib.metadata import distributions

    importlib.invalidate_caches()
    for place in dict.fromkeys(path.resolve() for path in [*map(Path, sites()), *installed(settings)]):
        for distribution in sorted(distributions(path=[str(place)]), key=_declared):
            if GROUP not in _declared(distribution):
                continue
            try:
                points, version = distribution.entry_points.select(group=GROUP), distribution.version
                plugins = [Plugin(point.name, point.value, version or "?") for point in points]
            except Exception as error:
                plugins = [Plugin(place.name, "", "?", f"its metadata in {place} is damaged: {error}")]
            yield from (Found(plugin, distribution, place) for plugin in plugins)


def _declared(distribution: Distribution) -> str:
    try:
        return distribution.read_text("entry_points.txt") or ""
    except (OSError, ValueError):
        return ""
