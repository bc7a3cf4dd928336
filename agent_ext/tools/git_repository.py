"""Finds a repository, and shows it to git without its configuration.

A repository's settings can name programs to run and files to read, and each version of git adds more such
settings. So none is switched off: git gets a stand-in directory that has only those known to be harmless.
"""

import asyncio
import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..disk import explained
from ..errors import ToolError
from ..process import Program, environment
from ..tooling import Context

_QUERY_SECONDS = 20.0
_HARMLESS = re.compile(
    r"core\.(repositoryformatversion|filemode|ignorecase|symlinks|precomposeunicode|autocrlf|eol|longpaths"
    r"|trustctime|checkstat|sparsecheckout|sparsecheckoutcone|whitespace)|index\.sparse"
    r"|extensions\.(objectformat|refstorage)|branch\..+\.(remote|merge)|remote\..+\.fetch"
)
_OURS = {
    "core.quotepath": "false",
    "advice.statushints": "false",
    **dict.fromkeys(("gpg.program", "gpg.ssh.program", "gpg.x509.program"), os.devnull),
}
_SHARED = ("refs", "packed-refs", "logs", "reftable", "shallow", "info/exclude")
_OWN = ("*HEAD", "index", "sharedindex.*", "rebase-*", "sequencer", "BISECT_*", "info/sparse-checkout")


def executable() -> str:
    if not (path := shutil.which("git")):
        raise ToolError("git is not installed, or not on the PATH. Ask the user to install it.")
    return os.path.abspath(path)


def usual_environment(context: Context) -> dict[str, str]:
    """Without what would point git at another repository, or make it wait for a terminal."""
    kept = ("GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG_", "GIT_EXEC_PATH")
    variables = environment(context.run.secrets).items()
    return {name: value for name, value in variables if name.startswith(kept) or name[:4] != "GIT_"} | {
        "GIT_EDITOR": ":",
        "GIT_TERMINAL_PROMPT": "0",
    }


async def query(
    context: Context, directory: Path, variables: dict[str, str], *words: str, input: str = "", limit: int = 0
) -> str:
    output, errors = bytearray(), bytearray()
    status = await Program(
        [executable(), *words],
        directory,
        variables,
        output.extend,
        errors.extend,
        lambda pid: 0 < limit < len(output),
        input=[os.fsencode(input)],
        seconds=_QUERY_SECONDS,
        stopped=context.stopped,
    ).run()
    if 0 < limit < len(output):
        raise ToolError(f"Git printed over {limit:,} bytes: name fewer paths.")
    if status != 0:
        # Git's own words may quote a file that the repository points at.
        why = "belongs to another user (see git's safe.directory)" if b"safe.directory" in errors else ""
        raise ToolError(
            f"The repository {why or 'is damaged or too slow'}. Ask the user to run `git status`."
        )
    return os.fsdecode(bytes(output))


@dataclass(frozen=True)
class Repository:
    top: Path
    own: Path
    """The git directory."""
    shared: Path
    """Another one for a linked work tree."""
    settings: dict[str, str]
    borrows: bool
    """It leads to files elsewhere, which may be another repository's."""

    @staticmethod
    async def find(context: Context, directory: Path) -> "Repository":
        # Only by `.git`: git would also accept a bare repository, which the file tools could have written.
        top = next((p for p in (directory, *directory.parents) if os.path.lexists(p / ".git")), None)
        if top is None:
            raise ToolError("There is no git repository here. Set working_dir to one, or make one with init.")
        variables = usual_environment(context) | {"GIT_CEILING_DIRECTORIES": str(top.parent)}
        places = await query(context, top, variables, "rev-parse", "--git-dir", "--git-common-dir")
        listed = await query(context, top, variables, "config", "--list", "--show-scope", "-z")
        with explained("The repository"):
            return await asyncio.to_thread(_examine, top, places, listed, context.workspace.root)

    def variables(self) -> dict[str, str]:
        return {"GIT_DIR": str(self.own), "GIT_WORK_TREE": str(self.top)}

    @contextlib.asynccontextmanager
    async def stand_in(self, context: Context) -> AsyncIterator[dict[str, str]]:
        """An environment in which git runs no other program, has no remote, and writes only to copies."""
        folder = tempfile.TemporaryDirectory(prefix="agent-git-", ignore_cleanup_errors=True)
        try:
            with explained("The repository"):
                await asyncio.to_thread(self._furnish, Path(folder.name))
            usual = usual_environment(context).items()
            yield {name: value for name, value in usual if not name.startswith("GIT_CONFIG_")} | {
                **dict.fromkeys(("GIT_DIR", "HOME", "XDG_CONFIG_HOME"), folder.name),
                **dict.fromkeys(("GIT_CONFIG_NOSYSTEM", "GIT_ATTR_NOSYSTEM", "GIT_NO_REPLACE_OBJECTS"), "1"),
                "GIT_WORK_TREE": str(self.top),
                "GIT_OBJECT_DIRECTORY": str(self.shared / "objects"),
                "GIT_OPTIONAL_LOCKS": "0",
                "GIT_ALLOW_PROTOCOL": "none",
            }
        finally:
            await asyncio.to_thread(folder.cleanup)

    def _furnish(self, folder: Path) -> None:
        common = folder / "common" if self.own != self.shared else folder
        for source, target, names in ((self.shared, common, _SHARED), (self.own, folder, _OWN)):
            (target / "info").mkdir(parents=True, exist_ok=True)
            for path in _present(source, names):
                _mirror(path, target / path.relative_to(source))
        (common / "config").write_bytes(os.fsencode("".join(map(_setting, self.settings.items()))))
        if common != folder:
            (folder / "commondir").write_text("common\n")
            for path in _present(self.own, ("logs", "reftable")):
                _mirror(path, folder / path.name)


def _present(directory: Path, patterns: tuple[str, ...]) -> Iterator[Path]:
    return (path for pattern in patterns for path in directory.glob(pattern))


def _mirror(source: Path, target: Path) -> None:
    if source.is_file():
        shutil.copy2(source, target)  # With its time, by which git judges whether the index is fresh.
    elif source.is_dir():
        try:
            target.symlink_to(source, target_is_directory=True)
        except OSError:  # Windows keeps links for administrators.
            shutil.copytree(source, target)


def _setting(item: tuple[str, str]) -> str:
    key, value = (text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") for text in item)
    section, *middle, name = key.split(".")
    heading = f'{section} "{".".join(middle)}"' if middle else section
    return f'[{heading}]\n{name} = "{value}"\n'


def _examine(top: Path, places: str, listed: str, root: Path) -> Repository:
    if places.count("\n") != 2:
        raise ToolError("The repository's path holds a line break. Ask the user to rename it.")
    own, shared = ((top / line).resolve() for line in places.split("\n")[:2])
    ignore = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "ignore")
    settings, fields, claimed = {"core.excludesfile": str(ignore)}, listed.split("\0"), None
    for scope, entry in zip(fields[::2], fields[1::2], strict=False):
        key, has_value, value = entry.partition("\n")
        if _HARMLESS.fullmatch(key) or (key == "core.excludesfile" and scope in ("system", "global")):
            settings[key] = value if has_value else "true"
        elif key == "core.worktree":
            claimed = (own / value).resolve()
    settings["core.excludesfile"] = os.path.expanduser(settings["core.excludesfile"])
    # A repository above the workspace is the user's own. One within it may have come from a stranger.
    borrows = top.is_relative_to(root) and not (
        _belongs(top, own, shared, claimed) and _is_whole(own, shared)
    )
    return Repository(top, own, shared, settings | _OURS, borrows)


def _belongs(top: Path, own: Path, shared: Path, claimed: Path | None) -> bool:
    """A submodule's directory and a linked work tree's both point back at their work tree."""
    if own == shared:
        return own == top / ".git" or claimed == top
    back = own / "gitdir"
    if own.parent.parent != shared or not back.is_file():
        return False
    return (own / os.fsdecode(back.read_bytes().rstrip(b"\r\n"))).resolve() == top / ".git"


def _is_whole(own: Path, shared: Path) -> bool:
    parts = [*_present(shared, (*_SHARED, "objects", "info")), *_present(own, (*_OWN, "logs", "reftable"))]
    return not (os.path.lexists(shared / "objects/info/alternates") or any(map(_has_link, parts)))


def _has_link(path: Path) -> bool:
    if path.is_symlink():
        return True
    waiting = [str(path)] if path.is_dir() else []
    while waiting:
        with os.scandir(waiting.pop()) as entries:
            for entry in entries:
                if entry.is_symlink():
                    return True
                if entry.is_dir():
                    waiting.append(entry.path)
    return False
