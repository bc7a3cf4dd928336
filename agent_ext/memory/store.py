"""The store as the engine sees it."""

from __future__ import annotations

import asyncio
import atexit
import os
import shutil
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from ..errors import StoreError
from ..messages import Message, Stretch
from ..records import CachedStep, Change, Entry, Fact, Record, Session, Spending, Turn
from . import rows
from .database import FOLD_BYTES, Database
from .failures import Busy, unusable
from .journal import Journal
from .worker import Worker

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from .recall import Recall

T = TypeVar("T")
_Steps = dict[tuple[str, str], list[CachedStep]]

INDEX = "search.sqlite"
BULK = 5_000
"""So many records in small sessions count as a large one."""
_BULK_SECONDS = 120


class DuckStore:
    """Implements `Store`. Any number of these, in any number of processes, can share a directory."""

    def __init__(self, data_dir: Path, *, patience: float = 10.0) -> None:
        """`patience` is how many seconds a call waits for another process to let go."""
        self._directory = Path(data_dir).absolute()
        self._patience = patience
        self._open: _OpenStore | None = None
        self._looking = asyncio.Lock()
        self._lookup: tuple[set[int], asyncio.Task[_Steps]] | None = None
        self._unindexed = 0
        self._no_wiki: dict[str, object] = {}
        """Workspaces found to have none, each with the journal's `sessions` of that moment."""

    @cached_property
    def recall(self) -> Recall:
        from .recall import Recall

        return Recall(self._directory / INDEX, self._read, self._patience)

    async def write(self, *records: Record) -> None:
        if any(isinstance(record, Fact) for record in records):
            self._no_wiki = {}
        await self._call(lambda store: store.append(records))

    async def add(self, session: Session, pages: AsyncIterator[list[Record]], *, index: bool) -> None:
        """Write a new session of any size while others use the store. It appears once it is whole.

        With `index`, a large one is indexed here, rather than by the next search.
        """
        first: list[Record] = await anext(pages, [])
        second = await anext(pages, None)
        self._unindexed += len(first)
        if second is None and self._unindexed < BULK:
            await self.write(session, *first)
            return
        async with self._indexing():
            if await self.session(session.id):  # The same file was imported while we waited.
                return
            # Marks what follows as a vacuum's to remove, should this process die before the end.
            await self._erase(session.id)
            try:
                await self.write(*first)
                await self.write(*second or ())
                async for page in pages:
                    await self.write(*page)
                await self.write(session)
            except BaseException:
                with suppress(StoreError):
                    await self._erase(session.id)
                raise
            self._unindexed = 0
            if index:
                with suppress(StoreError):  # All is stored, and a search will try again.
                    await self.recall.follow()

    @asynccontextmanager
    async def _indexing(self) -> AsyncIterator[None]:
        async with self.recall.turn(_BULK_SECONDS) as ours:
            if not ours:
                raise Busy("Another import or vacuum is under way. Try again when it has ended.")
            yield

    async def _erase(self, session_id: str) -> None:
        await self._call(lambda store: store.append((), deleted=session_id))

    async def session(self, id: str) -> Session | None:
        known = await self._call(lambda store: store.journal.sessions())
        if id in known:
            return known[id]
        found = await self._read(lambda db: rows.session(db, id))
        return found and known.setdefault(id, found)

    async def sessions(
        self, *, workspace: str | None = None, name: str | None = None, search: str = "", limit: int = 200
    ) -> list[Session]:
        return await self._read(lambda db: rows.sessions(db, workspace, name, search, limit))

    async def branch(self, session_id: str, turn_id: str) -> list[tuple[Turn, list[Message]]]:
        return await self._read(lambda db: rows.branch(db, session_id, turn_id))

    async def turns(self, session_id: str) -> list[Turn]:
        return await self._read(lambda db: rows.turns(db, session_id))

    async def entries(self, session_id: str, turn_ids: list[str]) -> list[Entry]:
        return await self._read(lambda db: rows.entries(db, session_id, turn_ids))

    async def size(self, session_id: str) -> int:
        """About how many bytes its messages take as JSON."""
        return await self._read(lambda db: rows.size(db, session_id))

    async def stretch(self, id: str) -> Stretch | None:
        return await self._read(lambda db: rows.stretch(db, id))

    async def changes(self, turn_id: str) -> list[Change]:
        return await self._read(lambda db: rows.changes(db, turn_id))

    async def steps(
        self, workspace: str, *, key: str | None = None, after: str | None = None
    ) -> list[CachedStep]:
        if key is None:
            return await self._read(lambda db: rows.steps_after(db, rows.step_number(workspace, after or "")))
        # Lookups that are made together, as a map's are, share one query.
        if self._lookup is None:
            keys: set[int] = set()
            self._lookup = keys, asyncio.create_task(self._look_up(keys))
        self._lookup[0].add(rows.step_number(workspace, key))
        return (await asyncio.shield(self._lookup[1])).get((workspace, key), [])

    async def openings(self, workspace: str) -> Callable[[str], bool]:
        numbers = await self._read(lambda db: rows.keys_after(db, rows.step_number(workspace, "")))
        return lambda key: rows.step_number(workspace, key) in numbers

    async def _look_up(self, keys: set[int]) -> _Steps:
        found: _Steps = {}
        # Keys gather for as long as the query before this one takes.
        async with self._looking:
            self._lookup = None
            for cached in await self._read(lambda db: rows.steps(db, keys)):
                found.setdefault((cached.workspace, cached.step.key), []).append(cached)
        return found

    async def facts(self, workspace: str) -> list[Fact]:
        # Every new session asks, and should not wait for the database to open only to hear of nothing.
        empty, moment = self._no_wiki, await self._call(lambda store: store.journal.sessions())
        if empty.get(workspace) is moment:
            return []
        if not (found := await self._read(lambda db: rows.facts(db, workspace))):
            empty[workspace] = moment
        return found

    async def spending(self, session_id: str | None = None) -> list[Spending]:
        return await self._read(lambda db: rows.spending(db, session_id))

    async def delete_session(self, id: str) -> None:
        await self._erase(id)
        await self._read(lambda db: None)
        if (self._directory / INDEX).exists():
            with suppress(StoreError):  # A search or a vacuum catches up first, and reports it.
                await self.recall.catch_up()

    async def unused_since(self, time: float) -> list[str]:
        return await self._read(lambda db: rows.unused_since(db, time))

    async def workspaces(self) -> list[str]:
        return await self._read(rows.workspaces)

    async def reattach(self, moves: Mapping[str, str]) -> int:
        """Give each old workspace's records to the new, and count the sessions. It can be done again."""
        count = 0
        for old, new in moves.items():
            records = await self._read(partial(rows.of_workspace, old=old, new=new))
            await self.write(*records)
            count += sum(isinstance(record, Session) for record in records)
        return count

    @asynccontextmanager
    async def snapshot(self) -> AsyncIterator[Path]:
        """A copy of the database, which another process can read for as long as it likes."""
        folder = await self._on_reader(lambda _: tempfile.mkdtemp(prefix="snapshot-", dir=self._directory))
        try:
            copy = Path(folder, "copy.duckdb")
            await self._on_reader(lambda database: database.copy(copy))
            yield copy
        finally:
            await asyncio.shield(asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True))

    async def vacuum(self) -> tuple[int, int]:
        """Leave nothing of what was deleted in any file. Gives their bytes before and after."""

        def taken(database: Database) -> int:
            files = [self._directory / INDEX, *self._directory.glob("memory.duckdb*")]
            return sum(file.stat().st_size for file in files if file.exists())

        async with self._indexing():
            for id in await self._read(rows.written_after_deletion):
                await self._erase(id)
            await self.recall.follow()
            before = await self._on_reader(taken)
            await self._on_reader(Database.vacuum)
            await self.recall.vacuum()
        for leftover in self._directory.glob("snapshot-*/copy.duckdb"):
            await asyncio.to_thread(shutil.rmtree, leftover.parent, ignore_errors=True)
        return before, await self._on_reader(taken)

    async def close(self) -> None:
        """Finish what was begun and free the files. A later call opens them again."""
        store, self._open = self._open, None
        if store:
            await asyncio.shield(asyncio.to_thread(store.close))

    async def _read(self, query: Callable[[DuckDBPyConnection], T]) -> T:
        return await self._on_reader(lambda database: database.use(query))

    async def _on_reader(self, job: Callable[[Database], T]) -> T:
        # By way of the writer, so that a read sees every write that was called before it.
        return await self._outcome(
            await self._call(lambda store: store.reader.submit(lambda: job(store.database)))
        )

    async def _call(self, job: Callable[[_OpenStore], T]) -> T:
        if self._open and self._open.pid != os.getpid():
            raise StoreError("A store can't be used after a fork. Make a new one in this process.")
        store = self._open = self._open or _OpenStore(self._directory, self._patience)
        return await self._outcome(store.writer.submit(lambda: job(store)))

    async def _outcome(self, future: Future[T]) -> T:
        try:
            return await asyncio.wrap_future(future)
        except OSError as error:
            raise unusable(self._directory, error) from None


class _OpenStore:
    """Two threads, so that no write waits for a query, a checkpoint or the lease.

    The writer's thread makes each part when it is first needed.
    """

    def __init__(self, directory: Path, patience: float) -> None:
        self.pid = os.getpid()
        self._directory = directory
        self._patience = patience
        self.writer = Worker("agent-ext journal")
        atexit.register(self.close)

    @cached_property
    def journal(self) -> Journal:
        self._directory.mkdir(0o700, parents=True, exist_ok=True)
        # One that holds other things is not ours to close to others.
        if not any(self._directory.iterdir()):
            self._directory.chmod(self._directory.stat().st_mode & 0o700)
        return Journal(self._directory, self._patience)

    @cached_property
    def database(self) -> Database:
        return Database(self._directory, self.journal, self._patience)

    @cached_property
    def reader(self) -> Worker:
        return Worker("agent-ext database", self.database.chores)

    def append(self, records: Sequence[Record], deleted: str | None = None) -> None:
        # Acknowledge nothing that the database may never take, and don't outrun it.
        if not self.database.sound or self.journal.size > 8 * FOLD_BYTES:
            self.reader.submit(self.database.catch_up).result()
        self.database.used = time.monotonic()
        self.journal.append(records, deleted)
        self.reader.wake()

    def close(self) -> None:
        atexit.unregister(self.close)
        if self.pid != os.getpid():
            return
        self.writer.stop()
        if "reader" in vars(self):
            self.reader.stop()
            self.journal.sync()
            self.database.tidy()
            self.database.release()
