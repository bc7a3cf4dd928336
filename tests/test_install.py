"""A new user's first hour: the package in a new environment, and the README's example in a browser.

Each Python, source, front end and way to give a key is covered once. An interpreter is looked for on
PATH, as `python3.15`, unless a variable such as `INSTALL_PYTHON_3_15` names it.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser.driver import Chat, Lab, chromium, new_context, offline_lab, open_page, write_notebook
from tests.jupyter_server import until
from tests.model_server import Reply
from tests.notebook_talk import add, edit, sources
from tests.programs import program

ROOT = Path(__file__).parents[1]
KEY = "sk-proj-0123456789abcdef"
QUESTION = "which region grew fastest? plot it"
SALES = "year,north,south\n2025,100,100\n2026,110,150\n"
LOAD = "import pandas as pd\nsales = pd.read_csv('sales.csv', index_col='year')"
PLOT = "sales.plot()\nprint('fastest:', sales.pct_change().mean().idxmax())"
pytestmark = [pytest.mark.install, pytest.mark.timeout(1800)]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    subprocess.run(["git", "clone", "--quiet", ROOT, directory / "clone"], check=True)
    subprocess.run([sys.executable, "-m", "build", "--outdir", directory, directory / "clone"], check=True)
    return str(next(directory.glob("*.whl")))


@pytest.fixture
def git():
    return f"git+{ROOT.as_uri()}"


def interpreter(version):
    return os.environ.get(f"INSTALL_PYTHON_{version.replace('.', '_')}") or program(f"python{version}")


def install(base, directory, *requirements):
    subprocess.run([base, "-m", "venv", directory], check=True)
    python = str(directory / "bin" / "python")
    subprocess.run([python, "-m", "pip", "install", "--quiet", *requirements], check=True, cwd=directory)
    return python


def click_the_agent_tab(lab):
    """In Notebook 7 it is a button in the toolbar."""
    button = lab.page.get_by_role("button", name="Agent", exact=True)
    lab.page.get_by_role("tab", name="Agent").or_(button).click()


def paste_a_key(lab, model):
    click_the_agent_tab(lab)
    model.script("OK")
    lab.chat.root.get_by_label("API key").fill(KEY)
    lab.page.keyboard.press("Enter")
    expect(lab.chat.input).to_be_focused()


def run_in_last_cell(lab, source):
    lab.page.locator(".jp-Cell .cm-content").last.fill(source)
    lab.page.keyboard.press("Shift+Enter")


def ask_the_magic(lab, model):
    notebook = lab.page.locator(".jp-Notebook")
    read, run = ("read_file", {"path": "sales.csv"}), ("run_code", {"code": f"{LOAD}\n{PLOT}"})
    model.script(Reply(calls=[read]), Reply(calls=[run]), "South grew fastest.")
    run_in_last_cell(lab, f"%%agent {QUESTION}")
    notebook.get_by_role("button", name="Allow", exact=True).click()
    expect(notebook).to_contain_text("South grew fastest.")
    expect(notebook.locator(".jp-RenderedImage img")).to_have_count(1)
    assert b"2026,110,150" in model.bodies[-1] and b"fastest: south" in model.bodies[-1]
    assert model.headers[-1]["authorization"] == f"Bearer {KEY}"


def add_cells_reload_and_undo(lab, model, file):
    chat, plots = lab.chat, lab.page.locator(".jp-Notebook .jp-RenderedImage img")
    if not chat.root.is_visible():
        click_the_agent_tab(lab)
    before = lab.sources()
    model.script(Reply(calls=[edit(add(LOAD), add(PLOT), run=True)]), "The cells are there.")
    chat.send("Put that in cells")
    chat.allow()
    expect(chat.finished()).to_contain_text("The cells are there.")
    expect(plots).to_have_count(2)
    assert sources(file) == [*before, LOAD, PLOT]

    lab.reload()
    lab.show_chat().button("Undo this turn").click()
    expect(chat.last).to_contain_text("Undid the turn")
    until(lambda: lab.sources() == sources(file) == before)


def go_on_in_the_widget(lab, model):
    run_in_last_cell(lab, "from agent_ext import ChatPanel; ChatPanel()")
    widget = Chat(lab.page.locator(".jp-Notebook"))
    expect(widget.last).to_contain_text("South grew fastest.")
    model.script("By half.")
    expect(widget.ask("By how much?")).to_contain_text("By half.")


@pytest.mark.parametrize(
    ("version", "source", "front_end", "key"),
    [
        ("3.11", "wheel", "jupyterlab==4.6.*", "environment"),
        ("3.15", "git", "jupyterlab==4.7.*", "pasted"),
        ("3.15", "wheel", "notebook==7.*", "environment"),
    ],
)
def test_a_new_user_analyses_a_csv(version, source, front_end, key, request, model, tmp_path):
    base, package = interpreter(version), request.getfixturevalue(source)
    python = install(base, tmp_path / "env", package, front_end, "pandas", "matplotlib")
    environ = {"OPENAI_BASE_URL": model.url, "ANTHROPIC_BASE_URL": model.url}
    if key == "environment":
        environ["OPENAI_API_KEY"] = KEY
    module = front_end.partition("=")[0]
    with offline_lab(tmp_path, module=module, python=python, env=environ) as server, chromium() as browser:
        file = server.root / "sales.ipynb"
        file.with_suffix(".csv").write_text(SALES)
        write_notebook(file)
        context = new_context(browser)
        lab = Lab(context, server, f"{'notebooks' if module == 'notebook' else 'lab/tree'}/{file.name}")
        lab.kernel_idle()
        if key == "pasted":
            paste_a_key(lab, model)
        ask_the_magic(lab, model)
        add_cells_reload_and_undo(lab, model, file)
        go_on_in_the_widget(lab, model)
        model.script("Hello.")
        expect(open_page(context, server).ask("Hello")).to_contain_text("Hello.")
    model.script("OK")
    subprocess.run([python, "-m", "jupyter", "agent", "doctor"], env=server.environ, cwd=tmp_path, check=True)
    assert not model.rejected
    assert "Traceback" not in server.log.read_text()
