"""Standing instructions for the system prompt: the user's rules, and a project's `AGENTS.md` files."""

import os
from dataclasses import dataclass

from ..config_files import guidance_folder
from ..workspace import Workspace
from .files import read

MAX_CHARACTERS = 16_000


@dataclass(frozen=True)
class Instruction:
    origin: str
    text: str
    cut: bool

    def __str__(self) -> str:
        return f"Instructions from {self.origin}:\n{self.text}" + "\n[The rest was cut]" * self.cut


def _bounded(texts: dict[str, str]) -> list[Instruction]:
    """The later ones are nearer to the work, so they get room first."""
    room, found = MAX_CHARACTERS, []
    for origin, text in reversed(texts.items()):
        if text:
            found.append(Instruction(origin, text[:room], len(text) > room))
            room = max(0, room - len(text))
    return found[::-1]


def of_user() -> list[Instruction]:
    return _bounded({"the user's rules.md": read(guidance_folder() / "rules.md")})


def of_workspace(workspace: Workspace) -> list[Instruction]:
    """From the repository's root down. Outside a repository, parents are nobody's project."""
    chain = [workspace.root, *workspace.root.parents]
    depth = next((n for n, folder in enumerate(chain) if os.path.exists(f"{folder}/.git")), 0)
    paths = {"../" * n + "AGENTS.md": chain[n] / "AGENTS.md" for n in range(depth, -1, -1)}
    paths[".agent/rules.md"] = workspace.root / ".agent" / "rules.md"
    return _bounded({origin: read(path, workspace, chain[depth]) for origin, path in paths.items()})
