"""The user's side of a JupyterHub gateway, which says what it offers and takes the Hub's token as the key."""

import os

import msgspec

from ..config import ModelSettings, Price, ProviderSettings
from ..errors import ConfigError
from ..messages import Json
from ..secrets import Secrets
from .connections import Connections
from .endpoints import is_url, resolve
from .failures import Failure, describe

VARIABLE = "AGENT_EXT_GATEWAY"
TRANSCRIPTS = "This Hub's administrator keeps a transcript of all that goes to and from its models."


class Offer(msgspec.Struct, frozen=True):
    provider: str
    api: str
    model: Json
    price: Json | None


class Remainder(msgspec.Struct, frozen=True):
    account: str
    span: str
    unit: str
    limit: float
    left: float
    text: str


class Account(msgspec.Struct, frozen=True):
    user: str
    offers: list[Offer]
    """The default comes first."""
    budgets: list[Remainder]
    transcripts: bool

    @property
    def notices(self) -> list[str]:
        return [*(budget.text for budget in self.budgets), *[TRANSCRIPTS] * self.transcripts]

    def providers(self) -> list[ProviderSettings]:
        entries: dict[str, ProviderSettings] = {}
        for offer in self.offers:
            entry = entries.setdefault(offer.provider, _entry(offer.provider, f"/{offer.provider}/v1"))
            entry.api = entry.api or offer.api
            known = {k: v for k, v in offer.model.items() if k in ModelSettings.class_trait_names()}
            entry.models.append(ModelSettings(**known, price=offer.price and Price(**offer.price)))
        return list(entries.values())


def address() -> str:
    """Never from a file: the Hub's token goes there."""
    return os.environ.get(VARIABLE, "").strip().rstrip("/")


def _entry(name: str, path: str = "") -> ProviderSettings:
    token = os.environ.get("JUPYTERHUB_API_TOKEN") or "none"
    return ProviderSettings(name=name, base_url=address() + path, api_key=token)


async def account(connections: Connections) -> Account:
    endpoint = resolve(_entry("The Hub's gateway"), {})
    if not is_url(endpoint.base_url):
        raise ConfigError(f"{VARIABLE} must be a URL. Tell the Hub's administrator.")
    try:
        answer = await connections.json(endpoint, "/account", seconds=15)
        return msgspec.convert(answer, Account)
    except (Failure, msgspec.ValidationError) as error:
        if isinstance(error, Failure) and error.error.get("type") == "gateway_error":
            raise ConfigError(describe(error, endpoint, Secrets([endpoint.key]))) from None
        raise ConfigError(
            f"No gateway answers at {endpoint.address}, which {VARIABLE} names. Try again, check NO_PROXY, "
            "or tell the Hub's administrator."
        ) from None
