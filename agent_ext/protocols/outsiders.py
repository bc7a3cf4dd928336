"""What an outside agent may call, and how each of its calls becomes a run."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakValueDictionary

from .. import events
from ..api import NewSession, Prompt, Text
from ..engine.conversation import Conversation
from ..engine.core import Engine
from ..engine.job import Parts
from ..errors import NotFound
from ..messages import ToolResult
from ..notebooks.desk import SEEN
from ..records import Call
from ..tooling import Tool, tool
from .attending import Ask, Show, attend

OWN_NAME = "agent-ext"
OVERTAKE_SECONDS = 1.0
# `effect` is only a tool's usual one: `git` can commit, and `db_query` can write.
_READING = {"read_file", "list_directory", "search", "grep", "read_notebook", "repo_map", "read_more"}
_LOOKING_UP = {"fetch_url", "web_search", "search_memory", "ask_user", "todo", "load_skill", "use_template"}
_EDITING = {"write_file", "edit_file", "apply_patch"}


@tool(effect="execute")
def ask_agent(message: Text) -> None:
    """Give a task or a question to Jupyter's own agent, and get its answer. It has its own model, works
    with these same tools, and remembers your earlier messages."""


def only_reads(tool: Tool) -> bool:
    return tool.name in _READING | _LOOKING_UP or (tool.effect == "read" and tool.describe is None)


def stays_inside(tool: Tool) -> bool:
    return tool.name in _EDITING or (only_reads(tool) and tool.effect != "network")


@dataclass(frozen=True)
class Terms:
    """What the user wrote in the URL, or on the command line."""

    workspace: str | None = None
    scope: str | None = None
    approve: bool = False


@dataclass(frozen=True)
class Outsider:
    name: str
    terms: Terms


@dataclass
class Lane:
    """A session takes one run at a time, so calls wait their turn here."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    waiting: int = 0


class Outsiders:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._lanes: WeakValueDictionary[str, Lane] = WeakValueDictionary()

    def workspace(self, who: Outsider) -> Path:
        return self._engine.setup.workspaces.find(who.terms.workspace)

    def tools(self, who: Outsider) -> dict[str, Tool]:
        """Imported tools are not among them, and our own client gets no agent: both could go in circles."""
        setup = self._engine.setup
        scope, allowed = setup.scope(who.terms.scope), setup.workspaces.allowed_tools(self.workspace(who))
        offered = {
            name: tool
            for name, tool in setup.tools.items()
            if scope.offers(tool) and (allowed is None or name in allowed)
        }
        # A sub-agent gets the tools of its run, and the run of one call has no others.
        offered.pop("delegate", None)
        return offered if who.name == OWN_NAME else offered | {ask_agent.name: ask_agent}

    def is_awaited(self, session_id: str) -> bool:
        """Whether other calls wait for the session's run."""
        return bool((lane := self._lanes.get(session_id)) and lane.waiting)

    async def call(self, who: Outsider, call: Call, show: Show, ask: Ask, stop: asyncio.Event) -> ToolResult:
        await self._engine.ready()
        tools = self.tools(who)
        if call.name not in tools:
            raise NotFound(f"There is no tool `{call.name}`; the tools are {', '.join(tools)}.")
        asking = tools[call.name] is ask_agent
        message = ask_agent.parse(call.arguments)["message"] if asking else call.name
        home = await self._conversation(who, "questions" if asking else "")
        results: list[ToolResult] = []

        async def note(event: events.Event) -> None:
            if isinstance(event, events.ToolExecutionEnd) and not asking:
                results.append(ToolResult(event.text, event.images, event.is_error))
            # Output as it comes has not been through privacy mode's filter.
            private = self._engine.setup.settings.privacy or home.session.private
            if not (private and isinstance(event, events.ToolProgress)):
                await show(event)

        async with self._turn(who, home, may_overtake=call.name in _READING) as conversation:
            if stop.is_set():
                return ToolResult("The call was stopped before it began.", is_error=True)
            prompt = Prompt(
                message,
                scope=who.terms.scope or home.session.scope,
                approve=who.terms.approve or None,
                notebook=self._engine.host.tabs.active(Path(home.session.workspace)),
                call=None if asking else call,
                client=f"mcp:{who.name}",
            )
            # With the pager beside it, a result that is cut says how to read on.
            pager = [tools["read_more"]] if "read_more" in tools and not asking else []
            parts = Parts(tools=pager, private=home.session.private, queue=True)
            run = await self._engine.start(conversation.session.id, prompt, parts)
            end = await attend(run, note, ask, stop)
        if results or end.status == "done":
            return results[0] if results else ToolResult(end.text)
        return ToolResult(f"{end.text}\n{end.error or 'The run was stopped.'}".strip(), is_error=True)

    async def _conversation(self, who: Outsider, purpose: str) -> Conversation:
        name = f"MCP {purpose}".strip() + f": {who.name}"
        session = await self._engine.create_session(NewSession(who.terms.workspace, name=name))
        conversation = await self._engine.conversation(session.id)
        if not conversation.session.title:
            async with conversation.lock:
                await conversation.change(title=name)
        return conversation

    @asynccontextmanager
    async def _turn(
        self, who: Outsider, conversation: Conversation, may_overtake: bool
    ) -> AsyncIterator[Conversation]:
        """A read doesn't wait out a cell that trains for minutes: it goes to a session beside that one."""
        lane = self._lanes.setdefault(conversation.session.id, Lane())
        lane.waiting += 1
        try:
            async with asyncio.timeout(OVERTAKE_SECONDS if may_overtake else None):
                held: bool = await lane.lock.acquire()
        except TimeoutError:
            held = False
        finally:
            lane.waiting -= 1
        if held:
            try:
                yield conversation
            finally:
                lane.lock.release()
            return
        beside = await self._conversation(who, "reads")
        async with self._turn(who, beside, may_overtake=False):
            # What it reads there counts as seen, and can be paged, here too.
            beside.notes[SEEN] = conversation.notes.setdefault(SEEN, {})
            beside.overflow, beside.grants = conversation.overflow, conversation.grants
            yield beside
