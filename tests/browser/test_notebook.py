"""The notebook tools, reviews and undo, on notebooks that are open in a real tab."""

import base64
import json
from contextlib import suppress
from importlib.util import find_spec

import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_output
from playwright.sync_api import expect

from tests.browser.driver import Lab
from tests.jupyter_server import until
from tests.model_server import Reply
from tests.notebook_talk import (
    READ,
    Talk,
    add,
    delete,
    edit,
    held,
    ids,
    move,
    replace,
    run,
    saved,
    sources,
    write,
)

# Where jupyter-collaboration is installed, these tests run with it, and it leaves no edit unsaved.
COLLABORATIVE = find_spec("jupyter_server_ydoc") is not None
SOURCES = ["x = 1", "y = x + 1", "print(y)"]


@pytest.fixture
def file(folder):
    return write(folder / "work.ipynb", *SOURCES)


@pytest.fixture
def talk(server, model, file):
    return Talk(server, model, file)


def known(server, file):
    """Wait until the server has heard that a tab has it open."""

    def claimed():
        with suppress(FileNotFoundError):
            runtime = server.home / "jupyter_runtime_dir"
            return any(str(file) in claims.read_text() for claims in runtime.glob("agent-tabs-*.json"))

    until(claimed)


def show(lab, file, kernel=False):
    lab.open_notebook(file, kernel=kernel)
    known(lab.server, file)
    return lab.page.locator(f"[id='{lab.page.evaluate('jupyterapp.shell.currentWidget.id')}']")


def type_in(panel, index, text):
    panel.locator(".jp-Cell .cm-content").nth(index).click()
    panel.page.keyboard.press("Control+End")
    panel.page.keyboard.type(text)


def card(panel, title):
    return panel.get_by_role("group", name=title)


def press(panel, title, button):
    card(panel, title).get_by_role("button", name=button).click()
    expect(card(panel, title)).to_have_count(0)


def shows(lab, expected):
    until(lambda: lab.sources() == expected)
    expect(lab.page.locator(".jp-Dialog")).to_have_count(0)


def test_write_run_look_and_undo_from_the_panel(lab, chat, model, file):
    panel = show(lab, file, kernel=True)
    plot = "import matplotlib.pyplot as plt\nplt.plot([x, 2]);"
    model.script(
        *(Reply(calls=[call]) for call in (READ, edit(replace("a", "x = 41\nx + 1"), add(plot), run=True))),
        "Done.",
    )
    chat.send("Plot it")
    expect(chat.approval).to_contain_text("plt.plot([x, 2]);")
    assert lab.sources() == SOURCES
    chat.allow()
    chat.finished()
    expect(panel.locator(".jp-OutputArea-output").first).to_have_text("42")
    expect(panel.locator(".jp-OutputArea img")).to_be_visible()
    expect(panel.locator(".jp-InputPrompt").last).to_have_text("[2]:")
    assert [cell.execution_count for cell in saved(file)] == [1, None, None, 2]
    chat.button("Undo this turn").click()
    expect(chat.last).to_contain_text("kernel's variables")
    shows(lab, SOURCES)
    expect(panel.locator(".jp-OutputArea-output, .agent-review")).to_have_count(0)
    assert not any(cell.outputs or cell.execution_count or "agent" in cell.metadata for cell in saved(file))


def test_the_model_knows_the_active_cell_the_selection_and_unsaved_edits(lab, chat, model, file, talk):
    panel = show(lab, file)
    type_in(panel, 1, " + unsaved")
    lab.page.keyboard.press("Control+Shift+ArrowLeft")
    model.script("One.", "Two.")
    chat.ask("What is this?")
    assert "The active cell is b (code):\ny = x + 1 + unsaved\nSelected in it:\nunsaved" in talk.context
    chat.ask("And now?")
    assert "active cell" not in talk.context
    assert "y = x + 1 + unsaved" in talk.do(READ)
    assert COLLABORATIVE or sources(file) == SOURCES


def test_what_the_user_types_after_the_model_read_stays(lab, talk, file, server, model):
    panel = show(lab, file)
    server.configure(model.url, review_edits=True)
    talk.start(READ, edit(add("new"), replace("b", "y = 0")), approve=None)
    request = talk.next("request")
    type_in(panel, 1, "0")
    talk.answer(request)
    assert "Conflict: the user has edited cell b" in talk.finish()["text"]
    shows(lab, ["x = 1", "y = x + 10", "print(y)"])


def test_each_change_is_kept_or_reverted_also_after_a_reload(lab, talk, file):
    printed = new_code_cell("print(y)", execution_count=3, outputs=[new_output("stream", text="one\ntwo\n")])
    write(file, "x = 1", "y = x + 1", printed, new_markdown_cell("# End"))
    show(lab, file)
    talk.do(READ, edit(replace("a", "x = '<img src=x>'"), delete("c"), add("extra"), move("d", "top")))
    lab.reload()
    panel = show(lab, file)
    changed = card(panel, "Changed by mock/m")
    expect(changed.locator("del")).to_have_text("x = 1")
    expect(changed.locator("ins")).to_have_text("x = '<img src=x>'")
    expect(card(panel, "deleted").locator("del")).to_have_text("print(y)")
    press(panel, "deleted", "Revert")
    expect(panel.locator(".jp-OutputArea-output")).to_have_text("one\ntwo\n")
    press(panel, "Moved", "Revert")
    press(panel, "Changed", "Keep")
    lab.command("agent:revert-all")
    expect(panel.locator(".agent-review")).to_have_count(0)
    shows(lab, ["x = '<img src=x>'", "y = x + 1", "print(y)", "# End"])
    assert sources(file) == lab.sources()
    assert talk.reviews() == []


def test_the_run_goes_on_when_the_tab_closes_and_reopening_shows_the_result(lab, context, server, talk, file):
    tab = Lab(context, server, "lab/workspaces/closing?reset")
    panel = show(tab, file, kernel=True)
    talk.start(edit(add(held() + "kept = 42\nprint('ended')"), run=True), edit(add("kept"), run=True))
    expect(panel.locator(".jp-OutputArea-output")).to_have_text("begun\n")
    expect(panel.locator(".jp-InputPrompt").last).to_have_text("[*]:")
    tab.page.close()
    (file.parent / "release").touch()
    assert talk.finish()["text"].endswith("\n42")
    panel = show(lab, file)
    expect(panel.locator(".jp-OutputArea-output")).to_have_text(["begun\nended\n", "42"])
    expect(card(panel, "Added")).to_have_count(2)


@pytest.mark.skipif(COLLABORATIVE, reason="the collaboration server saves by itself")
def test_cells_that_run_together_are_saved_once(lab, server, talk, file):
    show(lab, file, kernel=True)
    talk.do(run("*"))
    assert saved(file)[2].outputs[0].text == "2\n"
    assert server.log.read_text().count(f"Saving file at /{talk.path}") == 1


def test_unsaved_outputs_reach_the_file_when_their_tab_closes(context, server, talk, file):
    write(file, "print('first')", held())
    tab = Lab(context, server, "lab/workspaces/unsaved?reset")
    panel = show(tab, file, kernel=True)
    talk.start(run("*"))
    expect(panel.locator(".jp-OutputArea-output")).to_have_text(["first\n", "begun\n"])
    tab.page.close()
    (file.parent / "release").touch()
    talk.finish()
    assert [cell.outputs[0].text for cell in saved(file)] == ["first\n", "begun\n"]


def test_outputs_that_change_while_a_cell_runs_are_shown_and_saved_as_they_stand(lab, talk, file):
    steps = {
        "print('one')": ["one\n"],
        "print('two')": ["one\ntwo\n"],
        "print('10%', end='')": ["one\ntwo\n10%"],
        "print('\\r20%')": ["one\ntwo\n20%\n"],
        "shown = display(1, display_id=True); print('after')": ["one\ntwo\n20%\n", "1", "after\n"],
        "shown.update(2)": ["one\ntwo\n20%\n", "2", "after\n"],
        "clear_output(); print('anew')": ["anew\n"],
        "print('last')": ["anew\nlast\n"],
    }
    wait = "sys.stdout.flush()\nwhile not os.path.exists('go{}'): time.sleep(0.01)"
    code = "\n".join(f"{step}\n{wait.format(n)}" for n, step in enumerate(steps))
    write(file, f"import os, sys, time\nfrom IPython.display import clear_output\n{code}")
    outputs = show(lab, file, kernel=True).locator(".jp-OutputArea-output")
    talk.start(run("*"))
    for n, texts in enumerate(steps.values()):
        expect(outputs).to_have_text(texts)
        (file.parent / f"go{n}").touch()
    talk.finish()
    until(lambda: [output.text for output in saved(file)[0].outputs] == ["anew\nlast\n"], 10)


def test_outputs_that_a_closed_tab_had_saved_in_part_reach_the_file_whole(context, server, talk, file):
    write(file, held("more") + "print('ended')", held())
    tab = Lab(context, server, "lab/workspaces/partly?reset")
    outputs = show(tab, file, kernel=True).locator(".jp-OutputArea-output")
    talk.start(run("*"))
    expect(outputs).to_have_text(["begun\n"])
    tab.page.evaluate("jupyterapp.shell.currentWidget.context.save()")
    (file.parent / "more").touch()
    expect(outputs).to_have_text(["begun\nended\n", "begun\n"])
    tab.page.close()
    (file.parent / "release").touch()
    talk.finish()
    assert [cell.outputs[0].text for cell in saved(file)] == ["begun\nended\n", "begun\n"]


# Acts once, when the tab is about to answer that it has applied a change.
AT_THE_ANSWER = """act => {
    const send = WebSocket.prototype.send;
    WebSocket.prototype.send = function (text) {
        if (!text.endsWith?.('{"stale":false}')) return send.call(this, text);
        WebSocket.prototype.send = send;
        window.dropped = true;
        if (act === 'close') jupyterapp.shell.currentWidget.dispose();
        if (act === 'close') send.call(this, text.replace('false', 'true'));
        else this.close(4000);
    };
}"""


@pytest.mark.parametrize("act", ["drop", "close"])
def test_losing_the_tab_during_an_edit_loses_and_doubles_nothing(lab, talk, file, act):
    show(lab, file)
    lab.page.evaluate(AT_THE_ANSWER, act)
    talk.do(READ, edit(add("once"), delete("b")), edit(add("then")))
    assert lab.page.evaluate("(() => { const was = window.dropped; delete window.dropped; return was; })()")
    show(lab, file)
    shows(lab, ["x = 1", "print(y)", "once", "then"])
    until(lambda: sources(file) == lab.sources())


def test_with_two_tabs_one_edits_and_the_other_follows(lab, context, server, talk, file):
    other = Lab(context, server, "lab/workspaces/second?reset")
    panels = show(lab, file), show(other, file)
    expected = list(SOURCES)
    for tab, panel in zip((lab, other), panels, strict=True):
        tab.page.bring_to_front()
        type_in(panel, 0, "0")
        expected[0] += "0"
        until(lambda: expected[0] in talk.do(READ))
        talk.do(edit(add(f"cell {len(expected)}")))
        expected.append(f"cell {len(expected)}")
        shows(lab, expected)
        shows(other, expected)
    assert sources(file) == expected


def test_notebook_7_takes_edits_and_shows_them_for_review(context, server, talk, file):
    tab = Lab(context, server, f"notebooks/{talk.path}")
    known(server, file)
    talk.do(READ, edit(replace("a", "x = 2")))
    shows(tab, ["x = 2", *SOURCES[1:]])
    press(tab.page, "Changed", "Revert")
    shows(tab, SOURCES)


def test_the_run_stays_with_its_notebook_through_a_switch_and_a_rename(lab, talk, file):
    write(file, held())
    show(lab, file, kernel=True)
    talk.start(run("a"), edit(add("mine")))
    talk.next("tool_progress")
    lab.page.evaluate("jupyterapp.shell.currentWidget.context.rename('renamed.ipynb')")
    show(lab, write(file.with_name("other.ipynb"), "other"))
    (file.parent / "release").touch()
    assert not talk.finish()["is_error"]
    shows(lab, ["other"])
    expect(card(show(lab, file.with_name("renamed.ipynb")), "Added")).to_be_visible()
    shows(lab, [held(), "mine"])
    assert not file.exists()


def test_cells_without_ids_keep_them_when_the_notebook_is_opened(lab, talk, file):
    write(file, *SOURCES, minor=4)
    first, second, third = ids(talk.do(READ))
    panel = show(lab, file)
    type_in(panel, 2, " # mine")
    talk.do(edit(replace(second, "y = 2")))
    assert ids(talk.do(READ)) == [first, second, third]
    lab.clear()
    talk.say("/undo")
    assert sources(file) == ["x = 1", "y = x + 1", "print(y) # mine"]


@pytest.mark.skipif(COLLABORATIVE, reason="the collaboration server merges such changes itself")
def test_a_file_that_changed_under_unsaved_edits_is_not_overwritten(lab, talk, file):
    type_in(show(lab, file), 0, "0")
    write(file, "from elsewhere")
    assert "save or reload" in talk.fails(edit(add("z")))
    shows(lab, ["x = 10", *SOURCES[1:]])
    assert sources(file) == ["from elsewhere"]


def test_a_cell_with_20_mb_of_output_is_deleted_and_put_back(lab, talk, file):
    data = {"application/x-blob": base64.b64encode(bytes(15_000_000)).decode(), "text/plain": "big"}
    write(file, "small", new_code_cell("big", outputs=[new_output("display_data", data)]))
    show(lab, file)
    talk.do(READ, edit(delete("b")))
    assert file.stat().st_size < 2_000
    talk.say("/undo")
    shows(lab, ["small", "big"])
    assert (
        "".join(json.loads(file.read_text())["cells"][1]["outputs"][0]["data"]["application/x-blob"])
        == data["application/x-blob"]
    )


def test_outputs_that_the_agent_made_are_trusted_and_restored_ones_only_as_before(lab, talk, file):
    # Not `window.ran`: the tab is shared, and `hostile` takes that for a script that got through.
    script = "<b>hello</b><script>window.authors = (window.authors ?? '') + '{}'</script>"
    strangers = new_output("display_data", {"text/html": script.format("theirs")})
    source = f"from IPython.display import HTML\nHTML({script.format('ours')!r})"
    write(file, new_code_cell(source, outputs=[strangers]))
    panel = show(lab, file, kernel=True)
    talk.do(run("a"))
    lab.page.wait_for_function("window.authors")
    talk.say("/undo")
    expect(panel.locator(".jp-InputPrompt")).to_have_text("[ ]:")
    expect(panel.locator(".jp-OutputArea-output")).to_contain_text("hello")
    assert saved(file)[0].outputs == [strangers]
    assert "theirs" not in lab.page.evaluate("window.authors")


def test_the_outline_of_a_tab_is_that_of_its_file(lab, talk, file):
    error = new_output("error", ename="KeyError", evalue="'k'", traceback=[])
    outputs = (
        [new_output("stream", text="s")],
        [new_output("display_data", {"image/svg+xml": "<svg/>"})],
        [error],
    )
    write(
        file, new_markdown_cell("# T"), *(new_code_cell("z", execution_count=1, outputs=o) for o in outputs)
    )
    calls = READ, ("read_notebook", {"cells": ["*"]})
    closed = [talk.do(call) for call in calls]
    show(lab, file)
    assert [talk.do(call) for call in calls] == closed
