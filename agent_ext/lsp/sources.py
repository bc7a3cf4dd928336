"""A file, or a notebook's code cells, as the one text that a server is shown."""

import ast
import asyncio
import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path

from ..disk import explained, open_regular
from ..errors import ToolError
from ..notebooks.cells import Notebook
from ..tooling import Context
from ..tools.encoding import Codec
from ..tools.redacted import unix

MAX_BYTES = 1_000_000
_UNKNOWN = 'eval("")'
_PRELUDE = f"display = get_ipython = In = Out = _ = exit = quit = {_UNKNOWN}"
_RUNS_ITS_BODY = r"%%(time|timeit|capture|prun|debug)\b"


@dataclass(frozen=True)
class Source:
    path: Path
    name: str
    lines: list[str]
    language: str = ""
    """Set for a notebook, like the rest."""
    cells: list[tuple[str, int, str]] = field(default_factory=list)
    """For each line: its cell, its number there, and how the user wrote it."""

    @property
    def text(self) -> str:
        return "\n".join(self.lines)

    def place(self, index: int) -> str:
        if not self.language:
            return f"{self.name}:{index + 1}"
        cell, line, _ = self.cells[min(index, len(self.cells) - 1)]
        return f"{self.name} cell {cell} line {line}" if cell else f"{self.name} (built into the kernel)"

    def written(self, index: int) -> str:
        index = min(index, len(self.lines) - 1)
        return (self.cells[index][2] if self.language else self.lines[index]).strip()

    def position(self, cell: str | None, line: int, symbol: str) -> tuple[int, int]:
        """From 0, and in UTF-16 units, as the protocol counts."""
        index = line - 1
        if self.language:
            ids = list(dict.fromkeys(id for id, _, _ in self.cells if id))
            if cell not in ids:
                raise ToolError(f"Give `cell`, a code cell's id: {', '.join(ids[:300]) or 'there are none'}.")
            index = next((i for i, at in enumerate(self.cells) if at[:2] == (cell, line)), len(self.lines))
        if index >= len(self.lines):
            raise ToolError(
                f"There is no line {line}. Lines count from 1, and in a notebook within the cell."
            )
        found = re.search(rf"(?<!\w){re.escape(symbol)}(?!\w)", self.lines[index])
        if not (found and symbol):
            raise ToolError(f"`{symbol}` is not in the code at {self.place(index)}. Check the line.")
        start = found.start() + symbol.rfind(".") + 1
        return index, len(self.lines[index][:start].encode("utf-16-le", "replace")) // 2


def _split(text: str) -> list[str]:
    return unix(text).split("\n")


def _is_python(code: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True


def without_magics(cell: str) -> list[str]:
    """Python, line for line, which IPython's own transformer doesn't keep to."""
    lines = _split(cell)
    if not re.search("[%!?]", cell) or _is_python(cell):
        return lines
    first = next(index for index, line in enumerate(lines) if line.strip())
    if lines[first].startswith("%%"):
        defined = re.search(r"(?:^%%capture(?: +--\S+)*|--to) +(\w+)", lines[first])
        lines = lines if re.match(_RUNS_ITS_BODY, lines[first]) else [""] * len(lines)
        lines[first] = f"{defined[1]} = {_UNKNOWN}" if defined else ""
    continued = False
    for index, line in enumerate(lines):
        lines[index] = "" if continued else _plain(line)
        continued = lines[index] != line and line.endswith("\\")
    return lines


def _plain(line: str) -> str:
    code = line.lstrip()
    indent = line[: len(line) - len(code)]
    if (timed := re.match(r"%time +(\S.*)", code)) and _is_python(timed[1]):
        return indent + timed[1]
    if re.match(r"%[A-Za-z]|!(?!=)|\?|[\w.*]+\?\??\s*$", code):
        return f"{indent}pass"
    assigned = re.match(r"[\w.,\[\] ]+= *(?=%[A-Za-z]|!)", code)
    return indent + assigned[0] + _UNKNOWN if assigned else line


def _of_notebook(path: Path, name: str, notebook: Notebook) -> Source:
    python, names = notebook.speaks == "python", notebook.names
    code = [cell for cell in notebook.cells if cell.type == "code"]
    if sum(len(cell.source) for cell in code) > MAX_BYTES:
        raise ToolError(f"{name} has over {MAX_BYTES:,} characters of code. Use grep.")
    lines, cells = [_PRELUDE * python], [("", 0, "")]
    for cell in code:
        lines += without_magics(cell.source) if python else _split(cell.source)
        cells += [(names[cell.id], number, line) for number, line in enumerate(_split(cell.source), 1)]
    return Source(path, name, [*lines, ""], notebook.speaks, [*cells, cells[-1]])


def of_file(path: Path, name: str) -> Source:
    with explained(name), open_regular(path) as file:
        data = file.read(MAX_BYTES + 1)
    codec = Codec.of(data)
    if codec is None or len(data) > MAX_BYTES:
        raise ToolError(f"{name} is binary, or larger than {MAX_BYTES:,} bytes. Use grep.")
    return Source(path, name, _split(codec.decode(data)))


def is_notebook(path: Path) -> bool:
    return path.suffix.lower() == ".ipynb"


async def read(context: Context, path: Path) -> Source:
    """A notebook comes with its unsaved edits."""
    name = context.workspace.relative(path)
    if not is_notebook(path):
        return await asyncio.to_thread(of_file, path, name)
    notebook = await context.run.notebooks.document(str(path), context.workspace).read()
    return await asyncio.to_thread(_of_notebook, path, name, notebook)
