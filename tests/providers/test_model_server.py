"""The scripted server is only a good judge if it speaks as the real services do, and refuses as they do."""

import json

import httpx
import pytest

from agent_ext.providers.remote import PROTOCOLS
from tests.model_server import Reply
from tests.providers import oracle
from tests.providers.conversation import APIS

THOUGHTFUL = Reply("Let me.", [("run", {"code": "1"}, "c1")], reasoning="Hm.", usage=(9, 4, 3))


def post(server, api, body):
    with httpx.Client(verify=False) as client:
        url = server.url + PROTOCOLS[api][0].path
        return client.post(url, json=body, headers={"anthropic-version": "2023-06-01"})


@pytest.mark.parametrize("api", APIS)
async def test_the_vendors_sdks_can_read_it(talk, server, api):
    server.default = THOUGHTFUL
    await talk(api).say()
    assert oracle.read(api, post(server, api, server.requests[0]).content) == {
        "text": "Let me.",
        "reasoning": "Hm.",
        "calls": [["c1", "run", {"code": "1"}]],
        "usage": [9, 4, 3],
    }


@pytest.mark.parametrize(
    ("api", "model", "damage", "why"),
    [
        ("openai-chat", "m", lambda b: b["messages"].pop(), "no result"),
        ("openai-chat", "m", lambda b: b["messages"].pop(2), "follows no call"),
        ("openai-chat", "deepseek-flash", lambda b: b["messages"][2].pop("reasoning_content"), "passed back"),
        (
            "openai-chat",
            "gemini-4",
            lambda b: b["messages"][2]["tool_calls"][0].pop("extra_content"),
            "signature",
        ),
        ("openai-chat", "kimi-k3", lambda b: b.update(temperature=0), "temperature"),
        ("openai-chat", "gpt-5", lambda b: b.update(max_tokens=9), "max_tokens"),
        ("openai-responses", "m", lambda b: b["input"].pop(), "no result"),
        ("openai-responses", "m", lambda b: b["input"].pop(1), "required 'reasoning' item"),
        ("openai-responses", "m", lambda b: b.update(input=b["input"][:2]), "following item"),
        ("anthropic", "m", lambda b: b["messages"].pop(), "no result"),
        ("anthropic", "m", lambda b: b["system"][0].update(text="New."), "different conversation"),
        ("anthropic", "m", lambda b: b["tools"].pop(), "different conversation"),
        (
            "anthropic",
            "m",
            lambda b: b["messages"][0]["content"][0].update(text="x"),
            "different conversation",
        ),
        ("anthropic", "m", lambda b: b["messages"][1]["content"][1].update(text=" "), "non-empty"),
        ("anthropic", "claude-opus-5-6", lambda b: b.update(temperature=0), "temperature"),
        ("anthropic", "m", lambda b: None, "script is empty"),
    ],
)
async def test_it_rejects_what_the_real_services_reject(talk, server, api, model, damage, why):
    server.script(THOUGHTFUL, "Done.")
    chat = talk(api, model)
    await chat.say()
    await chat.answer()
    body = json.loads(server.bodies[1])
    damage(body)
    assert post(server, api, body).status_code == 400
    assert why in server.rejected[0]
