"""The size of an outline, and the time that the notebook tools take at the usual size and far above it.

python -m benchmarks.notebooks [small] [usual] [heavy] [long]
"""

import base64
import itertools
import os
import statistics
import sys
import time

from nbformat.v4 import new_code_cell, new_markdown_cell, new_output

from benchmarks._provider import provider, report
from benchmarks._stalls import longest_stall, watched
from tests.browser.driver import Lab, chromium, lab_server, new_context
from tests.model_server import ModelServer
from tests.notebook_talk import READ, Talk, add, edit, ids, replace, write

ROUNDS = 3
SIZES = {"small": (20, 20_000), "usual": (200, 7_500), "heavy": (250, 190_000), "long": (2_000, 500)}
"""Cells, and the bytes of each plot."""
PLOT = """\
monthly_{n} = sales[sales.region == "region {n}"].groupby("month").revenue.sum()
figure, axes = plt.subplots(figsize=(8, 4))
monthly_{n}.plot(ax=axes, title="Revenue in region {n}")"""


def analysis(file, count, plot_bytes):
    """Every fifth cell is a heading, and all the others have a plot."""
    cells = [new_code_cell("sales = pd.read_csv('sales.csv')", execution_count=1)]
    for n in range(1, count):
        plot = new_output("display_data", {"image/png": base64.b64encode(os.urandom(plot_bytes)).decode()})
        code = new_code_cell(PLOT.format(n=n), execution_count=n + 1, outputs=[plot])
        cells.append(code if n % 5 else new_markdown_cell(f"## Region {n}\n\nWhat the plots below show."))
    for cell in cells:
        cell.id = f"{cell.id}-0000-4000-8000-000000000000"
    return write(file, *cells)


def timed(server, work):
    """Its milliseconds, and those of the server's longest stall."""
    longest_stall(server)
    began = time.perf_counter()
    work()
    return 1e3 * (time.perf_counter() - began), longest_stall(server)


def measure(talk, what, lab=None):
    """Each is a whole turn: the message, the call and the scripted model's two replies."""
    cell, numbers = ids(talk.do(READ))[1], itertools.count()
    talk.do(("run_code", {"code": "1"}))
    works = {
        "outline": lambda: talk.do(READ),
        "edit": lambda: talk.do(edit(replace(cell, f"x = {next(numbers)}"))),
        "add and run 10": lambda: talk.do(edit(*map(add, "0123456789"), run=True)),
        "undo that": lambda: talk.say("/undo"),
    }
    if lab:
        works["the user's own save"] = lambda: lab.page.evaluate(
            "jupyterapp.shell.currentWidget.context.save()"
        )
    rounds = [[timed(talk.server, work) for work in works.values()] for _ in range(ROUNDS)]
    for name, samples in zip(works, zip(*rounds, strict=True), strict=True):
        times, stalls = zip(*samples, strict=True)
        print(
            f"{what + ': ' + name:58} {statistics.median(times):9.0f} ms, stall {max(stalls):.0f} ms",
            flush=True,
        )


def main(*names):
    with (
        provider() as (_, home),
        ModelServer() as model,
        chromium() as browser,
        watched(lab_server(home / "lab")) as server,
    ):
        server.configure(model.url)
        lab = Lab(new_context(browser), server)
        lab.page.set_default_timeout(300_000)
        talk = Talk(server, model, analysis(server.root / "outlined.ipynb", 200, 20_000))
        outline = talk.do(READ)
        assert len(ids(outline)) == 200
        report("Outline of 200 cells with 160 plots", len(outline.encode()) / 1e3, "kB", 16)
        for name in names or SIZES:
            count, plot_bytes = SIZES[name]
            file = analysis(server.root / f"{name}.ipynb", count, plot_bytes)
            talk, what = Talk(server, model, file), f"{count} cells, {file.stat().st_size / 1e6:.1f} MB"
            measure(talk, f"{what}, closed")
            lab.open_notebook(file, kernel=False)
            measure(talk, f"{what}, open", lab)
            lab.clear()


if __name__ == "__main__":
    main(*sys.argv[1:])
