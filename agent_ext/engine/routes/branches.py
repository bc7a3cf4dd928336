"""A session's turns form a tree. These list its branches, switch between them and fork."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from ...api import Input, Name
from ...errors import BadRequest, Conflict, NotFound
from ...interfaces import Store
from ...records import Entry, Record, Session, Turn, new_id
from .. import history
from ..commands import command, require_idle, table
from ..conversation import Conversation
from ..core import Engine
from ..job import Job
from ..routing import route
from ..uploads import Uploads

EXCERPT = 200
LISTED = 50


class Branch(Struct, frozen=True):
    head: str
    """Its last turn."""
    current: bool
    turns: int
    parts_after: str | None
    """The last turn that it shares with another branch; null if it shares none."""
    shared_turns: int
    prompt: str
    """How its last turn began, up to 200 characters."""
    last_message: str
    """Up to 200 characters."""
    updated: float


class Branches(Struct, frozen=True):
    branches: list[Branch]
    """Oldest first."""


class Switch(Input, frozen=True):
    turn: Name


class Fork(Input, frozen=True):
    turn: Name | None = None
    """The last turn to keep. Default: the session's head."""
    new_session: bool = False


def _tips(turns: Sequence[Turn], head: str | None) -> list[tuple[Turn, int, str | None, int]]:
    """Each branch's last turn and its length, and the last shared turn and how many are shared."""
    children = Counter(turn.parent_id for turn in turns)
    # The head ends a branch even where other turns follow it, as they do just after a fork.
    children[head] += 1
    places: dict[str | None, tuple[int, str | None, int]] = {None: (0, None, 0)}
    for turn in turns:
        depth, after, shared = places.get(turn.parent_id, places[None])
        parts = children[turn.id] > 1
        places[turn.id] = (depth + 1, turn.id, depth + 1) if parts else (depth + 1, after, shared)
    return [(turn, *places[turn.id]) for turn in turns if turn.id == head or not children[turn.id]]


async def branches_of(conversation: Conversation) -> list[Branch]:
    store, session = conversation.store, conversation.session
    turns = [turn for turn in await store.turns(session.id) if not turn.child]
    tips = await asyncio.to_thread(_tips, turns, session.head)
    said: dict[str, list[str]] = {}
    for entry in await store.entries(session.id, [turn.id for turn, *_ in tips]):
        if entry.message.role in ("user", "assistant") and entry.message.content:
            said.setdefault(entry.turn_id, []).append(entry.message.content[:EXCERPT])
    return [
        Branch(turn.id, turn.id == session.head, length, after, shared, texts[0], texts[-1], turn.created)
        for turn, length, after, shared in tips
        for texts in [said.get(turn.id, [""])]
    ]


async def _move(conversation: Conversation, turn_id: str) -> Session:
    if conversation.active:
        raise Conflict("A run is in progress. Stop it first.")
    await conversation.parent_of(turn_id)
    await conversation.change(head=turn_id)
    return conversation.session


def _copies(
    session_id: str, ids: Mapping[str | None, str], turns: Sequence[Turn], entries: Sequence[Entry]
) -> list[Record]:
    """Undo snapshots stay with the original, and so does the spending, which would be counted twice."""
    return [
        *(replace(t, id=ids[t.id], session_id=session_id, parent_id=ids.get(t.parent_id)) for t in turns),
        *(
            Entry(session_id, ids[e.turn_id], e.position, replace(e.message, usage=None), e.created)
            for e in entries
        ),
    ]


async def _copy(store: Store, uploads: Uploads, old: Session, turns: Sequence[Turn]) -> Session:
    ids: dict[str | None, str] = await asyncio.to_thread(lambda: {turn.id: new_id() for turn in turns})
    id, now, title = new_id(), time.time(), f"{old.title} (fork)"
    new = replace(
        old, id=id, name=f"fork-{id[:6]}", title=title, head=ids[turns[-1].id], created=now, updated=now
    )
    copies = (
        await asyncio.to_thread(_copies, id, ids, page, await history.entries(store, page))
        for page in history.pages(turns)
    )
    try:
        await uploads.copy(old.id, id)
        await history.add(store, new, copies, index=False)
    except BaseException:
        await uploads.delete(id)
        raise
    return new


async def _fork(
    conversation: Conversation, uploads: Uploads, turn_id: str | None, new_session: bool
) -> Session:
    store, old = conversation.store, conversation.session
    if not (turn_id := turn_id or old.head):
        raise BadRequest("Nothing has been said in this conversation, so there is nothing to fork.")
    if not new_session:
        return await _move(conversation, turn_id)
    if conversation.active and conversation.active.id == turn_id:
        raise Conflict("That turn is still running. Wait for it, or stop it.")
    if not (turns := [turn for turn in await history.path(store, old.id, turn_id) if not turn.child]):
        raise NotFound(f"This session has no turn {turn_id}.")
    return await _copy(store, uploads, old, turns)


@route("GET", "sessions/{id}/branches")
async def list_branches(engine: Engine, id: str) -> Branches:
    """A session's branches: each one's last turn, where it parts from the others, and its last message."""
    conversation = await engine.conversation(id)
    async with conversation.lock:
        await conversation.refresh()
        return Branches(await branches_of(conversation))


@route("POST", "sessions/{id}/switch", "execute")
async def switch_branch(engine: Engine, id: str, body: Switch) -> Session:
    """Go on from a branch's `head`. Files, notebooks and variables stay as they are."""
    return await fork_session(engine, id, Fork(body.turn))


@route("POST", "sessions/{id}/fork", "execute")
async def fork_session(engine: Engine, id: str, body: Fork) -> Session:
    """Have the next message follow an earlier turn, here or in a new session, which is then returned."""
    conversation = await engine.conversation(id)
    async with conversation.lock:
        await conversation.refresh()
        forked = await _fork(conversation, engine.setup.uploads, body.turn, body.new_session)
    engine.upkeep.soon()
    return forked


def _number(word: str, count: int, way_out: str) -> int:
    if word not in map(str, range(1, count + 1)):
        raise BadRequest(way_out)
    return int(word) - 1


def _short(text: str) -> str:
    return text if len(text) <= 60 else f"{text[:59]}…"


@command
async def branches(job: Job, argument: str) -> str:
    """List the conversation's branches"""
    rows = [
        (
            f"{number}{' (current)' * branch.current}",
            str(branch.turns),
            f"turn {branch.shared_turns}" if branch.shared_turns else "the start",
            _short(branch.prompt),
            _short(branch.last_message),
        )
        for number, branch in enumerate(await branches_of(job.conversation), 1)
    ]
    if not rows:
        return "Nothing has been said in this conversation."
    listed = table(("No.", "Turns", "Parts after", "Last prompt", "Last message"), rows)
    return f"{listed}\n\n`/switch N` goes to one, and `/fork` begins another."


@command
async def switch(job: Job, argument: str) -> str:
    """Go on from another branch: `/switch 2`"""
    found = await branches_of(job.conversation)
    branch = found[_number(argument, len(found), "Type `/switch` with a number that `/branches` shows.")]
    await _move(job.conversation, branch.head)
    return f"The conversation goes on from branch {argument}. Files and variables stay as they are."


@command
async def fork(job: Job, argument: str) -> str:
    """List the turns, or branch off after one: `/fork 3`; into a new session, `/fork 3 new` or `/fork new`"""
    require_idle(job)
    store, session, words = job.conversation.store, job.conversation.session, argument.lower().split()
    branch = await history.path(store, session.id, session.head)
    if branch and not words:
        said = await history.entries(store, branch[-LISTED:])
        prompts = {entry.turn_id: entry.message.content for entry in reversed(said)}
        rows = [(str(n), _short(prompts.get(turn.id, ""))) for n, turn in [*enumerate(branch, 1)][-LISTED:]]
        listed = table(("Turn", "Prompt"), rows)
        return f"{listed}\n\n`/fork N` branches off after turn N, and `/fork N new` does so in a new session."
    number, turn_id = " ".join(word for word in words if word != "new"), None
    if branch and number:
        turn_id = branch[_number(number, len(branch), f"Give a turn from 1 to {len(branch)}.")].id
    forked = await _fork(job.conversation, job.setup.uploads, turn_id, "new" in words)
    if forked.id != session.id:
        return f"The copy is the session `{forked.name}`. Open it from the list, or with `--session`."
    return f"The next message follows turn {number}. Files and variables stay as they are."
