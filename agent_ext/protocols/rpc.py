"""JSON-RPC 2.0 on a Unix socket, one message a line."""

import asyncio
import hmac
import os
import socket
import stat
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from .. import api, plugins
from ..engine import routes
from ..engine.core import Engine
from ..engine.job import Parts
from ..engine.runs import explain
from ..errors import AgentError, BadRequest, Conflict, NotFound
from ..events import Answer
from ..messages import Json

MAX_LINE = 16 << 20
MAX_CALLS = 64
"""In progress on one connection, and in one batch."""
PARSE, INVALID, NO_METHOD, PARAMS, INTERNAL = -32700, -32600, -32601, -32602, -32603
FAILED, DENIED = -32000, -32001
METHODS = (
    *("authenticate", "ping", "state", "prompt", "answer", "cancel", "set_model", "tools", "plugins"),
    *("messages", "session_list", "session_clear"),
)
Send = Callable[..., Awaitable[None]]


class _Call(Struct):
    jsonrpc: Literal["2.0"]
    method: str
    params: Json | list[Any] | None = None
    id: str | int | float | UnsetType | None = UNSET


def _take(params: Json, name: str, kind: Any, default: Any = UNSET) -> Any:
    if name not in params and default is UNSET:
        raise msgspec.ValidationError(f"`{name}` is missing")
    try:
        return msgspec.convert(params.pop(name, default), kind)
    except msgspec.ValidationError as error:
        raise msgspec.ValidationError(f"`{name}`: {error}") from None


class Service:
    """The methods. All connections share one session, unless a call names another in the workspace."""

    def __init__(self, engine: Engine, session_id: str, defaults: Json) -> None:
        """`defaults` are fields of a `Prompt`."""
        self._engine, self._session_id, self._defaults = engine, session_id, defaults

    async def call(self, method: str, params: Json, send: Send) -> object:
        if method == "authenticate":
            return True
        engine, id = self._engine, _take(params, "session", str, self._session_id)
        workspace = (await engine.conversation(self._session_id)).session.workspace
        if (await engine.conversation(id)).session.workspace != workspace:
            raise NotFound(f"The session {id} belongs to another workspace.")
        if method == "prompt":
            return await self._prompt(id, params, send)
        if method == "answer":
            engine.answer(_take(params, "id", str), msgspec.convert(params, Answer))
            return None
        model = _take(params, "model", api.Name | None) if method == "set_model" else None
        if params:
            raise msgspec.ValidationError(f"`{method}` takes no `{next(iter(params))}`")
        match method:
            case "ping":
                return await routes.health(engine)
            case "state":
                return await self._state(id)
            case "cancel":
                run = (await engine.conversation(id)).active
                return await routes.cancel_run(engine, run.id) if run else None
            case "set_model":
                await routes.change_session(engine, id, api.SessionChange(model=model))
                return await self._state(id)
            case "tools":
                return await routes.catalogue(engine, id)
            case "plugins":
                return {"plugins": (await engine.ready()).secrets.redact_json(plugins.active().listing())}
            case "messages":
                return {"messages": (await routes.read_session(engine, id)).messages}
            case "session_list":
                return await routes.list_sessions(engine, workspace=workspace)
            case _:
                await (await engine.start(id, api.Prompt("/reset"))).result()
                return await self._state(id)

    async def _state(self, id: str) -> Json:
        conversation = await self._engine.conversation(id)
        session, run, model = conversation.session, conversation.active, None
        with suppress(AgentError):
            model = (await self._engine.setup.catalog.model(session.model, Path(session.workspace))).name
        requests = [request for request, _ in run.pending.values()] if run else []
        return {"session": session, "model": model, "run_id": run and run.id, "requests": requests}

    async def _prompt(self, id: str, params: Json, send: Send) -> api.Result:
        attended = _take(params, "events", bool, True)
        prompt = replace(msgspec.convert(self._defaults | params, api.Prompt), caller=None)
        before = (await self._engine.conversation(id)).active
        run = await self._engine.start(id, prompt, Parts(attended=attended))
        # Whoever began a run gets its events, and a message that steers it must not double them.
        if attended and run is not before:
            async for batch in run.follow():
                await send(*({"jsonrpc": "2.0", "method": "event", "params": event} for event in batch))
        return await run.result()


def _error(id: object, code: int, message: str, **more: object) -> Json:
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message, **more}}


class Connection:
    def __init__(
        self, service: Service, token: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._service, self._token, self._reader, self._writer = service, token, reader, writer
        self._admitted, self._refused = not token, False

    async def serve(self) -> None:
        """A client that has closed its sending side still gets its answers. Its runs outlive it."""
        tasks: set[asyncio.Task[None]] = set()
        try:
            with suppress(OSError):
                while not self._refused and (line := await self._line()):
                    if len(tasks) >= MAX_CALLS or not self._admitted:
                        await self._handle(line, busy=len(tasks) >= MAX_CALLS)
                    else:
                        tasks.add(task := asyncio.create_task(self._handle(line)))
                        task.add_done_callback(tasks.discard)
                        await asyncio.sleep(0)
            await asyncio.gather(*tasks)
        finally:
            self._writer.close()

    async def _line(self) -> bytes:
        try:
            return await self._reader.readline()
        except ValueError:
            await self._send(_error(None, INVALID, f"A line may have at most {MAX_LINE:,} bytes."))
            return b""

    async def _send(self, *messages: object) -> None:
        """Only this client's own calls wait for it to read."""
        if not self._writer.is_closing():
            self._writer.write(msgspec.json.Encoder().encode_lines(messages))
            with suppress(OSError):
                await self._writer.drain()

    async def _handle(self, line: bytes, busy: bool = False) -> None:
        try:
            message = msgspec.json.decode(line)
        except (ValueError, RecursionError) as error:
            if line.strip():
                await self._send(_error(None, PARSE, f"This is not JSON: {error}"))
            return
        answer: object
        if isinstance(message, list) and 0 < len(message) <= MAX_CALLS:
            answer = [*filter(None, await asyncio.gather(*(self._answer(one, busy) for one in message)))]
        else:
            answer = await self._answer(message, busy)
        if answer:
            await self._send(answer)

    async def _answer(self, message: object, busy: bool) -> Json | None:
        try:
            call = msgspec.convert(message, _Call)
        except msgspec.ValidationError as error:
            return _error(None, INVALID, f"Send a JSON-RPC 2.0 request, or 1 to {MAX_CALLS} of them: {error}")
        answer = await self._outcome(call, busy)
        return None if call.id is UNSET else answer

    async def _outcome(self, call: _Call, busy: bool) -> Json:
        try:
            params = msgspec.convert(call.params or {}, Json)
            if call.method == "authenticate" and self._token:
                right = hmac.compare_digest(_take(params, "token", str).encode(), os.fsencode(self._token))
                self._admitted = right and not self._refused
                self._refused = not self._admitted
            if not self._admitted:
                return _error(call.id, DENIED, "Call `authenticate` with the right `token` first.")
            if call.method not in METHODS:
                return _error(call.id, NO_METHOD, f"The methods are {', '.join(METHODS)}.")
            if busy and call.method == "prompt":
                raise Conflict(f"{MAX_CALLS} calls are in progress on this connection. Wait for one.")
            result = await self._service.call(call.method, params, self._send)
            return {"jsonrpc": "2.0", "id": call.id, "result": result}
        except msgspec.ValidationError as error:
            return _error(call.id, PARAMS, f"Bad parameters: {error}")
        except Exception as error:
            code = FAILED if isinstance(error, AgentError) else INTERNAL
            return _error(call.id, code, explain(error), data={"error": type(error).__name__})


def _clear(path: str) -> None:
    """Remove only what a server that has died left behind."""
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(os.lstat(path).st_mode):
        raise Conflict(f"{path} exists, and is not a socket. Give another path.")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        try:
            probe.connect(path)
        except ConnectionRefusedError:
            os.unlink(path)
            return
    raise Conflict(f"A server is listening at {path}. Stop it, or give another path.")


@contextmanager
def listening(path: str) -> Iterator[socket.socket]:
    """Enter this before other threads make files: the umask is the whole process's."""
    if not hasattr(socket, "AF_UNIX"):
        raise BadRequest("This system has no Unix sockets. Use the REST interface.")
    with socket.socket(socket.AF_UNIX) as listener:
        usual = os.umask(0o177)
        try:
            _clear(path)
            listener.bind(path)
            listener.listen()
        except OSError as error:
            why = error.strerror or error
            raise BadRequest(f"Can't listen at {path}: {why}. Give another path.") from None
        finally:
            os.umask(usual)
        ours = os.lstat(path)
        try:
            yield listener
        finally:
            with suppress(OSError):
                if os.path.samestat(ours, os.lstat(path)):
                    os.unlink(path)


async def serve(listener: socket.socket, service: Service, token: str) -> asyncio.Server:
    async def connected(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # Python 3.11 logs a traceback for a connection's task that ends as cancelled.
        with suppress(asyncio.CancelledError):
            await Connection(service, token, reader, writer).serve()

    return await asyncio.start_unix_server(connected, sock=listener, limit=MAX_LINE)
