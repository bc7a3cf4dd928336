"""Sending a message with its attachments, and following, answering and stopping its run."""

import asyncio

from msgspec.structs import replace

from ... import api, events
from ..core import Engine
from ..job import Parts
from ..routing import BodyLimit, Stream, route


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


@route("POST", "prepare")
async def prepare(engine: Engine, workspace: api.Name | None = None, model: api.Name | None = None) -> None:
    """Do what a first message would wait for, while it is typed: open the memory, and find the model."""
    setup = await engine.ready()
    root = setup.workspaces.find(workspace)
    await asyncio.gather(engine.store.facts(str(root)), setup.catalog.prepare(model, root))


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


@route("GET", "runs/{id}/events")
async def follow_run(engine: Engine, id: str, after: api.Count = 0) -> Stream:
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
