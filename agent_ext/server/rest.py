"""Serves the engine's routes, behind Jupyter's authentication."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO
from urllib.parse import quote

from jupyter_core.utils import ensure_async
from jupyter_server.base.handlers import APIHandler
from tornado import web
from tornado.iostream import StreamClosedError

from .. import __version__
from ..errors import AgentError, Conflict

if TYPE_CHECKING:
    from ..engine.routing import Stream
    from .extension import AgentExtension

HEARTBEAT = 15
PREFIX = "agent/api/v1/"


class RestHandler(APIHandler):
    auth_resource = "agent"

    def initialize(self, extension: AgentExtension) -> None:
        self._extension = extension
        self._gone = asyncio.Event()

    def on_connection_close(self) -> None:
        self._gone.set()

    @web.authenticated
    async def get(self) -> None:
        engine = await self._extension.engine()
        import msgspec

        from ..engine import routes

        path = self.request.path[len(self.base_url) :].partition(PREFIX)[2].rstrip("/")
        query = {name: self.get_query_argument(name, strip=False) for name in self.request.query_arguments}
        if resume := self.request.headers.get("Last-Event-ID"):
            query["after"] = resume
        try:
            self._check_version()
            route = routes.find(self.request.method or "", path)
            allowed = self.authorizer.is_authorized(
                self, self.current_user, route.permission, self.auth_resource
            )
            if not await ensure_async(allowed):
                raise web.HTTPError(403, f"You need the `{route.permission}` permission on `agent`.")
            result = await route.function(engine, **route.arguments(path, query, self.request.body))
        except AgentError as error:
            self.set_status(error.status)
            result = {"message": str(error), "error": type(error).__name__}
        self.set_header("Cache-Control", "no-store")
        if isinstance(result, routes.Stream):
            await self._stream(result)
        elif isinstance(result, Path):
            await self._download(result)
        elif isinstance(result, bytes):
            await self._send_file(BytesIO(result))
        elif result is None:
            self.set_status(204)
            self.finish()
        else:
            self.finish(msgspec.json.encode(result))

    post = patch = delete = put = get

    def compute_etag(self) -> None:
        return None

    def _check_version(self) -> None:
        theirs = self.request.headers.get("X-Agent-Ext-Version", __version__)
        if theirs != __version__:
            raise Conflict(
                f"The kernel has agent-ext {theirs} and the Jupyter server has {__version__}. "
                "Install the same version in both, then restart them."
            )

    async def _download(self, path: Path) -> None:
        """As bytes to save: a page that a model wrote must not open on the server's origin."""
        self.set_header("Content-Disposition", f"attachment; filename*=UTF-8''{quote(path.name, safe='')}")
        await self._send_file(path.open("rb"))

    async def _send_file(self, file: BinaryIO) -> None:
        self.set_header("Content-Type", "application/octet-stream")
        with file, suppress(StreamClosedError):
            while chunk := await asyncio.to_thread(file.read, 1 << 20):
                self.write(chunk)
                await self.flush()
        self.finish(set_content_type="application/octet-stream")

    async def _stream(self, stream: Stream) -> None:
        self.set_header("Content-Type", "text/event-stream")
        # nginx would otherwise hold the tokens back until its buffer is full.
        self.set_header("X-Accel-Buffering", "no")
        tasks: list[asyncio.Task[Any]] = [
            asyncio.create_task(w) for w in (self._send(stream), self._gone.wait())
        ]
        try:
            while not (await asyncio.wait(tasks, timeout=HEARTBEAT, return_when="FIRST_COMPLETED"))[0]:
                self.write(b": still here\n\n")
                self.flush().add_done_callback(lambda sent: sent.exception())
        finally:
            for task in tasks:
                task.cancel()
            if stream.owned:
                stream.run.cancel()
        self.finish(set_content_type="text/event-stream")

    async def _send(self, stream: Stream) -> None:
        from msgspec.json import encode

        with suppress(StreamClosedError):
            if stream.after >= len(stream.run.events):
                await self.flush()
            async for batch in stream.run.follow(stream.after):
                self.write(b"".join(b"id: %d\ndata: %b\n\n" % (event.seq, encode(event)) for event in batch))
                await self.flush()
