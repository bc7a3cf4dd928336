"""Two fixed tools in place of many schemas. What the model finds is a result, so the prompt only grows."""

import asyncio
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from ..errors import ToolError
from ..messages import ToolCall
from ..ranking import bm25
from ..tooling import Context, Tool, tool
from .names import PREFIX

MAX_TOOLS = 60
MAX_BYTES = 60_000
FOUND = 8


def deferred(tools: Mapping[str, Tool]) -> dict[str, Tool]:
    """The imported tools, if they are too many to show."""
    imported = {name: tool for name, tool in tools.items() if name.startswith(PREFIX)}
    few = len(imported) <= MAX_TOOLS and sum(len(_line(tool)) for tool in imported.values()) <= MAX_BYTES
    return {} if few else imported


def _line(tool: Tool) -> str:
    return msgspec.json.encode(tool.spec).decode()


@tool(discreet=True)
async def call_mcp_tool(name: str, arguments: dict[str, Any] | None = None) -> str:
    """Call a tool that search_mcp_tools found."""
    raise ToolError(f"`{name}` is not an MCP tool. Give a name that search_mcp_tools returned.")


def unwrapped(call: ToolCall) -> ToolCall:
    """The real call, which is what hooks, rules, approvals and the audit must see."""
    if call.name == call_mcp_tool.name and call.arguments.keys() <= {"name", "arguments"}:
        name, arguments = call.arguments.get("name"), call.arguments.get("arguments") or {}
        if isinstance(name, str) and name.startswith(PREFIX) and isinstance(arguments, dict):
            return replace(call, name=name, arguments=arguments)
    return call


def stand_ins(hidden: Mapping[str, Tool]) -> dict[str, Tool]:
    tools = list(hidden.values())

    async def search_mcp_tools(context: Context, query: str) -> str:
        found = [hidden[query]] if query in hidden else await asyncio.to_thread(_best, query, tools)
        lines: list[str] = []
        room = context.settings.limits.result_characters
        for line in map(_line, found):
            # Only whole schemas are of use.
            if (room := room - len(line) - 1) >= 0 or not lines:
                lines.append(line)
        return "\n".join(lines) or "No tool matches. Try other words, or a server's name."

    servers = ", ".join(dict.fromkeys(name.split("__")[1] for name in hidden))
    search_mcp_tools.__doc__ = f"Find tools of the MCP servers ({servers}) by keywords, with their schemas."
    return {t.name: t for t in (tool(discreet=True)(search_mcp_tools), call_mcp_tool)}


def _best(query: str, tools: list[Tool]) -> list[Tool]:
    scores = bm25(query, [f"{tool.name} {tool.name} {tool.spec.description}" for tool in tools])
    ranked = sorted(zip(scores, tools, strict=True), key=lambda pair: -pair[0])
    return [tool for score, tool in ranked[:FOUND] if score > 0]
