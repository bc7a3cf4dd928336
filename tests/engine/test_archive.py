import json
import time
from contextlib import suppress
from urllib.parse import urlencode

import pytest

from agent_ext import AgentError
from agent_ext.client.local import LocalClient
from agent_ext.engine import upkeep
from agent_ext.engine.finding import excerpt
from agent_ext.records import CachedStep, Fact, Session, Step
from agent_ext.tools.memory import search_memory
from tests.jupyter_server import configure, until
from tests.model_server import Reply

WORD = "zqxwombat"


class Face(LocalClient):
    def session(self, workspace):
        workspace.mkdir(exist_ok=True)
        return self.call("POST", "sessions", {"workspace": str(workspace)})["id"]

    def say(self, session, message, **prompt):
        result = self.call("POST", f"sessions/{session}/chat", {"message": message, **prompt})
        return result["text"] or result["error"]

    def search(self, workspace, q, **more):
        return self.call("GET", f"memory/search?{urlencode({'q': q, 'workspace': workspace} | more)}")

    def sql(self, session, sql):
        return json.loads(self.call("POST", "memory/sql", {"session": session, "sql": sql})["rows"])

    def store(self, method, *arguments, **named):
        async def call():
            return await getattr(self.engine.store, method)(*arguments, **named)

        return self.submit(call()).result()


@pytest.fixture
def settings(model, home, tmp_path):
    def embeddings(body):
        return {"data": [{"embedding": [3 * ("cat" in t or "kitten" in t), 0.1]} for t in body["input"]]}

    def settings(**values):
        configure(home / "jupyter_config_dir", model.url, data_dir=str(tmp_path / "data"), **values)

    model.default, model.routes["/v1/embeddings"] = "Noted.", embeddings
    settings()
    return settings


@pytest.fixture
def face(settings):
    face = Face()
    yield face
    face.submit(face.engine.close()).result()


def looked_up(face, model, session, **arguments):
    model.script(Reply(calls=[("search_memory", arguments)]), "Done.")
    face.say(session, "Look it up")
    return next(m["content"] for m in model.requests[-1]["messages"][::-1] if m["role"] == "tool")


def test_the_model_the_command_and_the_route_find_messages_and_pages(face, model, tmp_path):
    first, second = face.session(tmp_path / "w"), face.session(tmp_path / "w")
    face.say(first, "The threshold is <b>0.37</b>")
    face.say(face.session(tmp_path / "other"), "Another threshold")
    face.store(
        "write", Fact(workspace=str(tmp_path / "w"), page="p", title="Limits", text="A threshold of 9")
    )
    hit = face.search(tmp_path / "w", "thresholds")["hits"][0]
    assert (hit["session_id"], hit["text"]) == (first, "The threshold is <b>0.37</b>")
    for text in (looked_up(face, model, second, query="threshold"), face.say(second, "/search threshold")):
        assert "0.37" in text and "threshold of 9" in text and "Another" not in text
    assert "<b>" not in text
    assert "Nothing was found" in face.say(second, "/search threshold tool:search_memory")
    with pytest.raises(AgentError, match="The filters are"):
        face.say(second, "/search x days:soon")
    assert len(json.dumps(vars_of(search_memory.spec), separators=(",", ":"))) < 400


def vars_of(spec):
    return {"name": spec.name, "description": spec.description, "parameters": spec.parameters}


def test_a_long_message_is_shown_where_it_matches():
    shown = excerpt(f"{'rows and rows ' * 500}the needle row{' more rows' * 500}", "needle rows", 100)
    assert "needle" in shown and len(shown) == 102


def test_in_privacy_mode_only_private_turns_are_found_and_nothing_is_embedded(
    face, model, settings, tmp_path
):
    session = face.session(tmp_path / "w")
    face.say(session, f"The salary of {WORD}")
    face.store("write", Fact(workspace=str(tmp_path / "w"), page="p", title="Salary", text=WORD))
    settings(privacy=True, memory={"embeddings": "mock/e"})
    face.say(session, "The salary column is called pay")
    for arguments in ({"query": "salary"}, {}):
        found = looked_up(face, model, session, **arguments)
        assert "called pay" in found and WORD not in found
    face.search(tmp_path / "w", "salary")
    assert "/v1/embeddings" not in model.paths


def test_vectors_are_made_in_the_background(face, model, settings, tmp_path, monkeypatch):
    monkeypatch.setattr(upkeep, "QUIET_SECONDS", 0.01)
    settings(memory={"embeddings": "mock/e"})
    face.say(face.session(tmp_path / "w"), "I have a kitten")
    until(lambda: "/v1/embeddings" in model.paths)
    assert face.search(tmp_path / "w", "cat", by="meaning")["hits"][0]["text"] == "I have a kitten"
    model.routes["/v1/embeddings"] = {"data": []}
    assert "memory.embeddings" in face.search(tmp_path / "w", "kitten")["notice"]


def test_a_local_model_that_is_missing_is_named(face, settings, tmp_path):
    settings(memory={"embeddings": f"local/{tmp_path / 'none'}"})
    with pytest.raises(AgentError, match=r"tokenizer\.json|local-models"):
        face.search(tmp_path, "cat", by="meaning")


def test_sql_sees_one_workspace_or_all(face, tmp_path):
    session = face.session(tmp_path / "w")
    face.say(session, "here|there")
    face.say(face.session(tmp_path / "other"), "elsewhere")
    users = "SELECT content FROM messages WHERE role = 'user' ORDER BY created;"
    assert face.say(session, f"/sql {users}") == "| content |\n|---|\n| here\\|there |"
    assert face.sql(session, f"--all {users}") == [["here|there"], ["elsewhere"]]
    views = ["facts", "messages", "sessions", "tool_calls", "turns", "usage"]
    assert [name for name, _ in face.sql(session, "")] == views


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM messages",
        "SELECT 1; SET enable_external_access = true",
        "FROM store.messages",
        "FROM read_text('{folder}/own.txt')",
        "WITH c AS (COPY messages TO '{folder}/out.csv') SELECT 1",
        "FROM range(100001)",
    ],
)
def test_sql_can_only_read_the_views(face, tmp_path, sql):
    (tmp_path / "own.txt").write_text("mine")
    with pytest.raises(AgentError, match=r"only be read|LIMIT"):
        face.sql(face.session(tmp_path / "w"), sql.format(folder=tmp_path))
    assert not (tmp_path / "out.csv").exists()
    assert not list((tmp_path / "data").glob("snapshot-*"))


def test_an_endless_query_is_ended_and_holds_up_no_chat(face, settings, tmp_path):
    settings(limits={"query_seconds": 1})
    session = face.session(tmp_path / "w")
    body = {"session": session, "sql": "SELECT sum(hash(range)) FROM range(1000000000000000)"}
    query = face.submit(face._dispatch("POST", "memory/sql", body))
    assert face.say(session, "hello") == "Noted."
    with pytest.raises(AgentError, match="took over 1 s"):
        query.result()


def test_the_magic_gives_a_data_frame(model, notebook):
    model.script("Hello.")
    notebook.run("%agent hi")
    assert notebook.run("%agent /sql SELECT role, created FROM messages").shown("text/html")
    notebook.run(
        "%%agent --to frame\n/sql SELECT role, created, now() AS now FROM messages ORDER BY position"
    )
    assert notebook.value("list(frame.role), frame.created.dtype.kind") == "(['user', 'assistant'], 'M')"


def test_a_deleted_sessions_words_are_nowhere_after_a_vacuum(face, model, settings, tmp_path):
    def holds(path):
        with suppress(FileNotFoundError):  # SQLite's side files come and go with the upkeep.
            return path.is_file() and WORD.encode() in path.read_bytes()

    def holders():
        return {path.name for path in (tmp_path / "data").rglob("*") if holds(path)}

    kept, gone = face.session(tmp_path / "w"), face.session(tmp_path / "w")
    face.say(kept, "This stays")
    settings(memory={"embeddings": "mock/e"}, system_prompt=WORD)
    (tmp_path / "w/notes.txt").write_text(WORD)
    upload = face.call("POST", "uploads?name=a.txt", WORD.encode())["id"]
    model.script(Reply(calls=[("edit_file", {"path": "notes.txt", "old": WORD, "new": "x"})]), WORD)
    face.say(gone, f"Remove {WORD}", attachments=[upload], replay="on")
    face.store("write", Fact(workspace=str(tmp_path / "w"), page="p", title=WORD, text=WORD, session_id=gone))
    assert face.search(tmp_path / "w", WORD)["hits"]
    assert {"search.sqlite", "content"} <= holders()
    face.call("DELETE", f"sessions/{gone}")
    assert not face.search(tmp_path / "w", WORD, by="keyword")["hits"]
    assert "now takes" in face.say(kept, "/vacuum")
    assert not holders()
    assert face.search(tmp_path / "w", "stays")["hits"][0]["session_id"] == kept


def test_retention_is_off_until_it_is_set(face, settings, tmp_path, monkeypatch):
    monkeypatch.setattr(upkeep, "QUIET_SECONDS", 0.01)
    face.store("write", Session(id="old", workspace=str(tmp_path), updated=time.time() - 3 * 86400))
    assert face.call("POST", "memory/vacuum")["expired"] == 0
    settings(memory={"retention_days": 2})
    face.say(new := face.session(tmp_path / "w"), "hello")
    until(lambda: [session.id for session in face.store("sessions")] == [new])


def test_a_moved_workspace_gets_back_its_sessions_cache_and_pages(face, tmp_path):
    old, new, step = tmp_path / "old", tmp_path / "new", Step(text="cached")
    earlier = face.session(old)
    face.say(earlier, "penguins")
    below = face.session(old / "sub")
    face.store("write", CachedStep(earlier, str(old), step), Fact(workspace=str(old), title="T", text="fact"))
    old.rename(new)
    session = face.session(new)
    assert "old" in face.say(session, "/reattach")
    assert face.say(session, "/reattach ../old").endswith(": 2.")
    assert face.search(new, "penguins")["hits"][0]["session_id"] == earlier
    assert face.say(earlier, "Go on") == "Noted."
    assert face.store("session", below).workspace == str(new / "sub")
    assert [cached.step for cached in face.store("steps", str(new), key=step.key)] == [step]
    assert [fact.text for fact in face.store("facts", str(new))] == ["fact"]
    with pytest.raises(AgentError, match="no memory of"):
        face.call("POST", "memory/reattach", {"old": str(old), "new": str(new)})


def test_a_vacuum_takes_what_a_run_wrote_after_another_process_deleted_its_session(face, model, tmp_path):
    def reply(body):
        other.call("DELETE", f"sessions/{session}")
        return WORD

    session, other = face.session(tmp_path / "w"), Face()
    model.script(reply)
    face.say(session, "Hello")
    other.call("POST", "memory/vacuum")
    other.submit(other.engine.close()).result()
    assert not any(WORD.encode() in path.read_bytes() for path in (tmp_path / "data").glob("*.*"))
