"""JSON and server-sent events, to and from bytes."""

import itertools
import json
from typing import Any

import msgspec

from ..messages import well_formed

MAX_EVENT = 16_000_000
"""Bytes in one event, or in one response that isn't streamed."""
MAX_STREAM = 128_000_000
MAX_EVENTS = 500_000
"""In one stream. A token takes an event of some 300 bytes, so the longest real replies fit."""
MAX_DEPTH = 100
"""Much deeper JSON would exhaust the stack of whatever walks it later."""


class TooLarge(ValueError):
    def __init__(self, limit: str = f"{MAX_EVENT // 10**6} MB in one piece") -> None:
        super().__init__(f"more than {limit}")


def encode(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return well_formed(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()


def decode(data: bytes | str) -> Any:
    """Raises `ValueError`. Lone surrogates are replaced, and raw line breaks in strings are let pass."""
    data = data.encode(errors="replace") if isinstance(data, str) else data
    try:
        try:
            value = msgspec.json.decode(data)
        except ValueError:
            lenient = json.dumps(json.loads(data.decode(errors="replace"), strict=False), ensure_ascii=False)
            value = msgspec.json.decode(well_formed(lenient))
        if data.count(b"[") + data.count(b"{") < MAX_DEPTH or is_shallow(value):
            return value
    except RecursionError:
        pass
    raise ValueError("JSON that is nested too deeply")


def is_shallow(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        insides = (v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list))
        if not (level := list(itertools.chain.from_iterable(insides))):
            return True
    return False


class Lines:
    """Splits on bytes: text would also split at U+2028, which JSON strings may hold."""

    def __init__(self) -> None:
        self._partial = bytearray()
        self._after_return = False

    def feed(self, chunk: bytes) -> list[bytes]:
        """The lines that this chunk completes."""
        if not chunk:
            return []
        skip = self._after_return and chunk[0] == 10
        self._after_return = chunk[-1] == 13
        lines = (chunk[1:] if skip else chunk).splitlines()
        rest = b"" if chunk[-1] in b"\r\n" else lines.pop()
        if self._partial and lines:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        if rest:
            self._partial += rest
            if len(self._partial) > MAX_EVENT:
                raise TooLarge
        return lines


class Events:
    """Every protocol here repeats an event's name in its data, so only the data is kept."""

    def __init__(self) -> None:
        self._lines = Lines()
        self._data: list[bytes] = []
        self._size = self._bytes = self.count = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of the events that this chunk completes."""
        self._bytes += len(chunk)
        if self._bytes > MAX_STREAM or self.count > MAX_EVENTS:
            raise TooLarge(f"{MAX_STREAM // 10**6} MB or {MAX_EVENTS:,} events in one reply")
        events = []
        for line in self._lines.feed(chunk):
            if not line:
                if data := b"\n".join(self._data).strip():
                    events.append(data)
                    self.count += 1
                self._data.clear()
                self._size = 0
            elif line.startswith((b"data:", b"\xef\xbb\xbfdata:")):
                self._data.append(line.partition(b":")[2])
                self._size += len(line)
                if self._size > MAX_EVENT:
                    raise TooLarge
        return events
