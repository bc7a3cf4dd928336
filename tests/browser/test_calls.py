"""Tool calls and approvals in the panel."""

import re

from playwright.sync_api import expect

from tests.model_server import Reply

PLOT = """import os, time
import matplotlib.pyplot as plt
print("epoch", 1, flush=True)
while not os.path.exists("go"):
    time.sleep(0.02)
plt.plot(values)
print("trained")"""


def card(chat, name):
    return chat.root.get_by_role("group", name=f"Tool {name}")


def test_approved_code_runs_in_the_notebooks_kernel_with_progress_result_and_figure(lab, chat, model, folder):
    lab.open_notebook(folder / "a.ipynb", "values = [1, 3, 2]")
    lab.command("notebook:run-cell")
    model.script(Reply(calls=[("run_code", {"code": PLOT})]), "There")
    chat.send("Plot")
    expect(chat.approval.locator("pre")).to_have_text(PLOT)
    expect(chat.root.locator("[aria-live=polite]")).to_have_text("Approval needed for run_code.")
    expect(chat.input).to_be_focused()
    chat.allow()

    call = card(chat, "run_code")
    expect(call).to_contain_text("epoch 1")
    expect(call.get_by_role("img", name="running")).to_be_visible()
    (folder / "go").touch()
    expect(call.get_by_alt_text("A figure from run_code")).to_be_visible()
    expect(call.locator("summary")).to_contain_text(re.compile(r"\d m?s"))
    call.locator("summary").click()
    expect(call.locator("pre")).to_contain_text(["plt.plot(values)", "epoch 1\ntrained"])
    expect(chat.finished()).to_contain_text("There")


def test_an_approval_shows_the_diff_and_a_refusal_carries_its_reason(lab, chat, model, folder):
    (folder / "conftest.py").write_text("old = 1\n")
    lab.open_notebook(folder / "a.ipynb", kernel=False)
    write = ("write_file", {"path": "conftest.py", "content": "new = 2\n"})
    model.script(Reply(calls=[("read_file", {"path": "conftest.py"})]), Reply(calls=[write]), "As you wish")
    chat.send("Change it")
    expect(chat.approval.locator(".agent-removed")).to_have_text("-old = 1")
    expect(chat.approval.locator(".agent-added")).to_have_text("+new = 2")
    chat.approval.get_by_role("textbox").fill("Leave the tests alone")
    chat.page.keyboard.press("Enter")
    chat.finished()
    expect(card(chat, "write_file").get_by_role("img", name="failed")).to_be_visible()
    expect(chat.approval).to_have_count(0)
    assert "Leave the tests alone" in model.requests[-1]["messages"][-1]["content"]
    assert (folder / "conftest.py").read_text() == "old = 1\n"


def test_allowing_for_the_session_asks_once(chat, model):
    model.script(*(Reply(calls=[("execute_command", {"command": f"echo {n}"})]) for n in (1, 2)), "Both ran")
    chat.send("Run two")
    chat.button("Allow for this session").press("Enter")
    expect(chat.finished().get_by_role("img", name="done")).to_have_count(2)
    expect(chat.input).to_be_focused()


def test_a_question_is_answered_by_a_button_or_in_words(chat, model):
    question = Reply(calls=[("ask_user", {"question": "Which **year**?", "options": ["2025", "2026"]})])
    model.script(question, question, "Noted")
    chat.picker("Tools").click()
    chat.root.get_by_role("menuitemcheckbox", name=re.compile("^ask_user")).click()
    chat.send("Report")
    chat.button("2026").click()
    expect(chat.last.get_by_role("img", name="done")).to_have_count(1)
    expect(chat.last).to_contain_text("You answered: 2026")
    chat.root.get_by_label("Your answer").fill("All of them")
    chat.button("Answer").click()
    chat.finished()
    assert "2026" in model.requests[1]["messages"][-1]["content"]
    assert "All of them" in model.requests[2]["messages"][-1]["content"]


def test_a_to_do_list_shows_without_unfolding(chat, model):
    steps = [{"text": "Load", "status": "done"}, {"text": "Plot", "status": "doing"}]
    model.script(Reply(calls=[("todo", {"steps": steps})]), "Working")
    chat.picker("Tools").click()
    chat.root.get_by_role("menuitemcheckbox", name=re.compile("^todo")).click()
    expect(chat.ask("Plan").get_by_role("listitem")).to_have_text(["Load", "Plot"])


def test_one_click_carries_a_plan_out(chat, model):
    write = ("write_file", {"path": "done.txt", "content": "x"})
    model.script("1. Write it", Reply(calls=[("todo", {"steps": [{"text": "Write it"}]}), write]), "Done")
    chat.ask("/scope plan")
    expect(chat.picker("Scope")).to_have_text("plan")
    expect(chat.button("Carry out the plan")).to_have_count(0)
    chat.ask("Plan a file")
    chat.button("Carry out the plan").click()
    expect(chat.button("Download done.txt")).to_be_visible()
    expect(card(chat, "todo").get_by_role("listitem")).to_have_text("Write it")
    expect(chat.picker("Scope")).to_have_text("coding")
    expect(chat.button("Carry out the plan")).to_have_count(0)


def test_verify_reports_the_failing_cell_once_and_as_plain_text(lab, chat, model, folder):
    lab.open_notebook(folder / "a.ipynb", "# *half*\n1 / 0", kernel=False)
    chat.send("/verify")
    chat.allow()
    expect(chat.finished().get_by_text("a.ipynb fails at code cell 1 of 1")).to_have_count(1)
    expect(chat.last.locator("pre")).to_contain_text(re.compile(r"^# \*half\*.*ZeroDivisionError", re.S))
    expect(chat.button("What the model saw")).to_have_count(0)
    assert not model.requests


def test_undo_is_offered_once_for_a_turn_that_wrote_a_file(lab, chat, model, folder):
    lab.open_notebook(folder / "a.ipynb", kernel=False)
    model.script("Hello", Reply(calls=[("write_file", {"path": "notes.txt", "content": "x"})]), "Written")
    chat.ask("Hi")
    expect(chat.button("Undo this turn")).to_have_count(0)
    chat.ask("Write notes to undo")
    assert (folder / "notes.txt").exists()
    chat.button("Undo this turn").click()
    expect(chat.last).to_contain_text("Undid the turn")
    assert not (folder / "notes.txt").exists()
    chat.ask("/usage")
    expect(chat.turns).to_contain_text(["Hello", "Written", "Undid the turn", "This session"])
    expect(chat.turns).to_have_count(4)
    expect(chat.button("Undo this turn")).to_have_count(0)
