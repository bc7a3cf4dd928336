"""A thread that does jobs in order, and chores in between."""

import queue
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, TypeVar

from .failures import Busy

T = TypeVar("T")


class Worker:
    """A job that was handed over is done, whatever becomes of its caller."""

    def __init__(self, name: str, chores: Callable[[], float | None] = lambda: None) -> None:
        """`chores` runs after each job, and again after as many seconds as it returns."""
        self._chores = chores
        self._asleep = False
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any], float] | None] = (
            queue.SimpleQueue()
        )
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def submit(self, job: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((job, future, time.monotonic()))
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
            job, future, asked = item
            with suppress(InvalidStateError):  # It was cancelled.
                try:
                    # Jobs that queued behind a wait in vain have waited too, and must not each wait again.
                    future.set_exception(busy) if asked < busy_at else future.set_result(job())
                except Exception as error:
                    if isinstance(error, Busy):
                        busy, busy_at = error, time.monotonic()
                    future.set_exception(error)
            del item, job, future
