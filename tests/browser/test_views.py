"""The screens under More, and sub-agents' cards, on the stand-alone page."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.browser.driver import Chat
from tests.browser.test_calls import card
from tests.jupyter_server import TOKEN
from tests.model_server import Reply


@pytest.fixture
def session(server, folder):
    return server.api("POST", "sessions", {"workspace": str(folder)})["id"]


@pytest.fixture
def say(server, model, session):
    def say(message, *replies):
        model.script(*replies)
        return server.api("POST", f"sessions/{session}/chat", {"message": message})

    return say


@pytest.fixture
def visit(context, server, session):
    def visit(id=session):
        page = context.new_page()
        page.set_viewport_size({"width": 250, "height": 600})
        page.goto(f"{server.url}agent/?token={TOKEN}#{id}")
        return Chat(page)

    return visit


def test_pages_are_searched_followed_edited_consolidated_and_deleted(visit, say, model):
    say("/remember Sales: Priced in <b>euros</b>, see [[Rates]]")
    say("/remember Rates: Fixed in May")
    chat = visit()
    chat.show("Memory")
    expect(chat.items("Pages")).to_have_count(2)
    chat.root.get_by_label("Search memory").fill("euros")
    expect(chat.items("Pages")).to_have_count(1)
    chat.items("Pages").click()
    expect(chat.items("Facts")).to_contain_text("<b>euros</b>")
    chat.items("Facts").get_by_role("button", name="Rates").click()
    chat.button("Edit the page").click()
    chat.root.get_by_label("Title").fill("Sales")
    chat.root.get_by_label("Fact 1").fill("")
    chat.root.get_by_label("A new fact").fill("Fixed in June")
    chat.button("Save").click()
    expect(chat.root.get_by_role("alert")).to_contain_text("Another page is named Sales")
    chat.root.get_by_label("Title").fill("Rates")
    chat.button("Save").click()
    expect(chat.items("Facts")).to_have_text([re.compile("Fixed in June")])

    chat.page.keyboard.press("Escape")
    chat.page.keyboard.press("Escape")
    model.script("{}")
    chat.button("Consolidate").click()
    expect(chat.root.get_by_role("status")).to_contain_text("Merged 0 pages and retired 0 facts")
    chat.button("Graph").click()
    sizes = [float(chat.button(title).get_attribute("r")[:-1]) for title in ("Rates", "Sales")]
    assert sizes[0] > sizes[1]
    for key in ("Tab", "Tab", "ArrowRight", "Enter"):
        chat.page.keyboard.press(key)
    expect(chat.items("Facts")).to_contain_text("euros")
    chat.button("Delete the page").click()
    chat.button("Delete").click()
    expect(chat.root.locator("circle")).to_have_count(1)


def test_what_was_recalled_stays_shown_and_a_hit_leads_to_its_turn(visit, say):
    say("/remember Units: Weights are in grams")
    for number in range(35):
        say("About pelicans" if number == 1 else f"Question {number}", f"Answer {number}")
    chat = visit()
    chat.show("Memory")
    chat.button("Messages").click()
    chat.root.get_by_label("Search memory").fill("pelican")
    chat.items("Messages").get_by_text("About pelicans").click()
    expect(chat.root.locator(".agent-retold")).to_contain_text("Answer 1")
    chat.button("Open the conversation").click()
    expect(chat.log.get_by_text("About pelicans")).to_be_in_viewport()
    expect(chat.log.get_by_text("Question 34")).to_have_count(0)
    chat.log.evaluate("log => log.scrollTop = 0")
    expect(chat.turns.first).to_contain_text("Recalled from the wiki: Units.")
    chat.log.evaluate("log => log.scrollTop = log.scrollHeight")
    expect(chat.log.get_by_text("Question 20")).to_be_attached()
    chat.button("Go to the latest").click()
    expect(chat.log.get_by_text("Question 34")).to_be_in_viewport()
    expect(chat.turns).to_have_count(10)


def test_a_fact_leads_to_its_source_and_a_stored_compact_is_a_command(visit, say):
    say("Prices are in euros", "Noted")
    say("Go on", "Going")
    say("/compact", "# Summary\nWent on.\n## fact: Prices\n- In euros. (turn 1)")
    chat = visit()
    expect(chat.last).to_contain_text("/compact")
    expect(chat.last.get_by_role("button")).to_have_count(0)
    chat.show("Memory")
    chat.items("Pages").click()
    chat.button("Source").click()
    expect(chat.root.locator(".agent-retold")).to_contain_text("Noted")


def test_a_projects_templates_complete_and_its_skills_are_trusted(visit, folder):
    for name, text in {
        "skills/tidy/SKILL.md": "---\nname: tidy\ndescription: Clean exports\n---\nFind the header.",
        "prompts/weekly.md": "Write the report.",
    }.items():
        (folder / ".agent" / name).parent.mkdir(parents=True)
        (folder / ".agent" / name).write_text(text)
    chat = visit()
    chat.input.fill("/wee")
    expect(chat.root.get_by_role("option")).to_contain_text("weekly")
    chat.show("Skills")
    expect(chat.items("Skills")).to_contain_text("untrusted")
    chat.button("Trust").click()
    expect(chat.items("Skills")).to_contain_text("50% confidence")
    chat.button("Archive tidy").click()
    expect(chat.items("Skills")).to_contain_text("archived")


def test_proposed_skills_are_accepted_or_rejected(visit, server, session, folder):
    file = next(server.home.rglob("journal")).with_name("proposed-skills.json")
    same = {"description": "Useful", "body": "Step one", "workspace": str(folder), "session_id": session}
    file.write_text(json.dumps([{"name": name, **same} for name in ("good", "bad")]))
    chat = visit()
    chat.show("Skills")
    expect(chat.items("Skills").first).to_contain_text("Step one")
    chat.button("Reject bad").click()
    expect(chat.items("Skills")).to_have_count(1)
    chat.button("Accept good").click()
    expect(chat.items("Skills")).to_have_text([re.compile("good.*active")])
    next(server.config_dir.rglob("good/SKILL.md")).unlink()


def test_usage_is_charted_and_tabled(visit, say, server, session):
    say("Hello", "Hi")
    [row] = server.api("GET", f"usage?session={session}")["by_day"]
    tokens = str(row["usage"]["input_tokens"] + row["usage"]["output_tokens"])
    chat = visit()
    chat.show("Usage")
    chat.button("This session").click()
    expect(chat.root.get_by_role("table", name="By model").get_by_role("cell").first).to_have_text(tokens)
    expect(chat.root.get_by_role("img", name="Tokens by day").locator("[style]")).to_have_count(1)
    chat.root.get_by_text("Day by day").click()
    expect(chat.root.get_by_role("table", name="By day")).to_contain_text(row["day"])


def test_branches_are_forked_switched_merged_and_copied(visit, say, model, session):
    say("Load", "Loaded")
    say("Plot", "Plotted")
    chat = visit()
    chat.turns.first.get_by_role("button", name="Fork from here").click()
    chat.button("In this session").click()
    expect(chat.turns).to_have_count(1)
    model.script("Fitted", "# Summary\nA line was fitted.")
    chat.ask("Fit")
    chat.show("Branches")
    chat.items("Branches").get_by_text("1. Plot").click()
    expect(chat.last).to_contain_text("Plotted")
    chat.show("Branches")
    chat.button("Merge branch 2 into the current one").click()
    expect(chat.last).to_contain_text("A line was fitted.")
    chat.turns.nth(1).get_by_role("button", name="Fork from here").click()
    chat.button("In a new session").click()
    expect(chat.root.get_by_role("heading", level=2)).to_have_text("Load (fork)")
    expect(chat.turns).to_have_count(2)
    assert session not in chat.page.url


def test_a_session_is_exported_and_imported(visit, say, server, session):
    say("Load", "Loaded")
    chat = visit()

    def import_file(data):
        with chat.page.expect_file_chooser() as chooser:
            chat.root.get_by_role("button", name="Import a file").click()
        chooser.value.set_files({"name": "a.jsonl", "mimeType": "", "buffer": data})

    chat.show("Export, import")
    with chat.page.expect_download() as download:
        chat.root.get_by_role("button", name="The whole session").click()
    exported = download.value.path().read_bytes()
    import_file(b"nonsense")
    expect(chat.root.get_by_role("alert")).to_contain_text(re.compile("line 1", re.I))
    import_file(exported)
    expect(chat.root.get_by_role("alert")).to_contain_text("here already")
    chat.button("New conversation").click()
    server.api("DELETE", f"sessions/{session}")
    chat.show("Export, import")
    import_file(exported)
    expect(chat.last).to_contain_text("Loaded")


def test_a_childs_activity_nests_under_its_card_live_and_once_stored(visit, server, model, session, folder):
    server.api("PATCH", f"sessions/{session}", {"tools": ["delegate", "execute_command"]})
    model.script(
        Reply(calls=[("delegate", {"task": "Pass it on", "name": "lead"})]),
        Reply(calls=[("delegate", {"task": "Count the rows", "name": "counter"})]),
        Reply(calls=[("execute_command", {"command": "echo 7"})]),
        *("Seven rows", "It says seven", "Done"),
    )
    chat = visit()
    chat.send("Count")
    expect(chat.approval).to_contain_text("Sub-agent counter")
    nested = card(chat, "delegate").get_by_role("group", name="Tool delegate")
    expect(nested.get_by_role("group", name="Tool execute_command")).to_be_visible()
    chat.allow()
    expect(chat.finished()).to_contain_text("Done")
    expect(nested).to_contain_text("Seven rows")
    chat.page.reload()
    chat.root.get_by_text("Sub-agent lead").click()
    chat.root.get_by_text("Sub-agent counter").click()
    expect(nested).to_contain_text(re.compile("echo 7.*Seven rows"))

    other = server.api("POST", "sessions", {"workspace": str(folder)})["id"]
    chat = visit(other)
    chat.show("Memory")
    chat.button("Messages").click()
    chat.items("Messages").get_by_text("Done", exact=True).click()
    chat.root.get_by_text("Sub-agent lead").click()
    expect(chat.root.locator(".agent-child").first).to_contain_text("It says seven")


def test_mcp_servers_are_added_reconnected_and_removed_and_the_tool_picker_follows(visit):
    chat = visit()
    before = chat.picker("Tools").inner_text()
    chat.show("MCP servers")
    chat.button("Add a server").click()
    chat.page.keyboard.type("time")
    chat.root.get_by_label("Program").fill("mcp-server-time")
    chat.page.keyboard.press("Enter")
    # Until then its row grows, and moves the buttons below it.
    expect(chat.items("MCP servers").get_by_role("status")).to_have_text("connected")
    chat.button("Add a server").click()
    chat.button("JSON").click()
    for text, problem in (("{", "not JSON"), ("{}", "needs the key")):
        chat.root.get_by_label("Servers as JSON").fill(text)
        chat.button("Add").click()
        expect(chat.root.get_by_role("alert")).to_contain_text(problem)
    chat.root.get_by_label("Servers as JSON").fill('{"mcpServers": {"lost": {"command": "no-such-program"}}}')
    chat.button("Add").click()
    expect(chat.items("MCP servers").get_by_role("status")).to_have_text(["connected", "failed"])
    with chat.page.expect_response("**/lost/reconnect"):
        chat.button("Reconnect lost").click()
    expect(chat.items("MCP servers").last).to_contain_text("no-such-program")
    chat.root.get_by_text("3 tools").click()
    expect(chat.items("MCP servers").first).to_contain_text("mcp__time__get_current_time")
    expect(chat.picker("Tools")).to_have_text(str(int(before) + 3))
    for name in ("lost", "time"):
        chat.button(f"Remove {name}").click()
        chat.button("Remove").click()
    expect(chat.items("MCP servers")).to_have_count(0)
    expect(chat.picker("Tools")).to_have_text(before)
