"""One page of a file, whatever its size."""

import base64
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from ..errors import ToolError
from ..messages import Image, ToolResult
from ..outputs import MAX_IMAGE_BASE64
from ..tooling import Context
from .disk import SAMPLE_BYTES, Codec
from .redacted import blocks, line_ends, split_lines

_IMAGES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a.{0,200}\0",
    "image/webp": rb"RIFF....WEBPVP8",
}
_FOOTER = 250


@dataclass(frozen=True)
class Place:
    """Counted from 1."""

    line: int
    column: int
    lines: int | None


def read(context: Context, file: BinaryIO, name: str, place: Place) -> ToolResult:
    """Pick a reader by the file's first bytes. One for a document format gives its text to `page`."""
    head, size = file.read(SAMPLE_BYTES), os.fstat(file.fileno()).st_size
    for media_type, signature in _IMAGES.items():
        if re.match(signature, head, re.DOTALL):
            if size > (most := MAX_IMAGE_BASE64 // 4 * 3):
                raise ToolError(
                    f"{name} has {size:,} bytes, and an image may have {most:,}. Make a smaller copy."
                )
            image = Image(media_type, base64.b64encode(head + file.read()).decode())
            return ToolResult(f"{name}: {media_type}, {size:,} bytes", (image,))
    codec = None if head.startswith(b"%PDF-") else Codec.of(head)
    if codec is None:
        raise ToolError(
            f"{name} is a binary file of {size:,} bytes, beginning {head[:4]!r}. Open it with code instead."
        )
    text = page(context, blocks(file, codec, context.run.secrets), place)
    guessed = not codec.encoding.startswith("utf")
    return ToolResult(
        f"{text}\n[Not UTF-8: read as {codec.encoding}, which is a guess.]" if guessed else text
    )


def page(context: Context, text: Iterator[str], place: Place) -> str:
    """As much from `place` on as a result holds, and how to go on. `text` comes as from `blocks`."""
    room = context.settings.limits.result_characters - _FOOTER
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
