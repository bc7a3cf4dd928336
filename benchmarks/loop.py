"""The loop's CPU time through `Agent`, with policy, audit and DuckDB on: ten tools, 2 kB results."""

import asyncio
import json
import subprocess
import sys
import time

import httpx

from agent_ext import Agent, tool
from benchmarks._provider import median, provider, report


def lookup(query: str) -> str:
    """Look something up."""
    return "result " * 293


TOOLS = [tool(name=f"tool_{n}")(lookup) for n in range(10)]


def cpu(work):
    began = time.process_time()
    work()
    return time.process_time() - began


def run(home, rounds, deltas):
    return cpu(
        lambda: Agent(f"mock/{rounds}-{deltas}", workspace=home, tools=TOOLS, max_rounds=5000).run("go")
    )


def bare(client, url, deltas):
    with client.stream("POST", f"{url}/chat/completions", json={"model": f"0-{deltas}"}) as response:
        return [json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: {")]


async def many(home):
    await asyncio.gather(*(Agent("mock/4-100", workspace=home, tools=TOOLS).arun("go") for _ in range(100)))


def import_seconds():
    code = "import time; t = time.perf_counter(); from agent_ext import Agent; print(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def main():
    with provider() as (url, home), httpx.Client(trust_env=False) as client:
        run(home, 10, 1)
        report("Import of Agent", 1e3 * median(import_seconds), "ms")
        report(
            "A delta, bare httpx and json",
            1e6 * median(lambda: cpu(lambda: bare(client, url, 20_000))) / 2e4,
            "µs",
        )
        report("A delta", 1e6 * median(lambda: run(home, 0, 20_000)) / 20_000, "µs", 25)
        for rounds, target, times in ((50, 4, 5), (200, 5, 5), (2000, None, 1)):
            seconds = median(lambda n=rounds: run(home, n, 1), times)
            report(f"A round, in a run of {rounds}", 1e3 * seconds / rounds, "ms", target)
        report(
            "100 runs at once, of 5 rounds of 100 deltas",
            median(lambda: cpu(lambda: asyncio.run(many(home)))),
            "s",
            2.5,
        )


if __name__ == "__main__":
    main()
