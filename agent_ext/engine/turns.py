"""Takes a job from the user's message to the end of its run."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import msgspec
from msgspec.structs import replace

from .. import events
from ..api import AuditEntry
from ..errors import AgentError, BadRequest, ConfigError, Refused, RunFailed
from ..harness import audit
from ..harness.approvals import Approvals
from ..harness.gate import Gate
from ..harness.policy import Verdict
from ..interfaces import Model
from ..loop import Loop
from ..mcp_client import search
from ..messages import Message, Stretch, ToolCall, well_formed
from ..providers.codec import MAX_DEPTH, is_shallow
from ..records import Call, Status, Turn, new_id
from ..tooling import Action, Tool
from ..wiki import Page, quoted
from ..workspace import Workspace
from . import remembering
from .briefing import Briefing, brief, situation
from .guide import Guide, session_pack
from .job import Job
from .mcp_tools import REFUSED, imported
from .prompting import CODE_ONLY, PRIVATE, system_prompt
from .replay import Replay
from .runs import Run, explain
from .setup import is_picked
from .summarising import holds_data
from .team import Team
from .typed import TypedAnswer
from .window import Window

EARLIER_TURNS = "Privacy mode is on, so the model doesn't see the turns from before it."


class TurnRunner:
    def __init__(self, job: Job) -> None:
        self._began = time.perf_counter()
        self.job, self.prompt, self.conversation, self.run = job, job.prompt, job.conversation, job.run
        self.scope_name = job.prompt.scope or job.conversation.session.scope
        self.scope = job.setup.scope(self.scope_name)
        self.typed = None if job.prompt.output is None else TypedAnswer(job, job.prompt.output)
        self.replay: Replay | None = None
        self.team = Team(self)
        self._recalled: list[Page] = []
        self._task = ""
        self._untitled = not job.conversation.session.title
        self._imported: dict[str, Tool] = {}
        self._missing: list[str] = []

    async def start(self) -> Run:
        """Return once the message is stored. Raise if nothing was begun."""
        job, conversation = self.job, self.conversation
        if not self.prompt.message.strip():
            raise BadRequest("The message is empty. Write what you want the agent to do.")
        if not all(map(is_shallow, (self.prompt.output, self.prompt.call and self.prompt.call.arguments))):
            raise BadRequest(f"A schema, or a call's arguments, may be nested {MAX_DEPTH} deep at most.")
        if self.prompt.code_only:
            job.setup.locks.require_writing("Writing a new cell")
        if not (job.place.notebook or self.team.depth):
            job.setup.workspaces.admit(job.workspace.root)
        self.guide = await self._guide()
        if self.guide.pack.scope:
            self.scope_name = self.guide.pack.narrow(self.scope_name or job.settings.scope)
            self.scope = job.setup.scope(self.scope_name)
        if "execute" in self.scope.effects and not self.prompt.code_only:
            self._imported, self._missing = await imported(job, self._picked())
        self.tools, model = self._tools(), await self._model()
        await self._find_place()
        exposed = job.private and holds_data(conversation.messages)
        if exposed:
            conversation.known.clear()
            job.overflow.clear()
        self._recalled = await remembering.recalled(job, model)
        briefing = await self._brief()
        if self._recalled:
            briefing.message.details["recalled"] = remembering.shown(self._recalled)
        self._task = briefing.message.content
        reader = job.setup.uploads.reader(self.run.session_id)
        if reader and self.scope.offers(reader) and not job.private:
            self.tools[reader.name] = reader
        self.replay = self._replay(model, briefing)
        self.loop = self._loop(model, self.tools)
        caller = self.prompt.caller
        turn = Turn(
            id=self.run.id,
            session_id=self.run.session_id,
            parent_id=conversation.head,
            cell=job.cell,
            execution=caller.execution if caller else "",
        )
        await conversation.begin(turn, briefing.message)
        if exposed:
            await conversation.add(Message("compaction", EARLIER_TURNS, kept=(briefing.message,)))
        self._announce(model, briefing, "read_attachment" in self.tools)
        if exposed:
            self.run.emit(events.Compaction(EARLIER_TURNS))
        if self._recalled:
            self.run.emit(events.Notice(remembering.shown(self._recalled)))
        if self._untitled and not self.replay:
            remembering.entitle(job, self._task)
        conversation.run, self.run.steerable = self.run, not self.prompt.call
        self.run.begin(partial(self._work, turn))
        return self.run

    async def _guide(self) -> Guide:
        return await Guide.gather(self.job, await session_pack(self.job))

    def policy(self, tool: str, action: Action, workspace: Workspace) -> Verdict:
        locks = self.job.setup.locks
        if locks.reads_only and action.effects & {"write", "execute"}:
            return Verdict("deny", f"would write or run something. {locks.reason('scope').rstrip('.')}")
        return (self.job.parts.policy or self.scope.policy)(tool, action, workspace)

    def _picked(self) -> Sequence[str] | None:
        prompt, own = self.prompt, self.job.parts.tools
        if prompt.call:
            return () if prompt.call.name in [tool.name for tool in own] else (prompt.call.name,)
        names = prompt.tools if prompt.tools is not None else self.conversation.session.tools
        return self.guide.picks if names is None else names

    def _tools(self) -> dict[str, Tool]:
        prompt, own = self.prompt, self.job.parts.tools
        for name in (t.name for t in own if not is_picked(t.name, self.job.settings.tools.enabled)):
            self.job.setup.locks.require_open("tools.enabled", f"The tool `{name}` is off.")
        tools = self.job.setup.offer(self.scope, self._picked(), own, reading=prompt.code_only)
        tools |= self._imported
        tools = tools if prompt.call else self.guide.fit(tools, self.scope, picked=self._picked() is not None)
        allowed = self.job.setup.workspaces.allowed_tools(self.job.workspace.root)
        return {name: t for name, t in tools.items() if allowed is None or name in allowed or t in own}

    async def _model(self) -> Model:
        if self.prompt.call:
            return Model(self.prompt.client or "command", _OneCall(self.prompt.call))
        try:
            return await self.job.model()
        except ConfigError as error:
            # A run that replays needs no model until its first difference.
            if self.prompt.replay in (None, "fresh"):
                raise
            return Model(self.prompt.model or self.conversation.session.model or "replay", _Missing(error))

    async def _find_place(self) -> None:
        """Load the branch that the new turn continues."""
        conversation, replaces = self.conversation, self.prompt.replaces
        await conversation.load(
            await conversation.parent_of(replaces) if replaces else conversation.session.head
        )
        if self.prompt.caller and self.job.cell:
            await conversation.rewind(self.job.cell, self.prompt.caller.execution)

    async def _brief(self) -> Briefing:
        if self.prompt.call and self.prompt.client:
            # The client would never see the active cell, which would count as read all the same.
            return await brief(self.job)
        demands = [CODE_ONLY * self.prompt.code_only, self.typed.shape.instruction if self.typed else ""]
        try:
            around = [*await situation(self.job), *await self.guide.context(self.tools)]
            return await brief(self.job, quoted(self._recalled), *around, *demands)
        except BaseException:
            # The model was told none of it after all.
            self.conversation.known.clear()
            raise

    def _replay(self, model: Model, briefing: Briefing) -> Replay | None:
        job, prompt = self.job, self.prompt
        if not prompt.replay or prompt.call or model.name.startswith("scripted/"):
            return None
        terms = {
            "model": model.name if job.parts.model else prompt.model or self.conversation.session.model,
            "scope": self.scope_name or "coding",
            "output": prompt.output,
            "code": prompt.code_only,
            "private": job.private,
        }
        settings = msgspec.json.encode({name: term for name, term in terms.items() if term}).decode()
        before = prompt.caller.before if prompt.caller else {}
        variables = self.conversation.known.get("variables", {}) | before
        defined = {name: outline for name, outline in variables.items() if outline}
        depends = [f"settings: {settings}", *briefing.depends, *self.guide.depends]
        return Replay(prompt.replay, self.conversation, job.workspace, defined, briefing.message, depends)

    def _loop(self, model: Model, tools: dict[str, Tool]) -> Loop:
        job, settings, root = self.job, self.job.settings, self.job.workspace.root
        additions = self.scope.guidance, PRIVATE * job.private, settings.system_prompt, *self.guide.system
        system = job.secrets.redact(well_formed(system_prompt(root, job.language, bool(tools), *additions)))
        if hidden := search.deferred(tools):
            tools = tools | search.stand_ins(hidden)
        specs = tuple(tool.spec for name, tool in tools.items() if name not in hidden)
        family, grants = self.team.family, self.conversation.grants
        gate = Gate(
            job,
            tools,
            Approvals(job, self.policy, grants, job.setup.grants, self.replay, family.asking),
            self.run.emit,
            job.parts.audit or job.setup.audit,
            AuditEntry(audit.user(), model.name, self.run.session_id, self.run.id, str(root)),
            job.hooks,
            [job.journal.watch, family.take_turns, *job.plugins.watchers],
        )
        shape = self.typed.shape.asked if self.typed else None
        spare = settings.fallback_model not in ("", model.name)
        return Loop(
            model,
            Stretch(model.name, system, specs, self.prompt.options, shape),
            self.conversation,
            lambda call: gate.prepare(search.unwrapped(call) if hidden else call),
            None if self.prompt.call else Window(job, self._task),
            self.run.emit,
            max_rounds=self.prompt.max_rounds or settings.limits.rounds,
            max_tokens=settings.limits.run_tokens,
            fallback=partial(job.setup.catalog.model, settings.fallback_model, root) if spare else None,
            cache=self.replay,
            spent=lambda: family.head.usage,
            check=self.typed.check if self.typed else None,
            secrets=job.secrets,
        )

    def _announce(self, model: Model, briefing: Briefing, pageable: bool) -> None:
        job = self.job
        in_tab = bool(self.prompt.caller) and job.host.is_open(job.place.notebook)
        about = model.name, model.context_window, tuple(briefing.attached.listed), in_tab
        self.run.observer.has_model = not self.prompt.call
        self.run.emit(events.AgentStart(self.run.session_id, briefing.message.content, *about))
        notices = briefing.notices(job, vision=model.vision, pageable=pageable)
        once = model.notice, *self._missing, *self.guide.notices, job.notes.get(REFUSED)
        once += tuple(map(job.secrets.redact, job.plugins.problems))
        news = [text for text in once if text and text not in self.conversation.told]
        self.conversation.told.update(news)
        for notice in news + notices:
            self.run.emit(events.Notice(notice))

    async def _work(self, turn: Turn) -> events.AgentEnd:
        self.job.notes.update(guide=self.guide, team=self.team)
        status, why = await self._outcome()
        self.run.stopping = True
        await _uninterrupted(self.team.close())
        del self.job.notes["guide"], self.job.notes["team"]
        usage = replace(self.team.usage, seconds=time.perf_counter() - self._began)
        try:
            await _uninterrupted(self._close(replace(turn, status=status, error=why, usage=usage)))
        except AgentError as error:
            status, why = "failed", str(error)
        workspaces, files = self.job.setup.workspaces, []
        if self.job.workspace.root == workspaces.outputs(turn.session_id):
            # A file system's clock is coarser than ours.
            files = await asyncio.to_thread(workspaces.downloads, turn.session_id, turn.created - 0.02)
        output = self.typed.value if self.typed and status == "done" else None
        replayed = not self.team.went_live
        if status == "done" and not replayed:
            remembering.after_run(self.job)
            if self._untitled and self.replay:
                remembering.entitle(self.job, self._task)
        return events.AgentEnd(status, self.loop.text, usage, why, tuple(files), output, replayed)

    async def _outcome(self) -> tuple[Status, str]:
        seconds = self.prompt.timeout or self.job.settings.limits.run_seconds
        try:
            async with asyncio.timeout(seconds) as deadline:
                await self._confirm(self.scope.confirmation)
                outcome = await self.loop.run()
                self.loop.text = await self.job.hook("at_end", self.loop.text)
                return outcome
        except asyncio.CancelledError:
            return "cancelled", ""
        except Exception as error:
            if deadline.expired():
                return "limit", f"Stopped at the time limit of {seconds:g} s (limits.run_seconds)."
            return "failed", self.job.secrets.redact(well_formed(explain(error)))

    async def _confirm(self, text: str) -> None:
        if text and text not in self.conversation.grants:
            request = events.Request("approval", name="scope", text=text, options=("session", "deny"))
            answer = await self.job.ask(request)
            if answer.decision == "deny":
                raise Refused(f"{text} That was not confirmed. {answer.text}".strip())
            if answer.decision == "session":
                self.conversation.grants.add(text)

    async def _close(self, turn: Turn) -> None:
        try:
            await self.loop.close()
        finally:
            for message in self.conversation.take_steering():
                self.run.emit(events.Steer.of(message))
        cached = self.replay.finish() if self.replay and turn.status == "done" else []
        if cached and self.job.secrets.redact(text := msgspec.json.encode(cached).decode()) != text:
            cached = []  # The model wrote a key, and a replay needs its very words.
        await self.conversation.store.write(turn, *cached)
        if not self.team.depth:
            await self.guide.settle(turn.status, not self.team.went_live)


@dataclass(frozen=True)
class _Missing:
    error: ConfigError

    async def reply(self, *_: object) -> Message:
        raise self.error


@dataclass(frozen=True)
class _OneCall:
    call: Call

    async def reply(self, stretch: Stretch, messages: Sequence[Message], deltas: object) -> Message:
        if (last := messages[-1]).role != "tool":
            call = ToolCall(new_id(), self.call.name, self.call.arguments)
            return Message("assistant", "", tool_calls=(call,))
        if last.is_error:
            raise RunFailed(last.content)
        return Message("assistant", last.content if last.content.strip() else "Done.")


async def _uninterrupted(work: Awaitable[None]) -> None:
    """A Stop that was already on its way must not cut short the closing of the history."""
    task = asyncio.ensure_future(work)
    with suppress(asyncio.CancelledError):
        await asyncio.shield(task)
    await task
