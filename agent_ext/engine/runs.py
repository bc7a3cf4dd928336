"""A run belongs to the engine, not to a connection: its events wait here for whoever follows them."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any

from .. import events
from ..api import Result
from ..errors import AgentError, BadRequest, Conflict
from ..events import Answer, Event, Request
from ..messages import Usage
from ..records import new_id
from .observing import Observer

log = logging.getLogger("agent_ext")

BATCH = 2_000
Listener = Callable[[Event], object]
_subscribers: dict[object, tuple[Listener, str | None]] = {}


def subscribe(listener: Listener, run_id: str | None = None) -> Callable[[], object]:
    """Hear the events of every run in this process, or of one. Call what is returned to stop.

    The listener is called on the engine's event loop, so it must not block.
    """
    _subscribers[key := object()] = listener, run_id
    return lambda: _subscribers.pop(key, None)


class Run:
    def __init__(self, session_id: str) -> None:
        self.id = new_id()
        self.session_id = session_id
        self.calling_kernel: str | None = None
        """The kernel whose busy cell waits for this run."""
        self.client = ""
        """The outside agent that waits for it. The user's messages don't steer such a run."""
        self.events: list[Event] = []
        self.end: events.AgentEnd | None = None
        self.ended_at = 0.0
        self.asides = Usage()
        """What was spent for it outside the conversation, as on a summary."""
        self.steerable = False
        """A model is at work in it, which a further message can reach."""
        self.stopping = False
        """It can no longer be steered or cancelled."""
        self.pending: dict[str, tuple[Request, asyncio.Future[Answer]]] = {}
        self.listeners: list[Listener] = []
        self.observer = Observer(self.id, session_id)
        self.kernels: set[object] = set()
        """Those that it uses, which must not be culled meanwhile."""
        self._asked_at = 0.0
        self._changed = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def begin(self, work: Callable[[], Coroutine[Any, Any, events.AgentEnd]]) -> None:
        """Whatever `work` does, the last event is one `agent_end`."""
        self._task = asyncio.create_task(self._supervise(work))

    async def _supervise(self, work: Callable[[], Coroutine[Any, Any, events.AgentEnd]]) -> None:
        try:
            end = await work()
        except asyncio.CancelledError:
            end = events.AgentEnd("cancelled", "", self.asides)
        except Exception as error:
            end = events.AgentEnd("failed", "", self.asides, explain(error))
        if end.status == "failed":
            self.emit(events.Error(end.error))
        self.emit(end)
        self.end, self.ended_at, self.stopping, self._task = end, time.monotonic(), True, None

    def emit(self, event: Event) -> None:
        if self.end is None:
            self.events.append(event)
            event.run_id, event.seq = self.id, len(self.events)
            self._changed.set()
            self.observer.see(event)
            if self.listeners or _subscribers:
                self._tell(event)

    def _tell(self, event: Event) -> None:
        subscribed = [listener for listener, id in _subscribers.copy().values() if id in (None, self.id)]
        for listener in (*self.listeners, *subscribed):
            try:
                listener(event)
            except Exception:
                log.exception("A listener to a run's events failed")

    async def follow(self, after: int = 0, patience: float | None = None) -> AsyncIterator[list[Event]]:
        """The events past number `after`, in batches, until the run ends. A slow reader holds nobody up.

        An empty batch stands for `patience` seconds of silence.
        """
        while True:
            if batch := self.events[after : after + BATCH]:
                after += len(batch)
                yield batch
            elif self.end:
                return
            else:
                self._changed.clear()
                try:
                    async with asyncio.timeout(patience):
                        await self._changed.wait()
                except TimeoutError:
                    yield []

    async def result(self) -> Result:
        if self._task:
            await asyncio.wait([self._task])
        assert self.end
        return Result.of(self.end, self.session_id)

    def cancel(self) -> None:
        if self._task and not self.stopping:
            self.stopping = True
            # A task that is cancelled before its first step never runs, so it would never end.
            asyncio.get_running_loop().call_soon(self._task.cancel)

    @property
    def unanswered_for(self) -> float:
        """The seconds for which it has waited for a person."""
        waits = any(request.kind in ("approval", "question") for request, _ in self.pending.values())
        return time.monotonic() - self._asked_at if waits else 0

    async def ask(self, request: Request) -> Answer:
        request.id, self._asked_at = new_id(), time.monotonic()
        answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self.pending[request.id] = request, answer
        self.emit(request)
        try:
            return await answer
        finally:
            del self.pending[request.id]
            decided = request.kind == "approval" and answer.done() and not answer.cancelled()
            self.emit(events.RequestEnd(request.id, answer.result().decision if decided else ""))

    def answer(self, request_id: str, answer: Answer) -> None:
        request, waiting = self.pending[request_id]
        if waiting.done():
            raise Conflict("That request has just been answered.")
        if request.kind == "approval" and answer.decision not in request.options:
            raise BadRequest(f"The decision must be one of {', '.join(request.options)}.")
        waiting.set_result(answer)


def explain(error: Exception) -> str:
    if isinstance(error, AgentError):
        return str(error)
    log.error("A run failed unexpectedly", exc_info=error)
    return f"An unexpected {type(error).__name__} ended the run: {error}"
