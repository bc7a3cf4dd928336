"""Sends approved requests, to the address that was checked and to no other."""

import asyncio
import gzip
import io
import socket
import ssl
import zlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import httpx

from ...config import Settings
from ...errors import ToolError
from ...network import Network, tls_error, untrusted
from ...tooling import Action
from .requests import Request, host_of, is_private

MAX_REDIRECTS = 10
_FALLBACK_SECONDS = 3
"""For a way that has another behind it: one of several addresses, or DNS where a proxy has its own."""


@dataclass(frozen=True)
class Reply:
    request: Request
    status: int
    headers: httpx.Headers
    body: bytes
    """Decompressed."""

    @property
    def media_type(self) -> str:
        return str(self.headers.get("content-type", "")).partition(";")[0].strip().lower()

    @property
    def status_line(self) -> str:
        return f"HTTP {self.status} {httpx.codes.get_reason_phrase(self.status)}".strip()


@dataclass(frozen=True)
class Route:
    transport: httpx.AsyncHTTPTransport
    addresses: list[str]
    """Empty where a proxy makes the connection."""


class Client:
    """For one call. It keeps no cookies."""

    def __init__(self, settings: Settings, authorise: Callable[[Action], Awaitable[None]]) -> None:
        self.limits, self.network, self._authorise = settings.web, Network(settings), authorise
        self._routes: dict[tuple[str, bytes], asyncio.Task[Route]] = {}

    async def aclose(self) -> None:
        for task in self._routes.values():
            task.cancel()
        for route in await asyncio.gather(*self._routes.values(), return_exceptions=True):
            if isinstance(route, Route):
                await route.transport.aclose()

    async def follow(self, request: Request) -> Reply:
        for _ in range(MAX_REDIRECTS + 1):
            reply = await self.send(request)
            if reply.status not in (301, 302, 303, 307, 308) or "location" not in reply.headers:
                return reply
            request = request.redirected(reply.status, reply.headers["location"])
            if reply.request.leaves_for(request.url):
                await self._authorise(request.action(f"{reply.request.host} redirects there."))
        raise ToolError(f"Gave up after {MAX_REDIRECTS} redirects, at {request.url}.")

    async def route(self, request: Request) -> Route:
        """A name is looked up once, and only after its approval: a look-up is itself a message."""
        origin = request.url.scheme, request.url.netloc
        if origin not in self._routes:
            self._routes[origin] = asyncio.create_task(self._find(request))
        return await asyncio.shield(self._routes[origin])

    async def _find(self, request: Request) -> Route:
        url = request.url
        connect = await asyncio.to_thread(self.network.connector, str(url))
        proxy = await asyncio.to_thread(self.network.proxy, str(url))
        try:
            async with asyncio.timeout(_FALLBACK_SECONDS if proxy else self.limits.seconds):
                found = await asyncio.get_running_loop().getaddrinfo(
                    url.raw_host.decode(), None, type=socket.SOCK_STREAM
                )
        except OSError:
            if not proxy:
                raise ToolError(f"The name {url.host} wasn't found. Check it, and the network.") from None
            found = []
        addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        if not is_private(url.host) and (private := list(filter(is_private, addresses))):
            note = f"{request.host} leads to {', '.join(private)}, on this machine or a private network."
            hosts = [host_of(url.copy_with(host=address)) for address in private]
            await self._authorise(request.action(note, *hosts))
        return Route(connect(), [] if proxy else addresses)

    async def send(self, request: Request) -> Reply:
        route = await self.route(request)
        try:
            async with asyncio.timeout(self.limits.seconds):
                response = await self._start(request, route)
                try:
                    body = await self._read(request, response)
                finally:
                    await response.aclose()
        except TimeoutError:
            raise ToolError(
                f"{request.host} didn't finish answering in {self.limits.seconds:g} s (web.seconds)."
                + " It may still have acted on the request." * request.writes
            ) from None
        except (httpx.RequestError, ssl.SSLError) as error:
            raise ToolError(_explain(error, request.host, proxied=not route.addresses)) from None
        return Reply(request, response.status_code, response.headers, body)

    async def _start(self, request: Request, route: Route) -> httpx.Response:
        url = request.url
        own = {"host": url.netloc.decode(), "accept-encoding": "gzip"}
        headers = {name.encode(): value.encode() for name, value in {**request.headers, **own}.items()}

        def attempt(to: httpx.URL, **extensions: object) -> Awaitable[httpx.Response]:
            return route.transport.handle_async_request(
                httpx.Request(
                    request.method, to, headers=headers, content=request.body, extensions=extensions
                )
            )

        if not route.addresses:
            return await attempt(url)
        *others, last = route.addresses
        name = url.raw_host.decode().rstrip(".")
        for address in others:
            try:
                patience = {"connect": _FALLBACK_SECONDS}
                return await attempt(url.copy_with(host=address), sni_hostname=name, timeout=patience)
            except (httpx.ConnectError, httpx.ConnectTimeout) as error:
                if isinstance(tls_error(error), ssl.SSLCertVerificationError):
                    raise
                route.addresses.sort(key=address.__eq__)
        return await attempt(url.copy_with(host=last), sni_hostname=name)

    async def _read(self, request: Request, response: httpx.Response) -> bytes:
        most = self.limits.response_bytes
        too_large = ToolError(
            f"{request.host} answered HTTP {response.status_code} with over {most:,} bytes "
            "(web.response_bytes). Ask for less, or download it with code."
        )
        length = response.headers.get("content-length", "")
        if request.method != "HEAD" and length.isdecimal() and int(length) > most:
            raise too_large
        body = io.BytesIO()
        async for chunk in response.aiter_raw():
            if body.write(chunk) and body.tell() > most:
                raise too_large
        encoding = response.headers.get("content-encoding", "identity").lower()
        if encoding == "identity":
            return body.getvalue()
        body.seek(0)
        try:
            # httpx would expand each chunk whole, and a chunk can grow a thousandfold.
            data = await asyncio.to_thread(gzip.GzipFile(fileobj=body).read, most + 1)
        except (OSError, EOFError, zlib.error):
            raise ToolError(f"{request.host} sent a body that can't be unpacked ({encoding}).") from None
        if len(data) > most:
            raise too_large
        return data


def _explain(error: Exception, host: str, proxied: bool) -> str:
    cause = tls_error(error)
    if isinstance(cause, ssl.SSLCertVerificationError):
        return untrusted(host, cause)
    if isinstance(error, httpx.ProxyError) or (proxied and isinstance(error, httpx.ConnectError)):
        return f"The proxy gave no way to {host}: {error}. Check HTTPS_PROXY and NO_PROXY."
    if isinstance(error, httpx.ConnectError):
        if cause:
            return f"TLS with {host} failed: {cause.reason}. Check http or https in the URL."
        return f"{host} takes no connection. Check the port, and that the server is running."
    if isinstance(error, httpx.LocalProtocolError):  # Its text would quote a header, which may be a key.
        return "The request is not valid HTTP. Check its headers."
    return f"The exchange with {host} broke off: {str(error) or 'the connection was closed'}"
