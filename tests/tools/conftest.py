from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

import pytest

from agent_ext.config import Settings
from agent_ext.errors import ToolError
from agent_ext.events import Answer
from agent_ext.secrets import Secrets
from agent_ext.tooling import Context
from agent_ext.workspace import Workspace


@dataclass
class Run:
    """Surroundings with no kernel, and nobody to ask."""

    workspace: Workspace
    settings: Settings = field(default_factory=Settings)
    secrets: Secrets = field(default_factory=Secrets)
    state: dict[str, Any] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)
    overflow: dict[int, str] = field(default_factory=dict)
    cleanups: AsyncExitStack = field(default_factory=AsyncExitStack)
    language: str = "python"

    async def kernel(self):
        raise ToolError("There is no kernel.")

    async def ask(self, request):
        return Answer(decision="deny")


@pytest.fixture
def root(tmp_path):
    """The workspace. `private` in it is protected, and its parent is out of bounds."""
    root = tmp_path.resolve() / "workspace"
    root.mkdir()
    return root


@pytest.fixture
def key():
    """A secret that the run knows of."""
    return "Zq7-known-Wv93-secret-Xk41"


@pytest.fixture
def progress():
    return []


@pytest.fixture
def context(root, key, progress):
    run = Run(Workspace(root, (root / "private",)), secrets=Secrets([key]))
    return Context(run, "call", progress.append)


@pytest.fixture
def describe(context):
    return lambda tool, **arguments: tool.action(context, tool.parse(arguments))


@pytest.fixture
def call(context, describe):
    """Call a tool as the gate does once it is approved."""

    async def call(tool, **arguments):
        await describe(tool, **arguments)
        return await tool.run(context, tool.parse(arguments))

    return call
