import subprocess
import sys

import pytest

from agent_ext.errors import ConfigError, ProviderError
from agent_ext.messages import Message, Stretch
from agent_ext.providers.scripted import Reply, ScriptedProvider
from tests.providers.conversation import Heard

STRETCH, HI = Stretch("scripted/test", ""), [Message("user", "hi")]
SCRIPT = """
- prompt: grew fastest
  replies:
    - calls: [{name: run_code, arguments: {code: df.growth.idxmax(), since: 2026-01-01}}]
    - text: "It is {result}, {really}."
"""


async def test_replies_come_in_order_in_any_form_until_they_run_out():
    calls = [Reply(calls=[("run", {"n": 1})]), {"calls": [{"name": "run", "arguments": {"n": 1}}]}]
    provider, heard = ScriptedProvider([" One two.", lambda messages: messages[-1].content, *calls]), Heard()
    replies = [await provider.reply(STRETCH, HI, heard) for _ in range(4)]
    assert heard.texts == [" ", "One ", "two.", "hi"]
    [first], [second] = replies[2].tool_calls, replies[3].tool_calls
    assert first.arguments == second.arguments == {"n": 1} and first.id != second.id
    assert provider.requests[0].messages == tuple(HI)
    with pytest.raises(ProviderError, match="no reply for request 5"):
        await provider.reply(STRETCH, HI, heard)


def test_a_misspelt_reply_is_refused_at_once():
    with pytest.raises(ValueError, match="txet"):
        ScriptedProvider([{"txet": "hi"}])


async def test_a_file_answers_by_prompt_and_keeps_no_state(catalog, tmp_path):
    (tmp_path / "tour.yaml").write_text(SCRIPT)
    model = await catalog().model("scripted/tour.yaml", tmp_path)
    assert "no model is called" in model.notice
    history = []
    for region in ("North", "South"):
        history.append(Message("user", "Which region GREW fastest?"))
        history.append(await model.provider.reply(STRETCH, history, Heard()))
        assert history[-1].tool_calls[0].arguments["since"] == "2026-01-01"
        history.append(Message("tool", region))
        history.append(await model.provider.reply(STRETCH, history, Heard()))
        assert history[-1].content == f"It is {region}, {{really}}."
    with pytest.raises(ProviderError, match="no reply 3"):
        await model.provider.reply(STRETCH, history, Heard())
    with pytest.raises(ProviderError, match="'grew fastest'"):
        await model.provider.reply(STRETCH, HI, Heard())


@pytest.mark.parametrize(
    ("name", "text", "why"),
    [
        ("../tour.yaml", SCRIPT, "outside the workspace"),
        ("tour.txt", SCRIPT, "no such"),
        ("tour.yaml", "prompt: hi", "Expected `array`"),
        ("tour.yaml", "- {prompt: &a hi, replies: [*a]}", "alias"),
        ("tour.yaml", "- [", "line 1"),
        ("tour.yaml", "#" * 200_001, "larger than"),
    ],
    ids=lambda value: value[:20],
)
async def test_a_bad_script_says_why(catalog, tmp_path, name, text, why):
    (workspace := tmp_path / "workspace").mkdir()
    (workspace / name).write_text(text)
    with pytest.raises(ConfigError, match=why):
        await catalog().model(f"scripted/{name}", workspace)


def test_importing_the_providers_loads_neither_httpx_nor_the_price_table():
    code = (
        "import sys, agent_ext.providers.scripted\n"
        "assert 'agent_ext.providers.catalog' not in sys.modules\n"
        "from agent_ext.providers.catalog import Catalog\n"
        "assert not {'httpx', 'genai_prices'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
