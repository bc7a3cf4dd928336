"""Makes a DuckDB view of each data file."""

import csv
import itertools
import shutil
from collections.abc import Iterable
from pathlib import Path

from duckdb import DuckDBPyConnection

from ... import documents
from ...documents.sheets import Workbook
from ...errors import ToolError
from . import columns, layout
from .shelf import Shelf
from .statement import DATA_FILE, quoted

_MAX_LINE_BYTES = 1 << 23


def format_of(name: str) -> str:
    match = DATA_FILE.fullmatch(name)
    suffix = match["format"].lower() if match else ""
    if suffix in ("parquet", "pq"):
        return "parquet"
    return "json" if "json" in suffix else "workbook" if suffix.startswith(("xls", "ods")) else "csv"


class Views:
    def __init__(self, connection: DuckDBPyConnection, shelf: Shelf, scratch: Path) -> None:
        self._connection, self._shelf, self._scratch = connection, shelf, scratch
        self._numbers = itertools.count()
        self._books: dict[Path, Workbook] = {}
        self.notes: list[str] = []

    def sheets(self, name: str, path: Path) -> list[str]:
        """Those that hold anything."""
        with documents.explained(path, name):
            if path not in self._books:
                self._books[path] = documents.workbook(path)
            book = self._books[path]
            return [sheet for sheet in book.names if any(map(any, book.rows(sheet)))]

    def create(self, view: str, files: dict[str, Path], sheet: str = "") -> None:
        """Several files are stacked, with their columns matched by name."""
        format = format_of(next(iter(files)))
        if format in ("parquet", "json"):
            shelved = [
                self._shelf.add(n, self._utf8(n, p) if format == "json" else p) for n, p in files.items()
            ]
            options = ", sample_size = -1" * (format == "json")
            select = f"FROM read_{format}([{', '.join(map(quoted, shelved))}], union_by_name = true{options})"
        else:
            select = self._typed(view, files, sheet)
        self._connection.execute(f"""CREATE OR REPLACE TEMP VIEW {quoted(view, '"')} AS {select}""")

    def _utf8(self, name: str, path: Path) -> Path:
        if name.lower().endswith(".gz"):
            return path
        with layout.open_text(path, name, self.notes) as text:
            if text.encoding == "utf-8" and not text.buffer.tell():  # type: ignore[attr-defined]
                return path
            with (copy := self._scratch / str(next(self._numbers))).open("w", encoding="utf-8") as out:
                shutil.copyfileobj(text, out)
        return copy

    def _typed(self, view: str, files: dict[str, Path], sheet: str) -> str:
        parts, usual = [], {"point"}
        for name, path in files.items():
            if format_of(name) == "workbook":
                picked = self._pick(name, path, sheet)
                parts.append(self._load(self._books[path].rows(picked, padded=True), f"{name}#{picked}"))
                continue
            with layout.open_text(path, name, self.notes) as text:
                delimiter, rows = layout.delimited(text, name)
                parts.append(self._load(rows, name))
            # Spreadsheets write semicolons where the comma is the decimal mark.
            usual -= {"point"} if delimiter == ";" else set()
        stacked = f"(FROM {' UNION ALL BY NAME FROM '.join(parts)})" if len(parts) > 1 else parts[0]
        names = [column[0] for column in self._connection.execute(f"FROM {stacked} LIMIT 0").description]
        expressions = columns.typed(
            lambda sql: self._connection.execute(sql).fetchall(),
            stacked,
            names,
            usual,
            lambda note: self.notes.append(f"{view}: {note}"),
        )
        return f"SELECT {', '.join(expressions)} FROM {stacked}"

    def _pick(self, name: str, path: Path, sheet: str) -> str:
        sheets = self.sheets(name, path)
        picked = [s for s in sheets if s.casefold() == sheet.casefold()] if sheet else sheets
        if not sheets:
            raise ToolError(f"{name} is empty.")
        if len(picked) != 1:
            raise ToolError(
                f"{name} has data in the sheets {', '.join(map(repr, sheets))}. "
                f"Pick one, as in FROM {quoted(f'{name}#{sheets[0]}')}."
            )
        return picked[0]

    def _load(self, raw: Iterable[list[str]], name: str) -> str:
        """Into a table of text, by way of a regular CSV file, which DuckDB takes in fastest."""
        header, rows = layout.table(raw, name, self.notes)
        table = f"part_{next(self._numbers)}"
        with (copy := self._scratch / table).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)
        names = _distinct([" ".join(title.split()) or f"column{at}" for at, title in enumerate(header, 1)])
        types = ", ".join(f"{quoted(name)}: 'VARCHAR'" for name in names)
        self._connection.execute(
            f"CREATE TABLE loaded.{table} AS FROM read_csv({quoted(str(copy))}, columns = {{{types}}},"
            rf""" header = false, auto_detect = false, quote = '"', escape = '"', new_line = '\r\n',"""
            f" max_line_size = {_MAX_LINE_BYTES})"
        )
        copy.unlink()
        if unnamed := [quoted(name, '"') for name, title in zip(names, header, strict=True) if not title]:
            counts = f"SELECT {', '.join(f'count({name})' for name in unnamed)} FROM loaded.{table}"
            filled = self._connection.execute(counts).fetchall()[0]
            if empty := [name for name, count in zip(unnamed, filled, strict=True) if not count]:
                return f"(SELECT * EXCLUDE ({', '.join(empty)}) FROM loaded.{table})"
        return f"loaded.{table}"


def _distinct(names: list[str]) -> list[str]:
    taken: dict[str, str] = {}
    for name in names:
        suffixed = (f"{name}_{number}" for number in itertools.count(2))
        free = next(n for n in itertools.chain([name], suffixed) if n.lower() not in taken)
        taken[free.lower()] = free
    return list(taken.values())
