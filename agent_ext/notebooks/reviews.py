"""The agent's changes to a notebook that wait for Keep or Revert."""

import asyncio
from collections.abc import Collection, Iterable
from typing import Literal

from msgspec import Struct

from ..interfaces import Store
from . import pending
from .document import Document
from .draft import Draft, Step
from .pending import Pointer


class Review(Struct, frozen=True):
    id: str
    kind: Literal["added", "replaced", "deleted", "moved"]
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
        await asyncio.to_thread(pending.update, data_dir, document.path, add, drop)
    document.tabs.tell(document.path, "reviews")


async def _waiting(
    document: Document, store: Store, data_dir: str
) -> tuple[dict[Pointer, Step], set[Pointer]]:
    """The steps to review, in order; and the pointers that lead to none, as after a session is deleted."""
    pointers = await asyncio.to_thread(pending.load, data_dir, document.path)
    stored = {
        (turn, change.position): change
        for turn in {turn for turn, _ in pointers}
        for change in await store.changes(turn)
        if change.kind == "cell"
    }
    steps: dict[Pointer, Step] = {}
    edited = set()
    for pointer in filter(stored.__contains__, pointers):
        step = Step.of(stored[pointer])
        # Reverting an edit takes back the runs that followed it. A run alone is nothing to review.
        if step.kind != "ran" or step.id in edited:
            steps[pointer] = step
            edited |= {step.id} if step.kind != "moved" else set()
    return steps, set(pointers) - set(steps)


async def listed(document: Document, store: Store, data_dir: str) -> Reviews:
    steps, dead = await _waiting(document, store, data_dir)
    by_cell: dict[str, list[Step]] = {}
    for step in steps.values():
        by_cell.setdefault(step.id, []).append(step)
    found = []
    if by_cell:
        draft = Draft(await document.read())
        places = {cell.id: (cell.key, index) for index, cell in enumerate(draft.cells)}
        for id, history in by_cell.items():
            first = next((step for step in history if step.kind != "moved"), history[0])
            last = history[-1]
            before = first.before if first.kind == "replaced" else first.source
            if id in places and last.kind != "deleted":
                kind = "added" if first.kind == "added" else "moved" if first.kind == "moved" else "replaced"
                found.append(Review(id, kind, before, last.model, *places[id]))  # type: ignore[arg-type]
            elif id not in places and last.kind == "deleted" and first.kind != "added":
                found.append(
                    Review(id, "deleted", before, last.model, *places.get(draft.former_place(last), ("", -1)))
                )
            elif first.kind == "added" and last.kind == "deleted":
                dead |= {pointer for pointer, step in steps.items() if step.id == id}
    if dead:
        await update(document, data_dir, drop=dead)
    return Reviews(found)


async def decide(
    document: Document, store: Store, data_dir: str, cells: Collection[str], revert: bool
) -> None:
    """A revert is forced, as the diff that it was pressed on shows the user's later typing too."""
    steps = {
        at: step for at, step in (await _waiting(document, store, data_dir))[0].items() if step.id in cells
    }
    if revert:
        await document.change(lambda draft: draft.undo(list(steps.values()), force=True))
    await update(document, data_dir, drop=steps)
