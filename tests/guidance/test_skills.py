import time

import pytest

from agent_ext import Agent, RunFailed
from agent_ext.client import local
from agent_ext.guidance import activation, skills
from agent_ext.guidance.ledger import DAY, Ledger, Standing
from tests.guidance.said import ask, call, last, notices, offered, put, skill
from tests.jupyter_server import configure
from tests.model_server import Reply

BODY = "Strip the headers."
TASK = "tidy this csv"


@pytest.fixture
def ledger(home):
    return Ledger(str(home / "jupyter_data_dir" / "agent"))


def test_faults_are_tolerated_or_reported(own):
    put(own / "skills/folder/SKILL.md", "\ufeff---\r\nname: other\r\ndescription: Use when: x\r\n---\r\nDo.")
    put(own / "skills/mute/SKILL.md", "---\nname: mute\n---\nDo.")
    (found,), (problem,) = skills.load([], None)
    assert (found.name, found.description, found.body) == ("other", "Use when: x", "Do.")
    assert "mute" in problem and "description" in problem


@pytest.mark.parametrize(
    "line",
    [
        "  keywords:\xa0excel export, merged cells",
        "\xa0\xa0keywords: excel export, merged cells",
        "  keywords\u202f: excel export, merged cells",
        "  keywords: [excel export, merged cells]",
    ],
)
def test_keywords_survive_pasted_spaces_and_may_be_a_list(own, line):
    put(own / "skills/a/SKILL.md", f"---\ndescription: x\nmetadata:\n{line}\n---\n10\xa0km")
    (found,), _ = skills.load([], None)
    assert [phrase.strip() for phrase in found.keywords] == ["excel export", "merged cells"]
    assert found.body == "10\xa0km"


def test_a_skill_is_disclosed_step_by_step_and_no_further(model, work, own):
    folder = skill(own / "skills").parent
    put(folder / "notes/more.md", "More.")
    put(folder / ".env", "hidden")
    (folder / "out.md").symlink_to(put(work / "out.md", "outside"))
    files = [None, "notes/more.md", ".env", "out.md", "../../../agent.yaml"]
    model.script(Reply(calls=[("load_skill", {"name": "tidy-csv", "file": file}) for file in files]), "ok")
    Agent(workspace=work).run("go")
    assert "tidy-csv: Clean messy" in last(model.requests[0]) and BODY not in str(model.requests[0])
    opened, more, *refused = [message["content"] for message in model.requests[1]["messages"][-5:]]
    assert BODY in opened and opened.endswith("reads: notes/more.md") and more == "More."
    assert all("has no text file" in text for text in refused)


def test_a_projects_skills_wait_for_trust_and_grant_nothing(model, work):
    put(
        work / ".claude/skills/a/SKILL.md", "---\ndescription: Runs\nallowed-tools: execute_command\n---\nDo."
    )
    agent = Agent(workspace=work, approve=False)
    model.script("ok")
    assert "/skills trust" in notices(agent.stream("go"))
    assert "load_skill" not in offered(model.requests[-1])
    agent.run("/skills trust")
    model.script(call("load_skill", name="a"), call("execute_command", command="touch x"), "ok")
    agent.run("go")
    assert "Do." in last(model.requests[-2]) and "Not approved" in last(model.requests[-1])
    assert "load_skill" not in offered(ask(model, Agent(workspace=work, private=True)))


def test_a_skill_whose_runs_get_undone_stops_activating(model, work, own, ledger):
    skill(own / "skills")
    for lost in (1, 2):
        agent = Agent(workspace=work)
        model.script(call("write_file", path="out.csv", content="x"), "done")
        agent.run(TASK)
        assert BODY in last(model.requests[-2])
        assert ledger.standings.read()[0].tally == (1, lost - 1)
        agent.run("/undo")
        agent.run("/undo")
        assert ledger.standings.read()[0].tally == (0, lost)
    assert BODY not in last(ask(model, Agent(workspace=work), TASK))
    assert "| active | 0.25 | 0:2 |" in agent.run("/skills").text
    agent.run("/skills restore tidy-csv")
    assert BODY in last(ask(model, Agent(workspace=work), TASK))
    assert not list(work.iterdir())


def test_a_failed_run_counts_against_it_and_confidence_orders_activation(model, work, own):
    for name in "bcd":
        skill(own / "skills", f"{name}x", "Clean messy spreadsheets", f"Body {name}")
    model.script(Reply(status=400, error="no"))
    with pytest.raises(RunFailed):
        Agent(workspace=work).run("/skills use bx")
    said = last(ask(model, Agent(workspace=work), "cleaning a messy spreadsheet"))
    assert "Body c" in said and "Body d" in said and "Body b" not in said


def test_replays_and_rows_activate_nothing_but_depend_on_a_skill_that_was_asked_for(model, work, own):
    skill(own / "skills")
    assert BODY not in last(ask(model, Agent(workspace=work), TASK, replay=True))
    model.script("ok")
    Agent(workspace=work).map(["a"], TASK, replay=False, progress=False)
    assert "tidy-csv" not in str(model.requests[-1])
    ask(model, Agent(workspace=work), "/skills use tidy-csv now", replay=True)
    assert Agent(workspace=work).run("/skills use tidy-csv now", replay=True).replayed
    skill(own / "skills", body="Changed.")
    assert "Changed." in last(ask(model, Agent(workspace=work), "/skills use tidy-csv now", replay=True))


async def test_a_skill_activates_by_meaning(own, monkeypatch):
    class Embedder:
        name = "two axes"

        async def embed(self, texts):
            return [(0, 1) if "plot" in text else (1, 0) for text in texts]

    monkeypatch.setattr(activation, "PATIENCE", 60)
    skill(own / "skills")
    skill(own / "skills", "figures", "Style a plot")
    found = await activation.matching("scrub the table", skills.load([], None)[0], Embedder(), str)
    assert [each.name for each in found] == ["tidy-csv"]


async def test_the_curator_ages_an_unused_skill_and_deletes_nothing(model, work, own, ledger):
    file = skill(own / "skills")
    for before, days, after in [("active", 31, "stale"), ("stale", 61, "archived")]:
        old = Standing(str(file.parent), time.time() - days * DAY, before)
        await ledger.change([old.key], lambda _, old=old: old)
        said = last(ask(model, Agent(workspace=work), TASK))
        assert ledger.standings.read()[0].state == after
        assert BODY not in said and ("tidy-csv" in said) == (after == "stale")
    assert file.exists()


@pytest.mark.parametrize("fate", ["accept", "delete"])
def test_a_proposed_skill_waits_for_the_user(model, work, own, home, ledger, fate):
    configure(home / "jupyter_config_dir", model.url, skills={"review": True})
    model.script(
        Reply(calls=[("list_directory", {"path": "."})] * 4), "ok", "look-around\nWhen: lost\n1. List."
    )
    with Agent(workspace=work) as agent:
        agent.run("go")
    assert "list_directory" in last(model.requests[-1]) and not own.exists()
    client = local.shared()
    assert "proposed" in str(client.call("GET", f"skills?session={agent.session_id}"))
    if fate == "accept":
        agent.run("/skills accept look-around")
        assert [(s.description, s.body) for s in skills.load([], None)[0]] == [("When: lost", "1. List.")]
    else:
        client.call("DELETE", f"sessions/{agent.session_id}")
    assert not ledger.proposals.read()


def test_a_skill_that_is_only_fetched_gains_no_confidence(work, own, ledger):
    skill(own / "skills")
    agent = Agent(workspace=work)
    agent.run("/usage")
    prompt = {"message": "Load", "call": {"name": "load_skill", "arguments": {"name": "tidy-csv"}}}
    assert BODY in local.shared().call("POST", f"sessions/{agent.session_id}/chat", prompt)["text"]
    assert ledger.standings.read()[0].tally == (0, 0)
