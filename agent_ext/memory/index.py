"""The search index: an SQLite file that follows the database, and can be made anew from it. All of it blocks.

A passage is a message that has text. Its id is its session's id, shifted, plus its place among that
session's passages, so that neighbours in a conversation have neighbouring ids.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ..messages import digest, well_formed
from ..ranking import terms
from ..records import Entry
from .failures import unusable
from .feed import Mark, Slice, searchable

SHIFT = 24
PLACES = (1 << SHIFT) - 1
CODE_BYTES = 64
_VERSION = 1

# Each term is indexed behind its workspace's tag, so a query can't meet another workspace's words.
_TAGGED = "replace(' ' || rtrim({0}.terms), '  ', ' ' || {0}.tag)"
_ADD = f"INSERT INTO words(rowid, terms) VALUES (new.id, {_TAGGED.format('new')});"
_REMOVE = f"INSERT INTO words(words, rowid, terms) VALUES ('delete', old.id, {_TAGGED.format('old')});"
_SCHEMA = f"""
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS mark AS SELECT 0.0 AS database, 0 AS number, 0 AS version;
    CREATE TABLE IF NOT EXISTS sessions (
        id INTEGER PRIMARY KEY AUTOINCREMENT, name TEXT UNIQUE, tag TEXT, count INTEGER DEFAULT 0,
        length INTEGER DEFAULT 0, model TEXT DEFAULT '', embedded INTEGER DEFAULT 0
    );
    CREATE TABLE IF NOT EXISTS passages (
        id INTEGER PRIMARY KEY, number INTEGER, tag TEXT, turn TEXT, position INTEGER, created REAL,
        tools TEXT, private INTEGER, asks INTEGER, length INTEGER, terms TEXT
    );
    CREATE INDEX IF NOT EXISTS recent ON passages (tag, created);
    CREATE INDEX IF NOT EXISTS places ON passages (turn, position);
    CREATE TABLE IF NOT EXISTS vectors (id INTEGER PRIMARY KEY, vector BLOB);
    CREATE TABLE IF NOT EXISTS codes (id INTEGER PRIMARY KEY, signs BLOB);
    CREATE VIRTUAL TABLE IF NOT EXISTS words
        USING fts5(terms, content='', columnsize=0, detail=none, tokenize=ascii);
    CREATE TRIGGER IF NOT EXISTS removed AFTER DELETE ON passages BEGIN {_REMOVE} END;
    CREATE TRIGGER IF NOT EXISTS moved AFTER UPDATE OF tag ON passages BEGIN {_REMOVE} {_ADD} END;
    PRAGMA user_version = {_VERSION};
    COMMIT;
"""
_INDEX_PASSAGES = f"INSERT INTO words(rowid, terms) SELECT id, {_TAGGED.format('passages')} FROM passages"


def tag(workspace: str) -> str:
    return digest(well_formed(workspace).encode())[:12]


def span(session: int) -> tuple[int, int]:
    return session << SHIFT, session << SHIFT | PLACES


@contextmanager
def opened(path: Path, patience: float) -> Iterator[sqlite3.Connection]:
    """Commits at the end. A connection costs little, and with none kept any process can have the file."""
    try:
        if not path.exists():
            path.touch(0o600)
        with closing(sqlite3.connect(path, timeout=patience, isolation_level=None)) as db, db:
            (version,) = db.execute("PRAGMA user_version").fetchone()
            if version > _VERSION:
                raise sqlite3.DatabaseError(f"its format is {version}, which a newer version wrote")
            if not version:
                db.executescript(_SCHEMA)
            yield db
    except (sqlite3.Error, OSError) as error:
        raise unusable(
            path, error, "If the file is damaged, delete it: the next search makes it anew."
        ) from None


def mark(db: sqlite3.Connection) -> Mark:
    return Mark(*db.execute("SELECT database, number FROM mark").fetchone())


def apply(db: sqlite3.Connection, news: Slice) -> None:
    found = {n: (e, terms(text)) for n, e in news.entries.items() if (text := searchable(e.message))}
    db.execute("BEGIN IMMEDIATE")
    if mark(db) != news.start:  # Another process was quicker.
        return
    db.execute("UPDATE mark SET database = ?, number = ?", (news.end.database, news.end.number))
    replaced = news.end.number == 0
    for name in [name for (name,) in db.execute("SELECT name FROM sessions")] if replaced else news.erased:
        _erase(db, name)
    for name, workspace in news.workspaces.items():
        moved = "UPDATE sessions SET tag = ?1 WHERE name = ?2 AND tag != ?1"
        if db.execute(moved, (tag(workspace), name)).rowcount:
            (id,) = db.execute("SELECT id FROM sessions WHERE name = ?", [name]).fetchone()
            db.execute("UPDATE passages SET tag = ? WHERE id BETWEEN ? AND ?", (tag(workspace), *span(id)))
            db.execute("UPDATE mark SET version = version + 1")
    sessions: dict[str, list[tuple[int, Entry, list[str]]]] = {}
    for number, (entry, words) in found.items():
        sessions.setdefault(entry.session_id, []).append((number, entry, words))
    added = [
        id for name, new in sessions.items() for id in _add(db, name, news.workspaces.get(name, ""), new)
    ]
    # In one statement, as each makes a segment of its own.
    db.execute(f"{_INDEX_PASSAGES} WHERE id IN ({', '.join(map(str, added))}) ORDER BY id")


def _erase(db: sqlite3.Connection, name: str) -> None:
    for (id,) in db.execute("SELECT id FROM sessions WHERE name = ?", [name]).fetchall():
        for table in ("passages", "vectors"):
            db.execute(f"DELETE FROM {table} WHERE id BETWEEN ? AND ?", span(id))
        for table in ("sessions", "codes"):
            db.execute(f"DELETE FROM {table} WHERE id = ?", [id])
        db.execute("UPDATE mark SET version = version + 1")


def _add(
    db: sqlite3.Connection, name: str, workspace: str, new: list[tuple[int, Entry, list[str]]]
) -> list[int]:
    db.execute("INSERT OR IGNORE INTO sessions (name, tag) VALUES (?, ?)", (name, tag(workspace)))
    session, own_tag, count, length, embedded = db.execute(
        "SELECT id, tag, count, length, embedded FROM sessions WHERE name = ?", [name]
    ).fetchone()
    known, private = {}, {}
    for turn in {entry.turn_id for _, entry, _ in new} if count else ():
        earlier = "SELECT position, id, length, private FROM passages WHERE turn = ? AND +id BETWEEN ? AND ?"
        for position, id, size, was_private in db.execute(earlier, (turn, *span(session))):
            known[turn, position], private[turn] = (id, size), was_private
    rows = []
    for number, entry, words in new:
        message, turn = entry.message, entry.turn_id
        if message.role == "user":
            private[turn] = bool(message.details.get("private"))
        id, size = known.get((turn, entry.position), (session << SHIFT | count, 0))
        if id & PLACES < count:  # Written again.
            db.execute("DELETE FROM passages WHERE id = ?", [id])
            embedded = min(embedded, id & PLACES)
        count, length = max(count, (id & PLACES) + 1), length + len(words) - size
        tools = " ".join([message.name, *(call.name for call in message.tool_calls)])
        about = f" {tools} ", private.get(turn, False), "?" in message.content[-200:], len(words)
        # Two spaces apart, so that counting a term finds two in a row.
        rows.append(
            (id, number, own_tag, turn, entry.position, entry.created, *about, f" {'  '.join(words)} ")
        )
    db.executemany(f"INSERT INTO passages VALUES ({', '.join('?' * 11)})", rows)
    counts = "UPDATE sessions SET count = ?, length = ?, embedded = ? WHERE id = ?"
    db.execute(counts, (count, length, embedded, session))
    return [row[0] for row in rows]


def vacuum(db: sqlite3.Connection) -> None:
    """Removing a passage only adds marks against its words, so those are indexed afresh."""
    db.executescript(
        f"BEGIN; INSERT INTO words(words) VALUES ('delete-all'); {_INDEX_PASSAGES}; COMMIT; VACUUM"
    )
