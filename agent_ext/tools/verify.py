"""Runs a notebook from top to bottom in a kernel of its own, and changes neither it nor the user's kernel."""

import os

from msgspec.structs import replace

from ..errors import ToolError
from ..messages import ToolResult
from ..notebooks.cells import Cell, Notebook
from ..notebooks.document import Document
from ..outputs import told
from ..tooling import Action, Context, tool
from .kernel import execute

NESTED = "AGENT_EXT_VERIFYING"
VERIFYING = "The notebook is being verified now."
NOTE = "Every cell runs again, in a new kernel with all your rights, and its side effects happen again."


async def _describe(context: Context, path: str | None) -> Action:
    desk = context.run.notebooks
    document = desk.document(path, context.workspace)
    if NESTED in os.environ:
        return Action()
    if context.workspace.hides(document.path):
        raise ToolError(f"{desk.name(document)} is hidden. Copy it into view to verify it.")
    notebook = await document.read()
    cells = [c for c in notebook.cells if c.type == "code" and c.source.strip() and c.id != context.run.cell]
    desk.approved[context.call_id] = document, notebook, cells
    code = "\n\n".join(cell.source for cell in cells)
    return Action(frozenset({"execute"}), (document.path,), preview=code, language=notebook.speaks, note=NOTE)


@tool(effect="execute", describe=_describe)
async def verify_notebook(context: Context, path: str | None = None) -> ToolResult:
    """Run a notebook (default: the user's) from the top in a fresh kernel, and report the first failure."""
    if NESTED in os.environ:
        return ToolResult(VERIFYING, outline=VERIFYING)
    document: Document
    notebook: Notebook
    cells: list[Cell]
    document, notebook, cells = context.run.notebooks.approved.pop(context.call_id)
    name, ids = context.run.notebooks.name(document), notebook.names
    async with context.run.fresh_kernel(document.path.parent, notebook, {NESTED: "1"}) as kernel:
        for number, cell in enumerate(cells, 1):
            context.progress(f"Cell {number} of {len(cells)}\n")
            try:
                outputs = await execute(Context(context.run), kernel, cell.source)
                result = told([output for output in outputs if output["output_type"] == "error"])
            except ToolError as error:
                result = ToolResult(str(error), is_error=True, outline=str(error))
            if result.is_error:
                where = f"code cell {number} of {len(cells)} (id {ids[cell.id]})"
                head = f"{name} fails at {where}:\n{cell.source[:2000]}\n"
                return replace(result, text=f"{head}\n{result.text}", outline=f"{head}\n{result.outline}")
    text = f"{name} runs from top to bottom: {len(cells)} code cell{'s' * (len(cells) != 1)}, no error."
    return ToolResult(text, outline=text)
