"""Shows a run in a cell, as ordinary outputs, so that it is saved with the notebook."""

import html
import sys
import time
import uuid
from collections.abc import Callable
from typing import Any

from .. import events
from ..api import NOBODY
from ..client.lines import last_line, line_for, result_text
from ..client.status import status
from ..markdown import fenced, inert
from ..messages import Json, visible

QUIET = "color: var(--jp-content-font-color2, gray); font-size: 90%"
# MathJax 2 knows the first, and later versions the second.
NO_MATHS = "tex2jax_ignore mathjax_ignore"
MAX_STATUS = 100
MARKS = {"pending": "☐", "doing": "▸", "done": "☑"}
REQUEST = "application/vnd.agent-ext.request+json"
WAITING = "The agent asked something here. While it waits, answer in JupyterLab or in the agent's panel."


class Growing:
    """A display that is updated in place while its text streams in."""

    def __init__(self, publish: Callable[..., None], render: Callable[[str], Json]) -> None:
        self._publish, self._render = publish, render
        self.parts: list[str] = []
        self.shown = self._id = ""

    def flush(self, final: bool) -> None:
        """After a final one, further text begins a new display."""
        text = "".join(self.parts)
        if (self._id or text.strip()) and (final or text != self.shown):
            data = {
                kind: value for kind, value in self._render(text).items() if final or kind != "text/plain"
            }
            update, self._id, self.shown = bool(self._id), self._id or uuid.uuid4().hex, text
            self._publish(data, transient={"display_id": self._id}, update=update)
        if final:
            self.parts, self.shown, self._id = [], "", ""


def _markdown(text: str) -> Json:
    return {"text/markdown": inert(text), "text/plain": visible(text)}


def _folded(reasoning: str) -> Json:
    body = f'<div style="white-space: pre-wrap">{html.escape(reasoning)}</div>'
    details = f'<details class="{NO_MATHS}" style="{QUIET}"><summary>Reasoning</summary>{body}</details>'
    return {"text/html": details, "text/plain": "(reasoning)"}


def _quiet(text: str, style: str = "") -> Json:
    line = f'<div class="{NO_MATHS}" style="{QUIET}; {style}">{html.escape(text)}</div>'
    return {"text/html": line, "text/plain": text}


def _code(code: str, language: str) -> Json:
    return dict.fromkeys(("text/markdown", "text/plain"), fenced(code, language))


class CellView:
    def __init__(self, shell: Any) -> None:
        self.publish: Callable[..., None] = shell.display_pub.publish
        self._kernel = getattr(shell, "kernel", None)
        self._live = self._kernel is not None
        """A terminal can't update what it has printed."""
        self._compared = self._headless = bool(self._kernel and not self._kernel._allow_stdin)
        """nbval may compare these outputs, so what differs from run to run goes into one status output."""
        self._status: list[str] = []
        self._status_id = {"display_id": uuid.uuid4().hex}
        self._replayed: Json = {}
        self._printed = ""
        self._reasoning, self._answer = Growing(self.publish, _folded), Growing(self.publish, _markdown)
        self._due: float | None = None
        self._previewed: set[str] = set()
        self._ran_here: set[str] = set()
        self._calls: dict[str, events.ToolCall] = {}
        self._asked: dict[str, events.Request] = {}
        self._declined: set[str] = set()
        self._running = self._model = self._last_preview = ""

    def aside(self, text: str, style: str = "") -> None:
        self.publish(_quiet(text, style))

    def _remark(self, text: str) -> None:
        if not self._compared:
            return self.aside(text)
        self._status.append(text)
        data, metadata = status(self._status)
        return self.publish(data, metadata=metadata, transient=self._status_id, update=len(self._status) > 1)

    def _account(self, end: events.AgentEnd) -> str:
        origin = self._replayed and f"{self._replayed['date']}, {self._replayed['model']}"
        if end.replayed and origin:
            return f"Replayed from {origin}. --fresh asks again."
        return f"{self._model} · {end.usage}" + (f" · partly replayed from {origin}" if origin else "")

    def patience(self) -> float | None:
        return None if self._due is None else max(0.0, self._due - time.monotonic())

    def flush(self, final: bool = False) -> None:
        self._reasoning.flush(final)
        self._answer.flush(final)
        while final and self._asked:
            self._remove_buttons(self._asked.popitem()[1])
        self._due = None

    def show(self, event: events.Event | None) -> None:
        match event:
            case events.MessageDelta() | events.ReasoningDelta():
                growing = self._answer if isinstance(event, events.MessageDelta) else self._reasoning
                growing.parts.append(event.text)
                if self._due is None and self._live:
                    # Each update resends the whole text, so a long one is updated less often.
                    self._due = time.monotonic() + 0.03 + len(growing.shown) / 100_000
            case None:
                if self.patience() == 0:
                    self.flush()
            case events.MessageStart():
                self._reasoning.parts, self._answer.parts = [], []
            case events.MessageEnd():
                self._reasoning.parts, self._answer.parts = [event.message.reasoning], [event.message.content]
                self.flush(final=True)
                self._model = event.message.model
                self._replayed = event.message.details.get("replayed") or self._replayed
            case events.AgentStart():
                self._compared |= event.in_tab
                # nbval sees an output as it first appears, so a reply that is ready-made appears whole.
                self._live &= bool(event.model) and not event.model.startswith("scripted/")
            case events.ToolCall():
                self._calls[event.call_id] = event
            case events.Request() | events.ToolExecutionStart() | events.ToolExecutionEnd():
                self._show_call(event)
            case events.RequestEnd() if request := self._asked.pop(event.id, None):
                self._remove_buttons(request)
                if event.decision == "deny":
                    self._declined.add(request.call_id)
            case events.ToolProgress():
                self._printed += event.text
                sys.stdout.write(event.text)
            case events.Notice() | events.Compaction():
                self._remark(line_for(event))
                if self._kernel and self._headless:
                    self._kernel.log.warning("agent: %s", event.text)
            case events.ChildEvent() if len(self._status) < MAX_STATUS and (line := line_for(event)):
                # Children that run in parallel act in no fixed order, so nbval must not compare this.
                self._remark(line)
            case events.Steer():
                self.aside(line_for(event))
            case events.AgentEnd():
                self.flush(final=True)
                if self._model not in ("", "command"):
                    self._remark(self._account(event))

    def _show_call(self, event: events.Request | events.ToolExecutionStart | events.ToolExecutionEnd) -> None:
        call = self._calls.pop(event.call_id, None)
        if call and call.name not in ("run_code", "ask_user", "todo"):
            self.aside(line_for(call), "font-family: var(--jp-code-font-family, monospace)")
        if isinstance(event, events.Request):
            self._asked[event.id] = event
        match event:
            case events.ToolExecutionStart():
                self._running, self._printed = event.call_id, ""
            case events.Request(kind="approval" | "question", buttons=True):
                self.publish(
                    {REQUEST: {"id": event.id}, "text/plain": WAITING}, transient={"display_id": event.id}
                )
            case events.Request(kind="approval") if event.preview:
                self._previewed.add(event.call_id)
                self._preview(event.preview, event.language)
            case events.Request(kind="execute"):
                if self._last_preview != event.preview:
                    self._preview(event.preview, "python")
                self._last_preview = ""
                self._ran_here.add(self._running)
            case events.ToolExecutionEnd() if event.call_id in self._declined and NOBODY not in event.text:
                self.aside("Declined, so not done.")
            case events.ToolExecutionEnd(name="execute_command") if event.call_id == self._running:
                # Progress shows what had come by then, which differs from run to run.
                whole = result_text(event) + "\n"
                continues = whole.startswith(self._printed)
                sys.stdout.write(whole.removeprefix(self._printed) if continues else f"{last_line(whole)}\n")
            case events.ToolExecutionEnd(name="todo", is_error=False):
                steps = (f"{MARKS[step['status']]} {step['text']}" for step in event.details["todo"])
                self.aside("\n".join(steps), "white-space: pre-wrap")
            case events.ToolExecutionEnd(name="ask_user", is_error=False):
                self.aside(f"You answered: {visible(event.text)}")
            case events.ToolExecutionEnd(is_error=True) if event.call_id not in self._ran_here:
                self.aside(line_for(event), "color: var(--jp-error-color1, firebrick)")
            case events.ToolExecutionEnd() if (
                event.details.get("diff") and event.call_id not in self._previewed
            ):
                self._preview(visible(event.details["diff"]), "diff")

    def _preview(self, code: str, language: str) -> None:
        self._last_preview = code
        self.publish(_code(code, language))

    def _remove_buttons(self, request: events.Request) -> None:
        """What was asked takes their place, and is what the notebook keeps."""
        if not request.buttons or request.kind not in ("approval", "question"):
            return
        data = _code(request.preview, request.language) if request.preview else _quiet(visible(request.text))
        self._previewed.add(request.call_id)
        self._last_preview = request.preview
        self.publish(data, transient={"display_id": request.id}, update=True)
