"""Servers as the faces give and see them, and the ones that are saved."""

import re
import shlex
import threading
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from .. import config_files
from ..api import Item, Name
from ..config import McpServerSettings
from ..errors import BadRequest, ConfigError, Conflict, NotFound
from ..messages import Json
from ..providers.endpoints import is_url

Transport = Literal["stdio", "http", "sse"]
State = Literal["connecting", "connected", "failed", "disabled"]
_saving = threading.Lock()


class McpEntry(Struct, frozen=True, omit_defaults=True):
    """One server of the usual `mcpServers` JSON. Keys that other programs add are ignored."""

    type: Literal["stdio", "http", "streamable-http", "streamableHttp", "sse"] | None = None
    """By default `stdio` for a command, `sse` for a URL that ends in `/sse`, and else `http`."""
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    disabled: bool = False

    def values(self, name: str) -> Json:
        """As the setting `mcp_servers` has it."""
        values: Json = {"name": name, **msgspec.to_builtins(self)}
        if kind := values.pop("type", None):
            values["transport"] = kind if kind in ("stdio", "sse") else "http"
        return values


class NewMcpServers(Struct, frozen=True, forbid_unknown_fields=True):
    servers: Annotated[dict[Name, McpEntry], Meta(min_length=1, max_length=100)] = msgspec.field(
        name="mcpServers"
    )


class McpServerView(Struct, frozen=True):
    name: str
    transport: Transport
    target: str
    """The command line or the address, without secrets."""
    state: State
    """A server stays `failed` while it is tried again by itself."""
    error: str
    tools: list[Item]
    env: list[str]
    """Only the names, as in `headers`."""
    headers: list[str]
    set_in: str
    """The file to change it in; empty if it was added here, and so can be replaced or removed here."""


class McpServers(Struct, frozen=True):
    servers: list[McpServerView]


def transport(entry: McpServerSettings) -> Transport:
    by_address = "sse" if entry.url.partition("?")[0].rstrip("/").endswith("/sse") else "http"
    return entry.transport or ("stdio" if entry.command else by_address)  # type: ignore[return-value]


def target(entry: McpServerSettings) -> str:
    if transport(entry) == "stdio":
        return shlex.join([entry.command, *entry.args])
    return re.sub(r"(?<=//)[^/]*@|\?.*", "", entry.url)


def check(entry: McpServerSettings) -> None:
    usable = entry.command if transport(entry) == "stdio" else is_url(entry.url)
    if not usable or (entry.command and entry.url):
        raise BadRequest(
            f"The MCP server `{entry.name}` needs either a `command`, or a `url` that begins with http(s)://."
        )


def set_elsewhere(overrides: Mapping[str, Any]) -> dict[str, str]:
    """Where each server is set, for those that aren't just saved."""
    return {
        str(entry["name"]): str(source)
        for source, values in config_files.layers(overrides)
        if source != config_files.saved_file()
        for entry in values.get("mcp_servers") or ()
    }


def save(changes: Mapping[str, McpEntry | None], overrides: Mapping[str, Any]) -> None:
    """Add or replace servers, and remove those given as None: all of them, or none."""
    added = [entry.values(name) for name, entry in changes.items() if entry]
    try:
        # A saved mistake, such as a variable that isn't set, would make all the settings unreadable.
        loaded = config_files.load({**overrides, "mcp_servers": added}).mcp_servers
    except ConfigError as error:
        raise BadRequest(f"Nothing was added: {str(error).partition(': ')[2]}") from None
    for entry in loaded:
        if changes.get(entry.name):
            check(entry)
    with _saving:
        saved = {str(entry["name"]): entry for entry in config_files.saved().get("mcp_servers") or ()}
        elsewhere = set_elsewhere(overrides)
        for name, change in changes.items():
            if saved.pop(name, None) and not change:
                continue
            if name in elsewhere:
                raise Conflict(f"The MCP server `{name}` is set in {elsewhere[name]}. Change it there.")
            if not change:
                raise NotFound(f"There is no MCP server `{name}`; `/mcp` lists them.")
        config_files.save({"mcp_servers": [*saved.values(), *added]}, whole=True)
