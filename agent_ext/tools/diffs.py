"""How one text differs from another, line by line."""

import difflib
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ..workspace import printable

# difflib takes quadratic time, and beyond this a coarser answer comes at once.
_EXACT_LINES = 2_000
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


def _lines(text: str) -> list[str]:
    # `str.splitlines` also splits at form feeds and more, and one `findall` would hold the GIL throughout.
    return [match[0] for match in _LINE.finditer(text)]


def _shared(a: list[str], b: list[str]) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


class _Comparison(difflib.SequenceMatcher[str]):
    def __init__(self, a: list[str], b: list[str]) -> None:
        self._a, self._b = a, b
        self.opcodes = None

    def get_matching_blocks(self) -> list[Any]:
        start = _shared(self._a, self._b)
        end = _shared(self._a[start:][::-1], self._b[start:][::-1])
        a, b = self._a[start : len(self._a) - end], self._b[start : len(self._b) - end]
        small = max(len(a), len(b)) <= _EXACT_LINES
        middle = difflib.SequenceMatcher(None, a, b).get_matching_blocks() if small else _runs(a, b)
        return [
            (0, 0, start),
            *((start + i, start + j, size) for i, j, size in middle if size),
            (len(self._a) - end, len(self._b) - end, end),
        ]


def _runs(a: list[str], b: list[str]) -> Iterator[tuple[int, int, int]]:
    """Equal runs, in one pass: at a difference, drop the line that has fewer partners left."""
    spare = Counter(line for line in a)  # By way of a generator, which lets go of the GIL.
    spare.subtract(line for line in b)
    i = j = 0
    while i < len(a) and j < len(b):
        size = 0
        while i + size < len(a) and j + size < len(b) and a[i + size] == b[j + size]:
            size += 1
        if size:
            yield i, j, size
            i, j = i + size, j + size
        elif spare[a[i]] <= 0 and spare[b[j]] < 0:
            spare[b[j]] += 1
            j += 1
        else:
            spare[a[i]] -= 1
            i += 1


def unified(name: str, old: str | None, new: str | None, limit: int, renamed: str = "") -> str:
    """A unified diff, cut at `limit` characters. A text is None where there is no file."""
    before = "/dev/null" if old is None else f"a/{printable(name)}"
    after = "/dev/null" if new is None else f"b/{printable(renamed or name)}"
    shown = [f"--- {before}\n+++ {after}\n"]
    limit -= len(shown[0])
    for line in _hunks(_lines(old or ""), _lines(new or "")):
        shown.append(line[: max(limit, 0)])
        limit -= len(line)
        if limit < 0:
            return "".join(shown) + "\n[The diff is cut here. The change goes on.]\n"
    return "".join(shown)


def _hunks(a: list[str], b: list[str]) -> Iterator[str]:
    for group in _Comparison(a, b).get_grouped_opcodes():
        (_, i, _, j, _), (_, _, i_end, _, j_end) = group[0], group[-1]
        yield f"@@ -{i + (i_end > i)},{i_end - i} +{j + (j_end > j)},{j_end - j} @@\n"
        for tag, i, i_end, j, j_end in group:
            sides = [(" ", a[i:i_end])] if tag == "equal" else [("-", a[i:i_end]), ("+", b[j:j_end])]
            for sign, lines in sides:
                for line in lines:
                    body = line.rstrip("\r\n")
                    yield f"{sign}{body}\n" + ("\\ No newline at end of file\n" if body == line else "")


def usual_end(text: str) -> str:
    """The commonest line end, or nothing for a text of one line."""
    both = text.count("\r\n")
    counts = {"": 0, "\n": text.count("\n") - both, "\r\n": both, "\r": text.count("\r") - both}
    return max(counts, key=counts.__getitem__)


def with_ends_of(old: str, new: str, usual: str | None = None) -> str:
    """`new`, where each line ends as the one that it keeps or replaces did, and otherwise as is `usual`."""
    usual = usual_end(old) if usual is None else usual
    if not usual or (usual == "\n" and "\r" not in old and "\r" not in new):
        return new
    a, b = _lines(old), _lines(new)
    bare_a, bare_b = [line.rstrip("\r\n") for line in a], [line.rstrip("\r\n") for line in b]
    for _, i, i_end, j, j_end in _Comparison(bare_a, bare_b).get_opcodes():
        for was, now in zip(range(i, i + j_end - j), range(j, j_end), strict=True):
            if b[now].endswith("\n"):
                end = (a[was][len(bare_a[was]) :] if was < i_end else "") or usual
                # After a lone CR, an empty line's LF would read as one line end with it.
                merges = end == "\n" and not bare_b[now] and now and b[now - 1].endswith("\r")
                b[now] = bare_b[now] + ("\r\n" if merges else end)
    return "".join(b)
