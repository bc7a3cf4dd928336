"""Scopes, and the policies that judge what a call would do."""

import os
import sys
from dataclasses import dataclass
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Literal, Protocol

from ..tooling import Action, Effect, Tool
from ..workspace import Workspace


@dataclass(frozen=True)
class Verdict:
    decision: Literal["allow", "ask", "deny"]
    reason: str = ""
    """Completes the sentence "This call …"."""


ALLOW = Verdict("allow")


class Policy(Protocol):
    def __call__(self, tool: str, action: Action, workspace: Workspace) -> Verdict: ...


# Python, pytest, IPython, Jupyter or an agent reads these unprompted.
_SELF_STARTING = (
    *("agents.md", "agents.override.md", "claude.md", "claude.local.md", "gemini.md", "skill.md"),
    *("agent.yaml", "ipython*_config.*", "jupyter*_config.*", "kernel.json"),
    *("conftest.py", "sitecustomize.py", "usercustomize.py", "*.pyc", "*.so", "*.pyd"),
    *("pyvenv.cfg", "*.pth", "*.dist-info/*", "*.egg-info/*"),
    *("*.desktop", "rprofile.site", "*powershell/*profile.ps1"),
    # With this, git takes a plain folder for a repository, and obeys the `config` in it.
    "head",
)
_INSTALLED = {"bin", "scripts", "lib", "lib64", "etc", "share"}
# A kernel may well have these though the server doesn't.
_POPULAR = {"numpy", "pandas", "matplotlib", "scipy", "sklearn", "seaborn", "torch", "polars", "ipykernel"}


def _is_self_starting(name: str) -> bool:
    return any(map(Path(name.lower()).match, _SELF_STARTING))


def _is_installed(path: Path, root: Path) -> bool:
    """Part of an environment, or a program that a shell finds by its name."""
    # A project may be its own environment, as after `python -m venv .`, and most of it is then not installed.
    own = [root] if path.relative_to(root).as_posix().lower().partition("/")[0] in _INSTALLED else []
    folders = [*own, *(folder for folder in path.parents if root in folder.parents)]
    if any((folder / sign).exists() for folder in folders for sign in ("pyvenv.cfg", "conda-meta")):
        return True
    on_path = {os.path.realpath(entry) for entry in os.get_exec_path() if os.path.isabs(entry)}
    return str(path.parent) in on_path and (os.name == "nt" or os.access(path, os.X_OK))


def _is_linked(path: Path, root: Path) -> bool:
    """Where `AGENTS.md` or `.bashrc` is a link, its target is as potent, whatever its own name."""
    with os.scandir(root) as entries:
        links = [e for e in entries if e.is_symlink() and (e.name[0] == "." or _is_self_starting(e.name))]
    targets = (Path(os.path.realpath(link)) for link in links)
    return any(path.is_relative_to(target) and not root.is_relative_to(target) for target in targets)


def _runs_by_itself(path: Path, workspace: Workspace) -> bool:
    inside = Path(workspace.relative(path).lower())
    if _is_self_starting(str(inside)) or "site-packages" in inside.parts:
        return True
    if _is_installed(path, workspace.root) or _is_linked(path, workspace.root):
        return True
    if inside.suffix != ".py" or path.exists():
        return False
    module = path.parent if path.stem == "__init__" else path.with_suffix("")
    if (module.parent / "__init__.py").exists() and module.parent != workspace.root:
        return False
    if module.name in ("test", "tests"):  # Importable from Python itself and from stray packages, but unused.
        return False
    if module.name in _POPULAR:
        return True
    elsewhere = [entry for entry in sys.path if entry and Path(entry).resolve() != workspace.root]
    return module.name in sys.stdlib_module_names or PathFinder.find_spec(module.name, elsewhere) is not None


def deny_all(tool: str, action: Action, workspace: Workspace) -> Verdict:
    return Verdict("deny", "is not allowed in this scope, which has no tools")


def read_only(tool: str, action: Action, workspace: Workspace) -> Verdict:
    if action.effects & {"write", "execute"}:
        return Verdict(
            "deny", "would change something, and this scope only reads (`/scope coding` allows it)"
        )
    return workspace_write(tool, action, workspace)


def workspace_write(tool: str, action: Action, workspace: Workspace) -> Verdict:
    for verb, paths in (("reads", action.reads), ("writes", action.writes)):
        if hidden := [workspace.relative(path) for path in paths if workspace.hides(path)]:
            return Verdict("ask", f"{verb} the hidden path {', '.join(hidden)}")
    if action.foreign:
        return full_access(tool, action, workspace)
    if "execute" in action.effects:
        return Verdict("ask", "runs a command" if action.command else "runs code")
    if "network" in action.effects:
        return Verdict("ask", f"reaches {', '.join(action.hosts) or 'the network'}")
    if "write" in action.effects and not action.writes:
        return Verdict("ask", "makes a change that can't be undone")
    if active := [workspace.relative(path) for path in action.writes if _runs_by_itself(path, workspace)]:
        return Verdict("ask", f"writes {', '.join(active)}, which could later run or instruct by itself")
    return ALLOW


def full_access(tool: str, action: Action, workspace: Workspace) -> Verdict:
    return Verdict("ask", f"goes to {action.foreign}") if action.foreign else ALLOW


DEFAULT_TOOLS = (
    *("read_file", "write_file", "edit_file", "list_directory", "search", "grep"),
    *("execute_command", "run_code", "inspect"),
    *("read_notebook", "edit_cells", "run_cells"),
    *("read_more", "search_memory"),
)


@dataclass(frozen=True)
class Scope:
    description: str
    policy: Policy
    effects: tuple[Effect | None, ...]
    """Tools whose usual effect is another are never offered."""
    guidance: str = ""
    """For the model."""
    confirmation: str = ""
    """Asked once in a session, before the first run in this scope."""
    adds: tuple[str, ...] = ()

    def offers(self, tool: Tool) -> bool:
        return tool.effect in self.effects and (not tool.scopes or self.starts_with(tool))

    def starts_with(self, tool: Tool) -> bool:
        """Whether it is offered when the user has picked no tools."""
        return tool.name in DEFAULT_TOOLS + self.adds or any(SCOPES[name] is self for name in tool.scopes)


_READING: tuple[Effect | None, ...] = (None, "read", "network")
_ALL: tuple[Effect | None, ...] = (*_READING, "write", "execute")
_investigating = partial(
    Scope,
    policy=read_only,
    effects=_READING,
    adds=("db_query", "git", "repo_map", "fetch_url", "web_search", "ask_user"),
)
SCOPES = {
    "ask": Scope("Plain chat, with no tools", deny_all, ()),
    "research": _investigating("Reads, and changes nothing", guidance="You can read, but change nothing."),
    "plan": _investigating(
        "Reads, then proposes a plan",
        guidance="You can read, but change nothing. Investigate, then answer with a short numbered plan.",
    ),
    "coding": Scope("Edits the workspace; asks before it runs code", workspace_write, _ALL),
    "computer_use": Scope(
        "Full access: nothing asks first",
        full_access,
        _ALL,
        confirmation="In the computer_use scope the agent runs code and commands without asking, "
        "and can see the screen and use the mouse, keyboard and clipboard.",
    ),
}
