"""This kernel's link to an engine: its server's if that knows it, else one in this process."""

import functools
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

from ..api import NewSession
from ..client import Client
from ..client.attendant import interrupt_main_thread
from ..client.cell import current_shell
from ..client.remote import RemoteClient, ShutOut, Unreachable
from ..errors import NotFound

T = TypeVar("T")
NO_TOKEN = (
    "This kernel has no token for its Jupyter server, so the agent runs in the kernel, apart from "
    "the panel and from open notebooks. To join them, start the server with JUPYTER_TOKEN set."
)


@dataclass
class Link:
    client: Client
    kernel_id: str | None
    server: tuple[str, str] | None = None
    """The server's base URL and its engine's instance."""
    directory: str = os.getcwd()
    """Where the kernel was when the magics were loaded."""
    sessions: dict[str, str] = field(default_factory=dict)

    def session_id(self, name: str = "") -> str:
        """The kernel's own conversation, or the workspace's one of that name."""
        if name not in self.sessions:
            new = NewSession(self.directory, kernel_id=self.kernel_id, name=name)
            self.sessions[name] = self.client.call("POST", "sessions", new)["id"]
        return self.sessions[name]

    def in_session(self, name: str, work: Callable[[str], T]) -> T:
        """Begins the session anew if it was deleted in the panel."""
        try:
            return work(self.session_id(name))
        except NotFound:
            self.sessions.pop(name, None)
            return work(self.session_id(name))


@functools.cache
def current() -> Link:
    application = getattr(getattr(current_shell(), "kernel", None), "parent", None)
    file = getattr(application, "abs_connection_file", None)
    kernel_id = Path(file).stem.removeprefix("kernel-") if file else None
    # papermill in a Lab terminal inherits the variable, but the server doesn't know its kernel.
    if kernel_id and (info_file := os.environ.get("AGENT_EXT_SERVER")):
        try:
            remote = RemoteClient(info_file)
            instance = remote.call("GET", f"health?kernel_id={quote(kernel_id)}")["instance"]
            return Link(remote, kernel_id, (remote.base_url, instance))
        except ShutOut:
            # A headless run has no panel to miss, and its outputs may be compared.
            if not remote.token and current_shell().kernel._allow_stdin:
                print(NO_TOKEN, file=sys.stderr)
        except (OSError, Unreachable, NotFound):
            pass
    from ..client.local import shared
    from ..engine.kernels import OwnKernel

    client = shared()
    if file:
        client.engine.host.own_kernel = OwnKernel(file, interrupt_main_thread)
    return Link(client, kernel_id)
