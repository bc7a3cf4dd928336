"""Boils a run's events down to operations, from which logs, metrics and spans are all made.

An operation holds ids, names, counts and times, and has no place for what anyone said.
"""

import json
import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal

from msgspec.structs import asdict

from .. import events
from ..messages import Usage

log = logging.getLogger("agent_ext.runs")
Kind = Literal["invoke_agent", "chat", "execute_tool"]


@dataclass
class Operation:
    kind: Kind
    name: str
    """The model or the tool. Empty for a call that never started, whose name a model may have made up."""
    run_id: str
    session_id: str
    parent: "Operation | None"
    began: float = field(default_factory=time.time)
    seconds: float = 0.0
    outcome: str = ""
    """Empty until it ends."""
    usage: Usage | None = None
    span: Any = None


def _log(operation: Operation) -> None:
    if log.isEnabledFor(logging.INFO):
        fields = asdict(operation.usage) if operation.usage else {}
        fields |= {key: getattr(operation, key) for key in ("name", "run_id", "session_id")}
        fields |= {"outcome": operation.outcome or "started", "seconds": round(operation.seconds, 3)}
        if operation.parent and operation.kind == "invoke_agent":
            fields["parent_run_id"] = operation.parent.run_id
        log.info("%s", json.dumps({"operation": operation.kind} | fields))


SINKS: list[Callable[[Operation], None]] = [_log]
"""Each hears every operation as it ends, and a run also as it begins."""


def connect_tracing() -> None:
    """Import OpenTelemetry only where somebody has set it up."""
    names = "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"
    exports = any(map(os.environ.get, names)) and os.environ.get("OTEL_TRACES_EXPORTER") != "none"
    if exports or "opentelemetry.sdk.trace" in sys.modules:
        _connect(exports)


@cache
def _connect(exports: bool) -> None:
    try:
        from . import spans

        spans.connect(exports)
    except ImportError:
        log.warning("The agent's spans need an extra: pip install 'agent-ext[otel]'.")
    except ValueError as error:
        log.warning("The agent sends no spans, as an OTEL_ variable is wrong: %s", error)


def _tell(operation: Operation) -> None:
    for sink in SINKS:
        try:
            sink(operation)
        except Exception:
            log.exception("An operation could not be reported")


def _end(operation: Operation, outcome: str, seconds: float | None = None) -> None:
    operation.outcome = outcome
    operation.seconds = max(0, time.time() - operation.began) if seconds is None else seconds
    _tell(operation)


class Observer:
    def __init__(self, run_id: str, session_id: str) -> None:
        self._ids = run_id, session_id
        self.parent: Operation | None = None
        """The run that delegated this one."""
        self.has_model = True
        self.run: Operation | None = None
        self._chat: Operation | None = None
        self._tools: dict[str, Operation] = {}

    def _begin(self, kind: Kind, name: str) -> Operation:
        return Operation(kind, name[:100], *self._ids, self.run or self.parent)

    def see(self, event: events.Event) -> None:
        if self.run is None:
            # A slash command's answer names no model, and is no work of the agent's.
            if isinstance(event, events.AgentStart) and event.model:
                connect_tracing()
                self.run = self._begin("invoke_agent", event.model if self.has_model else "")
                _tell(self.run)
            return
        match event:
            case events.MessageStart() if self.has_model:
                if self._chat:
                    _end(self._chat, "retried")
                self._chat = self._begin("chat", self.run.name)
            case events.MessageEnd(message=message) if self._chat:
                chat, self._chat = self._chat, None
                # A replayed reply belongs to no stretch, and no model was asked for it.
                if message.stretch:
                    chat.name, chat.usage = message.model[:100], message.usage
                    _end(chat, "cancelled" if message.stop == "cancelled" else "done")
            case events.ToolExecutionStart():
                self._tools[event.call_id] = self._begin("execute_tool", event.name)
            case events.ToolExecutionEnd() if event.call_id in self._tools:
                outcome = "failed" if event.is_error else "done"
                _end(self._tools.pop(event.call_id), outcome, event.details.get("seconds"))
            case events.ToolExecutionEnd():
                _end(self._begin("execute_tool", ""), "not_run")
            case events.AgentEnd():
                if self._chat:
                    _end(self._chat, event.status)
                self.run.usage = event.usage
                _end(self.run, event.status)

    @contextmanager
    def aside(self, model: str) -> Iterator[Operation]:
        """A model call that makes no events: a title, a summary, a completion."""
        chat, outcome = self._begin("chat", model), "cancelled"
        try:
            yield chat
            outcome = "done"
        except Exception:
            outcome = "failed"
            raise
        finally:
            _end(chat, outcome)
