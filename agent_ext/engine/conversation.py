"""A session while it is open: the branch that the model sees, and what its tools share."""

import asyncio
from collections.abc import Iterable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from msgspec import Raw
from msgspec.structs import replace

from ..errors import NotFound
from ..interfaces import Store
from ..messages import Message, Stretch, ToolResult, unanswered
from ..records import Entry, Record, Session, Turn
from . import history
from .kernels import ScratchKernel
from .runs import Run

LOST = ToolResult("The agent's process ended during this call. It may have partly run.", is_error=True)
# A message sent mid-round is stored at once, this far ahead, which sorts it after the round's own messages.
STEERING_GAP = 10_000


def in_view(stored: Iterable[Message]) -> list[Message]:
    """What a model sees of stored messages: compactions applied, and every call with a result."""
    view: list[Message] = []
    for message in stored:
        if message.role != "tool":
            view += [LOST.answering(call) for call in unanswered(view)]
        if message.role == "compaction":
            view = list(message.kept)
        else:
            view.append(message)
    return view + [LOST.answering(call) for call in unanswered(view)]


class Conversation:
    def __init__(self, session: Session, store: Store) -> None:
        self.session = session
        self.store = store
        self.lock = asyncio.Lock()
        """Held to change the session, or to begin a run in it."""
        self.messages: list[Message] = []
        self.run: Run | None = None
        self.grants: set[str] = set()
        self.state: dict[str, Any] = {}
        self.notes: dict[str, Any] = {}
        self.overflow: dict[int, str] = {}
        self.cleanups = AsyncExitStack()
        self.known: dict[str, Any] = {}
        """What context has told the model, such as the variables. Emptied when it loses sight of that."""
        self.told: set[str] = set()
        """Notices that the user has had."""
        self.scratch: ScratchKernel | None = None
        self.scratches: dict[tuple[Path, str], ScratchKernel] = {}
        """For notebooks in other directories or languages, by directory and kernel name."""
        self.chores: dict[asyncio.Task[None], float] = {}
        """Work in the background, each with the seconds that closing waits for it."""
        self.owners = 0
        """`Agent`s that hold it open, however long it is idle."""
        self.newest_thread = ""
        """The thread of a reply that no model had given before, while nothing is cached after it."""
        self._turns: list[Turn] = []
        self._loaded: str | None = None
        self._turn = self._stretch = ""
        self._position = 0
        self._steering: list[Message] = []

    @property
    def active(self) -> Run | None:
        return self.run if self.run and not self.run.end else None

    async def refresh(self) -> None:
        """Another process may have continued, changed or deleted the session."""
        session = await self.store.session(self.session.id)
        if session is None:
            raise NotFound(f"There is no session {self.session.id}. It may have been deleted.")
        self.session = session

    async def change(self, **fields: Any) -> None:
        session = replace(self.session, **fields)
        await self.store.write(session)
        self.session = session

    async def parent_of(self, turn_id: str) -> str | None:
        turns = await history.path(self.store, self.session.id, turn_id)
        if not turns or turns[-1].child:
            raise NotFound(f"This session has no turn {turn_id}.")
        return turns[-1].parent_id

    async def shown(self, head: str | None) -> tuple[list[Turn], list[Raw]]:
        """The branch that ends at `head`: its turns, and its messages as the faces get them."""
        turns, messages = await history.path(self.store, self.session.id, head), []
        for page in history.pages(turns):
            messages += await asyncio.to_thread(history.shown, await history.entries(self.store, page))
        return turns, messages

    async def load(self, head: str | None) -> None:
        if head == self._loaded:
            return
        turns = await history.path(self.store, self.session.id, head)
        said: list[Message] = []
        for page in reversed(history.pages(turns)):
            said[:0] = earlier = [entry.message for entry in await history.entries(self.store, page)]
            if any(message.role == "compaction" for message in earlier):
                break
        self.messages = await asyncio.to_thread(in_view, said) if said else []
        # A forked session names sub-agents' turns that it doesn't have, and none may follow those.
        self._loaded = head if turns else None
        self.known, self._turns = {}, turns

    async def rewind(self, cell: str, execution: str) -> None:
        """Go back to before an earlier run of the cell, if the loaded branch holds one."""
        if earlier := next((t for t in self._turns if t.cell == cell and t.execution != execution), None):
            await self.load(earlier.parent_id)

    @property
    def head(self) -> str | None:
        return self._loaded

    async def begin(self, turn: Turn, message: Message) -> None:
        """Open a turn on the loaded branch, and make it the session's head."""
        title = self.session.title or " ".join(message.content[:400].split())[:80]
        self.session = replace(self.session, head=turn.id, title=title, updated=turn.created)
        self._turn = self._loaded = turn.id
        self._position = 0
        self._turns.append(turn)
        await self._append(message, self.session, turn)

    async def add(self, message: Message, stretch: Stretch | None = None) -> None:
        if stretch and stretch.id != self._stretch:
            await self._append(message, stretch)
            self._stretch = stretch.id
        else:
            await self._append(message)

    async def _append(self, message: Message, *records: Record) -> None:
        if message.role == "compaction":
            self.messages, self.known = list(message.kept), {}
        else:
            self.messages.append(message)
        self._position += 1
        await self._write(*records, Entry(self.session.id, self._turn, self._position, message))

    async def steer(self, message: Message) -> None:
        if not self._steering:
            self._steered_at = self._position + STEERING_GAP
        self._steering.append(message)
        await self._write(Entry(self.session.id, self._turn, self._steered_at + len(self._steering), message))

    def take_steering(self) -> list[Message]:
        taken, self._steering = self._steering, []
        if taken:
            self.messages += taken
            self._position = self._steered_at + len(taken)
        return taken

    async def _write(self, *records: Record) -> None:
        try:
            await self.store.write(*records)
        except Exception:
            self._loaded = ""
            raise

    async def close(self) -> None:
        if self.run:
            self.run.cancel()
            await self.run.result()
        for task, grace in list(self.chores.items()):
            await asyncio.wait([task], timeout=grace)
            task.cancel()
        if self.scratch:
            scratch, self.scratch = self.scratch, None
            await scratch.close()
        while self.scratches:
            await self.scratches.popitem()[1].close()
        await self.cleanups.aclose()
