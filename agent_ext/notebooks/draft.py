"""A notebook's next state: the operations that lead to it, and the steps that lead back."""

import json
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ..messages import Json
from ..outputs import settled
from ..records import Change, new_id
from .cells import Batch, Cell, Notebook, Op, short_digest

# Kernels add keys of their own, which would make the notebook invalid.
_FIELDS: dict[str, Json] = {
    "stream": {"name": "stdout", "text": ""},
    "display_data": {"data": {}, "metadata": {}},
    "execute_result": {"data": {}, "metadata": {}, "execution_count": None},
    "error": {"ename": "", "evalue": "", "traceback": []},
}


class Step(Struct, frozen=True, omit_defaults=True):
    """One change to one cell."""

    kind: Literal["added", "replaced", "deleted", "moved", "ran"]
    id: str
    source: str
    """As the step left it, or deleted it."""
    before: str = ""
    """Replaced: the source. Deleted and ran: the whole cell."""
    mark: Json | None = None
    """As it was before."""
    order: tuple[str, ...] = ()
    """Deleted and moved: every id, in the order before."""
    after: str = ""
    """Moved: the cell that it was put below."""
    twins: int = 0
    """Deleted: how many cells had this source. Where ids come from sources, a twin may inherit the id."""
    count: int | None = None
    """Ran: the execution count that it got."""
    model: str = ""

    @property
    def stored(self) -> tuple[Json, bytes]:
        return msgspec.to_builtins(replace(self, before="")), self.before.encode()

    @staticmethod
    def of(change: Change) -> "Step":
        return replace(msgspec.convert(change.facts, Step), before=(change.before or b"").decode())


def outputs_json(outputs: list[Json], count: int | None) -> str:
    """Outputs that were just made in the user's kernel, which are trusted as the user's own would be."""
    valid = [
        {"output_type": kind} | {key: output.get(key) or blank for key, blank in _FIELDS[kind].items()}
        for output in outputs
        if (kind := output.get("output_type", "")) in _FIELDS and "widget" not in output
    ]
    valid = [output | {"text": settled(output["text"])} if "text" in output else output for output in valid]
    cell = {"outputs": valid, "execution_count": count, "metadata": {"trusted": True}}
    return msgspec.json.encode(cell).decode()


class Draft:
    def __init__(self, notebook: Notebook) -> None:
        self.notebook = notebook
        self.cells = list(notebook.cells)
        self.ops: list[Op] = []
        self.steps: list[Step] = []
        self.written: list[str] = []
        """The cells that edits were to add or replace, also those that were already so."""
        self.found: set[str] = set()
        """The added cells that were there already, just so."""
        self.kept: set[str] = set()
        """The cells that `undo` left alone, because they have changed since."""
        self.rerun: set[str] = set()
        """Those whose outputs it left, because they have been run again since."""
        self.history: list[Step] = []
        """Other steps, whose orders place a cell when changes are taken back out of turn."""
        self._expect: dict[str, str | None] = {}
        self._original = {cell.key: cell.source for cell in notebook.cells}

    def batch(self, save: bool) -> Batch:
        return Batch(self.ops, self._expect, save)

    def get(self, id: str) -> Cell | None:
        return next((cell for cell in self.cells if cell.id == id), None)

    def order(self) -> tuple[str, ...]:
        return tuple(cell.id for cell in self.cells)

    def _rely_on(self, cell: Cell, source: bool) -> str:
        if cell.key in self._original and (source or cell.key not in self._expect):
            self._expect[cell.key] = self._original[cell.key] if source else None
        return cell.key

    def _place(self, cell: Cell, after: str) -> str:
        index = self.order().index(after) + 1 if after else 0
        self.cells.insert(index, cell)
        return self._rely_on(self.cells[index - 1], source=False) if after else ""

    def id_for(self, origin: str, type: str, source: str) -> str:
        """A new cell's id. That of the cell which `origin` added before, if nobody has changed it since."""
        id = short_digest(origin)
        while (cell := self.get(id)) and not (cell.type == type and (cell.as_made or cell.source == source)):
            id = short_digest(id)
        return id

    def add_again(self, cell: Cell, source: str, mark: Json | None) -> None:
        """The cell stays where it is, and counts as added."""
        self.found |= {cell.id} if cell.source == source else set()
        self.write(cell, source, mark)
        self.steps[-1] = Step("added", cell.id, source)

    def insert(self, id: str, type: str, source: str, mark: Json | None, after: str, whole: str = "") -> None:
        blank: Json = {"outputs": [], "execution_count": None} if type == "code" else {}
        whole = whole or json.dumps({"cell_type": type, "metadata": {}} | blank)
        above = self._place(Cell(id, type, source, id, mark=mark), after)
        self.ops.append(Op("insert", id, above, source, mark, whole))
        self.steps.append(Step("added", id, source))

    def write(self, cell: Cell, source: str, mark: Json | None) -> None:
        self.cells[self.cells.index(cell)] = replace(cell, source=source, mark=mark)
        self.ops.append(Op("write", self._rely_on(cell, source=True), source=source, mark=mark))
        self.steps.append(Step("replaced", cell.id, source, cell.source, cell.mark))

    def delete(self, cell: Cell) -> None:
        twins = self._twins(cell.source)
        self.steps.append(Step("deleted", cell.id, cell.source, "", cell.mark, self.order(), twins=twins))
        self.cells.remove(cell)
        self.ops.append(Op("delete", self._rely_on(cell, source=True)))

    def move(self, cell: Cell, after: str) -> None:
        self.steps.append(Step("moved", cell.id, cell.source, order=self.order(), after=after))
        self.cells.remove(cell)
        self.ops.append(Op("move", self._rely_on(cell, source=False), self._place(cell, after)))

    def show(self, cell: Cell, whole: str, running: bool = False) -> None:
        self.ops.append(Op("show", self._rely_on(cell, source=False), whole=whole, running=running))

    def landed(self, notebook: Notebook) -> bool:
        """Whether a tab that was lost before it answered had applied and saved this."""
        touched = {step.id for step in self.steps}

        def state(cells: list[Cell]) -> list[tuple[int, str, str, str]]:
            return [(at, c.id, c.type, c.source) for at, c in enumerate(cells) if c.id in touched]

        return state(self.cells) == state(notebook.cells) != state(self.notebook.cells)

    def _twins(self, source: str) -> int:
        return sum(cell.source == source for cell in self.cells)

    def former_place(self, step: Step) -> str:
        """The nearest cell that was above this one, and is still there."""
        here = [id for id in self.order() if id != step.id]
        above = step.order[: step.order.index(step.id)]
        place = next(filter(set(here).__contains__, reversed(above)), "")
        # Cells that were gone at this step may be back, and other steps know where those stood.
        for id in here[here.index(place) + 1 if place else 0 :]:
            orders = (other.order for other in self.history if id in other.order and step.id in other.order)
            if id in step.order or not any(order.index(id) < order.index(step.id) for order in orders):
                break
            place = id
        return place

    def undo(self, steps: list[Step], *, force: bool = False) -> None:
        """Take steps back, the last first. Unless forced, a cell that has changed since is kept."""
        counts = {cell.id: cell.count for cell in self.cells}
        for step in reversed(steps):
            cell = self.get(step.id)
            if step.id in self.kept:
                continue
            if step.kind == "deleted":
                if cell is None or (cell.source == step.source and self._twins(step.source) < step.twins):
                    id = short_digest(new_id()) if cell else step.id
                    self.insert(id, "", step.source, step.mark, self.former_place(step), step.before)
            elif cell is None:
                self.kept |= set() if step.kind == "added" else {step.id}
            elif step.kind == "moved":
                order = list(filter(set(step.order).__contains__, self.order()))
                above = ["", *order][order.index(step.id)]
                if force or above == step.after or (step.after and step.after not in order):
                    self.move(cell, self.former_place(step))
                elif above != self.former_place(step):
                    self.kept.add(step.id)
            elif step.kind == "replaced" and cell.source == step.before:
                continue
            elif cell.source != step.source and not force:
                self.kept.add(step.id)
            elif step.kind == "added":
                self.delete(cell)
            elif step.kind == "replaced":
                self.write(cell, step.before, step.mark)
            elif cell.type == "code" and (force or counts.get(step.id, step.count) == step.count):
                self.show(cell, step.before)
                counts.pop(step.id, None)
                if step.mark != cell.mark:
                    self.write(cell, cell.source, step.mark)
            else:
                self.rerun.add(step.id)
