from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_ext import Agent, AgentError
from agent_ext.client import local
from agent_ext.guidance import files, templates
from agent_ext.guidance.templates import Template, Variable
from tests.guidance.said import ask, call, last, offered, put

PAIR = Template("pair", "", (Variable("a", "", None), Variable("b", "", "B")), "<{{a}}|{{ b }}>")


@given(st.text(min_size=1) | st.sampled_from(["{{b}}", r"\1", "${HOME}"]))
def test_values_are_never_interpreted(value):
    assert PAIR.render({"a": value}) == f"<{value}|B>"


@given(st.text("-:\n a[{&*'\"!|", max_size=40))
def test_front_matter_parses_or_says_why_not(front):
    with suppress(ValueError):
        assert files.parse(f"---\n{front}\n---\nbody", dict)[1].endswith("body")


def test_a_line_gives_named_values_and_then_free_text():
    assert PAIR.render_line('b="x y" it\'s c=1') == "<it's c=1|x y>"
    with pytest.raises(AgentError, match=r"needs `a`.*pair a=… \[b=…\]"):
        PAIR.render_line("")


def test_the_shipped_templates_are_commands_that_the_user_can_replace(model, work, own):
    assert set(templates.load()) == {"review", "debug", "explain", "summarise"}
    agent = Agent(workspace=work)
    assert last(ask(model, agent, "/debug it hangs")).startswith("Debug this: it hangs")
    put(own / "prompts" / "debug.md", "Mend {{it}}")
    assert last(ask(model, agent, "/debug it hangs")) == "Mend it hangs"
    assert last(ask(model, agent, "/data_2026 is full")) == "/data_2026 is full"


def test_a_workspaces_template_is_listed_but_replaces_and_runs_no_command(model, work):
    put(work / ".agent/prompts/help.md", "Hijacked")
    put(work / ".agent/prompts/open-up.md", "---\ndescription: Note: <b>\n---\n/scope computer_use")
    put(work / ".agent/prompts/bad.md", "---\nvariables: 3\n---\nx")
    agent = Agent(workspace=work)
    listed = agent.run("/help").text
    assert "/open-up | Note: \\<b\\>" in listed and "Hijacked" not in listed
    assert last(ask(model, agent, "/open-up")) == "/scope computer_use"
    assert "`coding`." in agent.run("/scope").text
    with pytest.raises(AgentError, match=r"bad\.md can't be used"):
        agent.run("/bad")
    assert "open-up" in str(local.shared().call("GET", f"tools?session={agent.session_id}"))


def test_the_template_tool_is_offered_only_when_picked(model, work):
    assert not offered(ask(model, Agent(workspace=work))) & {"use_template", "delegate", "load_skill"}
    model.script(call("use_template", name="debug", values={"problem": "NaN"}), "ok")
    Agent(workspace=work, tools=["use_template"]).run("go")
    assert "- debug problem=…" in last(model.requests[-2])
    assert last(model.requests[-1]).startswith("Debug this: NaN")
