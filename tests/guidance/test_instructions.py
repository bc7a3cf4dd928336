import os

import pytest

from agent_ext import Agent
from agent_ext.guidance import instructions
from agent_ext.workspace import Workspace
from tests.guidance.said import ask, notices, put, system
from tests.jupyter_server import KEY, configure


def texts(work):
    return [each.text for each in instructions.of_workspace(Workspace(work))]


def test_parents_count_only_up_to_a_repositorys_root(tmp_path):
    deep = tmp_path / "repo" / "a"
    for folder in (tmp_path, deep.parent, deep):
        put(folder / "AGENTS.md", folder.name)
    assert texts(deep) == ["a"]
    (deep.parent / ".git").mkdir()
    assert texts(deep) == ["repo", "a"]


@pytest.mark.parametrize("target", ["../outside.md", ".env", ".private/notes.md", "data.csv", "CLAUDE.md"])
def test_a_link_leads_only_to_visible_markdown_inside(work, target):
    put(work / target, "words")
    (work / "AGENTS.md").symlink_to(target)
    assert texts(work) == ["words"] * (target == "CLAUDE.md")


def test_a_linked_folder_and_a_pipe_are_passed_over(work, tmp_path):
    put(tmp_path / "elsewhere" / "rules.md", "words")
    (work / ".agent").symlink_to(tmp_path / "elsewhere")
    os.mkfifo(work / "AGENTS.md")
    assert texts(work) == []


def test_instructions_are_redacted_bounded_and_read_again(model, work, own):
    put(own / "rules.md", "Use British spelling.")
    put(work / "AGENTS.md", f"Use polars. {KEY}")
    agent = Agent(workspace=work)
    prompt = system(ask(model, agent))
    assert "British" in prompt and "polars" in prompt and KEY not in prompt
    put(work / "AGENTS.md", "Use pandas. " * 100_000)
    model.script("ok")
    assert "only a part of AGENTS.md" in notices(agent.stream("again"))
    prompt = system(model.requests[-1])
    assert "British" in prompt and "pandas" in prompt and "polars" not in prompt and len(prompt) < 20_000


def test_privacy_mode_and_path_rules_keep_the_workspaces_file_out(model, work, own, home):
    put(own / "rules.md", "British")
    put(work / "AGENTS.md", "polars")
    prompt = system(ask(model, Agent(workspace=work, private=True)))
    assert "British" in prompt and "polars" not in prompt
    configure(home / "jupyter_config_dir", model.url, rules=[{"decision": "deny", "path": "*.md"}])
    assert "polars" not in system(ask(model, Agent(workspace=work)))


def test_replay_depends_on_the_workspaces_instructions_and_not_the_users(model, work, own):
    put(work / "AGENTS.md", "one")
    ask(model, Agent(workspace=work), replay=True)
    put(own / "rules.md", "British")
    assert Agent(workspace=work).run("go", replay=True).replayed
    put(work / "AGENTS.md", "two")
    model.script("anew")
    assert Agent(workspace=work).run("go", replay=True).text == "anew"
