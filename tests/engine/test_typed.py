import dataclasses
import datetime
import json
from typing import Literal

import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from typing_extensions import TypedDict

from agent_ext import Agent, RunFailed
from agent_ext.engine.typed import shape_of
from agent_ext.errors import BadRequest
from tests.jupyter_server import configure
from tests.model_server import Reply


@dataclasses.dataclass
class Order:
    item: str
    due: datetime.date


@dataclasses.dataclass
class Refund(Order): ...


class Score(TypedDict):
    points: int


class Even(pydantic.BaseModel):
    n: int

    @pydantic.field_validator("n")
    @classmethod
    def is_even(cls, n):
        assert n % 2 == 0, "it must be even"
        return n


@dataclasses.dataclass
class Tree:
    children: list["Tree"]


@pytest.mark.parametrize(
    ("kind", "reply", "value"),
    [
        (Order, '{"item": "pen", "due": "2027-01-02"}', Order("pen", datetime.date(2027, 1, 2))),
        (Score, 'Here:\n```json\n{"points": 3}\n```', {"points": 3}),
        (Even, '{"n": 2}', Even(n=2)),
        (list[Even], '{"value": [{"n": 4}]}', [Even(n=4)]),
        (Literal["yes", "no"], '{"value": "no"}', "no"),
        (Literal["yes", "no"], "no\n", "no"),
        (tuple[int, str], '{"value": [1, "a"]}', (1, "a")),
        (list[int], "[1, 2]", [1, 2]),
        (
            Order | Refund,
            '{"value": {"type": "Refund", "value": {"item": "pen", "due": "2027-01-02"}}}',
            Refund("pen", datetime.date(2027, 1, 2)),
        ),
        (Even | Score | str, '{"value": {"type": "Even", "value": {"n": 2}}}', Even(n=2)),
        (Order | Score | None, '{"value": null}', None),
        (Score | None, '{"value": {"points": 3}}', {"points": 3}),
        (Tree, '{"children": [{"children": []}]}', Tree([Tree([])])),
        ({"type": "object", "properties": {"value": {"type": "number"}}}, '{"value": 1.5}', {"value": 1.5}),
    ],
)
def test_an_answer_is_a_value_of_the_type(model, kind, reply, value):
    model.script(reply)
    assert Agent(scope="ask").run("go", output=kind).output == value


@pytest.mark.parametrize(
    ("api", "path"),
    [
        ("openai-chat", ["response_format", "json_schema"]),
        ("openai-responses", ["text", "format"]),
        ("anthropic", ["output_config", "format"]),
    ],
)
def test_the_services_own_mode_is_used_and_dropped_if_refused(model, home, api, path):
    configure(home / "jupyter_config_dir", model.url, api)
    model.script(Reply(status=400, error="json_schema is not supported by this model"), '{"points": 1}')
    assert Agent(scope="ask").run("go", output=Score).output == {"points": 1}
    native = model.requests[0][path[0]][path[1]]
    assert native["schema"]["additionalProperties"] is False
    assert native.get("strict", True)
    assert path[0] not in model.requests[1] and b"points" in model.bodies[1]


def test_a_server_that_would_force_json_from_the_start_keeps_its_tools(model, tmp_path):
    model.script(Reply(calls=[("list_directory", {})]), '{"points": 0}')
    assert Agent(workspace=tmp_path).run("count", output=Score).output == {"points": 0}
    assert "response_format" not in model.requests[0]


def test_a_wrong_answer_goes_back_twice_and_then_raises(model):
    model.script("two", '{"n": 3}', '{"n": 2}', *['{"n": "x"}'] * 3)
    agent = Agent(scope="ask")
    assert agent.run("go", output=Even).output == Even(n=2)
    assert b"not JSON" in model.bodies[1] and b"it must be even" in model.bodies[2]
    with pytest.raises(RunFailed, match=r"3 tries.*must be integer"):
        agent.run("again", output=Even)


def test_a_schema_cannot_make_us_fetch_anything(model):
    with pytest.raises(BadRequest, match="only point within"):
        Agent().run("go", output={"$ref": f"{model.url}/schema.json"})
    assert not model.paths


@given(st.recursive(st.none() | st.integers(-9, 9) | st.text("`a\n"), st.lists), st.booleans())
def test_a_value_survives_wrapping_and_fencing(value, fenced):
    text = json.dumps({"value": value})
    assert shape_of({}).read(f"```json\n{text}\n```" if fenced else text) == value


def test_a_union_of_records_within_another_type_is_refused_with_the_way_out(model):
    with pytest.raises(TypeError, match="only as a whole `output`"):
        Agent().run("go", output=list[Order | Score])
