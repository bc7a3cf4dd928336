"""A run's sub-agents, and what the whole family shares."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from .. import events
from ..errors import ToolError
from ..messages import ToolResult, Usage
from ..tooling import Action, Context
from ..tools.guidance import Order

if TYPE_CHECKING:
    from .children import Child
    from .turns import TurnRunner

MAX_DEPTH = 5
MAX_CHILDREN = 50


@dataclass
class Family:
    head: "Team"
    born: int = 0
    asking: asyncio.Lock = field(default_factory=asyncio.Lock)
    _writing: asyncio.Lock = field(default_factory=asyncio.Lock)
    _computing: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def take_turns(
        self, context: Context, action: Action, execute: Callable[[], Awaitable[ToolResult]]
    ) -> ToolResult:
        """A `Watcher`: one piece of kernel code at a time, and one write, so that undo has them in order."""
        async with AsyncExitStack() as held:
            if "execute" in action.effects and not action.command:
                await held.enter_async_context(self._computing)
            if "write" in action.effects:
                await held.enter_async_context(self._writing)
            return await execute()


class Team:
    def __init__(self, runner: "TurnRunner", above: "Team | None" = None) -> None:
        self.runner = runner
        self.family: Family = above.family if above else Family(self)
        self.depth: int = above.depth + 1 if above else 0
        self.children: list[Child] = []
        self._starting = asyncio.Lock()

    @property
    def usage(self) -> Usage:
        """Of this run and all below it."""
        return sum((child.team.usage for child in self.children), self.runner.loop.usage)

    @property
    def went_live(self) -> bool:
        replay = self.runner.replay
        return not replay or replay.went_live or any(child.team.went_live for child in self.children)

    async def delegate(self, context: Context, order: Order) -> ToolResult:
        async with self._starting:
            child = next((child for child in reversed(self.children) if child.name == order.name), None)
            if not order.task and not child:
                names = ", ".join(dict.fromkeys(child.name for child in self.children)) or "none"
                raise ToolError(f"Give a `task`, or the `name` of this run's sub-agent to collect: {names}.")
            if not child or (order.task and not await child.tell(order.task)):
                child = await self._start(context, order, child)
        if order.wait or not order.task:
            return await child.answer(context)
        told = f'It is at work. delegate(name="{child.name}") waits for its answer.'
        return ToolResult(told, details=child.details)

    async def _start(self, context: Context, order: Order, before: "Child | None") -> "Child":
        from .children import start

        limit = context.settings.limits.run_tokens
        if self.family.born >= MAX_CHILDREN:
            raise ToolError(f"A run may start {MAX_CHILDREN} sub-agents at most. Do the rest yourself.")
        if limit and self.family.head.usage.total_tokens >= limit:
            raise ToolError(f"The run's {limit:,} tokens are spent (limits.run_tokens).")
        self.family.born += 1
        if before:
            await before.run.result()
        self.children.append(child := await start(self.runner, context, order, before))
        return child

    async def close(self) -> None:
        """No child outlives its parent's run."""
        running = [child for child in self.children if not child.run.end]
        for child in running:
            child.run.cancel()
        for child in running:
            if (await child.run.result()).status == "cancelled":
                self.runner.run.emit(events.Notice(f"The sub-agent {child.name} was stopped unfinished."))
