import itertools
import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from agent_ext.config import ProviderSettings, Settings
from agent_ext.messages import Image, Message, Options, Stretch, ToolCall, ToolSpec
from agent_ext.providers.catalog import Catalog
from tests import model_rules
from tests.model_server import Reply
from tests.providers.conversation import APIS, RUN

PLOT = Image("image/png", "UExPVA==")
SERVICES = [
    ("openai-chat", "deepseek-flash"),
    ("anthropic", "claude-sonnet-5-6"),
    ("openai-chat", "gemini-3.8-flash"),
    ("openai-responses", "gpt-6.2-sol"),
    ("openai-chat", "kimi-k2.6"),
    ("openai-chat", "mistral-medium-latest"),
    ("anthropic", "claude-haiku-4-5"),
    ("openai-chat", "gpt-5.6-sol"),
]
CHECKS = dict(
    zip(APIS, [model_rules.check_chat, model_rules.check_responses, model_rules.check_anthropic], strict=True)
)


def sent(name, api=None, messages=(), tools=(RUN,), entry=None, **options):
    provider = ProviderSettings(name=name.partition("/")[0], api=api, **entry or {})
    stretch = Stretch(name, "Be brief.", tools, Options(**options))
    return Catalog(Settings(providers=[provider])).body(stretch, messages or [Message("user", "hi")])


async def test_a_history_carries_over_from_each_service_to_the_next(talk, server):
    history = []
    for api, model in SERVICES * 2:
        chat = talk(api, model).change(system=str(len(history)), options=Options(temperature=0.2))
        chat.messages = history
        server.script(Reply("", [("run", {"code": "1"}), ("run", "{oops")], reasoning="Hm."), "Done.")
        await chat.say(images=(PLOT,))
        await chat.answer(images=(PLOT,))
        history[:] = msgspec.json.decode(msgspec.json.encode(history), type=list[Message])
    assert server.rejected == []


@st.composite
def histories(draw):
    texts, images = st.sampled_from(["", " \n", "word"]), st.sampled_from([(), (PLOT,)])
    ids, history = itertools.count(), [Message("user", draw(texts), draw(images))]
    for kind in draw(st.lists(st.sampled_from(["user", "cancelled", "calls"]), max_size=6)):
        if kind == "user":
            history.append(Message("user", draw(texts), draw(images)))
        elif kind == "cancelled":
            history.append(Message("assistant", draw(texts), stop="cancelled", reasoning=draw(texts)))
        else:
            stems = draw(st.lists(st.sampled_from(["c", "functions.a:", "é" * 90]), min_size=1, max_size=3))
            names = st.sampled_from(["run", "mcp.server/tool", "x" * 128])
            calls = [ToolCall(f"{stem}{next(ids)}", draw(names), {}, draw(texts)) for stem in stems]
            history.append(Message("assistant", draw(texts), tool_calls=tuple(calls)))
            history += [
                Message(
                    "tool", draw(texts), draw(images), call_id=c.id, name=c.name, is_error=draw(st.booleans())
                )
                for c in calls
            ]
    return history


@given(histories())
def test_any_foreign_history_is_accepted_by_every_service(history):
    for api, model in SERVICES:
        body = json.loads(sent(f"lab/{model}", api, history))
        CHECKS[api](body, {"anthropic-version": "2026-10-21"}, set())
    assert all(len(message.encodings) == 1 for message in history)


@pytest.mark.parametrize(("api", "model"), SERVICES)
async def test_each_request_is_a_prefix_of_the_next_also_after_a_reload(talk, server, api, model):
    chat = talk(api, model).change(options=Options(reasoning_effort=None if "5.6" in model else "low"))
    server.default = Reply("Next.", [("run", {"code": "1"})], reasoning="Hm.")
    await chat.say()
    await chat.answer(images=(PLOT,))
    chat.messages = msgspec.json.decode(msgspec.json.encode(chat.messages), type=list[Message])
    await chat.answer()
    await chat.answer()
    bodies = [body.replace(b',"cache_control":{"type":"ephemeral"}', b"") for body in server.bodies]
    assert all(later.startswith(earlier[:-2]) for earlier, later in itertools.pairwise(bodies))
    assert server.rejected == []
    if api == "anthropic":
        marked = [
            n for n, m in enumerate(server.requests[-1]["messages"]) if "cache_control" in m["content"][-1]
        ]
        assert marked == [4, 6]


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    "reply",
    [
        Reply(reasoning="Hm.", length=True),
        Reply("\n\n", [("run", {})], reasoning="Hm."),
        Reply('<tool_call>{"name": "run", "arguments": {}}</tool_call>', reasoning="Hm."),
        Reply('See. <tool_call>{"name": "run", "arguments": {}}', reasoning="Hm."),
        Reply("", [("run", '{"code": "rm -')], reasoning="Hm.", length=True),
    ],
)
async def test_an_odd_signed_reply_can_be_sent_back(talk, server, api, reply):
    server.script(reply, "ok", "ok")
    chat = talk(api)
    first = await chat.say()
    await (chat.answer() if first.tool_calls else chat.say())
    chat.messages[1:] = [replace(first, content="edited", tool_calls=())]
    await chat.say()
    assert server.rejected == [] and b"<tool_call>" not in server.bodies[1] and b"edited" in server.bodies[2]


async def test_responses_items_go_back_whole_and_nothing_is_stored(talk, server):
    server.script(Reply("Let me.", [("run", {})], reasoning="Hm."), "ok")
    chat = talk("openai-responses", "gpt-6.2-sol")
    await chat.say()
    await chat.answer()
    body = server.requests[1]
    assert (body["store"], body["tools"][0]["strict"], body["input"][2]["phase"]) == (
        False,
        False,
        "commentary",
    )
    assert body["input"][1]["encrypted_content"] == "encrypted-rs_1"


@pytest.mark.parametrize("api", APIS)
async def test_a_name_that_services_refuse_is_mapped_there_and_back(talk, server, api):
    tools = tuple(ToolSpec(name, "", {"type": "object"}) for name in ("a.b", "a/b"))

    def call_second(body):
        return Reply(calls=[(body["tools"][1].get("function", body["tools"][1])["name"], {})])

    server.script(call_second)
    assert (await talk(api).change(tools=tools).say()).tool_calls[0].name == "a/b"


@pytest.mark.parametrize("api", APIS)
def test_a_model_without_vision_gets_a_note_in_place_of_an_image(api):
    history = [Message("user", "see", (PLOT,))]
    assert b"UExPVA" in sent("lab/m", api, history)
    blind = sent("lab/gpt-oss-20b", api, history)
    assert b"UExPVA" not in blind and b"1 image left out" in blind


@pytest.mark.parametrize(
    ("api", "error", "gone"),
    [
        ("openai-chat", "m is not a multimodal model", b"UExPVA"),
        ("openai-chat", "Extra inputs are not permitted: stream_options", b"stream_options"),
        ("openai-chat", "Unsupported value: 'temperature'", b"temperature"),
        (
            "openai-responses",
            {"message": "Verify your organization.", "param": "reasoning.summary"},
            b'"summary":"auto"',
        ),
    ],
)
async def test_what_a_service_refuses_is_left_out_from_then_on(talk, server, api, error, gone):
    server.script(Reply(status=400, error=error), "ok", "ok")
    chat = talk(api).change(options=Options(temperature=0.5, reasoning_effort="low"))
    await chat.say(images=(PLOT,))
    await chat.say()
    assert [gone in body for body in server.bodies] == [True, False, False]
    assert talk(api).catalog.body(chat.stretch, chat.messages[:-1]) == server.bodies[2]


async def test_thinking_that_lost_its_prefix_is_dropped_by_the_service_from_then_on(talk, server):
    server.default = Reply("ok", reasoning="Hm.")
    chat = talk("anthropic", "claude-opus-5-6")
    await chat.say()
    chat.messages[0] = Message("user", "edited")
    await chat.say()
    await chat.say()
    assert len(server.rejected) == 1
    assert ["block_binding" in body["thinking"] for body in server.requests] == [False, False, True, True]


ADAPTIVE = {"type": "adaptive", "display": "summarized"}


@pytest.mark.parametrize(
    ("name", "api", "effort", "expected"),
    [
        ("deepseek/deepseek-flash", None, None, {"max_tokens": 5000, "temperature": 0.5}),
        ("ollama/qwen3:8b", None, "low", {"max_tokens": 5000, "reasoning_effort": "low"}),
        ("kimi/kimi-k3", None, None, {"temperature": None}),
        ("mistral/x", None, None, {"stream_options": None}),
        ("groq/x", None, None, {"max_completion_tokens": 5000}),
        ("openrouter/openai/gpt-6-sol", None, None, {"max_tokens": 5000, "reasoning_effort": None}),
        ("openrouter/anthropic/claude-sonnet-5.6", None, None, {"cache_control": {"type": "ephemeral"}}),
        ("openai/gpt-5.6-sol", "openai-chat", None, {"reasoning_effort": "none", "max_tokens": None}),
        ("openai/gpt-6.2-sol", None, None, {"temperature": None, "reasoning": {"summary": "auto"}}),
        ("openai/gpt-4o", None, None, {"temperature": 0.5, "reasoning": None, "max_output_tokens": 5000}),
        (
            "anthropic/claude-opus-5-6",
            None,
            "none",
            {"thinking": ADAPTIVE, "output_config": {"effort": "low"}},
        ),
        ("anthropic/claude-opus-4-7", None, "none", {"thinking": {"type": "disabled"}, "temperature": None}),
        ("anthropic/claude-haiku-4-5", None, None, {"thinking": None, "temperature": None}),
        (
            "anthropic/claude-haiku-4-5",
            None,
            "high",
            {"thinking": {"type": "enabled", "budget_tokens": 2500}},
        ),
        ("lab/qwen", "anthropic", None, {"thinking": None, "temperature": 0.5}),
    ],
)
def test_options_take_each_services_form(name, api, effort, expected):
    body = json.loads(sent(name, api, temperature=0.5, max_output_tokens=5000, reasoning_effort=effort))
    assert {key: body.get(key) for key in expected} == expected


async def test_a_runs_options_override_the_models_settings(talk, server):
    server.default = "ok"
    chat = talk(models=[{"id": "m", "temperature": 0.7, "max_output_tokens": 99, "stream": False}])
    await chat.change(options=Options(temperature=0)).say()
    assert [server.requests[0][key] for key in ("temperature", "max_tokens", "stream")] == [0, 99, False]
