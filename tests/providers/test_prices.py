from datetime import UTC, datetime

import pytest

from agent_ext.config import ProviderSettings
from agent_ext.messages import Usage
from agent_ext.providers import price_table, prices
from agent_ext.providers.endpoints import Target, resolve
from agent_ext.providers.presets import PRESETS
from tests.model_server import Reply


@pytest.mark.parametrize("name", ["openai", "anthropic", "deepseek"])
async def test_costs_match_the_price_tables_own_sums(name):
    import genai_prices

    target = Target(resolve(ProviderSettings(name=name), {}), PRESETS[name].default_model)
    for hour, size in [(0, 1000), (2, 1000), (12, 272_000), (12, 272_001)]:
        when = datetime(2027, 1, 4, hour, 10, tzinfo=UTC)
        usage = genai_prices.Usage(
            input_tokens=size, output_tokens=50, cache_read_tokens=300, cache_write_tokens=200
        )
        expected = genai_prices.calc_price(usage, target.id, provider_id=name, genai_request_timestamp=when)
        cost = await prices.cost(target, Usage(size, 50, 300, 200), when.timestamp())
        assert cost == pytest.approx(float(expected.total_price))


def test_the_table_knows_every_default_model():
    for preset in PRESETS.values():
        assert not preset.prices or price_table.entry(preset.prices, preset.default_model, 20_820), (
            preset.label
        )


async def test_a_hosted_model_gets_its_context_window_and_an_unknown_one_no_cost(talk, server):
    server.script("ok")
    chat = talk("anthropic", "unheard-of", name="anthropic")
    assert (await chat.say()).usage.cost is None
    assert (await chat.catalog.model("anthropic", None)).context_window >= 200_000


async def test_a_price_in_the_settings_wins(talk, server):
    server.script(Reply("ok", usage=(1_000_000, 2_000_000, 500_000)))
    chat = talk(models=[{"id": "m", "price": {"input": 2, "output": 10, "cached": 0}}])
    assert (await chat.say()).usage.cost == 21


def test_a_lookup_is_kept_for_the_day_and_for_that_table(home, monkeypatch):
    def window(day):
        return prices._look_up("openai", "gpt-5", day).context_window

    def falsify():
        [file] = (home / "jupyter_runtime_dir" / "agent-prices").iterdir()
        file.write_text(file.read_text().replace(str(real), "123"))
        return file

    real = window(20_820)
    falsify()
    assert window(20_820) == 123
    assert window(20_821) == real
    falsify()
    monkeypatch.setattr(price_table, "written", lambda: 0.0)
    assert window(20_821) == real
    falsify().write_text("{")
    assert window(20_821) == real
