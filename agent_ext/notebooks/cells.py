"""A notebook as both backends tell it, and the few operations that they apply."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cached_property
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ..errors import ToolError
from ..messages import Json, digest, well_formed

CellType = Literal["code", "markdown", "raw"]
MARK = "agent"
"""The key in a cell's metadata that says who wrote it."""
_SHORT = 8
_LISTED = 300


def short_digest(text: str) -> str:
    return digest(well_formed(text).encode())[:_SHORT]


class Cell(Struct, frozen=True):
    key: str
    """How the backend finds it: its id in the tab, or `#` and its index in the file."""
    type: str
    source: str
    id: str = ""
    """Lasts through edits, and from one backend to the other."""
    count: int | None = None
    shows: tuple[str, ...] = ()
    """The media types of its outputs."""
    error: str = ""
    mark: Json | None = None
    edited: bool = False
    """Its source has changed since it ran."""
    running: bool = False
    editable: bool = True
    deletable: bool = True
    whole: str = ""
    """Where asked for, the cell in format 4, as JSON. It may be huge, so it is passed on unparsed."""

    @property
    def runnable(self) -> bool:
        return self.type == "code" and bool(self.source.strip())

    @property
    def as_made(self) -> bool:
        """It is as the run that added it left it, so a replay of that run may write it again."""
        return self.editable and (self.mark or {}).get("made") == short_digest(self.source)

    @property
    def outdated(self) -> bool:
        return self.count is not None and (self.edited or (self.mark or {}).get("stale") == self.count)


class Notebook(Struct, frozen=True, dict=True):
    cells: list[Cell]
    language: str = ""
    kernel: str = ""
    has_ids: bool = True
    """Its format, 4.5 or later, stores cell ids."""
    obstacle: str = ""
    """Why it can't be changed."""
    version: str = ""
    """The file's state when it was read; empty for a tab."""

    @property
    def speaks(self) -> str:
        return self.language.lower() or "python"

    @cached_property
    def names(self) -> dict[str, str]:
        """Each id as the model is told it: Lab's long ones are cut, where that leaves them distinct."""
        starts = Counter(cell.id[:_SHORT] for cell in self.cells)
        return {
            cell.id: cell.id[:_SHORT] if len(cell.id) > 24 and starts[cell.id[:_SHORT]] == 1 else cell.id
            for cell in self.cells
        }

    @cached_property
    def _by_name(self) -> dict[str, Cell]:
        return {self.names[cell.id]: cell for cell in self.cells} | {cell.id: cell for cell in self.cells}

    def find(self, name: str) -> Cell:
        if name in self._by_name:
            return self._by_name[name]
        names = list(self.names.values())
        more = " and more, which read_notebook lists" if len(names) > _LISTED else ""
        listed = ", ".join(names[:_LISTED]) or "none"
        raise ToolError(f"There is no cell `{name}`; the ids are {listed}{more}.")

    def select(self, names: Sequence[str]) -> list[Cell]:
        return self.cells if "*" in names else [self.find(name) for name in dict.fromkeys(names)]


class Op(Struct, frozen=True, omit_defaults=True):
    do: Literal["insert", "delete", "move", "write", "show"]
    key: str
    after: str = ""
    """Insert and move: the key of the cell above, if there is one."""
    source: str = ""
    mark: Json | None = None
    """Insert and write: this and `source` are set."""
    whole: str = ""
    """Insert: the cell. Show: a cell whose outputs, count and trust to take; with none, they stay."""
    running: bool = False


class Batch(Struct, frozen=True):
    """Applied whole, and only if each cell in `expect` is there, with that source unless it is None."""

    ops: list[Op]
    expect: dict[str, str | None]
    save: bool = True


def identified(cells: Sequence[Cell], known: Sequence[Cell]) -> list[Cell]:
    """Give an id to each cell that has none. `known` is the notebook as it was last seen."""
    ids: dict[int, str] = {}
    taken: set[str] = set()

    def offer(index: int, id: object) -> None:
        if index not in ids and id and isinstance(id, str) and id not in taken:
            ids[index] = id
            taken.add(id)

    for index, cell in enumerate(cells):
        offer(index, cell.id)
    if len(ids) == len(cells):
        return list(cells)
    in_tab = {cell.key: cell.id for cell in known if not cell.key.startswith("#")}
    for index, cell in enumerate(cells):
        offer(index, in_tab.get(cell.key))
    for index, cell in enumerate(cells):
        offer(index, (cell.mark or {}).get("id"))
    comparison = SequenceMatcher(None, [cell.source for cell in known], [cell.source for cell in cells])
    blocks = [block for block in comparison.get_opcodes() if block[2] - block[1] == block[4] - block[3]]
    present = {cell.source for cell in cells}
    for _, was, _, start, end in blocks:
        for index in range(start, end):
            # Two cells that swapped places are not each other's edits.
            old = known[was + index - start]
            if old.source == cells[index].source or old.source not in present:
                offer(index, old.id)
    by_source = {cell.source: cell.id for cell in known}
    twins: Counter[str] = Counter()
    for index, cell in enumerate(cells):
        offer(index, by_source.get(cell.source))
        while index not in ids:
            twins[cell.source] += 1
            seed = f"{twins[cell.source]} {cell.source}"
            offer(index, hashlib.blake2b(seed.encode(), digest_size=4).hexdigest())
    return [replace(cell, id=ids[index]) for index, cell in enumerate(cells)]
