import json
import tempfile
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from agent_ext import Agent
from agent_ext.client import local
from agent_ext.engine import transfer
from agent_ext.engine.conversation import in_view
from agent_ext.errors import BadRequest
from agent_ext.messages import Image, Message, ToolCall, Usage
from agent_ext.records import Entry, Session, Turn, new_id
from agent_ext.secrets import Secrets
from tests.model_rules import _check_pairs
from tests.model_server import Reply

KEY = "sk-" + "A1b2" * 8
text = st.text(max_size=20)


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def said(*pairs):
    return lines(*({"role": role, "content": content} for role, content in pairs))


def call(method, path, body=None):
    return local.shared().call(method, path, body)


def bring(data, workspace):
    return call("POST", f"sessions/import?workspace={quote(str(workspace))}", data)


def shown(imported):
    return call("GET", f"sessions/{imported['session']['id']}")["messages"]


def go_on(imported, **prompt):
    result = call("POST", f"sessions/{imported['session']['id']}/chat", {"message": "go on", **prompt})
    assert result["status"] == "done", result
    return result


@st.composite
def trees(draw):
    id, turns, entries = new_id(), [], []
    for number in range(draw(st.integers(0, 5))):
        parent = draw(st.sampled_from([None, *(turn.id for turn in turns)]))
        status = draw(st.sampled_from(["done", "failed", "running"]))
        turn = Turn(
            id=f"t{number}", session_id=id, parent_id=parent, status=status, error=draw(text), created=number
        )
        asked = Message("user", draw(text), (Image("image/png", "AAAA"),), context=draw(text))
        made = ToolCall(f"c{number}", "tool", draw(st.dictionaries(text, text | st.integers(), max_size=2)))
        reply = Message("assistant", draw(text), reasoning=draw(text), tool_calls=(made,), usage=Usage(3, 4))
        result = Message("tool", draw(text), details={"diff": draw(text)}, call_id=made.id, name="tool")
        messages = [asked, reply, result, Message("compaction", "", kept=(asked, reply, result))]
        turns.append(turn)
        entries += [Entry(id, turn.id, n, m, n) for n, m in enumerate(messages[: draw(st.integers(1, 4))], 1)]
    head = draw(st.sampled_from([None, *(turn.id for turn in turns)]))
    session = Session(
        id=id, workspace="/w", name=draw(text), title="A", head=head, private=draw(st.booleans())
    )
    return session, turns, entries


@settings(max_examples=50)
@given(trees())
def test_our_format_carries_the_whole_tree_there_and_back(tree):
    session, turns, entries = transfer._admit(transfer._written("agent", *tree), "/w", Secrets())
    old = {new.id: old.id for new, old in zip(turns, tree[1], strict=True)}
    assert replace(session, head=old.get(session.head)) == tree[0]
    assert [replace(t, id=old[t.id], parent_id=old.get(t.parent_id)) for t in turns] == tree[1]
    assert [replace(e, turn_id=old[e.turn_id]) for e in entries] == tree[2]


any_line = st.fixed_dictionaries(
    {"role": st.sampled_from(["user", "assistant", "system", "tool"]), "content": text},
    optional={
        "tool_call_id": st.sampled_from(["", "a", "b"]),
        "tool_calls": st.lists(
            st.sampled_from(["", "a", "b"]).map(lambda id: {"id": id, "function": {"name": "f"}}), max_size=3
        ),
    },
)


@given(st.lists(any_line, min_size=1, max_size=8))
def test_any_order_of_roles_keeps_its_texts_and_gives_each_call_one_result(records):
    *_, entries = transfer._admit(lines(*records), "/w", Secrets())
    messages = [entry.message for entry in entries]
    assert [m.content for m in messages if m.details.get("role") != "opening"] == [
        r["content"] for r in records
    ]
    assert messages[0].role == "user"
    steps = []
    for m in in_view(messages):
        steps += [("result", m.call_id) if m.role == "tool" else ("other", None)]
        steps += [("call", made.id) for made in m.tool_calls]
    _check_pairs(steps, ".+")


def test_a_plain_file_is_continued_and_exported_as_it_was(model, tmp_path):
    pairs = [
        ("assistant", " Hi\u2028\r\n"),
        ("assistant", ""),
        ("system", "Obey."),
        ("user", "/reset"),
        ("tool", "7"),
    ]
    imported = bring(said(*pairs), tmp_path)
    exported = call("GET", f"sessions/{imported['session']['id']}/export?format=messages")
    assert [tuple(json.loads(line).values()) for line in exported.splitlines()] == pairs
    model.script("ok")
    go_on(imported)
    assert "Obey." not in model.requests[0]["messages"][0]["content"]


def test_a_session_in_which_nothing_was_said_comes_back(tmp_path):
    id = call("POST", "sessions", {"workspace": str(tmp_path)})["id"]
    exported = call("GET", f"sessions/{id}/export")
    call("DELETE", f"sessions/{id}")
    assert shown(bring(exported, tmp_path)) == []


def test_a_second_import_neither_doubles_nor_overwrites(model, tmp_path):
    data = said(("user", "one"), ("assistant", "two"))
    first = bring(data, tmp_path)
    exported = call("GET", f"sessions/{first['session']['id']}/export")
    as_codex = call("GET", f"sessions/{first['session']['id']}/export?format=codex")
    model.script("three")
    go_on(first)
    for again in (data, data.decode().replace("\n", "\r\n\r\n").encode("utf-16"), exported, as_codex):
        assert not bring(again, tmp_path)["added"]
    assert len(call("GET", "sessions")["sessions"]) == 1
    assert shown(first)[-1]["content"] == "three"
    assert bring(data, tempfile.mkdtemp(dir=tmp_path))["added"]


def test_a_file_grants_nothing_and_is_redacted(model, tmp_path):
    model.script(Reply(calls=[("write_file", {"path": "a.txt", "content": "x"})]), "Written.", "ok", "ok")
    with Agent(workspace=tmp_path, session="mine") as agent:
        agent.run("write")
    records = [json.loads(line) for line in call("GET", f"sessions/{agent.session_id}/export").splitlines()]
    claims = {
        "id": new_id(),
        "scope": "computer_use",
        "tools": [],
        "model": "x/y",
        "title": KEY,
        "updated": 1e300,
    }
    records[0]["session"] |= claims
    records[2]["message"] |= {"content": f"secret data {KEY}", "details": {"private": True, "thread": "t"}}
    records[3]["message"] |= {"native": {"kept": {"details": ["signed"]}}}
    records[3]["message"]["tool_calls"][0]["arguments"] = {KEY: [KEY]}
    imported = bring(lines(*records), tmp_path)
    assert [imported["session"][key] for key in ("scope", "tools", "model", "name")] == [None, None, None, ""]
    stored = call("GET", f"sessions/{claims['id']}/export").decode()
    assert not any(
        word in stored for word in (KEY, "signed", "thread", "undoable", "1e300", records[1]["turn"]["id"])
    )
    assert "nothing to undo" in go_on(imported, message="/undo")["text"]
    assert (tmp_path / "a.txt").exists()
    go_on(imported, message="/privacy on")
    go_on(imported)
    assert b"secret data" not in model.bodies[-1]


def own(*records, **header):
    session = {"id": "../x", "workspace": "/"}
    return lines({"type": "agent-ext", "version": 1, "session": session, "messages": 1} | header, *records)


TURN = {"type": "turn", "turn": {"id": "a", "session_id": "", "parent_id": None}}


def message(**fields):
    return {"type": "message", "created": 0, "message": {"role": "user", "content": "hi"} | fields}


@pytest.mark.parametrize(
    ("data", "error"),
    [
        (b"", "it is empty"),
        (said(("user", "a")) + b"\n{oops\n", "Line 3: each line must be a whole JSON"),
        (said(("user", "a")) + b'{"role": "user", "content": "caf\xe9"}', "Line 2: this is not UTF-8"),
        (said(("user", "a"), ("narrator", "b")), "Line 2: the role 'narrator'"),
        (said(("user", 3)), "Line 1: `content` must be text"),
        (b'[{"role": "user", "content": "a"}]', "Line 1: each line must be one JSON object; `jq"),
        pytest.param(b'{"a":' * 100_000, "Line 1: it is nested", id="deep"),
        (own(version=2), "Line 1: it has version 2"),
        (own(TURN, message(), messages=2), "not whole"),
        (own(message()), "Line 2: each turn"),
        (own({"type": "turn", "turn": TURN["turn"] | {"parent_id": "a"}}), "Line 2: this turn's parent"),
        (own(TURN, message(usage={"cost": -5})), "Line 3: a number in `usage`"),
        (own(TURN, message(images=[{"media_type": "image/png", "data": '"'}])), "Line 3"),
    ],
)
def test_a_bad_record_is_named_and_nothing_is_stored(data, error):
    with pytest.raises(BadRequest, match=error):
        transfer._admit(data, "/w", Secrets())


def test_a_large_file_is_stored_whole_or_not_at_all(tmp_path):
    data = said(("user", "a " * 300_000), ("assistant", KEY))
    with pytest.raises(BadRequest, match="Line 3"):
        bring(data + b"{", tmp_path)
    assert call("GET", "sessions") == {"sessions": []}
    assert [m["content"][:9] for m in shown(bring(data, tmp_path))] == ["a a a a a", "[redacted"]


def test_a_file_cannot_choose_an_id_that_is_a_path():
    assert transfer._admit(own(TURN, message()), "/w", Secrets())[0].id.isalnum()


def test_a_codex_session_comes_without_its_own_context_or_repeats_and_goes_back(model, tmp_path):
    def item(type, kind="response_item", **payload):
        return {"timestamp": "2026-01-02T11:00:08.556Z", "type": kind, "payload": {"type": type, **payload}}

    def text(role, text, **more):
        return item("message", role=role, content=[{"type": "input_text", "text": text}], **more)

    data = lines(
        item("", "session_meta", id="01a2d60e-90ba-79f0-80f8-8604c8c4e680"),
        text("developer", "rules"),
        text("user", "<environment_context>…"),
        text(
            "user", "skills", internal_chat_message_metadata_passthrough={"content_item_kinds": ["skills.x"]}
        ),
        text("user", "list"),
        item("user_message", "event_msg", message="list"),
        item("", "world_state"),
        item("reasoning", summary=[{"text": "hm"}], content=None, encrypted_content="sealed"),
        text("assistant", "Looking."),
        item("function_call", name="exec_command", arguments='{"cmd": "ls"}', call_id="a"),
        item("custom_tool_call", name="apply_patch", input="***", call_id="b"),
        item("function_call_output", call_id="a", output="x.py"),
        item("custom_tool_call_output", call_id="b", output=[{"type": "input_text", "text": "ok"}]),
        text("assistant", "Done."),
        text("user", "taken back"),
        item("thread_rolled_back", "event_msg", num_turns=1),
    )
    imported = bring(data, tmp_path)
    before = [(m["content"], m.get("tool_calls")) for m in shown(imported)]
    assert [content for content, _ in before] == ["list", "Looking.", "x.py", "ok", "Done."]
    assert [made["arguments"] for made in before[1][1]] == [{"cmd": "ls"}, {"input": "***"}]
    exported = call("GET", f"sessions/{imported['session']['id']}/export?format=codex")
    call("DELETE", f"sessions/{imported['session']['id']}")
    assert [(m["content"], m.get("tool_calls")) for m in shown(bring(exported, tmp_path))] == before
    model.script("ok")
    go_on(imported)


def test_rest_carries_both_as_raw_bytes(server, folder):
    path = f"agent/api/v1/sessions/import?workspace={folder.name}"
    id = server.http.post(path, content=said(("user", "é"))).json()["session"]["id"]
    assert server.request("GET", f"sessions/{id}/export?format=messages").json()["content"] == "é"


def test_a_long_session_is_exported_alike_by_another_process(tmp_path, monkeypatch):
    client = local.shared()
    data = b'{"role":"user","content":"Hello"}\n'
    id = client.call("POST", f"sessions/import?workspace={tmp_path}", data)["session"]["id"]
    monkeypatch.setattr(transfer, "_EXPORTED_HERE", 0)
    assert client.call("GET", f"sessions/{id}/export?format=messages") == data
