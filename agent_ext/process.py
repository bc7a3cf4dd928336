"""Runs a program so that all of it can be ended.

On threads, since Jupyter on Windows has no asyncio subprocesses.
"""

from __future__ import annotations

import asyncio
import atexit
import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from .errors import ToolError
from .secrets import SECRET_VARIABLE, Secrets

TAG = "JUPYTER_AGENT_PROCESS"
_POLL_SECONDS = 0.01


def environment(secrets: Secrets) -> dict[str, str]:
    """This process's variables, without secrets or the extension's own."""

    def withheld(name: str, value: str) -> bool:
        # Git fails if one of its numbered settings is missing, and a path to a key is not a key.
        harmless = name.startswith("GIT_CONFIG_KEY_") or (os.path.isabs(value) and os.path.exists(value))
        if SECRET_VARIABLE.search(name):
            return not harmless
        return name.upper().startswith("AGENT_EXT_") or secrets.redact(value) != value

    return {name: value for name, value in os.environ.items() if not withheld(name, value)}


@dataclass(frozen=True)
class Program:
    arguments: Sequence[str] | str
    """A string is a Windows command line."""
    directory: Path
    environment: Mapping[str, str]
    on_output: Callable[[bytes], object]
    """Called on another thread, like the other callbacks, and never after `run` has ended."""
    on_error: Callable[[bytes], object] | None = None
    """By default standard error goes to `on_output`, in order."""
    on_wait: Callable[[int], bool | None] = lambda pid: None
    """Called about every 10 ms while the program runs. True ends it."""
    input: Sequence[bytes] = ()
    seconds: float | None = None
    stopped: threading.Event = field(default_factory=threading.Event)

    async def run(self) -> int | None:
        """The exit status, or None if time ran out, `stopped` was set or `on_wait` ended it.

        Then, and on cancellation, every process that it started has been killed. What a program that
        exits by itself leaves in the background goes on, unheard.
        """
        cancelled = threading.Event()
        outcome: Future[int | None] = Future()

        def work() -> None:
            try:
                outcome.set_result(self._run(cancelled))
            except Exception as error:
                outcome.set_exception(error)

        # Not the loop's executor, whose few threads long commands would use up.
        threading.Thread(target=work, name="agent-ext process", daemon=True).start()
        ended = asyncio.wrap_future(outcome)
        try:
            return await asyncio.shield(ended)
        except asyncio.CancelledError:
            cancelled.set()
            await asyncio.wait([ended])
            raise

    def _run(self, cancelled: threading.Event) -> int | None:
        import psutil  # noqa: F401  Now, so that a stop doesn't wait for it.

        if cancelled.is_set() or self.stopped.is_set():
            return None
        tag = uuid.uuid4().hex
        deadline = time.monotonic() + (float("inf") if self.seconds is None else self.seconds)
        with contextlib.ExitStack() as stack:
            output = stack.enter_context(_Pipe(self.on_output))
            error = stack.enter_context(_Pipe(self.on_error)) if self.on_error else output
            try:
                process = subprocess.Popen(
                    self.arguments,
                    cwd=self.directory,
                    env={**self.environment, TAG: tag},
                    stdin=subprocess.PIPE if self.input else subprocess.DEVNULL,
                    stdout=output,
                    stderr=error,
                    start_new_session=True,
                )
            except (OSError, ValueError) as reason:
                raise ToolError(f"The program couldn't be started: {reason}.") from None

            def end() -> None:
                if process.returncode is None:
                    kill_tree(process.pid, tag)
                    with contextlib.suppress(subprocess.TimeoutExpired):
                        process.wait(1)

            stack.callback(end)
            stack.callback(atexit.unregister, atexit.register(end))
            if process.stdin:
                threading.Thread(target=_feed, args=(process.stdin, self.input), daemon=True).start()
            while not (cancelled.is_set() or self.stopped.is_set() or time.monotonic() > deadline):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    return process.wait(_POLL_SECONDS)
                if self.on_wait(process.pid):
                    break
        return None


def _feed(pipe: IO[bytes], parts: Sequence[bytes]) -> None:
    with contextlib.suppress(OSError), pipe:
        pipe.writelines(parts)


class _Pipe:
    """Passes on all that was written before it is left, though a background child may keep it open."""

    def __init__(self, sink: Callable[[bytes], object]) -> None:
        self._sink = sink
        self._read, self._write = os.pipe()
        self._last_word = b""
        self._thread = threading.Thread(target=self._pump, name="agent-ext output", daemon=True)

    def __enter__(self) -> int:
        self._thread.start()
        return self._write

    def __exit__(self, *_: object) -> None:
        self._last_word = uuid.uuid4().bytes
        with contextlib.suppress(OSError):
            if sys.platform != "win32":
                os.set_blocking(self._write, True)  # The program shares this flag, and may have changed it.
            os.write(self._write, self._last_word)
        os.close(self._write)
        self._thread.join()

    def _pump(self) -> None:
        with open(self._read, "rb", buffering=0) as pipe:
            rest = b""
            while data := pipe.read(1 << 16):
                if not self._last_word:
                    self._sink(data)
                elif self._last_word in (rest := rest + data):
                    break
            if rest := rest and rest.partition(self._last_word)[0]:
                self._sink(rest)


def kill_tree(leader: int, tag: str) -> None:
    """Freeze them all before killing any: a frozen process can't fork, nor orphan its children."""
    import psutil

    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(leader, signal.SIGSTOP)
    gone = contextlib.suppress(psutil.Error, OSError)
    tree: dict[int, psutil.Process] = {}
    parents: dict[int, int] = {}

    def belongs(process: psutil.Process) -> bool:
        parents[process.pid] = process.ppid()
        if process.pid == leader or parents[process.pid] in tree:
            return True
        if sys.platform != "win32" and os.getsid(process.pid) == leader:
            return True
        # A daemon has left both parent and session, but it keeps its environment.
        return process.create_time() >= started and process.environ().get(TAG) == tag

    started, size = 0.0, -1
    with gone:
        started = psutil.Process(leader).create_time()
    while size < len(tree):
        size = len(tree)
        for pid in psutil.pids():
            if pid not in tree and (pid not in parents or parents[pid] in tree):
                with gone:
                    if belongs(process := psutil.Process(pid)):
                        tree[pid] = process
                        process.suspend()
    for process in tree.values():
        with gone:
            process.kill()
    if sys.platform != "win32":
        with gone:  # Those that we may not look at.
            os.killpg(leader, signal.SIGKILL)
