"""Finds the table in a file that a person saved: its delimiter, its header, and what isn't data."""

import csv
import gzip
import io
import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from ...errors import ToolError
from ..encoding import SAMPLE_BYTES, Codec
from .columns import is_value
from .statement import quoted

Row = list[str]

_SAMPLE_ROWS = 200
_FOOTER_ROWS = 10
# The comma comes last, and so loses ties: in a file with another delimiter it is a decimal mark.
_DELIMITERS = "\t;|,"
_NO_DELIMITER = "\x1f"
_TOTAL = "(?i:(grand )?total(s|e|es|t)?|totaal|sum|summe|gesamt(summe)?|合計|合计|итого):?"
_SPACE = r"[\t-\r\x1c-\x1e\x85\pZ]"
"""What `str.strip` takes, for DuckDB."""
OWN_OPTIONS = "Or give your own options with read_csv('path', …)."


def open_text(path: Path, name: str, notes: list[str]) -> "io.TextIOWrapper[Any]":
    file = gzip.GzipFile(path) if name.lower().endswith(".gz") else path.open("rb")
    samples = iter(partial(file.read, SAMPLE_BYTES), b"")
    # Only what isn't ASCII tells encodings apart.
    sample = next((data for data in samples if not data.isascii() or b"\0" in data), b"")
    if (codec := Codec.of(sample)) is None:
        raise ToolError(f"{name} is not text. Give it the suffix of its real format.")
    if codec.warning:
        notes.append(f"{name}: {codec.warning}")
    file.seek(len(codec.bom))
    return io.TextIOWrapper(file, codec.encoding, newline="")


def delimited(file: IO[str], name: str) -> tuple[str, Iterator[Row]]:
    """The delimiter, and the rows."""
    csv.field_size_limit(1 << 26)
    head = list(islice(file, _SAMPLE_ROWS))
    if head and (stated := re.fullmatch(r'"?sep=(.)"?\s*', head[0])):
        delimiter, head[0] = stated[1], ""
    else:
        delimiter = _delimiter(head)
    return delimiter, _rows(chain(head, file), delimiter, name)


def _rows(lines: Iterable[str], delimiter: str, name: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 0
    try:
        for row in reader:
            yield row
            line = reader.line_num
    except csv.Error:
        raise ToolError(
            f"{name}, line {line + 1}: a quote is not closed, or not doubled within a value. {OWN_OPTIONS}"
        ) from None


def _delimiter(lines: list[str]) -> str:
    def regularity(delimiter: str) -> int:
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        widths = [len(row) for row in rows if "".join(row).strip()]
        split = [width for width in widths if width > 1]
        # A title may outnumber the rows of a short table, but it doesn't end the file.
        enough = len(split) * 2 > len(widths) or (len(split) > 1 and widths[-2:] == split[-2:])
        return max(Counter(split).values()) if enough else 0

    one_column = lines and not is_value(lines[0].strip()) and "," not in lines[0]
    if one_column and all(re.fullmatch(r"(-?[\d.]+(,\d+)?)?\s*", line) for line in lines[1:]):
        return _NO_DELIMITER
    best = max(_DELIMITERS, key=regularity)
    return best if regularity(best) else _NO_DELIMITER


def table(raw: Iterable[Row], name: str, notes: list[str]) -> tuple[Row, Iterator[Row]]:
    """The header, in which a name may be empty, and rows of the same width."""
    rows = (list(map(str.strip, row)) for row in raw)
    head = list(islice(rows, _SAMPLE_ROWS))
    if not any(map(any, head)):
        raise ToolError(f"{name} is empty.")
    at = _header_row(head)
    if titles := [row for row in head[:at] if any(row)]:
        notes.append(f"{name}: skipped {len(titles)} row(s) above the table, from {_shown(titles[0])}.")
    header = head[at]
    if _is_data(header, head[at + 1 :]):
        notes.append(f"{name} seems to have no header, so its first row is data.")
        header, at = [""] * max(map(len, head[at:])), at - 1
    body = _body(enumerate(chain(head[at + 1 :], rows), at + 2), header, name)
    return header, _without_footer(body, len(header), name, notes)


def untidy(header: Row) -> str:
    """A condition in SQL that holds, at least, for each row that `table` would change or leave out."""
    gap = _NO_DELIMITER
    again = re.escape(gap.join(filter(None, header)))
    alone = f"|[^{gap}]*{gap}$" * (len(header) > 1)
    pattern = f"{gap}{_SPACE}|{_SPACE}{gap}|^{gap}($|{_TOTAL}{gap}|{again}{gap}${alone})"
    return f"regexp_matches(concat_ws('{gap}', '', *COLUMNS(*), ''), {quoted(pattern)})"


def _extent(row: Row) -> int:
    return next((len(row) - index for index, cell in enumerate(reversed(row)) if cell), 0)


def _wordy(row: Row) -> bool:
    return any(row) and not any(map(is_value, row))


def _header_row(head: list[Row]) -> int:
    extents = Counter(filter(None, map(_extent, head)))
    usual = max(extents, key=lambda extent: (extent > 1 and extents[extent] > 1, extents[extent], extent))
    first, *later = (at for at, row in enumerate(head) if _extent(row) >= usual)
    above = head[first - 1] if first else []
    if not _wordy(head[first]) and _wordy(above) and sum(map(bool, above)) > max(1, usual // 2):
        return first - 1  # A header whose last columns have no name.
    below = head[first + 1 : first + 3]
    grouping = "" in head[first][1:usual] and _wordy(head[first]) and len(below) == 2
    if grouping and _wordy(below[0]) and _extent(below[0]) >= usual and any(map(is_value, below[1])):
        return first + 1  # The upper row of two names groups of columns.
    for at in later[:_FOOTER_ROWS]:
        # Lines such as "Exported,2024-01-31" or "# made by x, y" can be as wide as the table.
        remarks = all(row[0].startswith("# ") for row in head[first:at] if any(row))
        set_off = not any(head[at - 1]) and not _wordy(head[first])
        if (remarks or set_off) and _wordy(head[at]) and all(head[at][:usual]) and head[at][0][:2] != "# ":
            return at
    return first


def _is_data(first: Row, rest: list[Row]) -> bool:
    values = [cell for cell in first if is_value(cell)]
    counting = values == [str(number) for number in range(len(values))]
    if counting or all(re.fullmatch(r"(19|20)\d\d", value) for value in values):
        return False
    for index, cell in enumerate(first):
        below = [is_value(row[index]) for row in rest if index < len(row) and row[index]]
        if cell and below and is_value(cell) != Counter(below).most_common(1)[0][0]:
            return False
    return True


def _body(rows: Iterable[tuple[int, Row]], header: Row, name: str) -> Iterator[Row]:
    width = len(header)
    for number, row in rows:
        if len(row) > width:
            if any(row[width:]):
                raise ToolError(
                    f"{name}, row {number}: it has {_extent(row)} values, and the header {width}: "
                    f"{_shown(row)}. A value that holds the delimiter needs quotes. {OWN_OPTIONS}"
                )
            del row[width:]
        # Exports that were joined, or printed in pages, repeat their header.
        if row != header or width == 1:
            yield row


def _without_footer(rows: Iterable[Row], width: int, name: str, notes: list[str]) -> Iterator[Row]:
    last: deque[tuple[Row, bool]] = deque()  # Each with whether an empty row came before it.
    set_off = False
    for row in rows:
        if filled := any(row):
            last.append((row, set_off))
            if len(last) > _FOOTER_ROWS:
                row = last.popleft()[0]
                yield row if len(row) == width else row + [""] * (width - len(row))
        set_off = not filled
    tail, end = list(last), len(last)
    for at in reversed(range(1, len(tail) if width > 1 else 0)):
        row, set_off = tail[at]
        if sum(map(bool, row)) > 1 or is_value("".join(row)):
            break
        end = at if set_off or len(row) == 1 else end
    if end > 1 and _is_total(tail[end - 1][0]) and not any(_is_total(row) for row, _ in tail[: end - 1]):
        end -= 1
    if footer := [_shown(row) for row, _ in tail[end:]]:
        notes.append(f"{name}: left out as a total or a footnote: {'; '.join(footer)}.")
    yield from (row + [""] * (width - len(row)) for row, _ in tail[:end])


def _is_total(row: Row) -> bool:
    label, *rest = filter(None, row)
    return bool(re.fullmatch(_TOTAL, label) and rest and all(map(is_value, rest)))


def _shown(row: Row) -> str:
    """Whole cells only: part of a secret would escape redaction."""
    return repr(", ".join(cell if len(cell) < 200 else "…" for cell in row[:8] if cell))
