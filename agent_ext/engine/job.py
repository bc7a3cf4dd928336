"""One prompt, from the user's message to the end of the run."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from .. import events, schemas
from ..api import NOBODY, AuditEntry, Prompt, mentions
from ..errors import AgentError, BadRequest, ConfigError, Refused, RunFailed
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
from ..messages import Message, Stretch, ToolCall, Usage, well_formed
from ..notebooks.cells import Notebook
from ..notebooks.desk import Desk
from ..notebooks.document import Document
from ..records import Call, Status, Turn, new_id
from ..tooling import Context, Tool
from .conversation import Conversation
from .host import Host, Place
from .kernels import CallerKernel, ScratchKernel
from .prompting import CODE_ONLY, PRIVATE, system_prompt, variable_changes
from .replay import Replay
from .runs import Run, explain
from .setup import Setup
from .typed import shape_of
from .undo import Journal
from .uploads import Attached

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
    output: Any = None
    """The caller's own type, which may ask more of a typed answer than its schema does."""
    answer: Callable[[Request], Awaitable[Answer]] | None = None
    """Answers approvals, where nobody follows the events."""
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
        self._shape = shape_of(prompt.output) if prompt.output is not None else None
        self._output: Any = None
        self._replay: Replay | None = None
        self._depends: list[str] = []
        """What the message brings besides its text, which a replayed reply must have had too."""
        self._attached: Attached | None = None
        self.run = Run(conversation.session.id)
        self.run.calling_kernel = prompt.kernel_id if prompt.caller else None
        self._kernel = CallerKernel(prompt.caller, self.run.ask) if prompt.caller else place.kernel
        self.journal = Journal(conversation.store, conversation.session.id, self.run.id)
        self.notebooks = Desk(
            host.notebooks,
            restricted(self.workspace, self.settings.rules, "read_notebook"),
            self.secrets,
            self.settings.data_dir,
            self.state,
            self.journal,
            self._author,
            self._kernel_of,
            host.notebooks.open(place.notebook) if place.notebook else None,
        )

    @property
    def language(self) -> str:
        return self._kernel.language if self._kernel else "python"

    async def kernel(self) -> Kernel:
        if self._kernel is None and self.conversation.scratch is None:
            self.conversation.scratch = self._scratch(self.workspace.root)
        return self._kernel or self.conversation.scratch  # type: ignore[return-value]

    @property
    def cell(self) -> str:
        return self.prompt.caller.cell if self.prompt.caller else ""

    @asynccontextmanager
    async def fresh_kernel(
        self, directory: Path, notebook: Notebook, environ: dict[str, str]
    ) -> AsyncIterator[Kernel]:
        python = notebook.speaks == "python"
        name = "" if python and notebook.kernel in ("", "python3") else notebook.kernel or notebook.speaks
        kernel = ScratchKernel(directory, {**os.environ, **environ}, name, ["--ext=agent_ext"] * python)
        try:
            yield kernel
        finally:
            await kernel.close()

    def _scratch(self, directory: Path, name: str = "") -> ScratchKernel:
        environ = {name: value for name, value in os.environ.items() if self.secrets.redact(value) == value}
        return ScratchKernel(directory, environ, name)

    async def _kernel_of(self, document: Document, notebook: Notebook) -> Kernel:
        """The notebook's own, or else one in its language and its directory."""
        own = document is self.notebooks.own
        if not (own and self.prompt.caller) and (
            kernel := (await self.host.locate(document.path, None)).kernel
        ):
            return kernel
        where = (
            document.path.parent,
            "" if notebook.speaks == "python" else notebook.kernel or notebook.speaks,
        )
        shared = where == (self.workspace.root, "") and not (self._kernel and self.notebooks.own)
        if (own and self._kernel) or (shared and self.language == "python"):
            return await self.kernel()
        return self.conversation.scratches.setdefault(where, self._scratch(*where))

    def _author(self) -> dict[str, str]:
        model = next((m.model for m in reversed(self.conversation.messages) if m.model), "")
        return {"session": self.run.session_id, "model": model}

    async def ask(self, request: Request) -> Answer:
        if self.prompt.caller and request.kind in ("approval", "question"):
            own = self.notebooks.own
            request.buttons = self.host.is_open(own.path if own else None)
        if request.kind == "approval" and self.prompt.approve:
            return IN_ADVANCE
        if request.kind == "approval" and self.parts.answer:
            return await self.parts.answer(request)
        if not self.parts.attended or (request.kind == "approval" and self.prompt.approve is False):
            return Answer("deny", NOBODY)
        return await self.run.ask(request)

    async def model(self) -> Model:
        name = self.prompt.model or self.conversation.session.model
        return self.parts.model or await self.setup.catalog.model(name, self.workspace.root)

    async def _model_or_recording(self) -> Model:
        """A run that replays needs no model until its first difference."""
        if self.prompt.call:
            return Model("command", _OneCall(self.prompt.call))
        try:
            return await self.model()
        except ConfigError as error:
            if not self.prompt.replay or self.prompt.replay == "fresh":
                raise
            return Model(self.prompt.model or self.conversation.session.model or "replay", _Missing(error))

    def _begin_replay(self, model: Model, message: Message, scope: str) -> Replay | None:
        prompt = self.prompt
        if not prompt.replay or prompt.call or model.name.startswith("scripted/"):
            return None
        asked = model.name if self.parts.model else prompt.model or self.conversation.session.model
        terms = {
            "model": asked,
            "scope": scope,
            "output": prompt.output,
            "code": prompt.code_only,
            "private": self.private,
        }
        line = (
            "settings: " + msgspec.json.encode({name: term for name, term in terms.items() if term}).decode()
        )
        variables = self.conversation.variables | (prompt.caller.before if prompt.caller else {})
        known = {name: outline for name, outline in variables.items() if outline}
        return Replay(
            prompt.replay, self.conversation, self.workspace, known, message, [line, *self._depends]
        )

    async def _check(self, text: str) -> str:
        assert self._shape
        try:
            self._output = self._shape.read(text)
        except ValueError as error:
            return str(error)[:2000]
        if self.parts.output is not None:
            return schemas.objection(self._output, self.parts.output)
        if self.prompt.caller:
            return (
                await self.run.ask(Request("check", text=msgspec.json.encode(self._output).decode()))
            ).text
        return ""

    async def message(self, *context: str) -> Message:
        self.prompt = replace(self.prompt, message=await self._hook("before_prompt", self.prompt.message))
        pointers = [await self._point_at(name) for name in mentions(self.prompt.message)]
        replaced, attached = await self._replaced(), await self.attached()
        given = self.prompt.context or str(replaced.details.get("context", ""))
        if self.private:
            given = given.partition(DATA)[0] if DATA in given else ""
        added = "\n\n".join(filter(None, [*context, *pointers, *attached.texts, given]))
        text, added, given = (
            self.secrets.redact(well_formed(t)) for t in (self.prompt.message, added, given)
        )
        self._depends += [self.secrets.redact(well_formed(text)) for text in (*pointers, given) if text]
        self._depends += attached.digests
        listed = [asdict(attachment) for attachment in attached.listed]
        # An edited message's attachments are taken anew, and their images come last.
        own = replaced.images[: len(replaced.images) - sum(a["kind"] == "image" for a in _listed(replaced))]
        details = {"context": given, "private": self.private, "attachments": listed}
        return Message(
            "user",
            text,
            () if self.private else (*(self.prompt.images or own), *attached.images),
            context=added,
            details={name: value for name, value in details.items() if value},
        )

    async def attached(self) -> Attached:
        if self._attached is None:
            given = self.prompt.attachments or [old["id"] for old in _listed(await self._replaced())]
            self._attached = await self.setup.uploads.attach(Context(self), self.run.session_id, given)
        return self._attached

    async def steering_notices(self, message: Message) -> list[str]:
        """The run in progress keeps the tools that it began with."""
        blind = message.images and not (await self.model()).vision
        return (await self.attached()).told(pageable=False) + ["The model can't see images."] * bool(blind)

    async def _hook(self, moment: str, text: str) -> str:
        return await hooks.apply(self.hooks, moment, Context(self), text)

    async def _replaced(self) -> Message:
        """An edited or regenerated message is still about the cell that its button was pressed on."""
        if not self.prompt.replaces:
            return Message("user", "")
        _, messages = (await self.conversation.store.branch(self.run.session_id, self.prompt.replaces))[-1]
        return messages[0] if messages else Message("user", "")

    async def _point_at(self, name: str) -> str:
        if name.startswith("cell:"):
            return await self.notebooks.point_at(name.removeprefix("cell:"))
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
        if self.prompt.replaces or not self.conversation.messages:
            self.notebooks.forget()
        if not self.prompt.caller:
            lines.append(await self.notebooks.whereabouts())
        kernel = self._kernel or self.conversation.scratch
        variables = await kernel.variables() if kernel else {}
        if variables is not None:
            lines.append(variable_changes(self.conversation.variables, variables))
            self.conversation.variables = variables
        return [
            *lines,
            CODE_ONLY if self.prompt.code_only else "",
            self._shape.instruction if self._shape else "",
        ]

    async def start(self) -> Run:
        """Return once the message is stored. Raise if nothing was begun."""
        began, prompt, conversation = time.perf_counter(), self.prompt, self.conversation
        session = conversation.session
        if not prompt.message.strip():
            raise BadRequest("The message is empty. Write what you want the agent to do.")
        scope = self.setup.scope(prompt.scope or session.scope)
        names = prompt.tools if prompt.tools is not None else session.tools
        if prompt.call:
            names = () if prompt.call.name in [own.name for own in self.parts.tools] else (prompt.call.name,)
        tools = self.setup.offer(scope, names, self.parts.tools, reading=prompt.code_only)
        if (allowed := self.setup.workspaces.allowed_tools(self.workspace.root)) is not None:
            tools = {
                name: tool for name, tool in tools.items() if name in allowed or tool in self.parts.tools
            }
        if not self.place.notebook:
            self.setup.workspaces.admit(self.workspace.root)
        model = await self._model_or_recording()
        attached, reader = await self.attached(), self.setup.uploads.reader(session.id)
        if reader and scope.offers(reader) and not self.private:
            tools[reader.name] = reader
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
            [self.journal.watch],
        )
        fallback = self.settings.fallback_model
        loop = Loop(
            model,
            Stretch(
                model.name,
                self.secrets.redact(well_formed(system)),
                specs,
                prompt.options,
                self._shape.asked if self._shape else None,
            ),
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
        cell, execution = (prompt.caller.cell, prompt.caller.execution) if prompt.caller else ("", "")
        if cell:
            await conversation.rewind(cell, execution)
        exposed = self.private and any(
            m.role == "user" and "private" not in m.details for m in conversation.messages
        )
        if exposed:
            conversation.variables = {}
            self.overflow.clear()
        message = await self.message(*await self._situation())
        turn = Turn(
            id=self.run.id, session_id=session.id, parent_id=conversation.head, cell=cell, execution=execution
        )
        self._replay = self._begin_replay(model, message, prompt.scope or session.scope or "coding")
        loop.cache = gate.approvals.precedents = self._replay
        loop.check = self._check if self._shape else None
        await conversation.begin(turn, message)
        if exposed:
            await conversation.add(Message("compaction", EARLIER_TURNS, kept=(message,)))
        listed = tuple(attached.listed)
        self.run.emit(
            events.AgentStart(
                session.id,
                message.content,
                model.name,
                model.context_window,
                listed,
                bool(prompt.caller) and self.host.is_open(self.place.notebook),
            )
        )
        for notice in attached.told(pageable="read_attachment" in tools):
            self.run.emit(events.Notice(notice))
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
        return events.AgentEnd(
            status,
            loop.text,
            usage,
            why,
            tuple(files),
            self._output if status == "done" else None,
            bool(self._replay and not self._replay.went_live),
        )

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
        cached = self._replay.finish() if self._replay and turn.status == "done" else []
        await self.conversation.store.write(turn, *cached)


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
            return Message(
                "assistant", "", tool_calls=(ToolCall(new_id(), self.call.name, self.call.arguments),)
            )
        if last.is_error:
            raise RunFailed(last.content)
        return Message("assistant", last.content)


def _listed(message: Message) -> list[dict[str, str]]:
    return list(message.details.get("attachments", ()))


async def _uninterrupted(work: Awaitable[None]) -> None:
    """A Stop that was already on its way must not cut short the closing of the history."""
    task = asyncio.ensure_future(work)
    with suppress(asyncio.CancelledError):
        await asyncio.shield(task)
    await task
