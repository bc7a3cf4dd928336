import asyncio
import json
import os
import socket
import stat
import tempfile
import threading
from contextlib import AsyncExitStack

import pytest

from agent_ext.api import NewSession
from agent_ext.engine.core import Engine
from agent_ext.errors import Conflict
from agent_ext.protocols import rpc
from tests.model_server import Reply


class Peer:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    def send(self, method, /, **params):
        self.writer.write(
            json.dumps({"jsonrpc": "2.0", "id": method, "method": method, "params": params}).encode() + b"\n"
        )

    async def next(self):
        return json.loads(await self.reader.readline())

    async def until(self, wanted):
        """The answer to that method, or the event of that type."""
        while wanted not in ((message := await self.next()).get("id"), message.get("params", {}).get("type")):
            pass
        return message.get("params") or message.get("error") or message["result"]

    async def call(self, method, /, **params):
        self.send(method, **params)
        return await self.until(method)


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        yield os.path.join(folder, "s")


@pytest.fixture
async def connect(model, tmp_path, path):
    async with AsyncExitStack() as stack:
        stack.push_async_callback((engine := Engine()).close)
        service = rpc.Service(engine, (await engine.create_session(NewSession(str(tmp_path)))).id, {})
        stack.callback((await rpc.serve(stack.enter_context(rpc.listening(path)), service, "sesame")).close)

        async def connect(token="sesame"):
            peer = Peer(*await asyncio.open_unix_connection(path, limit=1 << 24))
            stack.callback(peer.writer.close)
            assert not token or await peer.call("authenticate", token=token) is True
            return peer

        yield connect


async def test_a_prompt_streams_asks_and_is_kept_until_cleared(connect, model, tmp_path):
    model.script(Reply(calls=[("execute_command", {"command": "touch made"})]), "Done.")
    peer, other = await connect(), await connect()
    assert (await peer.call("set_model", model="mock/other"))["model"] == "mock/other"
    peer.send("prompt", message="make it")
    request = await peer.until("request")
    assert (await other.call("state"))["requests"] == [request]
    assert await peer.call("answer", id=request["id"], decision="once") is None
    assert (await peer.until("prompt"))["text"] == "Done."
    assert (tmp_path / "made").exists() and model.requests[0]["model"] == "other"
    assert len((await peer.call("messages"))["messages"]) == 4
    assert [s["title"] for s in (await peer.call("session_list"))["sessions"]] == ["make it"]
    assert "read_file" in [tool["name"] for tool in (await peer.call("tools"))["tools"]]
    assert "plugins" in await peer.call("plugins")
    await peer.call("session_clear")
    assert await peer.call("messages") == {"messages": []}


async def test_cancel_ends_the_prompt_in_progress(connect, model):
    model.script(Reply(["Wait", threading.Event()]))
    peer = await connect()
    peer.send("prompt", message="go")
    await peer.until("message_delta")
    peer.send("cancel")
    assert (await peer.until("prompt"))["status"] == "cancelled"


async def test_a_client_that_stops_reading_holds_nobody_up(connect, model):
    model.script(Reply(["word " * 20_000] * 20), "Next.")
    stuck, other = await connect(), await connect()
    stuck.send("prompt", message="much", scope="ask")
    await stuck.until("agent_start")
    stuck.writer.transport.pause_reading()
    while (await other.call("state"))["run_id"]:
        pass
    await other.call("session_clear")
    assert (await other.call("prompt", message="more", events=False))["text"] == "Next."


async def test_nothing_is_served_without_the_token(connect):
    peer = await connect("")
    assert (await peer.call("state"))["code"] == rpc.DENIED
    assert (await peer.call("authenticate", token="sésame"))["code"] == rpc.DENIED
    assert await peer.reader.read() == b""


async def test_bad_input_gets_the_standard_codes(connect):
    peer = await connect()
    for line, code in [(b"{", rpc.PARSE), (b"\xff", rpc.PARSE), (b"[]", rpc.INVALID), (b"{}", rpc.INVALID)]:
        peer.writer.write(line + b"\n")
        assert (await peer.next())["error"]["code"] == code
    assert (await peer.call("nothing"))["code"] == rpc.NO_METHOD
    assert (await peer.call("prompt", mesage="x"))["code"] == rpc.PARAMS
    assert (await peer.call("ping", x=1))["code"] == rpc.PARAMS
    assert (await peer.call("messages", session="none"))["data"] == {"error": "NotFound"}
    peer.writer.write(b"x" * (rpc.MAX_LINE + 1))
    assert "at most" in (await peer.next())["error"]["message"]


async def test_a_batch_is_answered_after_the_client_has_finished_writing(connect):
    peer, ping = await connect(), {"jsonrpc": "2.0", "method": "ping"}
    peer.writer.write(json.dumps([ping, ping | {"id": 0}, ping | {"id": None}]).encode())
    peer.writer.write_eof()
    assert [answer["id"] for answer in await peer.next()] == [0, None]


def test_the_socket_is_private_and_replaces_only_a_dead_one(path):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(path)
    with rpc.listening(path):
        assert stat.S_IMODE(os.stat(path).st_mode) == 0o600
        with pytest.raises(Conflict, match="listening"), rpc.listening(path):
            pass
        assert os.path.exists(path)
    with open(path, "x"), pytest.raises(Conflict, match="not a socket"), rpc.listening(path):
        pass
