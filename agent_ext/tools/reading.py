"""One page of a file, whatever its size."""

import asyncio
import io
import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeVar

from .. import documents
from ..child import Overrun, in_child
from ..errors import ToolError
from ..messages import ToolResult
from ..tooling import Action, Context
from ..workspace import stamp
from .encoding import SAMPLE_BYTES, Codec
from .redacted import blocks, line_ends, split_lines

T = TypeVar("T")

PARSING_SECONDS = 60.0
PARSING_MEGABYTES = 1500
FOOTER = 250
"""The room that a page leaves for saying how to go on."""


@dataclass(frozen=True)
class Place:
    """Counted from 1."""

    line: int
    column: int
    lines: int | None


def reads_path(context: Context, path: str, **_: object) -> Action:
    """Describes a call that only reads its `path`."""
    return Action(frozenset({"read"}), reads=(context.workspace.resolve(path),))


def read(context: Context, file: BinaryIO, name: str, place: Place) -> ToolResult:
    """Pick a reader by the file's first bytes. Call this on a thread."""
    head, size = file.read(SAMPLE_BYTES), os.fstat(file.fileno()).st_size
    if documents.is_document(head, name):
        document = _document(context, Path(file.name), name)
        if document.image:
            return ToolResult(f"{name}: {document.text}. {document.warning}".strip(), (document.image,))
        file, codec, warning = io.BytesIO(document.text.encode()), Codec(), document.warning
    elif found := Codec.of(head):
        codec, warning = found, found.warning
    else:
        raise ToolError(
            f"{name} is a binary file of {size:,} bytes, beginning {head[:4]!r}. Open it with code instead."
        )
    text = page(context, blocks(file, codec, context.run.secrets), place)
    return ToolResult(f"{text}\n[{warning}]" if warning else text)


def _document(context: Context, path: Path, name: str) -> documents.Document:
    """The latest is kept, or each page of a long one would parse it all again."""
    version = path, stamp(path)
    kept: dict[object, documents.Document] = context.run.notes.get(__name__, {})
    if (document := kept.get(version)) is None:
        document = asyncio.run(parsed(partial(documents.read, path, name), name, context.stopped))
        is_long = len(document.text) > context.settings.limits.result_characters - FOOTER
        context.run.notes[__name__] = {version: document} if is_long else {}
    return document


async def parsed(call: "partial[T]", name: str, stopped: threading.Event) -> T:
    """Run a parser of the file `name` in a child process."""
    try:
        return await in_child(call, PARSING_SECONDS, PARSING_MEGABYTES, stopped)
    except Overrun as error:
        raise ToolError(f"{name} is too large or damaged: reading it {error}. Use a part of it.") from None


def page(context: Context, text: Iterator[str], place: Place, room: int | None = None) -> str:
    """As much from `place` on as a result holds, and how to go on. `text` comes as from `blocks`."""
    room = (room or context.settings.limits.result_characters) - FOOTER
    shown: list[str] = []
    whole = 0  # How many of those are parts of finished lines.
    at, column = place.line, 1
    for number, part in _parts(context, text, place.line):
        if number > at:
            at, column, whole = number, 1, len(shown)
        if number == place.line and column < place.column:
            skipped = min(len(part), place.column - column)
            part, column = part[skipped:], column + skipped
        if not part:
            continue
        if number - place.line == place.lines or (len(part) > room and whole):
            return f"{''.join(shown[:whole])}[Lines {place.line}-{at - 1}. Go on with offset={at}.]"
        if len(part) > room:
            more = f"[Line {at} is cut here. Go on with offset={at}, column={column + room}.]"
            return f"{''.join(shown)}{part[:room]}\n{more}"
        shown.append(part)
        room, column = room - len(part), column + len(part)
    if not shown and place.column > 1:
        raise ToolError(f"Line {place.line} ends before column {place.column}.")
    return "".join(shown) or "[The file is empty.]"


def _parts(context: Context, text: Iterator[str], first: int) -> Iterator[tuple[int, str]]:
    """Redacted lines from `first` on, with their numbers. A long line comes in several parts."""
    number, last = 1, 0
    for block in text:
        # A real wait: between quick reads, the event loop would never win the GIL.
        if context.stopped.wait(0.0001):
            raise ToolError("Stopped.")
        ends = line_ends(block)
        if number + ends >= first:
            lines, joined = split_lines(block, context.run.secrets)
            for index in range(max(0, first - number), len(lines)):
                if part := lines[index] + "\n" * (index < len(lines) - 1 and index not in joined):
                    yield number + index, part
        number += ends
        last = number - block.endswith(("\n", "\r")) if block else last
    if first > max(last, 1):
        raise ToolError(f"The offset is past the end: the file has {last:,} lines.")
