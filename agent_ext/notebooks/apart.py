"""Runs work off the event loop: in a thread or, where it would hold the GIL for long, in a process."""

import asyncio
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import Any, TypeVar

from ..errors import ToolError

T = TypeVar("T")
THREAD_BYTES = 1_000_000


async def apart(size: int, function: Callable[..., T], *arguments: Any) -> T:
    """`size` is how many bytes of JSON the function parses."""
    if size <= THREAD_BYTES:
        return await asyncio.to_thread(function, *arguments)
    return await asyncio.to_thread(_in_process, function, arguments)


def _in_process(function: Callable[..., T], arguments: tuple[Any, ...]) -> T:
    # `-P` keeps the current directory, which may be a stranger's, off the import path.
    command = [sys.executable, "-P", "-m", __name__]
    done = subprocess.run(command, input=pickle.dumps((function, arguments)), capture_output=True)
    if done.returncode:
        why = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "it may be out of memory"
        raise ToolError(f"The process that handles large notebooks failed: {why}.")
    result: T | Exception = pickle.loads(done.stdout)
    if isinstance(result, Exception):
        raise result
    return result


def _serve() -> None:
    # nbformat's validator would import this optional grammar, which takes longer than all the work here.
    sys.modules["rfc3987_syntax"] = None  # type: ignore[assignment]
    function, arguments = pickle.load(sys.stdin.buffer)
    answer, sys.stdout = sys.stdout.buffer, sys.stderr
    try:
        result = function(*arguments)
    except Exception as error:
        result = error
    pickle.dump(result, answer)


if __name__ == "__main__":
    _serve()
