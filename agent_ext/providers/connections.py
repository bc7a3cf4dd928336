"""HTTP to model services, over kept-alive connections."""

from __future__ import annotations

import asyncio
import base64
import functools
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

from .. import __version__
from ..config import Settings
from ..network import Network, is_loopback, tls_error, untrusted
from . import codec
from .endpoints import Endpoint
from .failures import Failure, reported

if TYPE_CHECKING:
    import httpx

MAX_IDLE = 128
CONNECT_SECONDS = 15


@dataclass
class _Route:
    """The way to one endpoint.

    Whenever a request starts or ends, httpcore's pool does work quadratic in its connections. So each
    transport here holds one connection, and the pool is a stack of them.
    """

    connect: Callable[[], httpx.AsyncHTTPTransport]
    proxied: bool
    idle: list[httpx.AsyncHTTPTransport] = field(default_factory=list)


@functools.lru_cache(maxsize=32)
def _parsed(url: str) -> httpx.URL:
    import httpx

    return httpx.URL(url)


def chunks(response: httpx.Response) -> AsyncGenerator[bytes, None]:
    """The body as it arrives. Unless it is compressed, httpx's decoding only costs time on every delta."""
    source: Any = response.aiter_bytes() if "content-encoding" in response.headers else response.stream
    return cast(AsyncGenerator[bytes, None], aiter(source))


async def read(response: httpx.Response) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > codec.MAX_EVENT:
            raise codec.TooLarge
    return bytes(body)


class Connections:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._network = Network(settings)
        self._routes: dict[str, _Route] = {}
        self._opening = asyncio.Lock()
        self._closed = False

    def _open(self, url: str) -> _Route:
        return _Route(self._network.connector(url), bool(self._network.proxy(url)))

    @asynccontextmanager
    async def request(
        self,
        endpoint: Endpoint,
        url: str,
        body: bytes | None = None,
        headers: Mapping[str, str] | None = None,
        seconds: float | None = None,
    ) -> AsyncIterator[httpx.Response]:
        """GET, or POST a body. Raises `Failure`, also while the response is being read."""
        if endpoint.base_url not in self._routes:
            async with self._opening:
                if endpoint.base_url not in self._routes:
                    self._routes[endpoint.base_url] = await asyncio.to_thread(self._open, url)
        import httpx

        route = self._routes[endpoint.base_url]
        seconds = seconds or self._settings.limits.provider_silence_seconds or None
        timeout = {
            "connect": min(seconds or CONNECT_SECONDS, CONNECT_SECONDS),
            "read": seconds,
            "write": seconds,
        }
        usual = {"content-type": "application/json", "user-agent": f"agent-ext/{__version__}"}
        transport = route.idle.pop() if route.idle else route.connect()
        reusable = False
        try:
            request = httpx.Request(
                "GET" if body is None else "POST",
                _parsed(url),
                headers={**usual, **(endpoint.headers if headers is None else headers)},
                content=body,
                extensions={"timeout": timeout},
            )
            if request.url.userinfo:
                login = f"{request.url.username}:{request.url.password}".encode()
                request.headers.setdefault("authorization", f"Basic {base64.b64encode(login).decode()}")
            response = await transport.handle_async_request(request)
            try:
                if not response.is_success:
                    raise reported(_error_body(await read(response)), response.status_code, response.headers)
                yield response
            finally:
                await response.aclose()
            reusable = not self._closed and len(route.idle) < MAX_IDLE
        except (httpx.RequestError, httpx.InvalidURL, ssl.SSLError, UnicodeError) as error:
            raise _unreachable(error, endpoint, route.proxied, seconds) from None
        except codec.TooLarge as error:
            raise Failure(f"{endpoint.label} sent {error}. Check {endpoint.url_setting}.") from None
        finally:
            if reusable:
                route.idle.append(transport)
            else:
                await transport.aclose()

    async def json(self, endpoint: Endpoint, url: str, body: Any = None, *, seconds: float) -> Any:
        """A small exchange that takes `seconds` at most. Gives None for a response that isn't JSON."""
        sent = None if body is None else codec.encode(body)
        try:
            async with (
                self.request(endpoint, url, sent, seconds=seconds) as response,
                asyncio.timeout(seconds),
            ):
                data = await read(response)
        except TimeoutError:
            raise Failure(f"{endpoint.label} at {endpoint.address} is too slow to answer.") from None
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


def _error_body(data: bytes) -> Any:
    try:
        return codec.decode(data)
    except ValueError:
        return "" if data.lstrip().startswith(b"<") else data.decode(errors="replace")


def _unreachable(error: Exception, endpoint: Endpoint, proxied: bool, seconds: float | None) -> Failure:
    import httpx

    who = f"{endpoint.label} at {endpoint.address}"
    cause = tls_error(error)
    if isinstance(cause, ssl.SSLCertVerificationError):
        return Failure(untrusted(who, cause))
    if cause and isinstance(error, httpx.ConnectError):
        return Failure(
            f"TLS with {who} failed: {cause.reason}. Check http or https in {endpoint.url_setting}.",
            passing=isinstance(cause, ssl.SSLEOFError),
        )
    if isinstance(error, httpx.ProxyError):
        return Failure(f"The proxy refused the way to {who}: {error}. Check HTTPS_PROXY and NO_PROXY.")
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        if is_loopback(endpoint.base_url):
            return Failure(f"{who} doesn't answer. Start it, or check {endpoint.url_setting}.")
        check = "HTTPS_PROXY and NO_PROXY" if proxied else f"the network, and {endpoint.url_setting}"
        return Failure(f"{who} can't be reached: {str(error) or 'timed out'}. Check {check}.", passing=True)
    if isinstance(error, httpx.TimeoutException):
        return Failure(
            f"{who} sent nothing for {seconds:g} s. "
            "For a slow model, raise `limits.provider_silence_seconds`.",
            passing=True,
        )
    if isinstance(error, httpx.InvalidURL | httpx.LocalProtocolError | UnicodeError):
        return Failure(f"No request can be made to {who}. Check its `base_url` and `headers` in agent.yaml.")
    return Failure(f"The connection to {who} broke before the reply was complete.", passing=True)
