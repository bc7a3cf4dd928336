"""The way out of this machine: proxies and certificate authorities, for model services and web tools."""

from __future__ import annotations

import importlib
import ipaddress
import ssl
from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from .config import Settings
from .errors import ConfigError

if TYPE_CHECKING:
    import httpx


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def tls_error(error: BaseException | None) -> ssl.SSLError | None:
    """The failure of TLS that lies behind an error, if one does."""
    while error is not None and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    return error


def untrusted(who: str, error: ssl.SSLCertVerificationError) -> str:
    return (
        f"The certificate of {who} isn't trusted: {error.verify_message}. For a private "
        "authority, set `ca_bundle` in agent.yaml, or SSL_CERT_FILE, to its PEM file."
    )


class Network:
    """Call it in a thread: the imports and the certificates take a tenth of a second."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    @cached_property
    def tls(self) -> ssl.SSLContext:
        import certifi

        context = ssl.create_default_context()
        context.load_verify_locations(certifi.where())
        bundles = {name: self._settings.environ.get(name) for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")}
        for name, path in (bundles | {"`ca_bundle`": self._settings.ca_bundle}).items():
            try:
                if path:
                    context.load_verify_locations(path)
            except OSError as error:
                raise ConfigError(f"{name} must name a PEM file, but {path}: {error.strerror}.") from None
        return context

    def proxy(self, url: str) -> str | None:
        import urllib.request

        if is_loopback(url):
            return None
        proxies, parts = urllib.request.getproxies(), urlsplit(url)
        for scheme in ("http", "https", "all", "no"):
            for name in (f"{scheme.upper()}_PROXY", f"{scheme}_proxy"):
                if value := self._settings.environ.get(name):
                    proxies[scheme] = value
        proxy = proxies.get(parts.scheme) or proxies.get("all")
        if not proxy or urllib.request.proxy_bypass_environment(parts.netloc.rpartition("@")[2], proxies):  # type: ignore[attr-defined]
            return None
        return proxy if "://" in proxy else f"http://{proxy}"

    def way(self, url: str) -> tuple[ssl.SSLContext, httpx.Proxy | None]:
        """Whom to trust on the way to the URL's server, and what to go through. Using them won't block."""
        import httpx

        importlib.import_module("anyio._backends._asyncio")
        proxy = self.proxy(url)
        secure = url.lower().startswith("https") or proxy
        tls = self.tls if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            via = (
                httpx.Proxy(proxy, ssl_context=tls if proxy.startswith("https") else None) if proxy else None
            )
            httpx.AsyncHTTPTransport(tls, proxy=via)
        except (ImportError, ValueError, httpx.InvalidURL):
            raise ConfigError(
                "The proxy can't be used. HTTPS_PROXY, HTTP_PROXY and ALL_PROXY take http://HOST:PORT, "
                "or socks5://HOST:PORT after `pip install 'httpx[socks]'`."
            ) from None
        return tls, via

    def connector(self, url: str) -> Callable[[], httpx.AsyncHTTPTransport]:
        import httpx

        tls, proxy = self.way(url)
        return partial(httpx.AsyncHTTPTransport, tls, proxy=proxy)
