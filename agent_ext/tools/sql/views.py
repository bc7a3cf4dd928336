"""Makes a DuckDB view of each data file."""

import csv
import itertools
import shutil
from collections.abc import Iterable
from pathlib import Path

from duckdb import DuckDBPyConnection, InvalidInputException

from ... import documents
from ...documents.sheets import Workbook
from ...errors import ToolError
from ...workspace import stamp
from . import columns, layout
from .shelf import PREFIX, Shelf
from .statement import format_of, quoted
from .table import Known

_MAX_LINE_BYTES = 1 << 23
_IN_PLACE_BYTES = 1_000_000
"""From this size on, it pays to check whether a file needs any cleaning."""


class Views:
    def __init__(self, connection: DuckDBPyConnection, shelf: Shelf, scratch: Path, known: Known) -> None:
        self._connection, self._shelf, self._scratch = connection, shelf, scratch
        self._copies = 0
        self._books: dict[Path, Workbook] = {}
        self.notes: list[str] = []
        self.known = known

    def sheets(self, name: str, path: Path) -> list[str]:
        """Those that hold anything."""
        with documents.explained(path, name):
            if path not in self._books:
                self._books[path] = documents.workbook(path)
            return self._books[path].filled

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
            select = self._recalled(view, files, sheet)
        self._connection.execute(f"""CREATE OR REPLACE TEMP VIEW {quoted(view, '"')} AS {select}""")

    def _copy(self) -> Path:
        self._copies += 1
        return self._scratch / f"part_{self._copies}"

    def _utf8(self, name: str, path: Path) -> Path:
        if name.lower().endswith(".gz"):
            return path
        with layout.open_text(path, name, self.notes) as text:
            if text.encoding == "utf-8" and not text.buffer.tell():
                return path
            with (copy := self._copy()).open("w", encoding="utf-8") as out:
                shutil.copyfileobj(text, out)
        return copy

    def _recalled(self, view: str, files: dict[str, Path], sheet: str) -> str:
        """Finding the types takes several times as long as most statements, so it is done once a version."""
        shelved = {self._shelf.add(name, path): path for name, path in files.items()}
        version = repr([view, *((name, stamp(path)) for name, path in shelved.items())])
        if version in self.known:
            select, notes = self.known[version]
            self.notes += notes
            return select
        said, copies = len(self.notes), self._copies
        select = self._typed(view, files, sheet)
        if self._copies == copies:
            self.known[version] = select, self.notes[said:]
        return select

    def _typed(self, view: str, files: dict[str, Path], sheet: str) -> str:
        parts, usual = [], {"point"}
        for name, path in files.items():
            if format_of(name) == "workbook":
                picked = self._pick(name, path, sheet)
                cells = self._books[path].rows(picked, padded=True)
                parts.append(self._load(*layout.table(cells, f"{name}#{picked}", self.notes)))
                continue
            with layout.open_text(path, name, self.notes) as text:
                delimiter, raw = layout.delimited(text, name)
                first = list(itertools.islice(raw, 1))
                header, rows = layout.table(itertools.chain(first, raw), name, self.notes)
                # After a BOM, DuckDB ends the header at a line break within the first title's quotes.
                regular = first == [header] and text.encoding == "utf-8" and header[0].isprintable()
                large = path.stat().st_size >= _IN_PLACE_BYTES
                in_place = regular and large and self._in_place(name, delimiter, header)
                parts.append(in_place or self._load(header, rows))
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

    def _in_place(self, name: str, delimiter: str, header: layout.Row) -> str:
        """The file itself, if no row needs cleaning. That takes no memory, and DuckDB's threads."""
        options = f"header = true, delim = {quoted(delimiter)}, hive_partitioning = false"
        scan = _scan(PREFIX + name, header, options)
        untidy = f"SELECT 1 FROM {scan} WHERE {layout.untidy(header)} LIMIT 1"
        try:
            return "" if self._connection.execute(untidy).fetchall() else self._filled(scan, header)
        except InvalidInputException:
            return ""  # Rows of another width, mixed line ends or stray quotes.

    def _load(self, header: layout.Row, rows: Iterable[layout.Row]) -> str:
        """Into a table of text, by way of a regular CSV file, which DuckDB takes in fastest."""
        table = (copy := self._copy()).name
        with copy.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)
        options = rf"header = false, new_line = '\r\n', max_line_size = {_MAX_LINE_BYTES}"
        self._connection.execute(f"CREATE TABLE loaded.{table} AS FROM {_scan(str(copy), header, options)}")
        copy.unlink()
        return self._filled(f"loaded.{table}", header)

    def _filled(self, table: str, header: layout.Row) -> str:
        """Without the columns that have neither name nor value."""
        unnamed = [quoted(name, '"') for name, title in zip(_names(header), header, strict=True) if not title]
        if not unnamed:
            return table
        counts = f"SELECT {', '.join(f'count({name})' for name in unnamed)} FROM {table}"
        filled = self._connection.execute(counts).fetchall()[0]
        empty = [name for name, count in zip(unnamed, filled, strict=True) if not count]
        return f"(SELECT * EXCLUDE ({', '.join(empty)}) FROM {table})" if empty else table


def _scan(address: str, header: layout.Row, options: str) -> str:
    types = ", ".join(f"{quoted(name)}: 'VARCHAR'" for name in _names(header))
    dialect = """auto_detect = false, quote = '"', escape = '"'"""
    return f"read_csv({quoted(address)}, columns = {{{types}}}, {dialect}, {options})"


def _names(header: layout.Row) -> list[str]:
    """A distinct one for each column."""
    taken: dict[str, str] = {}
    for at, title in enumerate(header, 1):
        name = " ".join(title.split()) or f"column{at}"
        suffixed = (f"{name}_{number}" for number in itertools.count(2))
        free = next(n for n in itertools.chain([name], suffixed) if n.lower() not in taken)
        taken[free.lower()] = free
    return list(taken.values())
