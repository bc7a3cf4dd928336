"""Tools for skills, templates and sub-agents. The engine does the work, as it needs the whole run."""

from dataclasses import dataclass
from typing import Annotated, Protocol, cast

from msgspec import Meta

from ..messages import ToolResult
from ..tooling import Action, Context, tool


@dataclass(frozen=True)
class Order:
    task: str
    name: str
    pack: str
    model: str
    tools: list[str] | None
    isolated: bool
    wait: bool


class Guide(Protocol):
    async def load_skill(self, name: str, file: str | None) -> str: ...

    async def render(self, name: str, values: dict[str, str]) -> str: ...


class Team(Protocol):
    async def delegate(self, context: Context, order: Order) -> ToolResult: ...


@tool(discreet=True)
async def load_skill(context: Context, name: str, file: str | None = None) -> str:
    """Get a listed skill's instructions, and follow them; or read one of its files."""
    return await cast(Guide, context.run.notes["guide"]).load_skill(name, file)


@tool(discreet=True)
async def use_template(context: Context, name: str, values: dict[str, str] | None = None) -> str:
    """Fill in a listed prompt template, and follow it."""
    return await cast(Guide, context.run.notes["guide"]).render(name, values or {})


async def _overlapping(context: Context, **arguments: object) -> Action:
    """Each call that the child makes is judged by itself."""
    return Action(parallel=True)


@tool(discreet=True, describe=_overlapping)
async def delegate(
    context: Context,
    task: str | None = None,
    name: Annotated[str, Meta(pattern="^[a-z0-9][a-z0-9_-]{0,39}$")] | None = None,
    pack: str | None = None,
    model: str | None = None,
    tools: list[str] | None = None,
    isolated: bool = False,
    wait: bool = True,
) -> ToolResult:
    """Give a task to a sub-agent, and get its answer. It sees none of this conversation, so tell it all
    that it needs. Calls in one reply run in parallel.

    Args:
        name: Keeps it for follow-ups. If it is running, `task` is a message to it. With no `task`, collects
            its answer.
        pack: A listed work pack.
        tools: Some of your own; default: all.
        isolated: Work in an empty directory, with its own kernel.
        wait: If false, return at once. Collect before you finish, or it is stopped.
    """
    order = Order((task or "").strip(), name or "", pack or "", model or "", tools, isolated, wait)
    return await cast(Team, context.run.notes["team"]).delegate(context, order)
