"""Finds the one place where each hunk belongs, and applies it there."""

import bisect
import itertools
import unicodedata
from collections.abc import Callable
from functools import cached_property

from ..errors import ToolError
from . import diffs
from .patch_format import Hunk
from .redacted import unix

_MAX_PLACES = 1_000
_TYPOGRAPHY = str.maketrans(
    "\u2010\u2011\u2012\u2013\u2014\u2212\u2018\u2019\u201c\u201d\u00a0", "------''\"\" "
)


def _loosely(line: str) -> str:
    """Without what a model can't see. Indentation stays, as it carries meaning."""
    return (line if line.isascii() else unicodedata.normalize("NFC", line).translate(_TYPOGRAPHY)).rstrip()


class _Index:
    def __init__(self, lines: list[str], form: Callable[[str], str]) -> None:
        self._form = form
        formed = [form(line) for line in lines]
        self._text = "\n".join(["", *formed, ""])
        self._offsets = list(itertools.accumulate((len(line) + 1 for line in formed), initial=0))

    def places(self, lines: list[str]) -> list[int]:
        sought, found, at = "\n".join(["", *map(self._form, lines), ""]), list[int](), -1
        while len(found) <= _MAX_PLACES and (at := self._text.find(sought, at + 1)) >= 0:
            found.append(bisect.bisect_left(self._offsets, at))
        return found


class _File:
    def __init__(self, name: str, text: str) -> None:
        self.name = name
        self.lines = unix(text).removesuffix("\n").split("\n") if text else []
        self._exact = _Index(self.lines, str)

    @cached_property
    def _loose(self) -> _Index:
        return _Index(self.lines, _loosely)

    def places(self, hunk: Hunk, number: int) -> list[int]:
        old, size = hunk.side("-"), len(self.lines)
        blocks = self._blocks(hunk.anchors)
        if not old:
            if hunk.anchors and not hunk.at_end:
                return [block.start for block in blocks] or self._missing(hunk.anchors, number)
            if hunk.start is None or hunk.start == size or hunk.at_end or not size:
                return [size]
            raise ToolError(f"Hunk {number} of {self.name} has only a line number. Add lines of context.")
        places = self._exact.places(old) or self._loose.places(old) or self._missing(old, number)
        if len(places) > _MAX_PLACES:
            raise ToolError(f"Hunk {number} fits all over {self.name}. Add lines of context.")
        if hunk.at_end and size - len(old) in places:
            return [size - len(old)]
        if not blocks:
            return places
        # The anchor may be repeated as the first line of context.
        within = [at for at in places if any(block.start - 1 <= at < block.stop for block in blocks)]
        below = [at for at in places if at >= blocks[0].start - 1]
        if not below:
            raise ToolError(f"Hunk {number} of {self.name} fits only above its @@ line. Correct that line.")
        return within or below

    def _blocks(self, anchors: list[str]) -> list[range]:
        """What is indented below each line that the innermost anchor may mean."""
        blocks = [range(len(self.lines))] if anchors else []
        for anchor in anchors:
            near = [at for block in blocks for at in block if self.lines[at].lstrip().startswith(anchor)]
            whole = [at for at in near if self.lines[at].strip() == anchor]
            blocks = [self._block(at) for at in sorted(set(whole or near))[:_MAX_PLACES]]
        return blocks

    def _block(self, head: int) -> range:
        def depth(line: str) -> int:
            return len(line) - len(line.lstrip())

        for at in range(head + 1, len(self.lines)):
            line = self.lines[at]
            if line.strip()[:1] not in "){" and depth(line) <= depth(self.lines[head]):
                return range(head + 1, at)
        return range(head + 1, len(self.lines))

    def _missing(self, old: list[str], number: int) -> list[int]:
        known = {_loosely(line) for line in self.lines}
        absent = next((line for line in old if _loosely(line) not in known), None)
        why = (
            "its lines aren't there in that order" if absent is None else f"there is no line {absent[:200]!r}"
        )
        raise ToolError(
            f"Hunk {number} doesn't fit {self.name}: {why}. Read the file again, and copy its lines exactly."
        )


def patched(name: str, text: str, hunks: list[Hunk]) -> str:
    """`text` with the hunks applied, its line ends kept."""
    file = _File(name, text)
    places = [file.places(hunk, number) for number, hunk in enumerate(hunks, 1)]
    # Line numbers choose between equal places only if none in this file is seen to be wrong.
    numbered = all(hunk.start in found for hunk, found in zip(hunks, places, strict=True))
    removed: set[int] = set()
    added: dict[int, list[str]] = {}
    final_newline, reached = not text or text.endswith(("\n", "\r")), 0
    for number, (hunk, found) in enumerate(zip(hunks, places, strict=True), 1):
        found = [at for at in found if at == hunk.start] if numbered else found
        found = [at for at in found if at >= reached] or found
        if len(found) > 1:
            raise ToolError(
                f"Hunk {number} fits {name} in {len(found)} places, first at lines "
                f"{', '.join(str(at + 1) for at in found[:5])}. Add lines of context to pick one."
            )
        at, mine = found[0], dict[int, list[str]]()
        for sign, line in hunk.lines:
            if at in (added if sign == "+" else removed if sign == "-" else ()):
                raise ToolError(f"Hunk {number} of {name} overlaps another. Join them into one.")
            if sign == "+":
                mine.setdefault(at, []).append(line)
            else:
                removed.update([at] * (sign == "-"))
                at += 1
            reached = reached if sign == " " else at
        added |= mine
        if hunk.final_newline is not None and at == len(file.lines):
            final_newline = hunk.final_newline
    lines: list[str] = []
    for at in range(len(file.lines) + 1):
        lines += added.get(at, []) + ([] if at in removed else file.lines[at : at + 1])
    result = "\n".join(lines) + "\n" * (final_newline and bool(lines))
    return diffs.with_ends_of(text, result)
