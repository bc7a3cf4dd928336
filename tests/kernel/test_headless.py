"""The magics with no server."""

import json
import subprocess
import sys

import nbformat
import pytest

from tests.kernel.test_magics import ANALYSIS, SALES, code


def execute(directory, command, *cells):
    notebook = nbformat.v4.new_notebook(
        cells=[nbformat.v4.new_code_cell(c) for c in ("%load_ext agent_ext", *cells)]
    )
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python", "language": "python"}
    nbformat.write(notebook, directory / "in.ipynb")
    return subprocess.run(
        [sys.executable, "-m", *command.split()], cwd=directory, capture_output=True, text=True
    )


NBCONVERT = "nbconvert --to notebook --execute in.ipynb --output out.ipynb"


@pytest.mark.parametrize("command", [NBCONVERT, "papermill in.ipynb out.ipynb"])
def test_the_main_job(model, server, tmp_path, monkeypatch, command):
    # As in a terminal of JupyterLab: the server is named, but it doesn't know this kernel.
    monkeypatch.setenv(
        "AGENT_EXT_SERVER", str(next((server.home / "jupyter_runtime_dir").glob("jpserver-*.json")))
    )
    (tmp_path / "sales.csv").write_text(SALES)
    model.script(code(ANALYSIS), "**South** grew fastest.", code("growth = None"), "I may not.")
    cells = "%%agent --yes which region grew fastest? plot it", "%agent forget it", "growth.idxmax()"
    done = execute(tmp_path, command, *cells)
    assert done.returncode == 0, done.stderr
    saved = nbformat.read(tmp_path / "out.ipynb", 4)
    nbformat.validate(saved)
    shown = [output.data for output in saved.cells[1].outputs if "data" in output]
    markdown = [data["text/markdown"] for data in shown if "text/markdown" in data]
    assert markdown == [f"```python\n{ANALYSIS}\n```", "**South** grew fastest."]
    assert any("image/png" in data for data in shown)
    assert "--yes" in json.dumps(saved.cells[2].outputs)
    assert saved.cells[3].outputs[0].data["text/plain"] == "'south'"


def test_with_no_model_the_notebook_fails_with_advice(tmp_path):
    done = execute(tmp_path, NBCONVERT, "%agent hello")
    assert done.returncode == 1
    assert "Ollama" in done.stderr


def test_terminal_ipython(model, tmp_path):
    model.script(code("6 * 7"), "It is 42.")
    command = [sys.executable, "-m", "IPython", "--ext=agent_ext", "-c", "%agent --yes what is it?"]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert printed.count("It is 42.") == 1
    assert model.requests[-1]["messages"][-1]["content"].strip() == "42"
