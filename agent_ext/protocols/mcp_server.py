"""The engine as an MCP server, on any transport."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import mcp_types as types
import msgspec
from mcp.server.lowlevel.server import NotificationOptions, Server
from mcp.server.models import InitializationOptions
from mcp.server.runner import serve_dual_era_loop
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.shared.exceptions import MCPError

from .. import __version__
from ..engine import routes
from ..engine.core import Engine
from ..engine.guide import readable
from ..errors import AgentError, BadRequest, NotFound
from ..guidance import templates
from ..messages import visible
from ..tooling import Tool
from .mcp_calls import Calls, Context
from .outsiders import OWN_NAME, Outsider, Outsiders, Terms, only_reads, stays_inside

INSTRUCTIONS = (
    "These tools work in the user's Jupyter workspace. Without `path`, the notebook tools use the notebook "
    "that is active in their JupyterLab tab, and run_code and inspect use its kernel. Read a cell before you "
    "change it. The user can review and undo edits, and is asked before code runs."
)
JSON = "application/json"
WATCH_SECONDS = 0.25
RESOURCES = {
    "agent://tools": "The tools on offer, with their schemas",
    "agent://providers": "The model services and their models",
    "agent://health": "The agent's status and version",
}


@dataclass(frozen=True)
class Visit:
    """One stream of messages, or one HTTP request, in whose ASGI scope it is `visit`."""

    terms: Terms
    gone: asyncio.Event = field(default_factory=asyncio.Event)


class McpServer(Server[Any]):
    def __init__(self, engine: Engine) -> None:
        super().__init__(
            OWN_NAME,
            version=__version__,
            title="Jupyter agent",
            instructions=INSTRUCTIONS,
            # No tool mirrors an argument in a header, so there is none to check.
            get_tool_input_schema=lambda name: None,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_resources=self._list_resources,
            on_list_resource_templates=self._no_templates,
            on_read_resource=self._read_resource,
            on_list_prompts=self._list_prompts,
            on_get_prompt=self._get_prompt,
            on_subscriptions_listen=self._listen,
        )
        self.add_notification_handler("notifications/initialized", types.NotificationParams, self._greeted)
        self.middleware.append(_explained)
        self._engine, self._outsiders = engine, Outsiders(engine)
        self._calls = Calls(self._outsiders, engine.host.tabs)
        self.http = StreamableHTTPSessionManager(self)
        """It checks neither login, host nor origin: that is for whoever hands it the requests."""

    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(tools_changed=True))

    def check(self, terms: Terms) -> None:
        """Raise what is wrong with them."""
        self._outsiders.tools(Outsider("", terms))

    async def serve_lines(self, terms: Terms, lines: Any = None) -> None:
        """Serve one client on standard input and output, or on something that reads and writes like them."""
        visit = Visit(terms)
        async with stdio_server(lines, lines) as streams:
            try:
                await serve_dual_era_loop(self, *streams, lifespan_state=visit)
            finally:
                visit.gone.set()

    async def _list_tools(self, context: Context, params: object) -> types.ListToolsResult:
        await self._engine.ready()
        tools = self._outsiders.tools(_who(context))
        return types.ListToolsResult(tools=[_listed(tool) for tool in tools.values()])

    async def _call_tool(
        self, context: Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        return await self._calls.serve(context, params, _who(context), _visit(context).gone)

    async def _list_resources(self, context: Context, params: object) -> types.ListResourcesResult:
        resources = [
            types.Resource(uri=uri, name=uri.removeprefix("agent://"), description=about, mime_type=JSON)
            for uri, about in RESOURCES.items()
        ]
        return types.ListResourcesResult(resources=resources)

    async def _no_templates(self, context: Context, params: object) -> types.ListResourceTemplatesResult:
        """Clients ask any server that has resources."""
        return types.ListResourceTemplatesResult(resource_templates=[])

    async def _read_resource(
        self, context: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        value: object
        match params.uri:
            case "agent://tools":
                await self._engine.ready()
                value = {"tools": [tool.spec for tool in self._outsiders.tools(_who(context)).values()]}
            case "agent://providers":
                value = await routes.providers(self._engine)
            case "agent://health":
                value = await routes.health(self._engine)
            case _:
                raise NotFound(f"There is no resource {params.uri}; there are {', '.join(RESOURCES)}.")
        text = msgspec.json.encode(value).decode()
        contents = types.TextResourceContents(uri=params.uri, mime_type=JSON, text=text)
        return types.ReadResourceResult(contents=[contents])

    async def _list_prompts(self, context: Context, params: object) -> types.ListPromptsResult:
        return types.ListPromptsResult(prompts=[*map(_prompt, (await self._templates(context)).values())])

    async def _get_prompt(
        self, context: Context, params: types.GetPromptRequestParams
    ) -> types.GetPromptResult:
        known = await self._templates(context)
        if params.name not in known:
            raise NotFound(f"There is no prompt `{params.name}`; the prompts are {', '.join(known)}.")
        text = self._engine.setup.secrets.redact(known[params.name].render(params.arguments or {}))
        message = types.PromptMessage(role="user", content=types.TextContent(text=text))
        return types.GetPromptResult(messages=[message])

    async def _templates(self, context: Context) -> dict[str, templates.Template]:
        setup = self._engine.setup
        workspace = setup.workspace(str(self._outsiders.workspace(_who(context))))
        return await asyncio.to_thread(templates.load, readable(setup, workspace))

    async def _greeted(self, context: Context, params: object) -> None:
        """The SDK cancels this when the connection ends."""
        async with self._watching(_who(context), context.session.send_tool_list_changed) as watch:
            await watch

    async def _listen(
        self, context: Context, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        bus = InMemorySubscriptionBus()
        async with self._watching(_who(context), lambda: bus.publish(ToolsListChanged())):
            return await ListenHandler(bus)(context, params)

    @asynccontextmanager
    async def _watching(
        self, who: Outsider, tell: Callable[[], Awaitable[None]]
    ) -> AsyncIterator[asyncio.Task[None]]:
        """The list follows from files that any editor may change, so it is looked at, not told of."""

        def look(before: object) -> object:
            with suppress(AgentError):
                return [tool.spec for tool in self._outsiders.tools(who).values()]
            return before

        async def watch(known: object) -> None:
            while True:
                await asyncio.sleep(WATCH_SECONDS)
                if known != (known := look(known)):
                    await tell()

        task = asyncio.create_task(watch(look(None)))
        try:
            yield task
        finally:
            task.cancel()


async def _explained(ctx: Context, call_next: Callable[[Context], Awaitable[Any]]) -> Any:
    try:
        return await call_next(ctx)
    except AgentError as error:
        code = types.INVALID_PARAMS if isinstance(error, BadRequest) else types.INTERNAL_ERROR
        raise MCPError(code, str(error)) from None


def _visit(context: Context) -> Visit:
    visit: Visit = context.request.scope["visit"] if context.request else context.lifespan_context
    return visit


def _who(context: Context) -> Outsider:
    said = context.session.client_params
    name = visible(" ".join(said.client_info.name[:60].split())) if said else ""
    return Outsider(name or "client", _visit(context).terms)


def _prompt(template: templates.Template) -> types.Prompt:
    arguments = [
        types.PromptArgument(name=v.name, description=v.description, required=v.required)
        for v in template.variables
    ]
    return types.Prompt(name=template.name, description=template.description, arguments=arguments)


def _listed(tool: Tool) -> types.Tool:
    reads = only_reads(tool)
    hints = types.ToolAnnotations(
        read_only_hint=reads, destructive_hint=not reads, open_world_hint=not stays_inside(tool)
    )
    spec = tool.spec
    return types.Tool(
        name=spec.name, description=spec.description, input_schema=spec.parameters, annotations=hints
    )
