import concurrent.futures
import dataclasses
import enum
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import tracemalloc

import numpy
import pandas
import polars
import pyarrow
import pydantic
import pytest

from agent_ext import Agent, Image, RowError, RunFailed
from agent_ext.client import local
from agent_ext.errors import BadRequest
from tests.jupyter_server import configure
from tests.model_server import Reply


@dataclasses.dataclass
class Echo:
    n: int
    parity: str


def row_of(request):
    return (
        next(m for m in request["messages"] if m["role"] == "user")["content"]
        .split("<row>\n")[1]
        .split("\n</")[0]
    )


def double(request):
    return json.dumps({"value": 2 * int(row_of(request))})


@pytest.fixture
def agent(model, tmp_path):
    model.default = double
    return Agent(workspace=tmp_path)


def test_a_list_gives_a_list_in_order_and_a_second_run_is_free(agent, model, tmp_path):
    assert agent.map(range(50), "double it", output=int) == [2 * n for n in range(50)]
    assert "tools" not in model.requests[0]
    assert Agent(workspace=tmp_path).map(range(52), "double it", output=int)[-3:] == [98, 100, 102]
    assert len(model.requests) == 52
    assert local.shared().call("GET", "usage")["total"]["input_tokens"] > agent.usage.input_tokens > 0
    agent.map([1], "double it", output=int, fresh=True)
    assert len(model.requests) == 53


@pytest.mark.parametrize("library", [pandas, polars])
def test_a_frame_gets_columns_and_one_failure_loses_nothing(agent, model, library):
    def answer(request):
        n = json.loads(row_of(request))["n"]
        return (
            Reply(status=400, error="no nulls") if n is None else json.dumps({"n": int(n), "parity": "odd"})
        )

    model.default = answer
    frame = library.DataFrame({"n": [1, None, 3]})
    with pytest.warns(UserWarning, match="1 of 3 rows have no result. Row 1.*no nulls"):
        result = agent.map(frame, "describe", output=Echo)
    assert type(result) is library.DataFrame and list(frame.columns) == ["n"]
    assert list(result.columns) == ["n", "n_agent", "parity", "error"]
    assert [result["n_agent"][i] for i in (0, 2)] == [1, 3]
    assert "no nulls" in result["error"][1]


def test_a_pandas_index_is_kept_and_shown_if_it_has_a_name(agent, model):
    model.default = row_of
    frame = pandas.DataFrame(
        {"x": [pandas.NaT, pandas.Timestamp(2027, 1, 2)]}, pandas.Index(["b", "b"], name="id")
    )
    result = agent.map(frame, "echo")
    assert list(result.index) == ["b", "b"]
    assert list(result.output) == ['{"id":"b","x":null}', '{"id":"b","x":"2027-01-02 00:00:00"}']


def test_rows_and_prompts_are_never_templates_mentions_or_commands(agent, model, tmp_path):
    (tmp_path / "private.txt").write_text("confidential")
    model.default = row_of
    rows = ["{prompt} {0} %s $x", "/reset", "@private.txt", ""]
    assert agent.map(rows[:3], "{text} $y") == rows[:3]
    assert all(b"{text} $y" in body and b"confidential" not in body for body in model.bodies)


def test_concurrency_is_bounded_and_narrows_on_429(agent, model):
    slots, together = threading.Semaphore(2), threading.Barrier(8, timeout=30)
    first = iter(range(8))

    def answer(request):
        if next(first, None) is not None:
            together.wait()
        if not slots.acquire(blocking=False):
            return Reply(status=429, error="slow down", headers={"retry-after-ms": "1"})
        try:
            threading.Event().wait(0.04)
            return double(request)
        finally:
            slots.release()

    model.default = answer
    assert agent.map(range(60), "double it", output=int, concurrency=8) == [2 * n for n in range(60)]
    assert len(model.requests) > 60


def test_a_budget_stops_it_and_the_rest_can_be_bought_later(agent, model, home):
    model.default = lambda request: Reply(double(request), usage=(100, 0))
    provider = {"name": "mock", "base_url": model.url, "models": [{"id": "m", "price": {"input": 1000}}]}
    configure(home / "jupyter_config_dir", model.url, providers=[provider])
    with pytest.warns(UserWarning, match="budget"):
        partial = agent.map(range(20), "double it", output=int, budget=0.45, concurrency=1)
    assert partial[:5] == [0, 2, 4, 6, 8] and all(isinstance(row, RowError) for row in partial[5:])
    assert agent.map(range(20), "double it", output=int)[-1] == 38
    assert len(model.requests) == 20


def test_a_budget_without_a_price_stops_after_one_row(agent, model):
    with pytest.warns(UserWarning, match="price is unknown"):
        agent.map(range(20), "double it", output=int, budget=1)
    assert len(model.requests) == 1


def test_a_refused_key_raises_early(agent, model):
    model.default = Reply(status=401, error="bad key")
    with pytest.raises(RunFailed, match="api_key"):
        agent.map(range(1000), "go")
    assert len(model.requests) < 40


@pytest.mark.parametrize("blow", [signal.SIGINT, signal.SIGKILL])
def test_after_an_interrupt_or_a_crash_only_unfinished_rows_are_paid_for(agent, model, tmp_path, blow):
    model.script(*[double] * 10, Reply(["", threading.Event()]))
    code = "from agent_ext import Agent; Agent().map(range(20), 'double it', output=int, concurrency=1)"
    with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        assert model.holding.wait(60)
        process.send_signal(blow)
    assert agent.map(range(20), "double it", output=int) == [2 * n for n in range(20)]
    assert len(model.requests) == 11 + 10


def test_a_process_pool(agent, model):
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert agent.map(range(40), "double it", output=int, executor=pool) == [2 * n for n in range(40)]
    assert agent.map(range(40), "double it", output=int)[-1] == 78
    assert len(model.requests) == 40


def test_a_dask_cluster_of_two_processes(model, tmp_path):
    from distributed import Client

    both = threading.Barrier(8, timeout=60)
    first = iter(range(8))

    def answer(request):
        if request["messages"][-1]["role"] == "tool":
            return request["messages"][-1]["content"]
        if next(first, None) is not None:
            both.wait()
        return Reply(calls=[("pid", {})])

    def pid() -> int:
        return os.getpid()

    model.default = answer
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with Client(**options, local_directory=str(tmp_path)) as cluster:
        pids = Agent(workspace=tmp_path, tools=[pid]).map(range(48), "where?", output=int, executor=cluster)
    assert len(pids) == 48 and len(set(pids) - {os.getpid()}) == 2


def test_nested_outputs_become_polars_structs_and_lose_no_field(agent, model):
    class Part(pydantic.BaseModel):
        colour: enum.Enum("Colour", {"red": "red"})

    class Order(pydantic.BaseModel):
        parts: list[Part]
        counts: dict[str, int]

    answers = [{"parts": [], "counts": {"a": 1}}, {"parts": [{"colour": "red"}], "counts": {"b": 2}}]
    model.default = lambda request: json.dumps(answers[json.loads(row_of(request))["n"]])
    result = agent.map(polars.DataFrame({"n": [0, 1]}), "read", output=Order)
    assert result["parts"].to_list() == [[], [{"colour": "red"}]]
    assert result["counts"].to_list() == [{"a": 1, "b": None}, {"a": None, "b": 2}]
    assert result["error"].dtype == polars.String


def test_rows_keep_their_names_or_are_refused(agent, model):
    model.default = row_of
    frame = pandas.DataFrame({"a": [1], "b": ["x"]})
    assert agent.map([frame.iloc[0], *frame.itertuples(index=False)], "echo") == ['{"a":1,"b":"x"}'] * 2
    for rows in (pyarrow.table(frame), [Image("image/png", "AAAA")]):
        with pytest.raises(BadRequest, match=r"not a Table|can't be an image"):
            agent.map(rows, "echo")


def test_a_tool_that_reads_the_store_gets_an_answer_and_no_crash(model, tmp_path):
    model.script(Reply(calls=[("search_memory", {"query": "pens"})]), lambda r: r["messages"][-1]["content"])
    (said,) = Agent(workspace=tmp_path, tools=["search_memory"]).map([1], "look")
    assert "AttributeError" not in said and "built-in store" in said


@pytest.mark.parametrize("library", [pandas, polars])
def test_a_slice_of_a_large_frame_costs_only_its_rows(agent, model, library):
    model.default = row_of
    frame = library.DataFrame({"n": numpy.arange(10_000_000)})
    agent.map(frame[:1], "echo")
    tracemalloc.start()
    try:
        assert agent.map(frame[-2:], "echo")["output"].to_list() == ['{"n":9999998}', '{"n":9999999}']
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()
