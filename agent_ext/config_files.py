"""Finds, reads and writes `agent.yaml` and `.env`."""

import difflib
import functools
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import dotenv
import yaml
from jupyter_core.paths import jupyter_config_dir, jupyter_config_path
from traitlets import Dict, HasTraits, Instance, List, TraitError, TraitType, Unicode

from . import policy_file
from .config import McpServerSettings, PolicySettings, Settings
from .config_yaml import Key, Plain, Scalar, as_written, plain, read
from .disk import write_atomically
from .errors import ConfigError
from .locks import Locks
from .secrets import Secrets, secret_values

Section = TypeVar("Section", bound=HasTraits)
_ADDED_UP = ("rules", "hooks", "mcp_servers", "blocklist")


class _PolicyEnviron(dict[str, str]):
    """Nothing of the user's shapes a policy: neither their `.env`, nor where their files lie."""

    def __init__(self, file: Path) -> None:
        super().__init__((name, value) for name, value in os.environ.items() if value)
        self.file = file


def user_file() -> Path:
    named = os.environ.get("AGENT_EXT_CONFIG")
    return Path(named).expanduser().absolute() if named else Path(jupyter_config_dir(), "agent.yaml")


def saved_file() -> Path:
    """What the panel saves is kept apart, so that the user's own file keeps its comments, and wins."""
    return user_file().with_name("agent.saved.yaml")


def guidance_folder() -> Path:
    """The user's own rules, prompt templates, work packs and skills."""
    return user_file().with_name("agent.d")


def _env_file() -> Path:
    return user_file().with_name(".env")


def _yaml_files() -> list[Path]:
    """From the weakest to the strongest."""
    shared = [] if os.environ.get("AGENT_EXT_CONFIG") else reversed(jupyter_config_path())
    others = [path for folder in shared if (path := Path(folder, "agent.yaml")) != user_file()]
    return [*others, saved_file(), user_file()]


def _merge(weak: Any, strong: Any, key: str = "") -> Any:
    if isinstance(weak, dict) and isinstance(strong, dict):
        kept = {k: v for k, v in weak.items() if k not in strong}
        return kept | {k: _merge(weak.get(k), v, k) for k, v in strong.items()}
    if key == "providers" and isinstance(weak, list) and isinstance(strong, list):
        named = [
            {str(p.get("name") if isinstance(p, dict) else p): p for p in side} for side in (weak, strong)
        ]
        return list(_merge(named[0], named[1]).values())
    if key in _ADDED_UP and isinstance(weak, list) and isinstance(strong, list | None):
        return weak + (strong or [])
    return strong


def section_of(settings: Settings, plugin: str, kind: type[Section]) -> Section:
    """A plugin's own settings, checked and expanded like the rest."""
    values = as_written(settings.plugins.settings).get(plugin) or {}
    return _build(kind, values, settings.environ, f"plugins.settings.{plugin}")


def _build(kind: type[Section], values: Any, environ: Mapping[str, str], where: str) -> Section:
    section = kind()
    traits = section.traits()
    if not isinstance(values, dict):
        raise ConfigError(f"{where}: expected `key: value` lines here, with the keys {', '.join(traits)}.")
    for key, value in values.items():
        where = getattr(key, "where", Key.where)
        if key not in traits:
            nearest = difflib.get_close_matches(key, traits, n=1, cutoff=0)[0]
            raise ConfigError(f"{where}: unknown key `{key}`. Did you mean `{nearest}`?")
        try:
            if value is not None:
                setattr(section, str(key), _convert(traits[key], value, environ, where))
        except (TraitError, ValueError) as error:
            reason = re.sub(r"^The '\w+' trait of an? \w+ instance ", "", str(error))
            raise ConfigError(f"{where}: bad value for `{key}`: {reason}") from None
    for name in section.traits(required=True):
        if not getattr(section, name):
            raise ConfigError(f"{where}: this entry needs a `{name}`.")
    return section


def _convert(trait: TraitType[Any, Any], value: Any, environ: Mapping[str, str], where: str) -> Any:
    if trait.metadata.get("raw") and isinstance(value, dict):
        return Plain(value)
    if isinstance(trait, List) and isinstance(value, list):
        return [_convert(trait._trait or TraitType(), item, environ, where) for item in value]
    if isinstance(trait, Dict) and isinstance(value, dict):
        each: Any = trait._value_trait or TraitType()
        return {str(k): _convert(each, v, environ, where) for k, v in value.items()}
    if isinstance(trait, Instance) and isinstance(trait.klass, type) and issubclass(trait.klass, HasTraits):
        return _build(trait.klass, value, environ, where)
    if isinstance(trait, Unicode) and isinstance(value, Scalar | int | float):
        value = str(value)
    if type(value) is not str or isinstance(trait, Instance):
        return plain(value)

    def variable(match: re.Match[str]) -> str:
        if match[1] not in environ and match[2] is None:
            way = "" if isinstance(environ, _PolicyEnviron) else f", or put it in {_env_file()}"
            raise ConfigError(f"{where}: ${{{match[1]}}} is not set. Export it{way}.")
        return environ.get(match[1], match[2])

    text = re.sub(r"\$\{(\w+)(?::-([^}]*))?\}", variable, value)
    if trait.metadata.get("path"):
        file = environ.file if isinstance(environ, _PolicyEnviron) else user_file()
        return str(file.parent / os.path.expanduser(text))
    return text if isinstance(trait, Unicode) else trait.from_string(text)


def layers(overrides: Mapping[str, Any]) -> list[tuple[Path | str, dict[str, Any]]]:
    """Each source with what it says, from the weakest to the strongest."""
    return [*((path, read(path)) for path in _yaml_files()), (Key.where, dict(overrides))]


def load(overrides: Mapping[str, Any] | None = None, *, locked: bool = True) -> Settings:
    """Read the settings afresh. `overrides` come from Jupyter's own configuration, and win.

    The gateway is not `locked`: a policy on its machine is for the users, and points them at it.
    """
    if os.environ.get("AGENT_EXT_CONFIG") and not user_file().is_file():
        raise ConfigError(
            f"AGENT_EXT_CONFIG names {user_file()}, which is not a file. Create it, or unset it."
        )
    try:
        saved = dotenv.dotenv_values(_env_file(), interpolate=False, encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"{_env_file()} can't be read as UTF-8 text: {error}") from None
    environ = {k: v for k, v in [*saved.items(), *os.environ.items()] if v}
    values: dict[str, Any] = {}
    for _, layer in layers(overrides or {}):
        values = _merge(values, layer)
    if locked and (file := policy_file.find()):
        settings = _under_policy(file, values, environ)
    else:
        settings = _build(Settings, values, environ, str(user_file()))
    settings.environ = environ
    settings.files = (*policy_file.candidates(), *_yaml_files(), _env_file())
    return settings


def _under_policy(file: Path, values: dict[str, Any], environ: Mapping[str, str]) -> Settings:
    written = read(file)
    policy = _build(PolicySettings, written, _PolicyEnviron(file), str(file))
    keys = tuple(policy_file.keys(written, policy))
    ignored = tuple(
        key for key in keys if key not in policy_file.TIGHTENING and policy_file.strip(values, key)
    )
    settings = _build(Settings, values, environ, str(user_file()))
    policy_file.impose(settings, policy, Locks(str(file), keys, ignored=ignored))
    return settings


def fingerprint() -> object:
    """Changes whenever `load` would give something else. It is taken for every message, so it is cheap."""
    environ = tuple(os.environ.items())
    stats = [os.stat(path) if os.access(path, os.F_OK) else None for path in _files_under(environ)]
    return [stat and (stat.st_mtime_ns, stat.st_size, stat.st_ino) for stat in stats], environ


@functools.lru_cache(maxsize=1)
def _files_under(environ: object) -> list[Path]:
    return [*policy_file.candidates(), *_yaml_files(), _env_file()]


def secrets_of(settings: Settings, *more: str) -> Secrets:
    keys = [settings.web.brave_api_key, *(provider.api_key for provider in settings.providers)]
    headers = {k.replace("-", "_"): v for p in settings.providers for k, v in p.headers.items()}
    keys += [v.strip().rpartition(" ")[2] for name, v in headers.items() if name.lower() == "authorization"]
    for own in (own for own in as_written(settings.plugins.settings).values() if isinstance(own, dict)):
        keys += secret_values({k: str(v) for k, v in own.items() if isinstance(v, str) and "${" not in v})
    keys += [secret for server in settings.mcp_servers for secret in mcp_secrets(server)]
    return Secrets([*keys, *secret_values(headers), *secret_values(settings.environ), *more])


def mcp_secrets(server: McpServerSettings) -> list[str]:
    """Whatever they are called. Of `Bearer TOKEN`, also the token."""
    values = [*server.env.values(), *server.headers.values(), *re.findall(r"[?&][^=&]*=([^&]+)", server.url)]
    values += [value.rpartition(" ")[2] for value in server.headers.values()]
    return secret_values({"url": server.url} | {f"KEY_{n}": value for n, value in enumerate(values)})


def saved() -> dict[str, Any]:
    return dict(plain(read(saved_file())))


def save(values: dict[str, Any], *, whole: bool = False) -> None:
    """Merge settings into the file that the panel owns, or replace them `whole`. It is private."""
    path, merged = saved_file(), saved() | values if whole else _merge(saved(), values)
    try:
        if path.exists():
            path.chmod(0o600)
        write_atomically(path, yaml.safe_dump(merged).encode(), mode=0o600)
    except OSError as error:
        raise ConfigError(f"The settings can't be saved in {path}: {error.strerror or error}.") from None
