"""The work of `grep`, in a process of its own: a regular expression holds the GIL and can't be stopped."""

import faulthandler
import io
import itertools
import pickle
import re
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..disk import SAMPLE_BYTES, Codec, open_regular
from ..errors import ToolError
from ..secrets import Secrets
from ..workspace import Workspace
from .redacted import blocks, split_lines
from .walk import Walk, composed, glob_matcher

_SHOWN = 300
_LONGEST_LINE = 1 << 24


@dataclass(frozen=True)
class Query:
    workspace: Workspace
    secrets: Secrets
    start: Path
    pattern: str
    glob: str
    ignore_case: bool
    around: int
    offset: int
    room: int
    """No more characters than this are needed."""
    seconds: float

    def lines(self) -> Iterator[str]:
        try:
            pattern = re.compile(composed(self.pattern), re.IGNORECASE if self.ignore_case else 0)
        except (re.error, RecursionError, OverflowError) as error:
            raise ToolError(
                f"Not a regular expression: {error}. Put a backslash before a literal ( [ * or +."
            ) from None
        for name, path in self._files():
            name = name if name.isprintable() else ascii(name)
            try:
                yield from self._hits(pattern, name, path)
            except OSError as error:
                yield f"{name}: not searched: {error.strerror or error}"

    def _files(self) -> Iterator[tuple[str, str]]:
        start = self.workspace.relative(self.start)
        if not self.start.is_dir():
            yield start, str(self.start)
            return
        prefix, wanted = "" if start == "." else start + "/", glob_matcher(self.glob or "*")
        for name, path, is_dir in Walk(self.workspace, self.start):
            if not is_dir and (not self.glob or wanted(name) or wanted(prefix + name)):
                yield prefix + name, path

    def _hits(self, pattern: re.Pattern[str], name: str, path: str) -> Iterator[str]:
        before: deque[tuple[int, str]] = deque(maxlen=self.around)
        until = 0
        for first, lines in self._numbered(path):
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

    def _numbered(self, path: str) -> Iterator[tuple[int, list[str]]]:
        """Runs of lines, with the first one's number. Redacted, or patterns could spell out a key."""
        with open_regular(path) as file:
            codec = Codec.of(head := file.read(SAMPLE_BYTES))
            if codec is None and path != str(self.start):
                return
            number, begun = 1, ""
            for block in blocks(
                io.BytesIO(head) if len(head) < SAMPLE_BYTES else file, codec or Codec(), self.secrets
            ):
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


def main() -> None:
    query: Query = pickle.load(sys.stdin.buffer)
    # Should the server die, nobody else would end a search that never finishes.
    faulthandler.dump_traceback_later(query.seconds + 5, exit=True)
    room = query.room
    try:
        for line in map(query.secrets.redact, itertools.islice(query.lines(), query.offset, None)):
            sys.stdout.buffer.write(line.encode(errors="replace") + b"\n")
            sys.stdout.buffer.flush()
            if (room := room - len(line) - 1) < 0:
                return
    except ToolError as error:
        sys.exit(str(error))
