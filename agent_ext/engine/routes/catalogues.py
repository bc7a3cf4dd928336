"""What there is: health, providers, tools and usage."""

import asyncio
import os

from ... import __version__, api, events
from ...harness.policy import SCOPES
from ...messages import Json, Usage
from ..commands import available, templates_of
from ..core import Engine
from ..routing import route
from ..runs import Run
from . import governance
from .openapi import document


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
