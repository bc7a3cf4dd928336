"""Listing directories, and finding files by name or by content."""

import itertools
import os
import sys
import time
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from ..child import Overrun, in_child
from ..disk import explained
from ..errors import ToolError
from ..tooling import Context, tool
from ..workspace import printable
from .files import Count
from .matching import Query
from .reading import FOOTER, PARSING_MEGABYTES, reads_path
from .walk import Found, Walk, composed

SEARCH_SECONDS = 30.0
_NOTHING = (
    "No matches. Hidden paths, binary files and package folders are searched only when given as `path`."
)


def _existing(context: Context, path: str) -> Path:
    real = context.workspace.resolve(path)
    if not os.path.exists(real):
        raise ToolError(f"{path} doesn't exist. See what does with list_directory.")
    return real


def _walk(context: Context, path: str) -> Walk:
    if not (real := _existing(context, path)).is_dir():
        raise ToolError(f"{path} is a file, not a directory. Use read_file.")
    return Walk(context.workspace, real)


def _room(context: Context) -> int:
    return context.settings.limits.result_characters - FOOTER


def _page(context: Context, lines: Iterable[str], offset: int, otherwise: str) -> str:
    """`lines` begin at `offset`."""
    shown: list[str] = []
    room = _room(context)
    for line in map(context.run.secrets.redact, lines):
        room -= len(line) + 1
        if room < 0:
            shown = shown or [line[: _room(context)]]
            return "\n".join([*shown, f"[There may be more. Go on with offset={offset + len(shown)}.]"])
        shown.append(line)
    return "\n".join(shown) or (f"Nothing is left at offset {offset}." if offset else otherwise)


def _label(found: Found, prefix: str = "") -> str:
    return printable(prefix + found.name + "/" * found.is_dir)


def _sized(found: Found) -> str:
    try:
        return _label(found) + ("" if found.is_dir else f" ({os.stat(found.path).st_size:,} B)")
    except OSError as error:
        return f"{_label(found)} ({error.strerror})"


@tool(effect="read", describe=reads_path, discreet=True)
def list_directory(context: Context, path: str = ".", offset: Count = 0) -> str:
    """List a directory, with the sizes of its files."""
    walk = _walk(context, path)
    with explained(path):
        children = walk.children(str(walk.start))
    listing = _page(context, map(_sized, children[offset:]), offset, "Nothing to list.")
    return f"{listing}\n[{walk.withheld:,} hidden or out of bounds]" if walk.withheld else listing


@tool(effect="read", describe=reads_path, discreet=True)
def search(context: Context, pattern: str, path: str = ".", offset: Count = 0) -> str:
    """Find files and directories by name, at any depth.

    Args:
        pattern: A glob such as *.csv or src/**/*.py, or part of a name.
    """
    walk = _walk(context, path)
    part, globbed = composed(pattern).removeprefix("./").casefold(), walk.matcher(pattern)
    deadline = time.monotonic() + SEARCH_SECONDS

    def hits() -> Iterator[str]:
        for found in walk:
            if context.stopped.is_set() or time.monotonic() > deadline:
                raise ToolError("The search was stopped, or took too long. Give a narrower `path`.")
            name = walk.prefix + found.name if "/" in part else found.name.rpartition("/")[2]
            if part in composed(name).casefold() or globbed(found.name):
                yield _label(found, walk.prefix)

    return _page(context, itertools.islice(hits(), min(offset, sys.maxsize), None), offset, _NOTHING)


@tool(effect="read", describe=reads_path)
async def grep(
    context: Context,
    pattern: str,
    path: str = ".",
    glob: str = "",
    ignore_case: bool = False,
    around: Annotated[int, Meta(ge=0, le=50)] = 0,
    offset: Count = 0,
) -> str:
    """Find lines that match a Python regular expression, in a file or below a directory.

    Args:
        glob: Only such files, as *.py.
        around: Lines to show before and after.
    """
    start = _existing(context, path)
    query = Query(context.workspace, context.run.secrets, start, pattern, glob, ignore_case, around)
    call = partial(query.page, min(offset, sys.maxsize), _room(context), SEARCH_SECONDS)
    try:
        lines, finished = await in_child(call, SEARCH_SECONDS * 1.1, PARSING_MEGABYTES, context.stopped)
    except Overrun:
        lines, finished = [], False
    if not finished:
        advice = "[The search didn't finish. Narrow `path` or `glob`, or avoid nested repeats such as (a+)+.]"
        raise ToolError(f"{_page(context, lines, offset, '') if lines else ''}\n{advice}".strip())
    return _page(context, lines, offset, _NOTHING)
