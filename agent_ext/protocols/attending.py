"""Follows a run for a program on the engine's own event loop."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

from ..engine.runs import Run, explain
from ..errors import Conflict
from ..events import AgentEnd, Answer, Event, Request, RequestEnd

Show = Callable[[Event], Awaitable[None]]
Ask = Callable[[Request], Awaitable[Answer]]
LABELS = {"once": "Allow", "session": "Allow for this session", "always": "Always allow", "deny": "Decline"}


async def attend(run: Run, show: Show, ask: Ask, stop: asyncio.Event) -> AgentEnd:
    """`ask` is cancelled when its request ends otherwise. The run never outlives this call."""

    async def answer(request: Request) -> None:
        try:
            given = await ask(request)
        except Exception as error:
            given = Answer("deny", f"The user couldn't be asked. {explain(error)}")
        if request.kind == "approval" and given.decision not in request.options:
            given = Answer("deny", f"The decision must be one of {', '.join(request.options)}.")
        # A browser tab may have answered first.
        with suppress(KeyError, Conflict):
            run.answer(request.id, given)

    async def obey() -> None:
        await stop.wait()
        run.cancel()

    tasks = {"": asyncio.create_task(obey())}
    try:
        async for batch in run.follow():
            for event in batch:
                await show(event)
                if isinstance(event, Request):
                    tasks[event.id] = asyncio.create_task(answer(event))
                elif isinstance(event, RequestEnd):
                    tasks.pop(event.id).cancel()
    finally:
        run.cancel()
        for task in tasks.values():
            task.cancel()
    assert run.end
    return run.end
