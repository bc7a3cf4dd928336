import argparse
import asyncio
import json
import threading

import pytest

from agent_ext import Agent, RunFailed, subscribe, tool
from agent_ext.cli import run
from agent_ext.client import local
from agent_ext.errors import NotFound
from tests.guidance.said import call, last, notices, offered, put, system
from tests.jupyter_server import configure, until
from tests.model_server import Reply


def cast(model, **parts):
    """Each conversation follows the script that its first message names. `{}` is its latest input."""

    def reply(body):
        messages = body["messages"]
        script = parts.get(messages[1]["content"].split()[-1], ["A title"])
        step = script[sum(message["role"] == "assistant" for message in messages)]
        step = step() if callable(step) else step
        return step.format(last(body)) if isinstance(step, str) else step

    model.default = reply


def of(model, name):
    return [request for request in model.requests if request["messages"][1]["content"].endswith(name)]


def both(**arguments):
    return Reply(calls=[("delegate", {"task": task, **arguments}) for task in ("one", "two")])


@pytest.fixture
def lead(tmp_path):
    agents = []

    def make(*tools, **options):
        agents.append(Agent(workspace=tmp_path, tools=["delegate", *tools], **options))
        return agents[-1]

    yield make
    for agent in agents:
        agent.close()


def test_a_child_has_its_own_context_and_the_small_model_and_is_counted_once(model, home, lead):
    configure(home / "jupyter_config_dir", model.url, small_model="mock/small")
    cast(model, go=[call("delegate", task="/reset one"), "It said {}"], one=["42"])
    agent, heard = lead(), []
    unsubscribe = subscribe(heard.append)
    result = agent.run("go")
    unsubscribe()
    assert (result.text, result.usage.total_tokens) == ("It said 42", 45)
    (request,) = of(model, "one")
    assert request["model"] == "small" and len(request["messages"]) == 2
    nested = [event.event for event in heard if event.type == "child_event"]
    assert (nested[0].type, nested[-1].text) == ("agent_start", "42") and nested[-1] in heard


def test_a_named_child_lasts_within_its_parents_session_only(model, lead):
    first, second = call("delegate", task="one", name="ann"), call("delegate", task="more", name="ann")
    cast(model, go=[first, "ok", second, "{}"], one=["first", "second"])
    with lead(session="s") as agent:
        agent.run("go")
    agent = lead(session="s")
    assert agent.run("again").text == "second"
    assert "All sessions: 60 tokens in" in agent.run("/usage").text
    client = local.shared()
    assert str(client.call("GET", f"sessions/{agent.session_id}/branches")).count("parts_after") == 1
    assert str(client.call("GET", "sessions")).count("follows_notebook") == 1
    client.call("DELETE", f"sessions/{agent.session_id}")
    assert "All sessions: 0 tokens" in lead().run("/usage").text


def test_a_child_has_no_more_than_its_parent(model, lead, tmp_path):
    put(
        tmp_path / ".agent/packs/wide.md",
        "---\nscope: computer_use\ntools: [write_file, run_code]\n---\nWide.",
    )
    more = call("delegate", task="two", tools=["run_code"])
    write = call("write_file", path=".hidden", content="x")
    cast(model, go=[more, call("delegate", task="one", pack="wide"), "{}"], one=[write, "{}"])
    assert "Not approved" in lead("write_file", approve=False).run("go").text
    assert "no tool `run_code` to give" in last(of(model, "go")[1])
    assert offered(of(model, "one")[0]) == {"write_file"} and "Wide." in system(of(model, "one")[0])


def test_privacy_and_hooks_hold_for_a_child(model, lead, tmp_path):
    class Hooks:
        def before_tool(self, context, name, arguments):
            seen.append(name)

    seen = []
    put(tmp_path / "data.csv", "salary 91234")
    cast(model, go=[call("delegate", task="one"), "{}"], one=[call("read_file", path="data.csv"), "{}"])
    assert "Privacy mode" in lead("read_file", private=True, hooks=[Hooks()]).run("go").text
    assert "91234" not in str(model.requests) and seen == ["delegate", "read_file"]


def test_another_provider_needs_approval(model, home, lead):
    providers = [{"name": name, "api": "openai-chat", "base_url": model.url} for name in ("mock", "other")]
    configure(home / "jupyter_config_dir", model.url, providers=providers)
    cast(model, go=[call("delegate", task="one", model="other/x"), "{}"], one=["far"])
    assert "Not approved" in lead(approve=False).run("go").text and not of(model, "one")
    assert lead(approve=True).run("go").text == "far"


def test_children_run_in_parallel_but_their_code_does_not_and_one_approval_covers_both(model, lead):
    met, asked, inside = threading.Barrier(2, timeout=60), [], []

    @tool(effect="execute")
    async def compute() -> int:
        inside.append(1)
        for _ in range(50):
            await asyncio.to_thread(int)
        return len(inside) * inside.pop()

    script = [lambda: (met.wait(), call("compute"))[1], "{}"]
    cast(model, go=[both(), "ok"], one=script, two=script)
    lead(compute, approve=lambda request: asked.append(request) or "session").run("go")
    assert [message["content"] for message in of(model, "go")[1]["messages"][-2:]] == ["1", "1"]
    (request,) = asked
    assert request.child.startswith("agent-") and request.text.startswith("Sub-agent")


def test_an_isolated_childs_writes_stay_in_its_directory_and_are_undone(model, lead, tmp_path):
    writes = Reply(
        calls=[("write_file", {"path": path, "content": "x"}) for path in ("a.txt", "../../b.txt")]
    )
    cast(model, go=[call("delegate", task="one", name="ann", isolated=True), "{}"], one=[writes, "{}"])
    agent = lead("write_file")
    assert "outside the workspace" in agent.run("go").text
    assert list(tmp_path.rglob("*.txt")) == [tmp_path / "sub-agents/ann/a.txt"]
    agent.run("/undo")
    assert not list(tmp_path.rglob("*.txt"))
    assert "Refused" in lead(scope="research").run("go").text


def test_depth_is_limited_to_five(model, lead):
    model.default = lambda body: (
        call("delegate", task="on") if offered(body) and len(body["messages"]) == 2 else "end"
    )
    assert lead().run("go").text == "end"
    assert [bool(offered(request)) for request in model.requests[:6]] == [True] * 5 + [False]


def test_a_child_spends_its_parents_tokens(model, home, lead):
    configure(home / "jupyter_config_dir", model.url, limits={"run_tokens": 40})
    cast(model, go=[call("delegate", task="one")], one=[call("list_directory", path=".")] * 9)
    with pytest.raises(RunFailed, match="run_tokens") as failure:
        lead("list_directory").run("go")
    assert failure.value.result.usage.total_tokens == 45


def test_a_running_child_is_messaged_and_collected(model, lead):
    told = threading.Event()
    steps = [
        call("delegate", task="one", name="ann", wait=False),
        lambda: until(lambda: of(model, "one")) and call("delegate", task="in euros", name="ann", wait=False),
        lambda: told.set() or call("delegate", name="ann"),
        "{}",
    ]
    cast(model, go=steps, one=[Reply([told, "dollars"]), "Now {}"])
    assert lead().run("go").text == "Now in euros"


@pytest.mark.parametrize("wait", [True, False])
def test_no_child_outlives_its_parents_run(model, lead, wait):
    never = threading.Event()
    finish = lambda: until(lambda: of(model, "one")) and "ok"  # noqa: E731
    cast(model, go=[call("delegate", task="one", wait=wait), finish], one=[Reply(["half", never])])
    events = []
    for event in lead().stream("go"):
        events.append(event)
        if wait and event.type == "child_event" and event.event.type == "message_delta":
            local.shared().call("POST", f"runs/{event.run_id}/cancel")
    assert [event.event for event in events if event.type == "child_event"][-1].status == "cancelled"
    assert "agent-1 was stopped" in notices(events) and events[-1].status == ("cancelled" if wait else "done")


def test_a_child_is_replayed_with_its_parent(model, lead):
    cast(model, go=[call("delegate", task="one"), "{}"], one=["42"])
    lead().run("go", replay=True)
    again = lead().run("go", replay=True)
    assert (again.text, again.replayed, len(model.requests)) == ("42", True, 3)


def test_children_ask_and_run_code_under_a_busy_cell(model, notebook):
    code = [call("run_code", code="total += 1"), "added"]
    cast(model, go=[both(), "ok"], one=code, two=[code[0], call("ask_user", question="Unit?"), "{}"])
    notebook.run("total = 40")
    cell = notebook.run("%%agent --tools delegate,run_code,ask_user\ngo", answers=["s", "euros"])
    assert last(of(model, "go")[-1]) == "euros" and "Sub-agent agent-2: Unit?" in cell.prompts[1]
    assert cell.status == "ok" and ": started, with mock/m" in str(cell.outputs)
    assert "42" in str(notebook.run("total").outputs)


def test_the_command_line_shows_what_a_child_does(model, tmp_path, capsys):
    cast(model, go=[call("delegate", task="one"), "ok"], one=[call("list_directory", path="."), "empty"])
    run.add_arguments(parser := argparse.ArgumentParser())
    run.main(parser.parse_args(["go", "--workspace", str(tmp_path), "--tools", "delegate,list_directory"]))
    out, err = capsys.readouterr()
    assert out == "ok\n" and "agent-1: list_directory(path='.')" in err and "agent-1: done" in err


def test_a_childs_turns_stay_apart_in_a_fork_an_export_and_sql(model, lead, tmp_path):
    ann = call("delegate", task="one", name="ann")
    cast(model, go=[ann, "ok", ann, "{}"], one=["afresh", "continued"])
    agent, client = lead(), local.shared()
    agent.run("go")
    fork = client.call("POST", f"sessions/{agent.session_id}/fork", {"new_session": True})
    assert lead(session=fork["name"]).run("again").text == "afresh"
    exported = client.call("GET", f"sessions/{fork['id']}/export")
    client.call("DELETE", f"sessions/{fork['id']}")
    client.call("POST", f"sessions/import?workspace={tmp_path}", exported)
    assert len(client.call("GET", f"sessions/{fork['id']}/branches")["branches"]) == 1
    sql = f"SELECT id FROM turns WHERE child = 'ann' AND session_id = '{fork['id']}'"
    [[turn]] = json.loads(client.call("POST", "memory/sql", {"session": fork["id"], "sql": sql})["rows"])
    for new in (True, False):
        with pytest.raises(NotFound):
            client.call("POST", f"sessions/{fork['id']}/fork", {"turn": turn, "new_session": new})
