"""Sessions to files, and files to sessions."""

import asyncio
import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ...api import Name
from ...child import Overrun, in_child
from ...errors import AgentError, BadRequest, ToolError
from ...interfaces import Store
from ...memory import DuckStore
from ...records import Entry, Session, Turn
from ...secrets import Secrets
from ..core import Engine
from ..routing import route
from . import codex, plain, transcript
from .admission import Admission
from .transcript import Lines, Said, Transcript

MAX_BYTES = 250_000_000
_IN_PROCESS_BYTES = 500_000
Format = Literal["agent", "codex", "messages"]
_WRITERS = {"agent": transcript.write, "codex": codex.write, "messages": plain.write}
_READERS = {"agent-ext": transcript.read, "session_meta": codex.read}


class Imported(Struct, frozen=True):
    session: Session
    messages: int
    """In the file."""
    added: bool
    """False if the session was here already. It is then left as it is."""


def _admit(data: bytes, workspace: str, secrets: Secrets) -> tuple[Session, list[Turn], list[Entry]]:
    lines = Lines(data)
    try:
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is larger than {MAX_BYTES // 10**6} MB. Split the conversation")
        records = iter(lines)
        if (first := next(records, None)) is None:
            raise ValueError("it is empty")
        read = _READERS.get(str(first.get("type")), plain.read)
        return Admission(secrets, lines).records(read(first, records, lines), workspace)
    except (ValueError, OverflowError, RecursionError) as error:
        where = f"Line {lines.number}" if lines.number else "The file can't be used"
        why = "it is nested too deeply" if isinstance(error, RecursionError) else secrets.redact(str(error))
        raise BadRequest(f"{where}: {why[:300]}. Nothing was imported from this file.") from None


class Importer:
    """Asks the store what it has only once, as a question between two writes makes it catch up."""

    def __init__(self, store: Store, workspace: Path, secrets: Secrets) -> None:
        self._store, self._workspace, self._secrets = store, str(workspace), secrets
        self._known: dict[str, Session] | None = None

    async def add(self, data: bytes) -> Imported:
        store = self._store
        session, turns, entries = await asyncio.to_thread(_admit, data, self._workspace, self._secrets)
        if self._known is None:
            self._known = {known.id: known for known in await store.sessions(limit=1 << 31)}
        if session.id in self._known:
            return Imported(self._known[session.id], len(entries), added=False)
        if session.name and any(
            (s.workspace, s.name) == (session.workspace, session.name) for s in self._known.values()
        ):
            session = replace(session, name="")
        await store.write(session, *turns, *entries)
        self._known[session.id] = session
        return Imported(session, len(entries), added=True)


def _import_apart(data_dir: str, workspace: Path, secrets: Secrets, data: bytes) -> Imported:
    store = DuckStore(Path(data_dir))
    try:
        return asyncio.run(Importer(store, workspace, secrets).add(data))
    except AgentError as error:
        raise ToolError(str(error)) from None
    finally:
        asyncio.run(store.close())


def _export(format: Format, session: Session, turns: Sequence[Turn], entries: Sequence[Entry]) -> bytes:
    said: dict[str, list[Said]] = {turn.id: [] for turn in turns}
    for entry in entries:
        said[entry.turn_id].append(Said(entry.message, entry.created))
    records = _WRITERS[format](Transcript(session, [(turn, said[turn.id]) for turn in turns]))
    return b"".join(msgspec.json.encode(record) + b"\n" for record in records)


@route("GET", "sessions/{id}/export")
async def export_session(engine: Engine, id: str, format: Format = "agent") -> bytes:
    """A session as JSON Lines: its whole tree in our format, or its current branch in another."""
    conversation = await engine.conversation(id)
    async with conversation.lock:
        await conversation.refresh()
        session, turns = conversation.session, await conversation.store.turns(id)
        entries = await conversation.store.entries(id, [turn.id for turn in turns])
    return await asyncio.to_thread(_export, format, session, turns, entries)


@route("POST", "sessions/import", "execute")
async def import_session(engine: Engine, body: bytes, workspace: Name | None = None) -> Imported:
    """Add a session from the raw body: an export, a Codex session, or lines of `{"role", "content"}`."""
    setup = engine.setup
    directory = setup.workspaces.find(workspace)
    if not _IN_PROCESS_BYTES < len(body) <= MAX_BYTES or engine.has_own_store:
        return await Importer(engine.store, directory, setup.secrets).add(body)
    # It is stored as one write, and encoding that holds the GIL.
    work = partial(_import_apart, setup.settings.data_dir, directory, setup.secrets, body)
    try:
        return await in_child(work, 900, 8000, threading.Event())
    except ToolError as error:
        raise BadRequest(f"The import {error}." if isinstance(error, Overrun) else str(error)) from None
