import asyncio
import email.utils
import json
import threading
import time

import pytest

from agent_ext.errors import ContextOverflow, ProviderError
from agent_ext.messages import Message, Options, Usage
from agent_ext.providers import codec, failures
from tests.model_server import Reply
from tests.providers.conversation import APIS, Conversation

every_api = pytest.mark.parametrize("api", APIS)


@every_api
@pytest.mark.parametrize("stream", [True, False])
async def test_a_round_of_calls_is_read_and_sent_back(talk, server, api, stream):
    chat = talk(api).change(options=Options(stream=stream))
    calls = [("run", {"code": "1 + 1"}), ("run", {"code": "'é\u2028'"})]
    server.script(Reply(["Let ", "me."], calls, reasoning="Hm.", usage=(100, 7, 60)), "It is 2.")
    first = await chat.say(context="x: int")
    assert (first.content, first.reasoning, first.usage) == ("Let me.", "Hm.", Usage(100, 7, 60))
    assert (chat.heard.texts, chat.heard.thoughts) == (["Let ", "me."] if stream else ["Let me."], ["Hm."])
    assert [(call.name, call.arguments) for call in first.tool_calls] == calls
    assert (await chat.answer()).content == "It is 2."
    assert b"x: int" in server.bodies[0] and b"Hm." in server.bodies[1]
    assert server.bodies[1] == chat.catalog.body(chat.stretch, chat.messages[:-1])
    assert (server.rejected, len(server.connections)) == ([], 1)


@every_api
@pytest.mark.parametrize(
    "fault", [{"truncate": True}, {"reset": True}, {"error": {"type": "overloaded_error"}}]
)
async def test_a_broken_stream_is_tried_again_and_never_a_short_answer(talk, server, api, fault):
    chat = talk(api, settings={"limits": {"provider_retries": 1}})
    server.script(Reply("The ans", **fault), "The answer.", *[Reply("The ans", **fault)] * 2)
    assert (await chat.say()).content == "The answer."
    assert (chat.heard.texts, len(chat.heard.retries)) == (["The answer."], 1)
    with pytest.raises(ProviderError):
        await chat.say()
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("reply", "attempts"),
    [
        *[(Reply(status=status), 4) for status in (408, 409, 429, 500, 503, 529)],
        *[(Reply(status=status), 1) for status in (302, 400, 401, 402, 403, 404)],
        (Reply(status=500, headers={"x-should-retry": "false"}), 1),
        (Reply(status=400, headers={"x-should-retry": "true"}), 4),
        (Reply(status=429, headers={"retry-after": "3600"}), 1),
        (Reply(status=429, headers={"retry-after": "3600", "retry-after-ms": "1"}), 4),
        (Reply(status=429, error={"code": "insufficient_quota"}), 1),
        (Reply(status=429, error={"code": "project_spend_limit_exceeded"}), 1),
        (Reply(status=429, error={"details": {"error_code": "enforced_spend_limit_reached"}}), 1),
    ],
)
async def test_only_passing_failures_are_tried_again(talk, server, reply, attempts):
    server.default = reply
    with pytest.raises(ProviderError, match=str(reply.status)):
        await talk().say()
    assert len(server.requests) == attempts


def test_retry_after_may_be_a_date():
    when = email.utils.formatdate(time.time() + 5000, usegmt=True)
    assert 4000 < failures.reported({}, 429, {"retry-after": when}).wait <= 5000
    assert failures.reported({}, 429, {"retry-after": "soon"}).wait is None


@pytest.mark.parametrize(
    "error",
    [
        {"code": "context_length_exceeded"},
        {"type": "exceed_context_size_error"},
        "This model's maximum context length is 4096 tokens.",
        "prompt is too long: 210000 tokens > 200000 maximum",
        "The input token count (9) exceeds the maximum number of tokens allowed (8).",
    ],
)
@pytest.mark.parametrize("status", [200, 400])
async def test_overflow_is_told_apart(talk, server, error, status):
    server.script(Reply(status=status, error=error))
    with pytest.raises(ContextOverflow):
        await talk().say()


@every_api
async def test_a_refused_key_names_the_setting_and_is_not_echoed(talk, server, api):
    key = "plain-looking-key-123"
    server.script(Reply(status=503, error=key), Reply(status=401, error=f"{'x' * 385} {key} {'y' * 9000}"))
    chat = talk(api, api_key=key)
    with pytest.raises(ProviderError, match="`api_key` of the provider `lab`") as caught:
        await chat.say()
    assert key[:8] not in f"{caught.value}{chat.heard.retries}" and len(str(caught.value)) < 600
    assert server.headers[0]["authorization"] == f"Bearer {key}"


@every_api
async def test_text_arrives_before_the_end_and_cancelling_hangs_up(talk, server, api):
    server.script(Reply(["first ", threading.Event(), "rest"]), "again")
    chat = talk(api)
    model, arrived = await chat.catalog.model("lab/m", None), asyncio.Event()
    chat.heard.text = lambda _: arrived.set()
    task = asyncio.create_task(model.provider.reply(chat.stretch, [Message("user", "hi")], chat.heard))
    await arrived.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await asyncio.to_thread(server.disconnected.wait, 30)
    assert (await chat.say()).content == "again"


async def test_silence_ends_the_attempt_and_names_the_limit(talk, server):
    server.script(Reply(["a", threading.Event()]))
    limits = {"provider_silence_seconds": 0.05, "provider_retries": 0}
    with pytest.raises(ProviderError, match="provider_silence_seconds"):
        await talk(settings={"limits": limits}).say()


async def test_a_stream_left_open_after_its_end_is_not_waited_for(talk, server):
    events = b'data: {"choices":[{"delta":{"content":"ok"}}]}\n\ndata: [DONE]\n\n'
    server.script(Reply(raw=[events, threading.Event()]), "next")
    chat = talk()
    assert [(await chat.say()).content for _ in range(2)] == ["ok", "next"]


@every_api
@pytest.mark.parametrize(
    ("kind", "body"),
    [("text/html", b"<html>"), ("application/json", b"[1]"), ("text/event-stream", b"data: 5\n\n")],
)
async def test_something_else_at_the_address_names_the_settings(talk, server, api, kind, body):
    server.script(Reply(raw=[body], headers={"content-type": kind}))
    with pytest.raises(ProviderError, match=r"`api`.*`base_url`"):
        await talk(api).say()


async def test_an_endless_event_is_refused(talk, server, monkeypatch):
    monkeypatch.setattr(codec, "MAX_EVENT", 1000)
    server.script(Reply(raw=[b"data: " + b"x" * 2000, threading.Event()]))
    with pytest.raises(ProviderError, match="in one piece"):
        await talk().say()


@every_api
async def test_lone_surrogates_pass_in_neither_direction(talk, server, api):
    server.script(Reply("a\ud800", [("run", {"code": "\udc00"})], reasoning="\ud800"))
    reply = await talk(api).say("\ud800")
    assert (reply.content, reply.reasoning, reply.tool_calls[0].arguments) == ("a?", "?", {"code": "?"})
    json.dumps(reply.native, ensure_ascii=False).encode()


async def test_many_replies_stream_at_once_and_outlive_their_catalog(talk, server):
    everyone, release = threading.Barrier(121), threading.Event()
    server.default = lambda body: [everyone.wait(60), Reply([body["messages"][1]["content"], release])][1]
    first = talk()
    chats = [Conversation(first.catalog, "lab/m") for _ in range(120)]
    replies = asyncio.gather(*(chat.say(str(n)) for n, chat in enumerate(chats)))
    await asyncio.to_thread(everyone.wait, 60)
    await first.catalog.close()
    release.set()
    assert [reply.content for reply in await replies] == [str(n) for n in range(120)]
