"""Calls a function in a process of its own, which can be killed and never holds our GIL."""

import asyncio
import contextlib
import pickle
import sys
import tempfile
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

from . import child_main
from .errors import ToolError
from .process import Program, environment
from .secrets import Secrets

T = TypeVar("T")

THREAD_BYTES = 1_000_000
_ANSWER_IN_MEMORY = 1 << 22


class Overrun(ToolError):
    """The child was ended. The text completes a sentence that begins with what it was doing."""


async def apart(size: int, function: Callable[..., T], *arguments: Any) -> T:
    """Parse `size` bytes of a notebook: on a thread or, if that would hold the GIL for long, in a child."""
    call = partial(function, *arguments)
    if size <= THREAD_BYTES:
        return await asyncio.to_thread(call)
    try:
        # Jupyter finds the key that signs notebooks by the environment.
        return await in_child(call, 600, 8000, threading.Event(), inherits=True)
    except Overrun as error:
        raise ToolError(f"Handling this notebook {error}. Clear its outputs with nbconvert first.") from None


async def in_child(
    call: "partial[T]", seconds: float, megabytes: int, stopped: threading.Event, *, inherits: bool = False
) -> T:
    """The function must be importable. Unless it `inherits`, it sees an empty environment."""
    errors, too_big, halt = bytearray(), threading.Event(), threading.Event()
    first = bytearray()
    # Pickled in parts and loaded from a file, since one copy of many megabytes would hold the GIL.
    parts: list[bytes] = []
    pickle.dump((call, seconds, inherits), SimpleNamespace(write=parts.append))

    def hear(data: bytes) -> None:
        first.extend(data[: 20 - len(first)])
        answer.write(data)

    def watch() -> None:
        # Measured from here, since limits on address space hold on Linux alone, and libraries' own leak.
        import psutil

        pid, line_end, _ = bytes(first).partition(b"\n")
        with contextlib.suppress(psutil.Error, ValueError):
            if line_end and psutil.Process(int(pid)).memory_info().rss > megabytes << 20:
                too_big.set()
        if too_big.is_set() or stopped.is_set():
            halt.set()

    command = [sys.executable, "-W", "ignore", "-c", f"from {child_main.__name__} import main; main()"]
    # Python imports from its working directory, so that must be ours and never the workspace.
    home, variables = Path(__file__).parents[1], environment(Secrets())
    with tempfile.SpooledTemporaryFile(_ANSWER_IN_MEMORY) as answer:
        status = await Program(
            command, home, variables, hear, errors.extend, watch, parts, seconds, halt
        ).run()
        answer.seek(first.find(b"\n") + 1)
        if status == 0:
            return await asyncio.to_thread(pickle.load, answer)
        if status == child_main.RAISED:
            raise pickle.load(answer)
    if stopped.is_set():
        raise ToolError("Stopped.")
    if too_big.is_set() or b"MemoryError" in errors or b"memory allocation" in errors:
        raise Overrun(f"needed over {megabytes:,} MB of memory")
    if status is None:
        raise Overrun(f"took over {seconds:g} s")
    last = errors.decode(errors="replace").strip().rpartition("\n")[2]
    raise Overrun(f"crashed ({last[:300] or f'status {status}'})")
