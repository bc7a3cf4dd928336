"""The tabs' socket, driven by hand. tests/browser/test_notebook.py has real tabs on it."""

import json
from contextlib import closing

import pytest
import websocket

from agent_ext import Agent
from tests.jupyter_server import TOKEN, JupyterServer, until
from tests.model_server import Reply
from tests.notebook_talk import Talk, add, edit, sources, write

CONFIG = """
import sys
from jupyter_server.auth import Authorizer
import agent_ext.server.tabs
agent_ext.server.tabs.RECONNECT_SECONDS = 0.2
class Restricted(Authorizer):
    def is_authorized(self, handler, user, action, resource):
        if resource == "api":
            handler.set_header("X-Loaded", " ".join(m for m in list(sys.modules) if "agent_ext" in m))
        return action == "read" or "X-Reader" not in handler.request.headers
c.ServerApp.authorizer_class = Restricted
"""


def watched(home):
    server = JupyterServer(home)
    (server.config_dir / "jupyter_server_config.py").write_text(CONFIG)
    return server


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    with watched(tmp_path_factory.mktemp("idle")) as server:
        yield server


def connect(server, token=TOKEN, **options):
    url = f"{server.url.replace('http', 'ws')}agent/tabs/tab-1?token={token}"
    return closing(websocket.create_connection(url, timeout=30, **options))


def show(socket, *paths, unsaved=False):
    notebooks = [{"path": path, "unsaved": unsaved, "focus": None} for path in paths]
    socket.send("state\n" + json.dumps({"focused": True, "notebooks": notebooks}))
    return json.loads(socket.recv())


@pytest.mark.parametrize("options", [{"token": "wrong"}, {"header": ["X-Reader: 1"]}])
def test_it_takes_a_login_and_the_execute_permission(idle, options):
    with pytest.raises(websocket.WebSocketBadStatusException, match="403"):
        connect(idle, **options)


def test_a_tab_does_not_load_the_engine(tmp_path):
    with watched(tmp_path) as idle, connect(idle) as socket:
        assert show(socket, "n.ipynb") == {"news": "saved", "path": "n.ipynb"}
        loaded = idle.http.get("api/status").headers["X-Loaded"]
        socket.close(1001)
    assert "agent_ext.server.tabs" in loaded
    assert "agent_ext.engine" not in loaded


def test_what_is_not_understood_closes_the_socket(idle):
    with connect(idle) as socket:
        socket.send("state\n[1")
        assert socket.recv_data()[0] == websocket.ABNF.OPCODE_CLOSE


def test_an_agent_in_another_process_does_not_write_behind_a_tab(idle, model, monkeypatch):
    file, runtime = write(idle.root / "held.ipynb", "a"), idle.home / "jupyter_runtime_dir"
    monkeypatch.setenv("JUPYTER_RUNTIME_DIR", str(runtime))
    model.script(*[Reply(calls=[edit(add("b"), path=file.name)]), "ok"] * 2)

    def claimed():
        return any("held" in claims.read_text() for claims in runtime.glob("agent-tabs-*.json"))

    with connect(idle) as socket:
        show(socket, file.name)
        until(claimed)
        Agent(workspace=idle.root).run("go")
        assert "is open in a JupyterLab" in model.requests[-1]["messages"][-1]["content"]
        assert sources(file) == ["a"]
        socket.close(1001)
    until(lambda: not list(runtime.glob("agent-tabs-*.json")))
    Agent(workspace=idle.root).run("go")
    assert sources(file) == ["a", "b"]


@pytest.mark.parametrize("unsaved", [False, True])
def test_a_tab_that_stays_away_is_given_up_unless_it_has_unsaved_edits(idle, model, unsaved):
    idle.configure(model.url)
    file = write(idle.root / f"away-{unsaved}.ipynb", "a")
    with connect(idle) as socket:
        show(socket, file.name, unsaved=unsaved)
        socket.shutdown()
    result = Talk(idle, model, file).result(edit(add("b")))
    assert ("has lost its connection" in result["text"]) == unsaved
    assert sources(file) == (["a"] if unsaved else ["a", "b"])
