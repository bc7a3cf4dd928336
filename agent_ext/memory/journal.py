"""Writes are acknowledged from an append-only file, as a DuckDB commit costs many times more.

Every process appends to `journal`. Whoever holds the database renames it to `journal.folding`, applies
that, and keeps it in `journal.folded` until the next checkpoint: DuckDB takes some damage to its own log
for the log's end. Applying a write twice does no harm, so a crash at any point loses nothing.

The file is a random mark and then frames: RS, eight digits of CRC-32, JSON, LF. A frame that lacks its
end was cut short, and never acknowledged.
"""

import contextlib
import json
import os
import shutil
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from io import FileIO
from pathlib import Path
from typing import get_args

import msgspec
from msgspec.structs import fields, replace

from ..errors import StoreError
from ..messages import Stretch
from ..records import CachedStep, Change, Entry, Fact, Record, Session, Turn
from .locks import Lock

SYNC_SECONDS = 1.0
_MARK = 16
_REMEMBERED = 1000
_PART_BYTES = 1 << 20
"""Encoding, decoding and folding a frame hold the GIL."""


class Batch(msgspec.Struct, frozen=True, omit_defaults=True):
    """One call that changes the store, or a part of a large one."""

    time: float
    sessions: tuple[Session, ...] = ()
    turns: tuple[Turn, ...] = ()
    entries: tuple[Entry, ...] = ()
    stretches: tuple[Stretch, ...] = ()
    changes: tuple[Change, ...] = ()
    steps: tuple[CachedStep, ...] = ()
    facts: tuple[Fact, ...] = ()
    deleted: str | None = None
    part: int = 1
    parts: int = 1


_FIELDS = {get_args(field.type)[0]: field.name for field in fields(Batch) if field.default == ()}
Batches = Iterator[tuple[Batch, int]]
"""Each with its size in bytes."""
_decode = msgspec.json.Decoder(Batch).decode


def _encode(value: Batch | Record) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:  # A lone surrogate.
        return json.dumps(msgspec.to_builtins(value), ensure_ascii=False).encode(errors="replace")


def _batches(records: Sequence[Record], deleted: str | None) -> Iterator[Batch]:
    parts: list[dict[str, list[Record]]] = [{}]
    size, now = 0, time.time()
    for record in records:
        if size > _PART_BYTES:
            parts.append({})
            size = 0
        parts[-1].setdefault(_FIELDS[type(record)], []).append(record)
        size += len(_encode(record)) if len(records) > 1 else 0
    for number, part in enumerate(parts, 1):
        yield replace(Batch(now, deleted=deleted, part=number, parts=len(parts)), **part)


def _head(body: bytes | memoryview) -> bytes:
    return b"%08x" % zlib.crc32(body)


def _read(path: Path) -> Batches:
    """A call counts only if all of its parts were written."""
    call: list[tuple[Batch, int]] = []
    for batch, size in _frames(path):
        if batch.part == 1:
            call = []
        call.append((batch, size))
        if batch.part == batch.parts == len(call):
            yield from call


def _frames(path: Path) -> Batches:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                for frame in line.split(b"\x1e"):
                    if frame[:8] == _head(body := memoryview(frame)[8:-1]):
                        yield _decode(body), len(body)
                    elif frame.endswith(b"\n"):
                        raise ValueError("wrong checksum")
            except ValueError as error:
                raise StoreError(
                    f"Line {number} of {path} is damaged ({error}). Remove that line to go on without the "
                    "one write that it holds, or move the file away to go on without any of them."
                ) from None


def _sync(path: Path) -> None:
    with contextlib.suppress(OSError), open(path, "r+b") as file:
        os.fsync(file.fileno())


class Journal:
    def __init__(self, directory: Path, patience: float) -> None:
        self._path = directory / "journal"
        self._folding = directory / "journal.folding"
        self._folded = directory / "journal.folded"
        self._patience = patience
        self._threads = threading.Lock()
        self._processes = Lock(directory / "journal.lock")
        self._seen = (b"", 0)
        self._sessions: dict[str, Session] = {}
        self._timer: threading.Timer | None = None

    @property
    def size(self) -> int:
        """The bytes that waited to be folded when we last looked."""
        return max(0, self._seen[1] - _MARK)

    def sessions(self) -> dict[str, Session]:
        """Sessions known to be current. A write by anyone else replaces the whole dictionary."""
        with self._locked(), self._open():
            return self._sessions

    def append(self, records: Sequence[Record], deleted: str | None = None) -> None:
        frames: list[memoryview] = []
        sessions: list[Session] = []
        try:
            for body in map(_encode, _batches(records, deleted)):
                batch = _decode(body)  # A frame that can't be read back would block all that follow it.
                if any(abs(r.position) >> 63 for r in batch.entries + batch.changes):
                    raise ValueError("a position is out of range")
                frames.append(memoryview(b"".join((b"\x1e", _head(body), body, b"\n"))))
                sessions += batch.sessions
        except (TypeError, ValueError, RecursionError) as error:
            raise StoreError(f"This can't be stored: {error}.") from None
        with self._locked(), self._open() as file:
            mark, size = self._seen
            self._seen = mark, size + sum(map(len, frames))
            for frame in frames:
                while frame:
                    frame = frame[file.write(frame) :]
            if deleted is not None or len(self._sessions) > _REMEMBERED:
                self._sessions = {}
            self._sessions.update((session.id, session) for session in sessions)
        if self._timer is None:
            self._timer = threading.Timer(SYNC_SECONDS, self.sync)
            self._timer.daemon = True
            self._timer.start()

    def sync(self) -> None:
        """Have the system put what was appended on the disk."""
        timer, self._timer = self._timer, None
        if timer:
            timer.cancel()
            _sync(self._path)
            _sync(self._folding)

    def pending(self) -> Iterator[Batches]:
        """All that was written so far, file by file. A file counts as folded when the next is asked for.

        Only the holder of the lease may call this, or what follows.
        """
        if self._folding.exists():
            yield _read(self._folding)
            self._keep()
        with self._locked():
            self._open().close()
            if not self.size:
                return
            self._path.replace(self._folding)
            sessions = self._sessions
            self._open().close()
            self._sessions = sessions
        yield _read(self._folding)
        self._keep()

    def _keep(self) -> None:
        """Synced, since applying again only the earlier writes would undo the later ones."""
        if not self._folded.exists():
            _sync(self._folding)
            self._folding.replace(self._folded)
            return
        with self._folding.open("rb") as new, self._folded.open("ab") as kept:
            shutil.copyfileobj(new, kept)
        _sync(self._folded)
        self._folding.unlink()

    @property
    def folded_size(self) -> int:
        return self._folded.stat().st_size if self._folded.exists() else 0

    def folded(self) -> Batches:
        return _read(self._folded)

    def forget_folded(self) -> None:
        self._folded.unlink(missing_ok=True)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with self._threads:
            self._processes.take(time.monotonic() + self._patience)
            try:
                yield
            finally:
                self._processes.release()

    def _open(self) -> FileIO:
        file = FileIO(self._path, "a+", opener=lambda path, flags: os.open(path, flags, 0o600))
        try:
            if not file.tell():
                file.write(os.urandom(_MARK // 2).hex().encode())
            size = file.tell()
            file.seek(0)
            if (seen := (file.read(_MARK), size)) != self._seen:
                self._seen, self._sessions = seen, {}
        except OSError:
            file.close()
            raise
        return file
