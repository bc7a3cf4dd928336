"""Work on the memory that waits until no run does: retention, the index and vectors."""

from __future__ import annotations

import asyncio
import logging
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from ..errors import AgentError, NotFound, StoreError
from ..memory import DuckStore

if TYPE_CHECKING:
    from .core import Engine

QUIET_SECONDS = 1.0
log = logging.getLogger(__name__)


class Upkeep:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._task: asyncio.Task[None] | None = None
        self._due = 0.0
        self._problem = ""

    def soon(self) -> None:
        self._due = time.monotonic() + QUIET_SECONDS
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._work())

    async def _work(self) -> None:
        while self._due:
            while time.monotonic() < self._due or not all(run.end for run in self._engine.runs):
                await asyncio.sleep(QUIET_SECONDS)
            self._due = 0
            try:
                if isinstance(store := self._engine.store, DuckStore):
                    await self.expire(store)
                    await store.recall.catch_up()
                    if embedder := self._engine.setup.embedder:
                        await store.recall.embed(embedder, while_=lambda: not self._due)
            except StoreError as error:  # Whoever next needs the store is told.
                log.info("The memory's upkeep failed: %s", error)
            except AgentError as error:
                if str(error) != self._problem:
                    self._problem = str(error)
                    log.warning("The memory's upkeep failed: %s", error)

    async def expire(self, store: DuckStore) -> int:
        """Delete the sessions that have outlived `memory.retention_days`, and count them."""
        if not (days := self._engine.setup.settings.memory.retention_days):
            return 0
        deleted, oldest = 0, time.time() - days * 86400
        for id in await store.unused_since(oldest):
            with suppress(NotFound):
                # It may have been taken up again while others were deleted.
                if (session := await store.session(id)) and session.updated < oldest:
                    await asyncio.shield(self._engine.delete_session(id))
                    deleted += 1
        return deleted

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
