"""A server as a child process. The SDK's own transport needs asyncio subprocesses, so this uses threads."""

import asyncio
import atexit
import os
import queue
import re
import shutil
import subprocess
import sysconfig
import threading
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
from mcp.client.stdio import DEFAULT_INHERITED_ENV_VARS
from mcp.shared.message import SessionMessage
from mcp.types import jsonrpc_message_adapter

from ..errors import ConfigError
from ..process import TAG, environment, kill_tree
from .servers import Server

MAX_MESSAGE = 32_000_000
GRACE_SECONDS = 1
# What `npx` and `uvx` need besides, to download a server.
_ALSO_INHERITED = re.compile(r"LANG|LC_\w+|TZ|TMPDIR|\w+_PROXY|SSL_CERT_\w+|NODE_EXTRA_CA_CERTS", re.I)


class Child:
    def __init__(self, server: Server) -> None:
        self._server, self._tag = server, uuid.uuid4().hex
        self._input: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._ended = threading.Event()
        self._starting = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._words = b""

    @property
    def last_words(self) -> str:
        """The end of what it wrote besides messages."""
        return self._server.said(self._words.decode(errors="replace"), 20_000)[-1000:]

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[tuple[Any, Any]]:
        heard, reading = anyio.create_memory_object_stream[SessionMessage]()
        writing, said = anyio.create_memory_object_stream[SessionMessage]()
        loop = asyncio.get_running_loop()

        def hear(message: SessionMessage | None) -> None:
            if not loop.is_closed():
                passing = heard.send(message) if message else heard.aclose()
                asyncio.run_coroutine_threadsafe(passing, loop).result()

        async def say() -> None:
            async for sent in said:
                line = sent.message.model_dump_json(by_alias=True, exclude_unset=True)
                self._input.put(f"{line}\n".encode())

        with heard, reading, writing, said:
            saying = asyncio.create_task(say())
            try:
                await asyncio.to_thread(self._start, hear)
                yield reading, writing
            finally:
                saying.cancel()
                reading.close()
                with anyio.CancelScope(shield=True):
                    await asyncio.to_thread(self._end)

    def _start(self, hear: Callable[[SessionMessage | None], None]) -> None:
        entry = self._server.entry
        environ = {
            name: value
            for name, value in environment(self._server.secrets).items()
            if name in DEFAULT_INHERITED_ENV_VARS or _ALSO_INHERITED.fullmatch(name)
        } | entry.env
        # Never a workspace by default: `npx` and `python -m` run what they find in their directory.
        directory = Path(entry.cwd or Path(self._server.settings.data_dir, "mcp"))
        if not entry.cwd:
            directory.parent.mkdir(0o700, parents=True, exist_ok=True)
            directory.mkdir(exist_ok=True)
        command = os.path.expanduser(entry.command)
        path = os.pathsep.join([*os.get_exec_path(environ), sysconfig.get_path("scripts")])
        program = shutil.which(directory / command if os.path.dirname(command) else command, path=path)
        if program is None:
            raise ConfigError(
                f"The program `{command}` was not found. Install it, or give its full path as `command`, "
                "with its arguments in `args`."
            )
        with self._starting:
            if self._ended.is_set():
                return
            self._process = process = subprocess.Popen(
                [program, *entry.args],
                cwd=directory,
                env=environ | {TAG: self._tag},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
            atexit.register(self._end)
            for work in (self._feed, self._overhear, self._outlive, lambda _: self._read(process, hear)):
                threading.Thread(target=work, args=(process,), name="agent-ext mcp", daemon=True).start()

    def _feed(self, process: Any) -> None:
        with suppress(OSError), process.stdin as pipe:
            while data := self._input.get():
                pipe.write(data)
                pipe.flush()

    def _read(self, process: Any, hear: Callable[[SessionMessage | None], None]) -> None:
        with process.stdout as pipe, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            while line := pipe.readline(MAX_MESSAGE):
                if len(line) == MAX_MESSAGE:
                    self._note(f"\nIt sent a message of over {MAX_MESSAGE:,} bytes.".encode())
                    break
                try:
                    text = line.decode(errors="replace")
                    hear(SessionMessage(jsonrpc_message_adapter.validate_json(text, by_name=False)))
                except ValueError:
                    self._note(line)
            hear(None)

    def _overhear(self, process: Any) -> None:
        with process.stderr as pipe:
            while data := pipe.read1():
                self._note(data)

    def _note(self, data: bytes) -> None:
        self._words = (self._words + data)[-4000:]

    def _outlive(self, process: Any) -> None:
        """What it leaves behind would hold its pipes open, and hide that it has ended."""
        process.wait()
        kill_tree(process.pid, self._tag)
        self._ended.set()

    def _end(self) -> None:
        atexit.unregister(self._end)
        with self._starting:
            if self._process is None:
                self._ended.set()
                return
        self._input.put(b"")
        for stop in (self._process.terminate, self._process.kill):
            if not self._ended.wait(GRACE_SECONDS):
                stop()
        self._ended.wait(5)
