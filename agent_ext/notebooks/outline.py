"""Tells a notebook to a model: a line for each cell, or a cell in full."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

from ..messages import ToolResult, well_formed
from ..outputs import plain, told
from ..secrets import Secrets
from .cells import Cell, Notebook
from .names import names

BYTES = 15_500
_MOST_ROWS = 500
_LEGEND = "id [run count] first line | =defines <uses | outputs"
_HEADING = re.compile(r"^```.*?^```|^(#{1,6} [^\n]*)", re.MULTILINE | re.DOTALL)
# How many characters of a first line and how many names are shown: the first of these that fits.
_DETAIL = ((100, 8), (60, 4), (40, 3), (28, 2), (20, 1))


@dataclass(frozen=True)
class _Row:
    head: str
    text: str
    lines: int
    defines: list[str]
    uses: list[str]
    notes: list[str]
    error: str

    def shown(self, width: int, most: int) -> str:
        def few(sign: str, found: list[str]) -> str:
            listed = ",".join(name[:40] for name in found[:most]) + "…" * (len(found) > most)
            return listed and sign + listed

        text = _cut(self.text, width) + (f" +{self.lines - 1}" if self.lines > 1 else "")
        flow = f"{few('=', self.defines)} {few('<', self.uses)}".strip()
        notes = " ".join([*self.notes, _cut(self.error, width + 40)]).strip()
        return " | ".join(filter(None, [f"{self.head} {text}", flow, notes]))


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 1] + "…"


def _kind(shows: tuple[str, ...]) -> str:
    if any(kind.startswith("image/") or "plotly" in kind or "vega" in kind for kind in shows):
        return "plot"
    return "html" if "text/html" in shows else "text" if shows else ""


def _head(cell: Cell, name: str) -> str:
    label = {"code": f"[{'*' if cell.running else cell.count or ' '}]", "markdown": "md"}
    return f"{name} {label.get(cell.type, cell.type)}"


def _rows(notebook: Notebook, secrets: Secrets, seen: Mapping[str, str]) -> Iterator[_Row]:
    makers: dict[str, tuple[int, bool]] = {}
    for cell in notebook.cells:
        source = secrets.redact(cell.source).strip()
        python = cell.type == "code" and notebook.speaks == "python"
        defines, uses = names(source) if python else ({}, [])
        uses = [name for name in uses if name in makers]
        inputs = [makers[name] for name in uses]
        stale = cell.outdated or (
            cell.count is not None and any(old or count > cell.count for count, old in inputs)
        )
        # Importing again changes nothing, and who uses `np` is not worth the room.
        makers |= {name: (cell.count or 0, stale) for name, imported in defines.items() if not imported}
        headings = filter(None, _HEADING.findall(source[:20_000])) if cell.type == "markdown" else ()
        text = " ".join(headings) or source.partition("\n")[0].rstrip()
        changed = seen.get(cell.id, cell.source) != cell.source
        notes = [_kind(cell.shows), "STALE" * stale, "CHANGED since you read it" * changed]
        error = cell.error and "ERROR " + " ".join(plain(secrets.redact(cell.error))[:500].split())
        head = _head(cell, notebook.names[cell.id])
        yield _Row(head, text, source.count("\n") + 1, list(defines), uses, list(filter(None, notes)), error)


def outline(
    notebook: Notebook, title: str, secrets: Secrets, seen: Mapping[str, str], offset: int, room: int
) -> tuple[str, list[Cell]]:
    """As much from `offset` on as fits in `room` bytes, and the cells that it lists."""
    rows = list(islice(_rows(notebook, secrets, seen), offset, offset + _MOST_ROWS))
    top = f"{title}: {len(notebook.cells):,} cells, {notebook.speaks}.\n{_LEGEND}; +N: more lines"
    room = min(room, BYTES) - len(top.encode()) - 60
    for detail in _DETAIL:
        lines: list[str] = []
        left = room
        for row in rows:
            if (left := left - len((line := row.shown(*detail)).encode()) - 1) < 0 and lines:
                break
            lines.append(line)
        else:
            break
    end = offset + len(lines)
    more = [f"[Go on with offset={end}.]"] if end < len(notebook.cells) else []
    return "\n".join([top, *lines, *more]), notebook.cells[offset:end]


def in_full(cells: list[Cell], called: Mapping[str, str]) -> list[ToolResult]:
    """Each cell's source and outputs. This parses `whole`, without which outputs are withheld."""
    results = []
    for cell in cells:
        shown = told(json.loads(cell.whole or "{}").get("outputs") or [])
        label = "output, from before the source changed" if cell.outdated else "output"
        text = well_formed(shown.text)
        withheld = not cell.whole and (cell.shows or cell.error)
        output = f"\n--- {label}: withheld" if withheld else text and f"\n--- {label}\n{text}"
        results.append(ToolResult(f"=== {_head(cell, called[cell.id])}\n{cell.source}{output}", shown.images))
    return results
