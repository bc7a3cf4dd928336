"""`kill -9` of the server, a kernel and the CLI, at seeded points in the middle of a run.

A message is acknowledged once a client has seen its `agent_start`, `message_end` or `tool_execution_end`,
or the reply to the request that sent it mid-run.
"""

import json
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import httpx
import nbformat
import psutil
import pytest

from agent_ext import Agent
from agent_ext.client import local
from tests.jupyter_server import JupyterServer, until
from tests.model_server import Reply

ROUNDS = 3
AIMS = ("fold", "edit_cells", "write_file", "stream", "edit_file", "anywhere")
BULK = "".join(f"line {n}\n" for n in range(20_000))
TEXTS = [f"{state} {n}\n{BULK}" for n in range(ROUNDS + 1) for state in ("written", "edited")][1:]
CELLS = [f"import time\ntime.sleep(0.02)\nprint({n})" for n in range(ROUNDS + 1)]
CALLS = [
    call
    for n in range(1, ROUNDS + 1)
    for call in [
        ("write_file", {"path": "data.txt", "content": TEXTS[2 * n - 1]}),
        ("edit_file", {"path": "data.txt", "old": "written", "new": "edited"}),
        ("edit_cells", {"path": "work.ipynb", "edits": [{"op": "add", "source": CELLS[n]}], "run": True}),
    ]
]


class Pause:
    def wait(self, seconds):
        time.sleep(seconds)
        return True


class Point:
    """One run in a folder and a session of its own, which can't end before its process is killed."""

    def __init__(self, victim, number, root, model):
        self.name, self.aim = f"{victim}-{number}", AIMS[number % len(AIMS)]
        self.random = random.Random(self.name)
        self.folder = root / self.name
        self.folder.mkdir()
        (self.folder / "data.txt").write_text(TEXTS[0])
        cells = [nbformat.v4.new_code_cell(CELLS[0])]
        nbformat.write(nbformat.v4.new_notebook(cells=cells), self.folder / "work.ipynb")
        self.seen, self.steered, self.killed = [], [], threading.Event()
        model.default = self.reply
        for sent in (model.requests, model.bodies):
            sent.clear()

    def reply(self, body):
        if "Resume" in str(body["messages"][-1]["content"]):
            return "Resumed."
        step = sum(message["role"] == "tool" for message in body["messages"])
        if step >= len(CALLS):
            return Reply(["All done.", self.killed])
        return Reply([f"Step {step}", Pause(), " goes", Pause(), " on."], calls=[CALLS[step]])

    def follow(self, events, process, data_dir, steer=None):
        """Read the run's events until they end, and kill the process on the way."""
        aimed = {
            "stream": lambda event: event["type"] == "message_start",
            "fold": lambda event: event["type"] == "turn_start",
            "anywhere": lambda event: event["type"] == "turn_end",
        }.get(
            self.aim, lambda event: (event["type"], event.get("name")) == ("tool_execution_start", self.aim)
        )
        wait = self.random.randrange(2 if self.aim in ("write_file", "edit_file", "edit_cells") else 5)
        killer = threading.Thread(target=self.kill, args=(process, data_dir))
        with suppress(httpx.TransportError):
            for event in events:
                self.seen.append(event)
                if steer and event["type"] == "agent_start":
                    steer({"message": "And be brief."})
                    self.steered.append("And be brief.")
                if aimed(event) and (wait := wait - 1) == -1:
                    killer.start()
        assert killer.ident, self.seen[-1:]
        killer.join()

    def kill(self, process, data_dir):
        self.orphans = process.children(recursive=True)
        folding, deadline = data_dir / "journal.folding", time.monotonic() + 10
        while self.aim == "fold" and not folding.exists() and time.monotonic() < deadline:
            time.sleep(0.0005)
        time.sleep(self.random.uniform(0, {"anywhere": 0.1, "edit_cells": 0.06}.get(self.aim, 0.008)))
        process.kill()
        self.landed = "fold" if folding.exists() else self.phase()
        self.killed.set()

    def phase(self):
        last = next(
            e for e in reversed(self.seen) if e["type"] not in ("tool_progress", "request", "request_end")
        )
        if last["type"] in ("message_start", "message_delta"):
            return "stream"
        return last["name"] if last["type"] in ("tool_call", "tool_execution_start") else "between steps"

    def check_files(self):
        for orphan in self.orphans:
            with suppress(psutil.NoSuchProcess):
                orphan.kill()
        assert sorted(path.name for path in self.folder.iterdir()) == ["data.txt", "work.ipynb"]
        done = Counter(
            e["name"] for e in self.seen if e["type"] == "tool_execution_end" and not e["is_error"]
        )
        assert (self.folder / "data.txt").read_text() in TEXTS[done["write_file"] + done["edit_file"] :]
        notebook = nbformat.read(self.folder / "work.ipynb", 4)
        nbformat.validate(notebook)
        sources = [cell.source for cell in notebook.cells]
        assert sources == sorted(set(sources) & set(CELLS)) and len(sources) > done["edit_cells"]

    def check_messages(self, call):
        stored = call("GET", f"sessions/{self.seen[0]['session_id']}")["messages"]
        assert set(self.steered) <= {message["content"] for message in stored}
        said = iter([(m["role"], m["content"], m.get("tool_calls")) for m in stored])
        for event in self.seen:
            match event:
                case {"type": "agent_start", "message": text}:
                    assert ("user", text, None) in said
                case {"type": "message_end", "message": message}:
                    assert ("assistant", message["content"], message.get("tool_calls")) in said
                case {"type": "tool_execution_end", "text": text}:
                    assert ("tool", text, None) in said


def resume(server, point):
    result = server.api("POST", f"sessions/{point.seen[0]['session_id']}/chat", {"message": "Resume"})
    assert (result["status"], result["text"]) == ("done", "Resumed."), result


def start_run(server, point, notebook):
    """The events of a run as the panel begins it, and a function that sends it a further message."""
    runs = f"sessions/{server.api('POST', 'sessions', {'notebook': notebook})['id']}/runs"
    run = server.api("POST", runs, {"message": point.name, "notebook": notebook, "approve": True})
    return server.events("GET", f"runs/{run['run_id']}/events"), lambda body: server.api("POST", runs, body)


def start_magic(server, point, notebook):
    id = server.api("POST", "sessions", {"notebook": notebook.path, "name": point.name})["id"]
    notebook.client.execute(f"%%agent --yes --fresh --session {point.name}\n{point.name}")
    return server.events("GET", f"runs/{until(lambda: server.api('GET', f'sessions/{id}')['run_id'])}/events")


@pytest.fixture
def points(request, capsys, soak):
    """The test adds each point once it has passed. Where they landed is printed."""
    passed = []
    yield passed
    if soak:
        landed = Counter(point.landed for point in passed)
        with capsys.disabled():
            print(f"\n{request.node.name}: {len(passed)} kills, in {dict(landed.most_common())}")
        assert set(AIMS[:-1]) <= set(landed)


@pytest.fixture
def own_server(tmp_path, model):
    with JupyterServer(tmp_path, "--KernelRestarter.time_to_dead=0.2") as server:
        server.configure(model.url)
        yield server


@pytest.mark.timeout(1800)
def test_a_killed_server_loses_nothing_and_damages_nothing(own_server, model, soak, points):
    server = own_server
    for number in range(48 if soak else 1):
        point = Point("server", number, server.root, model)
        events, steer = start_run(server, point, f"{point.name}/work.ipynb")
        point.follow(
            events, psutil.Process(server.process.pid), server.home / "jupyter_data_dir/agent", steer
        )
        server.process.wait()
        point.check_files()
        server.start()
        point.check_messages(server.api)
        resume(server, point)
        points.append(point)
    for point in points:
        point.check_messages(server.api)


@pytest.mark.timeout(1800)
def test_a_killed_kernel_ends_no_session_and_damages_nothing(own_server, model, soak, points):
    server = own_server
    for number in range(42) if soak else [1]:
        point = Point("kernel", number, server.root, model)
        with server.open(f"{point.name}/work.ipynb") as notebook:
            kernel = psutil.Process(int(notebook.value("__import__('os').getpid()")))
            # In turn, the kernel only runs the agent's cells, or is itself the client.
            if number // len(AIMS) % 2:
                events, steer = start_magic(server, point, notebook), None
            else:
                events, steer = start_run(server, point, notebook.path)
            point.follow(events, kernel, server.home / "jupyter_data_dir/agent", steer)
            assert point.seen[-1]["type"] == "agent_end"
            point.check_files()
            point.check_messages(server.api)
            resume(server, point)
        points.append(point)


@pytest.mark.timeout(1800)
def test_a_killed_command_line_loses_nothing_and_damages_nothing(tmp_path, home, model, soak, points):
    program = Path(sys.executable).with_name("jupyter-agent")
    for number in range(110) if soak else [2]:
        point = Point("cli", number, tmp_path, model)
        command = [program, "run", point.name, "--session", point.name, "--yes", "--stream-json"]
        with subprocess.Popen(
            command, cwd=point.folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
        ) as cli:
            events = (json.loads(line) for line in cli.stdout if line.endswith(b"\n"))
            point.follow(events, psutil.Process(cli.pid), home / "jupyter_data_dir/agent")
        point.check_files()
        point.check_messages(local.shared().call)
        with Agent(workspace=point.folder, session=point.name) as agent:
            assert agent.run("Resume").text == "Resumed."
            assert agent.session_id == point.seen[0]["session_id"]
        points.append(point)
    for point in points:
        point.check_messages(local.shared().call)
