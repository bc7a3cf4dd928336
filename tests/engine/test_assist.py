"""The one-shot routes, and images beside a prompt, on a real server."""

import base64
import json
import threading

import pytest

from agent_ext.engine.routes.assist import origin
from tests.jupyter_server import KEY
from tests.model_server import Reply

PICTURE = {"media_type": "image/png", "data": base64.b64encode(b"picture").decode()}


def rewrite(server, source="x = 1", **more):
    body = {"source": source, "instruction": "change it"} | more
    return list(server.events("POST", "assist/rewrite", body))[-1]


def complete(server, prefix, suffix="", **more):
    body = {"prefix": prefix, "suffix": suffix, "model": "mock/small"} | more
    return list(server.events("POST", "assist/complete", body))[-1]


@pytest.mark.parametrize(
    ("language", "reply", "source"),
    [
        ("python", "Sure:\n```python\n  x = 2\n```\nDone.", "  x = 2"),
        ("python", "x = 2\n", "x = 2"),
        ("markdown", "```markdown\nRun:\n```sh\nls\n```\nNow.\n```", "Run:\n```sh\nls\n```\nNow."),
        ("markdown", "Run:\n```sh\nls\n```", "Run:\n```sh\nls\n```"),
    ],
)
def test_a_rewrite_is_the_source_alone(model, server, language, reply, source):
    model.script(reply)
    assert rewrite(server, language=language)["text"] == source
    assert "tools" not in model.requests[0]


def test_a_key_in_the_cell_is_hidden_from_the_model_and_survives_the_rewrite(model, server):
    def echo(body):
        return body["messages"][-1]["content"].split("<cell>")[1].split("</cell>")[0].replace("old", "new")

    other = "sk-" + "A1" * 15
    model.script(echo)
    end = rewrite(server, f"old = {KEY!r}, {other!r}", above=f"{KEY} {'.' * 7990}")
    assert end["text"] == f"new = {KEY!r}, {other!r}"
    assert KEY[-8:].encode() not in model.bodies[0] and other.encode() not in model.bodies[0]


@pytest.mark.parametrize(("reply", "why"), [(Reply("x =", length=True), "cut off"), ("", "no new cell")])
def test_half_a_cell_is_never_offered(model, server, reply, why):
    model.script(reply)
    end = rewrite(server)
    assert (end["status"], end["text"]) == ("failed", "") and why in end["error"]


def test_a_hook_can_veto_an_instruction(model, server, tmp_path):
    (tmp_path / "hook.py").write_text("def before_prompt(context, text):\n    raise ValueError('not here')")
    server.configure(model.url, hooks=[str(tmp_path / "hook.py")])
    response = server.request("POST", "assist/rewrite", {"source": "", "instruction": "go"})
    assert "not here" in response.json()["message"] and not model.requests


@pytest.mark.parametrize(
    ("prefix", "suffix", "reply", "insertion"),
    [
        ("import", "", " os\n", " os"),
        ("if a:\n    b = ", "", "```python\nb = 1\n```", "1"),
        ("print(", ")", "a)", "a"),
        ("print(", ")", "len(a)", "len(a)"),
        ("key = ", "", "'[redacted:0a1b]'", "'"),
    ],
)
def test_a_completion_is_only_what_is_missing(model, server, prefix, suffix, reply, insertion):
    model.script(reply)
    assert complete(server, prefix, suffix)["text"] == insertion
    assert model.requests[0]["model"] == "small"


def test_nothing_is_sent_while_the_cursor_is_inside_a_key(model, server):
    assert complete(server, f"k = '{KEY[:9]}", f"{KEY[9:]}'")["text"] == ""
    assert not model.requests


@pytest.mark.parametrize(
    ("route", "body", "why"),
    [
        ("complete", {"prefix": "a"}, "model"),
        ("complete", {"prefix": "a", "model": ""}, "model"),
        ("rewrite", {"source": "a", "instruction": " "}, "empty"),
        ("rewrite", {"source": "a" * 100_001, "instruction": "go"}, "100000"),
    ],
)
def test_bad_input_never_reaches_a_model(model, server, route, body, why):
    response = server.request("POST", f"assist/{route}", body)
    assert response.status_code == 400 and why in response.json()["message"]
    assert not model.requests


def test_dropping_the_request_stops_the_model(model, server):
    model.script(Reply(["x", threading.Event()]))
    with server.http.stream("POST", "agent/api/v1/assist/complete", json={"prefix": "a", "model": "mock/m"}):
        assert model.holding.wait(30)
    assert model.disconnected.wait(30)


def test_tokens_are_counted_and_no_session_is_listed(model, server):
    def state():
        return server.api("GET", "usage")["total"]["input_tokens"], server.api("GET", "sessions")

    tokens, sessions = state()
    model.script(Reply("a", usage=(100, 1)), Reply("b", usage=(20, 1)))
    rewrite(server), complete(server, "x")
    assert state() == (tokens + 120, sessions)


def chat(server, **body):
    session = server.api("POST", "sessions", {})["id"]
    return f"sessions/{session}/chat?stream=true", {"message": "look", "images": [PICTURE]} | body


def test_an_image_reaches_the_model_also_when_the_answer_is_regenerated(model, server):
    model.script("one", "two")
    path, body = chat(server)
    first = list(server.events("POST", path, body))[-1]
    list(server.events("POST", path, {"message": "look", "replaces": first["run_id"]}))
    assert [PICTURE["data"].encode() in sent for sent in model.bodies] == [True, True]


@pytest.mark.parametrize("why", ["can't see images", "Privacy mode"])
def test_the_user_is_told_when_an_image_is_left_out(model, server, why):
    provider = {"name": "mock", "api": "openai-chat", "base_url": model.url}
    blind = {"providers": [provider | {"models": [{"id": "m", "vision": False}]}]}
    server.configure(model.url, **({"privacy": True} if why == "Privacy mode" else blind))
    model.script("ok")
    events = list(server.events("POST", *chat(server)))
    assert why in json.dumps([event for event in events if event["type"] == "notice"])
    assert PICTURE["data"].encode() not in model.bodies[0]


@pytest.mark.parametrize(
    "images",
    [
        [PICTURE] * 7,
        [PICTURE | {"data": "A" * 3_000_000}] * 2,
        [PICTURE | {"data": "?"}],
        [PICTURE | {"media_type": "x"}],
    ],
)
def test_images_are_bounded_and_checked(server, images):
    assert server.request("POST", *chat(server, images=images)).status_code == 400


GIT = {"vcs_info": {"vcs": "git", "commit_id": "abc"}}


@pytest.mark.parametrize(
    ("record", "address"),
    [
        ({"url": "https://me:pass@host.test/a.git"} | GIT, "git+https://host.test/a.git@abc"),
        (
            {"url": "ssh://git@host.test/a", "subdirectory": "b"} | GIT,
            "git+ssh://git@host.test/a@abc#subdirectory=b",
        ),
        ({"url": "https://${TOKEN}@host.test:8/a.whl?signature=s"}, "https://host.test:8/a.whl"),
        ({"url": 'https://host.test/$x{y}"`.whl'}, "https://host.test/%24x%7By%7D%22%60.whl"),
        ({"url": "file:///removed/since.whl"}, None),
    ],
)
def test_the_origin_has_no_credentials_and_nothing_that_expands(record, address):
    assert origin(record) == address
