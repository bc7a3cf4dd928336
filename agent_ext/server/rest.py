"""Serves the engine's routes, behind Jupyter's authentication."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO
from urllib.parse import quote

from tornado import web
from tornado.iostream import StreamClosedError

from .. import __version__
from ..errors import AgentError, Conflict
from .admission import CHUNK, Receiver

if TYPE_CHECKING:
    from ..engine.core import Engine
    from ..engine.routing import Stream

HEARTBEAT_SECONDS = 15.0
PREFIX = "agent/api/v1/"


class RestHandler(Receiver):
    def initialize(self, engine: Callable[[], Awaitable[Engine]]) -> None:
        self._engine = engine
        self._path = self.request.path[len(self.base_url) :].partition(PREFIX)[2].rstrip("/")

    async def body_limit(self) -> int:
        engine = await self._engine()
        from ..engine.routing import find

        with suppress(AgentError):  # `get` says it, once the body has come.
            return find(self.request.method or "", self._path).limit(engine).most
        return 0

    @web.authenticated
    async def get(self) -> None:
        from msgspec.json import encode

        from ..engine.routing import Problem, Stream

        self.set_header("Cache-Control", "no-store")
        try:
            result = await self._call()
        except AgentError as error:
            self.set_status(error.status)
            result = Problem(str(error), type(error).__name__)
        if isinstance(result, Stream):
            await self._stream(result)
        elif isinstance(result, Path):
            # As bytes to save: a page that a model wrote must not open on the server's origin.
            name = quote(result.name, safe="")
            self.set_header("Content-Disposition", f"attachment; filename*=UTF-8''{name}")
            await self._send_file(result.open("rb"), "application/octet-stream")
        elif isinstance(result, bytes):
            await self._send_file(BytesIO(result), "application/octet-stream")
        elif result is None:
            self.set_status(204)
            self.finish()
        elif len(data := encode(result)) > CHUNK:
            await self._send_file(BytesIO(data), "application/json")
        else:
            self.finish(data)

    post = patch = delete = put = get

    async def _call(self) -> object:
        from ..engine.routing import find

        theirs = self.request.headers.get("X-Agent-Ext-Version", __version__)
        if theirs != __version__:
            raise Conflict(
                f"The kernel has agent-ext {theirs} and the Jupyter server has {__version__}. "
                "Install the same version in both, then restart them."
            )
        engine, route = await self._engine(), find(self.request.method or "", self._path)
        await self.require(route.permission)
        if self.received > self.room:
            raise route.limit(engine).refusal(self.received)
        query = {name: self.get_query_argument(name, strip=False) for name in self.request.query_arguments}
        if resume := self.request.headers.get("Last-Event-ID"):
            query["after"] = resume
        return await route.function(engine, **route.arguments(self._path, query, await self.take_body()))

    async def _send_file(self, file: BinaryIO, kind: str) -> None:
        self.set_header("Content-Type", kind)
        with file, suppress(StreamClosedError):
            while chunk := await asyncio.to_thread(file.read, CHUNK):
                self.write(chunk)
                await self.flush()
        self.finish(set_content_type=kind)

    async def _stream(self, stream: Stream) -> None:
        self.set_header("Content-Type", "text/event-stream")
        # nginx would otherwise hold the tokens back until its buffer is full.
        self.set_header("X-Accel-Buffering", "no")
        tasks = asyncio.create_task(self._send_events(stream)), asyncio.create_task(self.gone.wait())
        try:
            await asyncio.wait(tasks, return_when="FIRST_COMPLETED")
        finally:
            for task in tasks:
                task.cancel()
            if stream.owned:
                stream.run.cancel()
        self.finish(set_content_type="text/event-stream")

    async def _send_events(self, stream: Stream) -> None:
        """Heartbeats too are sent from here: of two flushes that wait at once, Tornado wakes only one."""
        from msgspec.json import encode

        with suppress(StreamClosedError):
            if stream.after >= len(stream.run.events):
                await self.flush()
            async for batch in stream.run.follow(stream.after, HEARTBEAT_SECONDS):
                pending = bytearray(b"" if batch else b": still here\n\n")
                for event in batch:
                    pending += b"id: %d\ndata: %b\n\n" % (event.seq, encode(event))
                    if len(pending) > CHUNK:
                        await self._hand_over(pending)
                await self._hand_over(pending)

    async def _hand_over(self, pending: bytearray) -> None:
        self.write(bytes(pending))
        pending.clear()
        await self.flush()
        await asyncio.sleep(0)  # A flush to a quick reader lets nobody else run.
