"""An outside agent works in a notebook that is open in a real tab."""

from playwright.sync_api import expect

from tests.browser.test_notebook import known
from tests.mcp_clients import findings, typescript
from tests.notebook_talk import READ, edit, replace, sources, write


def test_an_outside_client_edits_and_runs_a_cell_of_the_active_notebook(lab, server, folder):
    file, other = write(folder / "work.ipynb", "x = 1"), write(folder / "other.ipynb", "y = 1")
    lab.open_notebook(file, kernel=True)
    lab.open_notebook(other, kernel=False)
    known(server, other)
    notebook = lab.open_notebook(file)
    calls = READ, edit(replace("a", "x = 6 * 7; print(x)"), run=True), ("inspect", {"name": "x"})
    with typescript(server, "auto", folder.name, *calls, elicit=False) as client:
        try:
            approval = lab.page.get_by_role("group", name="Approval")
            expect(approval).to_contain_text("typescript (over MCP) calls edit_cells")
            expect(approval).to_contain_text("6 * 7")
            assert lab.sources() == ["x = 1"]
            approval.get_by_role("button", name="Allow", exact=True).click()
            expect(notebook.locator(".jp-OutputArea-output")).to_have_text("42")
            results = findings(client)["results"]
        finally:
            client.kill()
    expect(approval).to_have_count(0)
    assert "42" in results[1] and "42" in results[2]
    assert lab.sources() == ["x = 6 * 7; print(x)"] and sources(other) == ["y = 1"]
    notebook.get_by_role("button", name="Revert", exact=True).click()
    expect(notebook.locator(".cm-content").first).to_have_text("x = 1")
    chat = lab.show_chat()
    chat.open_session("MCP: typescript")
    expect(chat.turns).to_have_count(3)


def test_the_user_is_asked_with_no_notebook_open(lab, server, folder):
    call = "execute_command", {"command": "touch made"}
    with typescript(server, "legacy", folder.name, call, elicit=False) as client:
        try:
            approval = lab.page.get_by_role("group", name="Approval")
            approval.get_by_role("textbox").fill("not now")
            approval.get_by_role("button", name="Decline").click()
            assert "not now" in findings(client)["results"][0]
        finally:
            client.kill()
    assert not (folder / "made").exists()
