"""The routes and the command by which the user reviews and undoes what the agent changed."""

import asyncio
from contextlib import suppress
from pathlib import Path

from ... import api
from ...errors import AgentError, BadRequest
from ...notebooks import reviews
from ...notebooks.document import Document
from .. import undo as undoing
from ..commands import command, require_idle
from ..core import Engine
from ..job import Job
from ..routing import route


async def _document(engine: Engine, notebook: str) -> Document:
    path = (await engine.host.locate(notebook, None)).notebook
    if path is None:
        raise BadRequest("`notebook` is empty. Give a path under the server's root.")
    return engine.host.notebooks.open(path)


async def mentions(engine: Engine, notebook: Path | None, query: str) -> list[api.Mention]:
    """The cells whose `cell:ID` or source holds the query."""
    with suppress(AgentError, TimeoutError):
        if notebook:
            read = await asyncio.wait_for(engine.host.notebooks.open(notebook).read(), 1)
            names, redact = read.names, engine.setup.secrets.redact
            found = [c for c in read.cells if query.lower() in f"cell:{names[c.id]}\n{c.source}".lower()]
            return [
                api.Mention(f"cell:{names[c.id]}", redact(c.source).strip().partition("\n")[0][:120], "cell")
                for c in found[: 20 if query else 5]
            ]
    return []


@route("GET", "reviews")
async def list_reviews(engine: Engine, notebook: api.Name) -> reviews.Reviews:
    """The agent's changes to a notebook's cells that nobody has kept or reverted yet."""
    document = await _document(engine, notebook)
    return await reviews.listed(document, engine.store, engine.setup.settings.data_dir)


@route("POST", "reviews", "execute")
async def review(engine: Engine, body: reviews.Verdict) -> None:
    """Keep or revert the changes to some cells."""
    if body.decision == "revert":
        engine.setup.locks.require_writing("Reverting cells")
    document, data_dir = await _document(engine, body.notebook), engine.setup.settings.data_dir
    await reviews.decide(document, engine.store, data_dir, body.cells, revert=body.decision == "revert")


@command
async def undo(job: Job, argument: str) -> str:
    """Take back the last turn's changes to cells and files; again for the turn before"""
    if argument:
        raise BadRequest("`/undo` takes nothing after it. Send it again for each earlier turn.")
    job.setup.locks.require_writing("`/undo`")
    require_idle(job)
    return await undoing.undo(
        job.conversation, job.host.notebooks, job.settings.data_dir, job.run.id, job.private
    )
