import json

import nbformat
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nbformat.sign import NotebookNotary
from nbformat.v4 import new_code_cell, new_output

from agent_ext.errors import ToolError
from agent_ext.notebooks.cells import Cell, identified
from agent_ext.notebooks.document import Library
from agent_ext.notebooks.draft import outputs_json
from agent_ext.notebooks.ipynb import Ipynb
from agent_ext.notebooks.tabs import Tabs
from tests.notebook_talk import saved, sources, write

SCRIPT = new_output("display_data", {"text/html": "<script>go()</script>"})


def opened(file):
    return Library(Tabs()).open(file)


async def unrecorded(draft):
    """Given to `change` so that it completes the steps."""


def is_trusted(file, home, sign=False):
    with NotebookNotary(data_dir=str(home / "jupyter_data_dir")) as notary:
        if sign:
            notary.sign(nbformat.read(file, 4))
        return notary.check_signature(nbformat.read(file, 4))


@given(
    texts=st.lists(st.text(), min_size=1, max_size=4),
    indent=st.sampled_from([None, 1, 2, "\t"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    bom=st.sampled_from(["", "\ufeff"]),
)
def test_only_the_changed_cell_differs_in_the_text(texts, indent, newline, bom):
    def text():
        notebook = {"metadata": {"cells": [], "n": float("nan")}, "cells": cells, "nbformat": 4}
        separators = (",", ": ")
        return bom + json.dumps(notebook, indent=indent, separators=separators, ensure_ascii=False).replace(
            "\n", newline
        )

    cells = [{"cell_type": "raw", "metadata": {}, "source": [source]} for source in texts]
    file = Ipynb(text())
    assert file.with_cells(range(len(cells))) == file.text
    cells[0] = cells[0] | {"source": ['"],[']}
    changed = file.with_cells([cells[0], *range(1, len(cells))])
    assert Ipynb(changed).stored == cells
    assert indent is None or changed == text()


@pytest.mark.parametrize("minor", [4, 5])
@given(moves=st.lists(st.tuples(st.sampled_from("iwdm"), st.integers(0, 9), st.integers(0, 9)), max_size=5))
async def test_any_edits_leave_a_valid_notebook_and_are_undone_to_the_byte(tmp_path_factory, minor, moves):
    cells = "twin", "twin", new_code_cell("rich", outputs=[SCRIPT]), ""
    file = write(tmp_path_factory.getbasetemp() / f"any-{minor}.ipynb", *cells, minor=minor)
    before, document, steps = file.read_bytes(), opened(file), []
    for number, (kind, which, where) in enumerate(moves):

        def plan(draft, number=number, kind=kind, which=which, where=where):
            cell = draft.cells[which % len(draft.cells)] if draft.cells else None
            places = ["", *(id for id in draft.order() if kind == "i" or id != cell.id)]
            if kind == "i" or not cell:
                draft.insert(f"new{number}", "markdown", "twin", None, places[where % len(places)])
            elif kind == "w":
                draft.write(cell, f"text {where}\n", {"model": "m"})
            elif kind == "d":
                draft.delete(cell)
            else:
                draft.move(cell, places[where % len(places)])

        draft = await document.change(plan, unrecorded)
        steps += draft.steps
        assert sources(file) == [cell.source for cell in draft.cells]
        assert [cell.id for cell in (await document.read()).cells] == list(draft.order())
    assert not (await document.change(lambda draft: draft.undo(steps))).kept
    assert sources(file) == ["twin", "twin", "rich", ""]
    assert file.read_bytes() == before


def test_cells_without_ids_keep_theirs_through_the_users_edits():
    def listing(*texts, known=()):
        return identified([Cell(f"#{at}", "code", text) for at, text in enumerate(texts)], known)

    known = listing("a", "b", "c", "c")
    a, b, c, twin = (cell.id for cell in known)
    assert len({a, b, c, twin}) == 4
    assert [cell.id for cell in listing("new", "a", "b, edited", "c", "c", known=known)][1:] == [
        a,
        b,
        c,
        twin,
    ]
    assert [cell.id for cell in listing("b", "a", "c", "c", known=known)] == [b, a, c, twin]


@pytest.mark.parametrize("signed", [True, False])
async def test_an_edit_neither_takes_nor_gives_trust(tmp_path, home, signed):
    claimed = new_code_cell("old", outputs=[SCRIPT], metadata={"trusted": True})
    file = write(tmp_path / "n.ipynb", claimed, "1")
    file.write_text(file.read_text().replace('"metadata": {}', '"metadata": {"trusted": true}', 1))
    is_trusted(file, home, sign=signed)
    document = opened(file)
    await document.change(lambda draft: draft.write(draft.cells[0], "new", None))
    await document.change(lambda draft: draft.show(draft.cells[1], outputs_json([SCRIPT], 1)))
    assert is_trusted(file, home) == signed


async def test_undo_does_not_bring_untrusted_output_into_a_trusted_notebook(tmp_path, home):
    file = write(tmp_path / "n.ipynb", new_code_cell("stranger's", outputs=[SCRIPT]), "1")
    document = opened(file)
    steps = (await document.change(lambda draft: draft.delete(draft.cells[0]), unrecorded)).steps
    assert is_trusted(file, home)
    await document.change(lambda draft: draft.undo(steps))
    assert saved(file)[0].outputs == [SCRIPT]
    assert not is_trusted(file, home)


async def test_format_3_takes_new_cells_and_outputs(tmp_path):
    sheet = nbformat.v3.new_worksheet(
        cells=[nbformat.v3.new_heading_cell("Title"), nbformat.v3.new_code_cell("1")]
    )
    nbformat.write(nbformat.v3.new_notebook(worksheets=[sheet]), file := tmp_path / "old.ipynb")

    def plan(draft):
        draft.write(draft.cells[0], "Prose\nnow", None)
        draft.show(draft.cells[1], outputs_json([SCRIPT], 3))
        draft.insert("new", "code", "2", None, "")

    await opened(file).change(plan)
    nbformat.validate(nbformat.read(file, 3))
    cells = nbformat.read(file, 4).cells
    assert [cell.source for cell in cells] == ["2", "Prose\nnow", "1"]
    assert (cells[2].outputs, cells[2].execution_count) == ([SCRIPT], 3)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"[]",
        b"{}",
        b"\xff\xfe{\0",
        b'{"nbformat": 2}',
        b'{"nbformat": 4, "cells": [1]}',
        b"<<<<<<< HEAD",
    ],
)
async def test_what_is_no_notebook_is_said_so_and_never_written(tmp_path, content):
    (file := tmp_path / "bad.ipynb").write_bytes(content)
    with pytest.raises(ToolError, match=r"bad\.ipynb is not a valid notebook"):
        await opened(file).change(lambda draft: draft.insert("new", "code", "", None, ""))
    assert file.read_bytes() == content


async def test_a_save_that_comes_between_reading_and_writing_is_not_lost(tmp_path):
    file, saves = write(tmp_path / "n.ipynb", "a"), [("a", "the user's")]

    async def meanwhile(draft):
        if saves:
            write(file, *saves.pop())

    await opened(file).change(lambda draft: draft.insert("new", "code", "agent's", None, ""), meanwhile)
    assert sources(file) == ["agent's", "a", "the user's"]
