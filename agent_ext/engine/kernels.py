"""The three places where code runs: a notebook's kernel, a scratch kernel, and the caller's busy cell."""

import ast
import asyncio
import functools
import json
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from queue import Empty
from typing import Any

from jupyter_core.utils import ensure_async

from .. import __version__, introspect
from ..api import Caller
from ..errors import ToolError
from ..events import Answer, Request
from ..interfaces import OnOutput, OnStart
from ..messages import Json, visible
from ..secrets import Secrets
from .output_widgets import Capturing

BRIEF_WAIT = 0.25
INSPECT_WAIT = 10.0
REPLY_WAIT = 2.0
POLL = 0.2
RESTART_POLLS = 50
GONE = "The kernel died or was restarted, and its variables are gone. Try again once it is back."
NOTHING_YET = "!No code has run yet, so there are no variables."
AUTHOR = "agent-ext"
# `exit()` would end the kernel, and the user's variables with it. For the user's own cells it still does.
_NO_EXIT = f"""
import sys, IPython
shell = IPython.get_ipython()
def ask_exit(ask=shell.ask_exit):
    sys.exit() if shell.get_parent()["header"].get("username") == {AUTHOR!r} else ask()
ask_exit.guards = True
if not hasattr(shell.ask_exit, "guards"):
    shell.ask_exit = ask_exit
"""

_cleanups: set[asyncio.Task[Any]] = set()


def _unseen(client: Any, code: str) -> str:
    """Sends Python that leaves no output, count or name behind."""
    hidden = f"__import__('builtins').exec({code!r}, {{}})"
    return str(client.execute(hidden, silent=True, stop_on_error=False))


def _found(summary: str) -> str:
    if summary.startswith("!"):
        raise ToolError(summary[1:])
    return summary


class CallerKernel:
    """A kernel that is busy with the cell that asked. It answers requests, as it can take no messages."""

    language = "python"

    def __init__(self, caller: Caller, ask: Callable[[Request], Awaitable[Answer]], secrets: Secrets) -> None:
        self._caller, self._ask, self._secrets = caller, ask, secrets

    async def execute(
        self, code: str, on_output: OnOutput | None = None, on_start: OnStart | None = None
    ) -> list[Json]:
        shown = visible(self._secrets.redact(code))
        return (await self._ask(Request("execute", text=code, preview=shown))).outputs

    async def variables(self) -> dict[str, str] | None:
        return self._caller.variables

    async def inspect(self, name: str) -> str:
        # Only the summaries for the prompt's own mentions come ready; later the variable may have changed.
        return _found(
            self._caller.summaries.pop(name, "") or (await self._ask(Request("inspect", text=name))).text
        )

    async def last_error(self) -> str:
        return self._caller.last_error


class ClientKernel:
    """A kernel that the engine talks to as one more client. Each operation has its own sockets."""

    def __init__(self, manager: Any) -> None:
        self._manager = manager

    def mark_active(self, now: object) -> None:
        self._manager.last_activity = now

    @property
    def language(self) -> str:
        return str(self._manager.kernel_spec.language).lower()

    async def _life(self) -> object:
        """Differs after a restart, and is None while the kernel is dead."""
        return self._manager.ready if await ensure_async(self._manager.is_alive()) else None

    async def _interrupt(self) -> None:
        await ensure_async(self._manager.interrupt_kernel())

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        import zmq.asyncio
        from jupyter_client.asynchronous.client import AsyncKernelClient

        client = AsyncKernelClient(context=zmq.asyncio.Context.instance())
        client.load_connection_info(self._manager.get_connection_info())
        client.session.username = AUTHOR
        try:
            yield client
        finally:
            # Closing doesn't linger, so a request that wasn't delivered never will be.
            for channel in (client._shell_channel, client._iopub_channel):
                if channel:
                    channel.close()

    async def _receive(self, channel: Any, request: str, life: object) -> Json:
        while True:
            try:
                message: Json = await channel.get_msg(timeout=POLL)
            except Empty:
                if life is None or await self._life() is not life:
                    raise ToolError(GONE) from None
                continue
            # A ready socket returns without yielding, and a flood of output would hold the event loop.
            await asyncio.sleep(0)
            if message["parent_header"].get("msg_id") == request:
                return message

    @asynccontextmanager
    async def _idle(self) -> AsyncIterator[tuple[Any, object]]:
        """Connect once the kernel is up and idle and we hear it, as a queued request can't be recalled."""
        for _ in range(RESTART_POLLS):
            life = await self._life()
            with self._connected() as client:
                iopub = client.iopub_channel
                try:
                    info = await self._receive(client.shell_channel, client.kernel_info(), life)
                    while not await iopub.socket.poll(50):
                        await self._receive(client.shell_channel, client.kernel_info(), life)
                except ToolError:
                    continue
                if info["content"].get("implementation") == "ipython":
                    _unseen(client, _NO_EXIT)
                yield client, life
                return
        raise ToolError(GONE)

    async def execute(
        self, code: str, on_output: OnOutput | None = None, on_start: OnStart | None = None
    ) -> list[Json]:
        # An interrupt must find the code running, so the exchange outlives a cancelled caller.
        stop = asyncio.Event()
        exchange = asyncio.ensure_future(self._execute(code, on_output or (lambda _: None), on_start, stop))
        try:
            return await asyncio.shield(exchange)
        except asyncio.CancelledError:
            stop.set()
            _cleanups.add(exchange)
            exchange.add_done_callback(_cleanups.discard)
            exchange.add_done_callback(lambda done: done.cancelled() or done.exception())
            await asyncio.wait([exchange], timeout=0.05)
            raise

    async def _execute(
        self, code: str, show: OnOutput, on_start: OnStart | None, stop: asyncio.Event
    ) -> list[Json]:
        loop, running = asyncio.get_running_loop(), asyncio.Event()
        timer: asyncio.TimerHandle | None = None

        def flush() -> None:
            nonlocal timer
            timer = None
            if not stop.is_set():
                show(outputs.snapshot())

        async def interrupt(exchange: Any) -> None:
            await stop.wait()
            if request:
                await running.wait()
                await self._interrupt()
            exchange.cancel()

        request = ""
        watcher = asyncio.create_task(interrupt(asyncio.current_task()))
        try:
            async with self._idle() as (client, life):
                request = client.execute(code, allow_stdin=False, stop_on_error=False)
                outputs = Capturing(request)
                while True:
                    message = await self._receive(client.iopub_channel, request, life)
                    kind, content = message["msg_type"], message["content"]
                    if kind == "execute_input":
                        running.set()
                        if on_start:
                            on_start(content.get("execution_count"))
                    elif kind == "status" and content["execution_state"] == "idle":
                        break
                    outputs.add(kind, content)
                    timer = timer or loop.call_later(0.1, flush)
                watcher.cancel()
                await self._conclude(client, request, life, outputs)
        finally:
            watcher.cancel()
            if timer:
                timer.cancel()
        if not running.is_set():
            raise ToolError("The kernel skipped this code, as a cell before it failed. Try again.")
        return outputs.snapshot()

    async def _conclude(self, client: Any, request: str, life: object, outputs: Capturing) -> None:
        """The answer to `name?` comes in the reply. The filling may have to queue behind the user's cells."""
        with suppress(TimeoutError, ToolError):
            async with asyncio.timeout(REPLY_WAIT):
                reply = await self._receive(client.shell_channel, request, life)
                for payload in reply["content"].get("payload") or []:
                    if payload.get("source") == "page":
                        outputs.add("display_data", {"data": payload["data"], "metadata": {}})
                if self.language == "python" and (filling := outputs.filling()):
                    await self._receive(client.shell_channel, _unseen(client, filling), life)

    async def _introspect(self, function: str, *arguments: str, wait: float) -> Any:
        if self.language != "python":
            raise ToolError(f"This works in Python kernels only. Use run_code, in {self.language}.")
        expressions = {"value": _introspection(function, arguments)}
        with self._connected() as client:
            request = client.execute(
                "", silent=True, store_history=False, user_expressions=expressions, stop_on_error=False
            )
            try:
                async with asyncio.timeout(wait):
                    reply = await self._receive(client.shell_channel, request, await self._life())
            except TimeoutError:
                raise ToolError("The kernel is busy. Try again when its cell has finished.") from None
        value = reply["content"].get("user_expressions", {}).get("value", {})
        if value.get("status") != "ok":
            raise ToolError(
                f"The kernel couldn't describe its variables ({value.get('ename')}). Use run_code."
            )
        return json.loads(ast.literal_eval(value["data"]["text/plain"]))

    async def variables(self) -> dict[str, str] | None:
        # A cell that has only just begun may be about to end, and its state may be stale.
        busy = getattr(self._manager, "execution_state", "") == "busy"
        try:
            return dict(await self._introspect("variables", wait=BRIEF_WAIT if busy else 4 * BRIEF_WAIT))
        except ToolError:
            return None

    async def inspect(self, name: str) -> str:
        return _found(await self._introspect("summary", name, wait=INSPECT_WAIT))

    async def last_error(self) -> str:
        return str(await self._introspect("last_error", wait=INSPECT_WAIT))


@functools.cache
def _source() -> str:
    return Path(introspect.__file__).read_text("utf-8")


def _introspection(function: str, arguments: tuple[str, ...]) -> str:
    """An expression that needs nothing installed in the kernel, and leaves no name in its namespace."""
    module = f"_agent_ext_{__version__}"
    blank = f"__import__('types').ModuleType({module!r})"
    scope = f"__import__('sys').modules.setdefault({module!r}, {blank}).__dict__"
    load = f"'as_json' in scope or __import__('builtins').exec({_source()!r}, scope)"
    return f"(lambda scope: ({load}, scope['as_json']{(function, *arguments)!r})[1])({scope})"


class OwnKernel(ClientKernel):
    """The kernel that this engine lives in, when there is no server and its cell has ended."""

    language = "python"

    def __init__(self, connection_file: str, interrupt: Callable[[], None]) -> None:
        from jupyter_client.connect import ConnectionFileMixin

        super().__init__(ConnectionFileMixin())
        self._manager.load_connection_file(connection_file)
        self._interrupt_main = interrupt

    async def _life(self) -> object:
        return self

    async def _interrupt(self) -> None:
        self._interrupt_main()


class ScratchKernel(ClientKernel):
    """Started in the workspace when there is no other, and again after it dies."""

    def __init__(
        self, workspace: Path, environ: dict[str, str], name: str = "", arguments: Sequence[str] = ()
    ) -> None:
        """`name` is an installed kernel's, to run a notebook in another language."""
        super().__init__(None)
        self._launch = {"cwd": workspace, "env": environ, "extra_arguments": list(arguments)}
        self._name, self._starting = name, asyncio.Lock()

    @property
    def language(self) -> str:
        return super().language if self._manager else "python"

    async def _start(self) -> None:
        async with self._starting:
            if self._manager and await self._life():
                return
            # A kernel dies at once if another program takes one of its ports while it starts.
            for _ in range(2):
                await self.close()
                self._manager = await asyncio.to_thread(_new_manager, self._name)
                quiet = subprocess.DEVNULL
                await self._manager.start_kernel(**self._launch, stdout=quiet, stderr=quiet)
                with self._connected() as client, suppress(ToolError):
                    await self._receive(client.shell_channel, client.kernel_info(), await self._life())
                    return

    async def execute(
        self, code: str, on_output: OnOutput | None = None, on_start: OnStart | None = None
    ) -> list[Json]:
        await self._start()
        return await super().execute(code, on_output, on_start)

    async def _introspect(self, function: str, *arguments: str, wait: float) -> Any:
        if self._manager and await self._life():
            return await super()._introspect(function, *arguments, wait=wait)
        return {"variables": {}, "last_error": "", "summary": NOTHING_YET}[function]

    async def close(self) -> None:
        if self._manager:
            manager, self._manager = self._manager, None
            if manager.has_kernel:
                await manager.shutdown_kernel(now=True)


def _new_manager(name: str) -> Any:
    from jupyter_client.kernelspec import KernelSpecManager, NoSuchKernel
    from jupyter_client.manager import AsyncKernelManager

    # With no directories to search, `python3` is the interpreter that we run on.
    specs = KernelSpecManager() if name else KernelSpecManager(kernel_dirs=[])
    manager = AsyncKernelManager(kernel_name=name or "python3", kernel_spec_manager=specs)
    try:
        assert manager.kernel_spec  # Finding it imports ipykernel, so it is done on this thread.
    except NoSuchKernel:
        raise ToolError(
            f"The notebook's kernel, {name}, isn't installed. The user can pick another."
        ) from None
    return manager
