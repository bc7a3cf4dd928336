"""The routes and commands for workspaces, grants, the audit, privacy mode and plans."""

import time
from pathlib import Path
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from ... import api
from ...errors import BadRequest, NotFound
from ...harness.policy import SCOPES
from ..commands import command, require_idle, table
from ..core import Engine
from ..job import Job
from ..routing import route


@route("GET", "workspaces")
async def list_workspaces(engine: Engine) -> api.NamedWorkspaces:
    """The named workspaces."""
    return api.NamedWorkspaces(engine.setup.workspaces.named.read(), engine.setup.settings.outside_workspaces)


@route("POST", "workspaces")
async def add_workspace(engine: Engine, body: api.NamedWorkspace) -> api.NamedWorkspace:
    """Name a directory, which may lie outside the server's root, or change its tools."""
    (await engine.ready()).offer(SCOPES["coding"], body.tools)
    return await engine.setup.workspaces.add(body)


@route("DELETE", "workspaces/{name}")
async def remove_workspace(engine: Engine, name: str) -> None:
    """Forget a workspace's name and tools. Its files and sessions stay."""
    await engine.setup.workspaces.remove(name)


@route("GET", "workplace")
async def workplace(
    engine: Engine,
    session: api.Name | None = None,
    workspace: api.Name | None = None,
    notebook: api.Name | None = None,
    kernel_id: api.Name | None = None,
) -> api.Workplace:
    """Where a message from that notebook is worked on: in `session`, or in a new one in `workspace`."""
    workspaces, place = engine.setup.workspaces, await engine.host.locate(notebook, kernel_id)
    if session:
        conversation = await engine.conversation(session)
        directory: Path | None = Path(conversation.session.workspace)
        follows, settled = conversation.session.follows_notebook, bool(conversation.active)
    else:
        directory = workspaces.find(workspace) if workspace else None
        follows, settled = not workspace, False
    if place.notebook and follows and not settled:
        directory = place.notebook.parent
    if directory is None:
        return api.Workplace("outputs", "", "", None)
    names = [named.name for named in workspaces.named.read() if named.path == str(directory)]
    tools = workspaces.allowed_tools(directory)
    return api.Workplace(
        "outputs" if directory == workspaces.outputs(session or "") else "notebook" if follows else "picked",
        str(directory),
        names[-1] if names else directory.name or str(directory),
        None if tools is None else sorted(tools),
    )


@route("GET", "files/{name}")
async def download(engine: Engine, name: str) -> Path:
    """A file from a session's outputs folder."""
    return engine.setup.workspaces.download(name)


@route("GET", "grants")
async def list_grants(engine: Engine) -> api.Grants:
    """The approvals that were given for good."""
    return api.Grants(engine.setup.grants.read())


@route("POST", "grants/revoke", "write")
async def revoke_grant(engine: Engine, body: api.Grant) -> None:
    """Take one back. It holds at once, also for a run in progress."""
    if body not in engine.setup.grants.read():
        raise NotFound("There is no such grant.")
    await engine.setup.grants.change(lambda known: [grant for grant in known if grant != body])


@route("GET", "audit")
async def read_audit(
    engine: Engine, session: api.Name | None = None, limit: Annotated[int, Meta(ge=1, le=10_000)] = 100
) -> api.Audit:
    """The latest calls, with their targets, decisions and outcomes."""
    return api.Audit(await engine.setup.audit.latest(session, limit))


@command
async def go(job: Job, argument: str) -> api.Prompt:
    """Carry out the plan, in the `coding` scope"""
    job.setup.locks.require_scope("coding")
    require_idle(job)
    session = job.conversation.session
    if session.head is None:
        raise BadRequest("There is no plan yet. Type `/scope plan`, and say what you want.")
    await job.conversation.change(scope="coding")
    planning = [name for name in ("todo", "ask_user") if name in job.setup.tools]
    usual = *job.setup.offer(SCOPES["coding"], None), *planning, "mcp__*"
    tools = job.prompt.tools or session.tools or usual
    return replace(job.prompt, message=f"Carry out the plan. {argument}".strip(), scope="coding", tools=tools)


@command
async def privacy(job: Job, argument: str) -> str:
    """Keep data from the model, which gets only code, names, types and shapes: `/privacy on` or `off`"""
    if argument.lower() not in ("", "on", "off"):
        raise BadRequest("Type `/privacy on` or `/privacy off`.")
    if argument.lower() == "off":
        job.setup.locks.require_open("privacy", "Privacy mode stays on.")
    if job.settings.privacy:
        return "Privacy mode is on for every session, by the setting `privacy`."
    if argument:
        require_idle(job)
        await job.conversation.change(private=argument.lower() == "on")
    return f"Privacy mode is {'on' if job.conversation.session.private else 'off'}."


@command
async def grants(job: Job, argument: str) -> str:
    """List this workspace's lasting approvals, or take them back: `/grants revoke 2` or `all`"""
    here = [grant for grant in job.setup.grants.read() if grant.workspace == str(job.workspace.root)]
    if argument:
        choices = {f"revoke {n}": [grant] for n, grant in enumerate(here, 1)} | {"revoke all": here}
        gone = choices.get(" ".join(argument.lower().split()))
        if gone is None:
            raise BadRequest("Type `/grants revoke` with a number that `/grants` shows, or with `all`.")
        await job.setup.grants.change(lambda known: [grant for grant in known if grant not in gone])
        here = [grant for grant in here if grant not in gone]
        if argument.lower().endswith("all"):
            job.conversation.grants.clear()
    if not here:
        return "This workspace has no lasting approvals."
    rows = [(str(n), g.tool, g.effects, g.target or "any call") for n, g in enumerate(here, 1)]
    return table(("No.", "Tool", "Effects", "Target"), rows)


@command
async def audit(job: Job, argument: str) -> str:
    """Show this session's latest calls, and who allowed them; `/audit all` for every session"""
    entries = await job.setup.audit.latest(None if argument.lower() == "all" else job.run.session_id, 50)
    if not entries:
        return "No tool has been called."
    return table(("When", "Who", "Tool", "Target", "Decision", "Outcome"), map(_row, entries))


def _row(entry: api.AuditEntry) -> tuple[str, ...]:
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(entry.time))
    return when, entry.user, entry.tool, entry.target, entry.decision, entry.outcome
