"""Several stores, and real processes, on one directory."""

import asyncio
import os
import signal
import subprocess
import sys
import textwrap

import duckdb
import pytest

from agent_ext.api import MemoryQuery
from agent_ext.errors import StoreError
from agent_ext.memory import DuckStore, recall
from agent_ext.memory.search import Bounds
from agent_ext.messages import Message
from agent_ext.records import Entry, Session

PROGRAM = """
import asyncio, itertools, os, signal, sys
from agent_ext.errors import StoreError
from agent_ext.memory import DuckStore
from agent_ext.records import Session

async def main(store):
{}

asyncio.run(main(DuckStore(sys.argv[1])))
"""


@pytest.fixture
def spawn(tmp_path):
    started = []

    def spawn(body):
        program = PROGRAM.format(textwrap.indent(textwrap.dedent(body), "    "))
        command = [sys.executable, "-u", "-c", program, tmp_path]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, stdin=subprocess.PIPE, text=True))
        return started[-1]

    yield spawn
    for process in started:
        with process:
            process.kill()


@pytest.fixture
async def open_store(tmp_path):
    stores = []

    def open_store(**options):
        stores.append(DuckStore(tmp_path, **options))
        return stores[-1]

    yield open_store
    for store in stores:
        await store.close()


async def ids(store):
    return {session.id for session in await store.sessions(limit=10**6)}


async def test_busy_processes_all_get_their_turn_and_a_kill_loses_nothing_acknowledged(spawn, open_store):
    writers = [
        spawn("""
            for n in itertools.count():
                await store.write(Session(id=f"{os.getpid()}-{n}", workspace="w"))
                print(f"{os.getpid()}-{n}")
                if n % 5 == 0:
                    await store.sessions(limit=1)
        """)
        for _ in range(3)
    ]
    acknowledged = {writer.stdout.readline().strip() for writer in writers for _ in range(60)}
    store = open_store(patience=60)
    assert acknowledged <= await ids(store)
    for writer in writers:
        writer.kill()
        acknowledged.update(line.strip() for line in writer.stdout if line.endswith("\n"))
    assert acknowledged <= await ids(store)


async def test_a_process_that_never_closes_exits_cleanly_and_imports_no_frames(spawn, open_store):
    process = spawn("""
        assert "duckdb" not in sys.modules
        await store.write(Session(id="a", workspace="w"))
        await store.sessions()
        await store.write(Session(id="b", workspace="w"))
        assert not {"pandas", "numpy", "pyarrow"} & set(sys.modules)
    """)
    assert process.wait() == 0
    assert await ids(open_store()) == {"a", "b"}


async def test_a_remembered_session_gives_way_to_what_others_wrote(open_store):
    mine, theirs = open_store(), open_store()
    await mine.write(Session(id="s", workspace="w", title="first"))
    for title in ("in the journal", "folded"):
        await theirs.write(Session(id="s", workspace="w", title=title))
        if title == "folded":
            await theirs.sessions()
        await mine.write(Session(workspace="w"))
        assert (await mine.session("s")).title == title
    await theirs.delete_session("s")
    assert await mine.session("s") is None


async def test_stores_in_one_process_can_begin_at_once(open_store):
    stores = [open_store() for _ in range(3)]
    await asyncio.gather(*(s.write(Session(id=str(n), workspace="w")) for n, s in enumerate(stores)))
    assert await asyncio.gather(*map(ids, stores)) == [{"0", "1", "2"}] * 3


async def test_a_suspended_holder_gives_every_waiting_call_an_error(spawn, open_store):
    holder = spawn("""
        sys.modules["agent_ext.memory.database"].IDLE_SECONDS = 1000
        await store.write(Session(id="a", workspace="w"))
        print()
        os.kill(os.getpid(), signal.SIGSTOP)
    """)
    holder.stdout.readline()
    os.waitpid(holder.pid, os.WUNTRACED)
    store = open_store(patience=0.1)
    failures = await asyncio.gather(*(store.sessions() for _ in range(200)), return_exceptions=True)
    assert all(isinstance(error, StoreError) and "suspended" in str(error) for error in failures)
    holder.send_signal(signal.SIGCONT)
    holder.wait()
    assert await ids(store) == {"a"}


async def test_a_foreign_process_is_reported_while_a_chat_under_way_goes_on(spawn, open_store):
    store = open_store(patience=0.1)
    await store.write(Session(id="a", workspace="w"))
    await store.sessions()
    other = open_store()
    await other.sessions()
    await other.close()
    foreign = spawn("""
        import duckdb
        with duckdb.connect(sys.argv[1] + "/memory.duckdb"):
            print()
            sys.stdin.read()
    """)
    foreign.stdout.readline()
    with pytest.raises(StoreError, match="Another program has"):
        await store.sessions()
    await store.write(Session(id="b", workspace="w"))
    foreign.communicate()
    assert await ids(store) == {"a", "b"}


async def test_a_foreign_connection_in_this_process_is_reported(open_store, tmp_path):
    store = open_store(patience=0.1)
    await store.sessions()
    await store.close()
    with duckdb.connect(tmp_path / "memory.duckdb"), pytest.raises(StoreError, match="Another program has"):
        await store.sessions()


async def test_a_full_disk_is_reported_and_the_next_call_tries_again(spawn, open_store):
    process = spawn("""
        import resource
        await store.write(Session(id="before", workspace="w"))
        _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200, most))
        for call in (store.write(Session(id="lost", workspace="w" * 999)), store.sessions()):
            try:
                await call
            except StoreError:
                print("reported")
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))
        await store.write(Session(id="after", workspace="w"))
    """)
    assert process.communicate()[0].split() == ["reported"] * 2
    assert await ids(open_store()) == {"before", "after"}


async def test_a_large_session_appears_whole_and_holds_up_no_search(open_store, monkeypatch):
    monkeypatch.setattr(recall, "TURN_SECONDS", 0)
    importer, other = open_store(), open_store()

    def search():
        return other.recall.search(MemoryQuery("needle"), Bounds("w"))

    async def pages():
        for at in range(3):
            yield [Entry("s", "t", at, Message("user", "needle"))]
        found = await search()
        assert not found.hits and "being indexed" in found.notice and not await ids(other)

    await importer.add(Session(id="s", workspace="w"), pages(), index=True)
    found = await search()
    assert (len(found.hits), found.notice, await ids(other)) == (3, "", {"s"})


@pytest.mark.parametrize("ending", ["os.kill(os.getpid(), signal.SIGKILL)", "raise StoreError"])
async def test_a_large_session_that_never_got_whole_is_gone_after_a_vacuum(spawn, open_store, ending):
    process = spawn(f"""
        from agent_ext.records import Turn
        async def pages():
            for id in "ab":
                yield [Turn(id=id, session_id="s", parent_id=None)]
            print(len(await store.turns("s")))
            {ending}
        await store.add(Session(id="s", workspace="w"), pages(), index=True)
    """)
    assert process.communicate()[0] == "2\n"
    store = open_store()
    assert not await ids(store)
    await store.vacuum()
    assert not await store.turns("s")
