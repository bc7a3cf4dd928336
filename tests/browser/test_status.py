"""The usage line under an agent's cell."""

import re

import nbformat
from playwright.sync_api import expect

from agent_ext.client.status import STATUS
from tests.browser.test_assist import with_outputs

UPDATED = """from agent_ext.client.status import status
data, metadata = status(["first"])
shown = display(data, metadata=metadata, raw=True, display_id=True)
input()
data, metadata = status(["first", "second"])
shown.update(data, metadata=metadata, raw=True)"""


def test_usage_shows_under_the_cell_updates_in_place_and_is_saved(lab, model, folder):
    model.script("Hello")
    notebook = lab.open_notebook(folder / "a.ipynb", "%agent Hi", UPDATED)
    lab.page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
    usage = re.compile(r"mock/m · \d+ tokens in")
    expect(notebook.locator(".agent-status")).to_have_text([usage, "first"])
    notebook.locator(".jp-Stdin-input").press("Enter")
    expect(notebook.locator(".agent-status")).to_have_text([usage, "first\nsecond"])

    lab.command("docmanager:save")
    lab.clear()
    notebook = lab.open_notebook(folder / "a.ipynb", kernel=False)
    expect(notebook.locator(".agent-status")).to_have_text([usage, "first\nsecond"])


def test_a_strangers_status_is_only_text(lab, folder):
    markup = "<img src=x onerror='ran = 1'> $x$"
    forms = [{"lines": [markup, {"toString": 1}]}, {"lines": "text"}, None]
    outputs = [nbformat.v4.new_output("display_data", {STATUS: {}}, metadata={"agent_ext": f}) for f in forms]
    with_outputs(folder / "a.ipynb", "", *outputs)
    notebook = lab.open_notebook(folder / "a.ipynb", kernel=False)
    expect(notebook.locator(".agent-status")).to_have_text([markup, "", ""])
    expect(notebook.locator(".agent-status *")).to_have_count(0)
