"""Agent Skills: a directory with a `SKILL.md`, of which the model sees only the description at first."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec import Struct

from .. import plugins
from ..config_files import guidance_folder
from ..errors import ToolError
from ..workspace import Workspace
from .files import entries, one_line, parse, read

NAME = r"(?=.{1,64}$)[a-z0-9]+(-[a-z0-9]+)*"
PROJECT_FOLDERS = (".claude/skills", ".agents/skills", ".agent/skills")


class _Header(Struct):
    name: str = ""
    description: str = ""
    metadata: Any = None


@dataclass(frozen=True)
class Skill:
    name: str
    description: str
    keywords: tuple[str, ...]
    body: str
    directory: Path
    workspace: Workspace | None
    """Set for a project's skill."""

    @property
    def key(self) -> str:
        return str(self.directory)

    @property
    def text(self) -> str:
        """With no absolute path, so that it replays elsewhere."""
        return f'<skill name="{self.name}">\n{self.body}\n</skill>'

    def opened(self) -> str:
        """Its instructions, and the files that they may refer to."""
        found = (p for p in islice(self.directory.rglob("*"), 500) if p.is_file() and not p.is_symlink())
        names = sorted(path.relative_to(self.directory).as_posix() for path in found)
        names = [name for name in names if name != "SKILL.md" and "/." not in f"/{name}"][:50]
        where = self.workspace.relative(self.directory) if self.workspace else self.directory
        listed = f"\nIts files, in {where}, which load_skill reads: {', '.join(names)}"
        return self.text + listed if names else self.text

    def file(self, name: str) -> str:
        own = Workspace(Path(os.path.realpath(self.directory)))
        path = Path(os.path.realpath(own.root / name.replace("\0", "")))
        text = path.is_relative_to(own.root) and not own.hides(path) and read(path, self.workspace)
        if not text or "\0" in text:
            raise ToolError(f"The skill has no text file {name}. load_skill with no `file` lists them.")
        return text


def _skill(directory: Path, text: str, workspace: Workspace | None) -> Skill:
    header, body = parse(text, _Header)
    name = next((name for name in (header.name, directory.name) if re.fullmatch(NAME, name)), None)
    if not (name and header.description.strip()):
        raise ValueError("it needs a `description`, and a `name` of lower-case letters, digits and hyphens")
    keywords = header.metadata.get("keywords") if isinstance(header.metadata, dict) else None
    listed = keywords if isinstance(keywords, list) else [keywords]
    phrases = tuple(phrase for item in listed if isinstance(item, str) for phrase in item.split(","))
    return Skill(name, one_line(header.description, 1024), phrases, body, directory, workspace)


def load(folders: Sequence[str], workspace: Workspace | None) -> tuple[list[Skill], list[str]]:
    """The user's skills and then the project's, the weakest first; and why others were skipped."""
    plugged = [folder / "skills" for folder in plugins.active().guidance]
    own = [*plugged, *map(Path, folders), guidance_folder() / "skills"]
    places: dict[Path, Workspace | None] = dict.fromkeys(own)
    for folder in [workspace.root / name for name in PROJECT_FOLDERS] if workspace else []:
        # Where the workspace is the home directory, these are the user's.
        places.setdefault(folder, workspace)
    skills, problems = [], []
    for folder, within in places.items():
        for directory in entries(folder):
            try:
                if text := read(directory / "SKILL.md", within):
                    skills.append(_skill(directory, text, within))
            except ValueError as error:
                problems.append(f"{directory / 'SKILL.md'} was skipped: {error}.")
    return skills, problems
