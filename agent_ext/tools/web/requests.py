"""A request before it is sent: where it goes, and what its approval shows."""

from __future__ import annotations

import ipaddress
import re
from collections.abc import Mapping
from dataclasses import dataclass, field

import httpx

from ... import __version__
from ...errors import ToolError
from ...tooling import Action, Effect

USUAL_HEADERS = {"user-agent": f"agent-ext/{__version__}", "accept": "*/*"}
OWN_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "upgrade", "accept-encoding")
"""These belong to the connection."""
SAFE_METHODS = ("GET", "HEAD")
MAX_URL = 16_000
# Any other header may be a credential, whatever it is called.
_HARMLESS_HEADERS = ("user-agent", "accept", "accept-language", "content-type", "range")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


def parse(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text.strip())
        name, port = url.raw_host.decode(), url.port
    except (httpx.InvalidURL, ValueError) as error:
        raise ToolError(f"That is not a URL: {error}") from None
    if url.scheme not in ("http", "https"):
        raise ToolError("Only URLs that begin with http:// or https:// can be used.")
    if url.userinfo:
        raise ToolError("A login in a URL hides its host. Use an Authorization header in its place.")
    if not re.fullmatch(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?|[\da-fA-F.]*:[\da-fA-F:.]+", name):
        raise ToolError(f"The URL has no valid host: {name[:100]!r}.")
    if port is not None and not 0 < port < 65536:
        raise ToolError(f"There is no port {port}.")
    if len(text) > MAX_URL:
        raise ToolError(f"A URL may have {MAX_URL:,} characters.")
    return url


def host_of(url: httpx.URL) -> str:
    """What approvals are keyed on. With no port it stands for 80 and 443."""
    name = url.raw_host.decode().lower()
    name = f"[{ipaddress.ip_address(name)}]" if ":" in name else name
    return name if url.port in (None, 80, 443) else f"{name}:{url.port}"


def is_private(name: str) -> bool:
    """Whether this is `localhost`, or an address that the public internet doesn't route."""
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return name == "localhost"
    if isinstance(address, ipaddress.IPv6Address):
        inner = ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        if inner := inner or address.ipv4_mapped or address.sixtofour:
            return not inner.is_global
        return address.is_site_local or not address.is_global
    return not address.is_global


def privacy_note(*urls: httpx.URL) -> str:
    private = dict.fromkeys(host_of(url) for url in urls if is_private(url.host))
    return f"On this machine or a private network: {', '.join(private)}." if private else ""


def effects(write: bool) -> frozenset[Effect]:
    return frozenset(["network", "write"] if write else ["network"])


@dataclass(frozen=True)
class Request:
    url: httpx.URL
    method: str = "GET"
    headers: Mapping[str, str] = field(default_factory=USUAL_HEADERS.copy)
    """With names in lower case."""
    body: bytes = b""
    key_header: str = ""
    """The header whose value is never shown."""

    @property
    def host(self) -> str:
        return host_of(self.url)

    @property
    def writes(self) -> bool:
        return self.method not in SAFE_METHODS

    def action(self, note: str = "", *more_hosts: str) -> Action:
        headers = [f"{k}: {'[your key]' if k == self.key_header else v}" for k, v in self.headers.items()]
        body = ["", self.body.decode(errors="backslashreplace")] if self.body else []
        return Action(
            effects(self.writes),
            hosts=(self.host, *more_hosts),
            preview="\n".join([f"{self.method} {self.url}", *headers, *body]),
            language="http",
            note=f"{note} {privacy_note(self.url)}".strip(),
        )

    def redirected(self, status: int, location: str) -> Request:
        try:
            url = parse(str(self.url.join(location)))
        except (ToolError, httpx.InvalidURL, ValueError) as error:
            raise ToolError(f"{self.host} redirects to where it can't be followed. {error}") from None
        headers = dict(self.headers)
        if self.leaves_for(url):
            headers = {name: value for name, value in headers.items() if name in _HARMLESS_HEADERS}
        if (status == 303 and self.method != "HEAD") or (status in (301, 302) and self.method == "POST"):
            headers.pop("content-type", None)
            return Request(url, "GET", headers, b"", self.key_header)
        return Request(url, self.method, headers, self.body, self.key_header)

    def leaves_for(self, url: httpx.URL) -> bool:
        """Whether `url` is on another host, or gives up encryption."""
        return host_of(url) != self.host or (self.url.scheme, url.scheme) == ("https", "http")
