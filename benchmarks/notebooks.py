"""The size of an outline, and the time that the notebook tools take at the usual size and far above it."""

import base64
import os
import statistics
import time
from pathlib import Path

from nbformat.v4 import new_code_cell, new_markdown_cell, new_output

from benchmarks._provider import provider, report
from tests.browser.driver import Lab, chromium, lab_server, new_context
from tests.model_server import ModelServer
from tests.notebook_talk import READ, Talk, edit, ids, replace, write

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


def timed(talk, call):
    """A whole turn: the message, the call and the scripted model's two replies."""
    began = time.perf_counter()
    talk.do(call)
    return 1e3 * (time.perf_counter() - began)


def measure(server, talk, what):
    cell = ids(talk.do(READ))[1]
    server.http.get("stalls")
    reads, edits = [], []
    for n in range(5):
        edits.append(timed(talk, edit(replace(cell, f"x = {what!r}, {n}"))))
        reads.append(timed(talk, READ))
    stall = 1e3 * server.http.get("stalls").json()["seconds"]
    read, edited = statistics.median(reads), statistics.median(edits)
    print(f"{what}: outline {read:.0f} ms, edit {edited:.0f} ms, longest stall of the server {stall:.0f} ms")


def main():
    with provider() as (_, home), ModelServer() as model, chromium() as browser:
        watched = "--ServerApp.jpserver_extensions=benchmarks._stalls=True"
        server = lab_server(home / "lab", watched, base_url="/")
        server.environ["PYTHONPATH"] = str(Path.cwd())
        with server:
            server.configure(model.url)
            lab = Lab(new_context(browser), server)
            talk = Talk(server, model, analysis(server.root / "outlined.ipynb", 200, 20_000))
            outline = talk.do(READ)
            assert len(ids(outline)) == 200
            report("Outline of 200 cells with 160 plots", len(outline.encode()) / 1e3, "kB", 16)
            for count, plot_bytes in ((20, 20_000), (200, 7_500), (200, 95_000), (2_000, 9_000)):
                file = analysis(server.root / f"{count}-{plot_bytes}.ipynb", count, plot_bytes)
                talk, what = Talk(server, model, file), f"{count} cells, {file.stat().st_size / 1e6:.1f} MB"
                measure(server, talk, f"{what}, closed")
                if count <= 200:
                    lab.open_notebook(file, kernel=False)
                    measure(server, talk, f"{what}, open")
                    lab.clear()


if __name__ == "__main__":
    main()
