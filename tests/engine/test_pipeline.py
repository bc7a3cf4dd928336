import nbformat
import pytest

from agent_ext import Agent
from agent_ext.errors import BadRequest
from tests.engine.test_replay import command, write_notebook
from tests.kernel.test_magics import code
from tests.model_server import Reply


def test_verify_asks_finds_the_first_failure_and_leaves_the_kernel_and_file_alone(model, notebook):
    file = notebook.directory / "work.ipynb"
    write_notebook(file, "mine = 0", "%agent /verify", "print(defined_only_by_hand)", "open('late', 'w')")
    before = file.read_bytes()
    notebook.run("mine = defined_only_by_hand = 1")
    assert "Not approved" in notebook.run("%agent /verify", answers=["n"]).error
    cell = notebook.run("%agent /verify", answers=["y"])
    assert "print(defined_only_by_hand)" in cell.markdown
    assert "fails at code cell" in cell.error and "NameError" in cell.error
    assert (notebook.value("mine"), file.read_bytes()) == ("1", before)
    assert not (notebook.directory / "late").exists()


def test_the_model_can_finish_with_proof(model, tmp_path):
    write_notebook(tmp_path / "a.ipynb", "x = 1", "%agent /verify a.ipynb", "x + 1")
    model.script(Reply(calls=[("verify_notebook", {"path": "a.ipynb"})]), "ok")
    Agent(workspace=tmp_path, tools=["verify_notebook"], approve=True).run("check it")
    assert (
        model.requests[-1]["messages"][-1]["content"]
        == "a.ipynb runs from top to bottom: 3 code cells, no error."
    )
    assert "--yes" in command(tmp_path, "jupyter agent verify a.ipynb").stdout


WORK = (
    Reply("A dead end.", [("run_code", {"code": "1 / 0"})]),
    Reply("First the sum.", [("run_code", {"code": "total = 40 + 2\ntotal"})]),
    "It is 42. <img src=x>",
)


def test_export_keeps_the_prose_and_the_code_that_worked(model, tmp_path):
    model.script(*WORK)
    with Agent(workspace=tmp_path, approve=True) as agent:
        agent.run("What's the total?")
        agent.run("/export")
        agent.run("/export out/report.md")
        for name, cause in [("out/report.md", "exists"), ("a.py", ".ipynb or .md")]:
            with pytest.raises(BadRequest, match=cause):
                agent.run(f"/export {name}")
    saved = nbformat.read(tmp_path / "what-s-the-total.ipynb", 4)
    nbformat.validate(saved)
    assert [cell.source[:14] for cell in saved.cells] == [
        "## What's the ",
        "First the sum.",
        "total = 40 + 2",
        "It is 42. <\u2060im",
    ]
    assert "```python\ntotal = 40 + 2\ntotal\n```" in (tmp_path / "out/report.md").read_text()


ADD = Reply(calls=[("edit_cells", {"edits": [{"op": "add", "source": "total = 40 + 2\ntotal"}]})])


@pytest.mark.parametrize("replies", [WORK, (ADD, "Done.")])
def test_run_builds_and_executes_a_notebook(model, tmp_path, replies):
    model.script(*replies)
    done = command(tmp_path, "jupyter agent run --yes --notebook out.ipynb total")
    assert done.returncode == 0, done.stderr
    (cell,) = (cell for cell in nbformat.read(tmp_path / "out.ipynb", 4).cells if cell.cell_type == "code")
    assert (cell.execution_count, cell.outputs[0].data["text/plain"]) == (1, "42")
    assert "doesn't exist yet" in command(tmp_path, "jupyter agent run --notebook out.ipynb again").stderr


def test_a_built_notebook_that_does_not_run_from_the_top_fails_the_command(model, tmp_path):
    model.script(code("half = 1; 1 / 0"), code("half + 1"), "Done.")
    done = command(tmp_path, "jupyter agent run --yes --notebook out.ipynb go")
    assert done.returncode == 1 and "NameError" in done.stderr
