"""Finds and reads guidance, which in a workspace may be a stranger's."""

import functools
import io
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from .. import plugins
from ..config_files import guidance_folder
from ..disk import open_regular
from ..workspace import Workspace

T = TypeVar("T")

MAX_BYTES = 64_000
MAX_FILES = 200
NAME = r"[a-z0-9][a-z0-9_-]{0,63}"
_FRONT_MATTER = re.compile(r"---[ \t]*\n(.{0,8000}?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_PASTED_SPACE = re.compile(r"[\xa0\u2000-\u200a\u202f\u3000]")
"""Text from a web page has these, and YAML takes them for letters."""
_PLAIN_WITH_COLON = re.compile(r"^([\w-]+): +([^\s\"'\[{|>].*:(?: .*)?)$", re.MULTILINE)


def read(path: Path, workspace: Workspace | None = None, top: Path | None = None) -> str:
    """A file's text, up to a limit; empty if there is none, or if it may not be read.

    In a workspace, a link counts only if it leads to visible Markdown below `top`, by default the root.
    """
    try:
        if workspace and not (os.path.lexists(path) and _admitted(path, workspace, top or workspace.root)):
            return ""
        with open_regular(path) as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, ValueError):
        return ""
    text = io.TextIOWrapper(io.BytesIO(data[:MAX_BYTES]), "utf-8-sig", "replace").read().strip()
    return text + f"\n[Cut at {MAX_BYTES:,} bytes]" * (len(data) > MAX_BYTES)


def _admitted(path: Path, workspace: Workspace, top: Path) -> bool:
    real = Path(os.path.realpath(path))
    if workspace.protects(real) or workspace.screens(str(real), workspace.root):
        return False
    return real == path or (
        real.suffix.lower() == ".md" and real.is_relative_to(top) and not Workspace(top).hides(real)
    )


def entries(folder: Path) -> list[Path]:
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if name[0] != "."][:MAX_FILES]
    except OSError:
        return []


@dataclass(frozen=True)
class Source:
    name: str
    path: Path
    text: str
    local: bool
    """It comes from the workspace."""


def sources(kind: str, workspace: Workspace | None) -> Iterator[Source]:
    """The Markdown files of a kind: plugins', the shipped ones, then the user's, then the workspace's."""
    own = [*plugins.active().guidance, Path(__file__).parent, guidance_folder()]
    folders: list[tuple[Path, Workspace | None]] = [(folder, None) for folder in own]
    for folder, within in folders + ([(workspace.root / ".agent", workspace)] if workspace else []):
        for path in entries(folder / kind):
            name = path.stem.lower()
            if path.suffix == ".md" and re.fullmatch(NAME, name) and (text := read(path, within)):
                yield Source(name, path, text, within is not None)


def parse(text: str, header: type[T]) -> tuple[T, str]:
    """The front matter and the body. Raises `ValueError`, with the reason."""
    if "\0" in text:
        raise ValueError("it is not UTF-8 text. Save it as that")
    match = _FRONT_MATTER.match(text)
    if not match and re.match(r"---[ \t]*\n", text):
        raise ValueError("its front matter has no closing `---` within 8,000 characters")
    fields = _fields(_PASTED_SPACE.sub(" ", match[1])) if match else {}
    return msgspec.convert(fields, header), text[match.end() if match else 0 :].strip()


@functools.lru_cache(4 * MAX_FILES)
def _fields(front: str) -> Any:
    """Every scalar stays a string. A bare colon in a value is common, though YAML forbids it."""
    quoted = _PLAIN_WITH_COLON.sub(lambda m: f"{m[1]}: {json.dumps(m[2], ensure_ascii=False)}", front)
    try:
        return yaml.load(quoted, yaml.BaseLoader) or {}
    except (yaml.YAMLError, RecursionError) as error:
        why = getattr(error, "problem", None) or getattr(error, "reason", "it is nested too deeply")
        raise ValueError(f"its front matter is not YAML: {why}") from None


def one_line(text: str, limit: int = 300) -> str:
    return " ".join(text.split())[:limit]
