"""Fix, Explain, the inline prompt and inline completion."""

import json
import threading

import nbformat
import pytest
from playwright.sync_api import expect

from tests.browser.driver import Lab, write_notebook
from tests.jupyter_server import KEY
from tests.model_server import Reply

SVG = '<svg xmlns="http://www.w3.org/2000/svg" width="4000" height="30"><circle r="20"/></svg>'
ERROR = nbformat.v4.new_output(
    "error", ename="KeyError", evalue="a", traceback=["\x1b[31mKeyError\x1b[0m: a"]
)


def with_outputs(file, source, *outputs):
    write_notebook(file, source, "")
    notebook = nbformat.read(file, 4)
    notebook.cells[0].outputs = list(outputs)
    nbformat.write(notebook, file)
    return notebook.cells[0].id


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def asked(model):
    return json.dumps(model.requests[-1]["messages"][-1]["content"])


def from_palette(lab, label):
    lab.command("apputils:activate-command-palette")
    lab.page.keyboard.type(label)
    lab.page.locator(".lm-CommandPalette-item", has_text=label).click()


def test_fix_sends_the_cell_and_its_error_to_the_chat(lab, chat, model, folder):
    id = with_outputs(folder / "a.ipynb", "prices['a']", ERROR)
    notebook = lab.open_notebook(folder / "a.ipynb", kernel=False)
    model.script("By button.", "By key.")
    button(notebook, "Fix").click()
    expect(chat.finished()).to_contain_text("By button.")
    assert all(
        part in asked(model) for part in (id, "prices['a']", "KeyError: a", "Fix the error in cell 1.")
    )

    notebook.locator(".jp-InputPrompt").last.click()
    lab.page.keyboard.press("Shift+F")
    expect(chat.last).to_contain_text("By key.")
    assert id in asked(model)


def test_explain_sends_a_plot_as_an_image_and_long_text_cut(lab, chat, model, folder):
    long = nbformat.v4.new_output("stream", text="first\n" + "middle\n" * 30_000 + "last")
    plot = nbformat.v4.new_output("display_data", {"image/svg+xml": SVG, "text/plain": "<Figure>"})
    with_outputs(folder / "a.ipynb", "draw()", plot, long)
    notebook = lab.open_notebook(folder / "a.ipynb", kernel=False)
    model.script("A circle.", "Both.")
    expect(button(notebook, "Fix")).to_have_count(0)
    notebook.locator(".jp-OutputArea-child").first.hover()
    button(notebook, "Explain").click()
    expect(chat.finished()).to_contain_text("A circle.")
    assert "data:image/png;base64," in asked(model) and "middle" not in asked(model)

    from_palette(lab, "Explain This Cell")
    expect(chat.last).to_contain_text("Both.")
    assert "first" in asked(model) and "last" in asked(model) and len(asked(model)) < 25_000


def test_privacy_mode_keeps_the_output_from_the_model(lab, chat, model, server, folder):
    server.configure(model.url, privacy=True)
    with_outputs(folder / "a.ipynb", "show()", nbformat.v4.new_output("stream", text="a patient"))
    lab.open_notebook(folder / "a.ipynb", kernel=False)
    model.script("ok")
    lab.command("agent:explain")
    chat.finished()
    assert "show()" in asked(model) and "patient" not in asked(model)


def prompt(lab, notebook, instruction):
    notebook.locator(".cm-content").last.click()
    lab.page.keyboard.press("Control+k")
    box = notebook.get_by_role("group", name="Inline prompt")
    expect(box.get_by_role("textbox")).to_be_focused()
    lab.page.keyboard.type(f"{instruction}\n")
    return box


def test_the_prompt_shows_a_diff_can_be_refined_and_is_undone_in_one_step(lab, model, folder):
    notebook = lab.open_notebook(folder / "a.ipynb", f"key = {KEY!r}", "x = ", kernel=False)
    notebook.locator(".cm-content").last.click()
    lab.page.keyboard.type("1")
    model.script("```python\nx = 2\n```", "```python\ny = 2\n```")
    box = prompt(lab, notebook, "double it")
    expect(box).to_contain_text("x = 2")
    expect(box).to_contain_text("x = 1")
    assert lab.sources()[1] == "x = 1"
    assert "key = " in asked(model) and KEY not in asked(model)

    lab.page.keyboard.type("rename it\n")
    expect(box).to_contain_text("y = 2")
    assert "x = 2" in asked(model)
    lab.page.keyboard.press("Enter")
    expect(box).to_have_count(0)
    assert lab.sources()[1] == "y = 2"
    lab.page.keyboard.press("Control+z")
    assert lab.sources()[1] == "x = 1"


@pytest.mark.parametrize("typed", ["while it writes", "beside the diff"])
def test_the_prompt_never_overwrites_what_was_typed_meanwhile(lab, model, folder, typed):
    notebook = lab.open_notebook(folder / "a.ipynb", "x = 1", kernel=False)
    go_on = threading.Event()
    model.script(Reply(["x = ", go_on, "2"]), "x = 20")
    box = prompt(lab, notebook, "double it")
    if typed == "beside the diff":
        go_on.set()
        expect(button(box, "Accept")).to_be_visible()
    notebook.locator(".cm-content").first.click()
    lab.page.keyboard.type("0")
    if go_on.is_set():
        button(box, "Accept").click()
    go_on.set()
    expect(box).to_contain_text("edited since you asked")
    assert lab.sources() == ["x = 10"]
    button(box, "Try again on the edited cell").click()
    button(box, "Accept").click()
    assert "x = 10" in asked(model) and lab.sources() == ["x = 20"]


def test_a_failed_prompt_says_why_and_escape_stops_the_model(lab, model, folder):
    notebook = lab.open_notebook(folder / "a.ipynb", "x = 1", kernel=False)
    model.script(Reply(status=401, error="no"), Reply(["x", threading.Event()]))
    box = prompt(lab, notebook, "double it")
    expect(box).to_contain_text("api_key")
    lab.page.keyboard.press("Enter")
    assert model.holding.wait(30)
    lab.page.keyboard.press("Escape")
    assert model.disconnected.wait(30)
    expect(box).to_have_count(0)
    assert lab.sources() == ["x = 1"]


def pick_completion_model(lab, name):
    lab.page.evaluate("void jupyterapp.commands.execute('agent:completion-model')")
    lab.page.locator(".jp-Dialog select").select_option(name)
    with lab.page.expect_response(
        lambda response: response.request.method == "GET" and "assist" in response.url
    ):
        lab.page.locator(".jp-Dialog .jp-mod-accept").click()


def test_completion_is_off_until_a_model_is_picked(lab, model, server, folder):
    provider = {"name": "mock", "api": "openai-chat", "base_url": model.url, "models": [{"id": "small"}]}
    server.configure(model.url, providers=[provider])
    notebook = lab.open_notebook(folder / "a.ipynb", "total = 3", "", kernel=False)
    editor, sent = notebook.locator(".cm-content").last, []
    lab.page.on("request", lambda request: "assist/complete" in request.url and sent.append(request))
    editor.click()
    lab.page.keyboard.type("pri")
    lab.command("inline-completer:invoke")
    pick_completion_model(lab, "mock/small")
    try:
        assert not sent
        model.script(Reply(["t", threading.Event()]))
        model.default = "(total)"
        editor.click()
        lab.page.keyboard.type("n")
        assert model.holding.wait(30)
        lab.page.keyboard.type("t")
        assert model.disconnected.wait(30)
        expect(notebook.locator(".jp-GhostText")).to_have_text("(total)")
        lab.page.keyboard.press("Tab")
        assert lab.sources()[1] == "print(total)"
        assert model.requests[-1]["model"] == "small" and "total = 3" in asked(model)
    finally:
        pick_completion_model(lab, "Off")


def test_notebook_7_has_the_buttons_the_prompt_and_approvals(context, server, model, folder):
    with_outputs(folder / "a.ipynb", "prices['a']", ERROR)
    tab = Lab(context, server, f"notebooks/{folder.name}/a.ipynb")
    model.script("Mended.", "%agent go", Reply(calls=[("run_code", {"code": "6 * 7"})]), "Done.")
    notebook = tab.page.locator(".jp-NotebookPanel")
    tab.kernel_idle()
    button(notebook, "Fix").click()
    expect(tab.chat.finished()).to_contain_text("Mended.")
    button(prompt(tab, notebook, "ask the agent"), "Accept").click()
    tab.page.keyboard.press("Shift+Enter")
    button(notebook, "Allow").click()
    expect(notebook).to_contain_text("Done.")
    tab.clear()
