"""Locks between processes. The system frees them when their holder dies."""

import time
from contextlib import suppress
from pathlib import Path

from .failures import Busy


class Lock:
    def __init__(self, path: Path) -> None:
        import filelock

        self._path = path
        self._lock = filelock.FileLock(path, mode=0o600, thread_local=False)

    def take(self, deadline: float) -> None:
        try:
            self._lock.acquire(timeout=max(0, deadline - time.monotonic()), poll_interval=0.002)
        except TimeoutError:
            raise Busy(
                f"Another process keeps the agent's memory in {self._path.parent} locked. It may be a "
                "suspended server or kernel: resume or end it, and try again."
            ) from None

    def take_if_free(self) -> bool:
        with suppress(Busy):
            self.take(0)
        return self.held

    def release(self) -> None:
        with suppress(OSError):
            self._lock.release()

    @property
    def held(self) -> bool:
        return self._lock.is_locked


class Lease:
    """The right to open the database, kept between calls and handed over on request.

    A process that wants it waits holding a second lock, the queue. That tells the holder to let go,
    and keeps the holder from taking it straight back.
    """

    def __init__(self, directory: Path) -> None:
        self._lease = Lock(directory / "lease.lock")
        self._queue = Lock(directory / "queue.lock")

    @property
    def held(self) -> bool:
        return self._lease.held

    def take(self, deadline: float) -> None:
        if self.held:
            return
        self._queue.take(deadline)
        try:
            self._lease.take(deadline)
        finally:
            self._queue.release()

    def wanted(self) -> bool:
        try:
            self._queue.take(0)
        except (Busy, OSError):
            return True
        self._queue.release()
        return False

    def release(self) -> None:
        self._lease.release()
