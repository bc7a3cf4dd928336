"""A short list that the user owns, such as grants, in a JSON file that several processes may change."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from .disk import write_atomically
from .errors import StoreError

T = TypeVar("T")


@dataclass(frozen=True)
class ListFile(Generic[T]):
    path: Path
    kind: type[T]

    def read(self) -> list[T]:
        try:
            return msgspec.json.decode(self.path.read_bytes(), type=list[self.kind])  # type: ignore[name-defined]
        except FileNotFoundError:
            return []
        except (OSError, msgspec.DecodeError) as error:
            raise StoreError(f"{self.path} can't be read: {error}. Mend it, or move it away.") from None

    async def change(self, edit: Callable[[list[T]], list[T]]) -> None:
        await asyncio.to_thread(self._change, edit)

    def _change(self, edit: Callable[[list[T]], list[T]]) -> None:
        from filelock import FileLock

        try:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with FileLock(self.path.with_suffix(".lock"), timeout=10, mode=0o600):
                listed = msgspec.json.format(msgspec.json.encode(edit(self.read())))
                write_atomically(self.path, listed, mode=0o600)
        except OSError as error:
            raise StoreError(f"{self.path} can't be written: {error.strerror or error}.") from None
