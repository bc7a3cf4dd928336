"""Finding, managing and returning to conversations."""

import re
from threading import Event

from playwright.sync_api import expect

from tests.browser.driver import Lab, write_notebook
from tests.jupyter_server import until
from tests.model_server import Reply


def stored_session(server, *messages):
    session = server.api("POST", "sessions", {})["id"]
    for message in messages:
        server.api("POST", f"sessions/{session}/chat", {"message": message})
    return session


def test_sessions_are_searched_renamed_and_deleted(chat, server, model):
    model.script("They are marsupials", "Open now")
    other = stored_session(server, "About wombats")
    chat.ask("About otters")
    chat.button("Sessions").click()
    rows, search = chat.root.get_by_role("listitem"), chat.root.get_by_role("searchbox")
    expect(rows.first).to_contain_text("About otters")

    search.fill("marsupials")
    expect(rows).to_have_text([re.compile("About wombats")])
    rows.hover()
    chat.button("Rename").click()
    chat.page.keyboard.type("Burrowers\n")
    expect(rows).to_have_text([re.compile("Burrowers")])
    assert server.api("GET", f"sessions/{other}")["title"] == "Burrowers"

    search.fill("otters")
    expect(rows).to_have_text([re.compile("About otters")])
    rows.hover()
    chat.button("Delete").click()
    expect(chat.root).to_contain_text("Delete “About otters” for good?")
    chat.button("Delete").click()
    expect(chat.root).to_contain_text("No session matches.")
    chat.button("Back to the conversation").click()
    expect(chat.turns).to_have_count(0)


def test_leaving_a_rename_puts_the_focus_where_the_user_meant(lab, chat, model, folder):
    model.script("Fine")
    editor = lab.open_notebook(folder / "a.ipynb", kernel=False).locator(".cm-content")
    chat.ask("About voles")
    chat.button("Sessions").click()
    row, search = chat.root.get_by_role("listitem").first, chat.root.get_by_role("searchbox")

    def rename(typed):
        row.hover()
        row.get_by_label("Rename").click()
        chat.page.keyboard.type(typed)

    rename("")
    editor.evaluate("element => element.focus()")  # As Lab does. Playwright's own `focus` asks twice.
    chat.page.keyboard.type("x = 1")
    assert lab.sources() == ["x = 1"]

    rename("Not this")
    chat.page.keyboard.press("Escape")
    expect(search).to_be_focused()
    expect(row).to_contain_text("About voles")

    rename("Voles")
    editor.click()
    expect(row).to_contain_text("Voles")
    expect(editor).to_be_focused()


def test_a_magics_session_is_continued_and_the_panel_catches_up_with_it(chat, model, notebook):
    model.script("First answer", "Second answer", "Third answer")
    assert notebook.run("%agent Begun by a magic").status == "ok"
    chat.open_session("Begun by a magic")
    expect(chat.last).to_contain_text("First answer")
    chat.ask("Go on")
    assert b"First answer" in model.bodies[1]

    chat.input.blur()
    assert notebook.run("%agent And again").status == "ok"
    chat.input.click()
    expect(chat.turns).to_contain_text(["First answer", "Second answer", "Third answer"])


def test_a_return_to_the_panel_fetches_no_messages_unless_a_turn_is_new(chat, model):
    model.script("Once is enough")
    chat.ask("Hello")
    expect(chat.root.locator("[aria-live=polite]")).to_have_text("The agent finished. Once is enough")
    chat.input.blur()
    with chat.page.expect_response(re.compile(r"/v1/sessions/\w+\?")) as reading:
        chat.input.click()
    assert reading.value.json()["messages"] == []
    expect(chat.last).to_contain_text("Once is enough")


def test_a_replayed_answer_is_marked(chat, server, model, folder):
    model.script("Forty-two")
    for title in ("Asked", "Asked again"):
        session = server.api("POST", "sessions", {"workspace": folder.name})["id"]
        server.api("POST", f"sessions/{session}/chat", {"message": "The answer?", "replay": "on"})
        server.api("PATCH", f"sessions/{session}", {"title": title})
    chat.open_session("Asked again")
    expect(chat.last).to_contain_text(re.compile(r"Forty-two.*Replayed from \d{4}-\d\d-\d\d, mock/m", re.S))
    expect(chat.button("What the model saw")).to_have_count(0)
    chat.open_session("Asked")
    expect(chat.last).not_to_contain_text("Replayed")


def test_a_long_session_opens_at_its_end_and_scrolls_back_to_its_start(chat, server, model):
    model.default = "An answer\n\nof\n\nsome\n\nheight"
    stored_session(server, *(f"Question {n}." for n in range(25)))
    chat.open_session("Question 0.")
    expect(chat.log.get_by_text("Question 24.")).to_be_in_viewport()
    expect(chat.turns).to_have_count(10)
    for count, was_first in ((20, 15), (25, 5)):
        chat.log.evaluate("log => log.scrollTop = 0")
        expect(chat.turns).to_have_count(count)
        expect(chat.log.get_by_text(f"Question {was_first}.")).to_be_in_viewport()


def test_a_run_goes_on_while_another_conversation_is_open(chat, model):
    go_on = Event()
    model.script(Reply(["Slow ", go_on, "and steady"]), "Quick")
    chat.send("The tortoise")
    expect(chat.last).to_contain_text("Slow")
    chat.button("New conversation").click()
    expect(chat.turns).to_have_count(0)
    chat.ask("The hare")
    go_on.set()
    expect(chat.turns).to_have_text([re.compile("The hare.*Quick")])
    chat.open_session("The tortoise")
    expect(chat.turns).to_have_text([re.compile("Slow and steady")])


def test_a_reload_restores_the_panel_mid_stream_with_its_pending_approval(lab, chat, model):
    go_on = Event()
    call = ("execute_command", {"command": "echo after-the-reload"})
    model.script("Earlier", Reply("Checking", calls=[call]), Reply(["Half ", go_on, "and half"]))
    chat.ask("Before")
    chat.send("Now")
    expect(chat.approval).to_be_visible()
    until(lambda: lab.saved_layout().get("right", {}).get("current") == "agent-panel")
    lab.reload()
    expect(chat.turns).to_contain_text(["Earlier", "Checking"])
    chat.allow()
    expect(chat.last).to_contain_text("Half")
    lab.reload()
    expect(chat.last).to_contain_text("Half")
    expect(chat.approval).to_have_count(0)
    go_on.set()
    expect(chat.finished().locator(".agent-markdown")).to_have_text(["Checking", "Half and half"])


def test_notebook_7_has_the_panel_and_a_reload_keeps_its_conversation(context, server, model, folder):
    model.script("Hello, Notebook")
    write_notebook(folder / "seven.ipynb")
    tab = Lab(context, server, f"notebooks/{folder.name}/seven.ipynb")
    tab.command("agent:ask", message="Hi")
    expect(tab.chat.finished()).to_be_visible()
    assert b"seven.ipynb" in model.bodies[0]
    tab.command("agent:toggle")
    expect(tab.chat.root).to_be_hidden()
    tab.reload()
    tab.page.get_by_role("button", name="Agent", exact=True).click()
    expect(tab.chat.last).to_contain_text("Hello, Notebook")
    tab.clear()
