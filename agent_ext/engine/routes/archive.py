"""The routes and commands by which a user searches, queries, moves and vacuums the memory."""

import os
import re
import threading
from functools import partial
from pathlib import Path

import msgspec

from ... import api
from ...child import Overrun, in_child
from ...errors import BadRequest
from ...memory import DuckStore
from ...messages import well_formed
from ..commands import Later, command, table
from ..core import Engine
from ..finding import NOTHING, archive, described, find, pages
from ..job import Job
from ..routing import route
from ..setup import Setup

SHOWN_ROWS = 100
_FILTER = re.compile(r"(?<!\S)(by|tool|days|limit):(\S+)")


@route("GET", "memory/search")
async def search_memory(
    engine: Engine,
    q: api.Question = "",
    workspace: api.Name | None = None,
    limit: api.HitCount = 10,
    by: api.SearchBy | None = None,
    tool: api.Name = "",
    days: api.Days | None = None,
    session: api.Name | None = None,
) -> api.Found:
    """A workspace's messages that match best, or with no `q` its newest. Each hit is one whole message."""
    setup, query = engine.setup, api.MemoryQuery(q, limit, by, tool, days)
    found = await find(setup, engine.store, await engine.workspace_of(workspace, session), query)
    if setup.embedder:
        engine.upkeep.soon()
    return found


@command
async def search(job: Job, argument: str) -> Later:
    """Search this workspace's conversations: `/search WORDS [tool:NAME] [days:7] [by:recency]`"""
    fields = {"q": _FILTER.sub("", argument).strip(), **dict(_FILTER.findall(argument))}
    try:
        query = msgspec.convert(fields, api.MemoryQuery, strict=False)
    except ValueError as error:
        raise BadRequest(
            f"{error}. The filters are tool:NAME, days:N, limit:N and by:keyword, meaning or recency."
        ) from None

    async def answer() -> str:
        found = await job.find(query)
        wiki = await pages(job.conversation.store, job.conversation.session.workspace, query)
        facts = [(page.title, fact.text) for page in wiki for fact in page.facts]
        hits = await described(job.setup, found, query.q, 300)
        tables = [table(["Page", "Fact"], facts)] if facts else []
        tables += [table(["When", "From", "Text"], hits)] if hits else []
        return "\n\n".join([*(tables or [NOTHING]), found.notice]).strip()

    return answer


@route("POST", "memory/sql")
async def query_memory(engine: Engine, body: api.MemorySql) -> api.Frame:
    """One SELECT over the read-only views of a workspace's memory, or after `--all` of every workspace's."""
    workspace = await engine.workspace_of(body.workspace, body.session)
    return await _frame(engine.setup, archive(engine.store), workspace, body.sql)


async def _frame(setup: Setup, store: DuckStore, workspace: str, text: str) -> api.Frame:
    from ...memory import views

    sql, everywhere = re.subn(r"^\s*--all\b", "", well_formed(text))
    limits = setup.settings.limits
    async with store.snapshot() as snapshot:
        call = partial(views.query, snapshot, None if everywhere else workspace, sql.strip() or views.LISTING)
        try:
            return await in_child(call, limits.query_seconds, limits.query_megabytes, threading.Event())
        except Overrun as error:
            raise BadRequest(
                f"The query {error}. Ask for less, or raise its setting under `limits`."
            ) from None


@command
async def sql(job: Job, argument: str) -> Later:
    """Query this workspace's memory: `/sql [--all] SELECT …`; alone, list the views"""
    return partial(_tabulated, job, argument)


async def _tabulated(job: Job, sql: str) -> str:
    frame = await _frame(job.setup, archive(job.conversation.store), job.conversation.session.workspace, sql)
    rows = msgspec.json.decode(frame.rows, type=list[msgspec.Raw])
    cells = [
        [
            "NULL" if value is None else job.secrets.redact(str(value))[:300]
            for value in msgspec.json.decode(row)
        ]
        for row in rows[:SHOWN_ROWS]
    ]
    cut = f"\n\nThese are the first {SHOWN_ROWS} of {len(rows):,} rows." * (len(rows) > SHOWN_ROWS)
    return table([name for name, _ in frame.columns], cells) + cut


@route("POST", "memory/vacuum", "write")
async def vacuum_memory(engine: Engine) -> api.Vacuumed:
    """Apply retention, and rewrite the files so that they hold nothing of what was deleted."""
    store = archive(engine.store)
    return api.Vacuumed(await engine.upkeep.expire(store), *await store.vacuum())


@command
async def vacuum(job: Job, argument: str) -> str:
    """Free the space of deleted sessions, and leave no trace of them on the disk"""
    before, after = await archive(job.conversation.store).vacuum()
    return f"The memory took {before / 1e6:,.1f} MB, and now takes {after / 1e6:,.1f} MB."


@route("POST", "memory/reattach", "execute")
async def reattach_memory(engine: Engine, body: api.Reattachment) -> api.Reattached:
    """Give the sessions, replay cache and wiki of a directory that was moved to its new place."""
    new = engine.setup.workspaces.find(body.new)
    old = Path(os.path.realpath((engine.host.root or Path.cwd()) / body.old.replace("\0", "")))
    return api.Reattached(await _reattach(archive(engine.store), old, new))


@command
async def reattach(job: Job, argument: str) -> str:
    """After moving or renaming this directory, bring its memory along: `/reattach OLD_PATH`"""
    store, here = archive(job.conversation.store), job.workspace.root
    if not argument:
        lost = [[path] for path in await store.workspaces() if not os.path.isdir(path)]
        return table(["Workspaces that are gone"], lost) if lost else "Every workspace is where it was."
    old = Path(os.path.realpath(here / os.path.expanduser(argument.strip("\"'").replace("\0", ""))))
    return f"Sessions that now belong to this workspace: {await _reattach(store, old, here):,}."


async def _reattach(store: DuckStore, old: Path, new: Path) -> int:
    """Folders within it go along, unless they are still in their old place."""
    moves = {
        path: str(new / Path(path).relative_to(old))
        for path in await store.workspaces()
        if path == str(old) or (Path(path).is_relative_to(old) and not os.path.isdir(path))
    }
    if not moves or old == new:
        raise BadRequest(
            f"There is no memory of {old} to move. `/reattach` lists the workspaces that are gone."
        )
    return await store.reattach(moves)
