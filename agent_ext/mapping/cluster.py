"""Spreads rows over an executor. Workers store nothing: they hand their replies back to be cached."""

import os
import queue
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Protocol

import msgspec
from msgspec.structs import replace

from ..api import Prompt
from ..client import local
from ..engine.batch import Batch, Tally
from ..engine.job import Parts
from ..events import AgentEnd
from ..records import CachedStep, Entry, Record, Session, new_id

WIDTH = 4
"""Rows in flight in one task."""
CHUNK = 16


class Executor(Protocol):
    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Any: ...


class _Returned(msgspec.Struct):
    ends: list[tuple[int, AgentEnd]] = []
    entries: list[Entry] = []
    cached: list[CachedStep] = []

    async def write(self, *records: Record) -> None:
        self.entries += [record for record in records if isinstance(record, Entry)]
        self.cached += [record for record in records if isinstance(record, CachedStep)]


@dataclass(frozen=True)
class Work:
    """All that a worker needs. The model's settings and key are the worker's own."""

    session: Session
    prompt: Prompt
    parts: Parts
    concurrency: int
    """Over all tasks."""

    def __call__(self, rows: Sequence[tuple[int, str]], nonce: str) -> bytes:
        """`nonce` keeps Dask from answering with the result of an earlier task."""
        return local.shared().submit(self._run(rows)).result()

    async def _run(self, rows: Sequence[tuple[int, str]]) -> bytes:
        returned, session = _Returned(), self.session
        if not (self.prompt.tools or os.path.isdir(session.workspace)):
            session = replace(session, workspace=tempfile.gettempdir())
        engine, width = local.shared().engine, min(WIDTH, self.concurrency)
        batch = Batch(engine, session, self.prompt, self.parts, width, hand_back=returned.write)
        await batch.run(rows, Tally(), lambda index, end: returned.ends.append((index, end)))
        return msgspec.json.encode(returned)

    def spread(
        self,
        client: local.LocalClient,
        executor: Executor,
        rows: Iterator[tuple[int, str]],
        tally: Tally,
        done: Callable[[int, AgentEnd], None],
        tick: Callable[[], None],
    ) -> None:
        async def keep(returned: _Returned) -> None:
            cached = [replace(step, workspace=self.session.workspace) for step in returned.cached]
            await client.engine.store.write(*returned.entries, *cached)

        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        running: list[Any] = []
        failure: Exception | None = None
        try:
            while True:
                room = 0 if tally.stopped or failure else max(1, self.concurrency // WIDTH)
                while len(running) < room and (chunk := list(islice(rows, CHUNK))):
                    running.append(executor.submit(self, chunk, new_id()))
                    running[-1].add_done_callback(finished.put)
                if not running:
                    break
                running.remove(future := finished.get())
                try:
                    returned = msgspec.json.decode(future.result(), type=_Returned)
                except Exception as error:
                    # What the other tasks have paid for is still worth caching.
                    failure = failure or error
                    continue
                client.submit(keep(returned)).result()
                for index, end in returned.ends:
                    tally.add(end)
                    done(index, end)
                tick()
        finally:
            for future in running:
                future.cancel()
        if failure:
            raise failure
