"""The official MCP clients, on our server."""

import asyncio
import json
import subprocess
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import mcp_types as types
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.jupyter_server import TOKEN

GENERATIONS = {"legacy": "2025-11-25", "auto": "2026-07-28"}
NODE = Path(__file__).parent / "node"


@asynccontextmanager
async def connect(server, mode, query=(), name="visitor", **options):
    url = str(httpx2.URL(f"{server.url}agent/mcp", params=query))
    headers = {"Authorization": f"Bearer {TOKEN}"}
    async with httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http:
        about = types.Implementation(name=name, version="1")
        transport = streamable_http_client(url, http_client=http)
        async with Client(transport, mode=mode, client_info=about, **options) as client:
            yield client


class User:
    """Fills in each form with the next of `replies`; None dismisses it."""

    def __init__(self, *replies):
        self.replies, self.asked = list(replies), []

    async def __call__(self, context, params):
        self.asked.append(params.message)
        reply = self.replies.pop(0)
        return (
            types.ElicitResult(action="accept", content=reply)
            if reply
            else types.ElicitResult(action="cancel")
        )


async def eventually(condition):
    async with asyncio.timeout(60):
        while not (value := condition()):
            await asyncio.sleep(0.02)
    return value


def typescript(server, mode, workspace, *calls, elicit=True):
    """Start the TypeScript client on these calls. It prints what it found as JSON."""
    assert (NODE / "node_modules").is_dir(), "Run `npm ci` in tests/node first."
    url = str(httpx2.URL(f"{server.url}agent/mcp", params={"workspace": workspace}))
    plan = {"url": url, "token": TOKEN, "mode": mode, "calls": calls, "elicit": elicit}
    return subprocess.Popen(["node", NODE / "mcp-client.mjs", json.dumps(plan)], stdout=subprocess.PIPE)


def findings(process):
    try:
        printed = process.communicate(timeout=90)[0]
    finally:
        process.kill()
    assert process.returncode == 0
    return json.loads(printed)
