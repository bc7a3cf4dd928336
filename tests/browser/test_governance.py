"""Workspaces, lasting approvals, the audit and privacy mode."""

import re

import nbformat
from playwright.sync_api import expect

from tests.browser.test_assist import button, with_outputs
from tests.browser.test_calls import card
from tests.model_server import Reply


def command(line):
    return Reply(calls=[("execute_command", {"command": line})])


def test_a_workspace_is_added_picked_limited_left_and_removed(lab, chat, model, folder):
    (folder / "sales").mkdir()
    (folder / "sales" / "kept.txt").touch()
    lab.open_notebook(folder / "a.ipynb", kernel=False)
    expect(chat.workplace).to_have_text(folder.name)
    chat.workplace.click()
    chat.button("Add a workspace").click()
    chat.page.keyboard.type("nowhere\n")
    expect(chat.root.get_by_role("alert")).to_contain_text("nowhere is not a directory")
    chat.root.get_by_label("Directory on the server").fill(f"{folder.name}/sales")
    chat.root.get_by_label("Name", exact=True).fill("Sales/EU")
    chat.root.get_by_label("Allow only some tools").check()
    chat.root.get_by_label("list_directory").check()
    chat.button("Add").click()
    choice = chat.root.get_by_role("button", name=re.compile("^Sales"))
    choice.click()
    expect(chat.workplace).to_have_text("Sales/EU")
    chat.picker("Tools").click()
    ruled_out = chat.root.get_by_role("menuitemcheckbox", name="write_file Not allowed in this workspace")
    expect(ruled_out).to_be_disabled()

    model.script(*[Reply(calls=[("list_directory", {"path": "."})]), "Listed"] * 2)
    chat.ask("List")
    assert [tool["function"]["name"] for tool in model.requests[0]["tools"]] == ["list_directory"]
    assert "kept.txt" in model.requests[1]["messages"][-1]["content"]
    chat.workplace.click()
    chat.root.get_by_role("button", name="The notebook's directory").click()
    expect(chat.workplace).to_have_text(folder.name)
    chat.ask("List again")
    assert "a.ipynb" in model.requests[3]["messages"][-1]["content"]

    chat.workplace.click()
    chat.button("Set the tools of Sales/EU").click()
    chat.root.get_by_label("grep").check()
    chat.button("Save").click()
    choice.filter(has_text="Only list_directory, grep").click()
    expect(chat.picker("Tools")).to_have_text("2")
    chat.workplace.click()
    chat.button("Remove Sales/EU from the list").click()
    expect(chat.root).to_contain_text("No file is deleted.")
    chat.button("Remove").click()
    expect(chat.root.get_by_role("list", name="Workspaces").get_by_role("listitem")).to_have_count(1)
    chat.page.keyboard.press("Escape")
    expect(chat.workplace).to_have_text(folder.name)
    assert (folder / "sales" / "kept.txt").exists()


def test_a_lasting_approval_holds_until_revoked_and_a_destructive_call_is_marked(lab, chat, model, folder):
    lab.open_notebook(folder / "a.ipynb", kernel=False)
    model.script(command("echo a"), command("echo a"), command("rm -rf old"), "Left", command("echo a"), "No")
    chat.send("Tidy")
    expect(chat.approval).to_contain_text(re.compile("It is (not )?sandboxed"))
    expect(chat.approval).to_have_attribute("data-dangerous", "false")
    chat.button("Always in this workspace").click()
    expect(chat.approval).to_contain_text(re.compile("Destructive: .*rm -rf old"))
    expect(chat.approval).to_have_attribute("data-dangerous", "true")
    expect(chat.approval.get_by_role("button")).to_have_text(["Allow", "Decline"])
    chat.button("Decline").click()
    expect(chat.finished().locator(".agent-call-error")).to_have_text("Declined")

    chat.show("Permissions")
    audit = chat.root.get_by_role("list", name="Audit").get_by_role("listitem")
    expect(audit).to_contain_text(["declined", "lasting grant", "user (always)"])
    chat.button("Revoke execute_command echo a").click()
    expect(chat.root.get_by_role("list", name="Always allowed").get_by_role("listitem")).to_have_count(0)
    chat.page.keyboard.press("Escape")
    chat.send("Once more")
    chat.button("Decline").click()
    chat.finished()


def test_in_privacy_mode_the_user_sees_what_the_model_does_not(lab, chat, model, folder):
    error = nbformat.v4.new_output("error", ename="KeyError", evalue="Grace", traceback=["KeyError: Grace"])
    with_outputs(folder / "a.ipynb", "pay[name]", error)
    notebook = lab.open_notebook(folder / "a.ipynb")
    code = "from PIL import Image\nprint('A' + 'da')\nImage.new('RGB', (9, 9))"
    model.script("Hello", Reply(calls=[("run_code", {"code": code})]), "Ran", "Mended")
    chat.ask("Before")
    switch = chat.root.get_by_role("switch", name="Private")
    switch.click()
    chat.send("Run")
    expect(chat.approval).to_be_visible()
    expect(switch).to_be_disabled()
    chat.allow()
    expect(chat.finished().locator(".agent-notice")).to_contain_text("doesn't see the turns from before")

    call = card(chat, "run_code")
    expect(call.get_by_alt_text("A figure from run_code")).to_be_visible()
    call.locator("summary").click()
    expect(call.locator("pre").last).to_contain_text("Ada")
    call.get_by_text("What the model got").click()
    expect(call.locator("pre").last).to_have_text(model.requests[2]["messages"][-1]["content"])
    button(notebook, "Fix").click()
    expect(chat.last).to_contain_text("Mended")
    assert "pay[name]" in model.requests[-1]["messages"][-1]["content"]
    assert not re.search(b"Ada|Grace|data:image", b"".join(model.bodies[1:]))
    expect(switch).to_be_checked()


def test_privacy_that_the_settings_impose_is_locked(chat, server, model):
    server.configure(model.url, privacy=True)
    chat.button("New conversation").click()
    switch = chat.root.get_by_role("switch", name="Always private")
    expect(switch).to_be_checked()
    expect(switch).to_be_disabled()
    expect(switch).to_have_attribute("title", re.compile("The setting `privacy`"))
