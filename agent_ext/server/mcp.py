"""Serves MCP behind Jupyter's authentication. The SDK is imported when the first client comes."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from jupyter_server.auth.decorator import ws_authenticated
from jupyter_server.base.websocket import WebSocketMixin
from tornado import web
from tornado.iostream import StreamClosedError
from tornado.websocket import WebSocketClosedError, WebSocketHandler

from ..errors import AgentError
from .admission import Guarded, Receiver

if TYPE_CHECKING:
    from ..engine.core import Engine
    from ..protocols.mcp_server import McpServer
    from ..protocols.outsiders import Terms

MAX_REQUEST = 4 << 20
"""The SDK's own limit."""


class Endpoint:
    server: McpServer

    def __init__(self, engine: Callable[[], Awaitable[Engine]]) -> None:
        self._engine = engine
        self._ready = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def _run(self) -> None:
        """The SDK's sessions live in a task group, which one task must hold open."""
        try:
            engine = await self._engine()
            module = await asyncio.to_thread(import_module, "agent_ext.protocols.mcp_server")
            self.server = module.McpServer(engine)
            async with self.server.http.run():
                self._ready.set()
                await asyncio.Future()
        finally:
            self._ready.set()

    async def admit(self, handler: Guarded) -> Terms:
        await handler.require("execute")
        self._task = self._task or asyncio.create_task(self._run())
        await self._ready.wait()
        if self._task.done():
            self._task.result()
        from ..protocols.outsiders import Terms

        given = handler.get_query_argument
        terms = Terms(given("workspace", None, False), given("scope", None), given("approve", "") == "true")
        try:
            self.server.check(terms)
        except AgentError as error:
            raise web.HTTPError(error.status, "%s", error) from None
        return terms

    def close(self) -> None:
        if self._task:
            self._task.cancel()


class McpHandler(Receiver):
    """Streamable HTTP: each request goes to the SDK as an ASGI call."""

    def initialize(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._type = "application/json"

    async def body_limit(self) -> int:
        return MAX_REQUEST

    def write_error(self, status_code: int, **kwargs: Any) -> None:
        """Clients show the message only of a JSON-RPC error."""
        error = kwargs.get("exc_info", [None] * 2)[1]
        message = error.get_message() if isinstance(error, web.HTTPError) else None
        if status_code == 403 and not self.current_user:
            message = "Send the Jupyter server's token, as `Authorization: Bearer TOKEN`."
        error = {"code": -32600, "message": message or self._reason}
        self.finish({"jsonrpc": "2.0", "id": None, "error": error})

    @web.authenticated
    async def get(self) -> None:
        terms = await self._endpoint.admit(self)
        from ..protocols.mcp_server import Visit

        if self.received > MAX_REQUEST:
            raise web.HTTPError(413, f"A request may have at most {MAX_REQUEST:,} bytes.")
        self._unread = [await self.take_body()]
        headers = self.request.headers.get_all()
        scope = {
            "type": "http",
            "method": self.request.method,
            "path": self.request.path,
            "query_string": b"",
            "headers": [(name.lower().encode(), value.encode("latin-1")) for name, value in headers],
            "visit": Visit(terms, self.gone),
        }
        await self._endpoint.server.http.handle_request(scope, self._receive, self._send)
        self.finish(set_content_type=self._type)

    post = delete = get

    async def _receive(self) -> dict[str, Any]:
        if self._unread:
            return {"type": "http.request", "body": self._unread.pop()}
        await self.gone.wait()
        return {"type": "http.disconnect"}

    async def _send(self, message: Mapping[str, Any]) -> None:
        if message["type"] == "http.response.start":
            self.set_status(message["status"])
            for name, value in message["headers"]:
                self.set_header(name.decode(), value)
            self.set_header("X-Accel-Buffering", "no")
            self._type = dict(message["headers"]).get(b"content-type", self._type)
        else:
            self.write(message.get("body", b""))
        with suppress(StreamClosedError):
            await self.flush()


class McpSocket(WebSocketMixin, WebSocketHandler, Guarded):
    """The lines of the stdio transport, one a message, as `jupyter agent mcp` relays them."""

    def initialize(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self.heard: asyncio.Queue[str | bytes | None] = asyncio.Queue()
        self.writing = asyncio.Lock()

    @ws_authenticated
    async def get(self) -> None:
        self._terms = await self._endpoint.admit(self)
        await super().get()

    def open(self, *args: str, **kwargs: str) -> None:
        super().open(*args, **kwargs)
        self._serving = asyncio.create_task(self._endpoint.server.serve_lines(self._terms, _Lines(self)))
        self._serving.add_done_callback(lambda _: self.close())

    async def on_message(self, message: str | bytes) -> None:
        """A client that reads no answers is not read either, or its requests would pile up."""
        async with self.writing:
            self.heard.put_nowait(message)
        await asyncio.sleep(0)

    def on_close(self) -> None:
        self.heard.put_nowait(None)


class _Lines:
    """Stands in for standard input and output."""

    def __init__(self, socket: McpSocket) -> None:
        self._socket = socket

    async def __aiter__(self) -> AsyncIterator[str]:
        while (line := await self._socket.heard.get()) is not None:
            yield line if isinstance(line, str) else line.decode(errors="replace")

    async def write(self, line: str) -> None:
        async with self._socket.writing:
            with suppress(WebSocketClosedError):
                await self._socket.write_message(line)

    async def flush(self) -> None:
        return None
