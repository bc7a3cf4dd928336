"""One prompt for each of many rows, each in a conversation of its own that is not kept."""

import asyncio
import dataclasses
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, cast

from msgspec.structs import replace

from .. import events
from ..api import MAX_MESSAGE, Prompt
from ..errors import BadRequest
from ..interfaces import Store
from ..messages import Message, Usage
from ..records import CachedStep, Entry, Record, Session, new_id
from .conversation import Conversation
from .core import Engine
from .host import Place
from .job import Job, Parts
from .runs import Run
from .turns import TurnRunner

SAME_FAILURES = 20
THROTTLED_TRIES = 5


class _Ledger:
    """Stores the rows that finish together in one write, with one entry for what each model cost."""

    def __init__(self, store: Store, session_id: str) -> None:
        self._store, self._session_id = store, session_id
        self._cached: list[CachedStep] = []
        self._spent: dict[str, Usage] = {}
        self._next: asyncio.Task[None] | None = None
        self._writing = asyncio.Lock()

    def spend(self, model: str, usage: Usage) -> None:
        self._spent[model] = self._spent.get(model, Usage()) + usage

    async def keep(self, cached: list[CachedStep]) -> None:
        self._cached += cached
        if self._cached or self._spent:
            self._next = self._next or asyncio.create_task(self._write())
            await asyncio.shield(self._next)

    async def _write(self) -> None:
        async with self._writing:
            cached, spent, self._cached, self._spent, self._next = self._cached, self._spent, [], {}, None
            said = (Message("assistant", "", model=model, usage=usage) for model, usage in spent.items())
            await self._store.write(*cached, *(Entry(self._session_id, new_id(), 1, one) for one in said))


class _RowStore:
    """Of a row, only the cached replies and their usage are stored."""

    def __init__(self, store: Store, ledger: _Ledger, is_cached: Callable[[str], bool]) -> None:
        self._store, self._ledger, self._is_cached = store, ledger, is_cached
        self._begun = False

    async def steps(
        self, workspace: str, *, key: str | None = None, after: str | None = None
    ) -> list[CachedStep]:
        """A query must first take in the rows just written, so one for each new row would treble its cost."""
        opening, self._begun = not self._begun, True
        if opening and key and not self._is_cached(key):
            return []
        return await self._store.steps(workspace, key=key, after=after)

    async def write(self, *records: Record) -> None:
        for record in records:
            if isinstance(record, Entry) and record.message.usage:
                self._ledger.spend(record.message.model, record.message.usage)
        if not any(isinstance(record, Entry) for record in records):
            await self._ledger.keep([record for record in records if isinstance(record, CachedStep)])


class _RowRun(Run):
    """Nobody follows it, so it keeps no events."""

    throttled = acted = False
    on_throttle: Callable[[], None]

    def emit(self, event: events.Event) -> None:
        self.observer.see(event)
        if type(event) is events.ToolExecutionStart:
            self.acted = True
        elif type(event) is events.Notice and "answered 429" in event.text:
            self.throttled = True
            self.on_throttle()


@dataclass
class Tally:
    """What has been spent, and whether that ends the work."""

    dollars: float | None = None
    tokens: int | None = None
    usage: Usage = field(default_factory=Usage)
    stopped: str = ""
    _streak: tuple[str, int] = ("", 0)

    def add(self, end: events.AgentEnd) -> None:
        self.usage += end.usage
        self._streak = end.error, self._streak[1] + 1 if end.error and end.error == self._streak[0] else 1
        if self.dollars is not None and end.usage.total_tokens and end.usage.cost is None:
            self.stopped = "The model's price is unknown. Set its `price`, or use `max_tokens` for `budget`."
        elif self.dollars is not None and (self.usage.cost or 0) >= self.dollars:
            self.stopped = f"The budget of ${self.dollars:g} is spent."
        elif self.tokens is not None and self.usage.total_tokens >= self.tokens:
            self.stopped = f"The budget of {self.tokens:,} tokens is spent."
        elif self._streak[1] >= SAME_FAILURES and not end.usage.total_tokens:
            self.stopped = f"{SAME_FAILURES} rows in a row failed alike: {end.error}"


class Batch:
    def __init__(
        self,
        engine: Engine,
        session: Session,
        prompt: Prompt,
        parts: Parts,
        concurrency: int,
        state: dict[str, Any],
    ) -> None:
        self._engine, self._session, self._prompt, self._parts = engine, session, prompt, parts
        self._most = concurrency
        self._width = float(concurrency)
        self._calm_at = 0.0
        self._grants: set[str] = set()
        self._state = state

    async def run(
        self, rows: Iterable[tuple[int, str]], tally: Tally, done: Callable[[int, events.AgentEnd], None]
    ) -> None:
        """Rows are drawn only as they are needed. Those that `tally` stops are never `done`."""
        self._setup, self._store = self._engine.setup, self._engine.store
        if self._setup.settings.privacy or self._parts.private:
            raise BadRequest("`map` sends each row to the model, which privacy mode forbids.")
        self._ledger = _Ledger(self._store, self._session.id)
        self._is_cached = await self._store.openings(self._session.workspace)
        running: set[asyncio.Task[None]] = set()

        async def one(index: int, row: str) -> None:
            end = await self._row(row)
            tally.add(end)
            done(index, end)

        async def drain(room: Callable[[], float]) -> None:
            while running and len(running) >= room():
                finished, _ = await asyncio.wait(running, return_when="FIRST_COMPLETED")
                running.difference_update(finished)
                for task in finished:
                    task.result()

        # Under a budget, one row goes first and shows what a row costs.
        budgeted = tally.dollars is not None or tally.tokens is not None
        try:
            for index, row in rows:
                await drain(lambda: 1 if budgeted and not tally.usage.total_tokens else int(self._width))
                if tally.stopped:
                    break
                running.add(asyncio.create_task(one(index, row)))
            await drain(lambda: 0)
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)

    def _throttled(self) -> None:
        """Halve at once and widen slowly, as TCP does. Refusals that come together count as one."""
        if time.monotonic() > self._calm_at:
            self._width, self._calm_at = max(1.0, self._width / 2), time.monotonic() + 0.5

    async def _row(self, row: str) -> events.AgentEnd:
        if len(row) > MAX_MESSAGE:
            return events.AgentEnd(
                "failed", "", Usage(), f"The row has more than {MAX_MESSAGE:,} characters."
            )
        parts, spent = dataclasses.replace(self._parts, row=row), Usage()
        for _ in range(THROTTLED_TRIES):
            conversation = Conversation(
                self._session, cast(Store, _RowStore(self._store, self._ledger, self._is_cached))
            )
            conversation.grants, conversation.state = self._grants, self._state
            job = Job(self._setup, self._engine.host, conversation, self._prompt, Place(), parts)
            job.run = run = _RowRun(self._session.id)
            run.on_throttle = self._throttled
            try:
                await (await TurnRunner(job).start()).result()
            finally:
                await conversation.close()
            assert run.end
            spent += run.end.usage
            if not run.throttled:
                self._width = min(self._most, self._width + 1 / self._width)
            if run.end.status == "done" or not run.throttled or run.acted:
                break
        assert run.end
        return replace(run.end, usage=spent)
