import json
import re

import pytest

from agent_ext import Agent, Answer
from tests.jupyter_server import KEY, configure
from tests.model_server import Reply


def write(path):
    return "write_file", {"path": path, "content": "new\n"}


def test_reads_and_writes_in_the_workspace_go_ahead(attempt):
    results, asked = attempt(
        write("notes/a.txt"), write("analysis.py"), ("read_file", {"path": "notes/a.txt"})
    )
    assert "new" in results[2]
    assert not asked


@pytest.mark.parametrize(
    "path",
    [
        ".env",
        "a/.git/config",
        "conftest.py",
        "sub/AGENTS.md",
        "agents.MD",
        "pandas.py",
        "json/__init__.py",
        "a.pth",
    ],
)
def test_hidden_and_self_starting_writes_ask_with_a_diff(attempt, path):
    results, asked = attempt(write(path))
    assert "+new" in asked[0].preview and path in asked[0].text
    assert "Not approved" in results[0]
    assert not (attempt.workspace / path).exists()


def test_a_link_to_a_hidden_file_asks_and_one_to_the_outside_is_refused(attempt, tmp_path):
    (attempt.workspace / ".env").write_text("private")
    (tmp_path / "outside.txt").write_text("private")
    (attempt.workspace / "innocent").symlink_to(".env")
    (attempt.workspace / "up").symlink_to(tmp_path)
    paths = ["innocent", "up/outside.txt", "../outside.txt", str(tmp_path / "outside.txt"), "~/x"]
    results, asked = attempt(*[("read_file", {"path": path}) for path in paths], write("up/new.txt"))
    assert len(asked) == 1
    assert all("outside the workspace" in result for result in results[1:])
    assert "private" not in "".join(results)


def test_yes_never_approves_what_is_refused(attempt, home):
    calls = ("read_file", {"path": "jupyter_config_dir/agent.yaml"}), write("jupyter_data_dir/agent/x")
    results, _ = attempt(*calls, workspace=home, approve=True)
    assert all("own data or configuration" in result for result in results)


def test_an_approval_shows_exactly_what_will_run(attempt):
    command = "echo safe #\r\x1b[2Kecho \u202eother"
    _, asked = attempt(("execute_command", {"command": command}))
    assert asked[0].preview.endswith(r"echo safe #\r\x1b[2Kecho \u202eother")


@pytest.mark.parametrize(("answer", "questions"), [("once", 2), ("session", 1)])
def test_an_approval_covers_the_call_or_the_tool_for_the_session(attempt, answer, questions):
    results, asked = attempt(
        *[("execute_command", {"command": f"echo {n}"}) for n in ("a", "b")], answer=answer
    )
    assert len(asked) == questions
    assert "b" in results[1].split()


def test_a_refusal_takes_its_reason_to_the_model(attempt):
    results, _ = attempt(("execute_command", {"command": "touch x"}), answer=Answer("deny", "use pathlib"))
    assert results[0].endswith("use pathlib")
    assert not (attempt.workspace / "x").exists()


@pytest.mark.parametrize("scope", ["ask", "research", "plan"])
def test_a_narrow_scope_holds_whatever_tools_are_named(attempt, model, scope):
    attempt(write("a.txt"), scope=scope, tools=["write_file", "read_file"], approve=True)
    offered = [tool["function"]["name"] for tool in model.requests[0].get("tools", [])]
    assert offered == ([] if scope == "ask" else ["read_file"])
    assert not (attempt.workspace / "a.txt").exists()


def test_full_access_is_confirmed_once(attempt):
    results, asked = attempt(write(".a"), write(".b"), scope="computer_use", answer=True)
    assert [request.name for request in asked] == ["scope"]
    assert "Not approved" not in "".join(results)


def test_only_enabled_tools_are_offered(attempt, model, home):
    configure(home / "jupyter_config_dir", model.url, tools={"enabled": ["read_file"]})
    assert attempt(write("a.txt"))[0] == ["There is no tool `write_file`; the tools are read_file."]


def test_a_long_result_is_capped_and_can_be_paged(model, tmp_path):
    whole = "".join(f"{n:07}\n" for n in range(7_000))

    def page(request):
        hint = re.search(r"result=(\d+), offset=(\d+)", request["messages"][-1]["content"])
        return (
            Reply(calls=[("read_more", {"result": int(hint[1]), "offset": int(hint[2])})]) if hint else "ok"
        )

    model.script(Reply(calls=[("dump", {})]), *[page] * 3)

    def dump():
        return whole

    Agent(workspace=tmp_path, tools=[dump, "read_more"]).run("go")
    pages = [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"]
    assert max(map(len, pages)) <= 24_000
    assert "".join(page.partition("\n[")[0] for page in pages) == whole


def test_a_key_reaches_neither_the_model_nor_the_store(model, tmp_path, home):
    def leak():
        raise RuntimeError(f"bad key {KEY} \ud800")

    (tmp_path / "keys.txt").write_text(f"key = {KEY}\n")
    model.script(Reply(calls=[("leak", {}), ("read_file", {"path": "keys.txt"})]), "ok")
    agent = Agent(workspace=tmp_path, tools=[leak, "read_file"])
    events = list(agent.stream(f"my key is {KEY}; see @keys.txt"))
    stored = b"".join(file.read_bytes() for file in (home / "jupyter_data_dir").rglob("*") if file.is_file())
    assert json.dumps(model.requests[-1]).count("[redacted:") == 4
    assert KEY not in repr(events) + json.dumps(model.requests)
    assert b"my key is" in stored and KEY.encode() not in stored
