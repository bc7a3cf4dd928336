"""Calls a function in a process of its own, which can be killed and never holds our GIL."""

import asyncio
import contextlib
import io
import pickle
import sys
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
_PART_BYTES = 1 << 20


class Overrun(ToolError):
    """The child was ended. The text completes a sentence that begins with what it was doing."""


class _Answer(io.BytesIO):
    """Unpickling holds the GIL, but for calls of Python code such as these."""

    def read(self, size: int | None = -1, /) -> bytes:
        return super().read(size)

    def readinto(self, buffer: Any, /) -> int:
        view, fill = memoryview(buffer), super().readinto
        return sum(fill(view[at : at + _PART_BYTES]) for at in range(0, len(view), _PART_BYTES))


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
    answer, errors, too_big = _Answer(), bytearray(), threading.Event()
    # In parts, since one copy of many megabytes would hold the GIL.
    parts: list[bytes] = []
    pickle.dump((call, seconds, inherits), SimpleNamespace(write=parts.append))

    def watch(pid: int) -> bool:
        # Measured from here, since limits on address space hold on Linux alone, and libraries' own leak.
        import psutil

        with contextlib.suppress(psutil.Error):
            process = psutil.Process(pid)
            # On Windows, a virtual environment's python.exe only starts the real one.
            family = [process, *(process.children() if sys.platform == "win32" else ())]
            if sum(member.memory_info().rss for member in family) > megabytes << 20:
                too_big.set()
        return too_big.is_set()

    command = [sys.executable, "-W", "ignore", "-c", f"from {child_main.__name__} import main; main()"]
    # Python imports from its working directory, so that must be ours and never the workspace.
    home, variables = Path(__file__).parents[1], environment(Secrets())
    child = Program(command, home, variables, answer.write, errors.extend, watch, parts, seconds, stopped)
    status = await child.run()
    answer.seek(0)
    if status == 0:
        result: T = await asyncio.to_thread(pickle.load, answer)
        return result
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
