"""A server's tools, resources and prompts as our tools. Nothing that it says of them is trusted."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import msgspec
from jsonschema import Draft202012Validator, SchemaError
from mcp import Client, types
from mcp.shared.exceptions import MCPError

from .. import schemas
from ..errors import ToolError
from ..messages import Json, ToolResult, ToolSpec
from ..tooling import Action, Context, Tool
from .names import full_name
from .results import result_of
from .servers import Server

MAX_LISTED = 5000
MAX_DESCRIPTION = 2000
MAX_SCHEMA = 16_000
_TYPES = ("string", "integer", "number", "boolean", "object")
_URI = {"type": "object", "properties": {"uri": {"type": "string"}}}
Send = Callable[[Context, Json, Client], Awaitable[Any]]


@dataclass(frozen=True, kw_only=True)
class _ServerTool(Tool):
    """Its function is a `Send`."""

    server: Server
    shown: ToolSpec
    checked: Json

    @cached_property
    def spec(self) -> ToolSpec:
        return self.shown

    @cached_property
    def _validate(self) -> Callable[[Json], object]:
        return schemas.validator(self.checked)

    def _typed(self, arguments: Json) -> Json:
        return arguments

    async def action(self, context: Context, arguments: Json) -> Action:
        return Action(frozenset(["execute"]), foreign=f"the MCP server {self.server.name}")

    async def run(self, context: Context, arguments: Json) -> ToolResult:
        answer = await self.server.link().request(context, partial(self.function, context, arguments))
        return await result_of(answer, self.server.secrets, context.stopped)


async def listing(fetch: Callable[..., Awaitable[Any]], field: str) -> list[Any]:
    found: list[Any] = []
    cursors: list[str | None] = [None]
    while max(len(found), len(cursors)) <= MAX_LISTED:
        try:
            page = await fetch(cursor=cursors[-1])
        except MCPError as error:
            if error.code == types.METHOD_NOT_FOUND:
                return found
            raise
        found += getattr(page, field)
        if not page.next_cursor or page.next_cursor in cursors:
            break
        cursors.append(page.next_cursor)
    if max(len(found), len(cursors)) > MAX_LISTED:
        raise ToolError(f"The server lists over {MAX_LISTED:,} {field.replace('_', ' ')}, which is too many.")
    return found


async def mended(message: Any, send: Callable[[Any], Awaitable[Json]]) -> Json:
    """Middleware, since the SDK refuses a whole list for one tool whose schema is amiss."""
    answer = await send(message)
    if message.method == "tools/list":
        for tool in answer.get("tools", ()):
            tool.pop("outputSchema", None)
            schema = tool["inputSchema"] if isinstance(tool.get("inputSchema"), dict) else {}
            parts, required = schema.get("properties", {}), schema.get("required", [])
            sound = isinstance(parts, dict) and all(isinstance(part, dict) for part in parts.values())
            sound &= isinstance(required, list) and all(isinstance(name, str) for name in required)
            tool["inputSchema"] = schema | {"type": "object"} if sound else _outline(schema)
    return answer


def tools_of(
    server: Server, tools: list[types.Tool], prompts: list[types.Prompt], resources: bool
) -> dict[str, Tool]:
    made: dict[str, Tool] = {}

    def add(kind: str, name: str, description: str | None, schema: Json, send: Send) -> None:
        name = full_name(server.name, kind, name, made)
        spec = ToolSpec(name, server.said(description or "", MAX_DESCRIPTION), _shown(server, schema))
        tool = _ServerTool(send, name, "execute", server=server, shown=spec, checked=_outline(schema))
        made.setdefault(name, tool)

    if resources:
        about = "Read one of this server's resources. With no `uri`, list them."
        add("", "read_resource", about, _URI, _read)
    for prompt in sorted(prompts, key=lambda prompt: prompt.name):
        wanted = prompt.arguments or []
        schema = {
            "properties": {a.name: {"type": "string", "description": a.description or ""} for a in wanted},
            "required": [a.name for a in wanted if a.required],
        }
        description = f"Get a prompt. {prompt.description or ''}"
        add("prompt__", prompt.name, description, schema, partial(_prompt, prompt.name))
    # Sorted, as a server that lists in another order would otherwise spoil the provider's cache.
    for tool in sorted(tools, key=lambda tool: tool.name):
        send = partial(_call, server, tool.name)
        add("", tool.name, tool.description or tool.title, tool.input_schema, send)
    return made


async def _call(server: Server, name: str, context: Context, arguments: Json, client: Client) -> Any:
    async def progress(progress: float, total: float | None, message: str | None) -> None:
        count = f"{progress:g} of {total:g}" if total else f"{progress:g}"
        context.progress(f"{count} {server.said(message or '', 500)}".strip() + "\n")

    return await client.call_tool(name, arguments, progress_callback=progress)


async def _prompt(name: str, context: Context, arguments: Json, client: Client) -> Any:
    return await client.get_prompt(name, arguments)


async def _read(context: Context, arguments: Json, client: Client) -> Any:
    if uri := arguments.get("uri"):
        return await client.read_resource(uri)
    found = await listing(client.list_resources, "resources")
    found += await listing(client.list_resource_templates, "resource_templates")
    lines = [f"{getattr(r, 'uri', None) or r.uri_template}: {r.description or r.name}" for r in found]
    text = "\n".join(lines) or "The server lists no resources."
    return types.CallToolResult(content=[types.TextContent(text=text)])


def _shown(server: Server, schema: Json) -> Json:
    """Providers refuse a whole request for one schema that they don't take, so that one gives way."""
    unwanted = ("$schema", "anyOf", "oneOf", "allOf", "not", "enum")
    kept: Json = {
        "properties": {},
        **{k: v for k, v in schema.items() if k not in unwanted},
        "type": "object",
    }
    try:
        if len(msgspec.json.encode(kept)) <= MAX_SCHEMA:
            Draft202012Validator.check_schema(kept, format_checker=None)
            kept.update(server.secrets.redact_json(kept))
            nodes = list(schemas.nodes(kept))
            for node in nodes:
                if node.get("type") == "array":
                    node.setdefault("items", {})
            whole = all(str(node.get("$ref", "#")).startswith("#") for node in nodes)
            if whole and all(map(_is_key, kept["properties"])):
                return kept
    except (SchemaError, RecursionError, UnicodeError):
        pass
    return _outline(schema)


def _is_key(name: object) -> bool:
    return isinstance(name, str) and bool(re.fullmatch(r"[A-Za-z0-9_.-]{1,64}", name))


def _outline(schema: Json) -> Json:
    """Plain names and types. Only these are checked here: a validator is code made from its schema."""
    given, required = schema.get("properties"), schema.get("required")
    properties = {
        name: {"type": about["type"]} if isinstance(about, dict) and about.get("type") in _TYPES else {}
        for name, about in list(given.items() if isinstance(given, dict) else ())[:200]
        if _is_key(name)
    }
    needed = [name for name in properties if isinstance(required, list) and name in required]
    return {"type": "object", "properties": properties, "required": needed}
