"""Replies in `.agent/recordings/`, as YAML that is fit to read, to diff and to commit."""

import asyncio
import functools
import os
from collections.abc import Iterable
from pathlib import Path

import msgspec
import yaml

from ..errors import ConfigError
from ..records import Step
from ..workspace import Workspace

FOLDER = ".agent/recordings"
FORMAT = 1
MAX_BYTES = 50_000_000
_HEADING = "# Model replies, written by `jupyter agent record`. They approve nothing.\n"
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Recording(msgspec.Struct):
    format: int
    steps: list[Step]


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    # Unless it is escaped, YAML reads U+0085 as a newline.
    style = '"' if "\x85" in text else "|" if "\n" in text else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent)


def dump(steps: Iterable[Step]) -> bytes:
    values = msgspec.json.decode(msgspec.json.encode(_Recording(FORMAT, list(steps))))
    return (
        _HEADING + yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=110)
    ).encode()


def _read(path: Path) -> list[Step]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES // 1_000_000} MB")
        depth = 0
        for event in yaml.parse(path.read_bytes(), _Loader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if isinstance(event, yaml.AliasEvent) or depth > 100:
                raise ValueError("it has a YAML alias, or is nested more than 100 deep")
        # Each read from a file lets go of the GIL, which the parser would otherwise hold to the end.
        with path.open("rb") as file:
            values = yaml.load(file, _Loader)
        if isinstance(values, dict) and values.get("format", FORMAT) != FORMAT:
            raise ValueError(f"it is in format {values['format']}, from a newer agent-ext")
        return msgspec.convert(values, _Recording).steps
    except (OSError, ValueError, yaml.YAMLError) as error:
        reason = " ".join(str(error).split())[:300]
        raise ConfigError(
            f"The recording {path} can't be read: {reason}. Record it again, or delete it."
        ) from None


@functools.lru_cache(maxsize=4)
def _index(files: tuple[tuple[str, int, int], ...]) -> dict[str, list[Step]]:
    index: dict[str, list[Step]] = {}
    for path, _, _ in files:
        for step in _read(Path(path)):
            index.setdefault(step.key, []).append(step)
    return index


def _load(workspace: Workspace) -> dict[str, list[Step]]:
    files = []
    for entry in os.scandir(workspace.resolve(FOLDER)):
        if entry.name.endswith(".yaml") and entry.is_file():
            path = workspace.resolve(entry.path) if entry.is_symlink() else entry.path
            files.append((str(path), entry.stat().st_mtime_ns, entry.stat().st_size))
    return _index(tuple(sorted(files)))


async def load(workspace: Workspace) -> dict[str, list[Step]]:
    """Every recorded step, by its key."""
    return await asyncio.to_thread(_load, workspace) if os.path.isdir(workspace.root / FOLDER) else {}
