"""What the commands share in writing to a terminal. Text that isn't ours goes through `visible` first."""

import os
import re
import shutil
import sys
from typing import TextIO

import msgspec

from ..messages import visible

BOLD, DIM, ITALIC, UNDERLINE, STRUCK = "1", "2", "3", "4", "9"
RED, YELLOW, CYAN = "31", "33", "36"


def styled() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def paint(text: str, style: str) -> str:
    """Line by line, so that a margin can be put before each."""
    if not (style and styled()):
        return text
    opening, reset = f"\x1b[{style}m", "\x1b[0m"
    return "\n".join(
        line and opening + line.replace(reset, reset + opening) + reset for line in text.split("\n")
    )


def columns() -> int:
    return max(20, shutil.get_terminal_size().columns)


def note(text: str) -> None:
    print(visible(text), file=sys.stderr, flush=True)


def print_table(rows: list[list[str]]) -> None:
    rows = [[visible(" ".join(cell.split())) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print("\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows))


def print_json(value: object, out: TextIO | None = None) -> None:
    """One line. JSON allows some control characters as they are, but a terminal would obey them."""
    data = re.sub(rb"\xc2([\x80-\x9f])", lambda match: b"\\u%04x" % match[1][0], msgspec.json.encode(value))
    out = out or sys.stdout
    out.buffer.write(data + b"\n")
    out.flush()
