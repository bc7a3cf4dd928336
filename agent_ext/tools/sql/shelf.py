"""The only way from DuckDB to a user's file.

DuckDB's own `allowed_paths` also allows writing, and some SELECT statements can write.
"""

import datetime
import io
import threading
from pathlib import Path
from typing import Any

from fsspec import AbstractFileSystem

PREFIX = "workspace://"


class _SharedFile(io.FileIO):
    """DuckDB's threads share one file, and read at a place by two calls: a seek, and then a read."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._lock = threading.Lock()
        self._sought: dict[int, int] = {}

    def seek(self, offset: int, whence: int = 0) -> int:
        with self._lock:
            at = self._sought[threading.get_ident()] = super().seek(offset, whence)
            return at

    def read(self, size: int | None = -1) -> bytes:
        with self._lock:
            if (at := self._sought.pop(threading.get_ident(), None)) is None:
                self._sought.clear()  # The threads are taking turns at reading on.
            else:
                super().seek(at)
            return super().read(size)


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

    def _open(self, path: str, mode: str = "rb", **_: Any) -> _SharedFile:
        if mode != "rb":
            raise PermissionError(f"{path.removeprefix(PREFIX)} is open for reading only")
        return _SharedFile(self._path(path))
