"""The loop, through `Agent`, against a model service that rejects invalid histories."""

import asyncio
import threading
from collections import Counter

import pytest

from agent_ext import Agent, Context, tool
from agent_ext.errors import RunFailed
from tests.jupyter_server import configure
from tests.model_server import ModelServer, Reply

APIS = ["openai-chat", "openai-responses", "anthropic"]


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def results(model):
    return [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"]


def test_a_run_is_a_numbered_stream_of_events(model, tmp_path):
    model.script(Reply("Adding.", [("add", {"a": 1, "b": 2})]), "It is 3.")
    events = list(Agent(workspace=tmp_path, tools=[add]).stream("1 + 2?"))
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert len({event.run_id for event in events}) == 1
    assert [event.type for event in events if event.type != "message_delta"] == [
        "agent_start",
        *("turn_start", "message_start", "message_end", "tool_call"),
        *("tool_execution_start", "tool_execution_end", "turn_end"),
        *("turn_start", "message_start", "message_end", "turn_end"),
        "agent_end",
    ]
    assert (events[-1].status, events[-1].text, results(model)) == ("done", "It is 3.", ["3"])


def test_usage_sums_the_rounds_and_is_priced_from_the_settings(model, home, tmp_path):
    priced = {"id": "m", "price": {"input": 2, "output": 10}}
    provider = {"name": "mock", "api": "openai-chat", "base_url": model.url, "models": [priced]}
    configure(home / "jupyter_config_dir", model.url, providers=[provider])
    model.script(Reply(calls=[("add", {"a": 1, "b": 2})]), "3")
    events = list(Agent(workspace=tmp_path, tools=[add]).stream("go"))
    rounds, usage = [e.message.usage for e in events if e.type == "message_end"], events[-1].usage
    assert usage.input_tokens == sum(round.input_tokens for round in rounds) > 0
    assert usage.cost == pytest.approx((2 * usage.input_tokens + 10 * usage.output_tokens) / 1e6)
    assert usage.seconds > 0


def test_failed_calls_are_text_for_the_model(model, tmp_path):
    def explode():
        raise ValueError("no such region")

    calls = [("add", {"a": "one", "b": 2}), ("ad", {}), ("explode", {}), ("add", {"a": 1, "b": 1})]
    model.script(Reply(calls=calls), "ok")
    events = list(Agent(workspace=tmp_path, tools=[add, explode]).stream("go"))
    assert [event.name for event in events if event.type == "tool_call"] == ["add", "ad", "explode", "add"]
    assert results(model) == [
        "Invalid arguments: a must be integer. Call it as add(a, b).",
        "There is no tool `ad`; the tools are add, explode.",
        "ValueError: no such region",
        "2",
    ]


def test_reads_overlap_and_writes_keep_their_place(model, tmp_path):
    together, order = threading.Barrier(2, timeout=30), []

    @tool(effect="read")
    def look(name: str):
        together.wait()
        order.append(name)

    @tool(effect="write")
    def change(name: str):
        order.append(name)

    steps = [("look", "a"), ("look", "a"), ("change", "b"), ("change", "c"), ("look", "d"), ("look", "d")]
    model.script(Reply(calls=[(name, {"name": value}) for name, value in steps]), "ok")
    Agent(workspace=tmp_path, tools=[look, change], approve=True).run("go")
    assert "".join(order) == "aabcdd"


@pytest.mark.parametrize(
    ("limits", "arguments", "named"),
    [({}, {"max_rounds": 2}, "2 rounds"), ({"run_tokens": 1}, {}, "limits.run_tokens")],
)
def test_a_limit_ends_the_run_and_it_can_go_on(model, home, tmp_path, limits, arguments, named):
    configure(home / "jupyter_config_dir", model.url, limits=limits)
    rounds = arguments.get("max_rounds", 1)
    model.script(*[Reply(calls=[("add", {"a": n, "b": 1})]) for n in range(rounds)], "finished")
    agent = Agent(workspace=tmp_path, tools=[add], **arguments)
    with pytest.raises(RunFailed, match=named) as failure:
        agent.run("go")
    assert failure.value.result.status == "limit"
    assert agent.run("go on").text == "finished"


def test_the_time_limit_stops_a_tool(model, tmp_path):
    def wait():
        threading.Event().wait(60)

    model.script(Reply(calls=[("wait", {})]), "fine")
    agent = Agent(workspace=tmp_path, tools=[wait])
    with pytest.raises(RunFailed, match="time limit"):
        agent.run("go", timeout=1.5)
    assert agent.run("again").text == "fine"


def test_a_repeated_failing_call_ends_the_run(model, tmp_path):
    model.script(*[Reply(calls=[("add", {"a": 1})])] * 3)
    with pytest.raises(RunFailed, match=r"same failing call 3 times.*Invalid arguments"):
        Agent(workspace=tmp_path, tools=[add]).run("go")


def test_a_call_may_fail_again_after_something_worked(model, tmp_path):
    bad, good = Reply(calls=[("add", {})]), Reply(calls=[("add", {"a": 1, "b": 1})])
    model.script(bad, bad, good, bad, bad, "done")
    assert Agent(workspace=tmp_path, tools=[add]).run("go").text == "done"


@pytest.mark.parametrize("api", APIS)
def test_an_empty_reply_is_tried_once_more_and_then_explained(model, home, tmp_path, api):
    configure(home / "jupyter_config_dir", model.url, api)
    model.script("", "here", "", "", "back")
    agent = Agent(workspace=tmp_path, scope="ask")
    assert agent.run("one").text == "here"
    with pytest.raises(RunFailed, match="returned nothing"):
        agent.run("two")
    assert agent.run("three").text == "back"


@pytest.mark.parametrize("api", APIS)
def test_a_message_sent_mid_tool_steers_the_next_round(model, home, tmp_path, api):
    configure(home / "jupyter_config_dir", model.url, api)

    def work():
        agent.steer("use metric units")

    model.script(Reply(calls=[("work", {})], reasoning="hm"), "ok", "reloaded")
    agent = Agent(workspace=tmp_path, tools=[work], session="s")
    assert [event.message for event in agent.stream("go") if event.type == "steer"] == ["use metric units"]
    assert b"use metric units" in model.bodies[1]
    agent.close()
    assert Agent(workspace=tmp_path, tools=[work], session="s").run("and?").text == "reloaded"


def test_a_message_sent_during_the_last_reply_gets_its_own_round(model, tmp_path):
    release = threading.Event()
    model.script(Reply(["first", release, " answer"]), "second answer")
    agent = Agent(workspace=tmp_path, scope="ask")
    for event in agent.stream("one"):
        if event.type == "message_delta" and not release.is_set():
            agent.steer("two")
            release.set()
    assert event.text == "second answer"
    assert [m["content"] for m in model.requests[1]["messages"][1:]] == ["one", "first answer", "two"]


@pytest.mark.parametrize("api", APIS)
def test_stopping_closes_the_stream_and_keeps_what_was_said(model, home, tmp_path, api):
    configure(home / "jupyter_config_dir", model.url, api)
    model.script(Reply(["half an answer ", threading.Event(), "never"], reasoning="hm"), "next")
    agent = Agent(workspace=tmp_path, scope="ask")
    stream = agent.stream("go")
    next(event for event in stream if event.type == "message_delta")
    stream.close()
    assert model.disconnected.wait(30)
    assert agent.run("again").text == "next"
    assert b"half" in model.bodies[-1]


@pytest.mark.parametrize("api", APIS)
async def test_stopping_mid_tool_leaves_each_call_a_result(model, home, tmp_path, api):
    configure(home / "jupyter_config_dir", model.url, api)
    began, seen = asyncio.Event(), Counter()

    async def slow(context: Context):
        seen["began"] += 1
        began.set()
        await asyncio.Event().wait()

    model.script(Reply(calls=[("add", {"a": 1, "b": 2}), ("slow", {}), ("slow", {})], reasoning="hm"), "next")
    agent = Agent(workspace=tmp_path, tools=[add, slow])
    task = asyncio.create_task(agent.arun("go"))
    await began.wait()
    task.cancel()
    await asyncio.wait([task])
    assert (await agent.arun("again")).text == "next"
    assert seen["began"] == 1
    assert b"partly run" in model.bodies[-1]
    assert b"before this call began" in model.bodies[-1]


@pytest.mark.parametrize("api", APIS)
def test_an_overflow_is_compacted_and_tried_once_more(model, home, tmp_path, api):
    configure(home / "jupyter_config_dir", model.url, api)
    overflow = Reply(status=400, error="prompt is too long: more than the maximum context length")
    model.script(Reply("old " * 500, reasoning="a"), Reply("recent", reasoning="b"), overflow)
    model.script("# Summary\nA greeting.", "fits", "reloaded")
    agent = Agent(workspace=tmp_path, scope="ask", session="s")
    agent.run("first")
    agent.run("second")
    events = list(agent.stream("third"))
    assert "compaction" in [event.type for event in events]
    assert events[-1].text == "fits"
    agent.close()
    Agent(workspace=tmp_path, scope="ask", session="s").run("fourth")
    assert b"old old" not in model.bodies[-1]
    assert b"recent" in model.bodies[-1]


def test_an_overflow_with_nothing_to_drop_says_so(model, tmp_path):
    model.script(Reply(status=400, error="maximum context length exceeded"))
    with pytest.raises(RunFailed, match="Shorten the message"):
        Agent(workspace=tmp_path, scope="ask").run("long")


def test_history_carries_over_when_the_provider_changes(model, home, tmp_path):
    providers = [{"name": api, "api": api, "base_url": model.url, "api_key": "k"} for api in APIS]
    configure(home / "jupyter_config_dir", model.url, providers=providers)
    for api in [*APIS, *APIS]:
        model.script(Reply(calls=[("add", {"a": 1, "b": 2})], reasoning="hm"), f"said by {api}")
        Agent(f"{api}/m", workspace=tmp_path, tools=[add], session="s").run("go")
    assert model.bodies[-1].count(b"said by") == 5


def test_each_request_begins_with_the_one_before(model, tmp_path):
    model.script(Reply(calls=[("list_directory", {"path": "."})]), "one", "two")
    agent = Agent(workspace=tmp_path)
    agent.run("first")
    agent.run("second")
    for before, after in zip(model.requests, model.requests[1:], strict=False):
        assert after["tools"] == before["tools"]
        assert after["messages"][: len(before["messages"])] == before["messages"]


def test_the_default_prompt_names_the_platform_and_is_small(model, tmp_path):
    model.script("ok")
    Agent(workspace=tmp_path).run("hi")
    system = model.requests[0]["messages"][0]["content"]
    assert all(word in system for word in ("OS: ", "Shell: ", "Kernel language: python"))
    assert len(model.bodies[0]) < 8000


def test_the_fallback_model_takes_over(model, home, tmp_path):
    with ModelServer() as spare:
        providers = [
            {"name": n, "api": "openai-chat", "base_url": s.url} for n, s in [("mock", model), ("b", spare)]
        ]
        configure(home / "jupyter_config_dir", model.url, providers=providers, fallback_model="b/small")
        model.script(Reply(status=404, error="no such model"))
        spare.script("from the spare")
        events = list(Agent(workspace=tmp_path, scope="ask").stream("go"))
    assert events[-1].text == "from the spare"
    assert any(event.type == "notice" and "b/small" in event.text for event in events)
