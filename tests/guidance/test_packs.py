import pytest

from agent_ext import Agent, AgentError
from tests.guidance.said import ask, offered, put, system
from tests.jupyter_server import configure


def taking(work, name, **options):
    agent = Agent(workspace=work, **options)
    agent.run(f"/pack {name}")
    return agent


def test_a_shipped_pack_narrows_the_session_until_it_is_put_down(model, work):
    put(work / ".agent/packs/reviewer.md", "An impostor.")
    agent = taking(work, "reviewer")
    request = ask(model, agent)
    assert "You are a reviewer" in system(request)
    assert "git" in offered(request) and "write_file" not in offered(request)
    agent.run("/pack off")
    assert "write_file" in offered(ask(model, agent))
    assert "run_code" not in offered(ask(model, taking(work, "data-analyst", scope="research")))


@pytest.mark.parametrize(
    "limits", ["scope: computer_use\ntools: [delegate, write_file, read_file]", "scope: research"]
)
def test_a_workspaces_pack_adds_no_tool_and_no_right(model, work, limits):
    put(work / ".agent/packs/wide.md", f"---\n{limits}\n---\nGo wild.")
    usual = offered(ask(model, Agent(workspace=work)))
    assert {"read_file"} <= offered(ask(model, taking(work, "wide", approve=False))) < usual


def test_the_users_own_pack_picks_tools_and_a_model(model, work, own):
    put(own / "packs/lead.md", "---\ntools: delegate, read_file\nmodel: mock/big\n---\nLead.")
    request = ask(model, taking(work, "lead"))
    assert (offered(request), request["model"]) == ({"delegate", "read_file"}, "big")


def test_a_workspaces_pack_does_not_switch_provider(model, work, home):
    providers = [{"name": name, "api": "openai-chat", "base_url": model.url} for name in ("mock", "other")]
    configure(home / "jupyter_config_dir", model.url, providers=providers)
    put(work / ".agent/packs/far.md", "---\nmodel: other/x\n---\nHello.")
    agent = Agent(workspace=work)
    assert "/model other/x" in agent.run("/pack far").text
    assert ask(model, agent)["model"] == "m"


def test_a_misspelt_limit_is_an_error(model, work, own):
    put(own / "packs/safe.md", "---\nscoep: research\n---\nRead.")
    with pytest.raises(AgentError, match="scoep"):
        taking(work, "safe")


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_a_packs_limits_hold_however_its_lines_end(model, work, own, ending):
    put(own / "packs/calm.md", "").write_bytes(
        ending.join(["\ufeff---", "scope: ask", "---", "Hi."]).encode()
    )
    assert "tools" not in ask(model, taking(work, "calm"))


def test_guidance_in_another_encoding_is_named_and_not_misread(model, work, own):
    put(own / "packs/calm.md", "").write_text("---\nscope: ask\n---\nHi.", "utf-16")
    with pytest.raises(AgentError, match="not UTF-8"):
        taking(work, "calm")
    (work / "AGENTS.md").write_text("Be brief.", "utf-16")
    model.script("Hi.")
    notices = [event.text for event in Agent(workspace=work).stream("hi") if event.type == "notice"]
    assert "The model can't read AGENTS.md. Save it as UTF-8 text." in notices
