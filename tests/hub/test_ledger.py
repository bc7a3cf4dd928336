from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_ext import config_files
from agent_ext.errors import ConfigError
from agent_ext.hub.admin import as_csv
from agent_ext.hub.budgets import Caller, Limit, Quote, Standing, fit, terms_of
from agent_ext.hub.gateway import Gateway
from agent_ext.hub.ledger import LONGEST_CALL, Ledger, Row
from agent_ext.hub.refusal import Refusal
from agent_ext.messages import Usage
from tests.hub.site import SHIPPED

NOON = datetime(2027, 1, 30, 12, tzinfo=UTC).timestamp()
DAY = 86_400
ADA = Caller("ada", ("class",))


def terms(caller=ADA, **budgets):
    return terms_of(caller, config_files.load({"gateway": {"budgets": budgets}}).gateway.budgets)


@pytest.fixture
def reserve(tmp_path):
    """Hold 600 tokens, in a ledger that is opened anew each time."""

    async def reserve(budgets, now=NOON, caller=ADA, then=None):
        ledger, quotes = Ledger(tmp_path / "ledger"), {"tokens": Quote(500, 500, 1)}
        await ledger.run(ledger.prepare)
        try:
            hold = await ledger.run(ledger.reserve, caller, terms(caller, **budgets), "p/m", quotes, 100, now)
        except Refusal as refusal:
            return refusal.code
        if then:
            await ledger.run(ledger.settle, hold, then, "reported")
        return "admitted"

    return reserve


def test_the_shipped_settings_serve_the_providers_whose_keys_are_set(monkeypatch):
    monkeypatch.setenv("AGENT_EXT_CONFIG", str(SHIPPED / "gateway.yaml"))
    monkeypatch.setenv("OPENAI_API_KEY", "a-key-0123456789")
    assert {target.endpoint.name for target in Gateway(config_files.load()).targets.values()} == {"openai"}


def test_a_user_s_own_terms_come_first_and_then_their_most_generous_group_s():
    found = terms(
        Caller("ada", ("a", "b")),
        default={"daily_tokens": 50, "monthly_tokens": 9, "daily_cost": 1, "models": ["*"]},
        groups=[
            {"name": "a", "daily_tokens": 20, "monthly_tokens": 70, "models": ["p/small*"]},
            {"name": "b", "daily_tokens": 30},
            {"name": "other", "daily_tokens": 99},
        ],
        users=[{"name": "ada", "monthly_tokens": 0}],
    )
    assert [limit[1:] for limit in found.limits] == [
        ("daily", "tokens", 30),
        ("daily", "cost", 1),
        ("monthly", "tokens", 0),
    ]
    assert found.allow("p/small-1") and not found.allow("p/large")
    assert not terms(default={"models": []}).allow("p/m")


async def test_counts_survive_a_restart_and_renew_with_their_period(reserve):
    budgets, used = {"default": {"daily_tokens": 1000, "monthly_tokens": 1500}}, Usage(500, 100)
    days = [NOON, NOON + 1, NOON + DAY, NOON + DAY + 1, NOON + 2 * DAY]
    assert [await reserve(budgets, now, then=used) for now in days] == [
        *["admitted", "insufficient_quota"] * 2,
        "admitted",
    ]


async def test_a_hold_that_is_never_settled_ends_as_spent(reserve):
    budgets = {"default": {"daily_tokens": 1000}}
    found = [await reserve(budgets, NOON + later) for later in (0, 1, LONGEST_CALL + 1)]
    assert found == ["admitted", "budget_held", "insufficient_quota"]


async def test_a_group_s_members_draw_on_what_it_shares(reserve):
    budgets = {"groups": [{"name": "class", "shared": {"monthly_tokens": 1000}}]}
    callers = [ADA, Caller("b", ("class",)), Caller("class")]
    found = [await reserve(budgets, caller=caller, then=Usage(600)) for caller in callers]
    assert found == ["admitted", "insufficient_quota", "admitted"]


async def test_the_rate_limit_slides(reserve):
    found = [await reserve({"default": {"requests_per_minute": 2}}, NOON + s) for s in (0, 30, 59, 61, 62)]
    assert [code == "admitted" for code in found] == [True, True, False, True, False]


async def test_a_ledger_that_cannot_be_written_admits_nothing(tmp_path):
    ledger = Ledger(tmp_path)
    with pytest.raises(Refusal, match="can't reach its ledger"):
        await ledger.run(ledger.prepare)
    with pytest.raises(ConfigError, match="postgresql://"):
        Ledger("mysql://db")


counts = st.integers(0, 3000)


@given(st.lists(st.tuples(counts, counts, st.integers(1, 3000)), max_size=8), st.integers(0, 10_000))
def test_only_a_call_that_runs_alone_holds_less_than_it_can_cost(calls, amount):
    limit, held = Limit("user ada", "daily", "tokens", amount), 0
    for likely, more, asked in calls:
        try:
            cap, hold = fit({"tokens": Quote(likely, likely + more, 1)}, asked, [Standing(limit, 0, held)])
        except Refusal:
            continue
        assert 0 < cap <= asked and likely + cap <= hold["tokens"]
        assert hold["tokens"] == likely + more + cap or (held, hold["tokens"]) == (0, amount)
        held += hold["tokens"]
    assert held <= amount


@pytest.mark.parametrize("name", ["=A1", "+1", "-1", "@SUM(1)", " =1", "\t=1", "a;=1"])
def test_the_export_keeps_formulas_as_text(name):
    line = as_csv([Row("2027-01-01", name, [name], "p/m", 1, 0, 2, 3, None)]).splitlines()[1]
    assert all(cell.split(";")[-1].startswith("'") for cell in line.split(",")[1:3])
