"""What the gateway serves, to whom, and at what price."""

import logging
import time
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from ..config import Settings
from ..errors import ConfigError
from ..messages import Usage
from ..providers import prices
from ..providers.connections import Connections
from ..providers.endpoints import Endpoints, Target
from ..providers.gateway import Account, Offer, Remainder
from .budgets import Caller, Quote, Terms, terms_of
from .ledger import Hold, Ledger
from .refusal import Refusal
from .vetting import Vetted

log = logging.getLogger(__name__)


class Metrics:
    """No label names a user, or anything else that a caller chooses."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        name = "agent_gateway_{}".format
        self.calls = Counter(name("calls"), "Calls relayed.", ["model", "state"], registry=registry)
        self.refusals = Counter(name("refusals"), "Requests with no reply.", ["code"], registry=registry)
        self.tokens = Counter(name("tokens"), "Tokens charged.", ["model", "kind"], registry=registry)
        self.cost = Counter(name("cost_dollars"), "US dollars charged.", ["model"], registry=registry)
        self.open = Gauge(name("open_calls"), "Calls in progress.", registry=registry)
        buckets = (0.25, 1, 2.5, 5, 10, 30, 60, 120, 300)
        self.seconds = Histogram(name("call_seconds"), "A call's time.", buckets=buckets, registry=registry)

    def count(self, model: str, state: str, usage: Usage) -> None:
        self.calls.labels(model, state).inc()
        self.tokens.labels(model, "input").inc(usage.input_tokens)
        self.tokens.labels(model, "output").inc(usage.output_tokens)
        self.cost.labels(model).inc(usage.cost or 0)


def _served(settings: Settings) -> dict[str, Target]:
    """Only models that the settings name, with the default first."""
    endpoints, targets = Endpoints(settings), dict[str, Target]()
    first, _, chosen = settings.model.partition("/")
    for entry in sorted(settings.providers, key=lambda entry: entry.name != first):
        endpoint = endpoints[entry.name]
        ids = [chosen * (entry.name == first), endpoint.default_model, *(m.id for m in entry.models)]
        try:
            endpoint.validate()
            if not any(ids):
                raise ConfigError("It needs `models` or a `default_model`.")
        except ConfigError as error:
            log.warning("The provider `%s` is not served. %s", entry.name, error)
            continue
        targets |= {f"{entry.name}/{id}": Target(endpoint, id) for id in ids if id}
    return targets


async def _priced(target: Target, request: Vetted, cap: int) -> Quote | None:
    size = request.highest
    usages = (Usage(request.likely), Usage(size), Usage(size, cache_write_tokens=size), Usage(size, cap))
    costs = [cost for usage in usages if (cost := await prices.cost(target, usage)) is not None]
    if len(costs) < len(usages):
        return None
    likely, fresh, written, whole = costs
    return Quote(likely, max(fresh, written), (whole - fresh) / cap)


class Gateway:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.targets = settings.gateway, _served(settings)
        self.connections, self.metrics = Connections(settings), Metrics()
        self.secrets = {t.endpoint.name: t.endpoint.secrets(settings) for t in self.targets.values()}
        where = self.settings.database or Path(settings.data_dir, "gateway.sqlite")
        # Reports have a connection of their own, so that a long one holds up no call.
        self.ledger, self.reports = Ledger(where), Ledger(where)

    def terms(self, caller: Caller) -> Terms:
        return terms_of(caller, self.settings.budgets)

    def allowed(self, caller: Caller) -> dict[str, Target]:
        terms = self.terms(caller)
        return {name: target for name, target in self.targets.items() if terms.allow(name)}

    async def admit(self, caller: Caller, provider: str, request: Vetted) -> tuple[Target, Hold]:
        name, terms = f"{provider}/{request.body['model']}", self.terms(caller)
        target = self.targets.get(name)
        if not target or not terms.allow(name):
            choice = ", ".join(self.allowed(caller)) or "none"
            message = f"The Hub doesn't offer you the model {name[:100]}. Yours are: {choice}."
            raise Refusal(403, "model_not_allowed", message)
        most = target.settings.max_output_tokens or self.settings.max_output_tokens
        cap = min(request.asked or most, most)
        quotes = {"tokens": Quote(request.likely, request.highest, 1)}
        if priced := await _priced(target, request, cap):
            quotes["cost"] = priced
        elif any(limit.unit == "cost" for limit in terms.limits):
            way = "The Hub's administrator can give it a `price`."
            raise Refusal(403, "no_price", f"Your budget is in dollars, and {name} has no known price. {way}")
        hold = await self.ledger.run(self.ledger.reserve, caller, terms, name, quotes, cap, time.time())
        return target, hold

    async def account(self, caller: Caller) -> Account:
        offers, budgets = [], []
        for target in self.allowed(caller).values():
            model = {k: v for k, v in target.settings.trait_values().items() if v is not None}
            price = model.pop("price", None)
            offers.append(Offer(target.endpoint.name, target.api, model, price and price.trait_values()))
        for limit in self.terms(caller).limits:
            left = max(limit.amount - await self.ledger.run(self.ledger.used, limit, time.time()), 0)
            text = f"{limit.title}: {limit.show(left)} left of {limit.show(limit.amount)}."
            budgets.append(Remainder(*limit, left, text))
        return Account(caller.name, offers, budgets, self.settings.transcripts)
