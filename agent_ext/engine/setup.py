"""Everything that follows from the settings. A change to them makes a new one."""

import difflib
import functools
import os
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from jupyter_core.paths import jupyter_config_path, jupyter_runtime_dir

from .. import config_files, plugins
from ..api import Grant
from ..errors import BadRequest, ConfigError
from ..guidance.ledger import Ledger
from ..harness.audit import AuditLog
from ..harness.hooks import HookFile
from ..harness.policy import SCOPES, Scope
from ..list_file import ListFile
from ..mcp_client.names import PREFIX
from ..mcp_client.servers import Server, Servers
from ..providers.catalog import Catalog
from ..providers.embeddings import embedder
from ..records import Session
from ..tooling import Tool
from ..workspace import Workspace
from .host import Host
from .uploads import Uploads
from .workspaces import Workspaces


def is_picked(name: str, patterns: Sequence[str] | None) -> bool:
    return patterns is None or any(fnmatchcase(name, pattern) for pattern in patterns)


class Setup:
    def __init__(self, host: Host, mcp: Servers) -> None:
        self.mcp = mcp
        """These outlive it."""
        self.settings = config_files.load(host.overrides)
        self.locks = self.settings.locks
        self.secrets = config_files.secrets_of(self.settings, *host.secrets)
        self.catalog = Catalog(self.settings, lambda: plugins.active().providers)
        self.embedder = embedder(self.settings)
        own: list[str | Path] = [
            self.settings.data_dir,
            *self.settings.files,
            config_files.guidance_folder(),
            *jupyter_config_path(),
            jupyter_runtime_dir(),
            *self.settings.hooks,
        ]
        self.workspaces = Workspaces(self.settings, host)
        self.consolidated: set[str] = set()
        """The wiki facts that a model has been over, and that give no cause to ask it again."""
        self.uploads = Uploads(self.settings, self.secrets)
        self.grants = ListFile(Path(self.settings.data_dir, "grants.json"), Grant)
        self.history = Path(self.settings.data_dir, "history")
        """What was typed in a terminal, in a file for each session."""
        self.ledger = Ledger(self.settings.data_dir)
        self.audit = AuditLog(Path(self.settings.data_dir, "audit"))
        self.hooks = [HookFile(path) for path in self.settings.hooks]
        protected = tuple(Path(os.path.realpath(path)) for path in own)
        self._workspace_at = functools.lru_cache(32)(lambda root: Workspace.at(Path(root), protected))

    @property
    def tools(self) -> dict[str, Tool]:
        tools, enabled = plugins.active().tools, self.settings.tools.enabled
        return tools if enabled is None else {name: tool for name, tool in tools.items() if name in enabled}

    async def close(self) -> None:
        await self.catalog.close()
        if self.embedder:
            await self.embedder.close()

    def workspace(self, root: str) -> Workspace:
        if not os.path.isdir(root):
            if Path(root) != self.workspaces.outputs(Path(root).name):
                raise BadRequest(f"The workspace {root} no longer exists. Restore it, or pick another.")
            os.makedirs(root, 0o700, exist_ok=True)
        return self._workspace_at(root)

    def scope(self, name: str | None) -> Scope:
        if name and name not in SCOPES:
            raise BadRequest(f"There is no scope `{name}`; the scopes are {', '.join(SCOPES)}.")
        self.locks.require_scope(name or self.settings.scope)
        return SCOPES[name or self.settings.scope]

    def outlawed(self, session: Session) -> dict[str, Any]:
        """Changes to what a session picked before a lock came, so that it can go on."""
        changes: dict[str, Any] = {}
        if session.model and not self.locks.allows_model(session.model):
            changes["model"] = None
        if session.scope and not self.locks.allows_scope(session.scope):
            changes["scope"] = None
        if session.tools and "tools.enabled" in self.locks.keys:
            kept = tuple(name for name in session.tools if name in self.tools or name.startswith(PREFIX))
            changes |= {"tools": kept} if kept != session.tools else {}
        return changes

    def imported(self, servers: Iterable[Server]) -> dict[str, Tool]:
        enabled = self.settings.tools.enabled
        return {name: tool for s in servers for name, tool in s.tools.items() if is_picked(name, enabled)}

    def offer(
        self, scope: Scope, names: Sequence[str] | None, own: Sequence[Tool] = (), reading: bool = False
    ) -> dict[str, Tool]:
        """The tools for a run: those named, or else the default ones, as far as the scope has them."""
        if names is None:
            names = [name for name, tool in self.tools.items() if scope.starts_with(tool)]
        # Imported tools come and go with their servers, so a run adds those itself.
        names = [name for name in names if not name.startswith(PREFIX)]
        for name in names:
            if name not in self.tools:
                if name in plugins.active().tools:
                    self.locks.require_open("tools.enabled", f"The tool `{name}` is off.")
                    raise ConfigError(f"The tool `{name}` is switched off by the setting `tools.enabled`.")
                near = ", ".join(difflib.get_close_matches(name, self.tools, n=40, cutoff=0))
                raise BadRequest(f"There is no tool `{name}`; the tools are {near}.")
        tools = [*(self.tools[name] for name in names), *own]
        return {t.name: t for t in tools if scope.offers(t) and (not reading or SCOPES["research"].offers(t))}
