"""Pages, recall, consolidation and the user's hold on them."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_ext import Agent
from agent_ext.errors import BadRequest, Conflict, NotFound
from agent_ext.memory import DuckStore
from agent_ext.records import Fact
from agent_ext.tokens import tokens
from agent_ext.wiki import Wiki, graph, summaries
from agent_ext.wiki.consolidation import Tidying, batches, listing
from agent_ext.wiki.recall import within


def wiki_of(*pairs):
    return Wiki(Wiki(()).filed(Fact(workspace="w", title=t, text=text, created=0) for t, text in pairs))


def test_a_page_linked_from_a_hit_is_recalled_with_it_and_the_user_sees_which(desk):
    desk.learn("Rainfall = Measured by the [[Gauge]].", "Gauge = Reads 2 mm low.", "Lunch = It is at noon.")
    desk.say(desk.session(), "Plot the rainfall")
    first = desk.model.requests[-1]["messages"][1]["content"]
    assert "2 mm low" in first
    assert "noon" not in first
    assert desk.told("notice") == "Recalled from the wiki: Rainfall; Gauge."


def test_nothing_is_recalled_in_a_replay_a_map_a_later_turn_or_another_workspace(desk, tmp_path_factory):
    session = desk.session()
    desk.say(session, "Hello")
    desk.say(session, "/remember Rainfall: it is in furlongs")
    desk.say(session, "Plot the rainfall")
    desk.say(desk.session(), "Plot the rainfall", replay="on")
    desk.say(desk.session(tmp_path_factory.mktemp("other")), "Plot the rainfall")
    with Agent(workspace=desk.workspace) as agent:
        agent.map(["a row"], "Plot the rainfall", replay=False)
    assert len(desk.model.bodies) == 5
    assert b"furlongs" not in b"".join(desk.model.bodies)
    desk.say(desk.session(), "Something else")
    assert "furlongs" in desk.sent


def test_a_corrected_fact_replaces_the_old_one_and_each_session_takes_its_own_with_it(desk):
    old, new = desk.learn("Cutoff = The cutoff is 0.5."), desk.learn("Threshold = The cutoff is now 0.7.")
    desk.notes = ["replace F1 by F2\nmerge P2 into P1"]
    done = desk.wiki("POST", "consolidate")
    assert (done["merged"], done["retired"], done["usage"]["output_tokens"]) == (1, 1, 5)
    [page] = desk.pages().values()
    assert [(f["text"], f["session_id"]) for f in page["facts"]] == [("The cutoff is now 0.7.", new)]
    assert [(f["text"], f["session_id"]) for f in page["retired"]] == [("The cutoff is 0.5.", old)]
    desk.say(desk.session(), "What is the cutoff?")
    assert "now 0.7" in desk.sent
    assert "is 0.5" not in desk.sent
    desk.call("DELETE", f"sessions/{old}")
    assert [(title, page["retired"]) for title, page in desk.pages().items()] == [("Threshold", [])]
    desk.call("DELETE", f"sessions/{new}")
    assert not desk.pages()


def test_a_summary_that_ends_after_its_session_was_deleted_leaves_nothing(desk):
    session = desk.session()
    desk.call("DELETE", f"sessions/{session}")
    late = Fact(workspace=str(desk.workspace), page="p", title="Late", text="words", session_id=session)
    desk.client.submit(desk.client.engine.store.write(late)).result()
    assert not desk.pages()


def test_a_page_from_another_process_is_seen_by_one_that_found_the_wiki_empty(tmp_path):
    async def check():
        ours, theirs = DuckStore(tmp_path), DuckStore(tmp_path)
        assert await ours.facts("w") == await ours.facts("w") == []
        await theirs.write(fact := Fact(workspace="w", page="p", title="T", text="words"))
        assert await ours.facts("w") == [fact]
        await asyncio.gather(ours.close(), theirs.close())

    asyncio.run(check())


def test_idle_consolidation_is_opt_in_and_asks_only_about_a_changed_wiki(desk):
    session = desk.learn("Cutoff = It is 0.5.", "Cutoff = It is 0.7.")
    desk.configure(memory={"consolidate_idle_minutes": 0})
    desk.notes = ["replace F1 by F2"]
    desk.model.requests.clear()
    for _ in range(2):
        desk.say(session, "Thanks")
        desk.settle(session)
    assert desk.facts() == {"Cutoff": ["It is 0.7."]}
    assert len(desk.model.requests) == 3


def test_remember_and_forget(desk):
    session = desk.session()
    for note in ("use metric units", "use UTC", "use UTC", "Plots: no pie charts"):
        desk.say(session, f"/remember {note}")
    assert desk.facts() == {"Notes": ["use metric units", "use UTC"], "Plots": ["no pie charts"]}
    assert "2 facts have those words" in desk.say(session, "/forget use")["text"]
    desk.say(session, "/forget plots")
    desk.say(session, "/forget METRIC")
    assert desk.facts() == {"Notes": ["use UTC"]}
    desk.say(session, "/remember use commas")
    desk.say(session, "/forget all use")
    assert not desk.pages()
    for wrong in ("/remember", "/forget", "/forget nothing", "/remember " + "x" * 2001):
        with pytest.raises(BadRequest):
            desk.say(session, wrong)
    assert not desk.model.requests


def test_a_page_is_edited_and_deleted_and_the_graph_follows(desk, tmp_path_factory):
    session = desk.learn("Rain = See [[gauge]].", "Gauge = Reads low.", "Gauge = Is old.", "Lunch = At noon.")
    gauge, rain = desk.pages()["Gauge"], desk.pages()["Rain"]
    path, (low, old) = f"pages/{gauge['id']}", (fact["id"] for fact in gauge["facts"])
    change = {
        "title": "Meter",
        "facts": [{"id": low, "text": "Reads high."}, {"text": "Is red."}],
        "remove": [old],
    }
    edited = desk.wiki("PATCH", path, change)
    assert [(f["text"], f["session_id"]) for f in edited["facts"]] == [
        ("Reads high.", session),
        ("Is red.", ""),
    ]
    desk.say(session, "/remember Gauge: Is round.")
    drawn = desk.wiki("GET", "graph")
    assert drawn["edges"] == [{"source": rain["id"], "target": gauge["id"]}]
    assert {node["title"]: node["community"] for node in drawn["nodes"]} == {
        "Meter": 0,
        "Rain": 0,
        "Lunch": 1,
    }
    assert drawn["nodes"][0]["title"] == "Meter"
    for stale in ({"title": "lunch"}, {"remove": [old]}):
        with pytest.raises(Conflict):
            desk.wiki("PATCH", path, stale)
    with pytest.raises(NotFound):
        desk.call("DELETE", f"wiki/{path}?workspace={tmp_path_factory.mktemp('other')}")
    desk.wiki("DELETE", path)
    assert desk.pages().keys() == {"Rain", "Lunch"}


def test_two_cliques_with_one_bridge_are_two_communities():
    links = {a: [b for b in group if b > a] for group in ("abcd", "wxyz") for a in group} | {"d": ["w"]}
    found = graph.communities(links)
    assert [len({found[node] for node in group}) for group in ("abcd", "wxyz", "az")] == [1, 1, 2]


def test_pagerank_solves_its_equations():
    # With b dangling: a = 0.075 + 0.425 b, and a + b = 1.
    assert graph.pagerank({"a": ["b"], "b": []}) == pytest.approx({"a": 0.5 / 1.425, "b": 0.925 / 1.425})


PAIRS = st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)))


@given(PAIRS, PAIRS)
def test_no_reply_makes_consolidation_lose_a_fact_or_retire_the_newest(replaces, merges):
    wiki, tidying = wiki_of(*((f"page {n % 3}", f"fact {n}") for n in range(6))), Tidying()
    lines = [*(f"replace F{a} by F{b}" for a, b in replaces), *(f"merge P{a} into P{b}" for a, b in merges)]
    tidying.follow("\n".join(lines), next(batches(wiki, 1000)))
    pages = Wiki((wiki.facts | {fact.id: fact for fact in tidying.applied(wiki)}).values()).pages.values()
    assert sum(len(page.facts + page.retired) for page in pages) == 6
    assert "fact 5" in [fact.text for page in pages for fact in page.facts]
    assert len(pages) == 3 - len(tidying.merges)


def test_a_long_page_is_recalled_and_consolidated_within_budgets():
    wiki = wiki_of(*(("Log", f"entry {n} says little") for n in range(500)), ("Log", "the zebra escaped"))
    [page] = within(wiki.pages.values(), "zebra", 100, 5)
    assert "zebra" in page.text
    assert tokens(page.text) <= 100
    assert max(tokens(listing(batch)) for batch in batches(wiki, 500)) <= 500


@given(
    st.lists(st.sampled_from(["# Summary", "## fact: A", "## Data set: **B**", "- x (turn 2)"]) | st.text())
)
def test_any_reply_is_read_or_declined(lines):
    summary = summaries.read("\n".join(lines), "Title")
    assert summary is None or summary.text or summary.statements
    assert all(s.title and s.text for s in (summary.statements if summary else ()))
