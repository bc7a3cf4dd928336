"""Reads a unified diff, or the `*** Begin Patch` form, into what it asks of each file."""

import codecs
import itertools
import re
from dataclasses import dataclass, field

from ..errors import ToolError
from .redacted import unix

_RANGE = re.compile(r"@@+ *-(\d{1,9})(?:,(\d{1,9}))? +\+\d+(?:,(\d{1,9}))? *@@")
_ACTION = re.compile(r"\*\*\* (Add|Update|Delete) File: *(.+)")
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_GIT_NAMES = re.compile(rf'diff --git (?:({_QUOTED}) ({_QUOTED})|(.+?) ("?b/.+)|(\S+) (\S+))')
_UNSUPPORTED = re.compile(r"GIT binary patch|Binary files |copy from |(\w+ file mode|index \S+) 1[26]0000$")


@dataclass
class Hunk:
    lines: list[tuple[str, str]] = field(default_factory=list)
    """Each with its sign: a space, `-` or `+`."""
    start: int | None = None
    """How many lines come before it, by the patch's own account."""
    anchors: list[str] = field(default_factory=list)
    """Lines, such as a class's and then its method's, below which it lies."""
    at_end: bool = False
    final_newline: bool | None = None

    def side(self, sign: str) -> list[str]:
        return [text for mark, text in self.lines if mark in (" ", sign)]


@dataclass
class FilePatch:
    source: str | None
    """None for a new file."""
    target: str | None
    """None for a deleted one."""
    hunks: list[Hunk] = field(default_factory=list)
    sets_mode: bool = False


def parse(patch: str) -> list[FilePatch]:
    lines = unix(patch).split("\n")
    marks = (line for line in lines if line.startswith(("*** ", "--- ", "diff --git ")))
    files = _envelope(lines) if next(marks, "").startswith("*** ") else _unified(lines)
    if not files:
        raise ToolError(
            "The patch names no file. Begin each with `--- a/PATH` and `+++ b/PATH`, or with "
            "`*** Update File: PATH` between `*** Begin Patch` and `*** End Patch`."
        )
    for file in files:
        if file.source == file.target and not (file.hunks or file.sets_mode):
            raise ToolError(f"The patch has no hunk for {file.source}. Begin each with a line `@@`.")
    return files


def _stray(number: int, line: str) -> ToolError:
    return ToolError(
        f"Line {number + 1} of the patch is out of place: {line[:80]!r}. After a file's header, begin each "
        "hunk with `@@`, and each of its lines with a space, `-` or `+`."
    )


def _read_hunk(hunk: Hunk, lines: list[str], start: int, end: int) -> Hunk:
    """An empty line is context that has lost its space, except at the end."""
    while end > start and not lines[end - 1]:
        end -= 1
    for number in range(start, end):
        line = lines[number] or " "
        if line[0] in " +-":
            hunk.lines.append((line[0], line[1:].removeprefix("\ufeff")))
        elif line.startswith("\\ ") and hunk.lines:
            hunk.at_end, hunk.final_newline = True, hunk.lines[-1][0] == "-" and hunk.final_newline is None
        elif line.rstrip() == "*** End of File":
            hunk.at_end = True
        else:
            raise _stray(number, line)
    return hunk


def _envelope(lines: list[str]) -> list[FilePatch]:
    ends = [number for number, line in enumerate(lines) if line.rstrip() == "*** End Patch"]
    marks = [n for n, line in enumerate(lines) if _ACTION.match(line) or line.rstrip() == "*** Begin Patch"]
    if marks and (not ends or ends[-1] < marks[-1]):
        raise ToolError("The patch has no `*** End Patch`, so it may be cut off. Send all of it.")
    files, bounds = [], sorted(marks + ends)
    for at, end in itertools.pairwise(bounds):
        if not (action := _ACTION.match(lines[at])):
            if at not in ends and (stray := next((n for n in range(at + 1, end) if lines[n].strip()), 0)):
                raise _stray(stray, lines[stray])
            continue
        verb, name = action[1], action[2].strip()
        files.append(file := FilePatch(None if verb == "Add" else name, None if verb == "Delete" else name))
        if verb == "Update" and lines[at + 1].startswith("*** Move to:"):
            at += 1
            file.target = lines[at].removeprefix("*** Move to:").strip()
        if verb == "Add":
            _mark_new(lines, at + 1, end)
        heads = [at, *(n for n in range(at + 1, end) if lines[n].startswith("@@"))]
        hunk = Hunk()
        for head, stop in zip(heads, [*heads[1:], end], strict=True):
            if numbers := _RANGE.match(lines[head]):
                hunk.start = _start(numbers)
            elif head != at and (anchor := lines[head].strip().removesuffix("@@")[2:].strip()):
                hunk.anchors.append(anchor)
            if _read_hunk(hunk, lines, head + 1, stop).lines:
                file.hunks.append(hunk)
                hunk = Hunk()
    return files


def _mark_new(lines: list[str], start: int, end: int) -> None:
    """Give empty lines within a new file the `+` that models forget."""
    last = max((n for n in range(start, end) if lines[n]), default=start)
    for number in range(start, last):
        lines[number] = lines[number] or "+"
    if stray := next((n for n in range(start, end) if lines[n].startswith((" ", "-"))), 0):
        raise ToolError(f"Line {stray + 1} of the patch: begin every line of a new file with `+`.")


def _start(numbers: re.Match[str]) -> int:
    return max(0, int(numbers[1]) - (numbers[2] != "0"))


def _unified(lines: list[str]) -> list[FilePatch]:
    files: list[FilePatch] = []
    at, in_git_header = 0, False
    while at < len(lines):
        line, following = lines[at], at + 1
        if _UNSUPPORTED.match(line):
            raise ToolError(f"Line {at + 1} of the patch: binary files, links and copies need a command.")
        if names := _GIT_NAMES.fullmatch(line):
            files.append(_named(*filter(None, names.groups())))
            in_git_header = True
        elif _is_header(lines, at):
            named = _named(line[4:], lines[at + 1][4:])
            file = files.pop() if in_git_header else named
            files.append(FilePatch(named.source, named.target, sets_mode=file.sets_mode))
            following, in_git_header = at + 2, False
        elif files and line.startswith("@@"):
            following, in_git_header = _hunk_end(lines, at), False
            numbers = _RANGE.match(line)
            hunk = _read_hunk(Hunk(start=_start(numbers) if numbers else None), lines, at + 1, following)
            files[-1].hunks += [hunk] * bool(hunk.lines)
        elif in_git_header:
            _read_git_header(files[-1], line)
        elif files and line.startswith(("+", "-")) and line not in ("-- ", "---"):
            raise _stray(at, line)
        at = following
    return files


def _read_git_header(file: FilePatch, line: str) -> None:
    file.sets_mode |= line.startswith("new mode") or line == "new file mode 100755"
    if line.startswith("new file"):
        file.source = None
    elif line.startswith("deleted file"):
        file.target = None
    elif line.startswith("rename from "):
        file.source = _name(line.removeprefix("rename from "))
    elif line.startswith("rename to "):
        file.target = _name(line.removeprefix("rename to "))


def _is_header(lines: list[str], at: int) -> bool:
    return lines[at].startswith("--- ") and at + 1 < len(lines) and lines[at + 1].startswith("+++ ")


def _hunk_end(lines: list[str], head: int) -> int:
    """Models miscount, so the counts only settle what would otherwise be in doubt."""
    numbers = _RANGE.match(lines[head])
    old, new = (int(numbers[2] or 1), int(numbers[3] or 1)) if numbers else (-1, -1)
    for at in range(head + 1, len(lines)):
        line = lines[at]
        if line.startswith(("@@", "diff ", "Index: ", "```")):
            return at
        if _is_header(lines, at):
            # Or else a removed `-- comment`, and an added line that begins with `++`.
            hunk_follows = "".join(lines[at + 2 : at + 3]).startswith("@@")
            if min(old, new) < 1 or (hunk_follows and (old, new) != (1, 1)):
                return at
        if old == new == 0 and (line == "-- " or line[:1] not in " +-\\"):
            return at
        old, new = old - (line[:1] in " -"), new - (line[:1] in " +")
        if not line and (old, new) == (-1, -1):
            old = new = 0
    return len(lines)


def _name(text: str) -> str | None:
    if quoted := re.match(_QUOTED, text):
        try:
            return codecs.decode(quoted[0][1:-1].encode(), "unicode_escape").encode("latin-1").decode()
        except UnicodeError:
            raise ToolError(f"{text[:80]} is not a valid name. Write it without quotes.") from None
    name = text.partition("\t")[0].strip()
    return None if name == "/dev/null" else name


def _named(old: str, new: str) -> FilePatch:
    source, target = _name(old), _name(new)
    if not (source or target):
        raise ToolError("A header names no file. Write `--- a/PATH` and `+++ b/PATH`.")
    if (source or "a/").startswith("a/") and (target or "b/").startswith("b/"):
        source, target = source and source[2:], target and target[2:]
    return FilePatch(target if source in (f"{target}.orig", f"{target}~") else source, target)
