"""Who did what to which target, on whose decision, and how it went. Content stays in the session."""

import asyncio
import functools
import getpass
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Protocol

import msgspec

from ..api import AuditEntry
from ..errors import StoreError
from ..shell_words import simple_commands
from ..tooling import Action
from ..workspace import Workspace

_BLOCK = 1 << 18
_decode = msgspec.json.Decoder(AuditEntry).decode


class AuditSink(Protocol):
    async def __call__(self, entry: AuditEntry) -> None:
        """If this raises before a call that changes or sends anything, the call is not made."""


@functools.cache
def user() -> str:
    with suppress(OSError, KeyError):
        return os.environ.get("JUPYTERHUB_USER") or getpass.getuser()
    return "unknown"


def target(action: Action, workspace: Workspace) -> str:
    """Of a command, only the programs: its arguments are content."""
    programs = [os.path.basename(words[0])[:40] for words in simple_commands(action.command) if words]
    paths = [workspace.relative(path) for path in (*action.writes, *action.reads)]
    named = [*programs, *action.hosts, *(path for path in paths if path != "." or not programs)]
    return ", ".join(dict.fromkeys(named))[:1000]


class AuditLog:
    """JSON Lines, a file a month. Nothing here rewrites or removes a line."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    async def __call__(self, entry: AuditEntry) -> None:
        await asyncio.to_thread(self._append, entry)

    def _append(self, entry: AuditEntry) -> None:
        path = self._directory / time.strftime("%Y-%m.jsonl", time.gmtime(entry.time))
        try:
            self._directory.mkdir(0o700, parents=True, exist_ok=True)
            with open(path, "a+b", buffering=0, opener=lambda p, flags: os.open(p, flags, 0o600)) as file:
                # A crash or a full disk may have left half a line.
                torn = file.seek(0, os.SEEK_END) and file.seek(-1, os.SEEK_END) and file.read(1) != b"\n"
                file.write(b"\n" * bool(torn) + msgspec.json.encode(entry) + b"\n")
        except OSError as error:
            raise StoreError(f"The audit in {self._directory} can't be written: {error.strerror}.") from None

    async def latest(self, session_id: str | None, limit: int) -> list[AuditEntry]:
        """Oldest first; a call that has an outcome appears only with it."""
        return await asyncio.to_thread(lambda: list(islice(self._backwards(session_id), limit))[::-1])

    def _backwards(self, session_id: str | None) -> Iterator[AuditEntry]:
        finished = set()
        for line in self._lines():
            if (session_id or "").encode() in line:
                with suppress(msgspec.DecodeError):
                    entry = _decode(line)
                    call = entry.run_id, entry.call_id, entry.target
                    if session_id in (None, entry.session_id) and call not in finished:
                        finished.add(call)
                        yield entry

    def _lines(self) -> Iterator[bytes]:
        for path in sorted(self._directory.glob("*.jsonl"), reverse=True):
            with path.open("rb") as file:
                start, rest = file.seek(0, os.SEEK_END), b""
                while start:
                    size = min(start, _BLOCK)
                    start = file.seek(start - size)
                    rest, *lines = (file.read(size) + rest).split(b"\n")
                    yield from reversed(lines)
                yield rest
