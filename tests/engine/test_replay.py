"""Notebooks with agent cells, run again."""

import base64
import io
import json
import re
import shutil
import subprocess
import sys

import nbformat
import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image as Picture
from PIL import PngImagePlugin

from agent_ext import Agent, Image, RunFailed
from agent_ext.engine import recordings
from agent_ext.records import Step
from tests.jupyter_server import isolated_environment
from tests.kernel.test_magics import code, last
from tests.model_server import Reply

TOTAL = "total = sum(int(line.split(',')[1]) for line in open('sales.csv')); print(total)"
CELLS = [
    "%load_ext agent_ext\nunit = 'pear'",
    "%%agent --yes\nWhat is the total?",
    "%%agent --output int --to doubled\nDouble it, for @unit.",
    "from agent_ext import Agent\nprint(doubled, Agent().map([1, 2], 'Spell it.'))",
]


def write_notebook(path, *cells):
    made = [nbformat.v4.new_code_cell(cell) for cell in cells]
    kernel = {"name": "python3", "display_name": "Python", "language": "python"}
    nbformat.write(nbformat.v4.new_notebook(cells=made, metadata={"kernelspec": kernel}), path)


def command(directory, words, environ=None):
    line = [sys.executable, "-m", *words.split()]
    return subprocess.run(line, cwd=directory, env=environ, capture_output=True, text=True, input="")


def test_a_notebook_replays_here_elsewhere_and_under_nbval_until_its_data_changes(model, tmp_path):
    def answer(request):
        latest = request["messages"][-1]
        if latest["role"] == "tool":
            return Reply(f"It is {latest['content'].split()[0]}.", reasoning="Easy.")
        if "total?" in latest["content"]:
            return code(TOTAL)
        return "6" if "Double" in latest["content"] else "word"

    here, elsewhere = tmp_path / "here", tmp_path / "else where"
    here.mkdir()
    (here / "sales.csv").write_text("north,1\nsouth,2\n")
    write_notebook(here / "report.ipynb", *CELLS)
    model.default = answer
    assert command(here, "nbconvert --to notebook --execute --inplace report.ipynb").returncode == 0
    assert len(model.requests) == 5
    recorded = command(here, "jupyter agent record report.ipynb")
    assert (recorded.returncode, len(model.requests)) == (0, 5), recorded.stderr
    text = (here / ".agent/recordings/report.yaml").read_text()
    assert "user: What is the total?" in text and str(tmp_path) not in text

    shutil.copytree(here, elsewhere)
    bare = isolated_environment(tmp_path / "bare") | {"AGENT_EXT_REPLAY": "strict"}
    compared = command(elsewhere, "pytest --nbval --nbval-current-env -p no:cacheprovider report.ipynb", bare)
    assert (compared.returncode, len(model.requests)) == (0, 5), compared.stdout

    for directory in (here, elsewhere):
        (directory / "sales.csv").write_text("north,1\nsouth,7\n")
    missed = command(elsewhere, "jupyter agent verify --yes report.ipynb", bare)
    assert missed.returncode == 1
    assert "-run_code gave: 3\n+run_code gave: 8" in missed.stdout
    assert command(here, "papermill report.ipynb out.ipynb -p unit apple").returncode == 0
    assert model.requests[5]["messages"][-1]["content"] == "8"
    assert "partly replayed from 20" in (here / "out.ipynb").read_text()


def test_papermills_parameters_reach_agent_cells_and_a_failed_run_fails_it(model, tmp_path):
    write_notebook(tmp_path / "in.ipynb", "%load_ext agent_ext\n%agent report on @region")
    model.script(Reply(status=400, error="not today"))
    assert command(tmp_path, "papermill in.ipynb out.ipynb -p region south").returncode == 1
    assert "'south'" in last(model, "user")


def users(model):
    return [m["content"].rpartition("\n")[2] for m in model.requests[-1]["messages"] if m["role"] == "user"]


def test_running_a_cell_again_forks_replays_and_asks_only_for_commands(model, notebook):
    touch = Reply(calls=[("execute_command", {"command": "true"})])
    model.script(code("made = 1; object()"), touch, "one", "two")
    assert len(notebook.run("%agent first, in `made`", id="a", answers=["y", "y"]).prompts) == 2
    notebook.run("%agent second", id="b")
    notebook.run("unrelated = 1")
    again = notebook.run("%agent first, in `made`", id="a", answers=["y"])
    assert len(again.prompts) == 1 and "runs a command" in again.prompts[0]
    assert "Replayed from 20" in again.shown("text/plain") and "mock/m" in again.shown("text/plain")
    assert notebook.run("%agent second", id="b").markdown == "two"
    assert len(model.requests) == 4

    model.default = "live"
    notebook.run("%agent --fresh second", id="b")
    assert users(model) == ["first, in `made`", "second"]
    assert notebook.run("%agent second", id="b").markdown == "live"
    for _ in range(2):
        notebook.run("for n in 'xy':\n    get_ipython().run_line_magic('agent', f'--fresh loop {n}')", id="c")
    notebook.run("%agent no id")
    assert users(model)[1:] == ["second", "loop x", "loop y", "no id"]


def test_a_variable_that_the_prompt_or_reply_names_is_part_of_the_key(model, notebook):
    model.default = "Use `rows`."
    for change, calls in [("rows = [1]", 1), ("other = 2", 1), ("rows = [1, 2]", 2), ("table = 1", 3)]:
        notebook.run(change)
        notebook.run("%agent what is in table?", id="a")
        assert len(model.requests) == calls, change


def ask(tmp_path, prompt="go", **arguments):
    options = {name: arguments.pop(name) for name in ("output", "fresh") if name in arguments}
    with Agent(**{"workspace": tmp_path} | arguments) as agent:
        return agent.run(prompt, replay=True, **options)


def test_what_the_key_holds_and_what_it_leaves_out(model, tmp_path):
    model.default = "1"
    (tmp_path / "other").mkdir()
    ask(tmp_path)
    assert ask(tmp_path, tools=["grep"], temperature=1).replayed
    for difference in (
        {"model": "mock/n"},
        {"scope": "plan"},
        {"output": int},
        {"workspace": tmp_path / "other"},
    ):
        assert not ask(tmp_path, **difference).replayed
    assert not Agent(workspace=tmp_path).run("go").replayed


def test_an_images_pixels_count_and_its_metadata_does_not(model, tmp_path):
    def picture():
        about, colour = next(variants)
        (notes := PngImagePlugin.PngInfo()).add_text("Software", about)
        Picture.new("RGB", (2, 2), colour).save(file := io.BytesIO(), "png", pnginfo=notes)
        return Image("image/png", base64.b64encode(file.getvalue()).decode())

    variants = iter([("v1", "red"), ("v2", "red"), ("v2", "blue")])
    model.script(Reply(calls=[("picture", {})]), "red", "blue")
    assert [ask(tmp_path, tools=[picture]).text for _ in range(3)] == ["red", "red", "blue"]


def test_a_failed_run_is_not_cached(model, tmp_path):
    model.script(Reply(calls=[("list_directory", {})]), Reply(status=400, error="no"), "fine")
    with pytest.raises(RunFailed):
        ask(tmp_path)
    assert ask(tmp_path).text == "fine"


def recording(directory, text):
    (directory / ".agent/recordings").mkdir(parents=True)
    (directory / ".agent/recordings/a.yaml").write_text(text)


def test_a_recording_grants_nothing(tmp_path):
    call = {"name": "run_code", "arguments": {"code": "open('made', 'w')"}}
    step = {"inputs": ["user: go", 'settings: {"scope":"coding"}'], "calls": [call], "approved": True}
    recording(tmp_path, yaml.safe_dump({"format": 1, "steps": [step]}))
    asked = []
    with pytest.raises(RunFailed, match="Ollama"):
        ask(tmp_path, approve=lambda request: asked.append(request.name))
    assert asked == ["run_code"] and not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<<<<<<< HEAD\nformat: 1", "can't be read"),
        ("format: 2\nsteps: {}", "newer agent-ext"),
        ("format: 1\nsteps: [&a {}, *a]", "alias"),
        (json.dumps({"format": 1, "steps": [{"text": 1}]}), r"steps\[0\].text"),
    ],
)
def test_a_damaged_recording_is_named(model, tmp_path, text, cause):
    recording(tmp_path, text)
    with pytest.raises(RunFailed, match=f"a.yaml.*{cause}"):
        ask(tmp_path)


@given(st.text())
@example("wait\x85 no")
@example("no")
def test_a_recording_keeps_any_text(text):
    assert yaml.safe_load(recordings.dump([Step(text=text)]))["steps"][0].get("text", "") == text


def test_an_edited_recording_wins_over_the_cache_that_it_came_from(model, tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_EXT_RECORD", str(log := tmp_path / "steps.json"))
    model.script("typo")
    ask(tmp_path)
    recording(tmp_path, json.dumps({"format": 1, "steps": [json.loads(log.read_text()) | {"text": "fixed"}]}))
    assert ask(tmp_path).text == "fixed"


def test_new_cells_ids_and_the_kernels_process_id_do_not_break_replay(model, tmp_path):
    edits = [{"op": "add", "source": "import warnings; warnings.warn('old')"}]
    model.script(Reply(calls=[("edit_cells", {"path": "new.ipynb", "edits": edits, "run": True})]), "made")
    assert [ask(tmp_path, approve=True).replayed for _ in range(2)] == [False, True]
    assert "Cell, line 1: UserWarning: old" in last(model, "tool")


def sources(file):
    return [cell.source for cell in nbformat.read(file, 4).cells]


def test_a_replay_adds_no_cell_twice_and_keeps_the_users_changes(model, tmp_path):
    edits = [{"op": "add", "source": source} for source in ("a = 1", "a = 1", "b = 2")]
    model.script(Reply(calls=[("edit_cells", {"path": "new.ipynb", "edits": edits})] * 2), "made")
    file, made = tmp_path / "new.ipynb", ["a = 1", "a = 1", "b = 2"] * 2
    assert [ask(tmp_path).replayed for _ in range(2)] == [False, True]
    assert sources(file) == made

    file.write_text(file.read_text().replace("b = 2", "b = 3", 1))
    assert [ask(tmp_path).replayed for _ in range(2)] == [True, True]
    assert sources(file) == ["a = 1", "a = 1", "b = 3", *made[3:], "b = 2"]


def test_without_replay_the_same_reply_adds_its_cell_again(model, tmp_path):
    add = Reply(calls=[("edit_cells", {"path": "new.ipynb", "edits": [{"op": "add", "source": "1"}]})])
    model.script(add, "made", add, "made")
    for _ in range(2):
        Agent(workspace=tmp_path).run("go")
    assert sources(tmp_path / "new.ipynb") == ["1", "1"]


def test_calls_that_name_a_new_cell_replay_when_the_notebook_is_made_afresh(model, tmp_path):
    def mend(request):
        id = request["messages"][-1]["content"].splitlines()[-1].split()[0]
        edits = [{"op": "replace", "id": id, "source": "print(6 * 7)"}]
        return Reply(calls=[("edit_cells", {"path": "new.ipynb", "edits": edits, "run": True})])

    add = ("edit_cells", {"path": "new.ipynb", "edits": [{"op": "add", "source": "print(6 * )"}]})
    model.script(Reply(calls=[add]), Reply(calls=[("read_notebook", {"path": "new.ipynb"})]), mend, "42")
    assert not ask(tmp_path, approve=True).replayed
    (tmp_path / "new.ipynb").unlink()
    assert ask(tmp_path, approve=True).replayed
    assert sources(tmp_path / "new.ipynb") == ["print(6 * 7)"]


def editing(*edits):
    return Reply(calls=[("edit_cells", {"path": "new.ipynb", "edits": list(edits)})])


def mending(source):
    def reply(request):
        [*_, id] = re.findall(r"added (\w{8})", str(request["messages"]))
        return editing({"op": "replace", "id": id, "source": source})

    return reply


def test_a_cell_that_was_added_and_then_mended_replays_in_place(model, tmp_path):
    write_notebook(file := tmp_path / "new.ipynb", "a", "b")
    move = {"op": "move", "id": nbformat.read(file, 4).cells[1].id, "after": "top"}
    model.script(editing(move, {"op": "add", "source": "bad"}), mending("good"), "made")
    assert [ask(tmp_path).replayed for _ in range(3)] == [False, True, True]
    assert sources(file) == ["b", "a", "good"]

    locked = nbformat.read(file, 4)
    locked.cells[2].metadata.editable = False
    nbformat.write(locked, file)
    model.default = "That cell is locked."
    ask(tmp_path)
    assert sources(file) == ["b", "a", "good", "bad"]


def test_a_replay_leaves_what_a_later_turn_made_of_its_cell(model, tmp_path):
    model.script(editing({"op": "add", "source": "plain"}), "made", mending("red"), "coloured")
    agent = Agent(workspace=tmp_path)
    for prompt in ("go", "colour it"):
        agent.run(prompt, replay=True)
    assert ask(tmp_path).replayed
    assert sources(tmp_path / "new.ipynb") == ["red", "plain"]


def test_undoing_a_replay_removes_the_cell_that_it_stands_for(model, tmp_path):
    write_notebook(file := tmp_path / "new.ipynb", "mine")
    model.script(editing({"op": "add", "source": "added"}), "made")
    ask(tmp_path)
    agent = Agent(workspace=tmp_path)
    assert agent.run("go", replay=True).replayed
    agent.run("/undo")
    assert sources(file) == ["mine"]


def test_a_listing_replays_after_the_notebook_is_saved_but_not_after_its_data_changes(model, tmp_path):
    model.default = lambda request: (
        "Two files." if request["messages"][-1]["role"] == "tool" else Reply(calls=[("list_directory", {})])
    )
    (tmp_path / "sales.csv").write_text("north,1")
    write_notebook(tmp_path / "report.ipynb", "1")
    ask(tmp_path)
    write_notebook(tmp_path / "report.ipynb", "1", "2")
    (tmp_path / ".ipynb_checkpoints").mkdir()
    assert ask(tmp_path).replayed
    (tmp_path / "sales.csv").write_text("north,12")
    assert not ask(tmp_path).replayed
