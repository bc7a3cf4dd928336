import pytest
from nbformat.v4 import new_code_cell, new_output

from agent_ext import Action, Agent, Context, tool
from tests.jupyter_server import JupyterServer
from tests.model_server import Reply
from tests.notebook_talk import READ, Talk, add, delete, edit, ids, move, replace, run, saved, sources, write


@pytest.fixture
def file(folder):
    ran = new_code_cell("print('now')", execution_count=7, outputs=[new_output("stream", text="then\n")])
    return write(folder / "work.ipynb", ran, "b = 2", "c = 3")


@pytest.fixture
def talk(server, model, file):
    return Talk(server, model, file)


def put(path, content):
    return "write_file", {"path": path, "content": content}


def test_a_turn_is_undone_to_the_byte_and_the_model_is_told(talk, file, folder, model):
    (folder / "old.txt").write_bytes(b"caf\xe9\r\n")
    before = file.read_bytes()
    talk.do(
        READ,
        run("a"),
        edit(replace("a", "print('later')"), add("new"), move("c", "top"), delete("b")),
        edit(add("1"), path="made.ipynb"),
        put("old.txt", "one"),
        put("old.txt", "two"),
        put("deep/er/new.txt", "made"),
    )
    sent = model.requests[-1]["messages"]
    report = talk.say("/undo")
    assert file.read_bytes() == before
    assert (folder / "old.txt").read_bytes() == b"caf\xe9\r\n"
    assert sorted(path.name for path in folder.iterdir()) == ["old.txt", "work.ipynb"]
    assert "kernel's variables" in report
    assert talk.reviews() == []
    talk.do(READ)
    assert model.requests[-1]["messages"][: len(sent)] == sent
    assert report in [message["content"] for message in model.requests[-1]["messages"]]


def test_only_results_that_changed_something_are_undoable(talk):
    calls = READ, put("f", "same"), put("f", "same"), edit(add("z")), ("execute_command", {"command": "true"})
    ends = [event for event in talk.start(*calls) if event["type"] == "tool_execution_end"]
    assert [end["details"].get("undoable", False) for end in ends] == [False, True, False, True, False]
    assert "the command `true`" in talk.say("/undo")


def test_undo_again_takes_the_turn_before(talk, file):
    talk.do(READ, edit(replace("b", "first")))
    talk.do(edit(replace("b", "second")))
    talk.do(READ)
    for left in ("first", "b = 2"):
        talk.say("/undo")
        assert sources(file)[1] == left
    assert "nothing to undo" in talk.say("/undo")


def test_what_the_user_changed_since_is_kept_and_named(talk, file, folder):
    talk.do(READ, run("a"), edit(replace("b", "b = 20"), replace("c", "c = 30")), put("notes.txt", "agent's"))
    cells = saved(file)
    cells[0].execution_count, cells[1].source = 99, "b = 20  # mine"
    write(file, *cells, "added by me")
    (folder / "notes.txt").write_text("mine")
    kept = talk.say("/undo").partition("Kept")[2]
    assert sources(file)[1:] == ["b = 20  # mine", "c = 3", "added by me"]
    assert saved(file)[0].execution_count == 99
    assert (folder / "notes.txt").read_text() == "mine"
    assert "cell `b`, which changed since; the newer outputs of cell `a`" in kept
    assert "`notes.txt`" in kept


def test_running_the_agents_cell_again_does_not_make_it_the_users(talk, file):
    talk.do(edit(add("1"), run=True))
    *cells, added = saved(file)
    file.write_text(
        file.read_text().replace(f'"execution_count": {added.execution_count}', '"execution_count": 50')
    )
    talk.say("/undo")
    assert saved(file) == cells


@pytest.mark.parametrize("deleted", ["ab", "ba"])
@pytest.mark.parametrize("reverted", ["ab", "ba"])
def test_cells_return_to_their_places_in_whatever_order_they_are_reverted(
    talk, file, server, deleted, reverted
):
    before = file.read_bytes()
    talk.do(READ, *(edit(delete(id)) for id in deleted))
    for id in reverted:
        server.api("POST", "reviews", {"notebook": talk.path, "decision": "revert", "cells": [id]})
    assert file.read_bytes() == before


def test_undo_and_reviews_outlast_a_restart_even_without_cell_ids(tmp_path, model):
    with JupyterServer(tmp_path) as server:
        server.configure(model.url)
        file = write(server.root / "old.ipynb", "same", "same", "other", minor=2)
        before, talk = file.read_bytes(), Talk(server, model, file)
        first, _, other = ids(talk.do(READ))
        talk.do(edit(delete(first), replace(other, "new"), add("more")), put("made.txt", "x"))
        server.stop()
        server.start()
        assert {"replaced", "added"} <= {review["kind"] for review in talk.reviews()}
        talk.say("/undo")
        assert file.read_bytes() == before
        assert not (server.root / "made.txt").exists()


def test_any_tool_that_names_what_it_writes_can_be_undone(model, tmp_path):
    script = tmp_path / "script.sh"
    script.write_text("exit")
    script.chmod(0o750)

    @tool(effect="write", describe=lambda context: Action(frozenset({"write"}), writes=(script,)))
    def remove(context: Context):
        script.unlink()
        raise RuntimeError("half done")

    model.script(Reply(calls=[("remove", {})]), "ok")
    agent = Agent(workspace=tmp_path, tools=[remove])
    agent.run("go")
    assert "restored" in agent.run("/undo").text
    assert (script.read_text(), script.stat().st_mode & 0o777) == ("exit", 0o750)


def test_an_undo_that_is_blocked_can_be_tried_again(talk, file):
    talk.do(edit(add("new")))
    file.chmod(0o444)
    assert "read-only" in talk.say("/undo")
    file.chmod(0o644)
    talk.say("/undo")
    assert "new" not in sources(file)


def test_old_text_waits_for_review_outside_the_notebook_and_goes_with_its_session(talk, file, server):
    talk.do(READ, edit(replace("b", "hidden"), delete("c")))
    assert [(r["kind"], r["before"]) for r in talk.reviews()] == [("replaced", "b = 2"), ("deleted", "c = 3")]
    assert "b = 2" not in file.read_text()
    server.api("DELETE", f"sessions/{talk.id}")
    assert talk.reviews() == []
