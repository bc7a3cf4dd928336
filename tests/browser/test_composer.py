"""Writing to the agent: keys, commands, mentions, pickers, and changing one's mind."""

import json
import re
from threading import Event

from playwright.sync_api import expect

from tests.model_server import Reply


def said(request):
    """The conversation in a request, without the context that the engine adds."""
    return [m["content"].rpartition("</context>\n\n")[2] for m in request["messages"][1:]]


def test_enter_confirms_an_ime_candidate_and_sends_nothing(chat, model):
    model.script("はい")
    chat.input.click()
    devtools = chat.page.context.new_cdp_session(chat.page)
    devtools.send("Input.imeSetComposition", {"text": "にほん", "selectionStart": 3, "selectionEnd": 3})
    devtools.send(
        "Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 13}
    )
    devtools.send("Input.insertText", {"text": "日本"})
    # Safari's Enter comes after the composition has ended.
    devtools.send(
        "Input.dispatchKeyEvent", {"type": "rawKeyDown", "key": "Enter", "windowsVirtualKeyCode": 229}
    )
    chat.input.press("Shift+Enter")
    chat.page.keyboard.type("x")
    chat.input.press("Enter")
    chat.finished()
    assert [said(request) for request in model.requests] == [["日本\nx"]]


def test_stop_hangs_up_on_the_model_and_keeps_what_was_said(chat, model):
    model.script(Reply(["So far", Event()]), Reply(["Once more", Event()]))
    chat.send("Go")
    expect(chat.last).to_contain_text("So far")
    chat.button("Stop").click()
    expect(chat.finished()).to_contain_text(re.compile("So far.*Stopped"))
    assert model.disconnected.wait(30)
    chat.send("Again")
    expect(chat.last).to_contain_text("Once more")
    chat.input.press("Escape")
    expect(chat.last).to_have_attribute("data-status", "cancelled")


def test_a_message_sent_mid_run_steers_it(chat, model):
    go_on = Event()
    model.script(Reply(["Looking.", go_on], calls=[("list_directory", {"path": "."})]), "In French, then")
    chat.send("List")
    expect(chat.last).to_contain_text("Looking")
    with chat.page.expect_response(re.compile("/runs")):
        chat.send("In French")
    expect(chat.root.locator(".agent-queued")).to_have_text("In French")
    go_on.set()
    expect(chat.finished().locator(".agent-user")).to_contain_text(["List", "In French"])
    expect(chat.root.locator(".agent-queued")).to_have_count(0)
    assert said(model.requests[1])[-1] == "In French"


def test_regenerating_and_editing_fork_the_conversation(chat, model):
    model.script("A1", "A2", "A2 again", "B1")
    chat.ask("One")
    chat.ask("Two")
    chat.button("Regenerate").click()
    expect(chat.turns).to_contain_text(["A1", "A2 again"])
    assert said(model.requests[2]) == ["One", "A1", "Two"]

    chat.finished()
    chat.button("Edit this message").first.click()
    chat.root.get_by_label("Edit the message").fill("Uno")
    chat.page.keyboard.press("Enter")
    expect(chat.turns).to_have_text([re.compile("Uno.*B1")])
    assert said(model.requests[3]) == ["Uno"]


def test_the_ask_command_opens_the_panel_and_its_context_survives_regeneration(lab, chat, model):
    model.script("Because", "Since")
    lab.command("agent:toggle")
    expect(chat.root).to_be_hidden()
    lab.command("agent:ask", message="Explain this", context="ZeroDivisionError")
    expect(chat.finished()).to_be_visible()
    expect(chat.last).not_to_contain_text("ZeroDivisionError")
    chat.button("Regenerate").click()
    expect(chat.last).to_contain_text("Since")
    assert [body.count(b"ZeroDivisionError") for body in model.bodies] == [1, 1]


def test_a_key_shows_and_hides_the_panel(chat):
    chat.page.keyboard.press("Control+Shift+Period")
    expect(chat.root).to_be_hidden()
    chat.page.keyboard.press("Control+Shift+Period")
    expect(chat.input).to_be_focused()
    expect(chat.page.get_by_role("tab", name="Agent")).to_be_visible()


def test_slash_commands_complete_and_move_the_pickers(chat):
    chat.input.press_sequentially("/sco")
    expect(chat.root.get_by_role("option")).to_contain_text(["scope"])
    chat.input.press("Tab")
    chat.input.press_sequentially("plan")
    chat.input.press("Enter")
    expect(chat.picker("Scope")).to_have_text("plan")
    expect(chat.last).to_contain_text("The scope is now plan")


def test_reset_clears_the_conversation(chat, model):
    model.script("Hello")
    chat.ask("Hi")
    chat.send("/reset")
    expect(chat.turns).to_have_text([re.compile("starts afresh")])


def test_a_refused_message_returns_to_the_box(chat):
    chat.send("/nonsense with much typing")
    expect(chat.root.get_by_role("alert")).to_contain_text("There is no command /nonsense")
    expect(chat.input).to_have_value("/nonsense with much typing")


def test_at_completes_variables_and_files(lab, chat, folder):
    (folder / "raw data").mkdir()
    (folder / "raw data" / "sales 2026.csv").touch()
    lab.open_notebook(folder / "a.ipynb", "revenue = 3")
    lab.command("notebook:run-cell")
    chat.input.press_sequentially("Plot @rev")
    expect(chat.root.get_by_role("option").first).to_contain_text("revenue")
    chat.input.press("Enter")
    chat.input.press_sequentially("from @raw")
    chat.root.get_by_role("option", name="raw data/").click()
    chat.root.get_by_role("option", name="sales 2026.csv").click()
    expect(chat.input).to_have_value('Plot @revenue from @"raw data/sales 2026.csv" ')


def test_at_completes_a_cell_and_the_model_gets_its_source(lab, chat, model, folder):
    model.script("It adds")
    lab.open_notebook(folder / "a.ipynb", "first = 1", "second = 2\nneedle = second + 1", kernel=False)
    chat.input.press_sequentially("Explain @cell:")
    chat.root.get_by_role("option", name="second = 2").click()
    expect(chat.input).to_have_value(re.compile(r"^Explain @cell:\S+ $"))
    chat.ask(chat.input.input_value())
    assert "needle = second + 1" in model.requests[0]["messages"][-1]["content"]


def test_the_pickers_set_the_model_scope_and_tools(chat, model):
    model.script("One", "Two")
    chat.picker("Model").click()
    chat.page.keyboard.type("mock/org/big:7b\n")
    chat.picker("Scope").press("Enter")
    expect(chat.root.get_by_role("menuitemradio", name="coding")).to_be_focused()
    for key in ("ArrowUp", "ArrowUp", "Enter"):
        chat.page.keyboard.press(key)
    expect(chat.picker("Scope")).to_have_text("research")
    chat.ask("First")
    chat.picker("Tools").click()
    chat.root.get_by_role("menuitemcheckbox", name=re.compile("^grep")).click()
    chat.page.keyboard.press("Escape")
    expect(chat.picker("Tools")).to_be_focused()
    chat.ask("Second")

    first, second = ({tool["function"]["name"] for tool in request["tools"]} for request in model.requests)
    assert model.requests[0]["model"] == "org/big:7b"
    assert "write_file" not in first
    assert first - second == {"grep"}


def test_tokens_cost_and_context_are_shown(chat, server, model):
    entry = {"name": "openai", "api": "openai-chat", "base_url": model.url, "api_key": "a-key-for-the-test"}
    entry["models"] = [{"id": "gpt-4o", "context_window": 100_000}]
    server.configure(None, model="openai/gpt-4o", providers=[entry])
    model.script(Reply("Hi", usage=(24_000, 1_000)))
    chat.ask("Hello")
    expect(chat.root.locator(".agent-meters")).to_have_text(re.compile(r"25k tokens · \$0\.\d+25% context"))
    expect(chat.picker("Model")).to_have_text("gpt-4o")


def test_what_the_model_saw_is_the_exact_request_of_each_round(chat, model):
    model.script(Reply(calls=[("list_directory", {"path": "."})]), "Done")
    chat.ask("A needle")
    chat.button("What the model saw").click()
    expect(chat.root.locator(".agent-sent")).to_contain_text(re.compile("Round 1 of 2.*user: .*needle", re.S))
    chat.button("Next round").click()
    expect(chat.root).to_contain_text("Round 2 of 2")
    chat.button("Raw").click()
    shown = chat.root.locator(".agent-sent pre")
    expect(shown).to_have_text(model.bodies[1].decode())
    assert json.loads(shown.text_content()) == model.requests[1]
    chat.page.keyboard.press("Escape")
    expect(chat.input).to_be_focused()
