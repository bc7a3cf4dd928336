import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_ext.errors import ProviderError
from agent_ext.messages import Options, Usage
from agent_ext.providers import codec
from tests.model_server import Reply
from tests.providers.conversation import APIS


def stream(*events):
    return Reply(raw=[f"data: {json.dumps(event)}\n\n".encode() for event in events])


def deltas(*deltas, finish="stop", **last):
    chunks = [{"choices": [{"delta": delta}]} for delta in deltas]
    return stream({"choices": []}, *chunks, {"choices": [{"delta": {}, "finish_reason": finish}], **last})


@given(st.lists(st.text()), st.sampled_from(["\n", "\r\n", "\r"]), st.data())
def test_events_are_the_same_however_the_bytes_are_cut(texts, end, data):
    body = "".join(
        f": hi{end}event: e{end}data: [{end}data:{json.dumps(t, ensure_ascii=False)}]{end}{end}"
        for t in texts
    ).encode()
    cuts = sorted(data.draw(st.lists(st.integers(0, len(body)))))
    parser = codec.Events()
    events = [e for a, b in zip([0, *cuts], [*cuts, len(body)], strict=True) for e in parser.feed(body[a:b])]
    assert [codec.decode(event) for event in events] == [[text] for text in texts]


@pytest.mark.parametrize("id", ["", "same", None])
@pytest.mark.parametrize("index", [{}, {"index": 0}])
async def test_geminis_calls_are_told_apart_and_keep_a_signature_that_came_alone(talk, server, id, index):
    def call(n):
        function = {"name": "run", "arguments": json.dumps({"n": n})}
        return {"tool_calls": [{"id": f"c{n}" if id is None else id, "function": function, **index}]}

    signed = {"extra_content": {"google": {"thought_signature": "sig"}}}
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}
    server.script(deltas(call(1), {"tool_calls": [signed]}, call(2), usage=usage), "ok")
    chat = talk()
    reply = await chat.say()
    assert [call.arguments for call in reply.tool_calls] == [{"n": 1}, {"n": 2}]
    assert reply.usage == Usage(10, 105)
    await chat.answer()
    first, second = server.requests[1]["messages"][2]["tool_calls"]
    assert first["extra_content"] == signed["extra_content"] and "extra_content" not in second


async def test_interleaved_fragments_are_grouped_by_index(talk, server):
    parts = [(0, "run", '{"n"'), (1, "run", '{"n"'), (1, None, ":2}"), (0, None, ":1}")]
    calls = [{"tool_calls": [{"index": i, "function": {"name": n, "arguments": a}}]} for i, n, a in parts]
    server.script(deltas(*calls))
    assert [call.arguments for call in (await talk().say()).tool_calls] == [{"n": 1}, {"n": 2}]


async def test_a_legacy_function_call_is_a_call(talk, server):
    server.script(deltas({"function_call": {"name": "run", "arguments": "{}"}}, finish="function_call"))
    assert (await talk().say()).tool_calls[0].name == "run"


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize(
    ("written", "length", "arguments"),
    [
        ("", False, {}),
        ('"{\\"n\\": 1}"', False, {"n": 1}),
        ('{"code": "a\nb"}', False, {"code": "a\nb"}),
        ("[1]", False, None),
        ('{"n": NaN}', False, None),
        ("[" * 5000, False, None),
        ('{"code": "pri', True, None),
        ("", True, None),
    ],
    ids=lambda value: str(value)[:12],
)
async def test_arguments_are_an_object_or_marked_malformed(talk, server, api, written, length, arguments):
    server.script(Reply(calls=[("run", written)], length=length))
    reply = await talk(api).say()
    [call] = reply.tool_calls
    assert (call.arguments, bool(call.malformed)) == (arguments or {}, arguments is None)
    assert reply.stop == ("length" if length else "")


@pytest.mark.parametrize(
    ("generated", "name", "arguments"),
    [
        ('<function=run{"n": 1}</function>', "run", {"n": 1}),
        ('{"name": "run", "arg', "run", {}),
        ("", "unnamed", {}),
    ],
)
async def test_groqs_failed_call_becomes_one_that_can_be_answered(talk, server, generated, name, arguments):
    error = {"message": "Failed.", "code": "tool_use_failed", "failed_generation": generated}
    server.script(Reply(status=400, error=error), "ok")
    chat = talk().change(options=Options(stream=False))
    [call] = (await chat.say()).tool_calls
    assert (call.name, call.arguments, bool(call.malformed)) == (name, arguments, not arguments)
    assert (await chat.answer()).content == "ok"


def claude(stop):
    usage = {"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300}
    blocks = [
        {"type": "redacted_thinking", "data": "x"},
        {"type": "tool_use", "id": "t", "name": "run", "input": {}},
    ]
    return stream(
        {"type": "message_start", "message": {"usage": usage}},
        *({"type": "content_block_start", "index": n, "content_block": b} for n, b in enumerate(blocks)),
        {
            "type": "message_delta",
            "delta": {"stop_reason": stop},
            "usage": {"output_tokens": 4, "input_tokens": None},
        },
        {"type": "message_stop"},
    )


async def test_anthropics_stops_usage_and_redacted_thinking(talk, server):
    server.script(*map(claude, ["schema_enforcement_failed", "tool_use", "refusal", "pause_turn"]))
    chat = talk("anthropic")
    assert (await chat.say()).usage == Usage(321, 4, 20, 300)
    assert len(chat.heard.retries) == 1
    refusal = await chat.answer()
    assert server.requests[2]["messages"][1]["content"][0] == {"type": "redacted_thinking", "data": "x"}
    assert (refusal.stop, refusal.tool_calls) == ("refusal", ())
    assert (await chat.say()).stop == "pause"


async def test_a_call_is_made_once_though_an_item_before_it_had_no_event(talk, server):
    call = {"type": "function_call", "call_id": "c", "name": "run", "arguments": "{}"}
    whole = {"status": "completed", "output": [{"type": "reasoning", "summary": []}, call]}
    done = {"type": "response.output_item.done", "item": call}
    server.script(stream(done, {"type": "response.completed", "response": whole}))
    assert len((await talk("openai-responses").say()).tool_calls) == 1


async def test_a_call_whose_event_came_twice_is_made_once(talk, server):
    call = {"tool_calls": [{"index": 0, "id": "c", "function": {"name": "run", "arguments": "{}"}}]}
    server.script(deltas(call, call))
    assert len((await talk().say()).tool_calls) == 1


async def test_values_of_the_wrong_kind_reach_neither_a_face_nor_the_history(talk, server):
    call = {"tool_calls": [{"function": {"name": 5, "arguments": "{}"}}]}
    usage = {"prompt_tokens": 10**30, "completion_tokens": -10, "cost": 10**400}
    server.script(deltas({"role": "assistant", "content": {"a": 1}}), deltas(call, usage=usage))
    chat = talk()
    with pytest.raises(ProviderError, match="protocol"):
        await chat.say()
    assert chat.heard.texts == []
    reply = await chat.say()
    assert (reply.tool_calls[0].name, reply.usage) == ("5", Usage(10**8, 0))


async def test_a_reply_that_could_not_be_sent_back_is_refused(talk, server):
    content = [{"type": "thinking", "thinking": "Hm.", "signature": "s"}, {"type": "text"}]
    server.script(Reply(raw=[json.dumps({"content": content}).encode()], headers={"content-type": "a/json"}))
    with pytest.raises(ProviderError, match="protocol"):
        await talk("anthropic").say()


async def test_a_failed_response_is_tried_again(talk, server):
    failed = {"status": "failed", "error": {"code": "server_error", "message": "Oops."}}
    server.script(stream({"type": "response.failed", "response": failed}), "ok")
    chat = talk("openai-responses")
    assert (await chat.say()).content == "ok" and "Oops" in chat.heard.retries[0]


async def test_a_reply_that_fills_its_cap_is_cut_short_whatever_the_server_says(talk, server):
    server.script(Reply("The capital of", usage=(9, 20)))
    assert (
        await talk("openai-responses").change(options=Options(max_output_tokens=20)).say()
    ).stop == "length"
