"""`jupyter agent sessions`."""

import argparse
import os
import sys
import time
from pathlib import Path
from typing import get_args
from urllib.parse import urlencode

import msgspec

from ..api import Sessions
from ..client import local
from ..engine.transfer import MAX_BYTES, Format, Importer
from ..errors import BadRequest, NotFound
from ..messages import visible
from ..records import Session
from .options import add_options
from .terminal import note, print_json, print_table

SHORT = 8
SESSION = "its id, the beginning of that, or its name"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", required=True, metavar="ACTION")
    parsers = []
    for action in (_list, _export, _import, _delete):
        parsers.append(
            actions.add_parser(action.__name__[1:], help=action.__doc__, description=action.__doc__)
        )
        add_options(parsers[-1], "workspace")
        parsers[-1].set_defaults(action=action)
    listing, exporting, importing, deleting = parsers
    listing.add_argument("--all", action="store_true", help="those of every workspace")
    listing.add_argument("--json", action="store_true", help="print JSON")
    exporting.add_argument("session", help=SESSION)
    exporting.add_argument("--format", choices=get_args(Format), default="agent", help="default: agent")
    exporting.add_argument("--output", "-o", metavar="FILE", help="a new file; default: standard output")
    importing.add_argument(
        "files", metavar="FILE", nargs="+", help="one conversation each; - is standard input"
    )
    deleting.add_argument("sessions", metavar="SESSION", nargs="+", help=SESSION)


def main(options: argparse.Namespace) -> int:
    return int(options.action(options) or 0)


def listed(workspace: str | None, limit: int = 1_000_000_000) -> list[Session]:
    query = urlencode({"workspace": workspace or "", "limit": limit}, errors="replace")
    return msgspec.convert(local.shared().call("GET", f"sessions?{query}"), Sessions).sessions


def find(word: str, workspace: str) -> Session:
    """A name counts within the workspace, and an id anywhere."""
    found = [session for session in listed(workspace) if word and session.name == word][:1]
    found = found or [session for session in listed(None) if len(word) >= 4 and session.id.startswith(word)]
    if len(found) > 1:
        raise BadRequest(f"{len(found)} sessions begin with {word}. Give more of the id.")
    if not found:
        raise NotFound(f"There is no session {word}. `jupyter agent sessions list --all` shows them.")
    return found[0]


def latest(workspace: str) -> Session:
    for session in listed(workspace):
        if session.head:
            return session
    raise NotFound(f"There is no conversation to resume in {workspace}.")


def _list(options: argparse.Namespace) -> None:
    """List the workspace's sessions, newest first"""
    found = listed(None if options.all else options.workspace)
    if options.json:
        print_json(Sessions(found))
    elif found:
        rows = [["ID", "UPDATED", "NAME", *["WORKSPACE"] * options.all, "TITLE"]]
        for s in found:
            when = time.strftime("%Y-%m-%d %H:%M", time.localtime(s.updated))
            rows.append([s.id[:SHORT], when, s.name or "-", *[s.workspace] * options.all, s.title])
        print_table(rows)
    else:
        note("There are no sessions." if options.all else "There are no sessions here. Try --all.")


def _export(options: argparse.Namespace) -> None:
    """Write a session as JSON Lines"""
    id = find(options.session, options.workspace).id
    data = local.shared().call("GET", f"sessions/{id}/export?format={options.format}")
    if not options.output:
        for line in data.splitlines():
            print_json(msgspec.Raw(line))
        return
    try:
        with open(options.output, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(data)
    except OSError as error:
        raise BadRequest(f"{options.output} can't be made: {error.strerror}. Give another name.") from None


def _import(options: argparse.Namespace) -> int:
    """Add sessions from our own files, Codex's, or lines of role and content"""
    client, failed = local.shared(), False
    setup = client.engine.setup
    importer = Importer(client.engine.store, setup.workspaces.find(options.workspace), setup.secrets)
    for name in options.files:
        try:
            with sys.stdin.buffer if name == "-" else Path(name).expanduser().open("rb") as file:
                done = client.submit(importer.add(file.read(MAX_BYTES + 1))).result()
        except (BadRequest, OSError) as error:
            note(f"Error: {name}: {error.strerror if isinstance(error, OSError) else error}")
            failed = True
            continue
        outcome = (
            f"{done.messages:,} messages"
            if done.added
            else f"already in {done.session.workspace}; left as it is"
        )
        print(visible(f"{done.session.id}  {name}: {outcome}"))
    return failed


def _delete(options: argparse.Namespace) -> None:
    """Delete sessions, with all that is stored of them"""
    for session in {find(word, options.workspace) for word in options.sessions}:
        local.shared().call("DELETE", f"sessions/{session.id}")
        print(visible(f"Deleted {session.id[:SHORT]} {session.title}"))
