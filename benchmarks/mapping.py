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


def rate(home, rows):
    began = time.perf_counter()
    assert all(Agent("mock/0-5", workspace=home).map(rows, "Describe this row.", progress=False))
    return len(rows) / (time.perf_counter() - began)


def main():
    python = peer_python()
    with provider() as (url, home):
        for rows in (range(-1000, 0), range(ROWS), range(ROWS, 11 * ROWS)):
            speed = rate(home, rows)
            report(f"map, {len(rows):,} rows", speed, "/s")
            report("  memory of the process after it", psutil.Process().memory_info().rss / 2**20, "MiB")
            if len(rows) == ROWS:
                peer = float(subprocess.check_output([python, "benchmarks/_peer_map.py", url, str(ROWS)]))
                report("openai-agents, the same rows, storing nothing", peer, "/s")
                report("  our time as a share of theirs", peer / speed, "", 0.5)
                report("map, the same rows again, replayed", rate(home, rows), "/s")


if __name__ == "__main__":
    main()
