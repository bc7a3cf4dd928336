"""Which MCP servers' tools a run gets."""

import asyncio
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase

from ..config import McpServerSettings
from ..errors import Locked
from ..mcp_client.entries import McpEntry
from ..mcp_client.names import PREFIX
from ..mcp_client.servers import Server, Servers
from ..tooling import Tool
from .conversation import Conversation
from .job import Job
from .setup import Setup, is_picked

_OWN = "mcp servers"
REFUSED = "mcp servers refused"
"""The note that tells the user why a session lacks the servers that it came with."""


async def open_servers(setup: Setup, conversation: Conversation, entries: Mapping[str, McpEntry]) -> Servers:
    """Connect servers for one session, in place of those that it had. Nothing is saved or expanded.

    Its runs get their tools like those of configured servers, which they hide if named alike.
    They end when the session closes in this process.
    """
    if _OWN not in conversation.notes:
        conversation.notes[_OWN] = Servers()
        conversation.cleanups.push_async_callback(lambda: conversation.notes.pop(_OWN).close())
    servers: Servers = conversation.notes[_OWN]
    wanted = [McpServerSettings(**entry.values(name)) for name, entry in entries.items()]
    try:
        if wanted:
            setup.locks.require_own_mcp_servers()
    except Locked as refusal:
        # An editor sends its servers with every session, which must open all the same.
        wanted, conversation.notes[REFUSED] = [], str(refusal)
    servers.follow(wanted, setup.settings, setup.secrets)
    servers.started()
    return servers


def servers_of(job: Job) -> dict[str, Server]:
    own = _OWN in job.notes and "mcp_servers" not in job.setup.locks.keys
    return job.setup.mcp.named | (job.notes[_OWN].named if own else {})


def _reaches(patterns: Sequence[str] | None, server: Server) -> bool:
    """Whether one of these names or globs could be of that server's tools."""
    return patterns is None or any(
        pattern.startswith(server.prefix) or fnmatchcase(server.prefix, pattern) for pattern in patterns
    )


async def imported(job: Job, names: Sequence[str] | None) -> tuple[dict[str, Tool], list[str]]:
    """The tools, and what to tell the user of those that are missing."""
    enabled = job.settings.tools.enabled
    servers = [s for s in servers_of(job).values() if _reaches(names, s) and _reaches(enabled, s)]
    for server in servers:
        server.start()
    await asyncio.gather(*(server.settle() for server in servers))
    tools = {n: t for n, t in job.setup.imported(servers).items() if is_picked(n, names)}
    notices = [
        f"The MCP server {server.name} failed, so its tools can't be used. {server.error}"
        if server.state == "failed"
        else f"The MCP server {server.name} is still connecting, so this run goes without its tools."
        for server in servers
        if server.state in ("failed", "connecting")
    ]
    unknown = [n for n in names or () if n.startswith(PREFIX) and "*" not in n and n not in tools]
    return tools, notices or [f"No MCP server offers `{name}`; `/mcp` lists them." for name in unknown]
