"""Entry points, from the environment, PYTHONPATH and `plugins install`, never the current directory."""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import redirect_stdout, suppress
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
SET_ASIDE = ".old-"
_imported: dict[str, object] = {}


def folder(settings: Settings) -> Path:
    """Holds each installed wheel in a folder of its own. No tool may touch the data directory."""
    return Path(settings.data_dir, "plugins")


def installed(settings: Settings) -> dict[str, Path]:
    """By name. One that was set aside for a replacement counts until that is in place."""
    try:
        names = sorted(os.listdir(folder(settings)))
    except OSError:
        return {}
    places = {name.removeprefix(SET_ASIDE): folder(settings) / name for name in names}
    return {name: place for name, place in sorted(places.items()) if name[0] != "."}


def sites() -> list[str]:
    """Not all of `sys.path`: Python puts a notebook's or a script's own directory there."""
    # A relative or empty entry of PYTHONPATH would mean whichever directory the program starts in.
    named = {os.path.normpath(p) for p in os.environ.get("PYTHONPATH", "").split(os.pathsep)}
    absolute = filter(os.path.isabs, sys.path)
    return [path for path in absolute if path in named or path.endswith(("site-packages", "dist-packages"))]


def _places(settings: Settings) -> list[str]:
    return [*sites(), *map(str, installed(settings).values())]


def fingerprint(settings: Settings) -> object:
    """Taken for every message, so it is cheap."""
    stamps = []
    for place in _places(settings):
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
        # Standard output may be carrying an answer, or JSON.
        with redirect_stdout(sys.stderr):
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
    for place in dict.fromkeys(Path(path).resolve() for path in _places(settings)):
        for distribution in sorted(distributions(path=[str(place)]), key=_text):
            if GROUP not in _text(distribution):
                continue
            try:
                plugins = declared(distribution)
            except Exception as error:
                name = re.search(r"^Name: *(.+)", _text(distribution, "METADATA"), re.MULTILINE)
                plugins = [Plugin(name[1] if name else place.name, "", "?", f"{error} (In {place}.)")]
            yield from (Found(plugin, distribution, place) for plugin in plugins)


def declared(distribution: Distribution) -> list[Plugin]:
    """Raises `ConfigError` with the reason."""
    try:
        points = distribution.entry_points.select(group=GROUP)
    except (TypeError, ValueError, AssertionError):
        raise ConfigError("its entry_points.txt has a line that is not `NAME = MODULE`.") from None
    for point in points:
        if not re.fullmatch(r"\w+(\.\w+)*", point.value):
            module = point.value.partition(":")[0]
            raise ConfigError(f"its entry point must name a module, as `{module}`, not `{point.value}`.")
    return [Plugin(point.name, point.value, distribution.version or "?") for point in points]


def _text(distribution: Distribution, file: str = "entry_points.txt") -> str:
    try:
        return distribution.read_text(file) or ""
    except (OSError, ValueError):
        return ""
