"""The agent loops. Each measurement is a new process of `loops/driver.py`, with a new home."""

import json
import subprocess
import tempfile
from pathlib import Path

from tests.jupyter_server import isolated_environment

from .environments import US, confinement, python
from .table import Row, Table

FLOOR, REPEATS = "httpx", 3
PRODUCTS = {
    US: "ours",
    FLOOR: "bare",
    "openai-agents": "openai_agents",
    "langchain": "langchain",
    "pydantic-ai": "pydantic_ai",
    "smolagents": "smolagents",
}
RUNS = [
    Row("import", "Import, ms"),
    Row("first run", "From Python's start to the end of a first run, ms"),
    Row("again", "The same in a later process, with the same home, ms"),
    Row("delta", "A streamed delta, µs", 25),
    Row("round of 50", "A round in a run of 50, ms", 4),
    Row("round of 200", "A round in a run of 200, ms", 5),
    Row("100 runs", "100 runs at once, each of 5 rounds of 100 deltas, s", 2.5),
    Row("peak memory", "Peak memory in all the above, MiB"),
]
MAPS = [
    Row(f"map of {n}", f"Map of 500 rows, replies of {n} deltas, rows a second", more_is_better=True)
    for n in (5, 50)
]
TENFOLD = [
    Row("tenfold map", "Map of 5,000 rows, replies of 5 deltas, rows a second"),
    Row("replayed map", "The same rows again, replayed, rows a second"),
    Row("map memory", "Peak memory in those two, MiB"),
    Row("round of 2000", "A round in a run of 2,000, ms"),
]


def _drive(product, jobs, url, scratch):
    """The jobs share a home. Of two figures with one name, the first counts."""
    home, figures = Path(tempfile.mkdtemp(dir=scratch)), {}
    (home / "work").mkdir()
    environ = isolated_environment(home) | confinement(product, home, url)
    for job in jobs.split():
        command = [python(product), "-m", "loops.driver", PRODUCTS[product], job]
        done = subprocess.run(
            command, cwd=Path(__file__).parent, env=environ, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, f"{done.stderr.splitlines()[-1:]}\n{done.stderr}"
        figures = json.loads((home / "figures.json").read_text()) | figures
    return figures


def compare(products, url, scratch):
    table = Table(RUNS + MAPS + TENFOLD, products, FLOOR)

    def take(jobs, rows, times, among):
        keys = [row.key for row in rows]
        table.take(keys, lambda product: map(_drive(product, jobs, url, scratch).get, keys), times, among)

    take("runs again", RUNS, REPEATS, products)
    working = [peer for peer in table.peers if (peer, "100 runs") not in table.failures]
    quickest = sorted(working, key=lambda peer: table.median(peer, "100 runs"))[:1]
    take("maps", MAPS, REPEATS, [US, *quickest])
    take("tenfold", TENFOLD, 1, [US])
    return table
