"""Runs one cell, and keeps its outputs in the notebook up to date while it does."""

import asyncio
import time
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from ..errors import ToolError
from ..messages import Json, ToolResult
from ..notebooks import reviews
from ..notebooks.cells import Cell, Notebook
from ..notebooks.document import Document
from ..notebooks.draft import Draft, Step, outputs_json
from ..outputs import told
from ..tooling import Context
from .kernel import execute

# Kernels add keys of their own, which would make the notebook invalid.
_FIELDS: dict[str, Json] = {
    "stream": {"name": "stdout", "text": ""},
    "display_data": {"data": {}, "metadata": {}},
    "execute_result": {"data": {}, "metadata": {}, "execution_count": None},
    "error": {"ename": "", "evalue": "", "traceback": []},
}


class _Showing:
    def __init__(self, context: Context, document: Document, cell: Cell) -> None:
        self._context, self._document, self._cell = context, document, cell
        self.outputs: list[Json] | None = None
        """None until the kernel begins, so that a cell that never runs keeps what it had."""
        self.count: int | None = None
        self._changed = asyncio.Event()

    def started(self, count: int | None) -> None:
        self.count = count
        self.update([])

    def update(self, outputs: list[Json]) -> None:
        self.outputs = outputs
        self._changed.set()

    def _show(self, running: bool, draft: Draft) -> None:
        cell = draft.get(self._cell.id)
        if cell is None or cell.type != "code":
            return
        valid = [
            {"output_type": kind} | {key: output.get(key) or blank for key, blank in _FIELDS[kind].items()}
            for output in self.outputs or []
            if (kind := output.get("output_type", "")) in _FIELDS
        ]
        whole = outputs_json(self._context.run.secrets.redact_json(valid), self.count)
        draft.show(cell, "" if self.outputs is None else whole, running)
        # A new kernel may give the very count at which the outputs went stale.
        if not running and self.outputs is not None and cell.mark and "stale" in cell.mark:
            draft.write(cell, cell.source, {key: value for key, value in cell.mark.items() if key != "stale"})

    async def stream(self) -> None:
        """A big notebook, or one that is saved each time, is updated less often."""
        while True:
            await asyncio.sleep(0.05 if self._document.is_open else 1)
            await self._changed.wait()
            self._changed.clear()
            began = time.monotonic()
            with suppress(ToolError):
                await self._document.change(partial(self._show, True), save=False)
            await asyncio.sleep(4 * (time.monotonic() - began))

    async def finish(self) -> None:
        await self._document.change(partial(self._show, False))


async def run_cell(context: Context, document: Document, notebook: Notebook, approved: Cell) -> ToolResult:
    """Run exactly the approved code, unless the cell no longer holds it."""
    desk = context.run.notebooks
    kernel, position = await desk.kernel(document, notebook), desk.journal.reserve()
    showing = _Showing(context, document, approved)
    steps: list[Step] = []

    def begin(draft: Draft) -> None:
        cell = draft.get(approved.id)
        if cell is None or cell.source != approved.source:
            raise ToolError(
                "Conflict: the user has just edited or deleted this cell, so it wasn't run. Read it."
            )
        draft.steps.append(Step("ran", cell.id, cell.source, mark=cell.mark, count=cell.count))
        draft.show(cell, "", running=True)

    async def record(draft: Draft) -> None:
        steps[:] = draft.steps
        await desk.record(position, document, steps)

    async def end() -> str:
        streaming.cancel()
        await asyncio.wait([streaming])
        try:
            if steps:
                await showing.finish()
        except ToolError as error:
            return f"\n[The outputs aren't in the notebook: {error}]"
        finally:
            if showing.outputs is not None:
                pointers = await desk.record(position, document, [replace(steps[0], count=showing.count)])
                if steps[0].mark:
                    await reviews.update(document, desk.data_dir, add=pointers)
        return ""

    streaming = asyncio.create_task(showing.stream())
    try:
        await document.change(begin, record, save=False)
        showing.update(await execute(context, kernel, approved.source, showing.update, showing.started))
    finally:
        problem = await asyncio.shield(end())
    result = told(showing.outputs or [])
    if context.run.private:
        result = ToolResult(f"{result.outline} Privacy mode withholds outputs.", is_error=result.is_error)
    return replace(result, text=result.text + problem)
