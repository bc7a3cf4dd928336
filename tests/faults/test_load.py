"""Many sessions at once on a real server: nothing piles up, and a client that stops reading costs little."""

import asyncio
import json
import random
import socket
import threading
import time
from collections import Counter, deque
from contextlib import ExitStack, aclosing, closing, suppress
from statistics import median

import httpx
import psutil
import pytest
import websocket

from agent_ext.providers.connections import MAX_IDLE
from tests.jupyter_server import TOKEN, JupyterServer, until
from tests.model_server import Reply

MIB = 1 << 20
VITALS = """
import asyncio, collections, gc, threading
from jupyter_server.base.handlers import APIHandler
from tornado import web
import agent_ext.server.rest
agent_ext.server.rest.HEARTBEAT_SECONDS = 0.2
class Vitals(APIHandler):
    @web.authenticated
    def get(self):
        tasks = [getattr(task.get_coro(), "__qualname__", "aclose") for task in asyncio.all_tasks()]
        threads = [thread.name for thread in threading.enumerate()]
        self.finish({"tasks": tasks, "threads": threads})
    @web.authenticated
    def post(self):
        gc.collect()
        gc.unfreeze()
        self.finish(collections.Counter(type(one).__name__ for one in gc.get_objects()))
def _load_jupyter_server_extension(server):
    server.web_app.add_handlers(".*", [("/vitals", Vitals)])
"""
CALLS = {
    "read": ("read_file", {"path": "data.csv"}),
    "write": ("write_file", {"path": "notes.txt", "content": "Noted."}),
    "list": ("list_directory", {"path": "."}),
    "command": ("execute_command", {"command": "echo done"}),
    "code": ("run_code", {"code": "1 + 1"}),
    "sleep": ("execute_command", {"command": "echo begun; sleep 600"}),
}
ACTS = {"read": 100, "write": 50, "list": 50, "command": 15, "reconnect": 50, "cancel": 40, "sleep": 10}
ACTS |= {"look": 40, "mcp": 20, "delete": 25, "delete mid-run": 25, "code": 1}
"""With how often each comes."""


class Pause:
    """Holds a scripted reply, as a model that thinks would."""

    def __init__(self, seconds):
        self.seconds = seconds

    def wait(self, _):
        time.sleep(self.seconds)
        return True


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    home = tmp_path_factory.mktemp("load")
    (home / "vitals.py").write_text(VITALS)
    with JupyterServer(home, "--ServerApp.jpserver_extensions=vitals=True") as server:
        server.psutil = psutil.Process(server.process.pid)
        yield server


class User:
    def __init__(self, http, workspace):
        self.http, self.workspace, self.session = http, workspace, None

    async def api(self, method, path, body=None):
        response = await self.http.request(method, f"api/v1/{path}", json=body)
        assert response.is_success, response.text
        return response.json() if response.content else None

    async def follow(self, run, after=0, last="agent_end"):
        seen = []
        request = self.http.stream("GET", f"api/v1/runs/{run}/events?after={after}")
        async with request as response, aclosing(response.aiter_lines()) as lines:
            async for line in lines:
                seen += [json.loads(line[6:])] if line.startswith("data: ") else []
                if seen and seen[-1]["type"] == last:
                    return seen
        raise AssertionError(f"No {last} came: {seen}")

    async def leave(self):
        if self.session:
            self.session = await self.api("DELETE", self.session)

    async def act(self, act):
        if self.session is None:
            self.session = (
                "sessions/" + (await self.api("POST", "sessions", {"workspace": self.workspace}))["id"]
            )
        if act == "look":
            return await self.api("GET", self.session)
        if act == "delete":
            return await self.leave()
        if act == "mcp":
            return await self.call_over_mcp()
        run = (await self.api("POST", f"{self.session}/runs", {"message": act, "approve": True}))["run_id"]
        if act in ("cancel", "sleep", "delete mid-run"):
            await self.follow(run, last="message_delta" if act == "cancel" else "tool_progress")
            if act == "delete mid-run":
                return await self.leave()
            assert (await self.api("POST", f"runs/{run}/cancel"))["status"] == "cancelled"
            return None
        seen = await self.follow(run, last="message_delta") if act == "reconnect" else []
        seen += await self.follow(run, len(seen))
        assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))
        assert seen[-1]["status"] == "done" and not any(event.get("is_error") for event in seen), seen
        return None

    async def call_over_mcp(self):
        meta = {"protocolVersion": "2026-07-28", "clientCapabilities": {}}
        params = {
            "name": "list_directory",
            "_meta": {f"io.modelcontextprotocol/{k}": v for k, v in meta.items()},
        }
        headers = {
            "Mcp-Protocol-Version": "2026-07-28",
            "Mcp-Method": "tools/call",
            "Mcp-Name": "list_directory",
        }
        response = await self.http.post(
            f"mcp?workspace={self.workspace}",
            json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params},
            headers=headers | {"Accept": "application/json, text/event-stream"},
        )
        assert "data.csv" in response.text, response.text


def replies(pause):
    def reply(request):
        last = request["messages"][-1]
        act = last["content"].rpartition("\n")[2] if last["role"] == "user" else ""
        if call := CALLS.get("sleep" if act == "delete mid-run" else act):
            return Reply([Pause(pause)], [call])
        return Reply(["Well, ", threading.Event() if act == "cancel" else Pause(pause), *["word "] * 40])

    return reply


async def crowd(server, sessions, script):
    """`script` gives each user's acts. All that they made is deleted afterwards."""
    done = Counter()

    async def live(number):
        (server.root / f"w{number}").mkdir(exist_ok=True)
        (server.root / f"w{number}/data.csv").write_text("north,2026,1234.5\n" * 100)
        transport = httpx.AsyncHTTPTransport(
            verify=False
        )  # Loading certificates would take most of the time.
        options = {"headers": server.http.headers, "timeout": 120, "trust_env": False, "transport": transport}
        async with httpx.AsyncClient(base_url=f"{server.url}agent/", **options) as http:
            user = User(http, f"w{number}")
            async for act in script(number):
                await user.act(act)
                done[act] += 1
            await user.leave()

    await asyncio.gather(*map(live, range(sessions)))
    for session in server.api("GET", "sessions")["sessions"]:
        server.api("DELETE", f"sessions/{session['id']}")
    return done


def holdings(server, model):
    """What the server holds, but for its capped pools of threads and of connections to the model."""
    vitals, process = server.http.get("vitals").json(), server.psutil
    pooled = [c for c in process.net_connections() if c.raddr and c.raddr.port == model.server_port]
    workers = [name for name in vitals["threads"] if name.startswith("asyncio_")]
    assert len(pooled) <= MAX_IDLE and len(workers) <= 32
    held = Counter(vitals["tasks"]) + Counter(set(vitals["threads"]) - set(workers))
    held["threads"] = len(vitals["threads"]) - len(workers)
    held["descriptors"] = process.num_fds() - len(pooled)
    held["processes"] = len(process.children(recursive=True))
    return held


def test_many_sessions_leave_nothing_behind(watched, model, soak):
    sessions, seconds, rest = (100, 600, 16) if soak else (12, 0, 0)
    watched.configure(model.url, limits={"provider_retries": 0})
    model.default, memory = replies(pause=2 * soak), []
    model.requests = model.bodies = model.headers = deque(maxlen=1)
    every = [act for act in ACTS if soak or act != "code"]

    async def once_each(number):
        for act in every:
            yield act

    async def at_random(number):
        choose, end = random.Random(number), time.monotonic() + seconds
        yield every[number % 11]
        while time.monotonic() < end:
            await asyncio.sleep(choose.uniform(0, rest))
            memory.append(watched.psutil.memory_info().rss / MIB)
            yield choose.choices([*ACTS], [*ACTS.values()])[0]

    asyncio.run(crowd(watched, 1, once_each))
    before, began = holdings(watched, model), sum(watched.psutil.cpu_times()[:2])
    done = asyncio.run(crowd(watched, sessions, at_random))
    with suppress(AssertionError):
        until(lambda: not holdings(watched, model) - before, 30)
    assert holdings(watched, model) - before == {}
    alive = watched.http.post("vitals").json()
    assert {name: alive[name] for name in ("Run", "Job", "Conversation") if name in alive} == {}
    assert "Traceback" not in (log := watched.log.read_text()), log[log.index("Traceback") :][:3000]
    if soak:
        size = len(memory) // 10
        tenths = [round(median(memory[n * size : (n + 1) * size])) for n in range(10)]
        busy = (sum(watched.psutil.cpu_times()[:2]) - began) / seconds
        print(f"{sessions} sessions, {seconds} s, {busy:.0%} of a core, {done.total()} acts; MiB {tenths}")
        assert max(tenths[7:]) < 1.1 * max(tenths[2:5])


def unread(server, path):
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
    client.connect(("127.0.0.1", server.port))
    client.sendall(f"GET /agent/api/v1/{path} HTTP/1.0\r\nAuthorization: token {TOKEN}\r\n\r\n".encode())
    client.recv(1, socket.MSG_PEEK)
    return client


def test_readers_that_stop_hold_nobody_up_cost_little_and_miss_nothing(watched, model):
    watched.configure(model.url)
    model.script(Reply(["word " * 20_000] * 50), Reply([Pause(0.5), "Next."]))
    first, second = ("sessions/" + watched.api("POST", "sessions", {})["id"] for _ in range(2))
    run = watched.api("POST", f"{first}/chat", {"message": "much"})["run_id"]
    before = watched.psutil.memory_info().rss
    with ExitStack() as stack:
        stuck = [stack.enter_context(unread(watched, f"runs/{run}/events")) for _ in range(20)]
        # Heartbeats fall due meanwhile.
        assert watched.api("POST", f"{second}/chat", {"message": "more"})["text"] == "Next."
        assert watched.psutil.memory_info().rss - before < len(stuck) * 8 * MIB
        stuck[0].settimeout(60)
        events = [json.loads(line[6:]) for line in stuck[0].makefile("rb") if line.startswith(b"data: ")]
        assert [event["seq"] for event in events] == list(range(1, events[-1]["seq"] + 1))
        assert events[-1]["type"] == "agent_end"
    until(lambda: not any("_send_events" in task for task in watched.http.get("vitals").json()["tasks"]))


def test_a_socket_that_is_not_read_is_not_listened_to(watched, model):
    watched.configure(model.url)
    url = f"{watched.url.replace('http', 'ws')}agent/mcp/lines?token={TOKEN}"
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    ask = {"jsonrpc": "2.0", "method": "tools/list", "params": {"_meta": meta}}
    with closing(websocket.create_connection(url, timeout=60)) as line:
        line.send(json.dumps(ask | {"id": 0}))
        assert "read_file" in line.recv()
        line.settimeout(1)
        with pytest.raises(websocket.WebSocketTimeoutException):
            for id in range(1, 5_000):
                line.send(json.dumps(ask | {"id": id}) + " " * 20_000)
        assert len(watched.http.get("vitals").json()["tasks"]) < 100
        assert watched.api("GET", "health")["status"] == "ok"
        line.shutdown()
    until(lambda: not any("serve_lines" in task for task in watched.http.get("vitals").json()["tasks"]))
