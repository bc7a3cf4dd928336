import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_ext.config import ProviderSettings
from agent_ext.hub.refusal import Refusal
from agent_ext.hub.vetting import vet
from agent_ext.messages import Image, Message, Options, Stretch
from agent_ext.providers.endpoints import Target, resolve
from agent_ext.providers.remote import PROTOCOLS

CHAT, RESPONSES, ANTHROPIC = PROTOCOLS


def vetted(api, **fields):
    return vet(api, json.dumps({"model": "m"} | fields).encode())


def writer(api, provider="lab", model="m"):
    target = Target(resolve(ProviderSettings(name=provider), {}), model)
    return PROTOCOLS[api][0](target, Stretch("p/m", "Be brief.", options=Options(0, "low", 99)), frozenset())


def said(*parts):
    return [{"role": "user", "content": parts}]


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        (CHAT, {"n": 50}),
        (CHAT, {"service_tier": "priority"}),
        (CHAT, {"models": ["dearer"]}),
        (CHAT, {"api_base": "elsewhere"}),
        (CHAT, {"web_search_options": {}}),
        (CHAT, {"max_tokens": -1}),
        (CHAT, {"stream": "yes"}),
        (CHAT, {"messages": [{"role": "assistant", "audio": {"id": "a"}}]}),
        (CHAT, {"messages": said({"type": "file", "file": {"file_id": "f"}})}),
        (CHAT, {"messages": said({"type": "image_url", "image_url": {"url": "file:///a.png"}})}),
        (RESPONSES, {"conversation": "c"}),
        (RESPONSES, {"background": True}),
        (RESPONSES, {"prompt": {"id": "p"}}),
        (RESPONSES, {"input": [{"id": "msg_1"}]}),
        (RESPONSES, {"input": [{"type": "reasoning", "id": "rs_1", "summary": []}]}),
        (RESPONSES, {"input": [{"type": "function_call_output", "output": [{"type": "input_file"}]}]}),
        (RESPONSES, {"input": said({"type": "input_image", "file_id": "f"})}),
        (RESPONSES, {"tools": [{"type": "file_search"}]}),
        (ANTHROPIC, {"container": "c"}),
        (ANTHROPIC, {"mcp_servers": [{}]}),
        (ANTHROPIC, {"system": [{"type": "text", "text": "a", "cache_control": {"ttl": "1h"}}]}),
        (ANTHROPIC, {"messages": said({"type": "tool_result", "content": [{"type": "document"}]})}),
        (ANTHROPIC, {"messages": said({"type": "image", "source": {"type": "file", "file_id": "f"}})}),
    ],
    ids=str,
)
def test_what_has_no_bound_or_is_stored_upstream_is_refused(api, fields):
    with pytest.raises(Refusal) as refused:
        vetted(api, **fields)
    assert refused.value.status == 400


@pytest.mark.parametrize("api", PROTOCOLS)
def test_our_own_requests_pass_unchanged_and_an_image_is_not_counted_as_text(api):
    image = Image(media_type="image/png", data="A" * 400_000)
    body = writer(api).body([Message("user", "Look.", images=(image,))])
    request = vet(api, body)
    assert json.loads(request.bounded(writer(api), 99)) == json.loads(body)
    assert 5000 < request.likely < request.highest < 51_000


def test_the_cap_goes_where_the_service_heeds_it_and_thinking_fits_under_it():
    request = vetted(CHAT, max_tokens=10**6, max_completion_tokens=10**7)
    assert json.loads(request.bounded(writer(CHAT, "groq"), 50)) == {
        "model": "m",
        "max_completion_tokens": 50,
    }
    request = vetted(ANTHROPIC, thinking={"type": "enabled", "budget_tokens": 8000})
    assert json.loads(request.bounded(writer(ANTHROPIC), 4000))["thinking"]["budget_tokens"] == 2000
    assert json.loads(vetted(RESPONSES, store=True).bounded(writer(RESPONSES), 50))["store"] is False


words = st.sampled_from(
    [
        *("type", "role", "content", "source", "image", "image_url", "data", "url", "base64", "text"),
        *("messages", "input", "tools", "thinking", "budget_tokens", "cache_control", "max_tokens"),
    ]
)
values = st.recursive(
    words | st.none() | st.integers(),
    lambda v: st.lists(v, max_size=3) | st.dictionaries(words, v, max_size=3),
)


@given(st.sampled_from(list(PROTOCOLS)), st.dictionaries(words, values, max_size=2))
def test_any_body_is_refused_or_bounded(api, fields):
    try:
        request = vetted(api, **fields)
    except Refusal:
        return
    body = json.loads(request.bounded(writer(api), 70))
    assert [body[name] for name in body if name.startswith("max_")] == [70]
    assert 0 < request.likely <= request.highest
