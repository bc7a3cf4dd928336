"""The engine's one interface. Each docstring describes its route in the OpenAPI document."""

import asyncio
import os
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta
from msgspec.structs import asdict, replace

from .. import __version__, api, events
from ..errors import AgentError, Conflict, NotFound
from ..harness.policy import SCOPES
from ..messages import Json, Usage
from ..records import Session, Turn
from ..workspace import Workspace
from . import archive, assist, branches, governance, mcp_servers, notebooks, pipeline, skills, transfer, wiki  # noqa: F401
from .commands import available, templates_of
from .conversation import in_view
from .core import Engine
from .history import path as turns_to
from .job import Parts
from .openapi import document
from .routing import BodyLimit, Stream, find, route
from .runs import Run

__all__ = ["Stream", "find"]

Count = Annotated[int, Meta(ge=0, le=1_000_000_000)]
UNFINISHED = "This turn has not finished: its process was stopped, or another process is still at it."


@route("GET", "openapi.json", "read")
async def describe(engine: Engine) -> Json:
    """This document."""
    return await asyncio.to_thread(document)


@route("GET", "health", "read")
async def health(engine: Engine, kernel_id: api.Name | None = None) -> api.Health:
    """Whether the extension is up, and its version; with `kernel_id`, whether it knows that kernel."""
    await engine.host.locate(None, kernel_id)
    return api.Health("ok", __version__, engine.instance)


@route("GET", "providers")
async def providers(engine: Engine) -> api.Providers:
    """The model services and their models. Keys are never returned."""
    return await engine.setup.catalog.view()


@route("POST", "providers")
async def set_up_provider(engine: Engine, body: api.ProviderSetup) -> api.Providers:
    """Test a provider's key, and store it for this user if it works."""
    await engine.setup.catalog.set_up(body)
    return await providers(engine)


@route("POST", "providers/ollama/pull")
async def pull_model(engine: Engine, body: api.Pull) -> api.Started:
    """Pull a model into Ollama, as a run that reports `tool_progress`."""
    catalog, run = engine.setup.catalog, Run("")

    async def pull() -> events.AgentEnd:
        await catalog.pull(body.model, lambda text, share: run.emit(events.ToolProgress("", text, share)))
        return events.AgentEnd("done", body.model, Usage())

    run.begin(pull)
    return api.Started((await engine.track(run)).id)


@route("GET", "tools")
async def catalogue(
    engine: Engine,
    session: api.Name | None = None,
    workspace: api.Name | None = None,
    notebook: api.Name | None = None,
    kernel_id: api.Name | None = None,
) -> api.Catalogue:
    """The tools, scopes and slash commands. Say where, as for `workplace`, to get its templates too."""
    setup = await engine.ready()
    root = (await governance.workplace(engine, session, workspace, notebook, kernel_id)).path
    prompts = await templates_of(setup, setup.workspace(root) if os.path.isdir(root) else None)
    imported = setup.imported(setup.mcp.started())

    def view(name: str) -> api.ScopeView:
        offered = setup.offer(SCOPES[name], None, [*imported.values()])
        return api.ScopeView(name, SCOPES[name].description, [*offered], not setup.locks.allows_scope(name))

    return api.Catalogue(
        [api.Item(name, tool.spec.description) for name, tool in (setup.tools | imported).items()],
        [view(name) for name in SCOPES],
        setup.settings.scope,
        [api.Item(name, function.__doc__ or "") for name, function in available().items()]
        + [api.Item(name, template.description) for name, template in prompts.items()],
        setup.settings.privacy,
        {key: setup.locks.reason(key) for key in setup.locks.keys},
    )


@route("GET", "usage")
async def usage(engine: Engine, session: api.Name | None = None) -> api.UsageReport:
    """Tokens, time and cost by day and model, for one session or all."""
    rows = await engine.store.spending(session)
    return api.UsageReport(sum((row.usage for row in rows), Usage()), rows)


@route("GET", "sessions")
async def list_sessions(
    engine: Engine, q: api.Name = "", workspace: api.Name | None = None, limit: Count = 200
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


@route("POST", "sessions/{id}/chat")
async def chat(engine: Engine, id: str, body: api.Prompt, stream: bool = False) -> api.Result | Stream:
    """Send a message, and get the result, or the events with `stream=true`.

    Without the stream nobody can be asked, so what needs approval is declined unless `approve` is true.
    """
    if not stream:
        body = replace(body, caller=None)
    run = await engine.start(id, body, Parts(attended=stream))
    return Stream(run, owned=body.caller is not None) if stream else await run.result()


@route("POST", "sessions/{id}/runs")
async def start_run(engine: Engine, id: str, body: api.Prompt) -> api.Started:
    """Send a message, and return at once. A message sent mid-run steers that run."""
    return api.Started((await engine.start(id, body)).id)


@route("GET", "uploads")
async def upload_limit(engine: Engine) -> api.UploadLimit:
    """How large an upload may be."""
    return api.UploadLimit(engine.setup.settings.limits.attachment_bytes)


def _attachment_limit(engine: Engine) -> BodyLimit:
    return BodyLimit(engine.setup.settings.limits.attachment_bytes, "limits.attachment_bytes")


@route("POST", "uploads", limit=_attachment_limit)
async def upload(engine: Engine, name: api.Name, body: bytes) -> api.Upload:
    """Read a file, sent as the raw body, and get its id for a message's `attachments`."""
    return await engine.setup.uploads.add(name, body)


@route("GET", "sessions/{id}/turns/{turn}/request")
async def sent_request(engine: Engine, id: str, turn: str, round: Count = 1) -> api.SentRequests:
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


@route("GET", "runs/{id}/events")
async def follow_run(engine: Engine, id: str, after: Count = 0) -> Stream:
    """A run's events, from the one past `after` or the `Last-Event-ID` header."""
    return Stream(engine.run(id), after)


@route("POST", "runs/{id}/cancel")
async def cancel_run(engine: Engine, id: str) -> api.Result:
    """Stop a run: its provider's stream, its tool and its code in the kernel."""
    run = engine.run(id)
    run.cancel()
    return await run.result()


@route("POST", "requests/{id}")
async def answer_request(engine: Engine, id: str, body: events.Answer) -> None:
    """Answer a `request` event. Only the first answer counts."""
    engine.answer(id, body)


@route("GET", "mentions")
async def list_mentions(
    engine: Engine,
    q: api.Name = "",
    notebook: api.Name | None = None,
    kernel_id: api.Name | None = None,
    session: api.Name | None = None,
) -> api.Mentions:
    """What `@` can point at: variables, cells and files whose names hold `q`."""
    place = await engine.host.locate(notebook, kernel_id)
    conversation = await engine.conversation(session) if session else None
    root = place.notebook.parent if place.notebook else engine.setup.workspaces.find(None)
    if conversation and not (place.notebook and conversation.session.follows_notebook):
        root = Path(conversation.session.workspace)
    kernel = place.kernel or (conversation.scratch if conversation else None)
    variables = (await kernel.variables() if kernel else None) or {}
    names = [name for name in variables if q.lower() in name.lower()][:20]
    found = [api.Mention(name, variables[name][:120], "variable") for name in names]
    cells = await notebooks.mentions(engine, place.notebook, q)
    files = await asyncio.to_thread(_files, engine.setup.workspace(str(root)), q)
    return api.Mentions(found + cells + files)


def _files(workspace: Workspace, query: str) -> list[api.Mention]:
    folder, slash, part = query.rpartition("/")
    try:
        directory = workspace.resolve(folder or ".")
        with os.scandir(directory) as entries:
            visible = (e for e in entries if not e.name.startswith(".") and part.lower() in e.name.lower())
            found = sorted((entry.name, entry.is_dir()) for entry in islice(visible, 500))
    except (AgentError, OSError):
        return []
    return [
        api.Mention(f"{folder}{slash}{name}{'/' * is_dir}", "folder" if is_dir else "", "file")
        for name, is_dir in found[:20]
        if name.isprintable() and not workspace.hides(directory) and not workspace.protects(directory / name)
    ]
