import asyncio
import os
import shutil
import stat

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from agent_ext.errors import StoreError
from agent_ext.memory import DuckStore, database, schema
from agent_ext.memory.locks import Lock
from agent_ext.messages import Image, Message, Stretch, ToolCall, ToolSpec, Usage
from agent_ext.records import Change, Entry, Session, Spending, Turn
from tests.jupyter_server import until

SESSION = Session(id="s", workspace="/w")


@pytest.fixture
def data(tmp_path):
    return tmp_path / "it's data"


@pytest.fixture
async def store(data):
    store = DuckStore(data)
    yield store
    await store.close()


def turn(id="t", parent=None, session="s"):
    return Turn(id=id, session_id=session, parent_id=parent)


def said(text, turn="t", position=0, session="s", role="user"):
    return Entry(session, turn, position, Message(role, text))


async def texts(store, turn="t"):
    return [message.content for _, messages in await store.branch("s", turn) for message in messages]


async def test_an_unused_store_touches_nothing(data):
    await DuckStore(data).close()
    assert not data.exists()


async def test_every_kind_of_record_comes_back_as_written(store, data):
    stretch = Stretch("a/b", "system", (ToolSpec("f", "does", {"type": "object"}),))
    message = Message(
        "assistant",
        "'; DROP TABLE messages; \0 \u2028 \x1e 🙂",
        images=(Image("image/png", "AAAA"),),
        tool_calls=(ToolCall("c", "f", {"x": [1, None, 1.5]}),),
        usage=Usage(3, 4, cost=0.1),
        native=[{"signature": "x", "b": 1, "a": 2}],
        kept=(Message("user", "earlier"),),
    )
    first, change = turn(), Change("s", "t", 0, "file", "a.txt", {"mode": 420}, b"\0\xff")
    await store.write(SESSION, first, Entry("s", "t", 0, message), stretch, change)
    await store.close()
    assert await store.session("s") == SESSION
    assert await store.branch("s", "t") == [(first, [message])]
    assert await store.stretch(stretch.id) == stretch
    assert await store.changes("t") == [change]
    assert (await store.session("x"), await store.stretch("x"), await store.changes("x")) == (None, None, [])
    await store.close()
    with duckdb.connect(data / "memory.duckdb") as db:
        assert db.sql("SELECT name, arguments FROM tool_calls").fetchall() == [("f", '{"x":[1,null,1.5]}')]


async def test_a_branch_follows_parents_and_leaves_out_siblings(store):
    await store.write(turn("a"), turn("b", "a"), turn("c", "a"), turn("loop", "loop"))
    await store.write(said("2", "a", 10), said("1", "a", 9), said("left", "b"), said("right", "c"))
    assert await texts(store, "c") == ["1", "2", "right"]
    assert await store.branch("another", "c") == []
    assert len(await store.branch("s", "loop")) == 1


def test_the_last_write_wins_wherever_reads_and_deletions_fall(data):
    step = st.tuples(st.integers(0, 2), st.text(max_size=5)) | st.sampled_from(["read", "delete"])

    async def play(store, steps):
        expected = {}
        for step in ["delete", *steps, "read"]:
            if step == "read":
                assert await texts(store) == [expected[at] for at in sorted(expected)]
            elif step == "delete":
                await store.delete_session("s")
                expected.clear()
            else:
                await store.write(turn(), said(step[1], position=step[0]), Stretch("a/b", "recurs"))
                expected[step[0]] = step[1]

    @settings(max_examples=15)
    @given(st.lists(step, max_size=8))
    def check(steps):
        asyncio.run(play(store, steps))

    store = DuckStore(data)
    check()
    asyncio.run(store.close())


async def test_writes_land_in_call_order_even_when_cancelled(store):
    writes = [asyncio.create_task(store.write(turn(), said(str(n)))) for n in range(20)]
    await asyncio.sleep(0)
    for write in writes:
        write.cancel()
    assert await texts(store) == ["19"]


async def test_sessions_are_found_newest_first_by_plain_text_in_any_case(store):
    await store.write(
        Session(id="a", workspace="/w", title="Über 100%", updated=1),
        Session(id="b", workspace="/w", name="n", updated=2),
        Session(id="c", workspace="/x", updated=3),
        said("ÜBER alles", session="b"),
        said("über", session="c", role="tool"),
    )

    async def found(**query):
        return "".join(session.id for session in await store.sessions(**query))

    assert [await found(), await found(limit=1), await found(workspace="/w", name="n")] == ["cba", "c", "b"]
    assert [await found(search=text) for text in ("über", "%", "_", "'", "\ud800")] == ["ba", "a", "", "", ""]


async def test_spending_is_grouped_by_day_and_model(store):
    def reply(session, position, model, created, cost=None):
        message = Message("assistant", "", model=model, usage=Usage(10, 1, cost=cost))
        return Entry(session, "t", position, message, created)

    await store.write(reply("s", 0, "a", 0, 0.5), reply("s", 1, "a", 86399.9), reply("s", 2, "a", 86400))
    await store.write(reply("other", 0, "b", 5), said("free", position=3))
    own = [Spending("1970-01-01", "a", Usage(20, 2, cost=0.5)), Spending("1970-01-02", "a", Usage(10, 1))]
    assert await store.spending("s") == own
    assert await store.spending() == [own[0], Spending("1970-01-01", "b", Usage(10, 1)), own[1]]


async def test_deleting_a_session_removes_all_that_is_its_alone(store):
    own, shared = Stretch("a/b", "own"), Stretch("a/b", "shared")
    await store.write(SESSION, turn(), own, shared, Change("s", "t", 0, "file", "a", {}))
    for position, (session, stretch) in enumerate([("s", own), ("s", shared), ("other", shared)]):
        reply = Message("assistant", session, stretch=stretch.id, usage=Usage(1))
        await store.write(Entry(session, "t", position, reply))
    await store.delete_session("s")
    assert (await store.session("s"), await texts(store), await store.changes("t")) == (None, [], [])
    assert (await store.stretch(own.id), await store.stretch(shared.id)) == (None, shared)
    assert [row.usage for row in await store.spending()] == [Usage(1)]


async def test_a_power_cut_brings_back_no_deleted_session(store, data, tmp_path, monkeypatch):
    synced = {}
    monkeypatch.setattr(database, "IDLE_SECONDS", 3600)
    monkeypatch.setattr(os, "fsync", lambda fd: synced.update({os.fstat(fd).st_ino: os.fstat(fd).st_size}))
    await store.write(SESSION)
    await store.sessions()
    kept = (folded := data / "journal.folded").stat()
    synced[kept.st_ino] = kept.st_size  # The system has written this much by itself.
    await store.delete_session("s")
    os.truncate(folded, synced[kept.st_ino])
    after = DuckStore(shutil.copytree(data, tmp_path / "after"))
    assert await after.sessions() == []
    await after.close()


async def test_the_file_is_let_go_now_and_then_although_it_is_never_idle(store, data, monkeypatch):
    monkeypatch.setattr(database, "IDLE_SECONDS", 3600)
    monkeypatch.setattr(database, "OPEN_SECONDS", 0)
    await store.write(SESSION)
    assert await store.sessions() == [SESSION]
    until(Lock(data / "lease.lock").take_if_free)


async def test_a_record_that_cannot_be_stored_fails_whole_and_blocks_nothing(store):
    for bad in (replace(SESSION, title=None), said("x", position=1 << 70), said(object())):
        with pytest.raises(StoreError, match="can't be stored"):
            await store.write(turn(), said("lost", position=5), bad)
    await store.write(turn(), said("half \ud800"))
    assert await texts(store) == ["half ?"]


async def test_a_message_larger_than_the_memory_limit_is_kept(store):
    await store.write(turn(), said("x" * 35_000_000))
    assert [len(text) for text in await texts(store)] == [35_000_000]


async def test_only_the_user_can_read_the_files(store, data):
    await store.write(SESSION)
    await store.sessions()
    assert stat.S_IMODE(data.stat().st_mode) == 0o700
    assert {stat.S_IMODE(path.stat().st_mode) for path in data.iterdir()} == {0o600}


async def test_migrations_run_once_and_a_newer_format_is_left_alone(store, data, monkeypatch):
    await store.write(SESSION)
    await store.close()
    with monkeypatch.context() as newer:
        newer.setitem(schema.MIGRATIONS, "later", "CREATE TABLE later (x INTEGER)")
        for _ in range(2):
            assert await store.sessions() == [SESSION]
            await store.close()
    before = (data / "memory.duckdb").read_bytes()
    with pytest.raises(StoreError, match="newer agent-ext"):
        await store.write(SESSION)
    assert (data / "memory.duckdb").read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    [lambda good: b"", lambda good: b"SQLite format 3\0" + good, lambda good: good[:13000]],
    ids=["empty", "foreign", "cut"],
)
async def test_a_damaged_database_is_reported_and_kept_until_mended(store, data, damage):
    await store.write(SESSION)
    await store.close()
    path = data / "memory.duckdb"
    good = path.read_bytes()
    path.write_bytes(damage(good))
    for attempt in (store.write(turn()), store.sessions()):
        with pytest.raises(StoreError, match=r"memory\.duckdb"):
            await attempt
    assert path.read_bytes() == damage(good)
    path.write_bytes(good)
    assert await store.sessions() == [SESSION]


async def test_a_directory_that_cannot_be_made_is_tried_again(store, data):
    data.write_text("a file")
    with pytest.raises(StoreError, match="data_dir"):
        await store.write(SESSION)
    data.unlink()
    await store.write(SESSION)
    assert await store.sessions() == [SESSION]
