"""Finding messages again. The index is brought up to date when it is asked, and never by a turn."""

from __future__ import annotations

import asyncio
import sqlite3
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from ..api import Found, Hit, MemoryQuery
from ..errors import AgentError, ConfigError
from ..interfaces import Embedder
from . import feed, index, vectors
from .failures import unusable
from .locks import Lock
from .search import Bounds, Search

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

T = TypeVar("T")

MEANING_SECONDS = 20.0
"""How long a search waits for vectors."""
TURN_SECONDS = 2.0
"""How long it waits for whoever else is indexing."""
_BEHIND = "Many messages are being indexed, so the latest may be missing. Search again in a while."
_LEAD_IN = 150


class Recall:
    def __init__(
        self,
        path: Path,
        read: Callable[[Callable[[DuckDBPyConnection], Any]], Awaitable[Any]],
        patience: float,
    ) -> None:
        self.path, self._read, self._patience = path, read, patience
        self._codes = vectors.Codes()
        self._embedding = asyncio.Lock()

    async def _use(self, job: Callable[..., T], *arguments: Any) -> T:
        def use() -> T:
            with index.opened(self.path, self._patience) as db:
                return job(db, *arguments)

        return await asyncio.to_thread(use)

    @asynccontextmanager
    async def turn(self, seconds: float) -> AsyncIterator[bool]:
        """One at a time, in any process, brings the index up to date. False if the turn hasn't come."""
        if not self.path.exists():
            await self._read(lambda db: None)  # The store makes the directory.
        lock, deadline = Lock(self.path.with_suffix(".lock")), time.monotonic() + seconds
        try:
            while not lock.take_if_free() and time.monotonic() < deadline:
                await asyncio.sleep(0.01)
        except OSError as error:
            raise unusable(self.path, error) from None
        try:
            yield lock.held
        finally:
            lock.release()

    async def follow(self) -> None:
        """In slices, between which others can use the database."""
        while news := await self._read(partial(feed.after, start=await self._use(index.mark))):
            await self._use(index.apply, news)
            # A run that keeps writing would otherwise be chased, and slowed, for as long as it lasts.
            if news.last and await self._use(index.mark) == news.end:
                return

    async def catch_up(self) -> bool:
        """False if someone else has been at it for long, as after an import."""
        async with self.turn(TURN_SECONDS) as ours:
            if ours:
                await self.follow()
            return ours

    async def vacuum(self) -> None:
        await self._use(index.vacuum)

    async def embed(
        self, embedder: Embedder, workspace: str | None = None, while_: Callable[[], bool] = lambda: True
    ) -> None:
        """Make the vectors that are missing, or are another model's."""
        tag = workspace and index.tag(workspace)
        while while_():
            async with self._embedding:
                batch = await self._use(vectors.next_batch, embedder.name, tag)
                if not batch:
                    return
                made = await embedder.embed(await self._texts(batch, embedder.local))
                await self._use(vectors.put, embedder.name, batch, made)

    async def _texts(self, batch: dict[int, int], lead_in: bool) -> list[str]:
        """A reply means more after the end of what it answers, which is added where tokens cost nothing."""
        before = await self._use(vectors.before, batch) if lead_in else {}
        entries = await self._read(
            partial(feed.entries, numbers={*batch.values(), *before.values()}, whole=False)
        )
        texts = {number: feed.searchable(entry.message) for number, entry in entries.items()}
        return [
            f"{texts.get(before.get(id, 0), '')[-_LEAD_IN:]}\n{texts.get(number, '')}".strip()
            for id, number in batch.items()
        ]

    async def search(self, query: MemoryQuery, bounds: Bounds, embedder: Embedder | None = None) -> Found:
        if query.by == "meaning" and not embedder:
            raise ConfigError(
                "Search by meaning needs the setting `memory.embeddings`; in privacy mode, a local model. "
                "Search by keyword instead."
            )
        behind = not await self.catch_up()
        vector: vectors.Vector = ()
        notice, ranked = "", query.by != "recency" and bool(query.q.strip())
        if embedder and ranked and query.by != "keyword":
            text = await self._use(lambda db: Search(db, query, bounds).distinctive())
            vector, notice = await self._meaning(replace(query, q=text), bounds.workspace, embedder)

        def search(db: sqlite3.Connection) -> dict[int, float]:
            db.execute("BEGIN")
            if not ranked:
                return Search(db, query, bounds).latest()
            model, codes = embedder.name if embedder else "", vectors.Codes()
            if vector:
                codes = self._codes = self._codes.current(db, model, index.tag(bounds.workspace))
            return Search(db, query, bounds).best(model, vector, codes)

        scores = await self._use(search)
        entries = await self._read(partial(feed.entries, numbers=scores, whole=True))
        hits = [
            Hit(e.session_id, m.content, score, e.turn_id, m.role, e.created, m.name, feed.calls(m))
            for number, score in scores.items()
            if (e := entries.get(number)) and (m := e.message)
        ]
        return Found(hits, f"{_BEHIND * behind} {notice}".strip())

    async def _meaning(
        self, query: MemoryQuery, workspace: str, embedder: Embedder
    ) -> tuple[vectors.Vector, str]:
        """The query's vector, and what the search will miss."""
        vector: vectors.Vector = ()
        waiting, why = partial(self._use, vectors.waiting, embedder.name, index.tag(workspace)), ""
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(MEANING_SECONDS):
                    (vector,) = await embedder.embed([query.q])
                    if not await waiting():
                        return vector, ""
                    await self.embed(embedder, workspace)
        except AgentError as error:
            if query.by == "meaning" and not vector:
                raise
            why = f" {error}"
        if not vector:
            return (), f"Nothing was searched by meaning.{why or f' {embedder.name} is not ready yet.'}"
        left = await waiting()
        return vector, f"Messages that can't be found by meaning yet: {left:,}.{why}" if left else ""
