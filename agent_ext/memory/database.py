"""The DuckDB file: opened under the lease, brought up to date from the journal, and let go again."""

from __future__ import annotations

import contextlib
import logging
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ..errors import StoreError
from . import schema
from .failures import Busy, unusable
from .folding import fold
from .journal import Batches, Journal
from .locks import Lease

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

T = TypeVar("T")
log = logging.getLogger(__name__)

IDLE_SECONDS = 2.0
OPEN_SECONDS = 30.0
"""A busy server is never idle, and only closing the file makes DuckDB forget what it has read."""
FOLD_BYTES = 1 << 20
_CHECKPOINT_BYTES = 4 << 20
_SMALLEST_RECORD = 40
"""In bytes of the journal."""
_TIDY_PATIENCE = 0.5
_TURN_SECONDS = 0.05
"""How long the lease is kept although it is wanted, and how often we look whether it is."""

_Settings = dict[str, str | bool | int | float | list[str]]
# DuckDB keeps all that it has read until it meets this limit. Work that needs more is redone without it.
_FRUGAL: _Settings = {"memory_limit": "32MB"}
_OUT_OF_MEMORY = ("Out of Memory", "could not allocate", "failed to allocate", "failed to pin")
# A checkpoint rewrites whole row groups, so small ones keep it short.
_LAYOUT = "ROW_GROUP_SIZE 8192, BLOCK_SIZE 16384"
CONFIG: _Settings = {
    "threads": 1,
    "async_threads": 0,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "storage_compatibility_version": "v1.5.0",
    "temp_directory": "",
}


class Database:
    """One thread makes all calls."""

    def __init__(self, directory: Path, journal: Journal, patience: float) -> None:
        self.path = directory / "memory.duckdb"
        self._patience = patience
        self.sound = False
        """Whether all went well when we last had the file."""
        self.used = time.monotonic()
        self._wal = directory / "memory.duckdb.wal"
        self._draft = directory / "memory.draft"
        self._journal = journal
        self._lease = Lease(directory)
        self._db: DuckDBPyConnection | None = None
        self._opened = self._kept_until = self._retry_at = 0.0

    def use(self, query: Callable[[DuckDBPyConnection], T], patience: float | None = None) -> T:
        """Run a query that sees everything acknowledged so far, by any process."""
        import duckdb

        deadline = time.monotonic() + (patience or self._patience)
        try:
            try:
                result = query(self._current(deadline, _FRUGAL))
            except duckdb.Error as error:
                if not any(sign in str(error) for sign in _OUT_OF_MEMORY):
                    raise
                self._close()
                result = query(self._current(deadline, {}))
        except Exception as error:
            self.sound &= isinstance(error, Busy)
            self.release()
            if not isinstance(error, duckdb.Error | ValueError):
                raise
            raise unusable(self.path, error, self._advice(error)) from None
        self.sound, self.used = True, time.monotonic()
        return result

    def _advice(self, error: Exception) -> str:
        if "replaying WAL" in str(error) and "Failed to commit" not in str(error):
            return f"Move the damaged {self._wal.name} away: the journal has all that it held."
        return (
            "If the file is damaged, restore the whole directory from a backup, or move the file and any "
            ".wal beside it away to start afresh."
        )

    def _current(self, deadline: float, limits: _Settings) -> DuckDBPyConnection:
        db = self._db or self._open(deadline, limits)
        for batches in self._journal.pending():
            self._fold(db, batches)
        if self._journal.folded_size > _CHECKPOINT_BYTES:
            self._checkpoint(db)
        return db

    def _fold(self, db: DuckDBPyConnection, batches: Batches) -> None:
        try:
            fold(db, batches)
        finally:
            with contextlib.suppress(FileNotFoundError):
                self._wal.chmod(0o600)

    def _checkpoint(self, db: DuckDBPyConnection) -> None:
        db.execute("CHECKPOINT")
        self._journal.forget_folded()

    def catch_up(self, patience: float | None = None) -> None:
        self.use(lambda db: None, patience)

    def copy(self, target: Path) -> None:
        self.use(self._checkpoint)
        self._close()  # Opening the file beside DuckDB would drop its lock. The lease stays ours.
        try:
            shutil.copyfile(self.path, target)
        finally:
            self.release()

    def vacuum(self) -> None:
        """Deleted rows stay in the file, so the others move to a new one."""

        def rewrite(db: DuckDBPyConnection) -> None:
            db.execute("DELETE FROM stretches WHERE id NOT IN (SELECT stretch_id FROM messages)")
            self._checkpoint(db)
            self._discard_draft()
            attach(db, self._draft, "draft")
            self._draft.chmod(0o600)
            db.execute("COPY FROM DATABASE store TO draft; CHECKPOINT draft; DETACH draft")

        try:
            self.use(rewrite)
            self._close()
            self._draft.replace(self.path)
        finally:
            self.release()

    def _discard_draft(self) -> None:
        for leftover in (self._draft, self._draft.with_suffix(".draft.wal")):
            with contextlib.suppress(OSError):
                leftover.unlink()

    def tidy(self) -> None:
        """Catch up when nobody waits for it. After a failure the next call tries again, and reports it."""
        try:
            if self.sound and self._journal.size:
                self.catch_up(min(self._patience, _TIDY_PATIENCE))
        except Busy:
            self._retry_at = time.monotonic() + IDLE_SECONDS
        except Exception as error:
            log.warning("%s", error)

    def chores(self) -> float | None:
        idle = time.monotonic() - self.used > IDLE_SECONDS
        if (idle or self._journal.size > FOLD_BYTES) and time.monotonic() > self._retry_at:
            self.tidy()
        if self._db and time.monotonic() > self._kept_until:
            self._kept_until = time.monotonic() + _TURN_SECONDS
            if idle or time.monotonic() - self._opened > OPEN_SECONDS or self._lease.wanted():
                self.release()
        return _TURN_SECONDS if self._db or (self.sound and self._journal.size) else None

    def release(self) -> None:
        """A file that has failed is not written to. Without the checkpoint, the next holder folds again."""
        with contextlib.suppress(Exception):
            if self._db and self.sound:
                self._checkpoint(self._db)
        self._close()
        if self._lease.held:
            self._discard_draft()  # It may be what has filled the disk.
            self._lease.release()

    def _close(self) -> None:
        db, self._db = self._db, None
        with contextlib.suppress(Exception):  # Whatever state it is in, the journal has what it lacks.
            if db:
                db.close()

    def _open(self, deadline: float, limits: _Settings) -> DuckDBPyConnection:
        import duckdb

        if self.path.parent.exists() and not os.access(self.path.parent, os.W_OK):
            raise PermissionError("the directory is read-only")
        self._lease.take(deadline)
        if not self.path.exists():
            self._create()
        while not self._db:
            try:
                self._db = _connect(self.path, limits)
            except duckdb.Error as error:
                if not any(sign in str(error) for sign in ("set lock", "already open", "handle conflict")):
                    raise
                if time.monotonic() > deadline:
                    raise Busy(
                        f"Another program has {self.path} open. Close it there, and try again. ({error})"
                    ) from None
                time.sleep(_TURN_SECONDS)
        schema.migrate(self._db, self.path)
        if size := self._journal.folded_size:
            # Had DuckDB's log been lost, numbers that the index knows would be given to other messages.
            self._db.execute(f"SELECT max(nextval('numbers')) FROM range({size // _SMALLEST_RECORD})")
            self._fold(self._db, self._journal.folded())
        self._opened = time.monotonic()
        self._kept_until = self._opened + _TURN_SECONDS
        return self._db

    def _create(self) -> None:
        """Under another name, since a file left half made would pass for a damaged one."""
        if self._wal.exists():
            raise StoreError(f"{self._wal} is there without {self.path}. Put that back, or move both away.")
        self._discard_draft()
        with _connect(self._draft, {}) as db:
            self._draft.chmod(0o600)
            schema.create(db)
            schema.migrate(db, self.path)
            db.execute("CHECKPOINT")
        self._draft.replace(self.path)


def _connect(path: Path, limits: _Settings) -> DuckDBPyConnection:
    import duckdb

    db = duckdb.connect(config=CONFIG | limits)
    try:
        db.execute("PRAGMA disable_checkpoint_on_shutdown")
        attach(db, path, "store")
        db.execute("USE store")
    except BaseException:
        db.close()
        raise
    return db


def attach(db: DuckDBPyConnection, path: Path, name: str, options: str = _LAYOUT) -> None:
    quoted = str(path).replace("'", "''")
    db.execute(f"ATTACH '{quoted}' AS {name} (TYPE duckdb, {options})")
