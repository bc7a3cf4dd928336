"""One prompt in one conversation, and all that its tools and commands may use."""

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import plugins
from ..api import NOBODY, Found, MemoryQuery, Prompt
from ..events import Answer, Request
from ..harness import hooks
from ..harness.approvals import IN_ADVANCE
from ..harness.audit import AuditSink
from ..harness.policy import Policy
from ..harness.rules import restricted
from ..interfaces import Kernel, Model, Trimmer
from ..notebooks.cells import Notebook
from ..notebooks.desk import Desk
from ..notebooks.document import Document
from ..tooling import Context, Tool
from . import finding
from .conversation import Conversation
from .host import Host, Place
from .kernels import CallerKernel, ScratchKernel
from .runs import Run
from .setup import Setup
from .undo import Journal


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
    row: str | None = None
    """For `map`. It follows the message as data, and is never searched for `@` names."""
    attended: bool = True
    """Somebody follows the events, and can answer."""
    remembers: bool = True
    """The conversation gets a title, draws on the wiki and adds to it."""
    journal: Journal | None = None
    """Of the turn that this run's changes are undone with, if that is another."""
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
        self.state, self.notes, self.overflow = conversation.state, conversation.notes, conversation.overflow
        self.cleanups = conversation.cleanups
        self.workspace = setup.workspace(conversation.session.workspace)
        self.private = self.settings.privacy or conversation.session.private or parts.private
        self.remembers = parts.remembers and parts.row is None
        self.plugins = plugins.active()
        self.hooks = [*self.plugins.hooks, *(file.functions for file in setup.hooks), *parts.hooks]
        self.run = Run(conversation.session.id)
        self.run.client, self.run.kernels = prompt.client, {place.kernel}
        self._kernel: Kernel | None = place.kernel
        if prompt.caller:
            self._kernel = CallerKernel(prompt.caller, self.run.ask, self.secrets)
            self.run.calling_kernel = prompt.kernel_id
        self.journal = parts.journal or Journal(conversation.store, conversation.session.id, self.run.id)
        self.notebooks = Desk(
            host.notebooks,
            restricted(self.workspace, self.settings.rules, "read_notebook"),
            self.secrets,
            self.settings.data_dir,
            self.notes,
            self.journal,
            self._author,
            self._origin,
            self._kernel_of,
            host.notebooks.open(place.notebook) if place.notebook else None,
        )

    @property
    def language(self) -> str:
        return self._kernel.language if self._kernel else "python"

    @property
    def started_kernel(self) -> Kernel | None:
        return self._kernel or self.conversation.scratch

    async def kernel(self) -> Kernel:
        kernel: Kernel | None = self._kernel or self.conversation.scratch
        if kernel is None:
            kernel = self.conversation.scratch = self._scratch(self.workspace.root)
        return kernel

    @property
    def cell(self) -> str:
        return self.prompt.caller.cell if self.prompt.caller else ""

    @asynccontextmanager
    async def fresh_kernel(
        self, directory: Path, notebook: Notebook, environ: dict[str, str]
    ) -> AsyncIterator[Kernel]:
        python = notebook.speaks == "python"
        name = "" if python and notebook.kernel in ("", "python3") else notebook.kernel or notebook.speaks
        magics = ["--ext=agent_ext.kernel.magics"] * python
        kernel = ScratchKernel(directory, {**os.environ, **environ}, name, magics)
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
        busy = own and self.prompt.caller
        if not busy and (kernel := (await self.host.locate(document.path, None)).kernel):
            self.run.kernels.add(kernel)
            return kernel
        name = "" if notebook.speaks == "python" else notebook.kernel or notebook.speaks
        where = document.path.parent, name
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
        if self.parts.model:
            self.setup.locks.require_open(self.setup.locks.model_key, "A model of your own can't be used.")
        return self.parts.model or await self.setup.catalog.model(name, self.workspace.root)

    async def small_model(self) -> Model:
        """For summaries, titles and sub-agents: the setting `small_model`, or else the run's own."""
        name = self.settings.small_model
        return await (self.setup.catalog.model(name, self.workspace.root) if name else self.model())

    async def search_memory(self, query: MemoryQuery) -> str:
        store, workspace = self.conversation.store, self.conversation.session.workspace
        pages = [] if self.private else await finding.pages(store, workspace, query)
        return await finding.for_model(self.setup, await self.find(query), pages, query.q)

    async def find(self, query: MemoryQuery) -> Found:
        store, workspace = self.conversation.store, self.conversation.session.workspace
        return await finding.find(self.setup, store, workspace, query, self.private, self.run.id)

    async def hook(self, moment: str, text: str) -> str:
        return await hooks.apply(self.hooks, moment, Context(self), text)

    def _origin(self, call_id: str) -> str:
        reply = next((m for m in reversed(self.conversation.messages) if m.tool_calls), None)
        calls = [call.id for call in reply.tool_calls] if reply else []
        thread = reply and call_id in calls and reply.details.get("thread")
        return f"{thread} {calls.index(call_id)}" if thread else ""
