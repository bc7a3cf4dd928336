"""Which commands are plainly destructive. A warning for whoever approves: no list of them is complete."""

import itertools
import re

from ..shell_words import SHELLS, operands, program, reads_script, simple_commands

_DOWNLOADERS = ("curl", "wget", "fetch")
_INTERPRETER = re.compile(r"python[\d.]*|perl|ruby|node|php|rscript|pwsh|powershell|iex|eval|source|\.")
_SUBSTITUTED_DOWNLOAD = re.compile(r"(?:[$<]\(|`)\s*(?:\S*/)?(?:curl|wget)\s")
_DISK = re.compile(r"(?:>\|?|\btee(?: -a)? )\s*['\"]?/dev/(?:[shv]d[a-z]|xvd|nvme|mmcblk|r?disk|mapper/)")
_SQL = re.compile(r"\b(?:drop\s+(?:table|database|schema)|truncate)\s", re.I)

_ALWAYS = {
    name: why
    for names, why in {
        "mkfs mke2fs mkswap newfs wipefs blkdiscard fdisk sfdisk parted": "can erase a disk",
        "dd shred truncate": "overwrites data in place",
        "shutdown reboot halt poweroff": "shuts the machine down",
        "killall pkill": "ends every process of a name",
        "dropdb": "deletes a database",
    }.items()
    for name in names.split()
}
# A command, the arguments that make it destructive (none: always), and why.
_WITH = {
    "rm": ("-r -R --recursive", "deletes directories with all that they hold"),
    "find": ("-delete", "deletes every file that it finds"),
    "rsync": ("--delete --del --delete-before --delete-during --delete-after", "deletes files at its target"),
    "crontab": ("-r", "deletes the crontab"),
    "docker": ("prune", "deletes containers, images or volumes"),
    **dict.fromkeys(("chmod", "chown", "chgrp"), ("-R --recursive", "changes the rights to a whole tree")),
    **dict.fromkeys(("rd", "rmdir", "del"), ("/s /S", "deletes directories with all that they hold")),
    "git reset": ("--hard", "discards uncommitted changes"),
    "git checkout": ("-f --force -B --ours --theirs", "discards uncommitted changes or replaces a branch"),
    "git switch": ("-f --force --discard-changes -C", "discards uncommitted changes or replaces a branch"),
    "git rm": ("-f --force", "deletes files with their uncommitted changes"),
    "git mv": ("-f --force", "overwrites a file"),
    "git push": (
        "-f --force --force-with-lease --mirror -d --delete --prune",
        "overwrites a remote's history",
    ),
    "git branch": ("-D -M -C -f --force", "deletes or replaces a branch, merged or not"),
    "git tag": ("-d --delete -f --force", "deletes or replaces a tag"),
    "git stash": ("drop clear", "deletes stashed changes"),
    "git reflog": ("expire delete", "deletes the record from which lost commits are recovered"),
    "git gc": ("--prune", "deletes unreachable commits for good"),
    "git filter-branch": ("", "rewrites the whole history"),
    "git filter-repo": ("", "rewrites the whole history"),
}


def danger(command: str) -> str:
    """Why a shell line is plainly destructive, or nothing."""
    commands = simple_commands(command)
    reasons = [danger_of(words) for words in commands]
    names = {program(words) for words in commands}
    if not names.isdisjoint(_DOWNLOADERS) and any(map(_runs_input, commands)):
        reasons.append("runs a download as a program")
    if _DISK.search(command):
        reasons.append("writes straight to a disk")
    return ", and ".join(list(dict.fromkeys(filter(None, reasons)))[:3])


def danger_of(words: list[str]) -> str:
    """The same for one simple command."""
    name, rest = program(words), words[1:]
    if name == "git" and (rest := operands(rest, "-C -c --git-dir --work-tree --namespace")):
        name, rest = f"git {rest[0]}", rest[1:]
    why = _ALWAYS.get(name.partition(".")[0]) or _by_operands(name, rest)
    if not why and name in _WITH and (not _WITH[name][0] or _has(rest, _WITH[name][0])):
        why = _WITH[name][1]
    return f"{why} ({name})" if why else ""


def _by_operands(name: str, rest: list[str]) -> str:
    if name in ("rm", "del") and any(re.search(r"[*?\[`]|\$\(", word) for word in rest):
        return "deletes every file that matches"
    if name in ("xargs", "find", "parallel") and {"rm", "unlink"} & {program([word]) for word in rest}:
        return "deletes every file of a list"
    if name == "git clean" and not _has(rest, "-n --dry-run"):
        return "deletes untracked files"
    if name == "git checkout" and ("." in rest or "--" in rest[:-1]):
        return "discards uncommitted changes"
    if name == "git restore" and (_has(rest, "-W --worktree") or not _has(rest, "-S --staged")):
        return "discards uncommitted changes"
    if name == "git push" and any(word.startswith(("+", ":")) for word in rest):
        return "overwrites a remote's history"
    if name in ("psql", "mysql", "mariadb", "sqlite3", "duckdb") and any(map(_SQL.search, rest)):
        return "deletes tables"
    if name == "kill" and "-1" in rest[1:]:
        return "ends all of your processes"
    return ""


def _has(arguments: list[str], wanted: str) -> bool:
    """Also within a cluster, as `-r` is in `-fr`, and abbreviated, as in `--recur`."""
    for word in itertools.takewhile(lambda word: word != "--", arguments):
        for option in wanted.split():
            if word.startswith("--"):
                if option.startswith(word.partition("=")[0]):
                    return True
            elif word == option or (len(option) == 2 and word[:1] == option[0] == "-" and option[1] in word):
                return True
    return False


def _runs_input(words: list[str]) -> bool:
    name = program(words)
    if name not in SHELLS and not _INTERPRETER.fullmatch(name):
        return False
    return reads_script(words) or any(map(_SUBSTITUTED_DOWNLOAD.match, operands(words[1:])[:1]))
