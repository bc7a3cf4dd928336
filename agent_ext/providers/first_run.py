"""Turns what a user typed into the set-up card into an endpoint to test and settings to save."""

import re

from .. import config_files
from ..api import ProviderSetup
from ..config import ProviderSettings, Settings
from ..errors import BadRequest, Conflict
from ..messages import Json
from .endpoints import Endpoint, Endpoints, is_url, resolve

NO_KEY = "none"
"""Saved where no key was given for a new address, so that the usual variable is never sent there."""


def proposed(setup: ProviderSetup, settings: Settings) -> tuple[Endpoint, Json]:
    """The endpoint as it would be, and the `providers` entry that makes it so."""
    name, key, url = setup.name.strip(), setup.api_key.strip(), setup.base_url.strip().rstrip("/")
    if not re.fullmatch(r"[\w.-]+", name) or name == "scripted":
        raise BadRequest("A provider's name is letters, digits, dots and dashes, and is not `scripted`.")
    if "${" in key + url + setup.model:
        raise BadRequest("Give the value itself. `${VARIABLE}` works only in agent.yaml.")
    if url and not is_url(url):
        raise BadRequest("The base URL must be like https://models.example.org/v1.")
    known = Endpoints(settings).get(name)
    if known is None and not url:
        raise BadRequest(f"`{name}` is not a preset, so it needs a base URL.")
    entry = known.entry if known else ProviderSettings(name=name)
    changes: Json = {"api_key": key} if key else {}

    def changed() -> Endpoint:
        values = {trait: getattr(entry, trait) for trait in entry.traits()}
        return resolve(ProviderSettings(**values | changes), settings.environ)

    if url:
        changes["base_url"] = url
        if known and changed().base_url == known.base_url:
            del changes["base_url"]
        elif known and not key and (known.key or known.preset.key_variables):
            changes["api_key"] = NO_KEY

    # agent.yaml wins over what is saved, so its key or headers would follow a saved address.
    saved: Json = next((e for e in config_files.saved().get("providers") or () if e.get("name") == name), {})
    fixed = [k for k, v in changes.items() if getattr(entry, k) not in ("", v, saved.get(k))]
    if "base_url" in changes and entry.headers:
        fixed.append("headers")
    if fixed:
        raise Conflict(
            f"`{fixed[0]}` of the provider `{name}` is set in agent.yaml. Change the provider there."
        )
    return changed(), {"name": name} | changes
