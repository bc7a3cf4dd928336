"""Keys that come from elsewhere than a tool's result."""

from types import SimpleNamespace

import pytest

from agent_ext import Agent, AgentError
from agent_ext.client import local
from agent_ext.engine.runs import explain
from tests.jupyter_server import KEY


def test_a_key_in_an_error_is_neither_shown_nor_logged(attempt, caplog):
    def before_prompt(context, text):
        raise ValueError(KEY)

    with pytest.raises(AgentError, match=r"ValueError: \[redacted"):
        Agent(workspace=attempt.workspace, hooks=[SimpleNamespace(before_prompt=before_prompt)]).run("go")
    explain(ValueError(KEY))
    assert "ValueError: [redacted" in caplog.text and KEY not in caplog.text


def test_a_key_that_the_model_writes_reaches_its_file_and_not_the_history(attempt, model):
    patterned = "ghp_" + "a1" * 18
    attempt(("write_file", {"path": "fixture", "content": patterned}), session="s")
    model.script(f"The picture shows {KEY}.")
    result = Agent(workspace=attempt.workspace, session="s").run("Read it")
    stored = str(local.shared().call("GET", f"sessions/{result.session_id}"))
    assert (attempt.workspace / "fixture").read_text() == patterned
    assert "picture shows [redacted" in stored and KEY not in stored + result.text and patterned not in stored
