"""`browser`: what a call asks for, and the thread that a session's Chromium lives on."""

import asyncio
import os
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from importlib import import_module
from typing import Any

from ...errors import ToolError
from ...messages import ToolResult
from ...process import environment
from ...secrets import Secrets
from ...tooling import Action, Context
from .requests import effects, host_of, parse, privacy_note
from .steps import ACTING, READING, Step

_STATE = "agent_ext.browser"


if sys.platform == "win32":
    from asyncio import ProactorEventLoop as _SystemLoop
else:
    from asyncio import SelectorEventLoop as _SystemLoop


class _Loop(_SystemLoop):
    """Playwright needs asyncio subprocesses, which Jupyter's loop lacks on Windows, so it gets its own."""

    def __init__(self, secrets: Secrets) -> None:
        super().__init__()
        self._secrets = secrets

    async def subprocess_exec(self, *arguments: Any, **options: Any) -> Any:
        """Playwright has no option to keep keys from its driver."""
        withheld = os.environ.keys() - environment(self._secrets)
        given = options.pop("env", None) or os.environ
        kept = {name: value for name, value in given.items() if name not in withheld}
        return await super().subprocess_exec(*arguments, env=kept, **options)


class _Session:
    def __init__(self) -> None:
        self.hosts: set[str] = set()
        """Those that the open page has been let reach."""
        self.shown: dict[object, tuple[str, ...]] = {}
        """By call, the hosts in its approval."""
        self.loop: asyncio.AbstractEventLoop | None = None

    def start(self, secrets: Secrets) -> asyncio.AbstractEventLoop:
        from .chromium import Chromium

        loop = self.loop = _Loop(secrets)
        self.chromium = Chromium()
        self.busy, self._closing = asyncio.Lock(), asyncio.Event()
        self._closed: Future[None] = Future()

        async def live() -> None:
            await self._closing.wait()
            async with self.busy:
                await self.chromium.close()

        def work() -> None:
            try:
                with asyncio.Runner(loop_factory=lambda: loop) as runner:
                    runner.run(live())
            finally:
                self._closed.set_result(None)

        threading.Thread(target=work, name="agent-ext browser", daemon=True).start()
        return loop

    async def close(self) -> None:
        loop, self.loop, self.hosts = self.loop, None, set()
        if loop:
            loop.call_soon_threadsafe(self._closing.set)
            await asyncio.shield(asyncio.wrap_future(self._closed))


def _writes(steps: Sequence[Step], write: bool) -> bool:
    return write or any(step.action in ACTING for step in steps)


def describe(context: Context, steps: Sequence[Step], allow: Sequence[str], write: bool) -> Action:
    try:
        import_module(".chromium", __package__)
    except ImportError:
        raise ToolError(
            "The browser is not installed. The user can run `pip install 'agent-ext[browser]'` "
            "in the environment of the Jupyter server."
        ) from None
    for step in steps:
        step.check()
    session: _Session = context.run.notes.setdefault(_STATE, _Session())
    kept = [] if steps[0].action == "open" else sorted(session.hosts)
    urls = [parse(step.value or "") for step in steps if step.action == "open"]
    urls += [parse(host if "://" in host else f"http://{host}") for host in (*kept, *allow)]
    if not urls:
        raise ToolError("No page is open. Begin with the step `open`.")
    hosts = session.shown[context.call_id, *steps, *allow] = tuple(dict.fromkeys(map(host_of, urls)))
    write = _writes(steps, write)
    note = f"The page's scripts run, and can {'send anything to' if write else 'read from'} these hosts only."
    return Action(
        effects(write),
        hosts=hosts,
        preview="\n".join(map(str, steps)),
        language="text",
        note=f"{note} {privacy_note(*urls)}".strip(),
    )


async def visit(context: Context, steps: Sequence[Step], allow: Sequence[str], write: bool) -> ToolResult:
    session: _Session = context.run.notes[_STATE]
    # Not worked out afresh: a call beside this one may have changed the page since the approval.
    hosts, write = set(session.shown.pop((context.call_id, *steps, *allow))), _writes(steps, write)
    if not any(step.action in READING for step in steps):
        steps = [*steps, Step("text")]
    home = asyncio.get_running_loop()

    async def ask(action: Action) -> None:
        # Once let in, the host gets all that this call may do.
        await context.authorise(replace(action, effects=action.effects | effects(write)))

    async def authorise(action: Action) -> None:
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(ask(action), home))

    async def work() -> ToolResult:
        async with session.busy:
            outcome = await session.chromium.visit(context, steps, hosts, write, authorise)
            session.hosts = hosts if outcome.url else set()
        where = [f"[The page is {outcome.url[:2000]}]"] if outcome.url else []
        return ToolResult("\n\n".join([*outcome.parts, *where]), tuple(outcome.images), outcome.failed)

    if session.loop is None:
        context.run.cleanups.push_async_callback(session.close)
    loop = session.loop or session.start(context.run.secrets)
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work(), loop))
