"""Enables the agent in a Jupyter server. The engine is imported when it is first needed."""

from __future__ import annotations

import asyncio
import gc
import os
import re
from importlib import import_module
from typing import TYPE_CHECKING, Any

from jupyter_server.extension.application import ExtensionApp
from traitlets import Dict

from ..errors import ConfigError
from . import page
from .mcp import Endpoint, McpHandler, McpSocket
from .rest import RestHandler
from .tabs import BrowserTabs, TabSocket

if TYPE_CHECKING:
    from ..engine.core import Engine
    from .activity import Activity


class AgentExtension(ExtensionApp):
    name = "agent_ext"

    overrides: Dict[str, Any] = Dict(help="Settings as in agent.yaml, which these win over.").tag(config=True)

    _engine: asyncio.Future[Engine] | None = None
    _activity: Activity | None = None

    def initialize_settings(self) -> None:
        assert self.serverapp
        # Kernels inherit these, and find the server by them.
        os.environ["AGENT_EXT_SERVER"] = self.serverapp.info_file
        os.environ["AGENT_EXT_SERVER_CERTIFICATE"] = self.serverapp.certfile and os.path.abspath(
            self.serverapp.certfile
        )
        self._load_magics_in(self.serverapp.kernel_manager)
        self._tabs = BrowserTabs(self.serverapp, self.overrides)
        self._mcp = Endpoint(self.engine)

    def initialize_handlers(self) -> None:
        handlers: list[tuple[str, Any, dict[str, Any]]] = [("api/v1/.*", RestHandler, {"extension": self})]
        handlers += [*page.HANDLERS, (r"tabs/([\w-]{1,64})", TabSocket, {"tabs": self._tabs})]
        mcp = {"endpoint": self._mcp}
        handlers += [("mcp/?", McpHandler, mcp), ("mcp/lines", McpSocket, mcp)]
        self.handlers += [(f"/agent/{pattern}", handler, kwargs) for pattern, handler, kwargs in handlers]

    async def _start_jupyter_server_extension(self, serverapp: Any) -> None:
        # Our first imports set off a full collection, which would hold the event loop for 60 ms or more
        # while it walked everything that the server loaded at its start.
        gc.freeze()

    def _load_magics_in(self, kernels: Any) -> None:
        """Where the kernel's environment lacks the package, IPython logs that and starts as usual."""
        prepare = kernels.pre_start_kernel

        def pre_start_kernel(name: str | None, launch: dict[str, Any]) -> Any:
            prepared = prepare(name, launch)
            spec = prepared[0].kernel_spec
            if (
                spec
                and any(re.fullmatch(r"ipykernel(_launcher)?", word) for word in spec.argv)
                and self._magics()
            ):
                launch["extra_arguments"] = [
                    *launch.get("extra_arguments", []),
                    "--ext=agent_ext.kernel.magics",
                ]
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
        if self._engine and self._engine.done() and not self._engine.exception():
            await self._engine.result().close()
