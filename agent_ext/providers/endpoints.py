"""Where a provider is and how to call it: its preset, the environment and the settings, laid together."""

import base64
import difflib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import unquote, urlsplit

from ..config import ModelSettings, ProviderSettings, Settings
from ..config_files import secrets_of
from ..errors import ConfigError
from ..network import is_loopback
from ..secrets import Secrets
from .presets import PRESETS, Preset

_TEXT_ONLY = re.compile(r"gpt-oss|gpt-3\.5|o[13]-mini|deepseek-(chat|reasoner|r1|v3|v4-pro)|codestral", re.I)
_HEADER_TEXT = re.compile(r"[ -~]*")


@dataclass(frozen=True)
class Endpoint:
    name: str
    preset: Preset
    entry: ProviderSettings = field(repr=False)
    base_url: str
    key: str = field(repr=False)
    key_variable: str
    """The variable that the key came from, if one did."""

    @property
    def label(self) -> str:
        return self.preset.label

    @property
    def default_model(self) -> str:
        listed = self.entry.models[0].id if self.entry.models else ""
        return self.entry.default_model or listed or self.preset.default_model

    @property
    def lacks_key(self) -> bool:
        """A gateway in front of a service may want no key, or want it in a header of its own."""
        hosted = self.preset.key_variables and not (self.entry.base_url and self.preset.base_url)
        return bool(hosted and not self.key and not self.entry.headers and not is_loopback(self.base_url))

    @property
    def key_setting(self) -> str:
        entry = f"`api_key` of the provider `{self.name}` in agent.yaml"
        if self.entry.api_key or not self.preset.key_variables:
            return entry
        return f"{self.key_variable or self.preset.key_variables[0]} (or {entry})"

    @property
    def url_setting(self) -> str:
        entry = f"`base_url` of the provider `{self.name}` in agent.yaml"
        variable = not self.entry.base_url and self.preset.url_variable
        return f"{variable} (or {entry})" if variable else entry

    @property
    def address(self) -> str:
        """The base URL without the parts that may hold credentials."""
        parts = urlsplit(self.base_url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"

    @property
    def who(self) -> str:
        return f"{self.label} at {self.address}"

    @cached_property
    def headers(self) -> dict[str, str]:
        parts, auth = urlsplit(self.base_url), {}
        if parts.username or parts.password:
            login = unquote(f"{parts.username}:{parts.password or ''}").encode()
            auth["authorization"] = f"Basic {base64.b64encode(login).decode()}"
        # Azure takes its own keys in a header of their own, and Entra's tokens, which are JWTs, as bearers.
        if self.key and self.preset.key_header and not self.key.startswith("eyJ"):
            auth[self.preset.key_header] = self.key
        elif self.key:
            auth["authorization"] = f"Bearer {self.key}"
        return auth | {name.lower(): value.strip() for name, value in self.entry.headers.items()}

    def secrets(self, settings: Settings) -> Secrets:
        password = urlsplit(self.base_url).password or ""
        return secrets_of(settings, self.key, password, unquote(password))

    def url(self, path: str) -> str:
        """Ollama's own API, `/api`, is beside `/v1` and not under it."""
        base, mark, query = self.base_url.partition("?")
        base = base.rstrip("/")
        return f"{base.removesuffix('/v1') if path.startswith('/api/') else base}{path}{mark}{query}"

    def validate(self) -> None:
        if not self.base_url:
            raise ConfigError(f"{self.label} needs an address. Set {self.url_setting}.")
        if not is_url(self.base_url):
            raise ConfigError(f"{self.url_setting} must be a URL, such as http://127.0.0.1:8000/v1.")
        if self.lacks_key:
            raise ConfigError(f"{self.label} needs a key. Set {self.key_setting}.")
        if not _HEADER_TEXT.fullmatch(self.key):
            raise ConfigError(
                f"The key holds a character that no key has. Copy it again into {self.key_setting}."
            )
        if not all(_HEADER_TEXT.fullmatch(name + value) for name, value in self.headers.items()):
            raise ConfigError(f"`headers` of the provider `{self.name}` must be ASCII text on one line.")


def is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _ollama_url(host: str) -> str:
    """OLLAMA_HOST is also the address that the server listens on, and may leave out any part."""
    if "://" not in host:
        name, slash, path = host.partition("/")
        port = "" if re.search(r":\d+$", name) else ":11434"
        host = f"http://{name}{port}{slash}{path}"
    return re.sub(r"//(0\.0\.0\.0|\[::\]|(?=:))", "//127.0.0.1", host)


def _base_url(preset: Preset, entry: ProviderSettings, environ: Mapping[str, str]) -> str:
    url = entry.base_url.strip().rstrip("/")
    if not url and (url := environ.get(preset.url_variable, "").strip().rstrip("/")):
        url = _ollama_url(url) if entry.name == "ollama" else url
        # These two variables stop short of `/v1` by convention.
        if entry.name in ("ollama", "anthropic") and not url.endswith("/v1"):
            url += "/v1"
    if entry.name in PRESETS and is_url(url) and not urlsplit(url).path and url != preset.base_url:
        url += "/openai/v1" if entry.name == "azure" else "/v1"
    region = environ.get("AWS_REGION") or environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    return url or preset.base_url.format(region=region)


def resolve(entry: ProviderSettings, environ: Mapping[str, str]) -> Endpoint:
    preset = PRESETS.get(entry.name) or Preset(entry.name)
    variable = "" if entry.api_key else next((v for v in preset.key_variables if environ.get(v)), "")
    key = (entry.api_key or environ.get(variable, "")).strip()
    return Endpoint(entry.name, preset, entry, _base_url(preset, entry, environ), key, variable)


class Endpoints(dict[str, Endpoint]):
    """The configured providers in their order, and then the other presets."""

    def __init__(self, settings: Settings) -> None:
        self._locks, environ = settings.locks, settings.environ
        if self._locks.providers is not None:
            # A user's variable may hold the key of a locked provider, but can't move it.
            keys = {name for preset in PRESETS.values() for name in preset.key_variables}
            environ = {k: v for k, v in environ.items() if k in keys or (k in os.environ and "REGION" in k)}
        for entry in [*settings.providers, *(ProviderSettings(name=name) for name in PRESETS)]:
            if self._locks.allows_model(entry.name):
                self.setdefault(entry.name, resolve(entry, environ))

    def __missing__(self, name: str) -> Endpoint:
        self._locks.require_model(name)
        nearest = "".join(f" Did you mean `{n}`?" for n in difflib.get_close_matches(name, self, n=1))
        raise ConfigError(
            f"There is no provider `{name[:100]}`.{nearest} Name a model as `provider/model`, with one of "
            f"{', '.join(self)}, or add a provider under `providers` in agent.yaml."
        )


@dataclass(frozen=True)
class Target:
    """One model at one endpoint."""

    endpoint: Endpoint
    id: str
    blind: bool = False
    """Its server has said that it can't see images."""
    window: int | None = None
    """Its context, if its server had to be asked for its models and said so."""

    @property
    def name(self) -> str:
        return f"{self.endpoint.name}/{self.id}"

    @cached_property
    def settings(self) -> ModelSettings:
        return next((m for m in self.endpoint.entry.models if m.id == self.id), ModelSettings(id=self.id))

    @cached_property
    def vision(self) -> bool:
        return not _TEXT_ONLY.search(self.id) if self.settings.vision is None else self.settings.vision

    @cached_property
    def reasoning_gpt(self) -> bool:
        return bool(re.search(r"(^|[/.])(gpt-[5-9](?!.*-chat)|o[134](-|$))", self.id))

    @cached_property
    def api(self) -> str:
        endpoint = self.endpoint
        if endpoint.entry.api:
            return str(endpoint.entry.api)
        # What stands in for OpenAI often has only Chat Completions, as have Azure's legacy addresses.
        stand_in = endpoint.name == "openai" and endpoint.base_url != endpoint.preset.base_url
        if (stand_in and not self.reasoning_gpt) or "/openai/deployments/" in endpoint.base_url:
            return "openai-chat"
        return endpoint.preset.api

    def is_a(self, family: str) -> bool:
        """Whether the provider's name or the model's id matches this pattern."""
        return bool(re.search(family, self.name, re.I))
