import pytest

from agent_ext import Action, Agent, Context, tool
from tests.engine.test_replay import write_notebook


def run(command, **more):
    return "execute_command", {"command": command, **more}


def read(path):
    return "read_file", {"path": path}


def _reaching(context, host):
    return Action(frozenset(["network"]), hosts=(host,))


@tool(effect="network", describe=_reaching)
async def visit(context: Context, host: str):
    if host == "redirects.test":
        await context.authorise(_reaching(context, "elsewhere.test"))
    return "visited"


def test_a_lasting_grant_covers_that_command_in_that_workspace_until_revoked(attempt, tmp_path):
    attempt(run("ls"), answer="always")
    assert not any(attempt.workspace.iterdir())
    others = ["ls; touch x", "ls && touch x", "ls $(touch x)", "ls > x", "lsof"]
    _, asked = attempt(run("ls"), *map(run, others))
    assert [request.preview for request in asked] == others
    assert attempt(run("ls"), workspace=tmp_path)[1]
    agent = Agent(workspace=attempt.workspace)
    assert "| 1 | execute\\_command | execute | ls |" in agent.run("/grants").text
    agent.run("/grants revoke 1")
    assert attempt(run("ls"))[1]


def test_a_destructive_command_is_marked_and_asks_under_any_grant(attempt):
    attempt.configure(rules=[{"decision": "allow", "command": "rm"}])
    decide = lambda request: asked.append(request) or ("session" if len(asked) == 1 else False)  # noqa: E731
    asked = []
    attempt(run("mkdir kept"), run("ls"), run("rm -rf kept"), approve=decide)
    assert [request.dangerous for request in asked] == [False, True]
    assert asked[1].text.startswith("Destructive") and asked[1].options == ("once", "deny")
    assert (attempt.workspace / "kept").exists()


def test_approval_is_per_host_and_asked_again_on_the_way(attempt):
    hosts = ["a.test", "a.test", "redirects.test"]
    results, asked = attempt(*[("visit", {"host": host}) for host in hosts], tools=[visit], answer="session")
    assert sorted(r.text for r in asked) == [
        f"This call reaches {h}.test." for h in ("a", "elsewhere", "redirects")
    ]
    assert results == ["visited"] * 3


@pytest.mark.parametrize(
    ("command", "asks"),
    [
        ("echo a", False),
        ("echo", False),
        ("echo a; touch x", True),
        ("echo `touch x`", True),
        ("./echo a", True),
    ],
)
def test_an_allow_rule_covers_one_plain_command(attempt, command, asks):
    attempt.configure(rules=[{"decision": "allow", "command": "echo"}])
    assert bool(attempt(run(command))[1]) == asks


def test_an_allow_rule_for_a_path_does_not_allow_commands_there(attempt):
    (attempt.workspace / ".notes").mkdir()
    attempt.configure(rules=[{"decision": "allow", "path": ".notes/**"}])
    _, asked = attempt(("write_file", {"path": ".notes/a", "content": ""}), run("ls", working_dir=".notes"))
    assert [request.name for request in asked] == ["execute_command"]


@pytest.mark.parametrize("command", ["git push", "true && /usr/bin/git -C . push -q", "sh -c 'env git push'"])
def test_a_deny_rule_finds_its_command_and_beats_allow_and_yes(attempt, command):
    attempt.configure(rules=[{"decision": "allow"}, {"decision": "deny", "command": "git push"}])
    assert "a rule" in attempt(run(command), approve=True)[0][0]


def test_host_rules(attempt):
    attempt.configure(
        rules=[{"decision": "allow", "host": "*.good.test"}, {"decision": "deny", "host": "bad.test"}]
    )
    hosts = ["a.good.test:8080", "bad.test.:443", "a.good.test.evil.test"]
    results, asked = attempt(*[("visit", {"host": host}) for host in hosts], tools=[visit])
    assert (results[0], "a rule" in results[1], len(asked)) == ("visited", True, 1)


@pytest.mark.parametrize("decision", ["ask", "deny"])
@pytest.mark.parametrize("glob", ["patients", "data/patients/**", "**/*.CSV", "*.csv"])
def test_a_path_rule_also_holds_for_searches_links_and_mentions(attempt, model, decision, glob):
    (attempt.workspace / "data/patients").mkdir(parents=True)
    (attempt.workspace / "data/patients/a.csv").write_text("confidential")
    (attempt.workspace / "link").symlink_to("data/patients/a.csv")
    attempt.configure(rules=[{"decision": decision, "path": glob}])
    _, asked = attempt(read("data/patients/a.csv"), read("link"), ("grep", {"pattern": "conf"}))
    model.script("ok")
    Agent(workspace=attempt.workspace).run("see @data/patients/a.csv and @link")
    assert len(asked) == (2 if decision == "ask" else 0)
    assert b"confidential" not in b"".join(model.bodies)


def test_a_systems_rules_stay_when_the_user_has_their_own(attempt, tmp_path, monkeypatch):
    (tmp_path / "system").mkdir()
    (tmp_path / "system/agent.yaml").write_text("rules: [{decision: deny, tool: execute_*}]")
    monkeypatch.setenv("JUPYTER_CONFIG_PATH", str(tmp_path / "system"))
    attempt.configure(rules=[{"decision": "allow"}])
    assert "a rule" in attempt(run("ls"))[0][0]


def write(path):
    return "write_file", {"path": path, "content": "x"}


def test_an_approval_to_run_names_the_code_that_was_written_without_asking(attempt):
    _, asked = attempt(write("train.py"), write("notes.md"), run("true"), run("false"), answer=True)
    assert asked[0].text.endswith("without asking: train.py.") and "train.py" not in asked[1].text


def test_an_approval_to_run_cells_names_the_other_changes_of_its_call(attempt):
    write_notebook(attempt.workspace / "n.ipynb", "")
    edits = [{"op": "add", "source": "1"}, {"op": "add", "source": "Note", "type": "markdown"}]
    _, (asked,) = attempt(("edit_cells", {"path": "n.ipynb", "edits": edits, "run": True}))
    assert asked.preview == "1" and "Changed first: added " in asked.text
