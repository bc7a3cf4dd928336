"""HTTP to model services, over kept-alive connections."""

from __future__ import annotations

import asyncio
import ssl
from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import __version__
from ..config import Settings
from ..network import Network, is_loopback, tls_error, untrusted
from . import codec
from .endpoints import Endpoint
from .failures import Failure, TooSlow, Unsent, reported

if TYPE_CHECKING:
    import httpcore

MAX_IDLE = 128
CONNECT_SECONDS = 15
SILENCES = 30
"""How many times the allowed silence an exchange may last. Keep-alives alone could hold it for ever."""
_SLOW_MODEL = "For a slow model, raise `limits.provider_silence_seconds`."
_USUAL = {"content-type": "application/json", "user-agent": f"agent-ext/{__version__}"}


class Response(NamedTuple):
    kind: str
    """The content type."""
    chunks: AsyncIterator[bytes]

    def is_stream(self, asked: bool | None) -> bool:
        """A server may ignore `stream`, or not label a stream as one."""
        return "event-stream" in self.kind or bool(asked and not ("json" in self.kind or "html" in self.kind))

    async def read(self) -> bytes:
        body = bytearray()
        async for chunk in self.chunks:
            body += chunk
            if len(body) > codec.MAX_EVENT:
                raise codec.TooLarge
        return bytes(body)


class _Route:
    """The connections to one URL, as a stack. Make it in a thread.

    httpcore's pool only makes them: its own keeping takes time quadratic in their number, on every request.
    """

    def __init__(self, network: Network, endpoint: Endpoint, address: str) -> None:
        import httpcore
        import httpx

        try:
            url = httpx.URL(address)
        except (httpx.InvalidURL, UnicodeError):
            raise _malformed(endpoint) from None
        tls, proxy = network.way(address)
        self.proxied = bool(proxy)
        via = httpcore.Proxy(str(proxy.url), proxy.raw_auth, None, proxy.ssl_context) if proxy else None
        self._pool = httpcore.AsyncConnectionPool(tls, proxy=via, keepalive_expiry=60)
        self._url = httpcore.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)
        self._headers = {"host": url.netloc.decode()} | _USUAL
        self.idle: list[httpcore.AsyncConnectionInterface] = []
        core = httpcore.NetworkError, httpcore.ProtocolError, httpcore.ProxyError, httpcore.TimeoutException
        self.errors = *core, httpx.DecodingError, ssl.SSLError, UnicodeError

    def request(self, body: bytes | None, headers: Mapping[str, str], wait: float | None) -> httpcore.Request:
        import httpcore

        length = {} if body is None else {"content-length": str(len(body))}
        connect = min(wait or CONNECT_SECONDS, CONNECT_SECONDS)
        return httpcore.Request(
            "POST" if length else "GET",
            self._url,
            headers=[*{**self._headers, **headers, **length}.items()],
            content=body or b"",
            extensions={"timeout": {"connect": connect, "read": wait, "write": wait}},
        )

    async def connection(self) -> httpcore.AsyncConnectionInterface:
        while self.idle and self.idle[-1].has_expired():
            await self.idle.pop().aclose()
        return self.idle.pop() if self.idle else self._pool.create_connection(self._url.origin)


class Connections:
    def __init__(self, settings: Settings) -> None:
        self._silence = settings.limits.provider_silence_seconds or None
        self._network = Network(settings)
        self._routes: dict[str, _Route] = {}
        self._opening = asyncio.Lock()
        self._closed = False
        self._giving_way = asyncio.Lock()

    async def give_way(self) -> None:
        """Reading what has arrived never pauses. Of readers that call this, one goes on each loop pass."""
        async with self._giving_way:
            await asyncio.sleep(0)

    async def prepare(self, endpoint: Endpoint) -> None:
        await asyncio.to_thread(self._network.way, endpoint.base_url)

    @asynccontextmanager
    async def request(
        self,
        endpoint: Endpoint,
        path: str,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        *,
        silence: float | None = None,
        seconds: float | None = None,
    ) -> AsyncIterator[Response]:
        """GET, or POST a body. Raises `Failure`, also while the response is being read."""
        if (url := endpoint.url(path)) not in self._routes:
            async with self._opening:
                if url not in self._routes:
                    self._routes[url] = await asyncio.to_thread(_Route, self._network, endpoint, url)
        route, silence = self._routes[url], silence or self._silence
        longest = seconds or (silence and silence * SILENCES)
        request = route.request(body, headers or endpoint.headers, silence)
        connection, reusable = await route.connection(), False
        try:
            async with asyncio.timeout(longest):
                raw = await connection.handle_async_request(request)
                told = {name.decode().lower(): value.decode("latin-1") for name, value in raw.headers}
                assert isinstance(raw.stream, AsyncIterable)
                chunks = _decoded(raw.stream, told.get("content-encoding"))
                response = Response(told.get("content-type", ""), chunks)
                if raw.status >= 300:
                    raise reported(_error_body(await response.read()), raw.status, told)
                yield response
                await raw.aclose()
            reusable = connection.is_idle() and not self._closed and len(route.idle) < MAX_IDLE
        except TimeoutError:
            way = "" if seconds else f" {_SLOW_MODEL}"
            raise TooSlow(f"{endpoint.who} gave no whole answer in {longest:g} s.{way}") from None
        except codec.TooLarge as error:
            raise Failure(f"{endpoint.label} sent {error}. Check {endpoint.url_setting}.") from None
        except route.errors as error:
            raise _unreachable(error, endpoint, route.proxied, silence) from None
        finally:
            if reusable:
                route.idle.append(connection)
            else:
                await connection.aclose()

    async def json(self, endpoint: Endpoint, path: str, body: Any = None, *, seconds: float) -> Any:
        """A small exchange that takes `seconds` at most. Gives None for a response that isn't JSON."""
        sent = None if body is None else codec.encode(body)
        async with self.request(endpoint, path, sent, silence=seconds, seconds=seconds) as response:
            data = await response.read()
        try:
            return codec.decode(data)
        except ValueError:
            return None

    async def close(self) -> None:
        """Requests in progress go on, and close their connections when they end."""
        self._closed = True
        for route in list(self._routes.values()):
            while route.idle:
                await route.idle.pop().aclose()


def _decoded(stream: AsyncIterable[bytes], encoding: str | None) -> AsyncIterator[bytes]:
    """Unless the body is compressed, httpx's decoding would only cost time on every delta."""
    if not encoding:
        return aiter(stream)
    import httpx

    return httpx.Response(200, headers={"content-encoding": encoding}, content=stream).aiter_bytes()


def _error_body(data: bytes) -> Any:
    try:
        return codec.decode(data)
    except ValueError:
        return "" if data.lstrip().startswith(b"<") else data.decode(errors="replace")


def _malformed(endpoint: Endpoint) -> Unsent:
    return Unsent(f"No request can go to {endpoint.who}. Check its `base_url` and `headers` in agent.yaml.")


def _unreachable(error: Exception, endpoint: Endpoint, proxied: bool, silence: float | None) -> Failure:
    import httpcore

    who, cause = endpoint.who, tls_error(error)
    if isinstance(cause, ssl.SSLCertVerificationError):
        return Unsent(untrusted(who, cause))
    if cause and isinstance(error, httpcore.ConnectError):
        return Unsent(
            f"TLS with {who} failed: {cause.reason}. Check http or https in {endpoint.url_setting}.",
            passing=isinstance(cause, ssl.SSLEOFError),
        )
    if isinstance(error, httpcore.ProxyError):
        return Unsent(f"The proxy refused the way to {who}: {error}. Check HTTPS_PROXY and NO_PROXY.")
    if isinstance(error, httpcore.ConnectError | httpcore.ConnectTimeout):
        if is_loopback(endpoint.base_url):
            return Unsent(f"{who} doesn't answer. Start it, or check {endpoint.url_setting}.")
        check = "HTTPS_PROXY and NO_PROXY" if proxied else f"the network, and {endpoint.url_setting}"
        return Unsent(f"{who} can't be reached: {str(error) or 'timed out'}. Check {check}.", passing=True)
    if isinstance(error, httpcore.TimeoutException):
        return TooSlow(f"{who} sent nothing for {silence:g} s. {_SLOW_MODEL}", passing=True)
    if isinstance(error, httpcore.LocalProtocolError | UnicodeError):
        return _malformed(endpoint)
    return Failure(f"The connection to {who} broke before the reply was complete.", passing=True)
