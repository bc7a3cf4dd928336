"""What a caller may spend, and how much of it one call may hold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from ..config import Budgets
from .refusal import Refusal

SHORTEST_REPLY = 64
"""Tokens. A budget that leaves a reply fewer is spent."""


class Caller(NamedTuple):
    name: str
    groups: tuple[str, ...] = ()

    @property
    def accounts(self) -> list[str]:
        return [f"user {self.name}", *(f"group {group}" for group in self.groups)]


def day_of(when: float) -> str:
    return datetime.fromtimestamp(when, UTC).date().isoformat()


class Limit(NamedTuple):
    account: str
    span: str
    unit: str
    amount: float

    def period(self, day: str) -> str:
        return day if self.span == "daily" else day[:7]

    def show(self, amount: float) -> str:
        amount = max(amount, 0)
        if self.unit == "tokens":
            return f"{amount:,.0f} tokens"
        return f"${amount:.4f}" if 0 < amount < 0.1 else f"${amount:,.2f}"

    @property
    def title(self) -> str:
        owner = "Your" if self.account.startswith("user ") else f"The {self.account}'s"
        return f"{owner} {self.span} budget"


@dataclass(frozen=True)
class Terms:
    limits: tuple[Limit, ...]
    requests_per_minute: int | None
    models: Sequence[str] | None

    def allow(self, model: str) -> bool:
        return self.models is None or any(fnmatchcase(model, pattern) for pattern in self.models)


def terms_of(caller: Caller, budgets: Budgets) -> Terms:
    """Setting by setting: the user's own, else the most generous of their groups', else the default."""
    own = [entry for entry in budgets.users if entry.name == caller.name]
    groups = [entry for entry in budgets.groups if entry.name in caller.groups]

    def given(name: str) -> list[Any]:
        ranks = ([getattr(e, name) for e in rank] for rank in (own, groups, [budgets.default]))
        return next(filter(None, ([v for v in values if v is not None] for values in ranks)), [])

    limits = []
    for span in ("daily", "monthly"):
        for unit in ("tokens", "cost"):
            name = f"{span}_{unit}"
            amounts = [(caller.accounts[0], max(given(name), default=None))]
            amounts += [(f"group {group.name}", getattr(group.shared, name)) for group in groups]
            limits += [Limit(account, span, unit, n) for account, n in amounts if n is not None]
    lists = given("models")
    models = [pattern for patterns in lists for pattern in patterns] if lists else None
    return Terms(tuple(limits), max(given("requests_per_minute"), default=None), models)


class Quote(NamedTuple):
    """A call's price in one unit: its prompt's likely and highest, and that of each token of its reply."""

    likely: float
    highest: float
    each: float


class Standing(NamedTuple):
    limit: Limit
    spent: float
    held: float
    """By calls in progress."""


def fit(quotes: Mapping[str, Quote], cap: int, standings: Sequence[Standing]) -> tuple[int, dict[str, float]]:
    """The cap on the reply, and what to hold in each unit.

    A call holds the most that it can cost. If that is more than is left, it holds all that is left, so
    that nothing runs beside it, and its reply is cut to what its likely prompt leaves.
    """
    for limit, spent, _ in standings:
        quote, left = quotes[limit.unit], limit.amount - spent
        if quote.likely + quote.each * min(cap, SHORTEST_REPLY) > left:
            renewal = "midnight UTC" if limit.span == "daily" else "the start of next month, UTC"
            raise Refusal(
                429,
                "insufficient_quota",
                f"{limit.title} of {limit.show(limit.amount)} is spent: what is left, {limit.show(left)}, "
                f"doesn't cover this request. It renews at {renewal}; the Hub's administrator can raise it.",
            )
        if quote.each:
            cap = min(cap, int((left - quote.likely) / quote.each))
    hold = {unit: quote.highest + quote.each * cap for unit, quote in quotes.items()}
    for limit, spent, _ in standings:
        hold[limit.unit] = min(hold[limit.unit], max(limit.amount - spent, 0))
    for limit, spent, held in standings:
        if held and hold[limit.unit] > limit.amount - spent - held:
            message = f"{limit.title} is held by calls in progress. Try again when they have ended."
            raise Refusal(429, "budget_held", message, wait=5)
    return cap, hold
