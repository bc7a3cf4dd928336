"""The work of `repo_map`, in a process of its own: parsing holds the GIL."""

import math
import os
import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..disk import open_regular
from ..secrets import Secrets
from ..workspace import Workspace, printable
from .definitions import SUFFIXES, Definition, code_of, definitions, names
from .walk import Found, Walk

MAX_FILES = 300_000
MAX_SOURCES = 10_000
MAX_SOURCE_BYTES = 50_000_000
_FILE_BYTES = 500_000
_NOTEBOOK_BYTES = 5_000_000
_DEFINITIONS = 12
_NOTES = 200
_DATA = re.compile(r"\.(csv|tsv|parquet|feather|arrow|jsonl?|xlsx?|duckdb|sqlite3?|db|h5|nc|np[yz]|pkl|rds)$")
_ASIDE = re.compile(r"(^|/)(tests?|vendor|third_party|build|dist)/|(^|/)test_|[._](test|spec|min)\.")
_WORDS = bytes(c if chr(c).isalnum() or c == ord("_") or c > 127 else ord(" ") for c in range(256))


@dataclass(frozen=True)
class Survey:
    workspace: Workspace
    secrets: Secrets
    start: Path
    room: int
    """In characters."""
    seconds: float
    """After this, it makes do with what it has seen."""

    def text(self) -> str:
        deadline = time.monotonic() + self.seconds
        files, whole = self._files(deadline - self.seconds / 2)
        sources = [file for file in files if _suffix(file) in SUFFIXES]
        ranking = _Ranking(sources, deadline)
        room = self.room - _NOTES
        # The other files get up to a third of the room, and whatever the sources leave.
        others = sum(
            len(file.name) + 2 for file in files[: len(sources) + room] if _suffix(file) not in SUFFIXES
        )
        outlines = dict(self._outlines(ranking, room - min(others + 100, room // 3)))
        room -= sum(len(outline) + 1 for outline in outlines.values())
        lines, named = self._listing([file for file in files if file not in outlines], room)
        notes = []
        if left := len(files) - len(outlines) - named:
            notes.append(f"[{left:,}{'' if whole else '+'} more files. Narrow `path`, or raise `tokens`.]")
        if len(ranking.defined) < len(sources):
            notes.append(f"[Ranked by the {len(ranking.defined):,} source files nearest the top.]")
        return "\n".join([*outlines.values(), *lines, *notes]) or "There are no files here, but hidden ones."

    def _files(self, deadline: float) -> tuple[list[Found], bool]:
        files, whole = list[Found](), True
        for found in Walk(self.workspace, self.start):
            if len(files) == MAX_FILES or time.monotonic() > deadline:
                whole = False
                break
            if not found.is_dir:
                files.append(found)
        return sorted(files, key=lambda file: file.name.count("/")), whole

    def _label(self, name: str) -> str:
        return self.secrets.redact(printable(name))

    def _place(self, name: str) -> str:
        return self._label(self.workspace.relative(self.start / name))

    def _outlines(self, ranking: "_Ranking", room: int) -> Iterator[tuple[Found, str]]:
        for file in ranking.best()[: room // 10]:
            found = definitions(_suffix(file), self.secrets.redact(_code(file)))
            shown = ranking.main(found, min(_DEFINITIONS, room // 120))
            lines = ["  " * (1 + d.nested) + _short(d.signature) for d in shown]
            outline = "\n".join([self._place(file.name), *lines, *["  …"] * (len(shown) < len(found))])
            if room < 120:
                return
            if lines and len(outline) < room:
                room -= len(outline) + 1
                yield file, outline

    def _listing(self, files: list[Found], room: int) -> tuple[list[str], int]:
        """Notebooks and data first, and a few of every directory before many of one."""
        seen: Counter[tuple[str, int]] = Counter()
        queue: list[tuple[int, int, int, str, str]] = []
        for file in files:
            folder, _, name = file.name.rpartition("/")
            kind = 0 if name.endswith(".ipynb") else 1 if _DATA.search(name.lower()) else 2
            seen[folder, kind] += 1
            queue.append((seen[folder, kind] // 8 + kind // 2, kind, len(queue), folder, name))
        folders: defaultdict[str, list[str]] = defaultdict(list)
        for *_, folder, name in sorted(queue):
            room -= len(self._label(name)) + 2 + (0 if folder in folders else len(self._place(folder)) + 20)
            if room < 0:
                break
            folders[folder].append(self._label(name))
        lines = []
        for folder, listed in sorted(folders.items()):
            more = sum(seen[folder, kind] for kind in range(3)) - len(listed)
            lines.append(f"{self._place(folder)}/: {', '.join(listed)}" + f" (+{more:,})" * bool(more))
        return lines, sum(map(len, folders.values()))


class _Ranking:
    """A name counts once for each other file that mentions it, shared among the files that define it."""

    def __init__(self, sources: list[Found], deadline: float) -> None:
        self.defined: dict[Found, set[str]] = {}
        self._mentions: Counter[bytes] = Counter()
        self._owners: Counter[str] = Counter()
        budget = MAX_SOURCE_BYTES
        for file in sources[:MAX_SOURCES]:
            if budget < 0 or time.monotonic() > deadline:
                break
            code = _code(file)
            budget -= len(code)
            self.defined[file] = names(_suffix(file), code)
            self._owners.update(self.defined[file])
            self._mentions.update(set(code.encode(errors="replace").translate(_WORDS).split()))

    def _weight(self, name: str) -> float:
        owners = self._owners[name] or 1
        # A plain word such as `name` is mostly mentioned by chance.
        chance = 20 if name.startswith("_") else 10 if name.isalpha() and name.islower() else 1
        return max(0, self._mentions[name.encode(errors="replace")] - owners) / owners / chance

    def best(self) -> list[Found]:
        def score(file: Found) -> float:
            weights = sorted(map(self._weight, self.defined[file]))[-_DEFINITIONS:]
            return sum(map(math.sqrt, weights)) / (10 if _ASIDE.search(file.name) else 1)

        return sorted((file for file, found in self.defined.items() if found), key=score, reverse=True)

    def main(self, found: list[Definition], count: int) -> list[Definition]:
        """The most referenced, in the file's order, and no member without what it belongs to."""
        owners, weights, owner = {}, {}, None
        for at, definition in enumerate(found):
            owners[at] = owner = owner if definition.nested else at
            weights[at] = self._weight(definition.name) / (4 if definition.nested else 1)
        kept: set[int] = set()
        for at in sorted(weights, key=weights.__getitem__, reverse=True):
            wanted = kept | {at, at if (above := owners[at]) is None else above}
            private = found[at].name.startswith("_") and found[at].name != "__init__"
            if len(wanted) <= count and not (private and kept):
                kept = wanted
        return [found[at] for at in sorted(kept)]


def _suffix(file: Found) -> str:
    return file.name[file.name.rfind(".") :].lower()


def _short(signature: str) -> str:
    return signature if len(signature) <= 160 else signature[:159] + "…"


def _code(file: Found) -> str:
    suffix = _suffix(file)
    try:
        if os.path.getsize(file.path) > (_NOTEBOOK_BYTES if suffix == ".ipynb" else _FILE_BYTES):
            return ""
        with open_regular(file.path) as opened:
            return code_of(suffix, opened.read().decode("utf-8-sig", "replace"))
    except OSError:
        return ""
