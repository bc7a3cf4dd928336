"""Sessions to files, and files to sessions."""

import asyncio
from collections.abc import Sequence
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ...api import Name
from ...errors import BadRequest
from ...records import Entry, Session, Turn
from ...secrets import Secrets
from ..core import Engine
from ..routing import route
from . import codex, plain, transcript
from .admission import Admission
from .transcript import Lines, Said, Transcript

MAX_BYTES = 250_000_000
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

    def __init__(self, engine: Engine, workspace: str | None) -> None:
        self._engine, self._workspace = engine, str(engine.setup.workspaces.find(workspace))
        self._known: dict[str, Session] | None = None

    async def add(self, data: bytes) -> Imported:
        store, secrets = self._engine.store, self._engine.setup.secrets
        session, turns, entries = await asyncio.to_thread(_admit, data, self._workspace, secrets)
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
    return await Importer(engine, workspace).add(body)
