import asyncio
import time

import pytest
from msgspec.structs import replace

from agent_ext.api import MemoryQuery
from agent_ext.errors import ConfigError, ProviderError, StoreError
from agent_ext.memory import DuckStore, database, feed, recall, schema, search
from agent_ext.memory.search import Bounds
from agent_ext.messages import Message, ToolCall
from agent_ext.records import Entry, Session


@pytest.fixture
async def store(tmp_path):
    store = DuckStore(tmp_path)
    yield store
    await store.close()


async def say(store, id, *messages, workspace="/w", created=None):
    said = [Message("user", m) if isinstance(m, str) else m for m in messages]
    entries = [Entry(id, f"{id}-turn", at, m, created or time.time()) for at, m in enumerate(said)]
    await store.write(Session(id=id, workspace=workspace), *entries)


async def texts(store, q="", workspace="/w", embedder=None, **query):
    found = await store.recall.search(MemoryQuery(q, **query), Bounds(workspace), embedder)
    return [hit.text for hit in found.hits]


class Topics:
    local = False

    def __init__(self, name="topics", topics=("cat kitten", "car truck")):
        self.name, self.topics, self.seen = name, topics, []

    async def embed(self, texts):
        self.seen += texts
        vectors = [[float(any(w in text for w in topic.split())) for topic in self.topics] for text in texts]
        return [[*vector, float(not any(vector))] for vector in vectors]


async def test_a_match_comes_first_and_brings_its_answer(store):
    await say(store, "a", "Which port does the database use?", Message("assistant", "5432."))
    await say(store, "b", "Something else")
    assert await texts(store, "database ports") == ["Which port does the database use?", "5432."]


@pytest.mark.parametrize("q", ['"', "a OR", "NEAR(x*", "the", "'; DROP TABLE words", "\0", "\ud800"])
async def test_a_query_is_only_words(store, q):
    await say(store, "a", "hello")
    assert await texts(store, q) == await texts(store, q, by="recency") == []


async def test_a_session_is_found_only_in_the_workspace_that_it_is_in_now(store):
    await say(store, "a", "kitten")
    await say(store, "b", "kitten too", workspace="/w/sub")
    assert await texts(store, "kitten", embedder=Topics()) == await texts(store) == ["kitten"]
    await store.write(Session(id="a", workspace="/moved"))
    assert await texts(store, "kitten", embedder=Topics()) == await texts(store) == []
    assert await texts(store, "kitten", "/moved") == ["kitten"]


async def test_filters_by_tool_and_age_and_order_by_recency(store):
    call = Message("assistant", "Looking", tool_calls=(ToolCall("1", "grep", {"pattern": "needle"}),))
    await say(store, "new", call, Message("tool", "needle found", name="grep"), "a needle", "last")
    await say(store, "old", "needle needle", created=1000)
    assert set(await texts(store, "needle", tool="grep")) == {"Looking", "needle found"}
    assert "needle needle" not in await texts(store, "needle", days=1)
    assert await texts(store, "needle", by="recency") == [
        "a needle",
        "needle found",
        "Looking",
        "needle needle",
    ]
    assert await texts(store, limit=1) == ["last"]


async def test_what_is_rewritten_or_deleted_is_no_longer_found_by_any_process(store, tmp_path):
    await say(store, "a", "kitten")
    assert await texts(store, "cat", embedder=Topics()) == ["kitten"]
    other = DuckStore(tmp_path)
    await say(other, "a", "truck")
    assert await texts(store, "kitten", embedder=Topics()) == []
    assert await texts(store, "car", embedder=Topics()) == ["truck"]
    await other.delete_session("a")
    await say(other, "a", "again")
    await other.close()
    assert await texts(store, "truck", embedder=Topics()) == []
    assert await texts(store) == ["again"]


async def test_an_old_message_with_all_the_words_is_found_where_each_is_common(store, monkeypatch):
    monkeypatch.setattr(search, "_POSTINGS", 40)
    monkeypatch.setattr(feed, "SLICE", 25)
    await say(store, "old", "red fox")
    await say(store, "new", *["red hen", "grey fox"] * 30)
    assert "red fox" in await texts(store, "red fox", limit=100)


async def test_vectors_are_made_once_and_again_for_another_model(store):
    await say(store, "a", "my kitten")
    await say(store, "b", "a truck")
    await say(store, "c", "a cat elsewhere", workspace="/other")
    first, second = Topics(), Topics("second", ("car truck", "cat kitten"))
    for embedder in (first, first, second):
        assert await texts(store, "cat", embedder=embedder, by="meaning") == ["my kitten"]
    assert sorted(first.seen) == ["a truck", "cat", "cat", "my kitten"]
    with pytest.raises(ConfigError, match=r"memory\.embeddings"):
        await texts(store, "cat", by="meaning")


async def test_a_local_model_gets_a_reply_with_what_it_answers(store):
    await say(store, "a", "Which pet?", "A cat")
    embedder = Topics()
    embedder.local = True
    await texts(store, "kitten", embedder=embedder)
    assert embedder.seen == ["kitten", "Which pet?", "Which pet?\nA cat"]


async def test_a_word_that_is_everywhere_is_left_out_of_the_querys_vector(store):
    await say(store, "a", *["acme report"] * 40)
    for query, embedded in [("the Acme kitten", "the kitten"), ("the acme", "the acme")]:
        await texts(store, query, embedder=(embedder := Topics()))
        assert embedder.seen[0] == embedded


async def test_a_search_says_what_a_slow_or_failing_embedder_left_out(store, monkeypatch):
    class Stuck(Topics):
        async def embed(self, texts):
            return await super().embed(texts) if texts == ["kitten"] else await asyncio.Future()

    class Broken(Topics):
        async def embed(self, texts):
            raise ProviderError("It is down.")

    monkeypatch.setattr(recall, "MEANING_SECONDS", 0.05)
    await say(store, "a", "my kitten")
    for embedder, notice in [(Stuck(), "by meaning yet: 1."), (Broken(), "It is down.")]:
        found = await store.recall.search(MemoryQuery("kitten"), Bounds("/w"), embedder)
        assert [hit.text for hit in found.hits] == ["my kitten"]
        assert notice in found.notice


async def test_the_index_is_made_anew_when_it_or_the_database_is_replaced(store, tmp_path):
    await say(store, "a", "first")
    (tmp_path / "search.sqlite").write_bytes(b"damaged" * 100)
    with pytest.raises(StoreError, match="delete it"):
        await texts(store)
    (tmp_path / "search.sqlite").unlink()
    assert await texts(store) == ["first"]
    await store.close()
    (tmp_path / "memory.duckdb").unlink()
    await say(store, "b", "second")
    assert await texts(store, "first") == []
    assert await texts(store) == ["second"]


async def test_messages_from_before_the_index_are_found(store, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, database._connect(tmp_path / "memory.duckdb", {}) as db:
        patch.setattr(schema, "MIGRATIONS", dict(list(schema.MIGRATIONS.items())[:1]))
        schema.create(db)
        schema.migrate(db, tmp_path)
        db.execute(
            """INSERT INTO sessions VALUES ('a', '/w', '', '', 0, '{}');
            INSERT INTO messages VALUES (1, 'a', 't', 1, 0, 'user', 'old', '', '', NULL,
                '{"role": "user", "content": ""}')"""
        )
    assert await texts(store, "old") == ["old"]


async def test_a_vacuum_keeps_the_rest_and_its_vectors_and_writing_goes_on(store):
    embedder = Topics()
    await say(store, "a", "my kitten")
    await say(store, "b", "a cat")
    await texts(store, "cat", embedder=embedder)
    await store.delete_session("b")
    await store.vacuum()
    embedder.seen.clear()
    await store.write(replace(await store.session("a"), title="Renamed"))
    await say(store, "c", "a truck")
    assert await texts(store, "cat", embedder=embedder) == await texts(store, "kitten") == ["my kitten"]
    assert embedder.seen == ["cat", "a truck"]
    assert sorted(session.id for session in await store.sessions()) == ["a", "c"]


async def test_the_index_follows_a_database_that_is_restored_from_a_backup(store, tmp_path):
    await say(store, "a", "first")
    await store.close()
    backup = (tmp_path / "memory.duckdb").read_bytes()
    await say(store, "b", "needle", "and", "more")
    assert await texts(store, "needle")
    await store.close()
    (tmp_path / "memory.duckdb").write_bytes(backup)
    await say(store, "c", "private", workspace="/other")
    assert await texts(store, "needle") == []
    assert await texts(store, "private", "/other") == ["private"]
