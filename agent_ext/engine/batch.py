"""One prompt for each of many rows, each in a conversation of its own that is not kept."""

import asyncio
import dataclasses
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from msgspec.structs import replace

from .. import events
from ..api import MAX_MESSAGE, Prompt
from ..errors import BadRequest
from ..interfaces import Store
from ..messages import Message, Usage
from ..records import CachedStep, Entry, Record, Session, new_id
from .conversation import Conversation
from .core import Engine
from .guide import Guide
from .host import Place
from .job import Job, Parts
from .runs import Run
from .turns import TurnRunner

SAME_FAILURES = 20
THROTTLED_TRIES = 5
GATHERING_TURNS = 16
Write = Callable[..., Awaitable[None]]


class _Ledger:
    """Stores the rows that finish together in one write, with one entry for what each model cost."""

    def __init__(self, write: Write, session_id: str) -> None:
        self._store, self._session_id = write, session_id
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
        # Rows that are about to finish get to share the write. A timer would leave the loop idle.
        for _ in range(GATHERING_TURNS):
            await asyncio.sleep(0)
        async with self._writing:
            cached, spent, self._cached, self._spent, self._next = self._cached, self._spent, [], {}, None
            said = (Message("assistant", "", model=model, usage=usage) for model, usage in spent.items())
            await self._store(*cached, *(Entry(self._session_id, new_id(), 1, one) for one in said))


@dataclass
class _RowStore:
    """The store as one row sees it: of what it writes, only cached replies and their usage are kept."""

    store: Store
    ledger: _Ledger
    is_cached: Callable[[str], bool]
    _is_known: bool = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self.store, name)

    async def steps(
        self, workspace: str, *, key: str | None = None, after: str | None = None
    ) -> list[CachedStep]:
        """A query must first take in the rows just written, so one for each new row would treble its cost."""
        self._is_known = self._is_known or not key or self.is_cached(key)
        return await self.store.steps(workspace, key=key, after=after) if self._is_known else []

    async def write(self, *records: Record) -> None:
        for record in records:
            if isinstance(record, Entry) and record.message.usage:
                self.ledger.spend(record.message.model, record.message.usage)
        if not any(isinstance(record, Entry) for record in records):
            await self.ledger.keep([record for record in records if isinstance(record, CachedStep)])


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


class _RowRunner(TurnRunner):
    """The instructions are read once, and are then the same for every row."""

    def __init__(self, job: Job, guide: Guide | None) -> None:
        super().__init__(job)
        self._known = guide

    async def _guide(self) -> Guide:
        return dataclasses.replace(self._known, job=self.job) if self._known else await super()._guide()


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


@dataclass
class Batch:
    engine: Engine
    session: Session
    prompt: Prompt
    parts: Parts
    concurrency: int
    state: dict[str, Any] = field(default_factory=dict)
    hand_back: Write | None = None
    """Takes the records in place of the store, which is then not read either."""

    def __post_init__(self) -> None:
        self._width, self._calm_at = float(self.concurrency), 0.0
        self._answered = 0
        self._grants: set[str] = set()
        self._guide: Guide | None = None

    async def run(
        self, rows: Iterable[tuple[int, str]], tally: Tally, done: Callable[[int, events.AgentEnd], None]
    ) -> None:
        """Rows are drawn only as they are needed. Those that `tally` stops are never `done`."""
        self._setup, store = await self.engine.ready(), self.engine.store
        if self._setup.settings.privacy or self.parts.private:
            raise BadRequest("`map` sends each row to the model, which privacy mode forbids.")
        is_cached = (lambda key: False) if self.hand_back else await store.openings(self.session.workspace)
        ledger = _Ledger(self.hand_back or store.write, self.session.id)
        self._row_store = partial(_RowStore, store, ledger, is_cached)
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
            error = f"The row has more than {MAX_MESSAGE:,} characters."
            return events.AgentEnd("failed", "", Usage(), error)
        parts, spent = dataclasses.replace(self.parts, row=row), Usage()
        vain = 0
        while vain < THROTTLED_TRIES:
            answered = self._answered
            conversation = Conversation(self.session, self._row_store())
            conversation.grants, conversation.state = self._grants, self.state
            job = Job(self._setup, self.engine.host, conversation, self.prompt, Place(), parts)
            job.run = run = _RowRun(self.session.id)
            run.on_throttle, runner = self._throttled, _RowRunner(job, self._guide)
            try:
                await (await runner.start()).result()
            finally:
                await conversation.close()
            assert run.end
            self._guide, spent = runner.guide, spent + run.end.usage
            end = replace(run.end, usage=spent)
            if not run.throttled:
                self._width = min(self.concurrency, self._width + 1 / self._width)
            self._answered += end.status == "done"
            if end.status == "done" or not run.throttled or run.acted:
                break
            # While other rows get through, this one has only been unlucky.
            vain = vain + 1 if answered == self._answered else 0
            await asyncio.sleep(self._calm_at - time.monotonic())
        return end
