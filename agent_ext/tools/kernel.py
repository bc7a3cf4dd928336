"""Tools for the live kernel."""

import asyncio

from msgspec.structs import replace

from ..errors import ToolError
from ..interfaces import Kernel, OnOutput, OnStart
from ..messages import Json, ToolResult
from ..outputs import told
from ..tooling import Action, Context, tool

UNSANDBOXED = "It runs in the kernel with all your rights, in no sandbox, and can't be undone."


async def execute(
    context: Context,
    kernel: Kernel,
    code: str,
    on_output: OnOutput | None = None,
    on_start: OnStart | None = None,
) -> list[Json]:
    """Run code within the time limit, showing its output as progress."""
    shown = ""

    def show(outputs: list[Json]) -> None:
        nonlocal shown
        # The last line may be a progress bar that is still being redrawn, or half of a key.
        text = told(outputs).text + "\n"
        if outputs and not outputs[-1].get("text", "\n").endswith("\n"):
            text = text[: text.rfind("\n", 0, -1) + 1]
        if text.strip() and text.startswith(shown) and text != shown:
            context.progress(text[len(shown) :])
            shown = text
        if on_output:
            on_output(outputs)

    seconds = context.settings.limits.cell_seconds
    try:
        async with asyncio.timeout(seconds):
            outputs = await kernel.execute(code, show, on_start)
    except TimeoutError:
        raise ToolError(f"The code was interrupted after {seconds:g} s (limits.cell_seconds).") from None
    if not any(output.get("output_type") == "error" for output in outputs):
        context.ran.append((kernel.language, code))
    return outputs


async def _running(context: Context, code: str) -> Action:
    return Action(frozenset(["execute"]), preview=code, language=context.run.language, note=UNSANDBOXED)


@tool(effect="execute", describe=_running)
async def run_code(context: Context, code: str) -> ToolResult:
    """Run code in the user's live kernel; variables persist. Returns output, figures and tracebacks."""
    result = told(await execute(context, await context.run.kernel(), code))
    return replace(result, text=result.text or "Ran, with no output.")


@tool(effect="read")
async def inspect(context: Context, name: str) -> ToolResult:
    """Summarise one kernel variable (shape, columns, first rows) without running code."""
    if not name.isidentifier():
        raise ToolError(f"`{name}` is not a variable's name. To evaluate an expression, use run_code.")
    summary = await (await context.run.kernel()).inspect(name)
    return ToolResult(summary, outline=summary.partition("\n")[0])
