"""Where a session works: a named workspace, any other directory, or an outputs folder of its own."""

import os
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ..api import NamedWorkspace
from ..config import Settings
from ..errors import BadRequest, Conflict, NotFound
from ..list_file import ListFile
from .host import Host

MAX_OUTPUTS = 200


class Workspaces:
    def __init__(self, settings: Settings, host: Host) -> None:
        self._settings, self._host = settings, host
        self._data = Path(os.path.realpath(settings.data_dir))
        self.named = ListFile(self._data / "workspaces.json", NamedWorkspace)

    def _directory(self, path: str) -> Path:
        with suppress(OSError, RuntimeError, ValueError):
            directory = ((self._host.root or Path.cwd()) / Path(path).expanduser()).resolve()
            if directory.is_dir():
                return directory
        raise BadRequest(f"The workspace {path} is not a directory.")

    def _inside(self, directory: Path) -> bool:
        return self._host.root is None or directory.is_relative_to(self._host.root)

    def _around(self, directory: Path) -> list[NamedWorkspace]:
        return [workspace for workspace in self.named.read() if directory.is_relative_to(workspace.path)]

    def find(self, name: str | None) -> Path:
        """The workspace of that name, or else the directory at that path."""
        path = next((workspace.path for workspace in self.named.read() if workspace.name == name), name)
        directory = self._directory(path or ".")
        if not (self._inside(directory) or self._around(directory)):
            raise BadRequest(f"{name} is outside the server's root. Add it to the workspaces first.")
        self.admit(directory)
        return directory

    def admit(self, directory: Path) -> None:
        own = directory.parent == self._data / "outputs"
        if not (self._settings.outside_workspaces or own or self._inside(directory)):
            raise BadRequest(f"{directory} is outside the server's root, which `outside_workspaces` forbids.")

    def allowed_tools(self, directory: Path) -> set[str] | None:
        """A workspace's limits hold in its subfolders too."""
        limits = [set(named.tools) for named in self._around(directory) if named.tools is not None]
        return set.intersection(*limits) if limits else None

    async def add(self, new: NamedWorkspace) -> NamedWorkspace:
        """Adding a name again, with the same directory, changes its tools."""
        directory = self._directory(new.path)
        self.admit(directory)
        added = NamedWorkspace(str(directory), new.name.strip() or directory.name or "root", new.tools)

        def edit(known: list[NamedWorkspace]) -> list[NamedWorkspace]:
            if any(workspace.name == added.name and workspace.path != added.path for workspace in known):
                raise Conflict(f"Another directory is already named {added.name}. Pick another name.")
            return [*(workspace for workspace in known if workspace.name != added.name), added]

        await self.named.change(edit)
        return added

    async def remove(self, name: str) -> None:
        def edit(known: list[NamedWorkspace]) -> list[NamedWorkspace]:
            if name not in [workspace.name for workspace in known]:
                raise NotFound(f"There is no workspace named {name}.")
            return [workspace for workspace in known if workspace.name != name]

        await self.named.change(edit)

    def outputs(self, session_id: str) -> Path:
        return self._data / "outputs" / session_id

    def downloads(self, session_id: str, since: float = 0) -> list[str]:
        """The names that the `files` route takes."""
        folder = self.outputs(session_id)
        found = (Path(parent, name) for parent, _, names in os.walk(folder) for name in names)
        return sorted(
            f"{session_id}/{name}"
            for path in islice(found, 10 * MAX_OUTPUTS)
            if (name := path.relative_to(folder).as_posix()).isprintable()
            and "/." not in f"/{name}"
            and path.is_file()
            and not path.is_symlink()
            and path.stat().st_mtime >= since
        )[:MAX_OUTPUTS]

    def download(self, name: str) -> Path:
        outputs = self._data / "outputs"
        path = Path(os.path.realpath(outputs / name.replace("\0", "")))
        if not (path.is_relative_to(outputs) and os.path.isfile(path)):
            raise NotFound(f"There is no output file {name}.")
        return path
