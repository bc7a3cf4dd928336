"""The routes that take a Hub token: model calls, the caller's account, and metrics."""

import asyncio
import logging
import re
from contextlib import suppress
from typing import Any, ClassVar

from jupyterhub.services.auth import HubOAuth
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from tornado import web
from tornado.iostream import StreamClosedError

from ..messages import Json
from ..providers import codec
from ..providers.remote import PROTOCOLS
from .budgets import Caller
from .gateway import Gateway
from .refusal import Refusal
from .relay import Relay
from .vetting import vet

log = logging.getLogger(__name__)
MAX_REQUEST = 32_000_000
APIS = {writer.path: api for api, (writer, _) in PROTOCOLS.items()}


class TokenHandler(web.RequestHandler):
    """Cookies count for nothing here, so no other page can spend a user's budget."""

    _lookups: ClassVar[dict[str, asyncio.Future[Json | None]]] = {}
    scopes: ClassVar[set[str]] = set()
    """Default: those that give access to this service."""

    def initialize(self, gateway: Gateway) -> None:
        self.gateway = gateway

    async def _owner(self, token: str) -> Json | None:
        """A burst of calls asks the Hub once."""
        if token not in self._lookups:
            self._lookups[token] = asyncio.ensure_future(
                HubOAuth.instance().user_for_token(token, sync=False)
            )
            self._lookups[token].add_done_callback(lambda _: self._lookups.pop(token))
        try:
            return await self._lookups[token]
        except web.HTTPError:
            raise Refusal(503, "hub_unavailable", "The gateway can't reach the Hub.", wait=2) from None

    async def prepare(self) -> None:
        auth, headers = HubOAuth.instance(), self.request.headers
        given = headers.get("authorization") or headers.get("x-api-key") or headers.get("api-key") or ""
        token = re.fullmatch(r"(?:(?:bearer|token) +)?([!-~]{1,512})", given, re.I)
        if not token or not (owner := await self._owner(token[1])):
            way = "In your Jupyter server it is JUPYTERHUB_API_TOKEN; restart the server if that has expired."
            raise Refusal(401, "unknown_token", f"The gateway takes a JupyterHub token as the key. {way}")
        if not auth.check_scopes(scopes := self.scopes or auth.access_scopes, owner):
            message = f"Your Hub token needs the scope {max(scopes)}. Ask the Hub's administrator."
            raise Refusal(403, "missing_scope", message)
        # No user's name holds a slash.
        name = f"service/{owner['name']}" if owner.get("kind") == "service" else owner["name"]
        self.caller = Caller(name, tuple(sorted(owner.get("groups") or ())))

    def reply(self, value: object) -> None:
        self.set_header("content-type", "application/json")
        self.finish(value if isinstance(value, bytes) else codec.encode(value))

    def log_exception(self, kind: Any, error: BaseException | None, trace: Any) -> None:
        if isinstance(error, Refusal):
            self.gateway.metrics.refusals.labels(error.code).inc()
        elif not isinstance(error, web.HTTPError):
            log.error("A request failed unexpectedly", exc_info=error)

    def write_error(self, status_code: int, **details: Any) -> None:
        error = details.get("exc_info", (None, None))[1]
        if not isinstance(error, Refusal):
            error = Refusal(status_code, "failed", f"{self._reason}.")
        self.set_status(error.status, "Refused")
        for name, value in error.headers.items():
            self.set_header(name, value)
        self.reply(error.body)


class NotRelayed(TokenHandler):
    async def prepare(self) -> None:
        raise Refusal(404, "not_relayed", f"The gateway relays only {', '.join(APIS)}, under PROVIDER/v1.")


class AccountHandler(TokenHandler):
    async def get(self) -> None:
        self.reply(await self.gateway.account(self.caller))


class ModelsHandler(TokenHandler):
    def get(self, provider: str) -> None:
        ids = [t.id for t in self.gateway.allowed(self.caller).values() if t.endpoint.name == provider]
        self.reply({"object": "list", "data": [{"id": id, "object": "model"} for id in ids]})


class MetricsHandler(TokenHandler):
    scopes: ClassVar[set[str]] = {"read:metrics"}

    def get(self) -> None:
        self.set_header("content-type", CONTENT_TYPE_LATEST)
        self.finish(generate_latest(self.gateway.metrics.registry))


@web.stream_request_body
class CallHandler(TokenHandler):
    """The body is streamed in, so that none is kept for a caller who is unknown."""

    in_progress: ClassVar[dict[asyncio.Task[bytes], Any]] = {}
    """Each relay, and the task that will settle it."""

    def initialize(self, gateway: Gateway) -> None:
        super().initialize(gateway)
        self._body, self._streaming, self._gone = bytearray(), False, False
        self._refusal: Refusal | None = None
        self._call: tuple[Relay, asyncio.Task[bytes]] | None = None

    async def prepare(self) -> None:
        try:
            await super().prepare()
        except Refusal as refusal:
            # An answer before the body's end closes a connection that the Hub's proxy means to use again.
            self._refusal = refusal
        # Past this Tornado hangs up, where `post` would have said why.
        self.request.connection.set_max_body_size(4 * MAX_REQUEST)  # type: ignore[union-attr]

    def data_received(self, chunk: bytes) -> None:
        if not self._refusal and len(self._body) <= MAX_REQUEST:
            self._body += chunk

    def on_connection_close(self) -> None:
        super().on_connection_close()
        self._gone = True
        if self._call and self._call[0].stop():
            self._call[1].cancel()

    async def _stream(self, data: bytes) -> None:
        if not self._streaming:
            self._streaming = True
            self.set_header("content-type", "text/event-stream")
            self.set_header("cache-control", "no-cache")
            self.set_header("x-accel-buffering", "no")
        if not self._gone:
            with suppress(StreamClosedError):
                self.write(data)
                await self.flush()

    async def post(self, provider: str, path: str) -> None:
        if self._refusal:
            raise self._refusal
        if len(self._body) > MAX_REQUEST:
            raise Refusal(413, "request_too_large", f"A request may hold {MAX_REQUEST // 10**6} MB at most.")
        gateway, api, raw = self.gateway, APIS[path], bytes(self._body)
        self._body.clear()
        # A megabyte takes 15 ms, which every other stream would wait for.
        request = await asyncio.to_thread(vet, api, raw) if len(raw) > 500_000 else vet(api, raw)
        target, hold = await gateway.admit(self.caller, provider, request)
        relay = Relay(gateway, api, target, request, hold)
        if gateway.settings.transcripts:
            self.set_header("x-transcript-kept", "true")
        relaying = asyncio.create_task(relay.run(self._stream))
        self._call, self.in_progress[relaying] = (relay, relaying), asyncio.current_task()
        if self._gone:
            relaying.cancel()
        with suppress(asyncio.CancelledError):
            try:
                with gateway.metrics.open.track_inprogress(), gateway.metrics.seconds.time():
                    whole = await relaying
            except Refusal as refusal:
                if not self._streaming:
                    raise
                self.write(b"\n\nevent: error\ndata: %b\n\n" % codec.encode(refusal.body))
            finally:
                await relay.settle()
                del self.in_progress[relaying]
            if not self._streaming:
                self.reply(whole)
