"""The only way from DuckDB to a user's file.

DuckDB's own `allowed_paths` also allows writing, and some SELECT statements can write.
"""

import datetime
from pathlib import Path
from typing import IO, Any

from fsspec import AbstractFileSystem

PREFIX = "workspace://"


class Shelf(AbstractFileSystem):  # type: ignore[misc]
    protocol = "workspace"
    cachable = False

    def __init__(self) -> None:
        super().__init__()
        self._files: dict[str, Path] = {}

    def add(self, name: str, path: Path) -> str:
        self._files[name] = path
        return PREFIX + name

    def _path(self, address: str) -> Path:
        if (path := self._files.get(address.removeprefix(PREFIX))) is None:
            raise FileNotFoundError(f"{address} is not a file that the statement named plainly")
        return path

    def glob(self, path: str, **_: Any) -> list[str]:
        """Patterns were expanded before, so brackets here are part of a name."""
        self._path(path)
        return [path]

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        return {"name": path, "size": self._path(path).stat().st_size, "type": "file"}

    def modified(self, path: str) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(self._path(path).stat().st_mtime, datetime.UTC)

    def _open(self, path: str, mode: str = "rb", **_: Any) -> IO[bytes]:
        if mode != "rb":
            raise PermissionError(f"{path.removeprefix(PREFIX)} is open for reading only")
        return self._path(path).open("rb")
