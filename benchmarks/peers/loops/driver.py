"""Measures one loop, in that loop's environment: `python -m loops.driver ADAPTER JOB` writes ~/figures.json.

An adapter has `loop(url, model, functions)`, which gives an async function from a prompt to the pieces of
text that were streamed. If the product has a map of its own, the adapter has `map_rows` too.
"""

import asyncio
import importlib
import json
import os
import re
import resource
import sys
import time
from collections import Counter
from pathlib import Path

ROWS, ROWS_AT_ONCE = 500, 8
URL, MODEL = os.environ["OPENAI_BASE_URL"], "scripted"
queries = []


def processor_time():
    """With that of the child processes that have ended."""
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def function(number):
    def lookup(query: str) -> str:
        """Look something up.

        Args:
            query: What to look for.
        """
        queries.append(query)
        return "result " * 293

    lookup.__name__ = f"tool_{number}"
    return lookup


async def afterwork(adapter):
    """Wait for whatever the product does in the background once a run has ended."""
    pause = getattr(adapter, "AFTERWORK_SECONDS", 0.05)
    while True:
        before = processor_time()
        await asyncio.sleep(pause)
        if processor_time() - before < 0.002:
            return
        pause = 0.1


async def cpu_seconds(adapter, calls, deltas, runs=1):
    run = adapter.loop(URL, MODEL, [function(number) for number in range(10)])
    queries.clear()
    began = processor_time()
    replies = await asyncio.gather(*(run(f"Follow script {calls}-{deltas}.") for _ in range(runs)))
    await afterwork(adapter)
    spent = processor_time() - began
    # The provider numbers a call by the results in the request, so no history can have been left out.
    assert Counter(queries) == {f"q{number}": runs for number in range(calls)}, "calls were lost or repeated"
    assert all("".join(reply).count("word") == (calls + 1) * deltas for reply in replies), "text was lost"
    return spent


async def rows_a_second(adapter, deltas, rows):
    prompt = f"Describe this row, by script 0-{deltas}."
    run, slots = adapter.loop(URL, MODEL, []), asyncio.Semaphore(ROWS_AT_ONCE)

    async def answer(row):
        async with slots:
            return "".join(await run(f"{prompt}\n{row}"))

    began = time.perf_counter()
    if hasattr(adapter, "map_rows"):
        answers = await asyncio.to_thread(adapter.map_rows, MODEL, prompt, rows, ROWS_AT_ONCE)
    else:
        answers = await asyncio.gather(*map(answer, rows))
    spent = time.perf_counter() - began
    assert [text.count("word") for text in answers] == [deltas] * len(rows), "rows were lost"
    return len(rows) / spent


def peak_memory():
    # Not `getrusage`, whose figure starts at the parent's.
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


async def runs(adapter):
    await cpu_seconds(adapter, 1, 1)
    first = processor_time()
    few, many = await cpu_seconds(adapter, 9, 1), await cpu_seconds(adapter, 9, 501)
    return {
        "first run": 1e3 * first,
        "delta": 1e6 * (many - few) / 5000,
        "round of 50": 1e3 * await cpu_seconds(adapter, 49, 1) / 50,
        "round of 200": 1e3 * await cpu_seconds(adapter, 199, 1) / 200,
        "100 runs": await cpu_seconds(adapter, 4, 100, runs=100),
        "peak memory": peak_memory(),
    }


async def again(adapter):
    await cpu_seconds(adapter, 1, 1)
    return {"again": 1e3 * processor_time()}


async def maps(adapter):
    await rows_a_second(adapter, 1, range(20))
    return {f"map of {deltas}": await rows_a_second(adapter, deltas, range(ROWS)) for deltas in (5, 50)}


async def tenfold(adapter):
    await rows_a_second(adapter, 1, range(20))
    return {
        "tenfold map": await rows_a_second(adapter, 5, range(10 * ROWS)),
        "replayed map": await rows_a_second(adapter, 5, range(10 * ROWS)),
        "map memory": peak_memory(),
        "round of 2000": 1e3 * await cpu_seconds(adapter, 1999, 1) / 2000,
    }


def main(name, job):
    began = processor_time()
    adapter = importlib.import_module(f"loops.{name}")
    imported = {"import": 1e3 * (processor_time() - began)}
    figures = asyncio.run({"runs": runs, "again": again, "maps": maps, "tenfold": tenfold}[job](adapter))
    (Path.home() / "figures.json").write_text(json.dumps(imported | figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
