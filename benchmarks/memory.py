"""Recall and speed of the memory.

python -m benchmarks.memory recall FILE [--embeddings local] [--names]
python -m benchmarks.memory scale [--messages 1000000]
python -m benchmarks.memory vectors [--messages 100000]
"""

import argparse
import asyncio
import itertools
import json
import math
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

from agent_ext.api import MemoryQuery, NewSession, Prompt
from agent_ext.engine.core import Engine
from agent_ext.engine.job import Parts
from agent_ext.engine.routes.archive import search_memory
from agent_ext.interfaces import Model
from agent_ext.memory.search import Bounds
from agent_ext.messages import Message
from agent_ext.records import Entry, Session, Turn, new_id


async def store_session(engine, workspace, texts):
    session = Session(workspace=str(workspace), head=new_id())
    turn = Turn(id=session.head, session_id=session.id, parent_id=None, status="done")
    roles = itertools.cycle(["user", "assistant"])
    entries = [Entry(session.id, turn.id, at, Message(next(roles), text)) for at, text in enumerate(texts)]
    await engine.store.write(session, turn, *entries)
    return session


async def recall(engine, folder, options):
    """The mean share of a question's evidence among ten hits. Each conversation is a workspace."""
    everything = []
    for number, conversation in enumerate(json.loads(Path(options.file).read_text()), 1):
        (workspace := folder / str(number)).mkdir()
        places = {}
        for messages in conversation["sessions"]:
            texts = [f"{m['speaker']}: " * options.names + m["text"] for m in messages]
            session = await store_session(engine, workspace, texts)
            places |= {m["id"]: (session.id, text) for m, text in zip(messages, texts, strict=True)}
        if embedder := engine.setup.embedder:
            await engine.store.recall.catch_up()
            await engine.store.recall.embed(embedder)
        shares = []
        for question in conversation["questions"]:
            found = await search_memory(engine, question["question"], str(workspace))
            assert not found.notice, found.notice
            hits = {(hit.session_id, hit.text) for hit in found.hits}
            shares.append(statistics.mean(places.get(id) in hits for id in question["evidence"]))
        print(f"conversation {number}: {100 * statistics.mean(shares):.1f} ({len(shares)} questions)")
        everything += shares
    print(f"recall at ten: {100 * statistics.mean(everything):.1f}")


class Language:
    """Words whose frequencies follow Zipf's law, with no stop words: the commonest is in most messages."""

    def __init__(self):
        self.random = random.Random(0)
        self.words = ["".join(self.random.choices("bcdfghklmnprtvz", k=7)) for _ in range(50_000)]
        self.weights = list(itertools.accumulate(1 / rank for rank in range(1, 50_001)))

    def text(self, length):
        return " ".join(self.random.choices(self.words, cum_weights=self.weights, k=length))


async def timed(label, work, times=50):
    await work()
    taken, processor = [], time.process_time()
    for _ in range(times):
        began = time.perf_counter()
        await work()
        taken.append(1000 * (time.perf_counter() - began))
    busy = 1000 * (time.process_time() - processor) / times
    print(f"{label}: median {statistics.median(taken):.1f} ms, worst {max(taken):.1f}, processor {busy:.1f}")


async def fill(engine, folder, language, messages):
    began = time.perf_counter()
    sessions = [
        await store_session(engine, folder, [language.text(20) for _ in range(100)])
        for _ in range(messages // 100)
    ]
    while not await engine.store.recall.catch_up():
        pass  # The engine's upkeep is at it.
    print(f"made, stored and indexed {messages:,} messages in {time.perf_counter() - began:.0f} s")
    return sessions


class Okay:
    async def reply(self, *_):
        return Message("assistant", "Okay.")


async def scale(engine, folder, options):
    async def turns(label):
        session = await engine.create_session(NewSession(str(folder)))

        async def turn():
            run = await engine.start(session.id, Prompt(language.text(8)), Parts(Model("okay", Okay())))
            assert (await run.result()).status == "done"

        await timed(label, turn)

    def load():
        session = language.random.choice(sessions)
        return engine.store.branch(session.id, session.head)

    language = Language()
    await turns("a turn, empty store")
    sessions = await fill(engine, folder, language, options.messages or 1_000_000)
    await turns("a turn, full store")
    for length in (1, 3, 8):
        await timed(
            f"search, {length} words", lambda n=length: search_memory(engine, language.text(n), str(folder))
        )
    await timed("loading a session", load)
    await engine.store.delete_session(sessions[0].id)
    began = time.perf_counter()
    before, after = await engine.store.vacuum()
    print(f"vacuum: {time.perf_counter() - began:.0f} s, {before / 1e6:.0f} MB to {after / 1e6:.0f} MB")


class RandomEmbedder:
    """Stands in for a model of 384 dimensions, whose own time is not ours to measure."""

    name, local = "random", False

    async def embed(self, texts):
        vectors = [[random.random() - 0.5 for _ in range(384)] for _ in texts]
        return [[value / size for value in vector] for vector in vectors if (size := math.hypot(*vector))]


async def vectors(engine, folder, options):
    await fill(engine, folder, Language(), options.messages or 100_000)
    recall, embedder = engine.store.recall, RandomEmbedder()
    await recall.embed(embedder)
    query = MemoryQuery("anything", by="meaning")
    await timed("search by meaning", lambda: recall.search(query, Bounds(str(folder)), embedder))


async def main(options):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        settings = {"data_dir": str(folder / "data"), "find_local_servers": False}
        (folder / "agent.yaml").write_text(
            json.dumps(settings | {"memory": {"embeddings": options.embeddings}})
        )
        os.environ["AGENT_EXT_CONFIG"] = str(folder / "agent.yaml")
        engine = Engine()
        try:
            await globals()[options.what](engine, folder, options)
        finally:
            await engine.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["recall", "scale", "vectors"])
    parser.add_argument("file", nargs="?", help="conversations with `sessions` and `questions`, in JSON")
    parser.add_argument("--embeddings", default="")
    parser.add_argument("--names", action="store_true", help="begin each message with its speaker's name")
    parser.add_argument("--messages", type=int)
    asyncio.run(main(parser.parse_args()))
