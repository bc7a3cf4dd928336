"""`ChatPanel`, on its server's engine and on one in its own kernel."""

import re
from threading import Event

import pytest
from playwright.sync_api import expect

from tests.browser.driver import Chat
from tests.jupyter_server import until
from tests.model_server import Reply

WITH_SERVER = "total = 41"
# As in VS Code or Colab, where no server extension has named itself to the kernel.
WITHOUT_SERVER = "import os; del os.environ['AGENT_EXT_SERVER']; total = 41"
BUSY = "import time; open('began', 'w').close(); time.sleep(600)"


@pytest.mark.parametrize("first_cell", [WITH_SERVER, WITHOUT_SERVER], ids=["server", "comm"])
def test_the_widget_continues_the_magics_session_in_its_kernel(first_cell, lab, model, folder, hostile):
    model.script("From the magic")
    notebook = lab.open_notebook(folder / "w.ipynb", first_cell, "%agent Hello", "%agent /chat", "")
    lab.command("notebook:run-all-cells")
    chat = Chat(notebook)
    expect(chat.last).to_contain_text("From the magic")

    code = "total += 1\nprint('total is', total)"
    model.script(Reply(calls=[("run_code", {"code": code})]), "```python\nprint(total)\n```")
    chat.send("Add one")
    chat.allow()
    chat.finished()
    assert "total is 42" in model.requests[-1]["messages"][-1]["content"]
    chat.button("Insert as a cell").click()
    assert lab.sources()[3] == "print(total)"

    cells = lab.sources()
    for key in "ddab":
        chat.button("Copy the code").press(key)
    assert lab.sources() == cells

    model.script(
        hostile.text, Reply(["word "] * 5000 + ["the end"]), Reply(calls=[("run_code", {"code": BUSY})])
    )
    hostile.check(chat.ask("Show HTML"))
    expect(chat.ask("Go on and on")).to_contain_text(re.compile("(word ){5000}the end"))

    chat.send("Keep the kernel busy")
    chat.allow()
    until((folder / "began").exists)
    chat.button("Stop").click()
    if first_cell == WITHOUT_SERVER:
        model.default = Reply([Event()])
        expect(chat.root.get_by_role("alert")).to_contain_text("Interrupt the kernel")
        lab.command("notebook:interrupt-kernel")
    expect(chat.last).to_have_attribute("data-status", "cancelled")

    chat.send("/nonsense")
    expect(chat.root.get_by_role("alert")).to_contain_text("There is no command /nonsense")

    sheets = lab.page.evaluate("document.adoptedStyleSheets.length")
    lab.command("notebook:clear-all-cell-outputs")
    lab.page.wait_for_function("sheets => document.adoptedStyleSheets.length < sheets", arg=sheets)


def test_a_named_widget_with_no_server_attaches_and_downloads(lab, server, model, folder):
    model.script(
        "Named", Reply(calls=[("write_file", {"path": "out.txt", "content": "é"})]), "Written", "Read"
    )
    cells = ("%%agent --session report\nBegin", "%agent --session report /chat")
    notebook = lab.open_notebook(folder / "w.ipynb", WITHOUT_SERVER, *cells)
    lab.command("notebook:run-all-cells")
    chat = Chat(notebook)
    expect(chat.last).to_contain_text("Named")

    session = server.api("POST", "sessions", {})["id"]
    server.api("POST", f"sessions/{session}/chat", {"message": "A file for the widget"})
    chat.open_session("A file for the widget")
    assert chat.download("out.txt") == ("out.txt", "é".encode())

    chat.button("New conversation").click()
    # More than one WebSocket message may hold.
    chat.attach(notes_txt=b"a needle\n" + b"and much hay around it\n" * 500_000)
    expect(chat.ask("Read this").get_by_role("list", name="Attachments")).to_have_text("notes.txt")
    assert b"a needle" in model.bodies[-1] and b"all 11,500,009 characters" in model.bodies[-1]
    expect(chat.workplace).to_have_text(folder.name)


def test_a_widget_holds_only_a_small_loader(notebook):
    notebook.run("from agent_ext import ChatPanel")
    assert int(notebook.value("len(str(ChatPanel().get_state()))")) < 3000
