import json

from agent_ext import Agent
from agent_ext.client import local

CALLS = [
    ("write_file", {"path": "a.txt", "content": "confidential"}),
    ("execute_command", {"command": "echo confidential | cat"}),
    ("read_file", {"path": "../outside"}),
    ("read_file", {"path": ".hidden"}),
]


def test_each_effect_is_recorded_without_its_content_and_outlives_its_session(attempt, home):
    (attempt.workspace / ".hidden").touch()
    attempt(*CALLS, session="s", approve=lambda request: request.name == "execute_command")
    entries = local.shared().call("GET", "audit")["entries"]
    assert sorted((e["tool"], e["target"], e["decision"], e["outcome"]) for e in entries) == [
        ("execute_command", "echo, cat", "user (once)", "ok"),
        ("read_file", "../outside", "refused", "not run"),
        ("read_file", ".hidden", "declined", "not run"),
        ("write_file", "a.txt", "policy", "ok"),
    ]
    assert all(entry["user"] and entry["model"] == "mock/m" for entry in entries)
    assert (
        "| write\\_file | a.txt | policy | ok |"
        in Agent(workspace=attempt.workspace, session="s").run("/audit").text
    )
    (file,) = (home / "jupyter_data_dir/agent/audit").iterdir()
    before = file.read_text()
    local.shared().call("DELETE", f"sessions/{entries[0]['session_id']}")
    assert file.read_text() == before
    assert "confidential" not in before and json.loads(before.splitlines()[0])["outcome"] == "started"


def test_nothing_changes_when_the_audit_cannot_be_written(attempt):
    async def full(entry):
        raise OSError("the disk is full")

    assert "disk is full" in attempt(CALLS[0], audit=full)[0][0]
    assert not (attempt.workspace / "a.txt").exists()


def test_a_torn_line_costs_no_other(attempt, home):
    attempt(CALLS[0])
    (file,) = (home / "jupyter_data_dir/agent/audit").iterdir()
    file.write_text(file.read_text() + '{"user": "hal')
    attempt(("list_directory", {"path": "."}))
    entries = local.shared().call("GET", "audit")["entries"]
    assert [entry["tool"] for entry in entries] == ["write_file", "list_directory"]
