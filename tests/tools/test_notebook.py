"""The notebook tools with no tab open. tests/browser/test_notebook.py has them with one."""

import asyncio
import base64
import json
import shutil
import sys
from contextlib import suppress

import msgspec
import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_output

from agent_ext import Agent
from agent_ext.notebooks.document import Document
from tests.jupyter_server import KEY, until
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
from tests.tools.built_in import built_in

PLOT = "%matplotlib inline\nimport matplotlib.pyplot as plt\nplt.plot([1, 2]);"


@pytest.fixture
def file(folder):
    return write(folder / "work.ipynb", "x = 1", "y = x + 1", "print(y)")


@pytest.fixture
def talk(server, model, file):
    return Talk(server, model, file)


def test_the_three_schemas_are_small():
    specs = [built_in()[name].spec for name in ("read_notebook", "edit_cells", "run_cells")]
    assert len(msgspec.json.encode(specs)) < 1_900


def test_every_public_notebook_is_edited_in_one_cell_with_all_else_intact(server, model, folder, public_data):
    originals = sorted((public_data / "notebooks").glob("*.ipynb"))
    assert len(originals) >= 9
    for original in originals:
        file = folder / original.name
        shutil.copyfile(original, file)
        talk, text = Talk(server, model, file), file.read_text()
        listed = ids(talk.do(READ))
        assert talk.do(("read_notebook", {"cells": ["*"]})).startswith(f"=== {listed[0]} ")
        # A heading of format 3 holds one line, and would become Markdown.
        stored = (before := json.loads(text)).get("worksheets", [before])[0]["cells"]
        index = next(at for at in range(len(listed) // 2, len(listed)) if "level" not in stored[at])
        talk.do(edit(replace(listed[index], "changed = 'é'\nagain")))
        assert ids(talk.do(READ)) == listed

        after = json.loads(file.read_text())
        old, new = (nb.get("worksheets", [nb])[0]["cells"].pop(index) for nb in (before, after))
        assert before == after
        assert new["metadata"].pop("agent")["model"] == "mock/m"
        key = "input" if "input" in old else "source"
        assert "".join(new.pop(key)) == "changed = 'é'\nagain"
        assert new == {name: value for name, value in old.items() if name != key} | {
            k: new[k] for k in {"id"} & set(new) - set(old)
        }
        if "no_cell_id" not in file.name:
            nbformat.validate(nbformat.read(file, nbformat.NO_CONVERT))
            talk.say("/undo")
            assert file.read_bytes() == original.read_bytes()


def test_it_works_with_no_server(model, tmp_path):
    model.script(Reply(calls=[edit(add("6 * 7"), path="new/made.ipynb", run=True)]), "ok")
    Agent(workspace=tmp_path, approve=True).run("go")
    [cell] = saved(tmp_path / "new" / "made.ipynb")
    assert (cell.outputs[0].data["text/plain"], cell.execution_count) == ("42", 1)


def test_a_replaced_cell_keeps_its_id_type_and_metadata_and_records_its_author(talk, file):
    write(file, "first", new_markdown_cell("old", metadata={"tags": ["mine"]}), "last")
    talk.do(READ, edit(replace("b", "new")))
    mark = {"session": talk.id, "model": "mock/m"}
    assert saved(file)[1] == {
        "id": "b",
        "cell_type": "markdown",
        "source": "new",
        "metadata": {"tags": ["mine"], "agent": mark},
    }


def test_cells_are_added_in_the_order_given_and_moved_and_deleted(talk, file):
    edits = add("end 1"), add("top", after="top"), add("a 1", after="a"), add("end 2"), add("a 2", after="a")
    talk.do(READ, edit(*edits, move("c", "top"), delete("b"), replace("a", "# Title", type="markdown")))
    assert sources(file) == ["top", "print(y)", "# Title", "a 1", "a 2", "end 1", "end 2"]
    assert (saved(file)[2].id, saved(file)[2].cell_type) == ("a", "markdown")


@pytest.mark.parametrize(
    ("bad", "advice"),
    [
        (add("z", after="nope"), "no cell `nope`; the ids are a, b, c."),
        ({"op": "replace", "id": "a"}, "needs `source`"),
        ({"op": "delete"}, "needs `id`"),
        (move("a", "a"), "after itself"),
        (add("z", after="c"), "deleted earlier"),
        (add("[redacted:abcd]"), "stands for a secret"),
    ],
)
def test_one_bad_edit_stops_them_all(talk, file, bad, advice):
    before = file.read_bytes()
    assert advice in talk.fails(READ, edit(add("fine"), delete("c"), bad))
    assert file.read_bytes() == before


def test_a_cell_is_replaced_only_as_the_model_last_saw_it(talk, file):
    assert "haven't read cell a" in talk.fails(edit(replace("a", "x = 2")))
    talk.do(READ)
    write(file, "x = 1\nmine = 1")
    assert "CHANGED" in talk.do(READ)
    assert "Conflict" in talk.fails(edit(replace("a", "x = 2")))
    assert "Conflict" in talk.fails(edit(delete("a")))
    talk.do(("read_notebook", {"cells": ["a"]}), edit(replace("a", "x = 2\nmine = 1")))
    assert sources(file) == ["x = 2\nmine = 1"]


def test_read_only_notebooks_and_locked_cells_get_an_honest_error(talk, file):
    write(file, new_code_cell("given", metadata={"editable": False}))
    assert "locked" in talk.fails(READ, edit(replace("a", "z")))
    file.chmod(0o444)
    assert "read-only" in talk.fails(edit(add("z")))
    assert sources(file) == ["given"]


def test_text_tools_leave_notebooks_to_these(talk, file):
    assert "edit_cells" in talk.fails(("write_file", {"path": file.name, "content": "{"}))
    assert "edit_cells" in talk.fails(("edit_file", {"path": file.name, "old": "x = 1", "new": '"'}))
    assert "read_notebook" in talk.fails(("read_file", {"path": file.name}))
    assert "not an .ipynb" in talk.fails(edit(add("z"), path="script.py"))
    assert "outside the workspace" in talk.fails(edit(add("z"), path="../out.ipynb"))
    assert sources(file) == ["x = 1", "y = x + 1", "print(y)"]


def test_a_20_mb_notebook_is_summarised_paged_and_edited(talk, file):
    picture = new_output("display_data", {"image/png": base64.b64encode(bytes(750_000)).decode()})
    noise = new_output("stream", text="a line\n" * 30_000)
    write(
        file,
        new_code_cell("loud", outputs=[noise]),
        *(new_code_cell("p", outputs=[picture]) for _ in range(20)),
    )
    assert len(talk.do(READ)) < 1_000
    page = talk.do(("read_notebook", {"cells": ["a"]}))
    assert len(page) <= 24_000
    assert "read_more(result=" in page
    talk.do(edit(replace("b", "edited")))
    cells = json.loads(file.read_text())["cells"]
    assert (cells[1]["source"], file.stat().st_size > 20_000_000) == (["edited"], True)


def test_a_key_in_a_cell_is_hidden_from_the_model_and_survives_an_edit(talk, file, model):
    write(file, f"key = '{KEY}'")
    hidden = talk.do(READ, ("read_notebook", {"cells": ["a"]})).splitlines()[1]
    talk.do(edit(replace("a", f"{hidden}\nprint(key)"), run=True))
    assert sources(file) == [f"key = '{KEY}'\nprint(key)"]
    assert saved(file)[0].outputs[0].text.startswith("[redacted:")
    assert KEY not in json.dumps(model.requests)


def test_write_run_and_look_take_one_call_in_the_users_kernel_and_directory(talk, file, notebook):
    (file.parent / "data.csv").write_text("n\n41")
    notebook.run("mine = 1")
    result = talk.result(edit(add("n = int(open('data.csv').readlines()[1]) + mine\nn"), add(PLOT), run=True))
    assert "\n42\n" in result["text"]
    assert "[figure 1]" in result["text"]
    assert len(result["text"]) < 200
    assert [image["media_type"] for image in result["images"]] == ["image/png"]
    assert notebook.value("n") == "42"
    assert [cell.execution_count for cell in saved(file)[3:]] == [2, 3]
    assert "image/png" in saved(file)[4].outputs[0].data


def test_a_wide_frame_is_bounded_and_a_plot_is_a_note_for_a_model_without_vision(
    talk, notebook, server, model
):
    provider = {
        "name": "mock",
        "api": "openai-chat",
        "base_url": model.url,
        "models": [{"id": "m", "vision": False}],
    }
    server.configure(model.url, providers=[provider | {"api_key": KEY}])
    wide = "import pandas\nprint(pandas.DataFrame([range(10_000)] * 5).to_string())"
    assert "read_more(result=" in talk.do(edit(add(wide), add(PLOT), run=True))
    sent = json.dumps(model.requests[-1]["messages"])
    assert "[figure 1]" in sent
    assert "iVBOR" not in sent
    assert len(sent) < 30_000


def test_a_cell_that_raises_is_an_error_and_ends_the_run_of_cells(talk, file, notebook):
    write(file, "1 / 0", "ran = True")
    text = talk.fails(run("*"))
    assert "ZeroDivisionError" in text
    assert "\x1b" not in text
    assert text.endswith("Not run: b.")
    assert "ERROR ZeroDivisionError: division by zero" in talk.do(READ)


def test_what_runs_is_what_was_approved(talk, file, notebook):
    talk.start(run("a"), approve=None)
    request = talk.next("request")
    assert (request["preview"], request["language"]) == ("x = 1", "python")
    write(file, "swapped = True")
    talk.answer(request)
    assert "wasn't run" in talk.finish()["text"]
    assert notebook.value("'swapped' in dir() or 'x' in dir()") == "False"


def test_an_edit_asks_only_if_it_runs_or_edits_are_reviewed(talk, file, server, model):
    assert "request" not in [event["type"] for event in talk.start(edit(add("quiet")), approve=None)]
    talk.start(edit(add("loud"), run=True), approve=None)
    request = talk.next("request")
    assert request["preview"] == "loud"
    talk.answer(request, "deny")
    talk.finish()
    server.configure(model.url, review_edits=True)
    talk.start(READ, edit(replace("a", "x = 2")), approve=None)
    request = talk.next("request")
    assert request["preview"] == "@@ replaced cell a @@\n-x = 1\n+x = 2\n"
    assert request["options"] == ["once", "deny"]
    assert sources(file) == ["x = 1", "y = x + 1", "print(y)", "quiet"]
    talk.answer(request)
    talk.finish()
    assert sources(file)[0] == "x = 2"


def test_cells_are_read_while_the_kernel_is_busy_and_stop_keeps_the_output(
    talk, file, notebook, server, model
):
    write(file, held())
    talk.start(run("a"))
    assert talk.next("tool_progress")["text"] == "begun\n"
    assert ids(Talk(server, model, file).do(READ)) == ["a"]
    server.api("POST", f"runs/{talk.run}/cancel")
    assert saved(file)[0].outputs[0].text == "begun\n"
    assert notebook.value("1") == "1"


def test_a_kernel_that_dies_is_an_error_and_the_next_call_works(talk, file):
    write(file, "import os; os._exit(1)", "2")
    assert "kernel died" in talk.fails(run("a"))
    assert talk.do(run("b")).endswith("\n2")


def test_a_notebook_with_no_kernel_runs_in_its_own_directory(talk, file):
    write(file.parent / "sub" / "other.ipynb", "import os; print(os.path.basename(os.getcwd()))")
    assert talk.do(run("a", path="sub/other.ipynb")).endswith("\nsub")


def test_a_busy_cell_runs_the_cells_itself(file, notebook, model):
    model.script(Reply(calls=[edit(add("made = 6 * 7\nprint(made)"), run=True)]), "ok")
    assert notebook.run("%%agent --yes\ngo").status == "ok"
    assert notebook.value("made") == "42"
    assert saved(file)[-1].outputs[0].text == "42\n"


@pytest.mark.parametrize("started", [True, False])
def test_a_bash_notebook_runs_with_no_python_sent_to_it(server, model, folder, started):
    spec = {"name": "bash", "display_name": "Bash", "language": "bash"}
    home = server.home / "jupyter_data_dir" / "kernels" / "bash"
    home.mkdir(parents=True, exist_ok=True)
    # The real kernel, with a note of each request to execute.
    program = (
        "from bash_kernel.kernel import BashKernel as K; from ipykernel.kernelapp import IPKernelApp\n"
        "class Noting(K):\n"
        " def execute_request(self, *a):\n"
        "  asked = a[2]['content']\n"
        "  print(asked['code'], asked['user_expressions'], file=open('sent', 'a'), flush=True)\n"
        "  return super().execute_request(*a)\n"
        "IPKernelApp.launch_instance(kernel_class=Noting)"
    )
    argv = [sys.executable, "-c", program, "-f", "{connection_file}"]
    (home / "kernel.json").write_text(json.dumps(spec | {"argv": argv}))
    talk = Talk(server, model, write(folder / "shell.ipynb", "echo $((6 * 7))", kernelspec=spec))
    kernel = server.open(talk.path, "bash") if started else None
    assert "bash" in talk.do(READ)
    assert talk.do(run("a")).endswith("\n42")
    talk.fails(edit(add("false"), run=True))
    assert saved(talk.file)[0].outputs[0].text.strip() == "42"
    assert (folder / "sent").read_text() == "echo $((6 * 7)) {}\nfalse {}\n"
    if kernel:
        kernel.__exit__()
    server.api("DELETE", f"sessions/{talk.id}")


def test_the_run_follows_a_renamed_notebook(talk, file, notebook, server):
    write(file, held())
    talk.start(run("a"), edit(add("by default")), edit(add("by its old name"), path=file.name))
    talk.next("tool_progress")
    new = talk.path.replace("work", "renamed")
    server.http.patch(f"api/contents/{talk.path}", json={"path": new}).raise_for_status()
    (file.parent / "release").touch()
    talk.finish()
    assert sources(server.root / new)[1:] == ["by default", "by its old name"]
    assert not file.exists()


def test_privacy_mode_shows_code_and_no_outputs(talk, file, model):
    write(file, "print('Al' + 'ice')", "raise KeyError('B' + 'ob')")
    talk.say("/privacy on")
    assert "KeyError" in talk.fails(run("*"))
    assert "'Al' + 'ice'" in talk.do(READ, ("read_notebook", {"cells": ["*"]}))
    assert saved(file)[0].outputs[0].text == "Alice\n"
    assert not [name for name in ("Alice", "Bob") if name in json.dumps(model.requests)]
    talk.say("/undo")
    assert "compaction" not in [event["type"] for event in talk.start(READ)]


def test_cells_can_be_mentioned(talk, server, model):
    found = server.request("GET", "mentions", params={"notebook": talk.path, "q": "cell:b"}).json()[
        "mentions"
    ]
    assert found == [{"name": "cell:b", "description": "y = x + 1", "kind": "cell"}]
    model.script("ok")
    talk.say("Explain @cell:b")
    assert "@cell:b is this code cell:\ny = x + 1" in talk.context


def test_many_cells_run_with_few_writes_and_are_undone_together(talk, file, notebook):
    versions = "import os; seen.add(os.stat('work.ipynb').st_mtime_ns); print({})"
    write(file, "seen = set()", *map(versions.format, range(40)))
    before = file.read_bytes()
    talk.do(run("*"))
    assert [cell.outputs[0].text for cell in saved(file)[1:]] == [f"{n}\n" for n in range(40)]
    assert int(notebook.value("len(seen)")) < 40
    talk.say("/undo")
    assert file.read_bytes() == before


def test_a_cell_that_changes_while_earlier_ones_run_is_not_run(talk, file, notebook):
    write(file, held(), "old = 1")
    talk.start(run("*"))
    talk.next("tool_progress")
    until(lambda: saved(file)[0].outputs)
    write(file, held(), "new = 1")
    (file.parent / "release").touch()
    assert "wasn't run" in talk.finish()["text"]
    assert (saved(file)[0].outputs[0].text, sources(file)[1]) == ("begun\n", "new = 1")


def test_a_stop_among_many_cells_keeps_their_outputs_and_the_users_edit(talk, file, notebook, server):
    write(file, "pass", held(), "print('never')")
    talk.start(run("*"))
    talk.next("tool_progress")
    until(lambda: saved(file)[1].outputs)
    file.write_text(file.read_text().replace("never", "edited"))
    server.api("POST", f"runs/{talk.run}/cancel")
    first, second, third = saved(file)
    assert first.execution_count and second.outputs[0].text == "begun\n"
    assert (third.source, third.execution_count) == ("print('edited')", None)


def test_cells_finish_although_an_update_of_the_notebook_swallows_its_cancellation(tmp_path, monkeypatch):
    async def change(document, *arguments, save):
        if save:
            return await real(document, *arguments)
        (tmp_path / "release").touch()
        with suppress(asyncio.CancelledError):
            return await asyncio.Event().wait()

    real, file = Document.change, write(tmp_path / "n.ipynb", held())
    monkeypatch.setattr(Document, "change", change)
    with Agent(workspace=tmp_path, approve=True) as agent:
        agent.call("run_cells", cells=["a"], path=file.name)
    assert saved(file)[0].outputs[0].text == "begun\n"
