"""The way to the rest of a result that was too long."""

from ..errors import ToolError
from ..tooling import Context, tool


@tool(effect="read", discreet=True)
async def read_more(context: Context, result: int, offset: int) -> str:
    """Read on in a tool result that was cut."""
    text = context.run.overflow.get(result)
    if text is None:
        raise ToolError(f"Result {result} is no longer kept. Make the call again, asking for less.")
    start = max(offset, 0)
    end = start + context.settings.limits.result_characters - 100
    more = f"\n[Go on with read_more(result={result}, offset={end}).]" if end < len(text) else "\n[The end.]"
    return text[start:end] + more
