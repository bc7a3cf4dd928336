"""One connection to one server, from the handshake until it is lost."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from importlib import import_module
from typing import Any, TypeVar

import anyio
import httpx2
from mcp import Client, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError, SessionNotFoundError

from .. import __version__
from ..errors import AgentError, ToolError
from ..network import Network
from ..tooling import Context
from . import entries
from .questions import Questions
from .servers import Server
from .stdio import MAX_MESSAGE, Child
from .tools import listing, mended, tools_of

# This module is imported in a thread; anyio would import its backend on the event loop.
import_module("anyio._backends._asyncio")

T = TypeVar("T")
_CHANGES = types.ToolListChangedNotification | types.PromptListChangedNotification


class _Bounded(httpx2.AsyncByteStream):
    """The SDK limits events, but not a plain response."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        room = MAX_MESSAGE
        async for chunk in self._stream:
            if (room := room - len(chunk)) < 0:
                raise AgentError(f"It sent a message of over {MAX_MESSAGE:,} bytes.")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


class Link:
    def __init__(self, server: Server) -> None:
        self._server, self._child, self._questions = server, Child(server), Questions(server)
        self._changed = asyncio.Event()
        self._over = False
        self._refusal = ""
        self._client = Client(
            self._streams(),
            message_handler=self._notified,
            elicitation_callback=self._questions.elicit,
            client_info=types.Implementation(name="agent-ext", version=__version__),
            # That would run the server's schemas, with their regular expressions, on the event loop.
            validate_tool_results=False,
            cache=None,
            middleware=[mended],
        )

    async def hold(self) -> None:
        """Ends only by raising the reason."""
        seconds = self._server.settings.limits.mcp_connect_seconds
        try:
            async with asyncio.timeout(seconds) as deadline, self._client, asyncio.TaskGroup() as tasks:
                listening = tasks.create_task(self._listen())
                try:
                    await self._keep_listing(deadline, seconds)
                finally:
                    self._server.lost()
                    listening.cancel()
        except Exception as error:
            if deadline.expired():
                reason = f"It gave no answer in {seconds:g} s (limits.mcp_connect_seconds)."
            elif not (self._over or self._refusal):
                raise
            else:
                reason = self._refusal or "It closed the connection."
            raise AgentError(f"{reason} {self._child.last_words}") from error
        raise AgentError(f"It closed the connection. {self._child.last_words}")

    async def _keep_listing(self, deadline: asyncio.Timeout, seconds: float) -> None:
        client, known = self._client, None
        offers = client.server_capabilities
        while not self._over:
            self._changed.clear()
            tools = await listing(client.list_tools, "tools") if offers.tools else []
            prompts = await listing(client.list_prompts, "prompts") if offers.prompts else []
            if (found := (tools, prompts, bool(offers.resources))) != known:
                self._server.listed(self, await asyncio.to_thread(tools_of, self._server, *found))
            known = found
            deadline.reschedule(None)
            await self._changed.wait()
            deadline.reschedule(asyncio.get_running_loop().time() + seconds)

    async def _notified(self, message: object) -> None:
        if isinstance(message, _CHANGES):
            self._changed.set()

    async def _listen(self) -> None:
        """Since 2026-07-28 changes must be asked for. Proxies end such a stream when it is idle."""
        offers = self._client.server_capabilities
        tools, prompts = (bool(kind and kind.list_changed) for kind in (offers.tools, offers.prompts))
        with suppress(ListenNotSupportedError, MCPError):
            while tools or prompts:
                with suppress(SubscriptionLost):
                    async with self._client.listen(
                        tools_list_changed=tools, prompts_list_changed=prompts
                    ) as news:
                        self._changed.set()
                        async for _ in news:
                            self._changed.set()
                await asyncio.sleep(1)

    async def request(self, context: Context, send: Callable[[Client], Awaitable[T]]) -> T:
        name, seconds = self._server.name, context.settings.limits.command_seconds
        try:
            async with self._questions.during(context, seconds):
                return await send(self._client)
        except (ConnectionClosedError, SessionNotFoundError):
            self._end()
            raise ToolError(f"The connection to `{name}` was lost. The call may have partly run.") from None
        except (TimeoutError, RequestTimeoutError):
            raise ToolError(f"`{name}` gave no answer in {seconds:g} s (limits.command_seconds).") from None
        except MCPError as error:
            why = self._server.said(f"{error} {self._refusal}", 4000)
            raise ToolError(f"`{name}` failed: {why}") from None

    def _end(self) -> None:
        self._over = True
        self._changed.set()

    @asynccontextmanager
    async def _streams(self) -> AsyncIterator[tuple[Any, Any]]:
        """Passes messages through, as the SDK tells nobody of a connection that ends while it is idle."""
        passing, passed = anyio.create_memory_object_stream[Any]()

        async def relay() -> None:
            with passing, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for message in reading:
                    await passing.send(message)
                self._end()

        async with AsyncExitStack() as stack:
            stack.enter_context(passed)
            reading, writing = await stack.enter_async_context(await self._transport(stack))
            stack.callback(asyncio.create_task(relay()).cancel)
            yield passed, writing

    async def _transport(self, stack: AsyncExitStack) -> Any:
        entry = self._server.entry
        if (kind := entries.transport(entry)) == "stdio":
            return self._child.streams()
        http = await asyncio.to_thread(self._http)
        if kind == "sse":
            return sse_client(
                entry.url, httpx_client_factory=lambda *_, **__: http, max_sse_event_size=MAX_MESSAGE
            )
        await stack.enter_async_context(http)
        return streamable_http_client(entry.url, http_client=http, max_sse_event_size=MAX_MESSAGE)

    def _http(self) -> httpx2.AsyncClient:
        entry, network = self._server.entry, Network(self._server.settings)

        async def note(response: httpx2.Response) -> None:
            """The SDK leaves the status out of its errors."""
            if response.request.method == "POST" or entries.transport(entry) == "sse":
                advice = "`headers`" if response.status_code in (401, 403) else "`url` and `transport`"
                refusal = f"It answered HTTP {response.status_code}. Check its {advice}."
                self._refusal = refusal if response.is_error else ""
            if "text/event-stream" not in response.headers.get("content-type", ""):
                response.stream = _Bounded(response.stream)

        return httpx2.AsyncClient(
            headers=entry.headers,
            verify=network.tls,
            proxy=network.proxy(entry.url),
            trust_env=False,
            timeout=httpx2.Timeout(30, read=None),
            event_hooks={"response": [note]},
        )
