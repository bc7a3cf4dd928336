"""Workbooks: each sheet's cells as text."""

import csv
import datetime
import io
from collections.abc import Iterator
from functools import cached_property, lru_cache, partial
from pathlib import Path

from .document import ENCRYPTED, Document, Unreadable, joined


class Workbook:
    def __init__(self, path: Path) -> None:
        import python_calamine as calamine

        try:
            # Given a path, the library would go by its suffix.
            with path.open("rb") as file:
                book = calamine.CalamineWorkbook.from_filelike(file)
        except calamine.PasswordError:
            raise Unreadable(ENCRYPTED) from None
        sheets = [s for s in book.sheets_metadata if s.typ == calamine.SheetTypeEnum.WorkSheet]
        self.names = [sheet.name for sheet in sheets]
        self.hidden = {s.name for s in sheets if s.visible != calamine.SheetVisibleEnum.Visible}
        self._sheet = lru_cache(1)(partial(book.get_sheet_by_name, load_merged_cells=False))

    @cached_property
    def filled(self) -> list[str]:
        return [name for name in self.names if any(map(any, self.rows(name)))]

    def rows(self, name: str, padded: bool = False) -> Iterator[list[str]]:
        """From the first row on. A formula gives the value that was saved with it.

        `padded` writes the number 1.234 as 1.2340, which can't be taken for thousands.
        """
        try:
            sheet = self._sheet(name)
        except Exception as error:
            if "limit exceeded" not in str(error):
                raise
            raise Unreadable(
                f"is too large: the sheet {name} spans too many cells. Delete those far from its data."
            ) from None
        if sheet.start is not None:
            for row in sheet.iter_rows(preserve_errors=True):
                yield [_text(cell, padded) for cell in row]


def _text(cell: object, padded: bool) -> str:
    match cell:
        case str():
            return cell
        case bool():
            return str(cell).upper()
        case float():
            text = f"{cell:.0f}" if cell.is_integer() and abs(cell) < 1e18 else f"{cell:.15g}"
            return f"{text}0" if padded and text[-4:-3] == "." else text
        case datetime.timedelta():
            minutes, seconds = divmod(round(abs(cell.total_seconds())), 60)
            return f"{'-' * (cell.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(getattr(cell, "value", cell))


def read(path: Path) -> Document:
    book = Workbook(path)

    def lines() -> Iterator[str]:
        for name in book.names:
            yield f"[Sheet: {name}{', hidden' * (name in book.hidden)}]"
            for row in filter(any, book.rows(name)):
                csv.writer(line := io.StringIO()).writerow(row)
                yield line.getvalue().removesuffix("\r\n").rstrip(",")

    return Document("spreadsheet", joined(lines()))
