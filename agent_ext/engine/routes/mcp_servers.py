"""The routes and the command for MCP servers."""

import asyncio
import shlex
from collections.abc import Mapping

import msgspec

from ... import config_files
from ...errors import BadRequest, NotFound, Refused
from ...events import Request
from ...mcp_client import entries
from ...mcp_client.entries import McpEntry, McpServers, NewMcpServers
from ...mcp_client.names import prefix
from ...messages import visible
from ..commands import Later, command, table
from ..core import Engine
from ..host import Host
from ..job import Job
from ..mcp_tools import servers_of
from ..routing import route
from ..setup import Setup

USAGE = (
    "Type `/mcp`, `/mcp tools NAME`, `/mcp add NAME COMMAND…`, `/mcp add NAME URL`, "
    '`/mcp add {"mcpServers": …}`, `/mcp remove NAME` or `/mcp reconnect NAME`.'
)


@route("GET", "mcp/servers")
async def list_mcp_servers(engine: Engine) -> McpServers:
    """The MCP servers, each with its state, error and tools. Poll while one is `connecting`.

    The values in `env` and `headers` are never returned.
    """
    if "mcp_servers" in (locks := engine.setup.locks).keys:
        return McpServers([server.view(locks.file) for server in engine.setup.mcp.started()])
    elsewhere = await asyncio.to_thread(entries.set_elsewhere, engine.host.overrides)
    return McpServers([server.view(elsewhere.get(server.name, "")) for server in engine.setup.mcp.started()])


@route("POST", "mcp/servers", "execute")
async def add_mcp_servers(engine: Engine, body: NewMcpServers) -> McpServers:
    """Save servers, given as the usual `mcpServers` JSON, and connect them in the background."""
    await _change(engine.setup, engine.host, body.servers)
    return await list_mcp_servers(engine)


@route("DELETE", "mcp/servers/{name}", "execute")
async def remove_mcp_server(engine: Engine, name: str) -> McpServers:
    """End and forget a server that was added here, with the lasting approvals of its tools."""
    await _change(engine.setup, engine.host, {name: None})
    return await list_mcp_servers(engine)


@route("POST", "mcp/servers/{name}/reconnect", "execute")
async def reconnect_mcp_server(engine: Engine, name: str) -> McpServers:
    """End a server's connection, and make a new one in the background."""
    await engine.setup.mcp.reconnect(name)
    return await list_mcp_servers(engine)


async def _change(setup: Setup, host: Host, changes: Mapping[str, McpEntry | None]) -> None:
    setup.locks.require_own_mcp_servers()
    await asyncio.to_thread(entries.save, changes, host.overrides)
    settings = config_files.load(host.overrides)
    setup.mcp.follow(settings.mcp_servers, settings, config_files.secrets_of(settings, *host.secrets))
    # Another program may get the name next.
    if gone := tuple(prefix(name) for name, entry in changes.items() if entry is None):
        await setup.grants.change(lambda known: [g for g in known if not g.tool.startswith(gone)])


@command
async def mcp(job: Job, argument: str) -> Later:
    """Show the MCP servers, or change them: `/mcp tools`, `add`, `remove` or `reconnect`, with a name"""
    verb, rest = [*argument.split(maxsplit=1), "", ""][:2]
    if verb not in ("", "tools", "add", "remove", "reconnect") or (verb and not rest):
        raise BadRequest(USAGE)
    added = _parse(rest) if verb == "add" else {}

    async def answer() -> str:
        if added:
            await _confirm(job, added)
            await _change(job.setup, job.host, added)
        elif verb == "remove":
            await _change(job.setup, job.host, {rest: None})
        elif verb == "reconnect":
            await job.setup.mcp.reconnect(rest)
        job.setup.mcp.started()
        await asyncio.gather(*(server.settle() for server in servers_of(job).values()))
        views = {name: server.view() for name, server in servers_of(job).items()}
        if verb == "tools":
            if rest not in views:
                raise NotFound(f"There is no MCP server `{rest}`; `/mcp` lists them.")
            return table(("Tool", "What it does"), [(t.name, t.description[:200]) for t in views[rest].tools])
        rows = [(v.name, v.target, v.state, str(len(v.tools)), v.error) for v in views.values()]
        head = "Server", "Command or address", "State", "Tools", "Error"
        return table(head, rows) if rows else f"There are no MCP servers. {USAGE}"

    return answer


def _parse(text: str) -> dict[str, McpEntry]:
    try:
        if text.startswith("{"):
            return msgspec.json.decode(text, type=NewMcpServers).servers
        name, first, *more = shlex.split(text)
    except (ValueError, RecursionError) as error:
        raise BadRequest(f"{error}. {USAGE}" if text.startswith("{") else USAGE) from None
    return {name: McpEntry(url=first) if "://" in first and not more else McpEntry(command=first, args=more)}


async def _confirm(job: Job, added: Mapping[str, McpEntry]) -> None:
    """A message may be a stranger's text, such as a row that a script passes on."""
    job.setup.locks.require_own_mcp_servers()
    if "execute" not in job.setup.scope(job.prompt.scope or job.conversation.session.scope).effects:
        raise Refused("This scope runs nothing, so it adds no MCP server (`/scope coding` allows it).")
    shown = {
        name: entry.values(name)
        | {key: list(getattr(entry, key)) for key in ("env", "headers") if getattr(entry, key)}
        for name, entry in added.items()
    }
    preview = job.secrets.redact(msgspec.json.format(msgspec.json.encode(list(shown.values()))).decode())
    text = "This saves MCP servers for every session. A command is run now, with your rights."
    request = Request(
        "approval", name="mcp", text=text, preview=visible(preview), language="json", options=("once", "deny")
    )
    if (answer := await job.ask(request)).decision == "deny":
        raise Refused(f"Nothing was added. {answer.text}".strip())
