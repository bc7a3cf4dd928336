"""A run, as `chat` shows it: what is finished scrolls by, and one line below it tells what is going on."""

import sys
import time
from contextlib import suppress

import wcwidth

from .. import events
from ..client import asking
from ..client.lines import last_line, line_for, result_text
from ..messages import visible
from .rendering import Pieces, code, render, wrapped
from .terminal import CYAN, DIM, RED, YELLOW, columns, paint, styled

SHOWN_LINES = 12
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"


def _fitted(text: str, width: int) -> str:
    line = visible(" ".join(text.split()))
    return line if wcwidth.width(line) <= width else wcwidth.clip(line, 0, width - 1) + "…"


class Screen:
    def __init__(self) -> None:
        self._began = time.monotonic()
        self._pieces, self._streamed = Pieces(), ""
        self._doing, self._last = "", ""
        self._previewed: set[str] = set()
        self._calls: dict[str, str] = {}

    def print(self, text: str, kind: str = "") -> None:
        """A blank line parts two things, unless they are of one kind."""
        self.clear()
        print(text if kind and kind == self._last else f"\n{text}", flush=True)
        self._last = kind

    def clear(self) -> None:
        print("\r\x1b[K" * styled(), end="", flush=True)

    def markdown(self, *texts: str) -> None:
        for text in filter(str.strip, texts):
            self.print(render(text, min(columns() - 1, 110)))

    def tick(self) -> None:
        if styled():
            seconds = time.monotonic() - self._began
            doing = self._pieces.latest.strip()[-(columns() - 14) :] or self._doing or "Ctrl-C stops"
            line = _fitted(f"{_SPINNER[int(seconds * 10) % 10]} {seconds:.0f} s · {doing}", columns() - 2)
            print(f"\r\x1b[K{paint(line, DIM)}", end="", flush=True)

    def show(self, event: events.Event) -> None:
        match event:
            case events.MessageStart():
                self._pieces, self._streamed, self._doing = Pieces(), "", ""
            case events.ReasoningDelta():
                self._doing = "Thinking"
            case events.MessageDelta():
                self._streamed += event.text
                self.markdown(*self._pieces.add(event.text))
            case events.MessageEnd(message=message):
                # The whole reply replaces the deltas, from which markup or a key may have been taken out.
                shown = self._streamed.removesuffix(self._pieces.rest()).strip()
                self.markdown(
                    *self._pieces.add(message.content.lstrip().removeprefix(shown)), self._pieces.rest()
                )
            case events.ToolCall():
                self._calls[event.call_id] = line_for(event)
            case events.ToolExecutionStart():
                self._doing = event.name
            case events.ToolProgress() if event.text.strip():
                self._doing = last_line(event.text)
            case events.ToolExecutionEnd():
                self._result(event)
            case events.Notice() | events.Compaction():
                self.print(paint(wrapped(line_for(event), columns()), YELLOW), "notice")
            case events.ChildEvent() if line := line_for(event):
                self.print(paint(f"  {_fitted(line, columns() - 3)}", DIM), "tool")
            case events.AgentEnd():
                self.markdown(self._pieces.rest())
                if event.error:
                    self.error(event.error)
                if words := [*["Stopped"] * (event.status == "cancelled"), *filter(None, [line_for(event)])]:
                    self.print(paint(" · ".join(words), DIM))
                self.clear()

    def error(self, text: str) -> None:
        self.print(paint(wrapped(visible(text), columns()), RED))

    def _result(self, end: events.ToolExecutionEnd) -> None:
        call, self._doing = self._calls.pop(end.call_id, end.name), ""
        mark = paint("✗", RED) if end.is_error else paint("●", CYAN)
        self.print(f"{mark} {_fitted(call, columns() - 3)}", "tool")
        diff = "" if end.call_id in self._previewed else end.details.get("diff", "")
        lines = (diff or result_text(end)).strip("\n").splitlines()[2 if diff.startswith("--- ") else 0 :]
        most = SHOWN_LINES if diff or end.call_id in self._previewed else 3
        shown = [
            wcwidth.clip(visible(line[:1000]).expandtabs(4), 0, columns() - 3)
            for line in (lines[-most:] if end.is_error else lines[:most])
        ]
        body = code("\n".join(shown), "diff") if diff else paint("\n".join(shown), DIM)
        more = [paint(f"… {len(lines) - most:,} more lines", DIM)] * (len(lines) > most)
        for line in [*body.splitlines(), *more] if lines else ():
            self.print(f"  {line}", "tool")

    def ask(self, request: events.Request) -> events.Answer:
        if request.preview:
            self._previewed.add(request.call_id)
            self.print(
                f"{paint('?', YELLOW)} {visible(request.name)}\n{code(request.preview, request.language)}"
            )
        return asking.ask(request, self._read)

    def _read(self, prompt: str) -> str:
        text, _, question = visible(prompt).rstrip(": ").rpartition("\n")
        self.print(f"{wrapped(text, columns())}\n{paint(wrapped(question, columns()), YELLOW)}")
        with suppress(ImportError):
            import termios

            # What was typed before the question was shown is no answer to it.
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        print(paint("> ", YELLOW), end="", flush=True)
        return input()
