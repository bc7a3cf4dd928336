"""Finds models: by name, or with no set-up at all."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from .. import api, config_files
from ..config import ProviderSettings, Settings
from ..errors import AgentError, BadRequest, ConfigError, ProviderError
from ..interfaces import Model, Provider
from ..messages import Message, Options, Stretch
from . import first_run, gateway, local, prices, scripted
from .connections import Connections
from .endpoints import Endpoint, Endpoints, Target, is_url, resolve
from .failures import Failure, explain
from .presets import SUGGESTED_PULL
from .reading import Unheard
from .remote import RemoteProvider, request_body

Finding = tuple[bool | None, str]
"""Passed, failed, or (None) a warning."""
MakeProvider = Callable[[str, Settings], Provider | Model]
"""A plugin's. It gets the model's id."""


class _NoModels(ConfigError):
    """A server answers, but has nothing to chat with."""


def _ways_forward() -> str:
    return (
        "Any one of these will do:\n"
        "- Paste a key into the Agent panel in JupyterLab.\n"
        f"- Put a key in the environment, or in {config_files.user_file().with_name('.env')}: "
        "ANTHROPIC_API_KEY, OPENAI_API_KEY, GEMINI_API_KEY, DEEPSEEK_API_KEY or another service's.\n"
        f"- Start Ollama (and `ollama pull {SUGGESTED_PULL}`), llama.cpp or vLLM on this machine.\n"
        f"- Name any compatible server under `providers` in {config_files.user_file()}.\n"
        "The first tutorial runs without a model. `jupyter agent doctor` checks the set-up."
    )


class Catalog:
    """The models of one reading of the settings."""

    def __init__(self, settings: Settings, plugged: Callable[[], Mapping[str, MakeProvider]] = dict) -> None:
        self._plugged = plugged
        self._made: dict[tuple[str, MakeProvider], Model] = {}
        self._settings, self._locks = settings, settings.locks
        self._endpoints = Endpoints(settings)
        self._connections = Connections(settings)
        self._models: dict[str, Model] = {}
        self._account: gateway.Account | None = None
        self._relayed: list[str] = []
        self._asked = 0.0

    async def model(self, name: str | None, workspace: Path) -> Model:
        """`name` is `provider/model`, `provider` for its default, or None for the user's default."""
        name = name or self._settings.model
        await self._ask_gateway(name)
        if model := self._models.get(name):
            return model
        if name:
            self._locks.require_model(name)
        provider, _, id = name.partition("/")
        if provider == "scripted":
            return await scripted.from_file(id, workspace)
        if make := self._maker(name):
            if (name, make) not in self._made:
                made = await asyncio.to_thread(make, id, self._settings)
                model = made if isinstance(made, Model) else Model(name, made)
                self._made[name, make] = replace(model, name=name)
            return self._made[name, make]
        target, notice = await self._choose(name)
        window = target.settings.context_window or target.window
        entry = None if window else await prices.listed(target, time.time())
        window = entry.context_window if entry else window
        target = replace(target, blind=await local.is_blind(self._connections, target))
        remote = self._remote(target, self._settings.limits.provider_retries)
        vision = target.vision and not target.blind
        logged = self._account and self._account.transcripts and target.endpoint.name in self._relayed
        always = gateway.TRANSCRIPTS if logged else ""
        model = self._models[name] = Model(target.name, remote, vision, window, f"{notice} {always}".strip())
        self._models.setdefault(target.name, replace(model, notice=always))
        return model

    async def prepare(self, name: str | None, workspace: Path) -> None:
        """Load what a request to the model needs. The model is not called."""
        if isinstance(provider := (await self.model(name, workspace)).provider, RemoteProvider):
            await self._connections.prepare(provider.target.endpoint)

    def _maker(self, name: str) -> MakeProvider | None:
        provider = name.partition("/")[0]
        return None if provider in self._endpoints else self._plugged().get(provider)

    def body(self, stretch: Stretch, messages: Sequence[Message]) -> bytes:
        """The request for these messages. A model that no endpoint serves gets Chat Completions' form."""
        if (model := self._models.get(stretch.model)) and isinstance(model.provider, RemoteProvider):
            return request_body(model.provider.target, stretch, messages)
        provider, _, id = stretch.model.partition("/")
        endpoint = self._endpoints.get(provider) or resolve(ProviderSettings(name=provider), {})
        return request_body(Target(endpoint, id), stretch, messages)

    async def _ask_gateway(self, name: str | None, max_age: float = 60) -> None:
        """On a Hub that has one, take in its providers. The user's own of the same name come first."""
        # A policy that gives only a provider's name means the gateway's.
        own = {
            e.name for e in self._settings.providers if not self._locks.providers or e.base_url or e.api_key
        }
        # With no name, the user's own first provider is meant. None means every provider.
        elsewhere = name is not None and (name.partition("/")[0] in {"scripted", *own} if name else own)
        if elsewhere or not gateway.address():
            return
        if self._account and time.monotonic() - self._asked < max_age:
            return
        account = await gateway.account(self._connections)
        known, self._account, self._asked = self._account, account, time.monotonic()
        if not known or (known.offers, known.transcripts) != (account.offers, account.transcripts):
            offered = [
                e for e in account.providers() if e.name not in own and self._locks.allows_model(e.name)
            ]
            self._relayed, self._endpoints = [entry.name for entry in offered], Endpoints(self._settings)
            self._endpoints.update({entry.name: resolve(entry, {}) for entry in offered})
            self._models.clear()

    def _remote(self, target: Target, retries: int) -> RemoteProvider:
        return RemoteProvider(target, self._connections, target.endpoint.secrets(self._settings), retries)

    def _allowed(self, provider: str, models: Sequence[api.ModelView]) -> list[api.ModelView]:
        return [model for model in models if self._locks.allows_model(f"{provider}/{model.id}")]

    def _known(self, endpoint: Endpoint) -> list[api.ModelView]:
        """The models that the settings and the policy name."""
        named = [name.partition("/") for name in self._locks.models or () if not set(name) & set("*?[")]
        ids = [endpoint.default_model, *(id for provider, _, id in named if provider == endpoint.name)]
        models = {m.id: api.ModelView(m.id, m.display_name, m.context_window) for m in endpoint.entry.models}
        models |= {id: api.ModelView(id) for id in ids if id and id not in models}
        return self._allowed(endpoint.name, list(models.values()))

    def _default(self, endpoint: Endpoint) -> str:
        ids = [model.id for model in self._known(endpoint)]
        return endpoint.default_model if endpoint.default_model in ids else next(iter(ids), "")

    async def _target(self, endpoint: Endpoint, id: str = "") -> Target:
        endpoint.validate()
        if id := id or self._default(endpoint):
            self._locks.require_model(f"{endpoint.name}/{id}")
            return Target(endpoint, id)
        try:
            listed = self._allowed(endpoint.name, await local.models(self._connections, endpoint))
        except Failure as failure:
            reason = explain(failure, endpoint, endpoint.secrets(self._settings))
            raise ConfigError(
                f"No model is named for `{endpoint.name}`, and none can be listed. {reason}"
            ) from None
        if not listed:
            way = f"Run `ollama pull {SUGGESTED_PULL}`" if endpoint.name == "ollama" else "Load one"
            raise _NoModels(f"{endpoint.who} has no model to chat with. {way}.")
        best = await local.best(self._connections, endpoint, listed)
        return Target(endpoint, best.id, window=best.context_window)

    async def _choose(self, name: str) -> tuple[Target, str]:
        """The model, and what to tell the user."""
        await self._ask_gateway(name)
        if name:
            provider, _, id = name.partition("/")
            target = await self._target(self._endpoints[provider], id)
            return target, "" if id else f"Using {target.name}."
        configured = bool(self._settings.providers)
        problems = []
        for endpoint in self._candidates():
            try:
                target = await self._target(endpoint)
            except ConfigError as error:
                if configured or endpoint.key or isinstance(error, _NoModels):
                    problems.append(f"{error}\n")
                continue
            if endpoint.name in self._relayed:
                return target, f"Using {target.name}, from your Hub. `/model` picks another."
            if endpoint.preset.local:
                how = f"found in {endpoint.who}"
            else:
                how = "from your settings" if configured else f"because {endpoint.key_variable} is set"
            notice = f"Using {target.name}, {how}. `/model` picks another."
            if endpoint.name == "ollama":
                notice += " `jupyter agent doctor` checks that Ollama gives it enough context."
            return target, notice
        if key := self._locks.model_key:
            raise self._locks.refusal(key, f"{''.join(problems)}None of the allowed models is set up.")
        if self._account:
            problems.append("The Hub's gateway offers you no model; its administrator can change that.\n")
        raise ConfigError(f"{''.join(problems)}No model is set up. {_ways_forward()}")

    def _candidates(self) -> list[Endpoint]:
        # Someone who set up a provider didn't ask for their data to go to another when it is down.
        if own := [entry.name for entry in self._settings.providers if entry.name in self._endpoints]:
            return [self._endpoints[name] for name in own]
        if gateway.address():
            return [self._endpoints[name] for name in self._relayed]
        everything = self._endpoints.values()
        return [*(e for e in everything if e.key), *filter(self._sought, everything)]

    def _sought(self, endpoint: Endpoint) -> bool:
        named = (
            endpoint.entry in self._settings.providers
            or endpoint.name in self._relayed
            or self._settings.model.partition("/")[0] == endpoint.name
        )
        return endpoint.preset.local and (self._settings.find_local_servers or named)

    async def view(self) -> api.Providers:
        try:
            await self._ask_gateway(None, max_age=0)
            notices = self._account.notices if self._account else []
        except ConfigError as error:
            notices = [str(error)]
        views = await asyncio.gather(*map(self._view, self._endpoints.values()))
        views += filter(None, map(self._plugged_view, self._plugged()))
        name = self._settings.model
        if found := self._models.get(name):
            name = found.name
        elif not name.partition("/")[2]:
            usable = {view.name: view.default_model for view in views if view.ready and view.default_model}
            wanted = [name.rstrip("/")] if name else [endpoint.name for endpoint in self._candidates()]
            name = next((f"{provider}/{usable[provider]}" for provider in wanted if provider in usable), "")
        return api.Providers(name or None, views, SUGGESTED_PULL, notices)

    def _plugged_view(self, name: str) -> api.ProviderView | None:
        offered = getattr(self._maker(name), "models", ())
        models = self._allowed(name, [*map(api.ModelView, offered)])
        return api.ProviderView(name, name, True, False, False, "", models[0].id, models) if models else None

    async def _view(self, endpoint: Endpoint) -> api.ProviderView:
        preset, default = endpoint.preset, self._default(endpoint)
        models = {model.id: model for model in self._known(endpoint)}
        ready = False
        with suppress(ConfigError, Failure):
            endpoint.validate()
            if self._sought(endpoint) or not (default or preset.local):
                listed = self._allowed(endpoint.name, await local.models(self._connections, endpoint))
                models |= {m.id: m for m in listed if m.id not in models}
                if listed and not default:
                    default = (await local.best(self._connections, endpoint, listed)).id
            ready = not preset.local or self._sought(endpoint)
        return api.ProviderView(
            name=endpoint.name,
            label=endpoint.label,
            ready=ready,
            local=preset.local,
            needs_base_url=not is_url(endpoint.base_url),
            key_variable=endpoint.key_variable or next(iter(preset.key_variables), ""),
            default_model=default,
            models=list(models.values()),
        )

    async def _try(self, target: Target) -> None:
        """The smallest real call: many services list their models for any key, or for none."""
        stretch = Stretch(target.name, "", options=Options(max_output_tokens=16))
        await self._remote(target, retries=0).reply(stretch, [Message("user", "Say OK.")], Unheard())

    async def check(self, name: str | None) -> list[Finding]:
        """What `jupyter agent doctor` says of a model. It costs a few tokens."""
        name = name or self._settings.model
        if name.startswith("scripted/"):
            return [(None, f"{name} is a script: no model is called.")]
        if self._maker(name):
            return [(None, f"{name} comes from a plugin, and was not called.")]
        try:
            target, _ = await self._choose(name)
        except AgentError as error:
            return [(False, str(error))]
        endpoint, window = target.endpoint, target.window
        findings: list[Finding] = [(True, f"The model is {target.name}.")]
        if endpoint.key:
            findings.append((True, f"A key is set, in {endpoint.key_variable or 'the settings'}."))
        try:
            await self._try(target)
        except (ProviderError, ConfigError) as error:
            return [*findings, (False, str(error))]
        findings.append((True, f"{endpoint.who} answers."))
        way = "Start the server with a longer context."
        if endpoint.name == "ollama" or urlsplit(endpoint.base_url).port == 11434:
            window = await local.ollama_context(self._connections, target)
            way = "Ollama drops old messages without a word: restart it with OLLAMA_CONTEXT_LENGTH=32768."
            if window is None:
                findings.append((None, "Ollama didn't say how much context the model has; see `ollama ps`."))
        if window and window < local.ENOUGH_CONTEXT:
            needs = "The prompt and tools take about 2,000, and one tool result up to 6,000."
            findings.append((None, f"{target.id} has a context of only {window:,} tokens. {needs} {way}"))
        elif window:
            findings.append((True, f"{target.id} has a context of {window:,} tokens."))
        return findings

    async def set_up(self, setup: api.ProviderSetup) -> None:
        """Test a provider with a real call, and only then save it as the default."""
        self._locks.require_open("providers", "No provider can be added or changed.")
        self._locks.require_model(setup.name.strip())
        endpoint, entry = await asyncio.to_thread(first_run.proposed, setup, self._settings)
        target = await self._target(endpoint, setup.model.strip())
        # The server may have chosen this name, and the settings would expand it.
        if "${" in target.id:
            raise BadRequest(f"{target.id} can't be saved as a model's name. Name another model.")
        await self._try(target)
        saved = {"model": target.name, "providers": [entry | {"default_model": target.id}]}
        await asyncio.to_thread(config_files.save, saved)

    async def pull(self, model: str, progress: Callable[[str, float | None], None]) -> None:
        """Download a model into Ollama. `progress` gets what is happening, and the share of it done."""
        if not model.strip():
            raise BadRequest(f"Name a model to pull, such as {SUGGESTED_PULL}.")
        self._locks.require_model(f"ollama/{model.strip()}")
        endpoint = self._endpoints["ollama"]
        endpoint.validate()
        try:
            await local.pull(self._connections, endpoint, model.strip(), progress)
        except Failure as failure:
            raise explain(failure, endpoint, endpoint.secrets(self._settings)) from None
        self._models.clear()

    async def close(self) -> None:
        await self._connections.close()
