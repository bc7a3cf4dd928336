"""Tools that speak to the user in mid-run."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, to_builtins

from ..errors import ToolError
from ..events import Request
from ..messages import ToolResult
from ..tooling import Context, tool

Line = Annotated[str, Meta(max_length=500)]


@tool(discreet=True)
async def ask_user(
    context: Context, question: str, options: Annotated[list[Line], Meta(max_length=10)] | None = None
) -> str:
    """Ask the user what only they can tell you, and wait for the reply. `options` are suggested answers."""
    request = Request(
        "question", call_id=context.call_id, name="ask_user", text=question, options=tuple(options or ())
    )
    answer = await context.run.ask(request)
    if answer.decision == "deny" or not answer.text:
        raise ToolError("There is no answer. Go on with the safest assumption, and say what you assumed.")
    return answer.text


class Step(Struct):
    text: Line
    status: Literal["pending", "doing", "done"] = "pending"


@tool(discreet=True)
async def todo(steps: Annotated[list[Step], Meta(max_length=50)]) -> ToolResult:
    """Show the user a to-do list for a long task. Send it whole again whenever a status changes."""
    done = sum(step.status == "done" for step in steps)
    return ToolResult(f"{done} of {len(steps)} done.", details={"todo": to_builtins(steps)})
