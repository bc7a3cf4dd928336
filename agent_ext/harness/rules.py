"""The user's own allow, ask and deny rules, which refine a scope's policy."""

import dataclasses
import os
import shlex
from collections.abc import Sequence
from fnmatch import fnmatchcase

from ..config import Rule
from ..shell_words import is_simple, simple_commands
from ..tooling import Action
from ..workspace import Workspace, matches


def _for(rules: Sequence[Rule], tool: str, decision: str) -> list[Rule]:
    return [rule for rule in rules if rule.decision == decision and fnmatchcase(tool, rule.tool or "*")]


def restricted(workspace: Workspace, rules: Sequence[Rule], tool: str) -> Workspace:
    """Path rules go into the workspace, so that they also hold for what a search comes across."""

    def paths(decision: str) -> tuple[str, ...]:
        return tuple(r.path for r in _for(rules, tool, decision) if r.path and not (r.command or r.host))

    if not rules:
        return workspace
    return dataclasses.replace(workspace, barred=paths("deny"), veiled=(*workspace.veiled, *paths("ask")))


def _begins_with(words: list[str], pattern: str) -> bool:
    wanted = pattern.split()
    return len(words) >= len(wanted) and all(map(fnmatchcase, words, wanted))


def _holds(words: list[str], pattern: str) -> bool:
    """`git push` is also in `/usr/bin/git -C . push`."""
    program, *wanted = pattern.split()
    rest = iter(words[1:])
    return fnmatchcase(os.path.basename(words[0]), program) and all(
        any(fnmatchcase(word, part) for word in rest) for part in wanted
    )


def _is_host(host: str, pattern: str) -> bool:
    name = host if host.endswith("]") or ":" not in host else host.rpartition(":")[0]
    pattern = pattern.lower()
    return any(form == pattern or fnmatchcase(form.rstrip("."), pattern) for form in (host, name))


def touching(rules: Sequence[Rule], decision: str, tool: str, action: Action, workspace: Workspace) -> bool:
    """Whether a rule of this kind matches any part of the call."""
    paths = [workspace.relative(path) for path in (*action.reads, *action.writes)]
    return any(
        (not rule.path or any(matches(path, rule.path) for path in paths))
        and (not rule.host or any(_is_host(host, rule.host) for host in action.hosts))
        and (not rule.command or any(w and _holds(w, rule.command) for w in simple_commands(action.command)))
        for rule in _for(rules, tool, decision)
    )


def allowed(rules: Sequence[Rule], tool: str, action: Action, workspace: Workspace) -> bool:
    """Whether one rule covers the whole call: a rule for a path says nothing of a command."""
    paths = [*action.reads, *action.writes]

    def covers(rule: Rule) -> bool:
        if not (rule.path or rule.command or rule.host):
            return True
        if rule.path:
            paths_ok = bool(paths) and all(matches(workspace.relative(path), rule.path) for path in paths)
            paths_ok &= bool(action.writes) or "write" not in action.effects
        else:
            paths_ok = not action.writes and not any(map(workspace.hides, paths))
        if rule.command:
            command_ok = is_simple(action.command) and _begins_with(shlex.split(action.command), rule.command)
        else:
            command_ok = "execute" not in action.effects
        if rule.host:
            hosts_ok = bool(action.hosts) and all(_is_host(host, rule.host) for host in action.hosts)
        else:
            hosts_ok = "network" not in action.effects
        return paths_ok and command_ok and hosts_ok

    return any(map(covers, _for(rules, tool, "allow")))
