"""What a search may see of the workspace, and which of that a glob means."""

import fnmatch
import heapq
import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..errors import ToolError
from ..workspace import Workspace

_BULK = ("node_modules", "__pycache__", "site-packages")
_ENVIRONMENT_SIGNS = ("pyvenv.cfg", "conda-meta")
_MAX_GLOBS = 64
_SORTED_AT_ONCE = 5000


class Found(NamedTuple):
    name: str
    """From the directory where the walk began, with forward slashes."""
    path: str
    """Where it really is."""
    is_dir: bool


class Walk:
    """From `start`, which may itself be hidden, into nothing hidden, protected or outside."""

    def __init__(self, workspace: Workspace, start: Path) -> None:
        self._workspace = workspace
        self.start = start
        self._protected = {str(path) for path in workspace.protected if workspace.protects(path)}
        self.prefix = "" if start == workspace.root else workspace.relative(start) + "/"
        """What makes a name begin at the workspace."""
        self.withheld = 0

    def children(self, directory: str, prefix: str = "") -> list[Found]:
        found = []
        with os.scandir(directory) as entries:
            for entry in entries:
                link = entry.is_symlink() or _is_junction(entry)
                path = self._target(entry.path) if link else entry.path
                if entry.name.startswith(".") or path is None or self._is_barred(path):
                    self.withheld += 1
                else:
                    found.append(
                        Found(prefix + entry.name, path, os.path.isdir(path) if link else entry.is_dir())
                    )
        # One sort of a huge directory would hold the GIL throughout.
        runs = (sorted(found[at : at + _SORTED_AT_ONCE]) for at in range(0, len(found), _SORTED_AT_ONCE))
        return list(heapq.merge(*runs))

    def matcher(self, glob: str) -> Callable[[str], bool]:
        """The glob may begin where the walk does, or at the workspace."""
        matches = glob_matcher(glob)
        return lambda name: matches(name) or (bool(self.prefix) and matches(self.prefix + name))

    def __iter__(self) -> Iterator[Found]:
        """Everything, in a fixed order, but for what package folders and virtual environments hold."""
        seen = {str(self.start)}
        stack = [Found("", str(self.start), True)]
        while stack:
            name, path, _ = stack.pop()
            try:
                children = self.children(path, name and name + "/")
            except OSError:
                continue
            yield from children
            for child in reversed(children):
                # A link to a directory below the start is left out, as the walk comes there anyway.
                if child.is_dir and child.path not in seen and not _is_bulk(child.path):
                    is_link = child.path != os.path.join(path, child.name.rpartition("/")[2])
                    if not (is_link and Path(child.path).is_relative_to(self.start)):
                        seen.add(child.path)
                        stack.append(child)

    def _is_barred(self, path: str) -> bool:
        return path in self._protected or self._workspace.screens(path, self.start)

    def _target(self, link: str) -> str | None:
        try:
            real = self._workspace.resolve(link)
        except ToolError:
            return None
        scope = Workspace(self.start) if real.is_relative_to(self.start) else self._workspace
        return None if scope.hides(real) else str(real)


def _is_junction(entry: os.DirEntry[str]) -> bool:
    return os.name == "nt" and bool(getattr(entry.stat(follow_symlinks=False), "st_reparse_tag", 0))


def _is_bulk(path: str) -> bool:
    return os.path.basename(path) in _BULK or any(os.path.exists(f"{path}/{n}") for n in _ENVIRONMENT_SIGNS)


def composed(text: str) -> str:
    """With each accent joined to its letter, as a model writes it and macOS often doesn't."""
    return unicodedata.normalize("NFC", text)


def glob_matcher(glob: str) -> Callable[[str], bool]:
    """In any case. With no slash it matches names at any depth; `**` and `{a,b}` work as in a shell."""
    globs = [composed(glob)]
    for waiting in globs:
        if len(globs) > _MAX_GLOBS or len(glob) > 1000:
            raise ToolError("The glob is too long, or has too many alternatives. Use a simpler one.")
        if braces := re.search(r"\{([^{}]*,[^{}]*)\}", waiting):
            globs += [
                waiting[: braces.start()] + part + waiting[braces.end() :] for part in braces[1].split(",")
            ]
    patterns = [_segments(glob) for glob in globs]
    return lambda name: any(_matches(pattern, composed(name)) for pattern in patterns)


_Segments = list[re.Pattern[str] | None]


def _segments(glob: str) -> _Segments:
    parts = [part for part in glob.split("/") if part not in ("", ".")] or ["*"]
    parts = parts if "/" in glob.rstrip("/") else ["**", *parts]
    parts += ["*"] * (parts[-1] == "**")
    return [None if part == "**" else re.compile(fnmatch.translate(part), re.IGNORECASE) for part in parts]


def _matches(pattern: _Segments, name: str) -> bool:
    """Segment by segment, since one regular expression could backtrack without end."""
    if (last := pattern[-1]) and not last.match(name.rpartition("/")[2]):
        return False
    parts = name.split("/")
    reached = [0]
    for segment in pattern:
        if segment:
            reached = [i + 1 for i in reached if i < len(parts) and segment.match(parts[i])]
        elif reached:
            reached = list(range(reached[0], len(parts) + 1))
    return len(parts) in reached
