"""`Agent.map` over 10,000 rows, eight at a time, caching every row, beside the quickest peer loop.

The peer is installed in `.venv/peer`, unless PEER_PYTHON names a Python that has openai-agents.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

from agent_ext import Agent
from benchmarks._provider import provider, report

ROWS = 10_000


def peer_python():
    python = Path(os.environ.get("PEER_PYTHON", ".venv/peer/bin/python"))
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "openai-agents"], check=True)
    return python


def rate(home, rows, deltas=5):
    began = time.perf_counter()
    assert all(Agent(f"mock/0-{deltas}", workspace=home).map(rows, "Describe this row.", progress=False))
    return len(rows) / (time.perf_counter() - began)


def main():
    python = peer_python()
    with provider() as (url, home):
        for rows in (1_000, ROWS, 10 * ROWS):
            rate(home, range(rows, 2 * rows))
            report(f"Memory after a map of {rows:,} rows", psutil.Process().memory_info().rss / 2**20, "MiB")
        time.sleep(5)
        for deltas in (5, 50):
            ours = rate(home, range(-ROWS, 0), deltas)
            peer = [python, "benchmarks/_peer_map.py", url, f"0-{deltas}", str(ROWS)]
            theirs = float(subprocess.check_output(peer))
            report(f"map, replies of {deltas} deltas", ours, "/s")
            report("  openai-agents, storing nothing", theirs, "/s")
            report("  our time as a share of theirs", theirs / ours, "", 0.5)
        report("map, the same rows again, replayed", rate(home, range(-ROWS, 0)), "/s")


if __name__ == "__main__":
    main()
