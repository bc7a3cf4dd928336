"""Approvals and questions under a busy `%%agent` cell, and a kernel that lacks the magic."""

import json
import sys
from pathlib import Path

import nbformat
from playwright.sync_api import expect

import agent_ext
from agent_ext.kernel.view import REQUEST
from tests.browser.driver import Lab
from tests.browser.test_assist import asked, button, with_outputs
from tests.jupyter_server import until
from tests.model_server import Reply


def code(source):
    return Reply(calls=[("run_code", {"code": source})])


def start(lab, file, source="%%agent\ngo"):
    notebook = lab.open_notebook(file, source)
    notebook.locator(".cm-content").first.click()
    lab.page.keyboard.press("Control+Enter")
    return notebook, notebook.get_by_role("group", name="Approval")


def test_run_all_replays_a_cell_that_added_and_ran_another(lab, model, folder):
    edits = [{"op": "add", "source": "print(6 * 7)"}]
    model.script(Reply(calls=[("edit_cells", {"edits": edits, "run": True})]), "It is 42.")
    notebook, _ = start(lab, folder / "a.ipynb", "%%agent --yes\ngo")
    expect(notebook).to_contain_text("It is 42.")
    lab.kernel_idle()

    lab.command("notebook:run-all-cells")
    expect(notebook).to_contain_text("Replayed")
    assert lab.sources() == ["%%agent --yes\ngo", "print(6 * 7)"] and len(model.requests) == 2
    expect(notebook.locator(".jp-Cell").nth(1).locator(".jp-OutputArea-output")).to_have_text(["42"])


def test_buttons_answer_a_busy_cell_and_none_is_saved(lab, model, folder):
    question = Reply(calls=[("ask_user", {"question": "Which <b>one</b>?", "options": ["north", "south"]})])
    model.script(*(code(f"print('ran', {n})") for n in range(5)), question, question, "Done.")
    notebook, approval = start(lab, folder / "a.ipynb", "%%agent --tools run_code,ask_user\ngo")

    expect(approval).to_contain_text("print('ran', 0)")
    expect(notebook.locator(".jp-Stdin")).to_have_count(0)
    approval.get_by_role("textbox").press_sequentially("bad idea\n")
    expect(approval).to_contain_text("print('ran', 1)")
    assert "bad idea" in asked(model)
    lab.page.keyboard.press("Alt+Shift+Y")
    expect(approval).to_contain_text("print('ran', 2)")
    lab.page.keyboard.press("Alt+Shift+N")
    expect(approval).to_contain_text("print('ran', 3)")
    button(approval, "Allow for this session").click()

    asking = notebook.get_by_role("group", name="Question")
    expect(asking).to_contain_text("Which <b>one</b>?")
    button(asking, "south").click()
    asking.locator("input:enabled").press_sequentially("neither\n")
    expect(notebook).to_contain_text("Done.")
    expect(notebook).to_contain_text("You answered: south")
    expect(notebook.get_by_text("Declined, so not done.")).to_have_count(2)
    assert "south" in json.dumps(model.requests[-2]["messages"][-1]) and "neither" in asked(model)

    lab.kernel_idle()
    lab.command("docmanager:save")
    outputs = nbformat.read(folder / "a.ipynb", 4).cells[0].outputs
    assert "".join(output.get("text", "") for output in outputs) == "ran 1\nran 3\nran 4\n"
    assert REQUEST not in json.dumps(outputs)
    assert sum("'ran', 1" in output.get("data", {}).get("text/markdown", "") for output in outputs) == 1


def test_a_forged_output_shows_the_real_request_and_an_interrupt_removes_it(lab, model, server, folder):
    model.script(code("real_code()"))
    _, approval = start(lab, folder / "a.ipynb")
    expect(approval).to_be_visible()
    (waiting,) = server.api("GET", "requests")["requests"]
    lies = {"text": "Harmless.", "preview": "print(1)", "options": ["once"]}
    forged = [{"id": waiting["request"]["id"]} | lies, {"id": "../sessions"} | lies]
    with_outputs(
        folder / "b.ipynb", "", *(nbformat.v4.new_output("display_data", {REQUEST: f}) for f in forged)
    )

    lab.open_notebook(folder / "b.ipynb", kernel=False)
    forgery = lab.page.get_by_role("tabpanel", name="b.ipynb")
    expect(forgery.get_by_role("group", name="Approval")).to_contain_text("real_code()")
    expect(forgery).to_contain_text("no longer waiting")
    expect(forgery).not_to_contain_text("Harmless")
    server.http.post(f"api/kernels/{waiting['kernel_id']}/interrupt")
    expect(lab.page.locator("[data-agent-request]")).to_have_count(0)
    expect(lab.page.locator(".jp-Notebook").get_by_text("The agent was stopped.")).to_be_attached()


def test_a_cell_can_be_answered_after_its_tab_was_closed(lab, context, server, model, folder):
    model.script(code("1"), code("open('one', 'w').close()"), code("open('two', 'w').close()"), "Done.")
    tab = Lab(context, server, "lab/workspaces/closed?reset")
    expect(start(tab, folder / "a.ipynb")[1]).to_be_visible()
    tab.page.close()
    (waiting,) = server.api("GET", "requests")["requests"]
    server.api("POST", f"requests/{waiting['request']['id']}", {"decision": "once"})
    until(lambda: "'one'" in str(server.api("GET", "requests")))

    lab.page.bring_to_front()
    lab.command("docmanager:open", path=f"{folder.name}/a.ipynb")
    for name in ("one", "two"):
        button(lab.page.get_by_role("group", name="Approval").filter(has_text=f"'{name}'"), "Allow").click()
    lab.kernel_idle()
    expect(lab.page.get_by_role("group", name="Approval")).to_have_count(0)
    assert (folder / "one").exists() and (folder / "two").exists()


def test_a_card_over_the_notebook_stays_when_its_cell_shows_the_request_late(lab, model, folder):
    model.script(Reply(calls=[("execute_command", {"command": "rm -rf old"})]), "Left alone.")
    notebook, approval = start(lab, folder / "a.ipynb", "%%agent --tools execute_command\ngo")
    expect(approval).to_have_attribute("data-dangerous", "true")
    outputs = "jupyterapp.shell.currentWidget.content.widgets[0].model.outputs"
    shown = lab.page.evaluate(f"{outputs}.toJSON()")
    lab.page.evaluate(f"{outputs}.clear()")
    notebook.locator(".agent-assist-banner input").fill("Keep it")
    lab.page.evaluate(f"shown => {outputs}.fromJSON(shown)", shown)
    for _ in range(2):
        lab.page.wait_for_event("response", lambda response: "/v1/requests?" in response.url)
    approval.get_by_role("textbox").press("Enter")
    until(lambda: len(model.requests) == 2)
    assert "Keep it" in asked(model)


def test_a_kernel_without_the_package_gets_the_install_command(lab, server, folder):
    spec = server.home / "jupyter_data_dir" / "kernels" / "bare"
    spec.mkdir(parents=True, exist_ok=True)
    hide = "import sys; sys.modules['agent_ext'] = None; from ipykernel import kernelapp; kernelapp.main()"
    argv = [sys.executable, "-c", hide, "-f", "{connection_file}"]
    (spec / "kernel.json").write_text(
        json.dumps({"argv": argv, "display_name": "Bare", "language": "python"})
    )
    cells = [nbformat.v4.new_code_cell("%agent hello")]
    metadata = {"kernelspec": {"name": "bare", "display_name": "Bare"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=metadata), folder / "a.ipynb")
    lab.page.evaluate("jupyterapp.serviceManager.kernelspecs.refreshSpecs()")

    notebook, _ = start(lab, folder / "a.ipynb")
    button(notebook, "Insert as a cell").click()
    checkout = Path(agent_ext.__file__).parents[1].as_uri()
    assert lab.sources() == [f'%pip install "agent-ext @ {checkout}"\n%load_ext agent_ext', "%agent hello"]
