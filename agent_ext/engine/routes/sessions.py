"""Making, reading, changing and deleting sessions."""

import asyncio
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict

from ... import api
from ...errors import AgentError, Conflict, NotFound
from ...records import Session, Turn
from ..conversation import in_view
from ..core import Engine
from ..history import path as turns_to
from ..routing import route
from ..runs import Run

UNFINISHED = "This turn has not finished: its process was stopped, or another process is still at it."


@route("GET", "sessions")
async def list_sessions(
    engine: Engine, q: api.Name = "", workspace: api.Name | None = None, limit: api.Count = 200
) -> api.Sessions:
    """Sessions, newest first. `q` is looked for in titles and messages."""
    directory = str(engine.setup.workspaces.find(workspace)) if workspace else None
    return api.Sessions(await engine.store.sessions(workspace=directory, search=q, limit=limit))


@route("POST", "sessions")
async def create_session(engine: Engine, body: api.NewSession) -> Session:
    """Begin a session in a workspace: a path under the server's root, absolute or relative."""
    return await engine.create_session(body)


@route("GET", "sessions/{id}")
async def read_session(
    engine: Engine, id: str, head: api.Name | None = None, brief: bool = False
) -> api.SessionView:
    """A session, with the messages of its current branch, or of the one that ends at the turn `head`.

    With `brief`, `messages` is empty.
    """
    conversation = await engine.conversation(id)
    async with conversation.lock:
        await conversation.refresh()
        session, run = conversation.session, conversation.active
    messages: list[Any] = []  # Encoded already, as so many objects at once would stall the server.
    if brief:
        branch = await turns_to(conversation.store, id, head or session.head)
    else:
        branch, messages = await conversation.shown(head or session.head)
    turns = await asyncio.to_thread(lambda: [_view(turn, run) for turn in branch])
    try:
        window = (await engine.setup.catalog.model(session.model, Path(session.workspace))).context_window
    except AgentError:
        window = None
    return api.SessionView(
        **asdict(session),
        messages=messages,
        turns=turns,
        run_id=run.id if run else None,
        context_window=window,
        files=await asyncio.to_thread(engine.setup.workspaces.downloads, id),
    )


def _view(turn: Turn, run: Run | None) -> api.TurnView:
    if turn.status == "running" and not (run and run.id == turn.id):
        return api.TurnView(turn.id, "failed", UNFINISHED, turn.usage)
    return api.TurnView(turn.id, turn.status, turn.error, turn.usage)


@route("PATCH", "sessions/{id}")
async def change_session(engine: Engine, id: str, body: api.SessionChange) -> Session:
    """Rename a session, or pick its model, scope, tools or workspace."""
    fields = {name: value for name, value in asdict(body).items() if value is not msgspec.UNSET}
    setup, conversation = await engine.ready(), await engine.conversation(id)
    async with conversation.lock:
        await conversation.refresh()
        setup.offer(setup.scope(fields.get("scope")), fields.get("tools"))
        if fields.get("private") is False:
            setup.locks.require_open("privacy", "Privacy mode stays on.")
        if conversation.active and fields.keys() & {"private", "workspace"}:
            raise Conflict("A run is in progress. Stop it first.")
        if fields.get("model"):
            model = await setup.catalog.model(fields["model"], Path(conversation.session.workspace))
            fields["model"] = model.name
        if "workspace" in fields:
            picked = fields.pop("workspace")
            fields["follows_notebook"] = picked is None
            directory = setup.workspaces.outputs(id) if picked is None else setup.workspaces.find(picked)
            await engine.move(conversation, directory)
        await conversation.change(**fields)
        return conversation.session


@route("DELETE", "sessions/{id}", "write")
async def delete_session(engine: Engine, id: str) -> None:
    """Stop a session's run, and delete all that is stored of it."""
    await engine.delete_session(id)


@route("GET", "sessions/{id}/turns/{turn}/request")
async def sent_request(engine: Engine, id: str, turn: str, round: api.Count = 1) -> api.SentRequests:
    """What the model saw in one round of a turn."""
    store = (await engine.conversation(id)).store
    branch = await store.branch(id, turn)
    said = [message for _, messages in branch for message in messages]
    first = len(said) - len(branch[-1][1]) if branch else 0
    replies = [index for index in range(first, len(said)) if said[index].stretch]
    round = max(round, 1)
    stretch = await store.stretch(said[replies[round - 1]].stretch) if round <= len(replies) else None
    if stretch is None:
        raise NotFound(f"The model gave no reply in round {round} of that turn, so no request is kept.")
    body = await asyncio.to_thread(engine.setup.catalog.body, stretch, in_view(said[: replies[round - 1]]))
    return api.SentRequests(len(replies), round, body.decode())
