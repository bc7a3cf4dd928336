"""Looking back at the workspace's conversations."""

from typing import Literal

from msgspec import convert

from ..api import MemoryQuery
from ..errors import AgentError, ToolError
from ..tooling import Context, tool


@tool(effect="read", discreet=True)
async def search_memory(
    context: Context,
    query: str = "",
    by: Literal["keyword", "meaning", "recency"] | None = None,
    tool: str | None = None,
    days: float | None = None,
) -> str:
    """Search this workspace's past conversations and notes."""
    try:
        asked = convert({"q": query, "by": by, "tool": tool or "", "days": days}, MemoryQuery)
        return await context.run.search_memory(asked)
    except (AgentError, ValueError) as error:
        raise ToolError(str(error)) from None
