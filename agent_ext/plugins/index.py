"""The list of plugins that the user or an administrator has named, and the wheels that it points at."""

import os
from pathlib import Path
from typing import Annotated
from urllib.parse import urljoin, urlsplit

import httpx
import msgspec

from ..config import Settings
from ..config_files import user_file
from ..disk import open_regular
from ..errors import BadRequest, ConfigError, NotFound
from ..network import Network, is_loopback
from .finding import canonical

MAX_INDEX = 10_000_000
MAX_WHEEL = 100_000_000
_REDIRECTS = 5


class Entry(msgspec.Struct, frozen=True):
    name: str
    url: str
    """Absolute, or relative to the index."""
    sha256: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-fA-F]{64}\Z")]
    version: str = ""
    description: str = ""


class _Listing(msgspec.Struct):
    plugins: list[Entry]


def _is_url(place: str) -> bool:
    return "://" in place


class Index:
    def __init__(self, settings: Settings) -> None:
        self._network, place = Network(settings), settings.plugins.index
        if not place:
            raise ConfigError(f"No index is set. Put `plugins: {{index: FILE_OR_URL}}` in {user_file()}.")
        self._place = place if _is_url(place) else str(user_file().parent / os.path.expanduser(place))
        try:
            self.entries = msgspec.json.decode(self._read(self._place, MAX_INDEX), type=_Listing).plugins
        except msgspec.DecodeError as error:
            raise ConfigError(f"The index is not a list of plugins: {error}.") from None

    def search(self, words: list[str]) -> list[Entry]:
        words = [word.lower() for word in words]
        return [e for e in self.entries if all(word in f"{e.name} {e.description}".lower() for word in words)]

    def find(self, name: str) -> Entry:
        for entry in self.entries:
            if canonical(entry.name) == canonical(name):
                return entry
        raise NotFound(f"The index has no plugin `{name}`. `jupyter agent plugins search` lists them.")

    def wheel(self, entry: Entry) -> bytes:
        if _is_url(self._place):
            return self._read(urljoin(self._place, entry.url), MAX_WHEEL)
        place = entry.url if _is_url(entry.url) else str(Path(self._place).parent / entry.url)
        return self._read(place, MAX_WHEEL)

    def _read(self, place: str, limit: int) -> bytes:
        shown = place
        try:
            if _is_url(place) or _is_url(self._place):
                # Its address may hold a password or a token.
                shown = "An address"
                shown = f"{urlsplit(place).hostname or ''}{urlsplit(place).path}"
                data = self._download(place, limit)
            else:
                with open_regular(place) as file:
                    data = file.read(limit + 1)
        except (OSError, ValueError, httpx.HTTPError, httpx.InvalidURL) as error:
            raise BadRequest(f"{shown} can't be read: {getattr(error, 'strerror', None) or error}.") from None
        if len(data) > limit:
            raise BadRequest(f"{shown} is larger than the limit of {limit:,} bytes.")
        return data

    def _download(self, url: str, limit: int) -> bytes:
        for _ in range(_REDIRECTS):
            # Whoever could change the index on its way could change the sums in it too.
            if not (url.startswith("https://") or (url.startswith("http://") and is_loopback(url))):
                raise ValueError("only https is used, or http on this machine")
            way = httpx.HTTPTransport(verify=self._network.tls, proxy=self._network.proxy(url))
            with (
                httpx.Client(transport=way, timeout=30, trust_env=False) as http,
                http.stream("GET", url) as got,
            ):
                if got.next_request:
                    url = str(got.next_request.url)
                    continue
                if not got.is_success:
                    raise ValueError(f"the server answered {got.status_code}")
                data = bytearray()
                for chunk in got.iter_bytes():
                    data += chunk
                    if len(data) > limit:
                        break
                return bytes(data)
        raise ValueError("it redirects too often")
