"""One-line accounts of a run, for faces that show text."""

from ..events import ToolCall
from ..messages import visible


def call_line(call: ToolCall, width: int = 160) -> str:
    arguments = ", ".join(f"{name}={_brief(value)}" for name, value in call.arguments.items())
    return visible(f"{call.name}({arguments}"[:width]) + ")"


def _brief(value: object) -> str:
    text = repr(value[:100] if isinstance(value, str) else value)
    return text if len(text) <= 70 else f"{text[:69]}…"


def last_line(text: str) -> str:
    return visible(text.strip().rpartition("\n")[2][:500])
