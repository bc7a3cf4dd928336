"""Real services' streams, cut at random, against what the vendors' own SDKs read from them."""

import json
import random
from itertools import pairwise

import pytest

from agent_ext.errors import ProviderError
from tests.model_server import Reply
from tests.providers import oracle
from tests.providers.conversation import APIS


@pytest.mark.parametrize("api", APIS)
async def test_every_recording_reads_as_the_vendors_sdk_reads_it(public_data, talk, server, api):
    files = sorted((public_data / "streams" / api).glob("*.sse"))
    chat, rng = talk(api), random.Random(0)
    assert len(files) > 5
    for file in files:
        data = file.read_bytes()
        expected = oracle.read(api, data)
        for count in (0, 7, 100, 700):
            cuts = [0, *sorted(rng.sample(range(1, len(data)), count)), len(data)]
            server.script(Reply(raw=[data[a:b] for a, b in pairwise(cuts)]))
            chat.messages.clear()
            if "error" in expected and not expected["generated"]:
                with pytest.raises(ProviderError, match=expected["error"]):
                    await chat.say()
                continue
            reply = await chat.say()
            calls = [[call.id, call.name, call.arguments] for call in reply.tool_calls]
            if "error" in expected:
                generated = json.loads(expected["generated"])
                assert [call[1:] for call in calls] == [[generated["name"], generated["arguments"]]]
                continue
            usage = [reply.usage.input_tokens, reply.usage.output_tokens, reply.usage.cached_tokens]
            read = {"text": reply.content, "reasoning": reply.reasoning, "calls": calls, "usage": usage}
            assert read == expected, file.name
            assert ("".join(chat.heard.texts), "".join(chat.heard.thoughts)) == (
                reply.content,
                reply.reasoning,
            )


async def test_openrouters_signed_reasoning_goes_back_merged(public_data, talk, server):
    data = (public_data / "streams/openai-chat/openrouter-reasoning.1.sse").read_bytes()
    server.script(Reply(raw=[data]), "ok")
    chat = talk(name="openrouter")
    reply = await chat.say()
    await chat.say()
    [detail] = server.requests[1]["messages"][2]["reasoning_details"]
    assert detail["text"] == reply.reasoning and detail["signature"].startswith("Et0BCkgI")
    assert reply.usage.cost == 0.000669


async def test_bedrocks_repeated_call_ids_become_unique(public_data, talk, server):
    files = sorted((public_data / "streams/openai-responses").glob("bedrock-*"))
    server.script(*(Reply(raw=[file.read_bytes()]) for file in files))
    chat = talk("openai-responses")
    first, second, _ = await chat.say(), await chat.answer(), await chat.answer()
    assert first.tool_calls[0].id != second.tool_calls[0].id
    assert server.rejected == []
