"""One-line accounts of a run, for faces that show text."""

from ..events import AgentEnd, AgentStart, ChildEvent, Notice, ToolCall
from ..messages import visible


def call_line(call: ToolCall, width: int = 160) -> str:
    arguments = ", ".join(f"{name}={_brief(value)}" for name, value in call.arguments.items())
    return visible(f"{call.name}({arguments}"[:width]) + ")"


def child_line(child: ChildEvent) -> str:
    """Empty for what is not worth a line."""
    match child.event:
        case ChildEvent() as inner if line := child_line(inner):
            return f"{child.name} / {line}"
        case AgentStart(model=model):
            return visible(f"{child.name}: started, with {model}")
        case ToolCall() as call:
            return f"{child.name}: {call_line(call, 100)}"
        case Notice(text=text):
            return f"{child.name}: {last_line(text)}"
        case AgentEnd(status=status, error=error):
            return f"{child.name}: {status}. {last_line(error)}".strip()
    return ""


def _brief(value: object) -> str:
    text = repr(value[:100] if isinstance(value, str) else value)
    return text if len(text) <= 70 else f"{text[:69]}…"


def last_line(text: str) -> str:
    return visible(text.strip().rpartition("\n")[2][:500])
