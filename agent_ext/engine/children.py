"""A sub-agent: the same turn runner and gate as its parent's, with a context of its own.

Its turns are a tree apart within the parent's session, so they are counted and deleted with it.
"""

import asyncio
import dataclasses
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from .. import events
from ..api import Prompt
from ..errors import Refused, ToolError
from ..guidance import packs
from ..guidance.packs import Pack
from ..harness import rules
from ..harness.policy import Verdict
from ..interfaces import Kernel, Model
from ..messages import Message, ToolResult, well_formed
from ..records import Record, Session, Turn
from ..tooling import Action, Context, Tool
from ..tools.guidance import Order
from ..workspace import Workspace
from .conversation import Conversation
from .guide import Guide
from .host import Place
from .job import Job
from .team import MAX_DEPTH, Team
from .turns import TurnRunner

FOLDER = "sub-agents"
ROLE = "You are a sub-agent: your task comes from another agent, which gets your last message and no other."


class Terms(Struct, frozen=True):
    """What a follow-up needs. It is kept in the result's details, so it belongs to the parent's branch."""

    name: str
    turn: str | None = None
    pack: str = ""
    model: str = ""
    tools: list[str] | None = None
    isolated: bool = False


class _Conversation(Conversation):
    def __init__(self, parent: Conversation, session: Session, terms: Terms) -> None:
        super().__init__(session, parent.store)
        self.terms, self.grants, self.state = terms, parent.grants, parent.state
        self.scratches = {} if terms.isolated else parent.scratches

    async def change(self, **fields: Any) -> None:
        self.session = replace(self.session, **fields)

    async def _write(self, *records: Record) -> None:
        own = (r for r in records if not isinstance(r, Session))
        await super()._write(*(replace(r, child=self.terms.name) if isinstance(r, Turn) else r for r in own))

    async def release(self) -> None:
        self.run = None
        if not self.terms.isolated:
            self.scratches = {}
        await self.close()


class _Job(Job):
    def __init__(self, parent: Job, conversation: _Conversation, prompt: Prompt) -> None:
        model = None if prompt.model else parent.parts.model
        parts = dataclasses.replace(parent.parts, model=model, output=None, row=None, remembers=False)
        parts = dataclasses.replace(parts, journal=parent.journal, private=parent.private)
        self.parent, self.terms = parent, conversation.terms
        place = Place() if self.terms.isolated else parent.place
        super().__init__(parent.setup, parent.host, conversation, prompt, place, parts)
        self._kernel = None if self.terms.isolated else parent._kernel

    @property
    def started_kernel(self) -> Kernel | None:
        return super().started_kernel if self.terms.isolated else self.parent.started_kernel

    async def kernel(self) -> Kernel:
        return await (super().kernel() if self.terms.isolated else self.parent.kernel())

    async def ask(self, request: events.Request) -> events.Answer:
        if not request.child:
            request.child, request.text = self.terms.name, f"Sub-agent {self.terms.name}: {request.text}"
        return await self.parent.ask(request)

    async def model(self) -> Model:
        routed = self.settings.small_model and not self.prompt.model
        return await (self.small_model() if routed else super().model())


class Child(TurnRunner):
    def __init__(self, parent: TurnRunner, conversation: _Conversation, prompt: Prompt, pack: Pack) -> None:
        super().__init__(_Job(parent.job, conversation, prompt))
        self.team = Team(self, parent.team)
        self.name, self.terms = conversation.terms.name, replace(conversation.terms, turn=self.run.id)
        self.details: dict[str, Any] = {"child": msgspec.to_builtins(self.terms)}
        self._parent, self._pack, self._own = parent, pack, conversation
        self._ran: list[tuple[str, str]] = []

    async def _guide(self) -> Guide:
        pack = dataclasses.replace(self._pack, prompt=f"{ROLE}\n\n{self._pack.prompt}".strip())
        return dataclasses.replace(self._parent.guide, job=self.job, pack=pack, notices=[])

    def _picked(self) -> tuple[()]:
        """It looks up none: all its tools come from its parent."""
        return ()

    def _tools(self) -> dict[str, Tool]:
        tools, picked = self._parent.tools, self.terms.tools
        return {
            name: tools[name]
            for name in self._pack.among([name for name in tools if picked is None or name in picked])
            if self.scope.offers(tools[name]) and (name != "delegate" or self.team.depth < MAX_DEPTH)
        }

    def policy(self, tool: str, action: Action, workspace: Workspace) -> Verdict:
        """The stricter of the parent's and its own scope's, with path rules read as for the parent."""
        parent = self._parent
        verdicts = [parent.policy(tool, action, parent.job.workspace)]
        if self.scope is not parent.scope:
            verdicts.append(self.scope.policy(tool, action, workspace))
        if self.terms.isolated:
            verdicts += [
                Verdict(decision, "falls under a rule in your settings")
                for decision in ("deny", "ask")
                if rules.touching(self.job.settings.rules, decision, tool, action, parent.job.workspace)
            ]
        return min(verdicts, key=lambda verdict: ("deny", "ask", "allow").index(verdict.decision))

    async def _find_place(self) -> None:
        await self.conversation.load(self._own.terms.turn)

    async def _close(self, turn: Turn) -> None:
        try:
            await super()._close(replace(turn, child=self.name))
        finally:
            await self._own.release()
            if self.terms.isolated:
                with suppress(OSError):
                    for empty in (self.job.workspace.root, self.job.workspace.root.parent):
                        await asyncio.to_thread(empty.rmdir)

    def relay(self, call_id: str, event: events.Event) -> None:
        self._parent.run.emit(events.ChildEvent(call_id, self.name, event))  # type: ignore[arg-type]
        if isinstance(event, events.ToolExecutionEnd):
            self.details |= {"undoable": True} if event.details.get("undoable") else {}
            self._ran += [] if self.terms.isolated else event.details.get("ran", [])

    async def tell(self, text: str) -> bool:
        """False if it is no longer running."""
        if not self.run.stopping:
            text = self.job.secrets.redact(well_formed(await self.job.hook("before_prompt", text)))
        if self.run.stopping:
            return False
        details = {"private": True} if self.job.private else {}
        await self.conversation.steer(Message("user", text, details=details))
        return True

    async def answer(self, context: Context) -> ToolResult:
        result = await self.run.result()
        context.ran.extend(self._ran)
        self._ran.clear()
        failure = f"[Unfinished: {result.error or 'it was stopped.'}]" * (result.status != "done")
        place = f"[It worked in {FOLDER}/{self.name}]" * self.terms.isolated
        text = "\n\n".join(filter(None, [result.text, failure, place]))
        return ToolResult(text, is_error=bool(failure), details=self.details)


async def _earlier(parent: TurnRunner, name: str) -> Terms:
    if parent.team.family.head.runner.job.parts.row is not None:
        return Terms(name)
    branch = await parent.conversation.store.branch(parent.run.session_id, parent.run.id)
    results = (m for _, messages in reversed(branch) for m in reversed(messages) if m.name == "delegate")
    found = next((m for m in results if m.details.get("child", {}).get("name") == name), None)
    return msgspec.convert(found.details["child"], Terms) if found else Terms(name)


async def _admit_model(parent: TurnRunner, context: Context, model: str) -> None:
    """Neither the model nor a workspace may send the conversation to another provider unasked."""
    head = parent.team.family.head.runner
    usual = parent.loop.model.name, head.loop.model.name, context.settings.small_model
    if (provider := model.partition("/")[0]) not in [name.partition("/")[0] for name in usual if name]:
        note = f"The sub-agent's task, and all that it reads, would go to {model}."
        await context.authorise(Action(frozenset(["network"]), hosts=(provider,), note=note))


async def _directory(context: Context, name: str) -> Path:
    path = context.workspace.resolve(f"{FOLDER}/{name}")
    if path != context.workspace.root / FOLDER / name:
        raise Refused(f"{FOLDER}/{name} leads through a link, so it would not be isolated.")
    await context.authorise(Action(frozenset(["write"]), writes=(path,)))
    await asyncio.to_thread(path.mkdir, parents=True, exist_ok=True)
    return path


async def start(parent: TurnRunner, context: Context, order: Order, before: Child | None) -> Child:
    job, old = parent.job, Terms(f"agent-{parent.team.family.born}")
    if order.name:
        old = before.terms if before else await _earlier(parent, order.name)
    tools = old.tools if order.tools is None else order.tools
    isolated = order.isolated or old.isolated
    terms = Terms(old.name, old.turn, order.pack or old.pack, order.model or old.model, tools, isolated)
    if missing := [name for name in order.tools or () if name not in parent.tools]:
        raise ToolError(f"You have no tool `{missing[0]}` to give; yours are {', '.join(parent.tools)}.")
    pack = await asyncio.to_thread(packs.find, terms.pack, parent.guide.workspace) if terms.pack else Pack()
    model = terms.model or pack.model
    if terms.model or (model and pack.local):
        await _admit_model(parent, context, model)
    session = replace(
        job.conversation.session,
        workspace=str(await _directory(context, terms.name) if terms.isolated else job.workspace.root),
        model=job.prompt.model or job.conversation.session.model,
        scope=parent.scope_name,
    )
    prompt = Prompt(
        order.task,
        model=model or None,
        max_rounds=job.prompt.max_rounds,
        caller=None if terms.isolated else job.prompt.caller,
        replay=job.prompt.replay,
    )
    child = Child(parent, _Conversation(job.conversation, session, terms), prompt, pack)
    child.run.listeners.append(lambda event: child.relay(context.call_id, event))
    child.run.observer.parent, child.run.kernels = parent.run.observer.run, parent.run.kernels
    await child.start()
    return child
