"""Records as rows, and back."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec.structs import replace

from ..messages import Message, Stretch, Usage, digest, well_formed
from ..records import CachedStep, Change, Entry, Fact, Session, Spending, Turn
from . import pages
from .journal import Batch

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

T = TypeVar("T")
Row = tuple[Any, ...]

_STATEMENT_BYTES = 1 << 20
# These grow without bound and have no index, which DuckDB would keep in memory and rewrite at
# checkpoints. Scanning `session_key`, four bytes a row, finds a session's rows as quickly.
_KEYS = {
    "turns": ("id",),
    "messages": ("turn_id", "position"),
    "changes": ("turn_id", "position"),
    "steps": ("thread",),
}


def _owner(session_id: str) -> tuple[int, str]:
    return zlib.crc32(well_formed(session_id).encode()), session_id


def step_number(workspace: str, key: str) -> int:
    """Scanning a column of these is as quick as an index."""
    return int(digest(well_formed(f"{workspace} {key}").encode())[:15], 16)


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _rows(batch: Batch) -> Iterator[tuple[str, object, Row]]:
    """Each record's table, identity and columns."""
    for s in batch.sessions:
        yield "sessions", s.id, (s.id, s.workspace, s.name, s.title, s.updated, _json(s))
    for t in batch.turns:
        yield "turns", (t.session_id, t.id), (*_owner(t.session_id), t.id, t.parent_id, _json(t))
    for stretch in batch.stretches:
        written = min([batch.time, *(e.created for e in batch.entries)])
        yield "stretches", stretch.id, (stretch.id, written, _json(stretch))
    for c in batch.changes:
        place = (*_owner(c.session_id), c.turn_id, c.position)
        yield "changes", place, (*place, _json(c))
    for cached in batch.steps:
        step, owner = cached.step, (*_owner(cached.session_id), cached.step.thread)
        numbers = step_number(cached.workspace, step.key), step_number(cached.workspace, step.after)
        yield "steps", owner, (*owner, *numbers, _json(cached))
    for fact in batch.facts:
        yield "facts", fact.id, pages.row(fact)
    for e in batch.entries:
        place, m = (*_owner(e.session_id), e.turn_id, e.position), e.message
        said = (m.role, m.content, m.model, m.stretch, m.usage and _json(m.usage))
        yield "messages", place, (*place, e.created, *said, _json(replace(m, content="")))


def fold(db: DuckDBPyConnection, batches: Iterable[tuple[Batch, int]]) -> None:
    """Apply batches, each with its size in bytes, in order."""
    tables: dict[str, dict[object, Row]] = {}
    waiting = 0
    for batch, size in batches:
        for table, identity, row in _rows(batch):
            tables.setdefault(table, {})[identity] = row
        waiting += size
        if waiting > _STATEMENT_BYTES or batch.deleted is not None:
            _commit(db, tables, batch.deleted)
            tables, waiting = {}, 0
    _commit(db, tables, None)


def _commit(db: DuckDBPyConnection, tables: dict[str, dict[object, Row]], deleted: str | None) -> None:
    db.begin()
    for table, rows in tables.items():
        _put(db, table, [list(column) for column in zip(*rows.values(), strict=True)])
    if deleted is not None:
        _delete(db, deleted)
    if deleted is not None or "facts" in tables:
        pages.prune(db)
    db.commit()


def _put(db: DuckDBPyConnection, table: str, columns: list[list[Any]]) -> None:
    def select(count: int) -> str:
        return "SELECT " + ", ".join(["unnest(?)"] * count)

    numbered = f"SELECT *, nextval('numbers') FROM ({select(len(columns))})"
    if table == "sessions":
        db.execute(f"INSERT OR REPLACE INTO sessions {numbered}", columns)
    elif table == "facts":
        pages.put(db, columns)
    elif table == "stretches":
        again = "ON CONFLICT DO UPDATE SET written = excluded.written"
        db.execute(f"INSERT INTO stretches {select(len(columns))} {again}", columns)
    else:
        key = ("session_key", "session_id", *_KEYS[table])
        owners = ", ".join(map(str, set(columns[0])))
        db.execute(
            f"DELETE FROM {table} WHERE session_key IN ({owners}) "
            f"AND ({', '.join(key)}) IN ({select(len(key))})",
            columns[: len(key)],
        )
        db.execute(
            f"INSERT INTO {table} {numbered if table == 'messages' else select(len(columns))}", columns
        )


def _delete(db: DuckDBPyConnection, session_id: str) -> None:
    # Sessions share stretches. One that was written again since is about to be used by another.
    db.execute(
        """DELETE FROM stretches WHERE id IN (
            SELECT stretch_id FROM messages GROUP BY stretch_id HAVING bool_and(session_id = $1)
        ) AND written <= (SELECT max(created) FROM messages WHERE session_id = $1)""",
        [session_id],
    )
    for table in _KEYS:
        db.execute(f"DELETE FROM {table} WHERE session_key = ? AND session_id = ?", _owner(session_id))
    db.execute("DELETE FROM sessions WHERE id = ?", [session_id])
    db.execute("INSERT INTO erased (session_id) VALUES (?)", [session_id])


def _select(db: DuckDBPyConnection, sql: str, *values: object) -> Iterator[Row]:
    db.execute(sql, [well_formed(value) if isinstance(value, str) else value for value in values])
    # Fetching several rows holds the GIL for as long as they all take to convert.
    yield from iter(db.fetchone, None)


def _records(db: DuckDBPyConnection, kind: type[T], sql: str, *values: object) -> list[T]:
    return [msgspec.json.decode(record, type=kind) for (record,) in _select(db, sql, *values)]


def session(db: DuckDBPyConnection, id: str) -> Session | None:
    return next(iter(_records(db, Session, "SELECT record FROM sessions WHERE id = ?", id)), None)


def sessions(
    db: DuckDBPyConnection, workspace: str | None, name: str | None, search: str, limit: int
) -> list[Session]:
    found = """contains(lower(title), lower($3)) OR id IN (
        SELECT session_id FROM messages
        WHERE role IN ('user', 'assistant') AND contains(lower(content), lower($3))
    )"""
    sql = f"""SELECT record FROM sessions
        WHERE ($1 IS NULL OR workspace = $1) AND ($2 IS NULL OR name = $2)
            AND ({found if search else "$3 = ''"})
        ORDER BY updated DESC, id LIMIT $4"""
    return _records(db, Session, sql, workspace, name, search, min(max(limit, 0), 1 << 31))


def unused_since(db: DuckDBPyConnection, time: float) -> list[str]:
    return [id for (id,) in _select(db, "SELECT id FROM sessions WHERE updated < ?", time)]


def written_after_deletion(db: DuckDBPyConnection) -> list[str]:
    """Sessions that were deleted while another process was still at work in them."""
    written = " UNION ".join(f"SELECT session_id FROM {table}" for table in _KEYS)
    sql = f"({written}) INTERSECT SELECT session_id FROM erased EXCEPT SELECT id FROM sessions"
    return [id for (id,) in _select(db, sql)]


def workspaces(db: DuckDBPyConnection) -> list[str]:
    return [
        path
        for (path,) in _select(
            db, "SELECT workspace FROM sessions UNION SELECT workspace FROM facts ORDER BY 1"
        )
    ]


def of_workspace(db: DuckDBPyConnection, workspace: str) -> list[Session | CachedStep | Fact]:
    """The records that name it."""
    steps = "SELECT record FROM steps WHERE (record ->> 'workspace') = ? ORDER BY rowid"
    return [
        *_records(db, CachedStep, steps, workspace),
        *pages.facts(db, workspace),
        *sessions(db, workspace, None, "", 1 << 31),
    ]


def branch(db: DuckDBPyConnection, session_id: str, turn_id: str) -> list[tuple[Turn, list[Message]]]:
    own = "WHERE session_key = ? AND session_id = ?"
    turns = {t.id: t for t in _records(db, Turn, f"SELECT record FROM turns {own}", *_owner(session_id))}
    path: dict[str, list[tuple[int, Message]]] = {}
    at: str | None = turn_id
    while at in turns and at not in path:
        path[at] = []
        at = turns[at].parent_id
    sql = f"SELECT turn_id, position, content, rest FROM messages {own}"
    for turn, position, content, rest in _select(db, sql, *_owner(session_id)) if path else ():
        if turn in path:
            path[turn].append((position, replace(msgspec.json.decode(rest, type=Message), content=content)))
    return [(turns[id], [message for _, message in sorted(path[id])]) for id in reversed(path)]


def turns(db: DuckDBPyConnection, session_id: str) -> list[Turn]:
    sql = "SELECT record FROM turns WHERE session_key = ? AND session_id = ?"
    children: dict[str | None, list[Turn]] = {}
    for turn in sorted(_records(db, Turn, sql, *_owner(session_id)), key=lambda t: (t.created, t.id))[::-1]:
        children.setdefault(turn.parent_id, []).append(turn)
    found, waiting = [], children.pop(None, [])
    while waiting:
        found.append(waiting.pop())
        waiting += children.pop(found[-1].id, [])
    return found


def entries(db: DuckDBPyConnection, session_id: str, turn_ids: Iterable[str]) -> list[Entry]:
    sql = """SELECT turn_id, position, created, content, rest FROM messages
        WHERE session_key = ? AND session_id = ? AND turn_id IN (SELECT unnest(?::JSON::VARCHAR[]))"""
    found: dict[str, list[Entry]] = {id: [] for id in turn_ids}
    for turn, position, created, content, rest in _select(db, sql, *_owner(session_id), _json([*found])):
        message = replace(msgspec.json.decode(rest, type=Message), content=content)
        found[turn].append(Entry(session_id, turn, position, message, created))
    return [entry for its in found.values() for entry in sorted(its, key=lambda entry: entry.position)]


def count_messages(db: DuckDBPyConnection, session_id: str) -> int:
    sql = "SELECT count(*) FROM messages WHERE session_key = ? AND session_id = ?"
    ((count,),) = _select(db, sql, *_owner(session_id))
    return int(count)


def stretch(db: DuckDBPyConnection, id: str) -> Stretch | None:
    return next(iter(_records(db, Stretch, "SELECT record FROM stretches WHERE id = ?", id)), None)


def changes(db: DuckDBPyConnection, turn_id: str) -> list[Change]:
    return _records(db, Change, "SELECT record FROM changes WHERE turn_id = ? ORDER BY position", turn_id)


def steps(db: DuckDBPyConnection, keys: Iterable[int]) -> list[CachedStep]:
    return _records(db, CachedStep, f"SELECT record FROM steps WHERE key IN ({', '.join(map(str, keys))})")


def keys_after(db: DuckDBPyConnection, after: int) -> set[int]:
    return {key for (key,) in _select(db, "SELECT key FROM steps WHERE after = ?", after)}


def steps_after(db: DuckDBPyConnection, after: int) -> list[CachedStep]:
    return _records(
        db, CachedStep, "SELECT record FROM steps WHERE after = ? ORDER BY rowid DESC LIMIT 200", after
    )


def spending(db: DuckDBPyConnection, session_id: str | None) -> list[Spending]:
    counts = ", ".join(f"coalesce(sum({name}), 0)" for name in Usage.__struct_fields__ if name != "cost")
    own = () if session_id is None else _owner(session_id)
    day = "(DATE '1970-01-01' + floor(created / 86400)::INTEGER)::VARCHAR"
    sql = f"""SELECT {day}, model, {counts}, sum(cost)
        FROM usage {"WHERE session_key = ? AND session_id = ?" if own else ""} GROUP BY 1, 2 ORDER BY 1, 2"""
    return [Spending(day, model, Usage(*usage)) for day, model, *usage in _select(db, sql, *own)]
