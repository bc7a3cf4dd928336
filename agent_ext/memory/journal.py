"""Writes are acknowledged from an append-only file, as a DuckDB commit costs many times more.

Every process appends to `journal`. Whoever holds the database renames it to `journal.folding`, applies
that, and removes it. Applying it twice does no harm, so a crash at any point loses nothing.

The file is a random mark and then frames: RS, eight digits of CRC-32, JSON, LF. A frame with no LF was
cut short and never acknowledged.
"""

import contextlib
import json
import os
import threading
import time
import zlib
from collections.abc import Iterator, Sequence
from io import FileIO
from pathlib import Path

import msgspec

from ..errors import StoreError
from ..messages import Stretch
from ..records import CachedStep, Change, Entry, Fact, Record, Session, Turn
from .locks import Lock

SYNC_SECONDS = 1.0
_MARK = 16
_REMEMBERED = 1000


class Batch(msgspec.Struct, frozen=True, omit_defaults=True):
    """One call that changes the store."""

    time: float
    sessions: tuple[Session, ...] = ()
    turns: tuple[Turn, ...] = ()
    entries: tuple[Entry, ...] = ()
    stretches: tuple[Stretch, ...] = ()
    changes: tuple[Change, ...] = ()
    steps: tuple[CachedStep, ...] = ()
    deleted: str | None = None
    facts: tuple[Fact, ...] = ()

    @classmethod
    def of(cls, records: Sequence[Record]) -> "Batch":
        return cls(
            time.time(),
            tuple(r for r in records if isinstance(r, Session)),
            tuple(r for r in records if isinstance(r, Turn)),
            tuple(r for r in records if isinstance(r, Entry)),
            tuple(r for r in records if isinstance(r, Stretch)),
            tuple(r for r in records if isinstance(r, Change)),
            tuple(r for r in records if isinstance(r, CachedStep)),
            facts=tuple(r for r in records if isinstance(r, Fact)),
        )


_decode = msgspec.json.Decoder(Batch).decode


def _encode(batch: Batch) -> bytes:
    try:
        return msgspec.json.encode(batch)
    except UnicodeEncodeError:  # A lone surrogate.
        return json.dumps(msgspec.to_builtins(batch), ensure_ascii=False).encode(errors="replace")


def _head(body: bytes) -> bytes:
    return b"%08x" % zlib.crc32(body)


class Journal:
    def __init__(self, directory: Path, patience: float) -> None:
        self._path = directory / "journal"
        self._folding = directory / "journal.folding"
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

    def append(self, batch: Batch) -> None:
        try:
            body = _encode(batch)
            batch = _decode(body)  # A frame that can't be read back would block all that follow it.
            if any(abs(r.position) >> 63 for r in batch.entries + batch.changes):
                raise ValueError("a position is out of range")
        except (TypeError, ValueError, RecursionError) as error:
            raise StoreError(f"This can't be stored: {error}.") from None
        frame = memoryview(b"".join((b"\x1e", _head(body), body, b"\n")))
        with self._locked(), self._open() as file:
            mark, size = self._seen
            self._seen = mark, size + len(frame)
            while frame:
                frame = frame[file.write(frame) :]
            if batch.deleted is not None or len(self._sessions) > _REMEMBERED:
                self._sessions = {}
            self._sessions.update((session.id, session) for session in batch.sessions)
        if self._timer is None:
            self._timer = threading.Timer(SYNC_SECONDS, self.sync)
            self._timer.daemon = True
            self._timer.start()

    def sync(self) -> None:
        """Have the system put what was appended on the disk."""
        timer, self._timer = self._timer, None
        if timer:
            timer.cancel()
            for path in (self._path, self._folding):
                with contextlib.suppress(OSError), open(path, "r+b") as file:
                    os.fsync(file.fileno())

    def pending(self) -> Iterator[Iterator[tuple[Batch, int]]]:
        """All that was written so far, file by file. A file is removed when the next is asked for.

        Only the holder of the lease may call this.
        """
        if self._folding.exists():
            yield self._read()
            self._folding.unlink()
        with self._locked():
            self._open().close()
            if not self.size:
                return
            self._path.replace(self._folding)
            sessions = self._sessions
            self._open().close()
            self._sessions = sessions
        yield self._read()
        self._folding.unlink()

    def _read(self) -> Iterator[tuple[Batch, int]]:
        with self._folding.open("rb") as file:
            for number, line in enumerate(file, 1):
                start = line.rfind(b"\x1e") + 1
                if not line.endswith(b"\n"):
                    return
                try:
                    body = line[start + 8 : -1]
                    if line[start : start + 8] != _head(body):
                        raise ValueError("wrong checksum")
                    yield _decode(body), len(body)
                except ValueError as error:
                    raise StoreError(
                        f"Line {number} of {self._folding} is damaged ({error}). "
                        "Remove that line to go on without the one write that it holds."
                    ) from None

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
