import os

import pytest

from agent_ext import Action
from agent_ext.harness.policy import workspace_write
from agent_ext.workspace import Workspace


@pytest.fixture
def asks(tmp_path, monkeypatch):
    """In a home directory that is also a project, and its own environment."""
    root = tmp_path.resolve()
    for name in ("pyvenv.cfg", "conda/conda-meta/history", "tools/deploy", "dotfiles/bashrc", "Library/a"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch(0o700)
    (root / ".bashrc").symlink_to("dotfiles/bashrc")
    (root / "AGENTS.md").symlink_to("docs/guide.md")
    monkeypatch.setenv("HOME", str(root))
    monkeypatch.setenv("PATH", str(root / "tools"), prepend=os.pathsep)
    workspace = Workspace.at(root, ())

    def asks(path):
        action = Action(frozenset(["write"]), writes=(workspace.resolve(path),))
        return workspace_write("write_file", action, workspace).decision == "ask"

    return asks


def test_a_write_that_would_run_or_instruct_by_itself_asks(asks):
    paths = (
        "AGENTS.md docs/guide.md .bashrc dotfiles/bashrc tools/deploy bin/activate conda/lib/python3/os.py"
    )
    paths += " Library/LaunchAgents/a.plist sub/HEAD torch.py json/__init__.py"
    assert [path for path in paths.split() if not asks(path)] == []


def test_ordinary_files_do_not_ask(asks):
    paths = "test.py tests/__init__.py main.py utils.py config.py data.csv README.md docs/other.md"
    paths += " tools/notes.txt dotfiles/README project/Library/a.py analysis.ipynb requirements.txt"
    assert [path for path in paths.split() if asks(path)] == []


def test_a_homes_library_is_hidden_from_searches_too(attempt, monkeypatch):
    (attempt.workspace / "Library").mkdir()
    (attempt.workspace / "Library/cookies").write_text("confidential")
    monkeypatch.setenv("HOME", str(attempt.workspace))
    attempt.configure(rules=[{"decision": "ask", "path": "other"}])
    results, asked = attempt(("grep", {"pattern": "conf"}), ("read_file", {"path": "Library/cookies"}))
    assert len(asked) == 1 and "confidential" not in str(results)
