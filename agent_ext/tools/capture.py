"""Runs a program for a tool, and turns what it prints into the result."""

import signal
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..messages import ToolResult
from ..outputs import plain
from ..process import Program
from ..tooling import Context
from .redacted import MARGIN, can_cut, cut_near

KEPT_BYTES = 250_000
"""Of the beginning of the output, and as much of its end."""
_PROGRESS_SECONDS = 0.1


class _Output:
    """Keeps the beginning and the end, and shows whole lines of the beginning as they come."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._head, self._tail = bytearray(), bytearray()
        self._dropped = self._shown = self._looked_at = 0
        self._due = 0.0

    def add(self, data: bytes) -> None:
        with self._lock:
            room = KEPT_BYTES - len(self._head)
            self._head += data[:room]
            self._tail += data[room:]
            extra = max(0, len(self._tail) - KEPT_BYTES)
            del self._tail[:extra]
            self._dropped += extra

    def show(self) -> None:
        if time.monotonic() < self._due:
            return
        with self._lock:
            end = self._head.rfind(b"\n") + 1
            if end <= self._looked_at:
                return
            text = _text(self._head[self._shown : end])
        self._due, self._looked_at = time.monotonic() + _PROGRESS_SECONDS, end
        if not self._within_secret(text):
            self._shown = end
            self._context.progress(self._context.run.secrets.redact(text))

    def _within_secret(self, text: str) -> bool:
        secrets = self._context.run.secrets
        begun = (v[: i + 1] for v in secrets.values if "\n" in v for i, c in enumerate(v[:-1]) if c == "\n")
        return not can_cut(text + "more", len(text), secrets) or text.endswith(tuple(begun))

    def __str__(self) -> str:
        secrets = self._context.run.secrets
        if not self._dropped:
            return secrets.redact(_text(self._head + self._tail))
        # Their inner edges may run through a secret, so a margin is given up at each.
        head, margin = _text(self._head[:-MARGIN]), _text(self._head[-MARGIN:])
        head = head[: cut_near(head + margin, len(head), secrets)]
        margin, tail = _text(self._tail[:MARGIN]), _text(self._tail[MARGIN:])
        tail = tail[cut_near(margin + tail, len(margin), secrets, onward=True) - len(margin) :]
        gap = f"[Over {self._dropped:,} bytes were dropped here. To see all, send the output to a file.]"
        return f"{secrets.redact(head)}\n{gap}\n{secrets.redact(tail)}"


def _text(data: bytearray) -> str:
    return plain(data.decode("oem" if sys.platform == "win32" else "utf-8", "replace"))


async def capture(
    context: Context, arguments: Sequence[str] | str, directory: Path, environment: Mapping[str, str]
) -> ToolResult:
    output, seconds = _Output(context), context.settings.limits.command_seconds
    status = await Program(
        arguments,
        directory,
        environment,
        output.add,
        on_wait=lambda pid: output.show(),
        seconds=seconds,
        stopped=context.stopped,
    ).run()
    if status is None:
        late = f"Timed out after {seconds:g} s (limits.command_seconds)"
        why = "Stopped" if context.stopped.is_set() else late
        ending = f"{why}; the command and its children were ended."
    elif status < 0:
        ending = f"Ended by signal {-status}: {signal.strsignal(-status)}"
    else:
        ending = f"Exit status {status}"
    text = str(output).rstrip("\n") + f"\n[{ending}]"
    return ToolResult(text.lstrip("\n"), is_error=status != 0, details={"exit_status": status})
