"""The work of `grep`, in a process of its own: a regular expression holds the GIL and can't be stopped."""

import io
import itertools
import re
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..disk import open_regular
from ..errors import ToolError
from ..secrets import Secrets
from ..workspace import Workspace, printable
from .encoding import SAMPLE_BYTES, Codec
from .redacted import blocks, split_lines
from .walk import Walk, composed

_SHOWN = 300
_SMALL = 1 << 15
_LONGEST_LINE = 1 << 24

Runs = Iterator[tuple[int, list[str]]]
"""Runs of lines, each with its first one's number."""


@dataclass(frozen=True)
class Query:
    workspace: Workspace
    secrets: Secrets
    start: Path
    pattern: str
    glob: str
    ignore_case: bool
    around: int

    def page(self, offset: int, room: int, seconds: float) -> tuple[list[str], bool]:
        """Lines from `offset` until they overfill `room`, and whether there was time for that."""
        lines, deadline = [], time.monotonic() + seconds
        for line in itertools.islice(self._lines(deadline), offset, None):
            lines.append(line)
            if (room := room - len(self.secrets.redact(line)) - 1) < 0:
                return lines, True
        return lines, time.monotonic() <= deadline

    def _lines(self, deadline: float) -> Iterator[str]:
        try:
            pattern = re.compile(composed(self.pattern), re.IGNORECASE if self.ignore_case else 0)
        except (re.error, RecursionError, OverflowError) as error:
            raise ToolError(
                f"Not a regular expression: {error}. Put a backslash before a literal ( [ * or +."
            ) from None
        for name, path in self._files():
            if time.monotonic() > deadline:
                return
            runs = itertools.takewhile(lambda _: time.monotonic() <= deadline, self._numbered(path))
            try:
                yield from self._hits(pattern, printable(name), runs)
            except OSError as error:
                yield f"{printable(name)}: not searched: {error.strerror or error}"

    def _files(self) -> Iterator[tuple[str, str]]:
        if not self.start.is_dir():
            yield self.workspace.relative(self.start), str(self.start)
            return
        walk = Walk(self.workspace, self.start)
        wanted = walk.matcher(self.glob)
        for name, path, is_dir in walk:
            if not is_dir and (not self.glob or wanted(name)):
                yield walk.prefix + name, path

    def _hits(self, pattern: re.Pattern[str], name: str, runs: Runs) -> Iterator[str]:
        before: deque[tuple[int, str]] = deque(maxlen=self.around)
        until = 0
        for first, lines in runs:
            if first > until and not any(map(pattern.search, lines)):
                near = lines[max(0, len(lines) - self.around) :]
                before.extend(enumerate(near, first + len(lines) - len(near)))
                continue
            for number, line in enumerate(lines, first):
                if match := pattern.search(line):
                    yield from (f"{name}-{n}-{_excerpt(text, 0)}" for n, text in before)
                    yield f"{name}:{number}:{_excerpt(line, match.start())}"
                    before.clear()
                    until = number + self.around
                elif number <= until:
                    yield f"{name}-{number}-{_excerpt(line, 0)}"
                else:
                    before.append((number, line))

    def _numbered(self, path: str) -> Runs:
        """Redacted, or patterns could spell out a key."""
        with open_regular(path) as file:
            # Most files are small, and for them a large buffer would cost more than the search.
            head = file.read(_SMALL)
            head += file.read(SAMPLE_BYTES - _SMALL) if len(head) == _SMALL else b""
            codec = Codec.of(head)
            if codec is None and path != str(self.start):
                return
            number, begun = 1, ""
            source = io.BytesIO(head) if len(head) < SAMPLE_BYTES else file
            for block in blocks(source, codec or Codec(), self.secrets):
                lines, _ = split_lines(block, self.secrets)
                lines = lines if block.isascii() else [composed(line) for line in lines]
                lines[0] = begun + lines[0]
                begun = lines.pop()
                yield number, lines
                number += len(lines)
                if len(begun) > _LONGEST_LINE:
                    yield number, [begun]
                    begun = begun[-_SHOWN:]
            if begun:
                yield number, [begun]


def _excerpt(line: str, at: int) -> str:
    start = 0 if len(line) <= _SHOWN else max(0, at - _SHOWN // 3)
    return "…" * (start > 0) + line[start : start + _SHOWN] + "…" * (start + _SHOWN < len(line))
