"""The agent's changes to a notebook that wait for Keep or Revert."""

import asyncio
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct

from ..disk import explained
from ..interfaces import Store
from . import pending
from .document import Document
from .draft import Draft, Step
from .pending import Pointer

Kind = Literal["added", "replaced", "deleted", "moved"]
_KINDS: dict[str, Kind] = {"added": "added", "moved": "moved"}


class Review(Struct, frozen=True):
    id: str
    kind: Kind
    before: str
    """The source before the first change that is still to review."""
    model: str
    key: str
    """The cell in the tab; for a deleted one, the cell above its place, or nothing at the top."""
    index: int
    """The position of that cell, or -1."""


class Reviews(Struct, frozen=True):
    reviews: list[Review]


class Verdict(Struct, frozen=True, forbid_unknown_fields=True):
    notebook: str
    decision: Literal["keep", "revert"]
    cells: list[str]


async def update(
    document: Document, data_dir: str, add: Iterable[Pointer] = (), drop: Iterable[Pointer] = ()
) -> None:
    async with document.lock:
        with explained("The cells are as asked, but the list of changes to review can't be saved"):
            await asyncio.to_thread(pending.update, data_dir, document.path, add, drop)
    document.tabs.tell(document.path, "reviews")


@dataclass
class _Waiting:
    steps: dict[Pointer, Step]
    """In the order in which they were made."""
    dead: set[Pointer]
    """Those that lead to nothing to review, as after their session is deleted."""
    history: list[Step]
    """Every step of their turns."""


async def _waiting(document: Document, store: Store, data_dir: str) -> _Waiting:
    pointers = await asyncio.to_thread(pending.load, data_dir, document.path)
    changes = [change for turn in {turn for turn, _ in pointers} for change in await store.changes(turn)]
    stored = await asyncio.to_thread(
        lambda: {(c.turn_id, c.position): Step.of(c) for c in changes if c.kind == "cell"}
    )
    steps: dict[Pointer, Step] = {}
    edited = set()
    for pointer in filter(stored.__contains__, pointers):
        # Reverting an edit takes back the runs that followed it. A run alone is nothing to review.
        if (step := stored[pointer]).kind != "ran" or step.id in edited:
            steps[pointer] = step
            edited |= {step.id} if step.kind != "moved" else set()
    return _Waiting(steps, set(pointers) - set(steps), list(stored.values()))


def _reviews(waiting: _Waiting, draft: Draft) -> Iterator[Review]:
    by_cell: dict[str, list[Step]] = {}
    for step in waiting.steps.values():
        by_cell.setdefault(step.id, []).append(step)
    places = {cell.id: (cell.key, index) for index, cell in enumerate(draft.cells)}
    for id, steps in by_cell.items():
        first, last = next((step for step in steps if step.kind != "moved"), steps[0]), steps[-1]
        before = first.before if first.kind == "replaced" else first.source
        if id in places and last.kind != "deleted":
            yield Review(id, _KINDS.get(first.kind, "replaced"), before, last.model, *places[id])
        elif id not in places and last.kind == "deleted" and first.kind != "added":
            yield Review(id, "deleted", before, last.model, *places.get(draft.former_place(last), ("", -1)))
        elif first.kind == "added" and last.kind == "deleted":
            waiting.dead |= {pointer for pointer, step in waiting.steps.items() if step.id == id}


async def listed(document: Document, store: Store, data_dir: str) -> Reviews:
    waiting, found = await _waiting(document, store, data_dir), []
    if waiting.steps:
        found = await asyncio.to_thread(list, _reviews(waiting, Draft(await document.read())))
    if waiting.dead:
        await update(document, data_dir, drop=waiting.dead)
    return Reviews(found)


async def decide(
    document: Document, store: Store, data_dir: str, cells: Collection[str], revert: bool
) -> None:
    """A revert is forced, as the diff that it was pressed on shows the user's later typing too."""
    waiting = await _waiting(document, store, data_dir)
    steps = {pointer: step for pointer, step in waiting.steps.items() if step.id in cells}

    def take_back(draft: Draft) -> None:
        draft.history = waiting.history
        draft.undo(list(steps.values()), force=True)

    if revert:
        await document.change(take_back)
    await update(document, data_dir, drop=steps)
