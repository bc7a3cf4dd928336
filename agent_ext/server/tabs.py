"""The browser tabs that have notebooks open, each on a standing WebSocket. This needs no engine.

A tab sends `state`, a newline and JSON whenever what it has open changes. It answers a request with the
request's id, a newline and JSON, and gives the same answer if the request comes again after a reconnect.
"""

from __future__ import annotations

import asyncio
import json
import os
import time
import uuid
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from jupyter_server.auth.decorator import ws_authenticated
from jupyter_server.base.websocket import WebSocketMixin
from jupyter_server.serverapp import ServerApp
from tornado.websocket import WebSocketClosedError, WebSocketHandler

from ..errors import ConfigError
from ..notebooks import pending
from ..notebooks.tabs import Stale, Tabs, claim, moved
from .admission import Guarded

RECONNECT_SECONDS = 10.0
ANSWER_SECONDS = 60.0
UNSAVED_SECONDS = 600.0
"""How long a lost tab's unsaved edits keep the agent from writing that notebook's file."""
GOING_AWAY = 1001
CONTENTS_EVENTS = "https://events.jupyter.org/jupyter_server/contents_service/v1"


@dataclass
class Shown:
    path: str
    """As the tab knows it."""
    unsaved: bool
    focus: dict[str, Any] | None


@dataclass
class BrowserTab:
    socket: TabSocket | None = None
    notebooks: dict[Path, Shown] = field(default_factory=dict)
    active: Path | None = None
    used: float = 0.0
    lost: bool = False
    """It dropped, and didn't come back in time."""
    waiting: dict[str, tuple[bytes, asyncio.Future[str | None]]] = field(default_factory=dict)
    timer: asyncio.TimerHandle | None = None

    def send(self, message: bytes) -> None:
        if self.socket:
            with suppress(WebSocketClosedError):
                self.socket.write_message(message).add_done_callback(lambda sent: sent.exception())

    async def ask(self, path: Path, request: bytes) -> str:
        if self.lost or path not in self.notebooks:
            raise Stale
        id, answer = uuid.uuid4().hex, asyncio.get_running_loop().create_future()
        head = json.dumps({"id": id, "path": self.notebooks[path].path}).encode()
        self.waiting[id] = message, _ = b"%b,%b" % (head[:-1], request[1:]), answer
        self.send(message)
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                text: str | None = await answer
        except TimeoutError:
            # Frozen, or on a computer that sleeps. When it wakes it connects anew, and catches up.
            text, socket = None, self.socket
            if socket:
                socket.close()
                socket.on_close()
        finally:
            del self.waiting[id]
        if text is None:
            raise Stale
        return text

    def answer(self, id: str, text: str | None) -> None:
        if id in self.waiting and not self.waiting[id][1].done():
            self.waiting[id][1].set_result(text)


class BrowserTabs(Tabs):
    def __init__(self, server: ServerApp, overrides: Mapping[str, Any]) -> None:
        self._root, self._overrides = server.root_dir, overrides
        assert server.event_logger
        server.event_logger.add_listener(schema_id=CONTENTS_EVENTS, listener=self._contents_changed)
        self._tabs: dict[str, BrowserTab] = {}
        self._claimed: list[str] = []
        self._disk = ThreadPoolExecutor(1, "agent-ext tabs")
        self.on_rename: Callable[[Path, Path], None] = lambda old, new: None

    def _real(self, path: str) -> Path:
        return Path(os.path.realpath(os.path.join(self._root, path.lstrip("/"))))

    def _showing(self, path: Path) -> list[BrowserTab]:
        return [tab for tab in list(self._tabs.values()) if path in tab.notebooks]

    def holder(self, path: Path) -> BrowserTab | None:
        tabs = [tab for tab in self._showing(path) if not tab.lost]
        return max(tabs, key=lambda t: (t.notebooks[path].unsaved, bool(t.socket), t.used), default=None)

    def focus(self, path: Path) -> dict[str, Any] | None:
        tab = max((tab for tab in self._showing(path) if tab.socket), key=lambda tab: tab.used, default=None)
        return tab.notebooks[path].focus if tab else None

    def active(self, within: Path) -> str | None:
        tabs = [tab for tab in self._tabs.values() if not tab.lost and tab.active in tab.notebooks]
        tab = max(tabs, key=lambda tab: tab.used, default=None)
        inside = tab and tab.active and tab.active.is_relative_to(within)
        return tab.notebooks[tab.active].path if tab and tab.active and inside else None

    def alert(self) -> bool:
        for tab in self._tabs.values():
            tab.send(b'{"news": "requests"}')
        return any(tab.socket for tab in self._tabs.values())

    def tell(self, path: Path, news: Literal["saved", "reviews"]) -> None:
        for tab in self._showing(path):
            tab.send(json.dumps({"news": news, "path": tab.notebooks[path].path}).encode())

    def obstacle(self, path: Path) -> str:
        if any(tab.lost for tab in self._showing(path)):
            return "A tab with unsaved edits to it has lost its connection. Ask the user to return to it"
        return super().obstacle(path)

    def _claim(self) -> None:
        paths = sorted({str(path) for tab in self._tabs.values() for path in tab.notebooks})
        if paths != self._claimed:
            self._claimed = paths
            self._disk.submit(claim, paths)

    async def _with_reviews(self, function: Callable[..., Any], *paths: Path) -> Any:
        def work() -> Any:
            from ..config_files import load

            return function(load(self._overrides).data_dir, *paths)

        with suppress(ConfigError):
            return await asyncio.wrap_future(self._disk.submit(work))

    async def heard(self, id: str, socket: TabSocket, message: str) -> None:
        head, _, text = message.partition("\n")
        tab = self._tabs.setdefault(id, BrowserTab())
        if head != "state":
            return tab.answer(head, text)
        state, returned = json.loads(text), tab.socket is not socket
        known = set() if returned else set(tab.notebooks)
        tab.notebooks = {self._real(shown["path"]): Shown(**shown) for shown in state["notebooks"]}
        tab.active = self._real(state["active"]) if state.get("active") else None
        tab.socket, tab.lost = socket, False
        tab.used = time.monotonic() if state["focused"] else tab.used
        if tab.timer:
            tab.timer.cancel()
        self._claim()
        for request, _answer in tab.waiting.values() if returned else ():
            tab.send(request)
        for path in set(tab.notebooks) - known:
            self.tell(path, "saved")
            if await self._with_reviews(pending.load, path):
                self.tell(path, "reviews")
        return None

    def dropped(self, id: str, socket: TabSocket) -> None:
        """A tab that was closed says so. Any other may still be open, and is waited for."""
        tab = self._tabs.get(id)
        if tab and tab.socket is socket:
            tab.socket = None
            if socket.close_code == GOING_AWAY:
                self._give_up(id, keep_unsaved=False)
            else:
                tab.timer = asyncio.get_running_loop().call_later(RECONNECT_SECONDS, self._give_up, id, True)

    def _give_up(self, id: str, keep_unsaved: bool) -> None:
        tab = self._tabs[id]
        tab.lost = True
        tab.notebooks = {path: s for path, s in tab.notebooks.items() if s.unsaved and keep_unsaved}
        for request in tab.waiting:
            tab.answer(request, None)
        if tab.notebooks:
            tab.timer = asyncio.get_running_loop().call_later(UNSAVED_SECONDS, self._give_up, id, False)
        else:
            del self._tabs[id]
        self._claim()

    async def _contents_changed(self, logger: Any, schema_id: str, data: dict[str, Any]) -> None:
        """Listens to the contents service, which knows of a rename before any tab does."""
        if data.get("action") == "rename":
            given = Path(data["source_path"]), Path(data["path"])
            old, new = self._real(data["source_path"]), self._real(data["path"])
            for tab in self._tabs.values():
                tab.active = tab.active and moved(tab.active, old, new)
                for path in [path for path in tab.notebooks if path.is_relative_to(old)]:
                    shown = tab.notebooks[moved(path, old, new)] = tab.notebooks.pop(path)
                    shown.path = moved(Path(shown.path), *given).as_posix()
            self.on_rename(old, new)
            self._claim()
            await self._with_reviews(pending.rename, old, new)

    def close(self) -> None:
        self._disk.submit(claim, []).result()


class TabSocket(WebSocketMixin, WebSocketHandler, Guarded):
    def initialize(self, tabs: BrowserTabs) -> None:
        self._tabs = tabs

    @property
    def max_message_size(self) -> int:
        """A cell that is deleted comes whole, outputs and all, so that it can be put back."""
        return 200_000_000

    @ws_authenticated
    async def get(self, id: str) -> None:
        self._id = id
        await self.require("execute")
        await super().get()

    async def on_message(self, message: str | bytes) -> None:
        try:
            await self._tabs.heard(self._id, self, str(message))
        except (ValueError, LookupError, TypeError, AttributeError):
            self.close(1003, "Not understood. Reload the page.")

    def on_close(self) -> None:
        self._tabs.dropped(self._id, self)
