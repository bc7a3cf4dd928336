"""Which changes to a notebook nobody has yet kept or reverted. These functions block.

The notebook holds none of this, or text that was taken out of a cell would travel on with it. Each has a
small file of pointers to the store's records, so the server can tell without the engine whether any wait.
"""

import hashlib
import json
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ..disk import write_atomically
from .tabs import moved

Pointer = tuple[str, int]
"""A change's turn and position."""
MOST = 2_000


def _file(data_dir: str, notebook: Path) -> Path:
    return Path(data_dir, "reviews", f"{hashlib.sha256(bytes(notebook)).hexdigest()[:32]}.json")


def load(data_dir: str, notebook: Path) -> list[Pointer]:
    with suppress(OSError, ValueError):
        return [(turn, at) for turn, at in json.loads(_file(data_dir, notebook).read_bytes())["changes"]]
    return []


def update(data_dir: str, notebook: Path, add: Iterable[Pointer] = (), drop: Iterable[Pointer] = ()) -> None:
    file, dropped = _file(data_dir, notebook), set(drop)
    pointers = [p for p in dict.fromkeys([*load(data_dir, notebook), *add]) if p not in dropped]
    if not pointers:
        file.unlink(missing_ok=True)
        return
    file.parent.mkdir(0o700, parents=True, exist_ok=True)
    write_atomically(file, json.dumps({"notebook": str(notebook), "changes": pointers[-MOST:]}).encode())


def rename(data_dir: str, old: Path, new: Path) -> None:
    for path in _notebooks(data_dir):
        with suppress(OSError):
            if path.is_relative_to(old):
                update(data_dir, moved(path, old, new), load(data_dir, path))
                _file(data_dir, path).unlink()


def forget(data_dir: str, turns: Container[str]) -> None:
    for path in _notebooks(data_dir):
        if gone := [pointer for pointer in load(data_dir, path) if pointer[0] in turns]:
            update(data_dir, path, drop=gone)


def _notebooks(data_dir: str) -> Iterator[Path]:
    for file in list(Path(data_dir, "reviews").glob("*.json")):
        with suppress(OSError, ValueError):
            yield Path(json.loads(file.read_bytes())["notebook"])
