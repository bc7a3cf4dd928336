"""Follows one run on the caller's thread or event loop, and answers its requests there."""

import _thread
import asyncio
import queue
import signal
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from ..errors import AgentError, Conflict, NotFound, RunFailed
from ..events import AgentEnd, Answer, Event, Request, RequestEnd
from . import Client

Respond = Callable[[Request], Answer | None]
"""None leaves the request to someone else."""
Item = list[Event] | BaseException | Callable[[], None] | None


def interrupt_main_thread() -> None:
    if hasattr(signal, "pthread_kill"):
        # Only a real signal wakes a thread that sleeps.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
    else:
        _thread.interrupt_main()


class Attendant:
    """Give `post` to a client, then iterate. Leaving early, by an interrupt or otherwise, cancels the run."""

    def __init__(
        self, client: Client, respond: Respond, loop: asyncio.AbstractEventLoop | None = None
    ) -> None:
        self._client, self._respond, self._loop = client, respond, loop
        self._inbox: queue.SimpleQueue[Item] = queue.SimpleQueue()
        self._async_inbox: asyncio.Queue[Item] = asyncio.Queue()
        self._on_main = loop is None and threading.current_thread() is threading.main_thread()
        self._lock = threading.Lock()
        self._busy_with: object = None
        self._withdrawn: set[object] = set()
        self._run_id = ""
        self._ended = self._left = False

    def post(self, item: Item) -> None:
        if isinstance(item, list):
            if self._left and not self._run_id:
                self._run_id = item[0].run_id
                threading.Thread(target=self._leave, daemon=True).start()
            self._run_id = item[0].run_id
            self._ended = isinstance(item[-1], AgentEnd)
            for event in item:
                if type(event) is RequestEnd:
                    self._withdraw(event.id)
        if self._loop is None:
            self._inbox.put(item)
        elif not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._async_inbox.put_nowait, item)

    def _withdraw(self, key: object) -> None:
        """Nobody waits for this any more: skip it, or interrupt it."""
        with self._lock:
            self._withdrawn.add(key)
            interruptible = self._on_main and signal.getsignal(signal.SIGINT) is signal.default_int_handler
            if self._busy_with == key and interruptible:
                interrupt_main_thread()

    def _unless_withdrawn(self, key: object, work: Callable[[], Any]) -> Any:
        try:
            try:
                with self._lock:
                    self._busy_with = key
                return None if key in self._withdrawn else work()
            finally:
                with self._lock:
                    self._busy_with = None
        except KeyboardInterrupt:
            if key not in self._withdrawn:
                raise
            return None

    async def call_here(self, function: Callable[[], Any]) -> Any:
        """From the engine's loop, have a function run on the attending thread."""
        result: Future[Any] = Future()

        def call() -> None:
            try:
                outcome = partial(result.set_result, function())
            except (Exception, SystemExit) as error:
                outcome = partial(result.set_exception, error)
            if result.set_running_or_notify_cancel():
                outcome()

        self.post(partial(self._unless_withdrawn, result, call))
        try:
            return await asyncio.wrap_future(result)
        except asyncio.CancelledError:
            self._withdraw(result)
            raise

    def _answer(self, request: Request) -> Callable[[], None]:
        answer = self._unless_withdrawn(request.id, partial(self._respond, request))

        def send() -> None:
            # A panel may have answered first.
            with suppress(NotFound, Conflict):
                if answer is not None:
                    self._client.call("POST", f"requests/{request.id}", answer)

        return send

    def _leave(self) -> None:
        self._left = True
        if self._run_id and not self._ended:
            with suppress(AgentError):
                self._client.call("POST", f"runs/{self._run_id}/cancel")

    def events(
        self, patience: Callable[[], float | None] = lambda: None
    ) -> Generator[Event | None, None, None]:
        """Yields None whenever it has caught up, and again if nothing comes within `patience()` seconds."""
        try:
            while True:
                try:
                    item = self._inbox.get(timeout=patience())
                except queue.Empty:
                    item = []
                if callable(item):
                    item()
                    continue
                for event in _batch(item):
                    yield event
                    if type(event) is Request:
                        self._answer(event)()
                    elif type(event) is AgentEnd:
                        return
                if self._inbox.empty():
                    yield None
        finally:
            self._leave()

    async def async_events(self) -> AsyncGenerator[Event, None]:
        try:
            while True:
                for event in _batch(await self._async_inbox.get()):
                    yield event
                    if type(event) is Request:
                        await asyncio.to_thread(self._answer(event))
                    elif type(event) is AgentEnd:
                        return
        finally:
            if not self._ended:
                await asyncio.to_thread(self._leave)


def _batch(item: Item) -> list[Event]:
    if isinstance(item, BaseException):
        raise item
    if not isinstance(item, list):
        raise RunFailed("The run's events stopped before it ended. What had finished is stored.")
    return item
