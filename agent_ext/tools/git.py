"""Git, within the workspace."""

import asyncio
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from ..errors import Refused, ToolError
from ..messages import ToolResult
from ..tooling import Action, Context, tool
from ..workspace import Workspace, matches
from . import git_arguments
from .capture import capture
from .danger import danger_of
from .git_arguments import Arguments
from .git_repository import Repository, executable, query, usual_environment

_MAX_CHARACTERS = 100_000
_WILDCARD = re.compile(r"[*?\[\\]")
_COMMIT = re.compile(r"(?!-)[^\s:{}]*?(@\{[\w .+-]+\}[~^0-9]*)?")
_FILE_AT = re.compile(r"(:[0-3](?=:)|[^:]*):(.*)", re.S)
# A hunk or a range of lines can begin inside a private key, past the heading by which redaction knows one.
_KEY_LINE = re.compile(
    r"(?m)(^[-+ ]{0,2}|[)@] )(?=\S{0,76}[A-Z])(?=\S{0,76}[a-z])(?=\S{0,76}\d)[A-Za-z0-9+/]{64,76}={0,2}$"
)
_LEFT_OUT = "[Hidden paths are left out unless they are named.]"


@dataclass(frozen=True)
class _Call:
    workspace: Workspace
    directory: Path
    repository: Repository
    arguments: Arguments
    revisions: tuple[str, ...] = ()
    paths: tuple[Path, ...] = ()
    """As git names them, so with no link resolved."""
    file_at: str | None = None
    """The revision of `show REVISION:PATH`."""

    @property
    def base(self) -> Path:
        """The part of the repository that lies in the workspace."""
        return max(self.repository.top, self.workspace.root, key=lambda path: len(path.parts))

    @property
    def scope(self) -> tuple[Path, ...]:
        local = self.arguments.name in ("ls-files", "clean") or self.workspace.hides(self.directory)
        return self.paths or (self.directory if local else self.base,)

    def with_operands(self) -> "_Call":
        arguments = self.arguments
        before, after = arguments.operands, arguments.after_dashes
        if arguments.name == "show" and (named := [m for word in before if (m := _FILE_AT.fullmatch(word))]):
            if len(before) > 1 or after:
                raise ToolError("Give REVISION:PATH alone, one file a call.")
            revision, name = named[0].groups()
            start = self.directory if name.startswith(("./", "../")) else self.base
            return replace(self, paths=(self._path(start, name),), file_at=revision)
        if arguments.takes == "paths":
            before, after = (), before + (after or ())
        elif arguments.takes == "both" and after is None:
            after = tuple(filter(self._is_path, before))
            before = tuple(word for word in before if not self._is_path(word))
        return replace(
            self, revisions=before, paths=tuple(self._path(self.directory, w) for w in after or ())
        )

    def _is_path(self, word: str) -> bool:
        """Whether a hidden path is one must not depend on the disk, which may change after the approval."""
        if re.match(r"\.\.\.?[^./]", word):
            return False
        if re.search(r"(^|[/\\])\.|[*?\[]|^:", word):
            return True
        # A branch may share a directory's name, and `checkout` then means the branch.
        exists = os.path.isfile if self.arguments.name == "checkout" else os.path.lexists
        return exists(self.directory / word)

    def _path(self, start: Path, name: str) -> Path:
        if name.startswith(":"):
            raise ToolError(f"{name}: pathspec magic is not offered. Give paths or globs.")
        path = Path(os.path.normpath(start / name))
        if not path.is_relative_to(self.base) or self.workspace.protects(path):
            self.workspace.resolve(path)
            raise Refused(
                f"{name} is outside the workspace's part of this repository. Give a path inside it."
            )
        return path

    def reads(self) -> tuple[Path, ...]:
        # Git reads a link and not its target, but `blame` passes through links to directories.
        real = [self.workspace.resolve(p.parent) / p.name for p in self.paths if p != self.workspace.root]
        if any(map(self.workspace.protects, real)):
            raise Refused(
                "That path leads to the agent's own data or configuration, which no tool may touch."
            )
        store = [self.repository.top / ".git"] * self.repository.borrows
        return tuple(dict.fromkeys([self.directory, *self.paths, *real, *store]))

    def pathspecs(self, paths: tuple[Path, ...]) -> list[str]:
        # The "./" keeps a name that begins with a colon from being read as magic.
        return ["./" + Path(os.path.relpath(path, self.directory)).as_posix() for path in paths]

    def from_top(self, path: Path) -> str:
        return "/".join(path.relative_to(self.repository.top).parts)

    def protected(self, within: Path) -> list[Path]:
        return [
            p for p in self.workspace.protected if p.is_relative_to(within) and self.workspace.protects(p)
        ]


def _reading(call: _Call) -> list[str]:
    arguments, name = call.arguments, call.arguments.name
    options, revisions = arguments.spelled(), list(call.revisions)
    if call.file_at is not None:
        return ["cat-file", "blob", f"{call.file_at}:{call.from_top(call.paths[0])}"]
    if name == "blame":
        lines = [value or "" for option, value in arguments.options if option == "-L"]
        if len(call.paths) != 1 or not all(re.fullmatch(r"[0-9,+-]+", value) for value in lines):
            raise ToolError("Give blame one file, and -L as line numbers, such as -L 10,20.")
    if arguments.has("--follow") and (len(call.paths) != 1 or git_arguments.has_diff_option(arguments)):
        raise ToolError("--follow takes one file, and lists commits only. See their changes with show.")
    if name == "blame" or arguments.has("--follow"):
        return [name, *options, *revisions, "--", *call.pathspecs(call.paths)]
    if name == "stash show":
        stash = _stash(call)
        name, options, revisions = "diff", options or ["--stat"], [f"{stash}^", stash]
    elif name == "reflog":
        return [name, "show", *options, *revisions, "--"]
    elif name == "shortlog":
        return [name, *options, *(revisions or ["HEAD"]), "--"]
    elif arguments.takes in ("nothing", "revisions"):
        return [*name.split(), *options, *revisions]
    if name == "ls-files":
        # Git garbles exclusions when all pathspecs share a directory, so one that matches nothing is added.
        return [name, *options, "--", ":(top).git", *call.pathspecs(call.scope), *_exclusions(call)]
    options.append("--ignore-submodules=dirty")  # Or git would run in each, under its configuration.
    if name in ("diff", "log", "show") and call.base != call.repository.top:
        options.append(f"--relative={call.from_top(call.base)}/")
    if name == "show" or (name == "log" and not call.paths):
        options += ["--full-history", "--sparse"]  # Our pathspecs are to narrow the diffs, not the history.
    return [name, *options, *revisions, "--", *call.pathspecs(call.scope), *_exclusions(call)]


def _stash(call: _Call) -> str:
    stash = call.revisions[0] if call.revisions else "0"
    return f"stash@{{{stash}}}" if stash.isdigit() else stash


def _exclusions(call: _Call) -> list[str]:
    """All that is barred, and all that is hidden but for what the call names, and so was asked about."""
    workspace = call.workspace
    names = ["/".join(path.relative_to(workspace.root).parts) for path in call.scope]
    unnamed = {tuple(g for g in (".*", *workspace.veiled) if not (n and matches(n, g))) for n in names}
    if len(unnamed) > 1:
        raise ToolError("Name hidden paths in a call of their own, apart from the others.")
    above = _WILDCARD.sub(r"\\\g<0>", call.from_top(call.base / "x"))[:-1]
    below = workspace.relative(call.base / "x")[:-1]
    patterns = (p for glob in (*unnamed.pop(), *workspace.barred) for p in _patterns(glob, below))
    return [
        *(f":(top,exclude,icase){above}{pattern}" for pattern in dict.fromkeys(patterns)),
        *(f":(top,exclude,icase,literal){call.from_top(path)}" for path in call.protected(call.base)),
    ]


def _patterns(glob: str, directory: str) -> Iterator[str]:
    """At least what `workspace.matches` does below `directory`, for git, where `*` also matches a slash."""
    glob = glob.removeprefix("./").removesuffix("/**").rstrip("/")
    forms = [glob.lstrip("/").replace("**/", "*")] if "/" in glob else [glob, f"*/{glob}"]
    for pattern in [*forms, *(f"{form}/*" for form in forms)]:
        for at in range(len(pattern) + 1):
            rest = pattern[at - pattern[:at].endswith("*") :]
            if rest and fnmatchcase(directory.casefold(), pattern[:at].casefold()):
                yield rest


async def _is_commit(context: Context, call: _Call, variables: dict[str, str], word: str) -> bool:
    if not _COMMIT.fullmatch(word) or ".." in word:
        return False
    try:
        asked = f"{word}^{{commit}}\n"
        found = await query(context, call.directory, variables, "cat-file", "--batch-check", input=asked)
    except ToolError:
        return False  # As for `@{upstream}` where there is none.
    return bool(re.fullmatch(r"\w+ commit \d+\n", found))


async def _check_revisions(context: Context, call: _Call, variables: dict[str, str]) -> None:
    """Each must be a commit: a blob or a tree has no path by which to judge it."""
    arguments = call.arguments
    if arguments.name in ("branch", "tag"):
        return
    ranges = [_stash(call)] if arguments.name == "stash show" else list(call.revisions)
    names = [end for r in ranges for end in re.split(r"\.\.\.?", re.sub(r"^\^|\^[!@]$", "", r), maxsplit=1)]
    if call.file_at and not call.file_at.startswith(":"):
        names.append(call.file_at)
    guessed = [word for word in arguments.operands if word not in call.revisions]
    for word in [*filter(None, names), *(guessed if arguments.takes == "both" else [])]:
        is_commit = await _is_commit(context, call, variables, word)
        if word in names and not is_commit:
            raise ToolError(
                f"{word} is not a commit here. Put paths after --; for an old file, use show REVISION:PATH."
            )
        if word not in names and is_commit:
            raise ToolError(
                f"{word} is both a revision and a path. Put -- after a revision, or before a path."
            )


def _changing(call: _Call) -> list[str]:
    arguments, paths = call.arguments, call.paths
    sweeps = arguments.name == "clean" or (arguments.name == "add" and arguments.options)
    if not paths and (sweeps or arguments.name == "stash push"):
        paths = call.scope
    for path in paths:
        fixed = next(
            p for p in (path, *path.parents) if p == call.base or not _WILDCARD.search(call.from_top(p))
        )
        if held := [p for p in call.protected(fixed) if os.path.lexists(p)]:
            raise Refused(
                f"That would take in {call.workspace.relative(held[0])}, which belongs to the agent's own "
                "data or configuration. Name narrower paths."
            )
    if arguments.name == "stash push" and paths == (call.repository.top,):
        paths = ()  # With a pathspec, git fails on a file whose deletion is staged.
    dashes = ["--"] if paths or arguments.takes == "both" else []
    return [*arguments.name.split(), *arguments.spelled(), *call.revisions, *dashes, *call.pathspecs(paths)]


async def _prepare(context: Context, args: list[str], working_dir: str) -> tuple[_Call, list[str]]:
    if sum(map(len, args)) > _MAX_CHARACTERS or len(args) > 200:
        raise ToolError("There are too many arguments, or too long ones. Use globs, or several calls.")
    arguments, directory = git_arguments.parse(args), context.workspace.directory(working_dir)
    if arguments.name == "init":
        repository = Repository(directory, directory / ".git", directory / ".git", {}, borrows=False)
    else:
        repository = await Repository.find(context, directory)
    call = _Call(context.workspace, directory, repository, arguments).with_operands()
    return call, _reading(call) if arguments.reading else _changing(call)


async def _describe(context: Context, args: list[str], working_dir: str) -> Action:
    call, words = await _prepare(context, args, working_dir)
    workspace, repository = context.workspace, call.repository
    notes = {
        f"It runs in {workspace.relative(call.directory)}.": call.directory != workspace.root,
        "The repository draws on files elsewhere, which may lie outside the workspace.": repository.borrows,
    }
    if call.arguments.reading:
        effects, words = Action(frozenset({"read"})), args[args[0] == "git" :]
    else:
        effects = Action(frozenset({"write", "execute"}), danger=danger_of(["git", *words]))
        notes |= {
            "The agent can't undo it, and git may run the repository's hooks and filters, unsandboxed.": True,
            f"The repository is {repository.top}, so files outside the workspace may change too.": (
                call.base != repository.top
            ),
            "It holds the agent's own data or configuration, which changes too if git tracks it.": any(
                map(os.path.lexists, call.protected(repository.top))
            ),
        }
    command = shlex.join(["git", *words]).removesuffix(" --")
    note = " ".join(text for text, applies in notes.items() if applies)
    return replace(effects, reads=call.reads(), command=command, preview=command, language="bash", note=note)


async def read(context: Context, args: list[str], limit: int) -> str:
    """All that a reading subcommand prints, unredacted, for a command that the user typed."""
    call, words = await _prepare(context, args, ".")
    if call.repository.borrows or not call.arguments.reading:
        raise Refused("The repository draws on files elsewhere, which may lie outside the workspace.")
    call.reads()
    async with call.repository.stand_in(context) as variables:
        await _check_revisions(context, call, variables)
        return await query(context, call.directory, variables, "--no-pager", *words, limit=limit)


@tool(effect="read", describe=_describe)
async def git(context: Context, args: list[str], working_dir: str = ".") -> ToolResult:
    """Run a local git subcommand: status, diff, log, show, blame, add, commit, branch, switch, stash and
    the like. No remotes or configuration.

    Args:
        args: Such as ["log", "-5", "--", "src"] or ["show", "HEAD~1:a.py"].
    """
    call, words = await _prepare(context, args, working_dir)
    command = [executable(), "--no-pager", *words]
    if not call.arguments.reading:
        return await capture(
            context, command, call.directory, usual_environment(context) | call.repository.variables()
        )
    call.reads()
    async with call.repository.stand_in(context) as variables:
        await _check_revisions(context, call, variables)
        quiet = replace(context, progress=lambda text: None)
        result = await capture(quiet, command, call.directory, variables)
    text = await asyncio.to_thread(_KEY_LINE.sub, r"\1[a line of base64]", result.text)
    text = text.removesuffix("[Exit status 0]").removesuffix("\n") or "[No output]"
    shows_files = call.arguments.name != "log" or git_arguments.has_diff_option(call.arguments)
    narrowed = shows_files and not call.paths and any(word.startswith(":(top,exclude") for word in words)
    return ToolResult(f"{text}\n{_LEFT_OUT}" if narrowed else text, (), result.is_error, result.details)
