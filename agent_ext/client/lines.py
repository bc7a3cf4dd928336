"""What is said of a run beside its answer, in the same words on every face that shows text."""

from .. import events
from ..messages import visible


def line_for(event: events.Event) -> str:
    """Empty for what is not worth a line."""
    match event:
        case events.ToolCall():
            return call_line(event)
        case events.ToolExecutionEnd(is_error=True):
            return last_line(event.text)
        case events.Notice() | events.Compaction():
            return visible(event.text)
        case events.Steer():
            return visible(f"You added: {event.message}")
        case events.ChildEvent() if line := _child_line(event.event):
            return (
                visible(event.name) + (" / " if isinstance(event.event, events.ChildEvent) else ": ") + line
            )
        case events.AgentEnd() if event.usage.total_tokens or (event.usage.seconds and not event.error):
            return str(event.usage)
    return ""


def _child_line(event: events.Event) -> str:
    match event:
        case events.AgentStart():
            return visible(f"started, with {event.model}")
        case events.AgentEnd():
            return f"{event.status}. {last_line(event.error)}".strip()
        case events.ToolCall() | events.Notice() | events.ChildEvent():
            return last_line(line_for(event))
    return ""


def call_line(call: events.ToolCall) -> str:
    arguments = ", ".join(f"{name}={_brief(value)}" for name, value in call.arguments.items())
    return visible(f"{call.name}({arguments}"[:160]) + ")"


def _brief(value: object) -> str:
    text = repr(value[:100] if isinstance(value, str) else value)
    return text if len(text) <= 70 else f"{text[:69]}…"


def last_line(text: str) -> str:
    return visible(text.strip().rpartition("\n")[2][:500])


def result_text(end: events.ToolExecutionEnd) -> str:
    """For the user, who also sees what privacy mode keeps from the model."""
    return str(end.details.get("withheld", {}).get("text", end.text))
