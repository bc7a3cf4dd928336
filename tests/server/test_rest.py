import json
import re
import signal
import socket
import threading
from pathlib import Path

import httpx
import pytest
from jupyter_server.auth import passwd

from agent_ext import Agent
from agent_ext.engine import routes
from agent_ext.engine.routing import ROUTES
from tests.jupyter_server import TOKEN, JupyterServer, configure, until
from tests.model_server import Reply

TOUCH = Reply(calls=[("execute_command", {"command": "touch made"})])


@pytest.fixture
def session(server, folder):
    return "sessions/" + server.api("POST", "sessions", {"workspace": folder.name})["id"]


def said(server, session):
    return [message["content"] for message in server.api("GET", session)["messages"]]


def test_a_session_is_created_read_renamed_found_and_deleted(server, model, session):
    model.script("Hello.")
    result = server.api("POST", f"{session}/chat", {"message": "a zebra"})
    assert (result["text"], result["status"]) == ("Hello.", "done")
    assert said(server, session) == ["a zebra", "Hello."]
    assert server.api("GET", "usage")["total"]["input_tokens"] >= result["usage"]["input_tokens"] > 0
    server.api("PATCH", session, {"title": "Stripes"})
    assert [found["title"] for found in server.api("GET", "sessions?q=ZEBRA")["sessions"]] == ["Stripes"]
    server.api("DELETE", session)
    assert server.request("GET", session).status_code == 404


def test_preparing_for_a_message_makes_the_memory_and_neither_calls_a_model_nor_begins_a_session(
    server, model, tmp_path
):
    server.configure(model.url, data_dir=str(tmp_path))
    server.api("POST", "prepare")
    assert (tmp_path / "memory.duckdb").exists()
    assert not model.paths and server.api("GET", "sessions")["sessions"] == []


def test_a_run_outlives_its_connection_and_resumes_from_the_last_event(server, model, session):
    release = threading.Event()
    model.script(Reply(["one ", release, "two"]))
    stream = server.events("POST", f"{session}/chat?stream=true", {"message": "go"})
    seen = next(event for event in stream if event["type"] == "message_delta")
    stream.close()
    assert server.api("GET", session)["run_id"] == seen["run_id"]
    release.set()
    rest = list(
        server.events("GET", f"runs/{seen['run_id']}/events", headers={"Last-Event-ID": str(seen["seq"])})
    )
    assert rest[0]["seq"] == seen["seq"] + 1
    assert seen["text"] + "".join(e["text"] for e in rest if e["type"] == "message_delta") == "one two"


def test_a_session_is_read_and_deleted_while_a_message_waits_its_turn(server, model, session):
    model.script(Reply(["Thinking", threading.Event()]))
    run = server.api("POST", f"{session}/runs", {"message": "go", "client": "outsider"})
    with socket.create_connection(("127.0.0.1", server.port)) as waiting:
        body, url = b'{"message": "next"}', f"{httpx.URL(server.url).raw_path.decode()}agent/api/v1/{session}"
        head = f"Host: localhost\r\nAuthorization: token {TOKEN}\r\nContent-Length: {len(body)}"
        waiting.sendall(f"POST {url}/chat HTTP/1.1\r\n{head}\r\n\r\n".encode() + body)
        assert model.holding.wait(60)
        brief = server.api("GET", f"{session}?brief=true")
        assert (brief["messages"], brief["turns"][0]["id"]) == ([], run["run_id"])
        server.api("DELETE", session)
        assert waiting.recv(12) == b"HTTP/1.1 404"
    assert server.request("GET", session).status_code == 404


def test_a_request_is_answered_once(server, model, session, folder):
    model.script(TOUCH, "ok")
    for event in server.events("POST", f"{session}/chat?stream=true", {"message": "go"}):
        if event["type"] == "request":
            assert not (folder / "made").exists()
            answers = [
                server.request("POST", f"requests/{event['id']}", {"decision": d})
                for d in ("?", "once", "deny")
            ]
    assert [answer.status_code for answer in answers] == [400, 204, 404]
    assert (folder / "made").exists()


def test_with_nobody_to_ask_the_answer_is_no(server, model, session, folder):
    model.script(TOUCH, "no", TOUCH, "yes")
    server.api("POST", f"{session}/chat", {"message": "go"})
    assert '"approve": true' in said(server, session)[2]
    assert not (folder / "made").exists()
    server.api("POST", f"{session}/chat", {"message": "go", "approve": True})
    assert (folder / "made").exists()


def test_replacing_a_turn_forks_and_the_exact_request_is_kept(server, model, session):
    model.script("a", "b", Reply(calls=[("list_directory", {"path": "."})]), "c")
    server.api("POST", f"{session}/chat", {"message": "1"})
    second = server.api("POST", f"{session}/chat", {"message": "2"})["run_id"]
    fork = server.api("POST", f"{session}/chat", {"message": "3", "replaces": second})["run_id"]
    assert [text for text in said(server, session) if len(text) == 1] == ["1", "a", "3", "c"]
    for turn, round, body in [(second, 1, model.bodies[1]), (fork, 2, model.bodies[3])]:
        assert server.api("GET", f"{session}/turns/{turn}/request?round={round}")["body"] == body.decode()


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "message"),
    [
        ("POST", "sessions", {"workspace": ".."}, 400, "outside"),
        ("POST", "sessions", {"workspace": "/"}, 400, "outside"),
        ("POST", "sessions", {"workspace": "absent\0"}, 400, "not a directory"),
        ("POST", "sessions", {"notebook": "../a.ipynb"}, 400, "outside"),
        ("POST", "sessions", {"kernel_id": "x"}, 404, "no kernel"),
        ("POST", "SESSION/chat", {"mesage": "hi"}, 400, "mesage"),
        ("POST", "SESSION/chat", {"message": " "}, 400, "empty"),
        ("POST", "SESSION/chat", {"message": "x" * 2_000_001}, 400, "2000000"),
        ("POST", "SESSION/chat", {"message": "hi", "model": "absent/m"}, 503, "absent"),
        ("POST", "SESSION/chat", {"message": "hi", "replaces": "x"}, 404, "no turn"),
        ("PATCH", "SESSION", {"scope": "all"}, 400, "no scope"),
        ("GET", "sessions?limit=many", None, 400, "limit"),
        ("GET", "runs/x/events", None, 404, "no run"),
        ("DELETE", "health", None, 405, "GET"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_input_is_named(server, session, method, path, body, status, message):
    response = server.request(method, path.replace("SESSION", session), body)
    assert response.status_code == status
    assert message in response.json()["message"]


def test_every_route_needs_a_login_and_is_described(server):
    document = server.api("GET", "openapi.json")
    assert routes.find("GET", "health") in ROUTES
    for route in ROUTES:
        url = f"{server.url}agent/api/v1/{re.sub('{.*?}', 'x', route.path)}"
        assert httpx.request(route.method, url, trust_env=False).status_code == 403
        assert route.method.lower() in document["paths"][f"/{route.path}"]
    for name in re.findall(r'"#/components/schemas/(.*?)"', json.dumps(document)):
        assert name in document["components"]["schemas"]


def test_a_collaborator_who_may_read_everything_gets_nothing_of_the_agents(tmp_path):
    (tmp_path / "reader.py").write_text(
        "from jupyter_server.auth import Authorizer\n"
        "class Reader(Authorizer):\n"
        "    def is_authorized(self, handler, user, action, resource): return action == 'read'\n"
    )
    with JupyterServer(tmp_path, "--ServerApp.authorizer_class=reader.Reader") as server:
        assert server.http.get("api/contents").is_success
        admitted = {
            route.path
            for route in ROUTES
            if server.request(route.method, re.sub(r"\{\w+\}", "x", route.path)).status_code != 403
        }
        assert admitted == {"health", "openapi.json"}
        for path in ("mcp", "mcp/lines", "tabs/x"):
            assert server.http.get(f"agent/{path}").status_code == 403


def test_after_kill_9_mid_tool_all_that_was_acknowledged_is_there(model, tmp_path):
    wait = "import os, time\nparent = os.getppid()\nwhile os.getppid() == parent: time.sleep(0.05)"
    model.script(Reply("Working.", [("run_code", {"code": wait})]), "resumed")
    with JupyterServer(tmp_path) as server:
        server.configure(model.url)
        session = "sessions/" + server.api("POST", "sessions", {})["id"]
        stream = server.events("POST", f"{session}/chat?stream=true", {"message": "go", "approve": True})
        next(event for event in stream if event["type"] == "tool_execution_start")
        server.api("POST", f"{session}/runs", {"message": "and hurry"})
        server.process.send_signal(signal.SIGKILL)
        server.process.wait()
        server.start()
        assert said(server, session) == ["go", "Working.", "and hurry"]
        assert server.api("GET", session)["turns"][0]["status"] == "failed"
        assert server.api("POST", f"{session}/chat", {"message": "again"})["text"] == "resumed"


def test_two_servers_and_a_script_share_one_conversation(server, model, folder, home, tmp_path):
    with JupyterServer(tmp_path) as other:
        for directory in (server.config_dir, other.config_dir, home / "jupyter_config_dir"):
            configure(directory, model.url, data_dir=str(tmp_path / "data"))
        model.script(*"abcd")
        session = "sessions/" + server.api("POST", "sessions", {"workspace": folder.name, "name": "s"})["id"]
        server.api("POST", f"{session}/chat", {"message": "1"})
        other.api("POST", f"{session}/chat", {"message": "2"})
        Agent(workspace=folder, session="s").run("3")
        server.api("POST", f"{session}/chat", {"message": "4"})
    assert "".join(message["content"] for message in model.requests[-1]["messages"][1:]) == "1a2b3c4"


def test_a_password_only_server_leaves_its_kernels_a_token(model, tmp_path):
    server = JupyterServer(
        tmp_path, f"--PasswordIdentityProvider.hashed_password={passwd('sesame', 'sha256')}"
    )
    server.command.remove(f"--IdentityProvider.token={TOKEN}")
    server.http.headers.clear()
    server.ready = "login"
    server.configure(model.url)
    model.script("ok")
    with server:
        info = until(lambda: [*(tmp_path / "jupyter_runtime_dir").glob("jpserver-*.json")])[0]
        token = json.loads(until(info.read_text))["agent_token"]
        assert info.stat().st_mode & 0o077 == 0
        for wrong in ({}, {"Authorization": "token"}, {"Authorization": "token wrong"}):
            assert server.request("GET", "sessions", headers=wrong).status_code == 403
        for path in ("mcp/lines", "tabs/a"):
            # Jupyter's error page carries the token for whoever is logged in.
            refusal = server.http.get(f"{server.url}agent/{path}")
            assert refusal.status_code == 403 and token not in refusal.text
        server.http.headers["Authorization"] = f"token {token}"
        server.api("POST", f"sessions/{server.api('POST', 'sessions', {})['id']}/chat", {"message": token})
    assert token.encode() not in model.bodies[0] and token not in server.log.read_text()


def test_a_body_that_curl_calls_a_form_is_not_parsed_as_one(server, model, session):
    model.script("ok")
    body, form = {"message": "a=b&" * 20_000}, {"Content-Type": "application/x-www-form-urlencoded"}
    assert server.request("POST", f"{session}/chat", body, headers=form).json()["text"] == "ok"


def test_the_token_is_a_secret_too(server, model, session):
    model.script("ok")
    server.api("POST", f"{session}/chat", {"message": f"open {server.url}?token={TOKEN}"})
    assert TOKEN.encode() not in model.bodies[0]


def test_a_damaged_store_is_reported_and_left_alone(server, model, tmp_path):
    server.configure(model.url, data_dir=str(tmp_path))
    file = Path(tmp_path, "memory.duckdb")
    file.write_bytes(b"not a database" * 1000)
    response = server.request("POST", "sessions", {})
    assert response.status_code == 503
    assert str(file) in response.json()["message"]
    assert file.read_bytes() == b"not a database" * 1000
