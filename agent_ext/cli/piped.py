"""Standard input, where that isn't a terminal."""

import os
import queue
import sys
import threading
from contextlib import suppress

from ..errors import BadRequest
from .terminal import note

FIRST_SECONDS = 1.0
SILENT_SECONDS = 30.0


def read(limit: int, *, wanted: bool) -> bytes:
    """Unless it is `wanted`, the pipe may be one that was only inherited, and never closes."""
    if not sys.stdin or sys.stdin.isatty():
        return b""
    data, chunks = bytearray(), queue.Queue[bytes](16)

    def pump() -> None:
        # Not `sys.stdin`, whose lock a waiting thread would hold when Python exits.
        with suppress(OSError):
            while chunk := os.read(0, 1 << 16):
                chunks.put(chunk)
        chunks.put(b"")

    threading.Thread(target=pump, daemon=True).start()
    patience = None if wanted or os.path.isfile(0) else FIRST_SECONDS
    try:
        while chunk := chunks.get(timeout=patience):
            data += chunk
            patience = patience and SILENT_SECONDS
            if len(data) > limit:
                raise BadRequest(f"Standard input has over {limit:,} bytes. Put it in a file, and name that.")
    except queue.Empty:
        if data:
            raise BadRequest(
                "Standard input fell silent, and did not end. Pass --stdin to wait for it."
            ) from None
        note("Going on without standard input, which is silent. --stdin waits for it.")
    # The pipe is used up, so approvals are read from the terminal, if somebody is looking at one.
    with suppress(OSError):
        if sys.stderr.isatty():
            sys.stdin = open("CONIN$" if sys.platform == "win32" else "/dev/tty")  # noqa: SIM115
    return bytes(data)
