"""Calls a function in a process of its own, which can be killed and never holds our GIL."""

import contextlib
import faulthandler
import os
import pickle
import sys
import threading
import typing
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec

from ..errors import ToolError
from ..secrets import Secrets
from .process import Program, environment

T = TypeVar("T")

_REFUSED = 3


class Overrun(ToolError):
    """The child was ended. The text completes a sentence that begins with what it was doing."""


async def in_child(call: "partial[T]", seconds: float, megabytes: int, stopped: threading.Event) -> T:
    """The function must be importable, and annotate what it returns. It sees an empty environment."""
    output, errors, too_big = bytearray(), bytearray(), threading.Event()
    halt = threading.Event()

    def watch() -> None:
        # Measured from here, since limits on address space hold on Linux alone, and libraries' own leak.
        import psutil

        pid, line_end, _ = bytes(output[:20]).partition(b"\n")
        with contextlib.suppress(psutil.Error, ValueError):
            if line_end and psutil.Process(int(pid)).memory_info().rss > megabytes << 20:
                too_big.set()
        if too_big.is_set() or stopped.is_set():
            halt.set()

    status = await Program(
        [sys.executable, "-W", "ignore", "-c", f"from {__name__} import main; main()"],
        # Python imports from its working directory, so that must be ours and never the workspace.
        Path(__file__).parents[2],
        environment(Secrets()),
        output.extend,
        errors.extend,
        watch,
        pickle.dumps((call, seconds)),
        seconds,
        halt,
    ).run()
    answer = memoryview(output)[output.find(b"\n") + 1 :]
    if status == 0:
        return msgspec.msgpack.decode(answer, type=typing.get_type_hints(call.func)["return"])  # type: ignore[no-any-return]
    if status == _REFUSED:
        raise ToolError(str(answer, "utf-8"))
    if stopped.is_set():
        raise ToolError("Stopped.")
    if too_big.is_set() or b"MemoryError" in errors or b"memory allocation" in errors:
        raise Overrun(f"needed over {megabytes:,} MB of memory")
    if status is None:
        raise Overrun(f"took over {seconds:g} s")
    last = errors.decode(errors="replace").strip().rpartition("\n")[2]
    raise Overrun(f"crashed ({last[:300] or f'status {status}'})")


def main() -> None:
    # The answer gets a descriptor of its own, so that nothing a library prints can join it.
    with open(os.dup(1), "wb") as answer:
        os.dup2(2, 1)
        answer.write(b"%d\n" % os.getpid())
        answer.flush()
        call: Callable[[], object]
        call, seconds = pickle.load(sys.stdin.buffer)
        # Should the server die, nobody else would end this.
        faulthandler.dump_traceback_later(seconds + 5, exit=True)
        for name in os.environ.keys() - {"SYSTEMROOT", "TZ"}:
            del os.environ[name]
        try:
            status, data = 0, msgspec.msgpack.encode(call())
        except ToolError as error:
            status, data = _REFUSED, str(error).encode(errors="replace")
        answer.write(data)
    os._exit(status)
