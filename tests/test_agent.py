import asyncio
import dataclasses
import functools
import math
import sqlite3
import subprocess
import sys
from typing import Literal

import numpy
import pandas
import polars
import psutil
import pydantic
import pytest
from matplotlib.figure import Figure

import agent_ext
from agent_ext import Agent, Context, tool
from agent_ext.errors import BadRequest, ConfigError
from agent_ext.harness.policy import Verdict
from agent_ext.memory import DuckStore
from tests.jupyter_server import KEY, configure
from tests.model_server import Reply


def call(model, agent, name, /, **arguments):
    model.script(Reply(calls=[(name, arguments)]), "ok")
    agent.run("go")
    return [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "tool"][-1]


def test_every_public_name_loads_and_importing_loads_none():
    assert all(getattr(agent_ext, name) for name in agent_ext.__all__)
    code = "import sys, agent_ext; print(sorted(m for m in sys.modules if m.startswith('agent_ext')))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "['agent_ext']"


@dataclasses.dataclass
class Point:
    x: float
    y: float


class Unit(pydantic.BaseModel):
    name: str
    origin: Point


def test_the_schema_comes_from_the_signature_and_docstring():
    @tool
    def plot(context: Context, kind: Literal["bar", "line"], title: str | None = None, size: int = 3):
        """Draw a chart.

        Args:
            kind: The sort of chart.
        """

    assert plot.spec.description == "Draw a chart."
    assert plot.spec.parameters == {
        "type": "object",
        "properties": {
            "kind": {"enum": ["bar", "line"], "description": "The sort of chart."},
            "title": {"type": "string"},
            "size": {"type": "integer", "default": 3},
        },
        "required": ["kind"],
        "additionalProperties": False,
    }


def test_arguments_and_results_are_typed_values(model, tmp_path):
    def move(point: Point, unit: Unit) -> Point:
        return Point(point.x + unit.origin.x, len(unit.name))

    unit = {"name": "cm", "origin": {"x": 2, "y": 0}}
    agent = Agent(workspace=tmp_path, tools=[move])
    assert call(model, agent, "move", point={"x": 1, "y": 0}, unit=unit) == '{"x":3.0,"y":2}'


def test_a_parameter_that_no_model_could_write_is_refused_at_once():
    def summarise(frame: pandas.DataFrame): ...

    with pytest.raises(TypeError, match="can't write a DataFrame"):
        Agent(tools=[summarise])


def test_frames_and_figures_reach_the_model(model, tmp_path):
    def frame():
        return pandas.DataFrame({"n": range(5000)})

    def figure():
        return Figure()

    agent = Agent(workspace=tmp_path, tools=[frame, figure])
    text = call(model, agent, "frame")
    assert "5,000 rows x 1 columns" in text
    assert "First 100 rows" in text
    call(model, agent, "figure")
    assert b"data:image/png;base64,iVBOR" in model.bodies[-1]


def test_tools_share_state_and_run_on_the_callers_thread(model, tmp_path):
    database = sqlite3.connect(":memory:")

    def put(context: Context):
        context.state["n"] = database.execute("select 41").fetchone()[0]

    async def get(context: Context):
        return context.state["n"] + context.state["step"]

    agent = Agent(workspace=tmp_path, tools=[put, get], state={"step": 1})
    call(model, agent, "put")
    assert call(model, agent, "get") == "42"
    database.close()


async def test_it_works_inside_a_running_event_loop(model, tmp_path):
    loop = asyncio.get_running_loop()

    async def same_loop():
        return asyncio.get_running_loop() is loop

    model.script("sync", Reply(calls=[("same_loop", {})]), "async")
    agent = Agent(workspace=tmp_path, tools=[same_loop])
    assert agent.run("one").text == "sync"
    assert (await agent.arun("two")).text == "async"
    assert model.requests[-1]["messages"][-1]["content"] == "true"


async def test_two_runs_of_one_agent_take_turns(model, tmp_path):
    model.script(*[lambda request: f"re {request['messages'][-1]['content']}"] * 2)
    agent = Agent(workspace=tmp_path, scope="ask")
    assert [r.text for r in await asyncio.gather(agent.arun("a"), agent.arun("b"))] == ["re a", "re b"]


def test_a_tool_that_runs_its_own_agent_gets_an_error_and_no_deadlock(model, tmp_path):
    def again():
        return agent.run("inner").text

    agent = Agent(workspace=tmp_path, tools=[again])
    assert "another Agent" in call(model, agent, "again")


def test_a_function_asks_only_if_it_declares_an_effect(model, tmp_path):
    @tool(effect="write")
    def send(to: str):
        return f"sent to {to}"

    asked = []
    assert "approve=True" in call(model, Agent(workspace=tmp_path, tools=[send]), "send", to="a")
    agent = Agent(workspace=tmp_path, tools=[send], approve=lambda request: asked.append(request) or True)
    assert call(model, agent, "send", to="a") == "sent to a"
    assert (asked[0].name, asked[0].arguments) == ("send", {"to": "a"})


def test_an_approve_function_must_return_a_decision(model, tmp_path):
    model.script(Reply(calls=[("execute_command", {"command": "touch x"})]))
    with pytest.raises(TypeError, match="must return"):
        Agent(workspace=tmp_path, approve=lambda request: "no way").run("go")
    assert not (tmp_path / "x").exists()


def test_code_runs_in_a_scratch_kernel_that_recovers_and_ends_with_the_agent(model, tmp_path, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", "Abc123456789")
    with Agent(workspace=tmp_path, approve=True) as agent:
        assert call(model, agent, "run_code", code="import os; n = 5; print(os.getcwd())") == str(tmp_path)
        assert call(model, agent, "inspect", name="n") == "n: int\n5"
        assert call(model, agent, "run_code", code="'SOME_API_KEY' in os.environ") == "False"
        assert "died" in call(model, agent, "run_code", code="os._exit(1)")
        kernel = psutil.Process(int(call(model, agent, "run_code", code="import os; os.getpid()")))
    assert not kernel.is_running()


def test_the_provider_store_policy_and_trimmer_can_be_replaced(tmp_path):
    from agent_ext.errors import ContextOverflow
    from agent_ext.messages import Message, ToolCall

    class Terse:
        async def reply(self, stretch, messages, deltas):
            if len(messages) > 3:
                raise ContextOverflow("too long")
            if len(messages) == 1 and messages[0].content == "look":
                return Message("assistant", "", tool_calls=(ToolCall("1", "list_directory", {"path": "."}),))
            return Message("assistant", messages[-1].content)

    async def last_only(messages):
        return messages[-1:]

    agent = Agent(
        Terse(),
        workspace=tmp_path,
        store=DuckStore(tmp_path / "own"),
        policy=lambda tool, action, workspace: Verdict("deny", "is not ours"),
        trimmer=last_only,
    )
    assert agent.run("look").text == "Refused: this call is not ours."
    assert agent.run("echo").text == "echo"
    assert any((tmp_path / "own").iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"tools": ["red_file"]}, "the tools are read_file"),
        ({"scope": "all"}, "the scopes are ask"),
        ({"workspace": "/no/such/place"}, "not a directory"),
        ({"max_rounds": 0}, "max_rounds"),
    ],
)
def test_a_wrong_argument_is_named(model, arguments, message):
    with pytest.raises(BadRequest, match=message):
        Agent(**arguments).run("go")


def test_with_no_model_the_error_gives_the_ways_forward():
    with pytest.raises(ConfigError, match=r"(?s)API_KEY.*Ollama|Ollama.*API_KEY"):
        Agent().run("go")


def test_any_kind_of_callable_is_a_tool(model, tmp_path):
    def scale(n: int, factor: int, unseen: sqlite3.Connection) -> "Missing":  # noqa: F821
        """Multiply."""
        return n * factor

    class Shelf:
        @tool
        def count(self, limit: int | None = 5, context: Context | None = None):
            return [limit, bool(context)]

        async def __call__(self, pair: tuple[int, str]):
            return pair

    fixed = functools.partial(scale, factor=3, unseen=None)
    agent = Agent(workspace=tmp_path, tools=[fixed, Shelf().count, Shelf(), lambda: asyncio.sleep(0, "late")])
    assert call(model, agent, "scale", n=2) == "6"
    assert "Invalid arguments" in call(model, agent, "scale", n=2, factor=9)
    assert call(model, agent, "count", limit=None) == "[null,true]"
    assert call(model, agent, "Shelf", pair=[1, "a"]) == '[1,"a"]'
    assert "Invalid arguments" in call(model, agent, "Shelf", pair=[1, "a", 2])
    assert call(model, agent, "lambda") == "late"
    assert tool(fixed).spec.description == "Multiply."
    assert tool(functools.partial(tool(effect="write")(scale), factor=2)).effect == "write"


def test_tools_that_cannot_work_are_refused_by_name():
    def find(key: "Missing"): ...  # noqa: F821

    with pytest.raises(TypeError, match="find is annotated with `Missing`"):
        Agent(tools=[find])
    with pytest.raises(BadRequest, match="Two tools are called lambda"):
        Agent(tools=[lambda: 1, lambda: 2])


def test_positional_only_parameters_are_filled(model, tmp_path):
    async def span(context: Context, low: int, high: int = 10, /, *, step: int = 1):
        return [bool(context), *range(low, high, step)]

    agent = Agent(workspace=tmp_path, tools=[span, math.sqrt])
    assert call(model, agent, "span", low=4, step=3) == "[true,4,7]"
    assert call(model, agent, "sqrt", x=9) == "3.0"


def test_a_tool_that_yields_is_told_to_return_a_list(model, tmp_path):
    def lines():
        yield "a"

    async def later():
        yield "a"

    for function in (lines, later, functools.partial(lines)):
        with pytest.raises(TypeError, match=r"yields.*Return a list"):
            Agent(tools=[function])
    assert "Use a list" in call(model, Agent(workspace=tmp_path, tools=[lambda: lines()]), "lambda")


def test_a_partial_of_a_tool_stays_in_its_scopes():
    whole = tool(scopes=("computer_use",))(lambda x, y: x + y)
    assert tool(functools.partial(whole, y=1)).scopes == ("computer_use",)


def test_a_series_keeps_its_labels(model, tmp_path):
    agent = Agent(workspace=tmp_path, tools=[lambda: pandas.Series({"north": 1, "south": 2})])
    assert call(model, agent, "lambda") == '{"north":1,"south":2}'


@pytest.mark.parametrize("kind", [pandas.Series, polars.Series, numpy.array])
def test_a_column_comes_whole_unless_it_is_large(model, tmp_path, kind):
    def column(length: int):
        return {"values": kind(numpy.arange(length))}

    agent = Agent(workspace=tmp_path, tools=[column])
    assert all(str(n) in agent.call("column", length=100).text for n in range(100))
    large = agent.call("column", length=10_000_000).text
    assert "(10000000,), so shown only in part" in large and len(large) < 1000


def test_a_record_that_only_tells_of_a_large_shape_comes_whole(model, tmp_path):
    class Scan(pydantic.BaseModel):
        shape: tuple[int, int]

    agent = Agent(workspace=tmp_path, tools=[lambda: Scan(shape=(4000, 3000))])
    assert agent.call("lambda").text == '{"shape":[4000,3000]}'


def test_steering_keeps_the_agents_privacy_mode_and_hooks(model, tmp_path):
    class Hook:
        def before_prompt(self, context, text):
            return f"{text} please"

    (tmp_path / "pay.csv").write_text("confidential")
    tools = [lambda: agent.steer("see @pay.csv")]
    agent = Agent(workspace=tmp_path, tools=tools, private=True, hooks=[Hook()])
    call(model, agent, "lambda")
    assert b"@pay.csv please" in model.bodies[-1] and b"confidential" not in model.bodies[-1]


@pytest.mark.parametrize("api", ["openai-chat", "openai-responses", "anthropic"])
def test_a_key_that_the_model_says_is_neither_stored_nor_sent_again(model, home, tmp_path, api):
    configure(home / "jupyter_config_dir", model.url, api)
    write = ("write_file", {"path": "a.txt", "content": KEY})
    model.script(Reply(KEY, reasoning=KEY, calls=[write]), KEY)
    with Agent(workspace=tmp_path, store=DuckStore(tmp_path.parent / api), tools=[lambda x: len(x)]) as agent:
        kept = [e for e in agent.stream(f"use {KEY}", replay=True) if not e.type.endswith("_delta")]
        assert agent.call("lambda", x=KEY).text == str(len(KEY))
    assert kept[-1].status == "done" and KEY not in repr(kept)
    stored = [file.read_bytes() for file in (tmp_path.parent / api).rglob("*") if file.is_file()]
    assert stored and not any(KEY.encode() in data for data in stored + model.bodies)
