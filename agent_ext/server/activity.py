"""Shows runs in progress to those who end idle things: the Hub's culler, and Jupyter's own two."""

from datetime import UTC, datetime
from typing import Any

from jupyter_server.serverapp import ServerApp
from tornado.ioloop import PeriodicCallback

from ..engine.core import Engine
from ..engine.kernels import ClientKernel

TICK_SECONDS = 10
PATIENCE_SECONDS = 3600
"""A question that nobody answers must not keep a server up for ever."""


class Activity:
    def __init__(self, server: ServerApp, engine: Engine) -> None:
        self._server, self.engine = server, engine
        self.ticks = PeriodicCallback(self._tick, TICK_SECONDS * 1000)
        server.io_loop.add_callback(self.ticks.start)
        kernels: Any = server.kernel_manager
        if cull := getattr(kernels, "cull_kernel_if_idle", None):

            def cull_kernel_if_idle(kernel_id: str) -> Any:
                self.renew()
                return cull(kernel_id)

            kernels.cull_kernel_if_idle = cull_kernel_if_idle

    def _tick(self) -> None:
        self.renew()

    def renew(self) -> list[str]:
        """Mark the server, and the kernels that runs use, as active now. Returns those runs' ids."""
        runs = [run for run in self.engine.runs if not run.end and run.unanswered_for < PATIENCE_SECONDS]
        now = datetime.now(UTC)
        for run in runs:
            self._server.web_app.settings["agent_last_activity"] = now
            for kernel in run.kernels:
                if isinstance(kernel, ClientKernel):
                    kernel.mark_active(now)
        return [run.id for run in runs]
