"""Untidy cells, run by the agent. What JupyterLab itself shows and saves for them is the standard."""

import json
import re

from playwright.sync_api import expect

from tests.browser.test_notebook import show
from tests.notebook_talk import Talk, held, run, saved, write

CELLS = [
    "import asyncio, sys, ipywidgets\nfrom IPython.display import HTML, clear_output",
    "for n in range(3): print(f'\\r{n}/3', end='', file=sys.stderr, flush=True); print('日本語', flush=True)",
    "print('a long line\\rshort\\nab\\bc\\r\\n\\x1b[31m😀')",
    "for n in range(3): clear_output(wait=True); display(HTML(f'<b>{n}</b>'))\nclear_output(wait=True)",
    "shown = display('first', display_id=True)",
    "shown.update(HTML('<i>second</i>'), metadata={'n': 2})",
    "@ipywidgets.interact(k=(1, 5))\ndef f(k=2): print('k is', k)",
    "out = ipywidgets.Output(); display(out)\nwith out: print('inside')\nprint('outside')",
    "with out: print('and more')",
    "len?",
    "await asyncio.sleep(0, 'awaited')",
    "print('before'); 1 / 0",
]


def outputs_in(file):
    return [re.sub("[0-9a-f]{32}", "", json.dumps(cell.outputs, sort_keys=True)) for cell in saved(file)]


def test_the_agent_s_run_shows_and_saves_what_the_user_s_does(lab, server, model, folder):
    def screen(file, run_all):
        panel = show(lab, file, kernel=True)
        lab.page.evaluate(
            "jupyterapp.shell.currentWidget.content.widgets.forEach(cell => (cell.inputHidden = true))"
        )
        run_all(file)
        for text in ("k is 2", "inside\nand more", "ZeroDivisionError"):
            expect(panel.locator(".jp-Cell-outputArea", has_text=text)).to_have_count(1)
        return panel.locator(".jp-Cell-outputArea").all_text_contents()

    def by_user(file):
        lab.command("notebook:run-all-cells")
        lab.command("docmanager:save")

    def by_agent(file):
        told = Talk(server, model, file).fails(run("*"))
        assert "k is 2" in told and "Return the number of items" in told

    user, in_tab, closed = (write(folder / f"{name}.ipynb", *CELLS) for name in ("user", "tab", "closed"))
    assert screen(user, by_user) == screen(in_tab, by_agent)
    by_agent(closed)
    assert outputs_in(user) == outputs_in(in_tab) == outputs_in(closed)


def test_a_progress_bar_draws_nothing_else_again(lab, server, model, folder):
    script = "display({'application/javascript': 'element.append(window.drawn += 1)'}, raw=True)\n"
    wait = "while not os.path.exists({!r}): time.sleep(0.01)\n".format
    bar = "".join(f"print('\\r{moon}', end='', flush=True)\n{wait(moon)}" for moon in "🌑🌒")
    file = write(folder / "work.ipynb", f"import os, time\n{script}{bar}")
    outputs, talk = show(lab, file, kernel=True).locator(".jp-OutputArea-output"), Talk(server, model, file)
    lab.page.evaluate("window.drawn = 0")
    talk.start(run("*"))
    for moon in "🌑🌒":
        expect(outputs).to_have_text(["1", moon])
        (folder / moon).touch()
    talk.finish()
    assert saved(file)[0].outputs[1].text == "🌒"


def test_a_cell_that_the_user_runs_again_meanwhile_has_the_user_s_outputs_alone(lab, server, model, folder):
    file = write(folder / "work.ipynb", held() + "print('ended')")
    outputs, talk = show(lab, file, kernel=True).locator(".jp-OutputArea-output"), Talk(server, model, file)
    talk.start(run("*"))
    expect(outputs).to_have_text(["begun\n"])
    lab.page.evaluate("void (window.rerun = jupyterapp.commands.execute('notebook:run-cell'))")
    expect(outputs).to_have_count(0)
    (folder / "release").touch()
    talk.finish()
    lab.page.evaluate("rerun.then(() => {})")
    lab.command("docmanager:save")
    assert [(cell.execution_count, cell.outputs[0].text) for cell in saved(file)] == [(2, "begun\nended\n")]
