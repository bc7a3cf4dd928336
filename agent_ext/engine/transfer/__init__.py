"""Sessions to files, and files to sessions."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ...api import Name
from ...child import Overrun, in_child
from ...errors import BadRequest
from ...interfaces import Store
from ...memory import DuckStore
from ...records import Entry, Record, Session, Turn
from ...secrets import Secrets
from .. import history
from ..core import Engine
from ..finding import archive
from ..routing import BodyLimit, route
from . import codex, plain, transcript
from .admission import Admission
from .transcript import Lines, Said, Transcript

T = TypeVar("T")

MAX_BYTES = 250_000_000
_EXPORTED_HERE, _IMPORTED_HERE = 8_000_000, 500_000
"""Up to so many bytes, the work needs no process of its own."""
_PAGE = 2_000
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


async def _pages(records: list[Record]) -> AsyncIterator[list[Record]]:
    for start in range(0, len(records), _PAGE):
        yield records[start : start + _PAGE]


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
        await history.add(store, session, _pages([*turns, *entries]), index=True)
        self._known[session.id] = session
        return Imported(session, len(entries), added=True)


async def _apart(engine: Engine, what: str, work: Callable[[Store], Coroutine[Any, Any, T]]) -> T:
    """In a process of its own, as making, encoding and freeing so many records holds the GIL."""
    try:
        call = partial(_with_store, engine.setup.settings.data_dir, work)
        return await in_child(call, 900, 8000, threading.Event())
    except Overrun as error:
        raise BadRequest(f"The {what} {error}.") from None


def _with_store(data_dir: str, work: Callable[[Store], Coroutine[Any, Any, T]]) -> T:
    store = DuckStore(Path(data_dir))
    try:
        return asyncio.run(work(store))
    finally:
        asyncio.run(store.close())


async def _import(workspace: Path, secrets: Secrets, data: bytes, store: Store) -> Imported:
    return await Importer(store, workspace, secrets).add(data)


async def _export(format: Format, session: Session, store: Store) -> bytes:
    turns = await store.turns(session.id)
    entries = await store.entries(session.id, [turn.id for turn in turns])
    return await asyncio.to_thread(_written, format, session, turns, entries)


def _written(format: Format, session: Session, turns: Sequence[Turn], entries: Sequence[Entry]) -> bytes:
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
        work, store = partial(_export, format, conversation.session), conversation.store
        if engine.has_own_store or await archive(store).size(id) <= _EXPORTED_HERE:
            return await work(store)
        return await _apart(engine, "export", work)


@route("POST", "sessions/import", limit=lambda engine: BodyLimit(MAX_BYTES, "the limit for an import"))
async def import_session(engine: Engine, body: bytes, workspace: Name | None = None) -> Imported:
    """Add a session from the raw body: an export, a Codex session, or lines of `{"role", "content"}`."""
    work = partial(_import, engine.setup.workspaces.find(workspace), engine.setup.secrets, body)
    if not _IMPORTED_HERE < len(body) <= MAX_BYTES or engine.has_own_store:
        return await work(engine.store)
    return await _apart(engine, "import", work)
