"""Listing directories, and finding files by name or by content."""

import itertools
import os
import pickle
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from ..disk import explained
from ..errors import ToolError
from ..process import Program, environment
from ..tooling import Action, Context, tool
from .matching import Query
from .walk import Found, Walk, composed, glob_matcher

SEARCH_SECONDS = 30.0
_FOOTER = 250
_NOTHING = (
    "No matches. Hidden paths, binary files and package folders are searched only when given as `path`."
)

Offset = Annotated[int, Meta(ge=0)]


def _describe(context: Context, path: str, **_: object) -> Action:
    return Action(frozenset({"read"}), reads=(context.workspace.resolve(path),))


def _existing(context: Context, path: str) -> Path:
    real = context.workspace.resolve(path)
    if not os.path.exists(real):
        raise ToolError(f"{path} doesn't exist. See what does with list_directory.")
    return real


def _walk(context: Context, path: str) -> tuple[Path, Walk]:
    real = _existing(context, path)
    if not real.is_dir():
        raise ToolError(f"{path} is a file, not a directory. Use read_file.")
    return real, Walk(context.workspace, real)


def _room(context: Context) -> int:
    return context.settings.limits.result_characters - _FOOTER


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
    name = prefix + found.name + "/" * found.is_dir
    return name if name.isprintable() else repr(name)


def _sized(found: Found) -> str:
    try:
        return _label(found) + ("" if found.is_dir else f" ({os.stat(found.path).st_size:,} B)")
    except OSError as error:
        return f"{_label(found)} ({error.strerror})"


@tool(effect="read", describe=_describe, discreet=True)
def list_directory(context: Context, path: str = ".", offset: Offset = 0) -> str:
    """List a directory, with the sizes of its files."""
    real, walk = _walk(context, path)
    with explained(path):
        children = walk.children(str(real))
    listing = _page(context, map(_sized, children[offset:]), offset, "Nothing to list.")
    return f"{listing}\n[{walk.withheld:,} hidden or out of bounds]" if walk.withheld else listing


@tool(effect="read", describe=_describe, discreet=True)
def search(context: Context, pattern: str, path: str = ".", offset: Offset = 0) -> str:
    """Find files and directories by name, at any depth.

    Args:
        pattern: A glob such as *.csv or src/**/*.py, or part of a name.
    """
    real, walk = _walk(context, path)
    prefix = "" if real == context.workspace.root else context.workspace.relative(real) + "/"
    part, globbed = composed(pattern).removeprefix("./").casefold(), glob_matcher(pattern)
    deadline = time.monotonic() + SEARCH_SECONDS

    def hits() -> Iterator[str]:
        for found in walk:
            if context.stopped.is_set() or time.monotonic() > deadline:
                raise ToolError("The search was stopped, or took too long. Give a narrower `path`.")
            name = prefix + found.name if "/" in part else found.name.rpartition("/")[2]
            if (
                part in composed(name).casefold()
                or globbed(found.name)
                or (prefix and globbed(prefix + found.name))
            ):
                yield _label(found, prefix)

    return _page(context, itertools.islice(hits(), min(offset, sys.maxsize), None), offset, _NOTHING)


@tool(effect="read", describe=_describe)
async def grep(
    context: Context,
    pattern: str,
    path: str = ".",
    glob: str = "",
    ignore_case: bool = False,
    around: Annotated[int, Meta(ge=0, le=50)] = 0,
    offset: Offset = 0,
) -> str:
    """Find lines that match a Python regular expression, in a file or below a directory.

    Args:
        glob: Only such files, as *.py.
        around: Lines to show before and after.
    """
    secrets, start = context.run.secrets, _existing(context, path)
    offset = min(offset, sys.maxsize)
    query = Query(
        context.workspace,
        secrets,
        start,
        pattern,
        glob,
        ignore_case,
        around,
        offset,
        _room(context),
        SEARCH_SECONDS,
    )
    output, errors = bytearray(), bytearray()
    status = await Program(
        [sys.executable, "-W", "ignore", "-c", f"from {Query.__module__} import main; main()"],
        # Python imports from its working directory, so that must be ours and never the workspace.
        Path(__file__).parents[2],
        environment(secrets),
        output.extend,
        errors.extend,
        input=pickle.dumps(query),
        seconds=SEARCH_SECONDS,
        stopped=context.stopped,
    ).run()
    if status:
        raise ToolError(errors.decode(errors="replace").strip() or f"The search ended with status {status}.")
    lines = output.decode(errors="replace").split("\n")[:-1]
    if status is None:
        advice = "[The search didn't finish. Narrow `path` or `glob`, or avoid nested repeats such as (a+)+.]"
        raise ToolError(f"{_page(context, lines, offset, '') if lines else ''}\n{advice}".strip())
    return _page(context, lines, offset, _NOTHING)
