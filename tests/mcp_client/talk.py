"""An engine in this process, with real MCP servers and a scripted model."""

import asyncio
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from agent_ext import events
from agent_ext.api import NewSession, Prompt
from agent_ext.engine import routes  # noqa: F401
from agent_ext.engine.core import Engine
from agent_ext.records import Call
from tests.jupyter_server import configure

EVERYTHING = (
    Path(__file__).parents[1] / "node/node_modules/@modelcontextprotocol/server-everything/dist/index.js"
)
PEER = str(Path(__file__).with_name("peer.py"))


def peer(*args, name="peer"):
    return {"name": name, "command": sys.executable, "args": [PEER, *args]}


def everything(**more):
    return {"name": "all", "command": "node", "args": [str(EVERYTHING)], **more}


async def eventually(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


class Talk:
    def __init__(self, home, model, workspace):
        self.home, self.model, self.workspace, self.engine = home, model, workspace, Engine()

    def configure(self, *servers, **settings):
        limits = {"mcp_wait_seconds": 60} | settings.pop("limits", {})
        folder = self.home / "jupyter_config_dir"
        configure(folder, self.model.url, mcp_servers=list(servers), limits=limits, **settings)

    async def new_session(self):
        self.session = (await self.engine.create_session(NewSession(str(self.workspace)))).id

    def server(self, name):
        return self.engine.setup.mcp.named[name]

    async def say(self, message="hi", answer=None, **prompt):
        """Requests go to `answer`, which by default approves."""
        self.run = await self.engine.start(self.session, Prompt(message, **prompt))
        async for batch in self.run.follow():
            for event in batch:
                if isinstance(event, events.Request):
                    asks = answer and (event.kind == "question" or not prompt.get("call"))
                    self.engine.answer(event.id, answer(event) if asks else events.Answer("once"))
        return self.run.end

    async def call(self, name, answer=None, **arguments):
        await self.say(call=Call(f"mcp__{name}", arguments), answer=answer)
        return self.seen(events.ToolExecutionEnd)[-1]

    def seen(self, kind):
        return [event for event in self.run.events if isinstance(event, kind)]

    async def offered(self, **prompt):
        self.model.script("ok")
        await self.say(**prompt)
        tools = self.model.requests[-1].get("tools", [])
        return {t["function"]["name"]: t["function"] for t in tools if "mcp_" in t["function"]["name"]}


@asynccontextmanager
async def talking(home, model, workspace):
    talk = Talk(home, model, workspace)
    await talk.new_session()
    try:
        yield talk
    finally:
        await talk.engine.close()
