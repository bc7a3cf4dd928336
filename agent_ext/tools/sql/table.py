"""A statement's result, within what a model should be sent."""

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct

from .statement import quoted

MAX_ROWS = 500
MAX_CELL = 2000
# Cells are cut here only loosely: the last cut follows redaction, so that it splits no secret.
KEPT_CELL = 20_000
_KEPT_CHARACTERS = 2_000_000
_FOOTER = 200
_UNCLEAR = re.compile(r'[,"\r\n]|^(NULL)?$')
READ_ONLY = "Only reading is allowed here. To change anything, set write=true; the user is then asked."

Known = dict[str, tuple[str, list[str]]]
"""For each version of the files that were read in place: the SELECT that types them, and its notes."""


class Table(Struct, frozen=True):
    columns: list[tuple[str, str]] = []
    """Names and types."""
    rows: list[list[str | None]] = []
    more: bool = False
    changed: int | None = None
    notes: list[str] = []
    """How the files were read, where that wasn't plain."""
    known: Known = {}
    """For the session's next statement."""

    @classmethod
    def of(cls, columns: list[tuple[str, str]], rows: Iterable[Sequence[object]]) -> "Table":
        kept: list[list[str | None]] = []
        room = _KEPT_CHARACTERS
        for row in rows:
            if len(kept) == MAX_ROWS or room < 0:
                return cls(columns, kept, more=True)
            kept.append([_text(value) for value in row])
            room -= sum(len(cell or "") for cell in kept[-1])
        return cls(columns, kept)

    def outline(self, shown: int | None = None) -> str:
        """Names, types and the count, with no value."""
        if not self.columns:
            return "Done." if self.changed is None else f"Done: {_rows(self.changed)} changed."
        count = f"{'Over ' * self.more}{_rows(len(self.rows))}"
        if shown is not None and (self.more or shown < len(self.rows)):
            count += f", cut to the first {shown:,}; aggregate, filter, or go on with LIMIT and OFFSET"
        return f"{count}. Columns: {', '.join(f'{name} {kind}'.strip() for name, kind in self.columns)}"

    def text(self, room: int) -> str:
        """As CSV, in whole rows."""
        notes = [f"[{note}]" for note in self.notes]
        lines = [_line([name for name, _ in self.columns])] if self.columns else []
        room -= sum(map(len, [self.outline(), *notes, *lines])) + _FOOTER
        for row in self.rows:
            line = _line([cell and _cut(cell) for cell in row])
            if (room := room - len(line) - 1) < 0 and len(lines) > 1:
                break
            lines.append(line)
        return "\n".join([*lines, f"[{self.outline(len(lines) - 1)}]", *notes])


def _text(value: object) -> str | None:
    if isinstance(value, bytes):
        return "0x" + value[:KEPT_CELL].hex()
    return None if value is None else str(value)[:KEPT_CELL]


def _cut(cell: str) -> str:
    return cell if len(cell) <= MAX_CELL else f"{cell[:MAX_CELL]}…[cut; substr() shows the rest]"


def _line(cells: Sequence[str | None]) -> str:
    """Only a missing value is a bare NULL."""
    return ",".join("NULL" if c is None else quoted(c, '"') if _UNCLEAR.search(c) else c for c in cells)


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"
