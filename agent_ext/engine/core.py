"""The engine: its sessions and runs."""

import asyncio
import time
from contextlib import nullcontext
from pathlib import Path

from .. import config_files, events, plugins
from ..api import NewSession, Prompt
from ..errors import Conflict, NotFound
from ..events import Answer
from ..interfaces import Store
from ..mcp_client.servers import Servers
from ..memory import DuckStore
from ..messages import Message
from ..notebooks import pending
from ..records import Session, new_id
from . import commands
from .briefing import brief
from .conversation import Conversation
from .host import Host, Place
from .job import Job, Parts
from .observing import connect_tracing
from .runs import Run
from .setup import Setup
from .turns import TurnRunner
from .upkeep import Upkeep

OPEN_SESSIONS = 200
KEPT_RUNS = 200
KEPT_SECONDS = 600
SCRATCH_SECONDS = 3600


class Engine:
    """Use it from one event loop."""

    def __init__(self, host: Host | None = None, store: Store | None = None) -> None:
        self.host = host or Host()
        self.instance = new_id()
        self._own_store = store
        self.has_own_store = store is not None
        self._stores: dict[str, Store] = {}
        self._setup: Setup | None = None
        self._retired: list[Setup] = []
        self._fingerprint: object = None
        self._conversations: dict[str, Conversation] = {}
        self._runs: dict[str, Run] = {}
        self.upkeep = Upkeep(self)
        self._naming = asyncio.Lock()
        self._mcp = Servers()
        connect_tracing()

    @property
    def setup(self) -> Setup:
        """As the settings stand now."""
        fingerprint = config_files.fingerprint()
        if self._setup is None or fingerprint != self._fingerprint:
            setup = Setup(self.host, self._mcp)
            self._mcp.follow(setup.settings.mcp_servers, setup.settings, setup.secrets)
            self._retired += [self._setup] if self._setup else []
            self._setup, self._fingerprint = setup, fingerprint
        return self._setup

    async def ready(self) -> Setup:
        """`setup`, with the plugins that are installed now."""
        await plugins.follow((setup := self.setup).settings, commands.COMMANDS)
        return setup

    @property
    def store(self) -> Store:
        directory = self.setup.settings.data_dir
        if not self._own_store and directory not in self._stores:
            self._stores[directory] = DuckStore(Path(directory))
        return self._own_store or self._stores[directory]

    async def workspace_of(self, workspace: str | None, session: str | None) -> str:
        """The session's directory, or else the one that `workspace` names."""
        if session:
            return (await self.conversation(session)).session.workspace
        return str(self.setup.workspaces.find(workspace))

    async def create_session(self, new: NewSession) -> Session:
        place = await self.host.locate(new.notebook, new.kernel_id)
        beside = place.notebook is not None and (new.workspace is None or new.kernel_id is not None)
        id, workspaces, store = new_id(), self.setup.workspaces, self.store
        if place.notebook and beside:
            workspace = str(place.notebook.parent)
        elif new.workspace is not None or new.name:
            workspace = str(workspaces.find(new.workspace))
        else:
            workspace = str(workspaces.outputs(id))
        follows = beside or new.workspace is None
        session = Session(id=id, workspace=workspace, follows_notebook=follows, name=new.name)
        async with self._naming if new.name else nullcontext():
            if new.name and (found := await store.sessions(workspace=workspace, name=new.name, limit=1)):
                return found[0]
            await store.write(session)
            return session

    async def conversation(self, session_id: str) -> Conversation:
        if session_id not in self._conversations:
            session = await (store := self.store).session(session_id)
            if session is None:
                raise NotFound(f"There is no session {session_id}. It may have been deleted.")
            self._conversations.setdefault(session_id, Conversation(session, store))
        # The dictionary's order is the order of use.
        conversation = self._conversations[session_id] = self._conversations.pop(session_id)
        return conversation

    async def close_session(self, session_id: str) -> None:
        """Stop its run and its scratch kernel. What is stored stays."""
        if conversation := self._conversations.pop(session_id, None):
            await conversation.close()

    async def delete_session(self, session_id: str) -> None:
        conversation = await self.conversation(session_id)
        async with conversation.lock:
            # It stays listed meanwhile, so that a message waits for this lock, and then finds no session.
            await conversation.close()
            turns = {turn.id for turn in await conversation.store.turns(session_id)}
            await conversation.store.delete_session(session_id)
            self._conversations.pop(session_id, None)
            await asyncio.to_thread(pending.forget, self.setup.settings.data_dir, turns)
            await self.setup.uploads.delete(session_id)
            await self.setup.ledger.forget_session(session_id)
            (self.setup.history / session_id).unlink(missing_ok=True)
        self._runs = {id: run for id, run in self._runs.items() if run.session_id != session_id}

    async def start(self, session_id: str, prompt: Prompt, parts: Parts | None = None) -> Run:
        """Begin a run, or steer the one in progress. Returns once the message is stored."""
        parts, may_command = parts or Parts(), not (prompt.call or prompt.client)
        while True:
            setup = await self.ready()
            while self._retired and not self.busy:
                await self._retire(self._retired.pop(), setup)
            conversation = await self.conversation(session_id)
            async with conversation.lock:
                job = await self._job(setup, conversation, prompt, parts)
                if may_command and (called := commands.parse(prompt.message)):
                    outcome = await called[0](job, called[1])
                    if not isinstance(outcome, Prompt):
                        return await self.track(_reply(job.run, prompt.message, outcome))
                    prompt, may_command = outcome, False
                    job = Job(setup, self.host, conversation, prompt, job.place, parts)
                if (run := conversation.active) is None:
                    return await self._begin(job)
                if await _steer(run, job):
                    return run
            # Without the lock, so that the session can be read, changed and deleted meanwhile.
            await run.result()

    async def steer(self, session_id: str, prompt: Prompt, parts: Parts) -> bool:
        """Whether a run in progress took the message."""
        conversation = await self.conversation(session_id)
        job = Job(self.setup, self.host, conversation, prompt, Place(), parts)
        return (run := conversation.active) is not None and await _steer(run, job)

    async def _job(self, setup: Setup, conversation: Conversation, prompt: Prompt, parts: Parts) -> Job:
        """First brings the session up to date with the store, the policy and the notebook's directory."""
        await conversation.refresh()
        if changes := setup.outlawed(conversation.session):
            await conversation.change(**changes)
        place = await self.host.locate(prompt.notebook, prompt.kernel_id)
        follows = conversation.session.follows_notebook and not conversation.active
        if follows and place.notebook and str(place.notebook.parent) != conversation.session.workspace:
            await self.move(conversation, place.notebook.parent)
        return Job(setup, self.host, conversation, prompt, place, parts)

    async def _begin(self, job: Job) -> Run:
        if self.busy > (most := job.settings.limits.runs_at_once):
            raise Conflict(f"{most:,} runs are in progress (limits.runs_at_once). Wait for one, or stop it.")
        return await self.track(await TurnRunner(job).start())

    @property
    def busy(self) -> int:
        """How many sessions are at work. Any thread may ask."""
        return sum(map(_is_busy, list(self._conversations.values())))

    async def _retire(self, old: Setup, new: Setup) -> None:
        await old.close()
        if old.settings.data_dir != new.settings.data_dir and old.settings.data_dir in self._stores:
            await self._stores[old.settings.data_dir].close()

    async def move(self, conversation: Conversation, workspace: Path) -> None:
        """Approvals and the scratch kernel belong to the old directory."""
        await conversation.close()
        conversation.grants.clear()
        await conversation.change(workspace=str(workspace))

    async def track(self, run: Run) -> Run:
        self._runs[run.id] = run
        self.upkeep.soon()
        await self._tidy()
        return run

    async def _tidy(self) -> None:
        """Keep memory flat, however long the server is up."""
        spare = len(self._runs) - KEPT_RUNS
        for run in [run for run in self._runs.values() if run.end]:
            if spare <= 0 and time.monotonic() - run.ended_at < KEPT_SECONDS:
                break
            del self._runs[run.id]
            spare -= 1
        for id, conversation in list(self._conversations.items()):
            kernels = conversation.scratch or conversation.scratches
            stale = kernels and time.time() - conversation.session.updated > SCRATCH_SECONDS
            unwanted = stale or len(self._conversations) > OPEN_SESSIONS
            # While an earlier one closed, this may have been closed too, and opened anew.
            listed = unwanted and self._conversations.get(id) is conversation
            if listed and not (conversation.owners or _is_busy(conversation)):
                await self.close_session(id)

    @property
    def runs(self) -> list[Run]:
        return list(self._runs.values())

    def run(self, run_id: str) -> Run:
        if run_id not in self._runs:
            raise NotFound(f"There is no run {run_id} here. Read its session for what was stored.")
        return self._runs[run_id]

    def answer(self, request_id: str, answer: Answer) -> None:
        for run in self._runs.values():
            if request_id in run.pending:
                return run.answer(request_id, answer)
        raise NotFound(f"The request {request_id} was already answered, or its run has ended.")

    async def close(self) -> None:
        """A store that was passed in stays open."""
        await self.upkeep.close()
        await asyncio.gather(*map(self.close_session, list(self._conversations)))
        await self._mcp.close()
        for setup in filter(None, [*self._retired, self._setup]):
            await setup.close()
        for store in self._stores.values():
            await store.close()
        self._retired, self._setup, self._stores = [], None, {}


def _is_busy(conversation: Conversation) -> bool:
    return conversation.active is not None or conversation.lock.locked()


async def _steer(run: Run, job: Job) -> bool:
    """False if the message must wait for the run's end."""
    if run.stopping or job.parts.queue or run.client:
        return False
    # A busy cell can't wait on another face's run, whose code may need that very kernel.
    prompt = job.prompt
    if prompt.caller or prompt.replaces or prompt.call or prompt.output or not run.steerable:
        raise Conflict("A run is in progress in this session. Wait for it, or stop it.")
    briefing = await brief(job)
    vision = not briefing.message.images or (await job.model()).vision
    if run.stopping:
        return False
    await job.conversation.steer(briefing.message)
    # The run in progress keeps the tools that it began with.
    for notice in briefing.notices(job, vision=vision, pageable=False):
        run.emit(events.Notice(notice))
    return True


def _reply(run: Run, message: str, outcome: str | commands.Later) -> Run:
    """A command's answer, as a run like any other."""

    async def answer() -> events.AgentEnd:
        run.emit(events.AgentStart(run.session_id, message))
        text = outcome if isinstance(outcome, str) else await outcome()
        run.emit(events.MessageStart())
        run.emit(events.MessageDelta(text))
        run.emit(events.MessageEnd(Message("assistant", text)))
        return events.AgentEnd("done", text, run.asides)

    run.begin(answer)
    return run
