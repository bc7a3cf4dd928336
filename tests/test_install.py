"""The package as users get it: from a wheel and from a git URL, in a new environment."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.jupyter_server import JupyterServer
from tests.kernel.test_magics import code

ROOT = Path(__file__).parents[1]
pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    subprocess.run(["git", "clone", "--quiet", ROOT, directory / "clone"], check=True)
    subprocess.run([sys.executable, "-m", "build", "--outdir", directory, directory / "clone"], check=True)
    return str(next(directory.glob("*.whl")))


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_enables_itself_and_does_the_main_job(source, request, model, tmp_path):
    requirement = request.getfixturevalue("wheel") if source == "wheel" else f"git+{ROOT.as_uri()}"
    subprocess.run(
        [os.environ.get("INSTALL_PYTHON", sys.executable), "-m", "venv", tmp_path / "env"], check=True
    )
    python = str(tmp_path / "env/bin/python")
    subprocess.run(
        [python, "-m", "pip", "install", "--quiet", requirement, "jupyterlab"], check=True, cwd=tmp_path
    )
    with (
        JupyterServer(tmp_path, module="jupyterlab", python=python) as server,
        server.open("a.ipynb") as notebook,
    ):
        server.configure(model.url)
        (server.root / "sales.csv").write_text("north,1\nsouth,2\n")
        model.script(code("best = max(open('sales.csv'), key=lambda row: row[6])[:5]"), "South.")
        assert notebook.run("%%agent which region sold most?", answers=["y"]).markdown.endswith("South.")
        assert notebook.value("import agent_ext; best, '/env/' in agent_ext.__file__") == "('south', True)"
        assert '"agent-ext"' in server.http.get("lab").text
        assert server.http.get("agent/").is_success
