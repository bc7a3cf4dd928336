"""What the browser can be told to do."""

from typing import Literal

from msgspec import Struct, json

from ...errors import ToolError

ACTING = ("evaluate", "click", "type", "select", "press")
READING = ("text", "outline", "screenshot", "evaluate")


class Step(Struct, frozen=True, forbid_unknown_fields=True):
    action: Literal[
        "open", "text", "outline", "screenshot", "evaluate", "click", "type", "select", "press", "wait"
    ]
    selector: str | None = None
    value: str | None = None

    def check(self) -> None:
        if self.action in ("click", "type", "select", "wait") and not self.selector:
            raise ToolError(f"The step `{self.action}` needs a `selector`.")
        if self.action in ("open", "evaluate", "type", "select", "press") and self.value is None:
            raise ToolError(f"The step `{self.action}` needs a `value`.")

    def __str__(self) -> str:
        """Quoted, so that a value can't pass for another step."""
        given = [json.encode(part).decode() for part in (self.selector, self.value) if part is not None]
        return " ".join([self.action, *given])
