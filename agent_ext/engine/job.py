"""One prompt, from the user's message to the end of the run."""

import asyncio
import os
import time
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from .. import events
from ..api import NOBODY, AuditEntry, Prompt, mentions
from ..errors import AgentError, BadRequest, Refused
from ..events import Answer, Request
from ..harness import audit, hooks
from ..harness.approvals import IN_ADVANCE, Approvals
from ..harness.audit import AuditSink
from ..harness.gate import Gate
from ..harness.policy import Policy
from ..harness.rules import restricted
from ..harness.trimming import halve
from ..interfaces import Kernel, Model, Trimmer
from ..introspect import DATA
from ..loop import Loop
from ..messages import Message, Stretch, Usage, well_formed
from ..records import Status, Turn
from ..tooling import Context, Tool
from .conversation import Conversation
from .host import Host, Place
from .kernels import CallerKernel, ScratchKernel
from .prompting import CODE_ONLY, PRIVATE, system_prompt, variable_changes
from .runs import Run, explain
from .setup import Setup

MENTION_CHARACTERS = 6_000
EARLIER_TURNS = "Privacy mode is on, so the model doesn't see the turns from before it."


@dataclass(frozen=True)
class Parts:
    """What a caller in this process can bring that JSON can't carry."""

    model: Model | None = None
    tools: Sequence[Tool] = ()
    policy: Policy | None = None
    trimmer: Trimmer | None = None
    audit: AuditSink | None = None
    hooks: Sequence[object] = ()
    private: bool = False
    attended: bool = True
    """Somebody follows the events, and can answer."""
    queue: bool = False
    """Wait for a run in progress, rather than steer it."""


class Job:
    """The `Surroundings` of its tools."""

    def __init__(
        self, setup: Setup, host: Host, conversation: Conversation, prompt: Prompt, place: Place, parts: Parts
    ) -> None:
        self.setup, self.host, self.conversation = setup, host, conversation
        self.prompt, self.place, self.parts = prompt, place, parts
        self.settings, self.secrets = setup.settings, setup.secrets
        self.state, self.overflow = conversation.state, conversation.overflow
        self.cleanups = conversation.cleanups
        self.workspace = setup.workspace(conversation.session.workspace)
        self.private = self.settings.privacy or conversation.session.private or parts.private
        self.hooks = [*(file.functions for file in setup.hooks), *parts.hooks]
        self.run = Run(conversation.session.id)
        self.run.calling_kernel = prompt.kernel_id if prompt.caller else None
        self._kernel = CallerKernel(prompt.caller, self.run.ask) if prompt.caller else place.kernel

    @property
    def language(self) -> str:
        return self._kernel.language if self._kernel else "python"

    async def kernel(self) -> Kernel:
        if self._kernel is None and self.conversation.scratch is None:
            environ = {
                name: value for name, value in os.environ.items() if self.secrets.redact(value) == value
            }
            self.conversation.scratch = ScratchKernel(self.workspace.root, environ)
        return self._kernel or self.conversation.scratch  # type: ignore[return-value]

    async def ask(self, request: Request) -> Answer:
        if request.kind == "approval" and self.prompt.approve:
            return IN_ADVANCE
        if not self.parts.attended or (request.kind == "approval" and self.prompt.approve is False):
            return Answer("deny", NOBODY)
        return await self.run.ask(request)

    async def model(self) -> Model:
        name = self.prompt.model or self.conversation.session.model
        return self.parts.model or await self.setup.catalog.model(name, self.workspace.root)

    async def message(self, *context: str) -> Message:
        self.prompt = replace(self.prompt, message=await self._hook("before_prompt", self.prompt.message))
        pointers = [await self._point_at(name) for name in mentions(self.prompt.message)]
        replaced = await self._replaced()
        given = self.prompt.context or str(replaced.details.get("context", ""))
        if self.private:
            given = given.partition(DATA)[0] if DATA in given else ""
        added = "\n\n".join(filter(None, [*context, *pointers, given]))
        text, added, given = (
            self.secrets.redact(well_formed(t)) for t in (self.prompt.message, added, given)
        )
        return Message(
            "user",
            text,
            () if self.private else self.prompt.images or replaced.images,
            context=added,
            details={name: value for name, value in (("context", given), ("private", self.private)) if value},
        )

    async def _hook(self, moment: str, text: str) -> str:
        return await hooks.apply(self.hooks, moment, Context(self), text)

    async def _replaced(self) -> Message:
        """An edited or regenerated message is still about the cell that its button was pressed on."""
        if not self.prompt.replaces:
            return Message("user", "")
        _, messages = (await self.conversation.store.branch(self.run.session_id, self.prompt.replaces))[-1]
        return messages[0] if messages else Message("user", "")

    async def _point_at(self, name: str) -> str:
        if name in self.conversation.variables:
            if self.private:
                return f"@{name} is the variable {name}: {self.conversation.variables[name]}"
            with suppress(AgentError):
                return f"@{name} is the variable {await (await self.kernel()).inspect(name)}"
        with suppress(AgentError, OSError, KeyError):
            workspace = restricted(self.workspace, self.settings.rules, "read_file")
            path = workspace.resolve(name)
            if path.is_dir() or (path.exists() and (self.private or workspace.hides(path))):
                return f"@{name} is a path in the workspace."
            reader = self.setup.tools["read_file"]
            text = (await reader.run(Context(self), reader.parse({"path": name, "limit": 60}))).text
            return f"@{name} is a file, which begins:\n{self.secrets.redact(text)[:MENTION_CHARACTERS]}"
        return ""

    async def _situation(self) -> list[str]:
        lines = []
        if self.place.notebook and self.place.notebook.is_relative_to(self.workspace.root):
            name = self.workspace.relative(self.place.notebook)
            if self.state.get("agent_ext.notebook") != name or not self.conversation.messages:
                self.state["agent_ext.notebook"] = name
                lines.append(f"The user's notebook is {name}.")
        kernel = self._kernel or self.conversation.scratch
        variables = await kernel.variables() if kernel else {}
        if variables is not None:
            lines.append(variable_changes(self.conversation.variables, variables))
            self.conversation.variables = variables
        return [*lines, CODE_ONLY if self.prompt.code_only else ""]

    async def start(self) -> Run:
        """Return once the message is stored. Raise if nothing was begun."""
        began, prompt, conversation = time.perf_counter(), self.prompt, self.conversation
        session = conversation.session
        if not prompt.message.strip():
            raise BadRequest("The message is empty. Write what you want the agent to do.")
        scope = self.setup.scope(prompt.scope or session.scope)
        names = prompt.tools if prompt.tools is not None else session.tools
        tools = self.setup.offer(scope, names, self.parts.tools, reading=prompt.code_only)
        if (allowed := self.setup.workspaces.allowed_tools(self.workspace.root)) is not None:
            tools = {
                name: tool for name, tool in tools.items() if name in allowed or tool in self.parts.tools
            }
        if not self.place.notebook:
            self.setup.workspaces.admit(self.workspace.root)
        model = await self.model()
        system = system_prompt(
            self.workspace.root,
            self.language,
            bool(tools),
            scope.guidance,
            PRIVATE if self.private else "",
            self.settings.system_prompt,
        )
        specs = tuple(tool.spec for tool in tools.values())
        gate = Gate(
            self,
            tools,
            Approvals(self, self.parts.policy or scope.policy, conversation.grants, self.setup.grants),
            self.run.emit,
            self.parts.audit or self.setup.audit,
            AuditEntry(audit.user(), model.name, session.id, self.run.id, session.workspace),
            self.hooks,
        )
        fallback = self.settings.fallback_model
        loop = Loop(
            model,
            Stretch(model.name, self.secrets.redact(well_formed(system)), specs, prompt.options),
            conversation,
            gate.prepare,
            self.parts.trimmer or halve,
            self.run.emit,
            prompt.max_rounds or self.settings.limits.rounds,
            self.settings.limits.run_tokens,
            partial(self.setup.catalog.model, fallback, self.workspace.root)
            if fallback and fallback != model.name
            else None,
        )
        parent = await conversation.parent_of(prompt.replaces) if prompt.replaces else session.head
        await conversation.load(parent)
        exposed = self.private and any(
            m.role == "user" and "private" not in m.details for m in conversation.messages
        )
        if exposed:
            conversation.variables = {}
            self.overflow.clear()
        message = await self.message(*await self._situation())
        turn = Turn(id=self.run.id, session_id=session.id, parent_id=parent)
        await conversation.begin(turn, message)
        if exposed:
            await conversation.add(Message("compaction", EARLIER_TURNS, kept=(message,)))
        self.run.emit(events.AgentStart(session.id, message.content, model.name, model.context_window))
        if exposed:
            self.run.emit(events.Compaction(EARLIER_TURNS))
        if model.notice and model.notice not in conversation.told:
            conversation.told.add(model.notice)
            self.run.emit(events.Notice(model.notice))
        if prompt.images and self.private:
            self.run.emit(events.Notice("Privacy mode is on, so the model doesn't see the images."))
        if message.images and not model.vision:
            self.run.emit(events.Notice(f"{model.name} can't see images, so it got only the text."))
        conversation.run = self.run
        self.run.begin(partial(self._work, loop, turn, scope.confirmation, began))
        return self.run

    async def _work(self, loop: Loop, turn: Turn, confirmation: str, began: float) -> events.AgentEnd:
        seconds = self.prompt.timeout or self.settings.limits.run_seconds
        status: Status
        try:
            async with asyncio.timeout(seconds) as deadline:
                await self._confirm(confirmation)
                status, why = await loop.run()
                loop.text = await self._hook("at_end", loop.text)
        except asyncio.CancelledError:
            status, why = "cancelled", ""
        except Exception as error:
            status, why = (
                "failed",
                "" if deadline.expired() else self.secrets.redact(well_formed(explain(error))),
            )
            if deadline.expired():
                status, why = "limit", f"Stopped at the time limit of {seconds:g} s (limits.run_seconds)."
        self.run.stopping = True
        usage: Usage = replace(loop.usage, seconds=time.perf_counter() - began)
        try:
            await _uninterrupted(self._close(loop, replace(turn, status=status, error=why, usage=usage)))
        except AgentError as error:
            status, why = "failed", str(error)
        workspaces, files = self.setup.workspaces, []
        if self.workspace.root == workspaces.outputs(turn.session_id):
            files = await asyncio.to_thread(workspaces.downloads, turn.session_id, turn.created - 0.02)
        return events.AgentEnd(status, loop.text, usage, why, tuple(files))

    async def _confirm(self, confirmation: str) -> None:
        if confirmation and confirmation not in self.conversation.grants:
            answer = await self.ask(
                Request("approval", name="scope", text=confirmation, options=("session", "deny"))
            )
            if answer.decision == "deny":
                raise Refused(f"{confirmation} That was not confirmed. {answer.text}".strip())
            if answer.decision == "session":
                self.conversation.grants.add(confirmation)

    async def _close(self, loop: Loop, turn: Turn) -> None:
        try:
            await loop.close()
        finally:
            for message in self.conversation.take_steering():
                self.run.emit(events.Steer(message.content))
        await self.conversation.store.write(turn)


async def _uninterrupted(work: Awaitable[None]) -> None:
    """A Stop that was already on its way must not cut short the closing of the history."""
    task = asyncio.ensure_future(work)
    with suppress(asyncio.CancelledError):
        await asyncio.shield(task)
    await task
