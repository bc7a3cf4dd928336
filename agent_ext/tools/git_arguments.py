"""The git subcommands and options that the tool takes. Whatever isn't listed here never reaches git."""

import re
from dataclasses import dataclass
from typing import Literal

from ..errors import ToolError

Takes = Literal["nothing", "revisions", "paths", "both"]


@dataclass(frozen=True)
class Form:
    takes: Takes
    options: str = ""
    """One that ends in `=` needs a value; one that ends in `?` may have one attached."""


DIFF_OPTIONS = (
    "-p -u --patch -s --no-patch -U? --unified= --stat? --numstat --shortstat --summary --name-only "
    "--name-status --diff-filter= -M? --find-renames? --no-renames -w --ignore-all-space -b "
    "--ignore-space-change --ignore-blank-lines -W --function-context --patience --histogram "
    "--check --no-color --no-ext-diff"
)
_FORMAT = "--oneline --format= --pretty? --date= --abbrev-commit --decorate? --no-decorate"
_COMMITS = (
    "-n= --max-count= --skip= --since= --after= --until= --before= --author= --committer= --grep= -i "
    "--all --branches --tags --remotes --merges --no-merges --first-parent --reverse --topo-order"
)
_REF_FILTERS = ("--contains", "--no-contains", "--merged", "--no-merged", "--points-at")
_LISTING = f"-l --list --sort= {'= '.join(_REF_FILTERS)}="
_SEQUENCE = "--continue --abort --skip"

READING = {
    "status": Form("paths", "-s --short -b --branch --porcelain? -u? --untracked-files? --ignored"),
    "diff": Form("both", f"{DIFF_OPTIONS} --cached --staged --merge-base"),
    "log": Form("both", f"{DIFF_OPTIONS} {_FORMAT} {_COMMITS} --graph --follow"),
    "show": Form("both", f"{DIFF_OPTIONS} {_FORMAT} --first-parent"),
    "blame": Form("both", "-L= -w -s -e --date="),
    "ls-files": Form("paths", "-c --cached -m --modified -d --deleted -o --others --exclude-standard"),
    "shortlog": Form(
        "revisions", "-s --summary -n --numbered -e --email --all --no-merges --since= --until="
    ),
    "rev-list": Form("revisions", f"{_COMMITS} --count"),
    "rev-parse": Form("revisions", "--short? --abbrev-ref --verify --show-toplevel --is-inside-work-tree"),
    "merge-base": Form("revisions", "--all --is-ancestor"),
    "describe": Form("revisions", "--tags --always --long --abbrev="),
    "reflog": Form("revisions", "-n= --max-count= --date="),
    "branch": Form("revisions", f"{_LISTING} -a --all -r --remotes -v --verbose --show-current"),
    "tag": Form("revisions", f"{_LISTING} -n?"),
    "stash list": Form("nothing"),
    "stash show": Form("revisions", DIFF_OPTIONS),
}
CHANGING = {
    "init": Form("nothing", "-b= --initial-branch="),
    "add": Form("paths", "-A --all -u --update -f --force -N --intent-to-add"),
    "commit": Form("paths", "-m= --message= -a --all --amend --no-edit --allow-empty -s --signoff --author="),
    "restore": Form("paths", "-S --staged -W --worktree -s= --source= --ours --theirs"),
    "rm": Form("paths", "-r -f --force --cached"),
    "mv": Form("paths", "-f --force"),
    "clean": Form("paths", "-f --force -d -x -X -n --dry-run"),
    "reset": Form("both", "--soft --mixed --hard --keep"),
    "checkout": Form("both", "-b= -B= --detach -f --force --ours --theirs"),
    "switch": Form("revisions", "-c= --create= -C= -d --detach -f --force --discard-changes"),
    "branch": Form("revisions", "-d --delete -D -m --move -M -f --force"),
    "tag": Form("revisions", "-a --annotate -m= --message= -d --delete -f --force"),
    "merge": Form("revisions", "-m= --no-ff --ff-only --squash --no-commit --no-edit --continue --abort"),
    "rebase": Form("revisions", f"--onto= {_SEQUENCE}"),
    "cherry-pick": Form("revisions", f"-n --no-commit -x -m= {_SEQUENCE}"),
    "revert": Form("revisions", f"-n --no-commit --no-edit -m= {_SEQUENCE}"),
    "stash push": Form("paths", "-m= --message= -u --include-untracked -k --keep-index --staged"),
    "stash pop": Form("revisions", "--index"),
    "stash apply": Form("revisions", "--index"),
    "stash drop": Form("revisions"),
    "stash clear": Form("nothing"),
}


@dataclass(frozen=True)
class Arguments:
    name: str
    reading: bool
    takes: Takes
    options: tuple[tuple[str, str | None], ...]
    operands: tuple[str, ...]
    after_dashes: tuple[str, ...] | None

    def has(self, *names: str) -> bool:
        return any(name in names for name, _ in self.options)

    def spelled(self) -> list[str]:
        """The options, in a form that git can read in one way only."""
        words = []
        for name, value in self.options:
            if value is None:
                words.append(name)
            else:
                words += [f"{name}={value}"] if name[1] == "-" else [name + value] if value else [name, ""]
        return words


def parse(words: list[str]) -> Arguments:
    if any("\0" in word for word in words):
        raise ToolError("An argument holds a NUL character.")
    name, *rest = words[words[:1] == ["git"] :] or [""]
    if name == "stash":
        named = rest and not rest[0].startswith("-")
        name, rest = (f"stash {rest[0]}", rest[1:]) if named else ("stash push", rest)
    elif name == "reflog" and rest[:1] == ["show"]:
        rest = rest[1:]
    if name not in READING and name not in CHANGING:
        raise ToolError(
            f"`git {name}` is not offered. Begin with one of {', '.join(READING | CHANGING)}, and give each "
            "argument as an item of its own. Remotes and configuration need execute_command."
        )
    if name not in READING:
        return _parse(name, CHANGING[name], rest, reading=False)
    if name not in CHANGING:
        return _parse(name, READING[name], rest, reading=True)
    either = _parse(name, Form("revisions", f"{READING[name].options} {CHANGING[name].options}"), rest, True)
    changes = either.has(*_kinds(CHANGING[name].options))
    if changes or (either.operands and not either.has("-l", "--list", *_REF_FILTERS)):
        return _parse(name, CHANGING[name], rest, reading=False)
    return either


def _kinds(options: str) -> dict[str, str]:
    return {option.rstrip("=?"): option[-1] if option[-1] in "=?" else "" for option in options.split()}


def has_diff_option(arguments: Arguments) -> bool:
    return arguments.has(*_kinds(DIFF_OPTIONS))


def _parse(name: str, form: Form, words: list[str], reading: bool) -> Arguments:
    kinds, waiting = _kinds(form.options), words[::-1]
    options: list[tuple[str, str | None]] = []
    operands = []
    while waiting and waiting[-1] != "--":
        word = waiting.pop()
        if not word.startswith("-") or (word == "-" and not reading):
            operands.append(word)
            continue
        if re.fullmatch(r"-[0-9]+", word) and "--max-count" in kinds:
            word = f"--max-count={word[1:]}"
        long = word.startswith("--")
        option, attached, value = word.partition("=") if long else (word[:2], word[2:], word[2:])
        kind = kinds.get(option)
        if kind is None or (attached and not kind and (long or value.startswith("-"))):
            raise ToolError(
                f"`git {name}` doesn't take {word} here. It takes {' '.join(kinds) or 'no options'}, in full."
            )
        if attached and not kind:
            waiting.append(f"-{value}")
        elif kind == "=" and not attached:
            if not waiting and option not in _REF_FILTERS:
                raise ToolError(f"{option} needs a value.")
            attached, value = "=", waiting.pop() if waiting else "HEAD"
        options.append((option, value if attached and kind else None))
    after = tuple(waiting[-2::-1]) if waiting else None
    if (form.takes == "nothing" and operands) or (after and form.takes not in ("paths", "both")):
        raise ToolError(f"`git {name}` takes no paths{' or revisions' * (form.takes == 'nothing')} here.")
    return Arguments(name, reading, form.takes, tuple(options), tuple(operands), after)
