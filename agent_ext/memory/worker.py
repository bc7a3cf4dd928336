"""A thread that does jobs in order, and chores in between."""

import asyncio
import concurrent.futures
import contextlib
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from .failures import Busy

T = TypeVar("T")
_Done = Callable[[Any, BaseException | None], None]


class Worker:
    """A job that was handed over is done, whatever becomes of its caller."""

    def __init__(self, name: str, chores: Callable[[], float | None] = lambda: None) -> None:
        """`chores` runs after each job, and again after as many seconds as it returns."""
        self._chores = chores
        self._asleep = False
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], _Done, float] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def run(self, job: Callable[[], T]) -> "asyncio.Future[T]":
        loop = asyncio.get_running_loop()
        future: asyncio.Future[T] = loop.create_future()

        def done(value: T, error: BaseException | None) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(_settle, future, value, error)

        self._jobs.put((job, done, time.monotonic()))
        return future

    def submit(self, job: Callable[[], T]) -> "concurrent.futures.Future[T]":
        """Like `run`, for other threads."""
        future: concurrent.futures.Future[T] = concurrent.futures.Future()
        self._jobs.put((job, lambda value, error: _settle(future, value, error), time.monotonic()))
        return future

    def wake(self) -> None:
        """Have the chores looked at, if none was due."""
        if self._asleep:
            self._asleep = False
            self.submit(lambda: None)

    def stop(self) -> None:
        """Finish the jobs so far, and end."""
        self._jobs.put(None)
        self._thread.join()

    def _work(self) -> None:
        busy, busy_at = None, 0.0
        while True:
            self._asleep = True  # Set first, or a `wake` during the chores would be lost.
            pause = self._chores()
            self._asleep = pause is None
            try:
                item = self._jobs.get(timeout=pause)
            except queue.Empty:
                continue
            if item is None:
                return
            job, done, asked = item
            try:
                # Jobs that queued behind a wait in vain have waited too, and must not each wait again.
                done(None, busy) if asked < busy_at else done(job(), None)
            except Exception as error:
                if isinstance(error, Busy):
                    busy, busy_at = error, time.monotonic()
                done(None, error)
            del item, job, done


def _settle(
    future: "asyncio.Future[T] | concurrent.futures.Future[T]", value: T, error: BaseException | None
) -> None:
    with contextlib.suppress(asyncio.InvalidStateError, concurrent.futures.InvalidStateError):  # Cancelled.
        if error:
            future.set_exception(error)
        else:
            future.set_result(value)
