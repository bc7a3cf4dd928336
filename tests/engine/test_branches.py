import re

import pytest

from agent_ext import Agent
from agent_ext.client import local
from agent_ext.engine import history
from agent_ext.errors import BadRequest, NotFound
from tests.model_server import Reply


@pytest.fixture
def agent(model, tmp_path):
    model.default = lambda body: f"re {body['messages'][-1]['content']}"
    with Agent(workspace=tmp_path, scope="ask") as agent:
        for prompt in ("one", "two", "three"):
            agent.run(prompt)
        yield agent


def call(method, session_id, path="", body=None):
    return local.shared().call(method, f"sessions/{session_id}/{path}".rstrip("/"), body)


def asked(model):
    return [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "user"]


def test_a_fork_keeps_the_old_branch_and_switching_returns_to_it(agent, model):
    assert "| 2 | two |" in agent.run("/fork").text
    agent.run("/fork 1")
    assert "| 1 (current) | 1 | turn 1 | one | re one |" in agent.run("/branches").text
    agent.run("other")
    assert asked(model) == ["one", "other"]
    old, new = call("GET", agent.session_id, "branches")["branches"]
    assert (old["turns"], old["last_message"], old["current"]) == (3, "re three", False)
    assert (new["turns"], new["prompt"], new["current"]) == (2, "other", True)
    assert old["parts_after"] == new["parts_after"] == call("GET", agent.session_id)["turns"][0]["id"]
    agent.run("/switch 1")
    agent.run("four")
    assert asked(model) == ["one", "two", "three", "four"]
    call("POST", agent.session_id, "switch", {"turn": new["head"]})
    agent.run("more")
    assert asked(model) == ["one", "other", "more"]


def test_a_conversation_from_before_a_reset_is_a_branch(agent):
    agent.run("/reset")
    agent.run("anew")
    assert "| 1 | 3 | the start | three |" in agent.run("/branches").text


def test_a_fork_into_a_new_session_outlives_the_original_and_adds_no_spending(agent, model):
    spent = local.shared().call("GET", "usage")["total"]
    turn = call("GET", agent.session_id)["turns"][1]["id"]
    copy = call("POST", agent.session_id, "fork", {"turn": turn, "new_session": True})
    assert local.shared().call("GET", "usage")["total"] == spent
    assert len(call("GET", agent.session_id)["turns"]) == 3
    call("DELETE", agent.session_id)
    with Agent(workspace=copy["workspace"], session=copy["name"], scope="ask") as forked:
        forked.run("on")
    assert asked(model) == ["one", "two", "on"]


def test_an_unknown_branch_or_turn_is_refused(agent):
    for command in ("/switch", "/switch 2", "/fork 0", "/fork 4", "/fork 1 2"):
        with pytest.raises(BadRequest):
            agent.run(command)
    for new_session in (False, True):
        with pytest.raises(NotFound):
            call("POST", agent.session_id, "fork", {"turn": "none", "new_session": new_session})


def test_a_fork_keeps_the_long_attachments_of_an_original_that_is_deleted(agent, model, tmp_path):
    (tmp_path / "long.txt").write_text("".join(f"Line {n}\n" for n in range(1, 9000)))
    agent.run("Read", attachments=[tmp_path / "long.txt"])
    (id,) = re.findall(r'read_attachment\(id="(\w+)"', asked(model)[-1])
    copy = call("POST", agent.session_id, "fork", {"new_session": True})
    call("DELETE", agent.session_id)
    model.script(Reply(calls=[("read_attachment", {"id": id, "offset": 8999})]))
    with Agent(workspace=tmp_path, session=copy["name"]) as forked:
        assert forked.run("on").text.startswith("re Line 8999")


def test_a_session_of_many_pages_is_shown_copied_and_continued_whole(agent, model, monkeypatch):
    shown = call("GET", agent.session_id)["messages"]
    monkeypatch.setattr(history, "PAGE", 2)
    assert call("GET", agent.session_id)["messages"] == shown
    copy = call("POST", agent.session_id, "fork", {"new_session": True})
    call("POST", copy["id"], "chat", {"message": "four"})
    assert asked(model) == ["one", "two", "three", "four"]
