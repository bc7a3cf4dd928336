"""The browser's only way out.

Chromium is started unable to open any connection. Its requests are paused, judged here, and made by our
own client. So what is not seen here, such as WebRTC or a preconnect, fails rather than slips through.
"""

import asyncio
import base64
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from socket import AF_INET, AF_INET6
from typing import Any, TypeVar

from playwright.async_api import BrowserContext, CDPSession, Error, WebSocketRoute
from tornado.httpclient import HTTPClientError, HTTPRequest
from tornado.netutil import Resolver
from tornado.websocket import WebSocketClientConnection, WebSocketError, websocket_connect

from ...config import Settings
from ...errors import AgentError, ToolError
from ...messages import Json
from ...tooling import Action
from .client import Client
from .requests import OWN_HEADERS, Request, parse

T = TypeVar("T")

NO_NETWORK = (
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
    # Chromium and its headless shell each have their own name for this.
    "--webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
)
MAX_NOTES = 30
MAX_WAITING = 1_000
_AT_ONCE = 16
_QUIET_SECONDS, _SETTLE_SECONDS = 0.1, 3
_OF_THE_WIRE = ("content-encoding", "content-length", "transfer-encoding")


@dataclass
class Permit:
    """What the page may do during one call, and what came of it."""

    settings: Settings
    hosts: set[str]
    write: bool
    authorise: Callable[[Action], Awaitable[None]]
    blocked: dict[str, str] = field(default_factory=dict)
    """By host, the first URL."""
    notes: dict[str, None] = field(default_factory=dict)
    failure: AgentError | None = None
    """Why a tab couldn't go where it was sent. It ends the call."""

    def __post_init__(self) -> None:
        self.client = Client(self.settings, self.authorise)

    def note(self, text: str) -> None:
        if len(self.notes) < MAX_NOTES:
            self.notes[text[:400]] = None

    def lets(self, request: Request, writes: bool) -> bool:
        if request.host not in self.hosts:
            if len(self.blocked) < MAX_NOTES:
                self.blocked.setdefault(request.host, str(request.url)[:150])
            return False
        if writes and not self.write:
            what = request.method if request.writes else "A WebSocket"
            self.note(f"{what} to {request.host} was blocked. `write` allows it.")
        return self.write or not writes


class Relay:
    def __init__(self, session: CDPSession, context: BrowserContext) -> None:
        self._session, self._context = session, context
        self._permit: Permit | None = None
        self._open = asyncio.Event()
        self._room = asyncio.Semaphore(_AT_ONCE)
        self._requests: set[asyncio.Task[None]] = set()
        self._sending: set[asyncio.Task[Any]] = set()
        self._sockets: set[asyncio.Task[None]] = set()
        self._navigations = 0
        self._last_busy = 0.0

    async def start(self) -> None:
        # Unlike Playwright's routes, the browser's own session sees redirects and every kind of worker.
        self._session.on("Fetch.requestPaused", lambda event: _spawn(self._requests, self._answer(event)))
        await self._session.send("Fetch.enable")
        await self._context.route_web_socket("**/*", self._accept)

    def begin(self, permit: Permit) -> None:
        self._permit = permit
        self._open.set()

    async def end(self) -> None:
        """Between calls nobody could be asked, so the page's requests wait for the next one."""
        permit, self._permit = self._permit, None
        self._open.clear()
        for task in self._sending:
            task.cancel()
        await asyncio.gather(*self._sending, return_exceptions=True)
        if permit:
            await permit.client.aclose()

    async def forget(self) -> None:
        """The tabs are gone, so what they left waiting must not be sent."""
        tasks = [*self._requests, *self._sending, *self._sockets]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def settle(self) -> None:
        """Wait for navigations, and a little for what else the page loads."""
        began = time.monotonic()
        while True:
            # Playwright tells of a new tab only once it has loaded something.
            opening = len(await self._tabs()) > len(self._context.pages)
            now = time.monotonic()
            busy = opening or self._requests or now < max(began, self._last_busy) + _QUIET_SECONDS
            if not self._navigations and (not busy or now > began + _SETTLE_SECONDS):
                return
            await asyncio.sleep(0.02)

    async def _current(self) -> Permit:
        while self._permit is None:
            await self._open.wait()
        return self._permit

    async def _answer(self, event: Json) -> None:
        answer = None
        if len(self._requests) < MAX_WAITING:
            permit = await self._current()
            work = _spawn(self._sending, self._respond(permit, event))
            await asyncio.wait([work])
            answer = None if work.cancelled() or work.exception() else work.result()
        # After an aborted navigation the tab keeps its page.
        how = answer or {"errorReason": "Aborted" if event["resourceType"] == "Document" else "Failed"}
        with suppress(Error):
            command = "Fetch.fulfillRequest" if answer else "Fetch.failRequest"
            await self._session.send(command, {"requestId": event["requestId"], **how})
        self._last_busy = time.monotonic()

    async def _respond(self, permit: Permit, event: Json) -> Json | None:
        tabs = await self._tabs() if event["resourceType"] == "Document" else {}
        navigates = event["frameId"] in tabs
        self._navigations += navigates
        try:
            request = _request(event["request"])
            if navigates and not permit.failure and "sec-purpose" not in request.headers:
                if request.host not in permit.hosts or (request.writes and not permit.write):
                    await permit.authorise(request.action("The page goes there."))
                    permit.hosts.add(request.host)
            elif not permit.lets(request, request.writes):
                return None
            async with self._room:
                reply = await permit.client.send(request)
        except AgentError as error:
            if navigates:
                permit.failure = permit.failure or error
                if tabs[event["frameId"]] in ("", "about:blank"):
                    await self._session.send("Target.closeTarget", {"targetId": event["frameId"]})
            else:
                permit.note(str(error))
            return None
        finally:
            self._navigations -= navigates
        headers = [(k, v) for k, v in reply.headers.multi_items() if k not in _OF_THE_WIRE]
        if navigates and reply.status >= 400:
            permit.note(f"{request.url} answered {reply.status_line}.")
        return {
            "responseCode": reply.status,
            "responsePhrase": reply.status_line.partition(str(reply.status))[2].strip() or "Unknown",
            "responseHeaders": [{"name": name, "value": value} for name, value in headers],
            "body": base64.b64encode(reply.body).decode(),
        }

    async def _tabs(self) -> dict[str, str]:
        """Their URLs, by the id of their top frame."""
        targets = (await self._session.send("Target.getTargets"))["targetInfos"]
        return {t["targetId"]: t["url"] for t in targets if t["type"] == "page" and "subtype" not in t}

    async def _accept(self, socket: WebSocketRoute) -> None:
        """The page's socket opens when this returns."""
        permit, server = await self._current(), None
        try:
            request = Request(parse(socket.url.replace("ws", "http", 1)))
            if permit.lets(request, writes=True):
                server = await self._connect(permit, request, socket)
        except (AgentError, OSError, HTTPClientError, WebSocketError) as error:
            permit.note(f"The WebSocket {socket.url[:150]} failed: {error}")
        if server is None:
            await socket.close(code=1008)
            return
        outgoing: asyncio.Queue[str | bytes] = asyncio.Queue(MAX_WAITING)

        async def send() -> None:
            with suppress(WebSocketError):
                while True:
                    message = await outgoing.get()
                    if not (await self._current()).lets(request, writes=True):
                        return server.close()
                    await server.write_message(message, binary=isinstance(message, bytes))

        async def receive() -> None:
            sender = asyncio.create_task(send())
            try:
                while (message := await server.read_message()) is not None:
                    socket.send(message)
                with suppress(Error):
                    await socket.close(code=server.close_code, reason=server.close_reason)
            finally:
                sender.cancel()
                server.close()

        socket.on_message(lambda message: server.close() if outgoing.full() else outgoing.put_nowait(message))
        socket.on_close(lambda code, reason: server.close())
        _spawn(self._sockets, receive())

    async def _connect(
        self, permit: Permit, request: Request, socket: WebSocketRoute
    ) -> WebSocketClientConnection:
        url, limits = request.url, permit.settings.web
        addresses = (await permit.client.route(request)).addresses
        if not addresses:
            raise ToolError("WebSockets don't go through a proxy.")
        cookies = await self._context.cookies(str(url))
        page = parse(self._context.pages[-1].url).copy_with(raw_path=b"", fragment=None)
        headers = {"Origin": str(page).rstrip("/")}
        # A browser withholds most cookies from another site's sockets.
        if cookies and page.host == url.host:
            headers["Cookie"] = "; ".join(f"{cookie['name']}={cookie['value']}" for cookie in cookies)
        tls = permit.client.network.tls if url.scheme == "https" else None
        return await websocket_connect(
            HTTPRequest(socket.url, headers=headers, ssl_options=tls, request_timeout=limits.seconds),
            max_message_size=limits.response_bytes,
            subprotocols=socket.protocols or None,
            resolver=_Pinned(addresses),
        )


class _Pinned(Resolver):
    def initialize(self, addresses: list[str]) -> None:
        self._addresses = addresses

    async def resolve(self, host: str, port: int, family: Any = None) -> list[tuple[int, Any]]:
        return [(AF_INET6 if ":" in address else AF_INET, (address, port)) for address in self._addresses]


def _spawn(tasks: set[asyncio.Task[T]], work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(tasks.discard)
    return task


def _request(paused: Json) -> Request:
    headers = {name.lower(): value for name, value in paused["headers"].items()}
    parts = paused.get("postDataEntries", [])
    if paused.get("hasPostData") and not (parts and all("bytes" in part for part in parts)):
        raise ToolError("The page tried to upload a file or a stream, which this browser doesn't send.")
    return Request(
        parse(paused["url"]),
        paused["method"],
        {name: value for name, value in headers.items() if name not in OWN_HEADERS},
        b"".join(base64.b64decode(part["bytes"]) for part in parts),
    )
