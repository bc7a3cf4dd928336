"""A workspace of a given size, and the features that are timed in it."""

import base64
import random
from dataclasses import dataclass

import duckdb
from nbformat.v4 import new_code_cell, new_output

from tests.notebook_talk import add, edit, write


@dataclass(frozen=True)
class Size:
    files: int
    rows: int
    variables: int
    cells: int
    notebook_bytes: int
    turns: int


SIZES = {
    "small": Size(files=100, rows=1_000, variables=10, cells=20, notebook_bytes=500_000, turns=10),
    "large": Size(
        files=100_000, rows=10_000_000, variables=5_000, cells=2_000, notebook_bytes=50_000_000, turns=2_000
    ),
}


@dataclass(frozen=True)
class Feature:
    name: str
    call: tuple | None = None
    """The tool call that the model makes before it answers."""
    expected: str = ""
    """What the call's result must hold."""
    needs_variables: bool = False
    long_session: bool = False


def features(size):
    files, cells, megabytes = f"{size.files:,} files", f"{size.cells:,} cells", size.notebook_bytes / 1e6
    by_cells, by_bytes = {"path": "cells.ipynb"}, {"path": "plots.ipynb"}
    total = "SELECT region, sum(amount) FROM 'sales.csv' GROUP BY 1"
    return [
        Feature(f"A message, {size.variables:,} variables"),
        Feature(f"A message, after {size.turns:,} turns", long_session=True),
        Feature(f"`search_memory`, {size.turns:,} turns", ("search_memory", {"query": "topic7"}), "topic7"),
        Feature("`run_code`", ("run_code", {"code": "6 * 7"}), "42"),
        Feature(f"`inspect`, {size.rows:,} rows", ("inspect", {"name": "sales"}), "region", True),
        Feature(f"`db_query`, CSV of {size.rows:,} rows", ("db_query", {"sql": total}), "region 3"),
        Feature("`read_file`, that CSV", ("read_file", {"path": "sales.csv"}), "region"),
        Feature("`write_file`", ("write_file", {"path": "notes.txt", "content": "a note\n" * 300}), "notes"),
        Feature(f"`execute_command`, {files}", ("execute_command", {"command": "echo $((6 * 7))"}), "42"),
        Feature(f"`search`, {files}", ("search", {"pattern": "part_99.*"}), "part_99.py"),
        Feature(f"`grep`, {files}", ("grep", {"pattern": r"def load_99\b", "path": "src"}), "part_99.py"),
        Feature(f"`read_notebook`, {cells}", ("read_notebook", by_cells), "total_1 ="),
        Feature(f"`edit_cells`, {cells}", edit(add("x = 1"), **by_cells), "cells.ipynb"),
        Feature(f"`read_notebook`, {megabytes:g} MB", ("read_notebook", by_bytes), "total_1 ="),
        Feature(f"`edit_cells`, {megabytes:g} MB", edit(add("x = 1"), **by_bytes), "plots.ipynb"),
    ]


def notebook(file, cells, plot_bytes):
    """Each cell has a plot that takes up `plot_bytes` of the file."""
    noise = random.Random(0)

    def cell(n):
        image = base64.b64encode(noise.randbytes(plot_bytes * 3 // 4)).decode()
        source = f"total_{n} = sales[sales.region == 'region {n}'].amount.sum()\nplot(total_{n})"
        plot = new_output("display_data", {"image/png": image})
        return new_code_cell(source, execution_count=n + 1, outputs=[plot])

    return write(file, *map(cell, range(cells)))


def fill(folder, size):
    for n in range(size.files):
        file = folder / "src" / f"package_{n // 5000}" / f"group_{n // 100}" / f"part_{n}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"def load_{n}(path):\n" + "    rows = [line.split() for line in open(path)]\n" * 20)
    duckdb.execute(
        "COPY (SELECT range AS id, 'region ' || range % 7 AS region, range % 997 / 4 AS amount,"
        f" DATE '2020-01-01' + (range % 2000)::INT AS day FROM range({size.rows})) TO ?",
        [str(folder / "sales.csv")],
    )
    notebook(folder / "cells.ipynb", size.cells, 1_000)
    notebook(folder / "plots.ipynb", 20, size.notebook_bytes // 20)


def variables(size):
    """A cell that gives a kernel its frame and its other variables."""
    return (
        "import pandas\nsales = pandas.read_csv('sales.csv', engine='pyarrow')\n"
        f"globals().update({{f'value_{{n}}': [n] for n in range({size.variables})}})"
    )
