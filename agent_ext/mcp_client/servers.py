"""Keeps servers connected, in the background."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

from ..api import Item
from ..config import McpServerSettings, Settings
from ..config_files import mcp_secrets
from ..errors import AgentError, NotFound, ToolError
from ..messages import visible, well_formed
from ..network import tls_error
from ..secrets import Secrets
from ..tooling import Tool
from . import entries, names

if TYPE_CHECKING:
    from .link import Link

FIRST_PAUSE = 1
LONGEST_PAUSE = 300


class Server:
    def __init__(self, entry: McpServerSettings, settings: Settings, secrets: Secrets) -> None:
        self.entry, self.name, self.prefix = entry, entry.name, names.prefix(entry.name)
        self.follow(settings, secrets)
        self.state: entries.State = "disabled" if entry.disabled else "connecting"
        self.error = ""
        self.tools: dict[str, Tool] = {}
        """As last listed. They outlast a lost connection, so that a restart doesn't change the prompt."""
        self._link: Link | None = None
        self._task: asyncio.Task[None] | None = None
        self._settled = asyncio.Event()
        self._patience = 0.0
        self._closed = False

    def follow(self, settings: Settings, secrets: Secrets) -> None:
        self.settings, self.secrets = settings, Secrets([*secrets.values, *mcp_secrets(self.entry)])

    def said(self, text: str, limit: int) -> str:
        """The server's own words, fit to show."""
        text = visible(self.secrets.redact(well_formed(text[: limit + 10_000]))).strip()
        return text if len(text) <= limit else f"{text[:limit]}…"

    def start(self) -> None:
        if not (self._task or self._closed or self.entry.disabled):
            self._patience = time.monotonic() + self.settings.limits.mcp_wait_seconds
            self._task = asyncio.create_task(self._keep())
            self._task.add_done_callback(lambda _: self._settled.set())

    async def settle(self) -> None:
        """Wait for the first attempt, while it is young."""
        if self.state == "connecting":
            with suppress(TimeoutError):
                await asyncio.wait_for(self._settled.wait(), self._patience - time.monotonic())

    def link(self) -> "Link":
        if self._link is None:
            raise ToolError(f"The MCP server `{self.name}` is not connected, so nothing was sent to it.")
        return self._link

    def listed(self, link: "Link", tools: dict[str, Tool]) -> None:
        self._link, self.tools, self.state, self.error = link, tools, "connected", ""
        self._settled.set()

    def lost(self) -> None:
        self._link = None

    async def _keep(self) -> None:
        pause = FIRST_PAUSE
        while True:
            began = time.monotonic()
            try:
                entries.check(self.entry)
                link = await asyncio.to_thread(import_module, f"{__package__}.link")
                await link.Link(self).hold()
            except Exception as error:
                self.state, self.error = "failed", self.said(_reason(error), 1500)
            # A cancellation that meets a failure in the SDK's task groups comes out as that failure.
            if self._closed:
                return
            self._settled.set()
            pause = FIRST_PAUSE if time.monotonic() - began > LONGEST_PAUSE else pause
            await asyncio.sleep(pause)
            pause = min(pause * 2, LONGEST_PAUSE)

    def stop(self) -> set[asyncio.Task[None]]:
        """From any thread, as a face may be the first to read new settings. Returns what is left to await."""
        self._closed = True
        if self._task is None:
            return set()
        self._task.get_loop().call_soon_threadsafe(self._task.cancel)
        return {self._task}

    def view(self, set_in: str = "") -> entries.McpServerView:
        return entries.McpServerView(
            self.name,
            entries.transport(self.entry),
            self.said(entries.target(self.entry), 1000),
            self.state,
            self.error,
            [Item(name, tool.spec.description) for name, tool in self.tools.items()],
            list(self.entry.env),
            list(self.entry.headers),
            set_in,
        )


def _reason(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, AgentError):
        return str(error)
    advice = " For a private authority, set `ca_bundle` in agent.yaml." * bool(tls_error(error))
    return f"{type(error).__name__}: {error}{advice}"


class Servers:
    """None is started until it is needed."""

    def __init__(self) -> None:
        self.named: dict[str, Server] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def follow(self, wanted: Sequence[McpServerSettings], settings: Settings, secrets: Secrets) -> None:
        """A server whose own entry is unchanged keeps its connection."""
        before, self.named = self.named, {}
        for entry in {entry.name: entry for entry in wanted}.values():
            if entry.name in before and before[entry.name].entry.trait_values() == entry.trait_values():
                self.named[entry.name] = before.pop(entry.name)
                self.named[entry.name].follow(settings, secrets)
            else:
                self.named[entry.name] = Server(entry, settings, secrets)
        self._drop(before.values())

    def started(self) -> list[Server]:
        for server in self.named.values():
            server.start()
        return list(self.named.values())

    async def reconnect(self, name: str) -> None:
        if (old := self.named.get(name)) is None:
            raise NotFound(f"There is no MCP server `{name}`; `/mcp` lists them.")
        new = self.named[name] = Server(old.entry, old.settings, old.secrets)
        # The new process may need a port or a lock that the old one holds.
        await self._end([old])
        new.start()

    def _drop(self, servers: Iterable[Server]) -> None:
        self._closing = {task for task in self._closing if not task.done()}
        for server in servers:
            self._closing |= server.stop()

    async def _end(self, servers: Iterable[Server]) -> None:
        self._drop(servers)
        if self._closing:
            await asyncio.wait(self._closing)

    async def close(self) -> None:
        servers, self.named = self.named, {}
        await self._end(servers.values())
