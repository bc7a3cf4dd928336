"""Who may call our handlers, and how much they may send."""

import asyncio
from typing import Any

from jupyter_core.utils import ensure_async
from jupyter_server.base.handlers import APIHandler, JupyterHandler
from tornado import web

OWN_TOKEN = "agent_token"
"""In the web settings and the info file: stands in for the token that a password-only server lacks."""
CHUNK = 1 << 20


class Guarded(JupyterHandler):
    @property
    def token(self) -> str | None:
        return super().token or self.settings.get(OWN_TOKEN)

    async def require(self, permission: str) -> None:
        allowed = self.authorizer.is_authorized(self, self.current_user, permission, "agent")
        if not await ensure_async(allowed):
            raise web.HTTPError(403, f"You need the `{permission}` permission on `agent`.")


@web.stream_request_body
class Receiver(Guarded, APIHandler):
    """Left to itself, Tornado would hold any body whole, and parse what curl sends as a form."""

    room = 0
    """A longer body is read to its end and dropped: a client that is still sending would miss the refusal."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.received = 0
        self._chunks: list[bytes] = []
        self.gone = asyncio.Event()
        super().__init__(*args, **kwargs)

    async def prepare(self) -> None:  # type: ignore[override]
        await super().prepare()
        if self.current_user:
            self.room = await self.body_limit()

    async def body_limit(self) -> int:
        """For someone who is logged in. Of anyone else's body nothing is kept."""
        raise NotImplementedError

    def data_received(self, chunk: bytes) -> None:
        self.received += len(chunk)
        self._chunks.append(chunk)
        if int(self.request.headers.get("Content-Length", self.received)) > self.room:
            self._chunks.clear()

    async def take_body(self) -> bytes:
        chunks, self._chunks = self._chunks, []
        # A long join releases the GIL.
        return await asyncio.to_thread(b"".join, chunks) if self.received > CHUNK else b"".join(chunks)

    def on_connection_close(self) -> None:
        super().on_connection_close()
        self.gone.set()

    def compute_etag(self) -> None:
        return None
