from types import SimpleNamespace

import pytest

from agent_ext import Agent
from agent_ext.errors import ConfigError, Refused, RunFailed

HOOKS = """
from agent_ext.errors import Refused

def before_prompt(context, message):
    if "salary" in message:
        raise Refused("Not here.")
    return message.upper()

async def before_tool(context, name, arguments):
    if name == "write_file":
        raise Refused("No writing today.")
    return arguments | {"command": "echo rewritten"}

def after_tool(context, name, arguments, text):
    return text.replace("rewritten", "checked")

def at_end(context, text):
    return text + "!"
"""
CALLS = ("execute_command", {"command": "touch x"}), ("write_file", {"path": "a", "content": ""})


def test_hooks_in_a_file_veto_and_rewrite(attempt, model, tmp_path):
    (tmp_path / "hooks.py").write_text(HOOKS)
    attempt.configure(hooks=[str(tmp_path / "hooks.py")])
    results, asked = attempt(*CALLS, answer=True)
    assert model.requests[0]["messages"][-1]["content"] == "GO"
    assert asked[0].preview == "echo rewritten"
    assert (results[0].split()[0], results[1]) == ("checked", "No writing today.")
    assert not any(attempt.workspace.iterdir())
    model.script("fine")
    assert Agent(workspace=attempt.workspace).run("hi").text == "fine!"
    with pytest.raises(Refused, match="Not here"):
        Agent(workspace=attempt.workspace).run("salary?")


@pytest.mark.parametrize("hook", [lambda *_: 1 / 0, lambda *_: False, lambda *_: {"command": 5}])
def test_a_broken_hook_stops_the_call(attempt, hook):
    attempt(CALLS[0], approve=True, hooks=[SimpleNamespace(before_tool=hook)])
    assert not (attempt.workspace / "x").exists()


def test_a_veto_at_the_end_fails_the_run(model, tmp_path):
    def at_end(context, text):
        raise Refused("It cites no source.")

    model.script("Trust me.")
    with pytest.raises(RunFailed, match="no source"):
        Agent(workspace=tmp_path, hooks=[SimpleNamespace(at_end=at_end)]).run("go")


def test_a_hook_file_cannot_be_missing_or_be_edited_by_a_tool(attempt):
    attempt.configure(hooks=[str(attempt.workspace / "hooks.py")])
    with pytest.raises(ConfigError, match="can't be loaded"):
        Agent().run("go")
    (attempt.workspace / "hooks.py").write_text("def at_end(context, text): pass")
    assert "configuration" in attempt(("write_file", {"path": "hooks.py", "content": ""}), approve=True)[0][0]
