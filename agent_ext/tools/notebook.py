"""Reading, editing and running a notebook's cells."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from ..child import apart
from ..errors import ToolError
from ..messages import ToolResult, well_formed
from ..notebooks import outline
from ..notebooks.cells import Cell, CellType
from ..notebooks.document import Document
from ..notebooks.draft import Draft, Step
from ..outputs import MAX_IMAGES
from ..records import new_id
from ..tooling import Action, Context, tool
from . import diffs
from .cell_runs import run_in_order
from .files import DIFF_CHARACTERS, PREVIEW_CHARACTERS, Count
from .redacted import restored

UNSANDBOXED = "It runs in the kernel with all your rights, in no sandbox. Undo restores cells, not variables."
TOP = "top"


class Edit(Struct, frozen=True, forbid_unknown_fields=True):
    op: Literal["add", "replace", "move", "delete"]
    id: str | None = None
    source: str | None = None
    type: CellType | None = None
    after: Annotated[str, Meta(description='A cell id, or "top". Default: the end.')] | None = None


def _gathered(parts: Sequence[ToolResult]) -> ToolResult:
    images = tuple(image for part in parts for image in part.images)
    more = [f"[Only the first {MAX_IMAGES} figures are shown.]"] if len(images) > MAX_IMAGES else []
    text = "\n".join([*(part.text for part in parts), *more])
    return ToolResult(text, images[:MAX_IMAGES], any(part.is_error for part in parts))


def _describe_read(context: Context, path: str | None, **_: object) -> Action:
    return Action(frozenset({"read"}), reads=(context.run.notebooks.document(path, context.workspace).path,))


@tool(effect="read", describe=_describe_read, discreet=True)
async def read_notebook(
    context: Context, path: str | None = None, cells: list[str] | None = None, offset: Count = 0
) -> ToolResult:
    """Outline a notebook (default: the user's, with unsaved edits): ids, first lines, errors, stale outputs.

    Args:
        cells: Ids, or "*": show these in full, with outputs and plots.
    """
    desk = context.run.notebooks
    document = desk.document(path, context.workspace)
    seen = desk.seen(document)
    private = context.run.private
    notebook = await document.read(lambda notebook: () if private else notebook.select(cells or ()))
    if private:
        discreet = [replace(cell, error=cell.error.partition(":")[0]) for cell in notebook.cells]
        notebook = replace(notebook, cells=discreet)
    if cells:
        chosen = notebook.select(cells)
        largest = max((len(cell.whole) for cell in chosen), default=0)
        parts = await apart(largest, outline.in_full, chosen, notebook.names)
        seen.update({cell.id: cell.source for cell in chosen})
        return _gathered(parts or [ToolResult("The notebook has no cells.")])
    if offset and offset >= len(notebook.cells):
        raise ToolError(f"The offset is past the end: the notebook has {len(notebook.cells):,} cells.")
    room = context.settings.limits.result_characters
    text, listed = await asyncio.to_thread(
        outline.outline, notebook, desk.name(document), context.run.secrets, dict(seen), offset, room
    )
    # A first line doesn't show what the user has typed below it, so it settles no conflict.
    seen.update({cell.id: cell.source for cell in listed if cell.id not in seen})
    return ToolResult(text)


def _plan(context: Context, edits: list[Edit], origin: str, document: Document, draft: Draft) -> None:
    desk, notebook = context.run.notebooks, draft.notebook
    below: dict[str, str] = {}
    rewritten = set()

    def present(name: str) -> Cell:
        if cell := draft.get(notebook.find(name).id):
            return cell
        raise ToolError(f"Cell {name} is deleted earlier in this call.")

    def anchor(after: str | None, id: str) -> str:
        """Cells that are put after the same one keep the order that they were given in."""
        others = [other for other in draft.order() if other != id]
        if not after:
            return others[-1] if others else ""
        named = "" if after == TOP else present(after).id
        if named == id:
            raise ToolError(f"Cell {after} can't be moved after itself.")
        above, below[named] = below.get(named, named), id
        return above if above in others else named

    def text(edit: Edit, old: str = "") -> str:
        if edit.source is None:
            raise ToolError(f"`{edit.op}` needs `source`, the cell's whole text.")
        return restored(well_formed(edit.source).replace("\r\n", "\n"), old, context.run.secrets)

    for number, edit in enumerate(edits):
        if edit.op == "add":
            kind, source = edit.type or "code", text(edit)
            id = draft.id_for(f"{origin} {number}", kind, source)
            desk.made |= {id} if desk.origin(context.call_id) else set()
            above = anchor(edit.after, id)
            draft.written.append(id)
            if not (cell := draft.get(id)):
                draft.insert(id, kind, source, desk.mark(notebook, id, source), above)
            else:
                stale = cell.count if cell.outdated or cell.source != source else None
                draft.add_again(cell, source, desk.mark(notebook, id, source, stale))
            continue
        if not edit.id:
            raise ToolError(f"`{edit.op}` needs `id`, which read_notebook gives.")
        cell = present(edit.id)
        if edit.op == "move":
            draft.move(cell, anchor(edit.after, cell.id))
            continue
        if cell.id in rewritten:
            raise ToolError(f"Cell {edit.id} is replaced earlier in this call. Give one edit for it.")
        rewritten.add(cell.id)
        _require_known(edit.id, cell, desk.seen(document))
        if not cell.editable or (edit.op == "delete" and not cell.deletable):
            raise ToolError(f"The user has locked cell {edit.id}, so nothing was changed. Ask them.")
        if edit.op == "delete":
            draft.delete(cell)
            continue
        draft.written.append(cell.id)
        source = text(edit, cell.source)
        if edit.type and edit.type != cell.type:
            above = ["", *draft.order()][draft.cells.index(cell)]
            draft.delete(cell)
            draft.insert(cell.id, edit.type, source, desk.mark(notebook, cell.id, source), above)
        elif source != cell.source:
            draft.write(cell, source, desk.mark(notebook, cell.id, source, cell.count))


def _require_known(name: str, cell: Cell, seen: dict[str, str]) -> None:
    way = f'Nothing was changed. Call read_notebook(cells=["{name}"]), and build on what is there.'
    if cell.id not in seen and cell.source.strip():
        raise ToolError(f"You haven't read cell {name} as it is now. {way}")
    if cell.source.strip() and seen[cell.id] != cell.source:
        raise ToolError(f"Conflict: the user has edited cell {name} since you last saw it. {way}")


def _diff(context: Context, draft: Draft, limit: int) -> str:
    redact, names = context.run.secrets.redact, draft.notebook.names
    parts = []
    for step in draft.steps:
        name = names.get(step.id, step.id)
        old, new = {"added": ("", step.source), "deleted": (step.source, "")}.get(
            step.kind, (step.before, step.source)
        )
        where = f" after {names.get(step.after, step.after)}" if step.after else " to the top"
        parts.append(f"@@ {step.kind} cell {name}{where * (step.kind == 'moved')} @@\n")
        if step.kind != "moved":
            old, new = (redact(text) + "\n" * bool(text) for text in (old, new))
            parts.append("".join(diffs.unified("", old, new, limit).split("\n", 3)[3:]))
        if (limit := limit - len(parts[-1])) < 0:
            return "".join(parts) + "[The diff is cut here. The change goes on.]\n"
    return "".join(parts)


def _listed(draft: Draft, steps: Sequence[Step]) -> str:
    return ", ".join(f"{step.kind} {draft.notebook.names.get(step.id, step.id)}" for step in steps)


@dataclass(frozen=True)
class _Approved:
    document: Document
    cells: list[Cell]
    """Those to run, with exactly the code that was shown."""
    plan: Callable[[Draft], None] | None = None


async def _describe(
    context: Context,
    path: str | None,
    plan: Callable[[Document, Draft], None] | None,
    to_run: Callable[[Draft], list[Cell]],
) -> Action:
    desk = context.run.notebooks
    document = desk.document(path, context.workspace)
    action = partial(Action, writes=(document.path,), journaled=True)
    try:
        draft = Draft(await document.read(missing_ok=plan is not None))
        if plan:
            await asyncio.to_thread(plan, document, draft)
        cells = [cell for cell in to_run(draft) if cell.runnable]
        await document.require_writable(draft.notebook)
        # "Run All" has queued the cells that a replay finds.
        if busy := next((cell for cell in cells if cell.running and cell.id not in desk.made), None):
            raise ToolError(f"Cell {draft.notebook.names[busy.id]} is running now. Leave it out, or wait.")
    except ToolError as error:
        if not context.workspace.hides(document.path):
            raise
        # The error tells of a hidden file's content, so it too waits for an approval.
        desk.approved[context.call_id] = error
        return action(frozenset({"write"}))
    desk.approved[context.call_id] = _Approved(document, cells, partial(plan, document) if plan else None)
    review = bool(draft.steps) and context.settings.review_edits
    diff = await asyncio.to_thread(_diff, context, draft, PREVIEW_CHARACTERS)
    if not cells:
        return action(frozenset({"write"}), preview=diff, language="diff", review=review)
    code = "\n\n".join(cell.source for cell in cells)
    note = f"{len(cells)} cell{'s' * (len(cells) > 1)} of {desk.name(document)}. {UNSANDBOXED}"
    shown = {cell.id for cell in cells}
    if others := [step for step in draft.steps if step.id not in shown]:
        note += f" Changed first: {_listed(draft, others)}."
    running = partial(action, frozenset({"write", "execute"}), note=note, review=review)
    if review or (diff and context.workspace.hides(document.path)):
        return running(preview=f"{diff}@@ then this runs @@\n " + code.replace("\n", "\n "), language="diff")
    return running(preview=code, language=draft.notebook.speaks)


def _approved(context: Context) -> _Approved:
    approved: _Approved | ToolError = context.run.notebooks.approved.pop(context.call_id)
    if isinstance(approved, ToolError):
        raise approved
    return approved


async def _describe_edit(context: Context, edits: list[Edit], path: str | None, run: bool) -> Action:
    def written(draft: Draft) -> list[Cell]:
        ids = set(draft.written if run else ())
        return [cell for cell in draft.cells if cell.id in ids]

    origin = context.run.notebooks.origin(context.call_id) or new_id()
    return await _describe(context, path, partial(_plan, context, edits, origin), written)


@tool(effect="write", describe=_describe_edit, discreet=True)
async def edit_cells(
    context: Context,
    edits: Annotated[list[Edit], Meta(min_length=1, max_length=500)],
    path: str | None = None,
    run: bool = False,
) -> ToolResult:
    """Add, replace, move or delete notebook cells, all or none. A new path creates a notebook.

    Args:
        run: Then run the cells written, and return their outputs.
    """
    desk, approved = context.run.notebooks, _approved(context)
    assert approved.plan
    draft = await desk.change(approved.document, approved.plan)
    name, done = desk.name(approved.document), _listed(draft, draft.steps)
    summary = ToolResult(f"{name}: {done or 'the cells were already so'}.")
    details = {"path": name, "diff": await asyncio.to_thread(_diff, context, draft, DIFF_CHARACTERS)}
    runs = await run_in_order(context, approved.document, approved.cells) if approved.cells else []
    return replace(_gathered([summary, *runs]), details=details)


async def _describe_run(context: Context, cells: list[str], path: str | None) -> Action:
    def chosen(draft: Draft) -> list[Cell]:
        found = draft.notebook.select(cells)
        if not any(cell.runnable for cell in found):
            raise ToolError("None of these is a code cell with code in it, so there is nothing to run.")
        return found

    return await _describe(context, path, None, chosen)


@tool(effect="execute", describe=_describe_run, discreet=True)
async def run_cells(context: Context, cells: list[str], path: str | None = None) -> ToolResult:
    """Run notebook cells (ids, or "*") in its kernel, however long they take, and return their outputs."""
    approved = _approved(context)
    result = _gathered(await run_in_order(context, approved.document, approved.cells))
    return replace(result, details={"path": context.run.notebooks.name(approved.document)})
