"""The chat as an ipywidget. labextension/src/standalone/loader.ts is the other end of its comm."""

import gzip
import queue
import threading
import time
from pathlib import Path
from typing import Any

import anywidget
import msgspec
from traitlets import Unicode

from ..errors import NotFound
from ..events import Event
from ..messages import Json
from . import connection

STATIC = Path(__file__).parents[1] / "static"
MODULES = ("widget", "highlight", "maths")
BATCH_SECONDS = 0.03
"""Jupyter drops a kernel's messages past 1,000 a second, so events go in batches."""


def _script(name: str) -> str:
    return gzip.decompress((STATIC / f"{name}.js.gz").read_bytes()).decode()


class ChatPanel(anywidget.AnyWidget):
    """The chat in a cell's output. It continues the magics' conversation, or the one named `session`."""

    _esm = _script("loader")

    session_id = Unicode(None, allow_none=True, help="The open session; empty for a new one.").tag(sync=True)

    def __init__(self, session: str = "", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._name = session
        self._link = connection.current()
        self._following: set[str] = set()
        self._uploads: dict[str, list[bytes]] = {}
        self.on_msg(self._receive)

    def __repr__(self) -> str:
        return "ChatPanel()"

    def _receive(self, _: object, request: Json, buffers: list[bytes]) -> None:
        match request["action"]:
            case "drop":
                self._following.discard(request["id"])
            case "piece":
                self._uploads.setdefault(request["upload"], []).extend(buffers)
                self.send({"id": request["id"]})
            case action:
                if action == "follow":
                    self._following.add(request["id"])
                # The kernel must stay free: the engine sends it the agent's code.
                threading.Thread(target=self._reply, args=(request,), daemon=True).start()

    def _reply(self, request: Json) -> None:
        try:
            reply = {"value": self._answer(request)}
        except Exception as error:
            reply = {"error": str(error) or repr(error), "status": getattr(error, "status", 500)}
        buffers = [reply.pop("value")] if isinstance(reply.get("value"), bytes) else None
        self.send({"id": request["id"], **reply}, buffers)

    def _answer(self, request: Json) -> Any:
        link = self._link
        match request:
            case {"action": "module", "name": name} if name in MODULES:
                return _script(name)
            case {"action": "greet"}:
                session_id = link.session_id(self._name) if self.session_id is None else self.session_id
                return {
                    "session_id": session_id or None,
                    "kernel_id": link.kernel_id,
                    "server": link.server,
                    "directory": link.directory,
                }
            case {"action": "call", "method": method, "path": path}:
                return link.client.call(method, path, request.get("body"))
            case {"action": "upload", "upload": upload, "path": path}:
                return link.client.call("POST", path, b"".join(self._uploads.pop(upload, [])))
            case {"action": "discard", "upload": upload}:
                return bool(self._uploads.pop(upload, None))
            case {"action": "follow", "id": id, "run_id": run_id, "after": after}:
                return self._relay(id, f"runs/{run_id}/events?after={after}")
        raise NotFound("The page asked for something that this widget lacks. Reload the page.")

    def _relay(self, id: str, path: str) -> None:
        inbox: queue.SimpleQueue[list[Event] | BaseException | None] = queue.SimpleQueue()
        self._link.client.listen("GET", path, None, inbox.put)
        while id in self._following:
            items = [inbox.get(), *(inbox.get() for _ in range(inbox.qsize()))]
            events = [event for item in items if isinstance(item, list) for event in item]
            self.send({"id": id, "value": msgspec.to_builtins(events), "more": True})
            if not isinstance(items[-1], list):
                self._following.discard(id)
            if isinstance(items[-1], BaseException):
                raise items[-1]
            time.sleep(BATCH_SECONDS)
