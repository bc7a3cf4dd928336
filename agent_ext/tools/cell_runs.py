"""Runs cells, while the notebook catches up with their outputs as often as its size allows."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from ..errors import ToolError
from ..messages import Json, ToolResult
from ..notebooks import reviews
from ..notebooks.cells import Cell
from ..notebooks.document import Document
from ..notebooks.draft import Draft, Step, outputs_json
from ..notebooks.pending import Pointer
from ..outputs import display_id, shown_by, told
from ..tooling import Context
from .kernel import execute

REST = 4
"""After reading or updating the notebook, it is left alone for this many times as long as that took."""
CONFLICT = "Conflict: the user has just edited or deleted this cell, so it wasn't run. Read it."


class _Run(Struct, frozen=True):
    source: str
    outputs: list[Json] | None = None
    """None until the kernel begins, so that a cell that never runs keeps what it had."""
    count: int | None = None
    running: bool = True


class _Showing:
    def __init__(self, context: Context, document: Document, queued: set[str]) -> None:
        """The user has `queued` some cells too. Those will show that run, and not this one."""
        self._desk, self._document, self._queued = context.run.notebooks, document, queued
        self._changed, self._over = asyncio.Event(), False
        self.runs: dict[str, _Run] = {}
        self._shown: dict[str, _Run] = {}
        self._in_tab = False
        self._former_counts: dict[str, int | None] = {}
        """Of each cell whose former outputs have been recorded."""
        self._given_counts: dict[str, int] = {}
        self._to_review: list[Pointer] = []

    def update(self, id: str, **fields: object) -> None:
        self.runs[id] = replace(self.runs[id], **fields)
        self._changed.set()

    def output(self, id: str, outputs: list[Json]) -> None:
        """A cell may update the displays of those that ran before it."""
        self.update(id, outputs=outputs)
        latest = {key: shown_by(output) for output in outputs if (key := display_id(output))}
        for other, run in self.runs.items() if latest else ():
            updated = [output | latest.get(display_id(output), {}) for output in run.outputs or []]
            if run.outputs and updated != run.outputs:
                self.update(other, outputs=updated)

    def _overtaken(self, cell: Cell, run: _Run) -> bool:
        """Whether the user has run the cell since, or queued it."""
        if cell.id not in self._given_counts:
            return False
        ours = (run.count, self._given_counts[cell.id], self._former_counts.get(cell.id))
        return cell.running if cell.count is None else cell.count not in ours

    def _plan(self, runs: dict[str, _Run], draft: Draft) -> None:
        in_file = bool(draft.notebook.version)
        for cell in [cell for cell in draft.cells if cell.id in runs and cell.type == "code"]:
            run = runs[cell.id]
            # A tab that was closed took its unsaved outputs with it, or saved only some.
            lost = in_file and (self._in_tab or cell.count == self._former_counts.get(cell.id))
            if self._shown.get(cell.id) is run and not lost:
                continue
            if self._overtaken(cell, run):
                draft.write(cell, cell.source, cell.mark)  # So that the other cells are still saved.
                continue
            if run.outputs is None:
                if not in_file:
                    draft.show(cell, "", run.running)
                continue
            if cell.id not in self._former_counts:
                draft.steps.append(Step("ran", cell.id, run.source, mark=cell.mark, count=run.count))
            draft.show(
                cell, outputs_json(self._desk.secrets.redact_json(run.outputs), run.count), run.running
            )
            # A new kernel may give the very count at which the outputs went stale.
            if cell.mark and "stale" in cell.mark and cell.source == run.source:
                draft.write(cell, cell.source, {k: v for k, v in cell.mark.items() if k != "stale"})

    async def _record(self, draft: Draft) -> None:
        if steps := [step for step in draft.steps if step.kind == "ran"]:
            pointers = await self._desk.record(self._desk.journal.reserve(), self._document, steps)
            self._to_review += [pointer for pointer, step in zip(pointers, steps, strict=True) if step.mark]
            counts = {cell.id: cell.count for cell in draft.cells}
            self._former_counts |= {step.id: counts[step.id] for step in steps}

    async def _show(self, save: bool) -> None:
        runs = {id: run for id, run in self.runs.items() if id not in self._queued}
        draft = await self._document.change(partial(self._plan, runs), self._record, save=save)
        self._shown, self._in_tab = runs, not draft.notebook.version
        self._given_counts |= {id: run.count for id, run in runs.items() if run.count}

    async def stream(self) -> None:
        while True:
            await asyncio.sleep(0.05 if self._document.is_open else 1)
            await self._changed.wait()
            self._changed.clear()
            began = time.monotonic()
            with suppress(ToolError):
                await self._show(save=False)
            if self._over:  # A cancellation that meets an answer can get lost, as in `wait_for`.
                return
            await asyncio.sleep(REST * (time.monotonic() - began))

    async def finish(self, streaming: asyncio.Task[None]) -> list[ToolResult]:
        """Saves once for all the cells, as Jupyter's save of a big notebook holds the server up."""
        self._over = True
        streaming.cancel()
        await asyncio.wait([streaming])
        if self._shown:
            self._shown.popitem()  # With nothing to change, nothing would be saved.
        try:
            await self._show(save=True)
        except ToolError as error:
            return [ToolResult(f"[The outputs aren't in the notebook: {error}]")]
        finally:
            if self._to_review:
                await reviews.update(self._document, self._desk.data_dir, add=self._to_review)
        return []


async def run_in_order(context: Context, document: Document, approved: list[Cell]) -> list[ToolResult]:
    """As far as the first that fails, or that no longer holds the approved code."""
    notebook = await document.read()
    showing = _Showing(context, document, {cell.id for cell in approved if cell.running})
    names, read_again = notebook.names, 0.0

    async def run(cell: Cell) -> ToolResult:
        nonlocal notebook, read_again
        kernel = await context.run.notebooks.kernel(document, notebook)
        if (began := time.monotonic()) >= read_again:
            notebook = await document.read()
            read_again = time.monotonic() + REST * (time.monotonic() - began)
        if cell.id not in notebook.names or notebook.find(cell.id).source != cell.source:
            raise ToolError(CONFLICT)
        showing.runs[cell.id], update = _Run(cell.source), partial(showing.update, cell.id)
        update()
        try:
            outputs = await execute(
                context,
                kernel,
                cell.source,
                partial(showing.output, cell.id),
                lambda count: update(outputs=[], count=count),
            )
            showing.output(cell.id, outputs)
        finally:
            update(running=False)
        result = told(outputs)
        if context.run.private:
            return ToolResult(f"{result.outline} Privacy mode withholds outputs.", is_error=result.is_error)
        return result

    parts: list[ToolResult] = []
    streaming = asyncio.create_task(showing.stream())
    try:
        for cell in approved:
            try:
                result = await run(cell)
            except ToolError as error:
                result = ToolResult(str(error), is_error=True)
            head = f"=== {names.get(cell.id, cell.id)} {'failed' if result.is_error else 'ran'}"
            text = f"{head}\n{result.text}" if result.text else f"{head}, with no output"
            parts.append(replace(result, text=text))
            if result.is_error:
                break
    finally:
        problems = await asyncio.shield(showing.finish(streaming))
    rest = ", ".join(names.get(cell.id, cell.id) for cell in approved[len(parts) :])
    return parts + problems + [ToolResult(f"Not run: {rest}.")] * bool(rest)
