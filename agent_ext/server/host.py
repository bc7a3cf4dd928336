"""The server's notebooks and kernels, as the engine sees them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jupyter_server.serverapp import ServerApp

from ..engine.host import Host, Place
from ..engine.kernels import ClientKernel
from ..errors import BadRequest, NotFound
from .admission import OWN_TOKEN
from .tabs import BrowserTabs


class ServerHost(Host):
    root: Path

    def __init__(self, server: ServerApp, overrides: Mapping[str, Any], tabs: BrowserTabs) -> None:
        self.tabs = tabs
        tabs.on_rename = self.notebooks.renamed
        self._server = server
        self.overrides = overrides
        self.secrets = (server.identity_provider.token or server.web_app.settings.get(OWN_TOKEN, ""),)
        self.root = Path(server.root_dir).resolve()

    def _notebook(self, path: str | Path) -> Path:
        """As in Jupyter itself, a link under the root may lead anywhere, but the path as written may not."""
        if isinstance(path, Path):
            return path
        if ".." in Path(path).parts or "\0" in path:
            raise BadRequest(f"The notebook {path} is outside the server's root.")
        file = self.root / path.lstrip("/")
        return file.parent.resolve() / file.name

    async def locate(self, notebook: str | Path | None, kernel_id: str | None) -> Place:
        """Either finds the other, by the server's sessions as they stand now."""
        kernels = self._server.kernel_manager
        if kernel_id and kernel_id not in kernels:
            raise NotFound(f"This server has no kernel {kernel_id}.")
        path = self._notebook(notebook) if notebook else None
        if path or kernel_id:
            for session in await self._server.session_manager.list_sessions():
                served = self._notebook(session["path"]) if session["type"] == "notebook" else None
                if session["kernel"]["id"] == kernel_id or (served and served == path and not kernel_id):
                    path, kernel_id = path or served, session["kernel"]["id"]
                    break
        return Place(path, ClientKernel(kernels.get_kernel(kernel_id)) if kernel_id else None)
