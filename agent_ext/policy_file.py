"""Finds the administrator's `agent.policy.yaml`, and lays what it says over the user's settings."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

from jupyter_core.paths import ENV_CONFIG_PATH, SYSTEM_CONFIG_PATH
from traitlets import HasTraits

from .config import SCOPES, PolicySettings, Settings
from .errors import ConfigError
from .locks import Locks

# JUPYTER_PLATFORM_DIRS moves Jupyter's own list, so the usual place is named outright.
FOLDERS = list(dict.fromkeys(["/etc/jupyter"] * (os.name == "posix") + SYSTEM_CONFIG_PATH + ENV_CONFIG_PATH))
MODEL_KEYS = ("model", "fallback_model", "small_model", "memory.embeddings")
TIGHTENING = ("rules", "plugins.blocklist", "scope", "privacy")
"""Users may be stricter in these. The policy replaces any other key whole."""


def candidates() -> list[Path]:
    named = os.environ.get("AGENT_EXT_POLICY")
    return [Path(folder, "agent.policy.yaml") for folder in FOLDERS] + ([Path(named)] if named else [])


def find() -> Path | None:
    """Only the first counts, so no variable can displace the system's."""
    path = next(filter(os.path.lexists, candidates()), None) or os.environ.get("AGENT_EXT_POLICY")
    if path and not os.path.isfile(path):
        raise ConfigError(f"The administrator's policy {path} is not a file, so the agent won't start.")
    return Path(path).absolute() if path else None


def keys(values: dict[str, Any], section: HasTraits) -> Iterator[str]:
    """Sections are locked key by key."""
    for key, value in values.items():
        if isinstance(inner := getattr(section, key), HasTraits) and isinstance(value, dict):
            yield from (f"{key}.{name}" for name in keys(value, inner))
        elif value is not None and (key, inner) != ("privacy", False):
            yield str(key)


def strip(values: Any, key: str) -> Any:
    """Take out and return what the user wrote there. It is never built, so no mistake in it counts."""
    first, _, rest = key.partition(".")
    if not isinstance(values, dict):
        return None
    if not rest:
        return values.pop(key, None)
    if isinstance(values.get(first), dict):
        values[first] = dict(values[first])
    return strip(values.get(first), rest)


def _get(settings: Settings, key: str) -> Any:
    return reduce(getattr, key.split("."), settings)


def _set(settings: Settings, key: str, value: object) -> None:
    section, _, name = key.rpartition(".")
    setattr(_get(settings, section) if section else settings, name, value)


def impose(settings: Settings, policy: PolicySettings, locks: Locks) -> None:
    fixed, ignored = locks.keys, list(locks.ignored)
    for key in set(fixed) - {*TIGHTENING, "allowed_models"}:
        _set(settings, key, _get(policy, key))
    settings.rules += policy.rules
    settings.plugins.blocklist += policy.plugins.blocklist
    settings.privacy |= policy.privacy
    if "providers" in fixed:
        locks = replace(locks, providers=tuple(provider.name for provider in policy.providers))
    if "allowed_models" in fixed or policy.model:
        named = [*policy.allowed_models, *filter(None, (_get(policy, key) for key in MODEL_KEYS))]
        locks = replace(locks, models=tuple(dict.fromkeys(n if "/" in n else f"{n}/*" for n in named)))
    if "scope" in fixed:
        locks = replace(locks, scopes=SCOPES[: SCOPES.index(policy.scope) + 1])
        settings.scope = min(settings.scope, policy.scope, key=SCOPES.index)
    if locks.reads_only:
        # Connecting to one would start its program.
        settings.mcp_servers = []
    for key in MODEL_KEYS:
        name = _get(settings, key)
        stays_here = key == "memory.embeddings" and name.partition("/")[0] == "local"
        if name and not (key in fixed or stays_here or locks.allows_model(name)):
            _set(settings, key, "")
            ignored.append(key)
    settings.locks = replace(locks, plugins=tuple(policy.plugins.blocklist), ignored=tuple(ignored))
