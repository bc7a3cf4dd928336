"""How long recall and the graph take as a wiki grows: `python benchmarks/wiki.py`."""

import asyncio
import random
import tempfile
import time
from pathlib import Path

from agent_ext.memory import DuckStore
from agent_ext.records import Fact
from agent_ext.wiki import Wiki, graph, recall


async def measure(count: int, directory: Path) -> None:
    store, chance, pages = DuckStore(directory), random.Random(0), max(count // 5, 1)
    words = ["".join(chance.choices("abcdefghijklmnop", k=7)) for _ in range(3000)]
    texts = [
        f"{' '.join(chance.choices(words, k=15))} [[page {chance.randrange(pages)}]]" for _ in range(count)
    ]
    facts = (Fact(workspace="w", title=f"page {n % pages}", text=text) for n, text in enumerate(texts))
    await store.write(*Wiki(()).filed(facts))

    async def draw() -> None:
        graph.communities((await Wiki.read(store, "w")).links)

    for name, work in {"recall": lambda: recall(store, "w", " ".join(words[:8])), "graph": draw}.items():
        times = []
        for _ in range(5):
            began = time.process_time()
            await work()
            times.append(time.process_time() - began)
        print(f"{count:>6,} facts  {name:<6} {sorted(times)[2] * 1000:6.1f} ms of processor time")
    await store.close()


if __name__ == "__main__":
    for count in (0, 1_000, 10_000):
        with tempfile.TemporaryDirectory() as directory:
            asyncio.run(measure(count, Path(directory)))
