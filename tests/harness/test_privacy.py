"""In privacy mode, a value reaches the user and never the model."""

from dataclasses import dataclass

import pytest

from agent_ext import Agent, AgentError
from tests.engine.test_replay import write_notebook
from tests.kernel.test_magics import code, last
from tests.model_server import Reply

VALUE = "Zq7Marker"
# The model sees code, so the value is never written in any.
LOAD = "import pandas; people = pandas.read_csv('people.csv'); name = people.name[0]"


@dataclass
class Answer:
    value: int


def test_no_route_takes_a_value_to_the_model(model, notebook):
    directory = notebook.directory
    (directory / "people.csv").write_text(f"name,age\n{VALUE},41\n")
    write_notebook(directory / "work.ipynb", "print(name)", "raise ValueError(name)")
    notebook.run(LOAD)
    model.script(code("print(name)"), f"It is {VALUE}.")
    notebook.run("%agent --yes who is first?")
    assert VALUE.encode() in model.bodies[-1]

    notebook.run("%agent /privacy on")
    calls = [
        ("run_code", {"code": "print(name); people.plot(title=name); people"}),
        ("run_code", {"code": "int(name)"}),
        ("inspect", {"name": "people"}),
        ("read_file", {"path": "people.csv"}),
        ("grep", {"pattern": "41"}),
        ("edit_file", {"path": "people.csv", "old": "41", "new": "42"}),
        ("execute_command", {"command": "cat people.csv; cat people.csv >&2; false"}),
        ("db_query", {"sql": "FROM 'people.csv'"}),
        ("db_query", {"sql": "SELECT name::INT FROM 'people.csv'"}),
        ("run_cells", {"cells": ["*"]}),
        ("read_notebook", {}),
        ("read_notebook", {"cells": ["*"]}),
        ("read_file", {"path": "work.ipynb"}),
    ]
    tools = ",".join(dict(calls))
    model.script(Reply(calls=calls), "See above.", "Mended.")
    cell = notebook.run(
        f"%agent --yes --tools {tools} --attach people.csv look at @people, @name and @people.csv"
    )
    assert cell.status == "ok", cell.error
    assert VALUE in cell.printed and cell.shown("image/png")
    notebook.run("{}[name]")
    notebook.run("%agent /fix")
    assert "KeyError in this cell:\n{}[name]" in last(model, "user")

    sent = b"".join(model.bodies[2:]).decode()
    assert VALUE not in sent and "base64" not in sent
    assert all(
        told in sent
        for told in ("1 rows x 2 columns (name: str, age: int64)", "raised ValueError", "print(name)")
    )


def test_the_setting_cannot_be_switched_off_by_a_session_and_refuses_map(attempt, model):
    attempt.configure(privacy=True)
    (attempt.workspace / "a.txt").write_text(VALUE)
    Agent(workspace=attempt.workspace, session="s").run("/privacy off")
    attempt(("read_file", {"path": "a.txt"}), session="s")
    assert VALUE.encode() not in model.bodies[-1]
    with pytest.raises(AgentError, match="privacy mode"):
        Agent().map([VALUE], "go")


def test_undoing_a_turn_from_before_privacy_mode_does_not_quote_it(attempt, model):
    calls = [("write_file", {"path": "a", "content": ""}), ("execute_command", {"command": f"echo {VALUE}"})]
    model.script(Reply(calls=calls), "ok", "ok", "ok")
    with Agent(workspace=attempt.workspace, approve=True) as agent:
        for message in (f"Note {VALUE}", "/privacy on", "first", "/undo", "second"):
            agent.run(message)
    assert b"Undid" in model.bodies[-1] and VALUE.encode() not in model.bodies[-1]


def test_a_corrected_answer_does_not_cost_a_private_conversation_its_history(attempt, model):
    model.script("no number", '{"value": 1}', "ok")
    with Agent(workspace=attempt.workspace, private=True) as agent:
        agent.run("the first question", output=Answer)
        agent.run("the second")
    assert b"the first question" in model.bodies[-1]
