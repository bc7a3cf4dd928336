"""JSON and server-sent events, to and from bytes."""

import json
from typing import Any

import msgspec

from ..messages import well_formed

MAX_EVENT = 16_000_000
"""Bytes in one event, or in one response that isn't streamed."""


class TooLarge(ValueError):
    def __init__(self) -> None:
        super().__init__(f"more than {MAX_EVENT // 1_000_000} MB in one piece")


def encode(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return well_formed(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()


def decode(data: bytes | str) -> Any:
    """Raises `ValueError`. Lone surrogates are replaced, and raw line breaks in strings are let pass."""
    try:
        try:
            return msgspec.json.decode(data)
        except ValueError:
            text = data if isinstance(data, str) else data.decode(errors="replace")
            lenient = json.dumps(json.loads(text, strict=False), ensure_ascii=False)
            return msgspec.json.decode(well_formed(lenient))
    except RecursionError:
        raise ValueError("JSON that is nested too deeply") from None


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
        self._size = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        """The data of the events that this chunk completes."""
        events = []
        for line in self._lines.feed(chunk):
            if not line:
                if data := b"\n".join(self._data).strip():
                    events.append(data)
                self._data.clear()
                self._size = 0
            elif line.startswith((b"data:", b"\xef\xbb\xbfdata:")):
                self._data.append(line.partition(b":")[2])
                self._size += len(line)
                if self._size > MAX_EVENT:
                    raise TooLarge
        return events
