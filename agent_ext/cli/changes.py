"""A git diff, as a reviewer should read it: notebooks by cell, and in parts that each fit one request."""

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from itertools import zip_longest
from sys import maxsize
from typing import NamedTuple

from ..errors import BadRequest
from ..messages import well_formed
from ..notebooks.ipynb import Ipynb
from ..secrets import Secrets
from ..tools.diffs import unified

WHOLE_FILES = "-U1000000000"
"""With both sides whole, a notebook can be parsed, and a key is known although no hunk holds its heading."""
_HEADING = re.compile(r"^(?:\+\+\+|---) \"?[ab]/(.*?)\"?\t?$", re.M)


class Change(NamedTuple):
    name: str
    diff: str
    left_out: str = ""
    """Why there is no diff."""


def _cells(text: str) -> list[tuple[str, str]]:
    notebook = Ipynb(text) if text else None
    cells = map(notebook.modern, notebook.stored) if notebook else ()
    return [(str(cell["cell_type"]), well_formed(cell["source"]) + "\n") for cell in cells]


def _by_cell(name: str, old: str, new: str, secrets: Secrets) -> Iterator[str]:
    before, after = _cells(old), _cells(new)
    for tag, i, i_end, j, j_end in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        for a, b in zip_longest(range(i, i_end), range(j, j_end)) if tag != "equal" else ():
            kind, source = (before[a][0], "") if b is None else after[b]
            title = f"former cell {a + 1}, removed" if b is None else f"cell {b + 1}" + ", new" * (a is None)
            diff = unified(
                "", "" if a is None else secrets.redact(before[a][1]), secrets.redact(source), maxsize
            )
            yield f"=== {name}, {title} ({kind})\n" + diff.split("\n", 2)[2]


def _change(section: str, secrets: Secrets) -> Change:
    head, *hunk = re.split(r"^@@ .*\n", section, maxsplit=1, flags=re.M)
    names = _HEADING.findall(head)
    if not (names and hunk):
        name = head.partition("\n")[0].rpartition("b/" if head.count("b/") == 1 else " b/")[2].strip('"')
        return Change(name, "", "it is binary") if "\nBinary files " in head else Change(name, head)
    lines, name = re.findall(r"[^\n]*\n", hunk[0]), names[-1]
    old, new = ("".join(line[1:] or line for line in lines if line[0] in signs) for signs in (" -\n", " +\n"))
    about = "".join(re.findall(r"^(?:rename|new|old|deleted) .*\n", head, re.M))
    if not name.lower().endswith(".ipynb"):
        diff = unified(name, secrets.redact(old), secrets.redact(new), maxsize)
        return (
            Change(name, about + diff)
            if about or "\n@@" in diff
            else Change(name, "", "only line ends changed")
        )
    try:
        diff = "".join(_by_cell(name, old, new, secrets))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return Change(name, "", "it is not a valid notebook, before or after")
    return Change(name, about + diff) if diff else Change(name, "", "only outputs or metadata changed")


def changes(diff: str, secrets: Secrets) -> list[Change]:
    """`diff` was made with `WHOLE_FILES`."""
    if unmerged := re.search(r"^\* Unmerged path (.*)", diff, re.M):
        raise BadRequest(f"{unmerged[1]} has a merge conflict. Resolve and stage it first.")
    sections = re.split(r"^(?=diff --git )", well_formed(diff), flags=re.M)
    return [_change(section, secrets) for section in sections if section]


def _pieces(change: Change, size: int) -> Iterator[str]:
    """Each later piece says where it goes on, so that findings still get the right line."""
    piece, place, number = "", change.name, 1
    for line in re.findall(r"[^\n]*\n", change.diff):
        if len(piece) + len(line) > size:
            yield piece
            piece = f"=== {place}, continued from line {number}\n"
            if len(piece) + len(line) > size:
                raise BadRequest(
                    f"{change.name} has a line that is too long for one request. Name the other paths."
                )
        piece += line
        if line.startswith("=== "):
            place = line[4:-1]
        hunk = re.match(r"@@ \S+ \+(\d+)", line)
        number = int(hunk[1]) if hunk else number + (line[0] in " +")
    yield piece


def parts(changed: list[Change], size: int) -> list[str]:
    """A file is split only if it is too large by itself."""
    found: list[str] = []
    for piece in filter(None, (piece for change in changed for piece in _pieces(change, size))):
        if found and len(found[-1]) + len(piece) <= size:
            found[-1] += piece
        else:
            found.append(piece)
    return found
