"""What `@` can point at."""

import asyncio
import os
from itertools import islice
from pathlib import Path

from ... import api
from ...errors import AgentError
from ...workspace import Workspace
from ..core import Engine
from ..routing import route
from . import notebooks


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
