import json
import subprocess

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from agent_ext.cli import main
from tests.jupyter_server import configure
from tests.model_server import Reply

pytestmark = pytest.mark.needs("git")

FINDING = {"file": "a.py", "cell": None, "line": 2, "severity": "high", "message": "It is \x9bwrong."}
ANSWER = json.dumps({"summary": "One fault.", "findings": [FINDING]})


def git(*words):
    subprocess.run(
        ["git", "-c", "user.name=n", "-c", "user.email=n@example.org", *words],
        check=True,
        capture_output=True,
    )


def save(name, output, *sources):
    cells = [new_code_cell(source, outputs=[new_output("stream", text=output)]) for source in sources]
    nbformat.write(new_notebook(cells=cells), name)


@pytest.fixture
def repository(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.default = ANSWER
    git("init", "-b", "main")
    for name in ("a.py", ".env"):
        (tmp_path / name).write_text("x = 1\n")
    save("é n.ipynb", "old output", "import os", "mean = 1", "same", "gone")
    save("rerun.ipynb", "old output", "1")
    git("add", ".")
    git("commit", "-m", "first")
    return tmp_path


def review(capsys, *arguments):
    status = main(["review", *arguments])
    out, err = capsys.readouterr()
    return (json.loads(out) if "--json" in arguments else out) if status == 0 else err


def sent(model):
    return "\n".join(request["messages"][1]["content"] for request in model.requests)


def test_the_model_gets_code_by_cell_and_can_change_nothing(repository, model, capsys):
    for name in ("a.py", ".env", "new.py"):
        (repository / name).write_text(f"x = 1\ny = 'in {name}'  # sk-{'A1b2' * 8}\n")
    save("é n.ipynb", "new output", "import os", "mean = 2", "same")
    save("rerun.ipynb", "new output", "1")
    git("config", "diff.external", "touch ran")
    model.script(Reply(calls=[("write_file", {"path": "ran", "content": ""})]))
    result = review(capsys, "--json")
    assert result["findings"] == [FINDING] and result["files"] == ["a.py", "é n.ipynb"]
    assert [skipped["file"] for skipped in result["skipped"]] == ["rerun.ipynb", "new.py"]
    assert "é n.ipynb, cell 2 (code)\n@@ -1,1 +1,1 @@\n-mean = 1\n+mean = 2" in sent(model)
    assert "former cell 4, removed" in sent(model) and "+y = 'in a.py'" in sent(model)
    assert not any(word in sent(model) for word in ("new output", "old output", "in .env", "A1b2"))
    assert not (repository / "ran").exists()
    assert "high  a.py:2\nIt is \\x9bwrong." in review(capsys, ".env")
    assert "in .env" in sent(model)


def test_staged_and_base_pick_the_change(repository, model, capsys):
    assert "no change" in review(capsys) and not model.requests
    git("switch", "-c", "work")
    for name, step in (("committed", "commit"), ("staged", "add")):
        (repository / name).write_text("1\n")
        git("add", name)
        if step == "commit":
            git("commit", "-m", name)
    (repository / "a.py").unlink()
    assert review(capsys, "--staged", "--json")["files"] == ["staged"]
    assert review(capsys, "--base", "main", "--json")["files"] == ["a.py", "committed", "staged"]
    assert "nowhere is not a commit" in review(capsys, "--base", "nowhere")


def test_a_large_diff_is_split_or_refused(repository, model, capsys):
    added = [f"value_{n} = {n}" for n in range(15_000)]
    (repository / "a.py").write_text("\n".join(added) + "\n")
    review(capsys, "--json")
    assert len(model.requests) > 1
    assert [line[1:] for line in sent(model).split("\n") if line.startswith("+value")] == added
    number, first = sent(model).partition("continued from line ")[2].split("\n")[:2]
    assert added[int(number) - 1] == first[1:]
    (repository / "a.py").write_text("x " * 150_000)
    assert "too long for one request" in review(capsys)


def test_privacy_mode_refuses_it(repository, model, home, capsys):
    configure(home / "jupyter_config_dir", model.url, privacy=True)
    assert "Privacy mode" in review(capsys)
