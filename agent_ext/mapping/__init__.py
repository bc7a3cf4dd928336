"""`Agent.map`: one prompt over every row of a table."""

import concurrent.futures
import time
import warnings
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from .. import schemas
from ..api import NewSession, Prompt
from ..client.local import LocalClient
from ..engine.batch import Batch, Tally
from ..engine.job import Parts
from ..errors import BadRequest, RowError, RunFailed
from ..events import AgentEnd
from ..messages import Message
from ..records import Session, Turn, new_id
from . import cluster
from .progress import Progress
from .tables import Table

MAX_CONCURRENCY = 1000
CACHED_WIDTH = 128
_PENDING: Any = object()


@dataclass
class Mapping:
    client: LocalClient
    table: Table
    prompt: Prompt
    parts: Parts
    concurrency: int
    tally: Tally
    state: dict[str, Any]
    outputs: list[Any] = field(default_factory=list)
    done: int = 0
    failed: int = 0
    replayed: int = 0

    def run(self, workspace: str, executor: cluster.Executor | None, show: bool) -> Any:
        if not 1 <= self.concurrency <= MAX_CONCURRENCY:
            raise BadRequest(f"`concurrency` must be between 1 and {MAX_CONCURRENCY}.")
        self.outputs, self._began = [_PENDING] * len(self.table), time.perf_counter()
        # The map has a session, so that it shows in the list, and deleting that erases its cached rows.
        session = self.client.submit(self.client.engine.create_session(NewSession(workspace))).result()
        progress = Progress(len(self.table), show)
        try:
            self._work(session, executor, lambda: progress.show(self.done, self._summary()))
        finally:
            progress.close(self.done, self._summary())
            self.client.submit(self._close(session)).result()
        return self._result()

    def _work(self, session: Session, executor: cluster.Executor | None, tick: Callable[[], None]) -> None:
        def here(prompt: Prompt, width: int, tally: Tally, done: Callable[[int, AgentEnd], None]) -> None:
            batch = Batch(self.client.engine, session, prompt, self.parts, width, self.state)
            self._wait(batch.run(self._pending(), tally, done), tick)

        def if_cached(index: int, end: AgentEnd) -> None:
            if not end.error:
                self._finish(index, end)

        # Cached rows cost the service nothing, and many at a time share one query. Rows with tools act even
        # when they replay, so they keep to `concurrency`.
        acts = bool(self.prompt.tools or self.parts.tools)
        if self.prompt.replay in ("on", "strict") and (executor or not acts):
            misses = _Misses(patience=len(self.table) if executor else CACHED_WIDTH)
            width = self.concurrency if acts else CACHED_WIDTH
            here(replace(self.prompt, replay="only"), width, misses, if_cached)
        if executor is None or self.prompt.replay == "strict":
            return here(self.prompt, self.concurrency, self.tally, self._finish)
        work = cluster.Work(session, self.prompt, self.parts, self.concurrency)
        return work.spread(self.client, executor, self._pending(), self.tally, self._finish, tick)

    def _wait(self, work: Coroutine[Any, Any, None], tick: Callable[[], None]) -> None:
        future = self.client.submit(work)
        try:
            while not concurrent.futures.wait([future], timeout=0.2).done:
                tick()
            future.result()
        finally:
            future.cancel()

    def _pending(self) -> Iterator[tuple[int, str]]:
        return ((index, row) for index, row in enumerate(self.table) if self.outputs[index] is _PENDING)

    def _finish(self, index: int, end: AgentEnd) -> None:
        self.done += 1
        self.replayed += end.replayed
        if end.status != "done":
            self.failed += 1
            self.outputs[index] = RowError(end.error or "The run was stopped.")
        elif self.parts.output is None:
            self.outputs[index] = end.text
        else:
            self.outputs[index] = schemas.convert(end.output, self.parts.output)

    def _summary(self) -> str:
        counts = [f"{n:,} {what}" for n, what in ((self.replayed, "replayed"), (self.failed, "failed")) if n]
        usage = replace(self.tally.usage, seconds=time.perf_counter() - self._began)
        return " · ".join([f"{self.done:,} of {len(self.table):,} rows", *counts, str(usage)])

    async def _close(self, session: Session) -> None:
        conversation = await self.client.engine.conversation(session.id)
        asked = self.client.engine.setup.secrets.redact(f"map: {self.prompt.message}")
        turn = Turn(id=new_id(), session_id=session.id, parent_id=None, status="done", usage=self.tally.usage)
        await conversation.begin(turn, Message("user", asked))
        await conversation.add(Message("assistant", self._summary()))

    def _result(self) -> Any:
        skipped = RowError(f"Not run. {self.tally.stopped}")
        outputs = [skipped if output is _PENDING else output for output in self.outputs]
        errors = [(index, output) for index, output in enumerate(outputs) if isinstance(output, RowError)]
        if errors:
            first = f"Row {errors[0][0]}: {errors[0][1]}"
            unanswered = len(errors) == len(outputs) and not self.tally.usage.total_tokens
            if unanswered or self.prompt.replay == "strict":
                raise RunFailed(first)
            summary = f"{len(errors):,} of {len(outputs):,} rows have no result. {first} {self.tally.stopped}"
            warnings.warn(f"{summary.strip()} Running it again pays only for those.", stacklevel=4)
        return self.table.holding(outputs, schemas.fields(self.parts.output))


@dataclass
class _Misses(Tally):
    """For the pass that only reads the cache, which ends where the cached rows seem to."""

    patience: int = 0
    _missed: int = 0

    def add(self, end: AgentEnd) -> None:
        self._missed = self._missed + 1 if end.error else 0
        if self._missed > self.patience:
            self.stopped = "The rest is not cached."
