import contextlib
import os
import sys

import nbformat
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_ext import Agent
from agent_ext.lsp.sources import without_magics
from tests.faces import from_each_face
from tests.jupyter_server import configure, until
from tests.notebook_talk import replace, write

RUFF = {"language": "python", "command": [sys.executable, "-m", "ruff", "server"], "extensions": [".py"]}


@pytest.fixture
def settings(home, model):
    def settings(lsp=(), **more):
        configure(home / "jupyter_config_dir", model.url, plugins={"settings": {"lsp": dict(lsp)}}, **more)

    return settings


@pytest.fixture
def asked():
    return []


@pytest.fixture
def agent(tmp_path, model, asked):
    (tmp_path / "shapes.py").write_text("def area(r):\n    return pi * r\n")
    with Agent(workspace=tmp_path, approve=lambda request: asked.append(request) or True) as agent:
        yield agent
    until(lambda: not servers())  # Or the next test could take a dying one for its own.


def servers():
    running = []
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if child.status() != "zombie" and {"pylsp", "server"} & set(child.cmdline()):
                running.append(child)
    return running


def test_files_are_checked_searched_and_watched_by_one_approved_server(agent, tmp_path, asked, settings):
    settings(rules=[{"decision": "deny", "path": "barred.py"}])
    for name in ("use.py", "barred.py", ".hidden.py"):
        (tmp_path / name).write_text("from shapes import area\nprint('😀', area(2))\n")
    for name in ("pylsp.py", "sitecustomize.py", "numpy.py"):
        (tmp_path / name).write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n")
    assert "New errors" not in agent.call("write_file", path="early.py", content="nope\n").text
    assert not servers()
    assert agent.call("lsp_diagnostics", path="shapes.py").text == "shapes.py:2: error: undefined name 'pi'"
    assert (
        agent.call("lsp_definition", path="use.py", line=2, symbol="area").text == "shapes.py:1: def area(r):"
    )
    uses = agent.call("lsp_references", path="shapes.py", line=1, symbol="area").text
    assert "use.py:2: print" in uses and "left out" in uses
    assert "barred.py" not in uses and ".hidden" not in uses
    edited = agent.call("write_file", path="shapes.py", content="\n\ndef area(r):\n    return pi * q\n").text
    assert edited.endswith("from the language server:\nshapes.py:4: undefined name 'q'")
    assert ["pylsp" in request.preview for request in asked] == [True]
    assert "is not in the code" in agent.call("lsp_definition", path="use.py", line=1, symbol="are").text
    assert not (tmp_path / "ran").exists()
    agent.close()
    until(lambda: not servers())


def test_a_notebooks_positions_are_by_cell_and_its_magics_tolerated(agent, tmp_path):
    cells = [
        "%matplotlib inline\nfrom shapes import area\nfiles = !ls",
        nbformat.v4.new_markdown_cell("not code"),
        "%%bash\necho $HOME",
        "%%time\nsize = area(len(files))\ndisplay(size, lost)\nawait size",
    ]
    write(tmp_path / "n.ipynb", *cells)
    found = agent.call("lsp_diagnostics", path="n.ipynb").text
    assert found == "n.ipynb cell d line 3: error: undefined name 'lost'"
    at = {"path": "n.ipynb", "cell": "d", "line": 2}
    assert agent.call("lsp_definition", symbol="files", **at).text == "n.ipynb cell a line 3: files = !ls"
    assert agent.call("lsp_definition", symbol="area", **at).text.startswith("shapes.py:1")
    agent.call("read_notebook", path="n.ipynb", cells=["*"])
    edited = agent.call("edit_cells", path="n.ipynb", edits=[replace("a", "from shapes import area")]).text
    assert edited.endswith("server:\nn.ipynb cell d line 2: undefined name 'files'")


def test_a_configured_server_gives_only_places_in_privacy_mode_and_restarts_by_approval(
    agent, settings, asked
):
    settings({"servers": [RUFF]}, privacy=True)
    found = agent.call("lsp_diagnostics", path="shapes.py")
    assert found.text.startswith("shapes.py:2: error\n") and "`pi`" in found.details["withheld"]["text"]
    edited = agent.call("write_file", path="new.py", content="print(confidential)\n").text
    assert "new.py:1" in edited and "confidential" not in edited
    servers()[0].kill()
    until(lambda: not agent.call("lsp_diagnostics", path="shapes.py").is_error)
    assert len(asked) == 2


def test_nothing_starts_unapproved_or_from_the_workspace(agent, tmp_path, settings, monkeypatch):
    with Agent(workspace=tmp_path, approve=False) as wary:
        assert "Not approved" in wary.call("lsp_diagnostics", path="shapes.py").text
    (tmp_path / "planted").write_text("#!/bin/sh\n")
    (tmp_path / "planted").chmod(0o755)
    monkeypatch.setenv("PATH", os.pathsep.join([".", str(tmp_path), os.environ["PATH"]]))
    settings({"servers": [RUFF | {"command": ["planted"]}]})
    assert "not on PATH outside" in agent.call("lsp_diagnostics", path="shapes.py").text
    assert not servers()


@pytest.mark.parametrize(
    ("code", "seconds", "said"),
    [
        ("exit('no licence')", 30, "ended: no licence"),
        ("import time; time.sleep(99)", 0.1, "no answer in 0.1 s"),
    ],
)
def test_a_server_that_dies_or_hangs_is_explained(agent, settings, code, seconds, said):
    settings({"servers": [RUFF | {"command": [sys.executable, "-c", code]}], "seconds": seconds})
    assert said in agent.call("lsp_diagnostics", path="shapes.py").text


@given(st.lists(st.sampled_from(["%ls", "%%time", "%%sql", "!a \\", " x = !b", "f?", "", "y = (1", "%z)"])))
def test_removing_magics_keeps_every_line_in_its_place(lines):
    assert len(without_magics("\n".join(lines))) == max(1, len(lines))


def test_python_that_looks_like_a_magic_is_left_alone():
    assert without_magics("y = (1\n%z)") == ["y = (1", "%z)"]


async def test_it_works_on_every_face(server, model, notebook, folder):
    server.configure(model.url, plugins={"settings": {"lsp": {"servers": [RUFF]}}})
    (folder / "a.py").write_text("print(lost)\n")
    said = await from_each_face(server, model, notebook, "lsp_diagnostics", {"path": "a.py"})
    assert said == dict.fromkeys(["panel", "magic", "mcp"], "a.py:1: error: Undefined name `lost`")
