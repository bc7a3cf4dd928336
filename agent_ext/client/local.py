"""The engine in this process, on an event loop and a thread of its own."""

import asyncio
import concurrent.futures.thread  # noqa: F401  Its exit hook must be registered before ours.
import functools
import os
import threading
import weakref
from collections.abc import Awaitable, Coroutine
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import parse_qsl

import msgspec

from ..engine import routes
from ..engine.core import Engine
from ..errors import BadRequest
from ..interfaces import Store
from . import Client, Post

T = TypeVar("T")
THREAD = "agent-ext"
_engines: dict[int, weakref.WeakSet[Engine]] = {}


@functools.cache
def _event_loop(pid: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=THREAD, daemon=True).start()
    # Unlike `atexit`, this comes before thread pools shut down, and closing an engine needs them.
    threading._register_atexit(_close_engines, pid, loop)  # type: ignore[attr-defined]
    return loop


def _close_engines(pid: int, loop: asyncio.AbstractEventLoop) -> None:
    """Background work that was inside DuckDB when the interpreter ended would abort the process."""
    for engine in list(_engines.get(pid, ())) if pid == os.getpid() else ():
        asyncio.run_coroutine_threadsafe(engine.close(), loop).result()


class LocalClient(Client):
    def __init__(self, store: Store | None = None) -> None:
        self.engine = Engine(store=store)
        self._loop = _event_loop(os.getpid())
        _engines.setdefault(os.getpid(), weakref.WeakSet()).add(self.engine)

    def submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def require_own_thread(self) -> None:
        if threading.current_thread().name == THREAD:
            raise BadRequest("An async tool can't wait for an agent with `run`. Use `await agent.arun(…)`.")

    async def _dispatch(self, method: str, path: str, body: Any) -> Any:
        path, _, query = path.partition("?")
        route = routes.find(method, path)
        data = body if isinstance(body, bytes) else msgspec.json.encode(body or {})
        return await route.function(self.engine, **route.arguments(path, dict(parse_qsl(query)), data))

    def call(self, method: str, path: str, body: Any = None) -> Any:
        result = self.submit(self._dispatch(method, path, body)).result()
        if isinstance(result, Path):
            return result.read_bytes()
        return result if isinstance(result, bytes) else msgspec.json.decode(msgspec.json.encode(result))

    def listen(self, method: str, path: str, body: Any, post: Post) -> None:
        self.relay(self._dispatch(method, path, body), post)

    def relay(self, opening: Awaitable[routes.Stream], post: Post) -> None:
        async def relay() -> None:
            try:
                stream = await opening
                async for batch in stream.run.follow(stream.after):
                    post(batch)
            except Exception as error:
                post(error)
            else:
                post(None)

        self.submit(relay())


_shared: dict[int, LocalClient] = {}
_sharing = threading.RLock()


def shared() -> LocalClient:
    """One engine serves the whole process. A forked child gets its own, as threads aren't inherited."""
    with _sharing:
        if os.getpid() not in _shared:
            _shared[os.getpid()] = LocalClient()
        return _shared[os.getpid()]
