"""Enables the agent in a Jupyter server. The engine is imported when it is first needed."""

from __future__ import annotations

import asyncio
import gc
import os
import re
import secrets
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from jupyter_server.auth import PasswordIdentityProvider
from jupyter_server.extension.application import ExtensionApp
from traitlets import Dict

from ..errors import ConfigError
from . import page
from .admission import OWN_TOKEN
from .mcp import Endpoint, McpHandler, McpSocket
from .rest import RestHandler
from .tabs import BrowserTabs, TabSocket

if TYPE_CHECKING:
    from ..engine.core import Engine
    from .activity import Activity

MAGICS = "--ext=agent_ext.kernel.magics"


class AgentExtension(ExtensionApp):
    name = "agent_ext"

    overrides: Dict[str, Any] = Dict(help="Settings as in agent.yaml, which these win over.").tag(config=True)

    _engine: asyncio.Future[Engine] | None = None
    _activity: Activity | None = None
    _modules = 0

    def initialize_settings(self) -> None:
        assert self.serverapp
        # Kernels inherit these, and find the server by them.
        os.environ["AGENT_EXT_SERVER"] = self.serverapp.info_file
        certificate = self.serverapp.certfile
        os.environ["AGENT_EXT_SERVER_CERTIFICATE"] = certificate and os.path.abspath(certificate)
        self._load_magics_in(self.serverapp.kernel_manager)
        self._admit_kernels_of(self.serverapp)
        self._tabs = BrowserTabs(self.serverapp, self.overrides)
        self._mcp = Endpoint(self.engine)

    def initialize_handlers(self) -> None:
        handlers: list[tuple[str, Any, dict[str, Any]]] = [
            *page.HANDLERS,
            ("api/v1/.*", RestHandler, {"engine": self.engine}),
            (r"tabs/([\w-]{1,64})", TabSocket, {"tabs": self._tabs}),
            ("mcp/?", McpHandler, {"endpoint": self._mcp}),
            ("mcp/lines", McpSocket, {"endpoint": self._mcp}),
        ]
        self.handlers += [(f"/agent/{pattern}", handler, kwargs) for pattern, handler, kwargs in handlers]

    async def _start_jupyter_server_extension(self, serverapp: Any) -> None:
        gc.freeze()
        gc.callbacks.append(self._set_imports_aside)

    def _set_imports_aside(self, phase: str, collection: dict[str, int]) -> None:
        """A full collection holds the event loop while it walks every object, and most belong to modules.

        So after imports its survivors are left out of the next, unless a run's would be kept for good.
        """
        imported = phase == "stop" and collection["generation"] == 2 and len(sys.modules) > self._modules + 20
        if imported and not (self._activity and self._activity.engine.busy):
            self._modules = len(sys.modules)
            gc.freeze()

    def _admit_kernels_of(self, server: Any) -> None:
        """Only the user can read the info file, where a server that has a token keeps that too."""
        login, describe = server.identity_provider, server.server_info
        if type(login) is PasswordIdentityProvider and login.hashed_password and not login.token:
            token = self.settings[OWN_TOKEN] = secrets.token_hex(24)
            server.server_info = lambda: describe() | {OWN_TOKEN: token}

    def _load_magics_in(self, kernels: Any) -> None:
        """Where the kernel's environment lacks the package, IPython logs that and starts as usual."""
        prepare = kernels.pre_start_kernel

        def pre_start_kernel(name: str | None, launch: dict[str, Any]) -> Any:
            prepared = prepare(name, launch)
            spec = prepared[0].kernel_spec
            python = spec and any(re.fullmatch(r"ipykernel(_launcher)?", word) for word in spec.argv)
            if python and self._magics():
                launch["extra_arguments"] = [*launch.get("extra_arguments", []), MAGICS]
            return prepared

        kernels.pre_start_kernel = pre_start_kernel

    def _magics(self) -> bool:
        from ..config_files import load

        try:
            return load(self.overrides).load_magics
        except ConfigError:
            # The first `%agent` reports the mistake.
            return True

    async def engine(self) -> Engine:
        if self._engine is None:
            self._engine = asyncio.ensure_future(asyncio.to_thread(self._new_engine))
        return await asyncio.shield(self._engine)

    def _new_engine(self) -> Engine:
        from ..engine import observing
        from ..engine.core import Engine
        from ..plugins import shipped
        from . import metrics
        from .activity import Activity
        from .host import ServerHost

        assert self.serverapp
        import_module("agent_ext.engine.routes")
        for tool in shipped().tools.values():
            tool.warm()
        engine = Engine(ServerHost(self.serverapp, self.overrides, self._tabs))
        observing.SINKS.append(metrics.count)
        observing.log.parent = self.serverapp.log
        self._activity = Activity(self.serverapp, engine)
        return engine

    def current_activity(self) -> list[str]:
        return self._activity.renew() if self._activity else []

    async def stop_extension(self) -> None:
        self._tabs.close()
        self._mcp.close()
        if self._activity:
            self._activity.ticks.stop()
            await self._activity.engine.close()
