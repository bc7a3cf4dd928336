"""Records, read from the tables."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec.structs import replace

from ..messages import Message, Stretch, Usage, digest, well_formed
from ..records import CachedStep, Change, Entry, Fact, Session, Spending, Turn, lineage

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

T = TypeVar("T")
Row = tuple[Any, ...]

# These grow without bound and have no index, which DuckDB would keep in memory and rewrite at
# checkpoints. Scanning `session_key`, four bytes a row, finds a session's rows as quickly.
KEYS = {
    "turns": ("id",),
    "messages": ("turn_id", "position"),
    "changes": ("turn_id", "position"),
    "steps": ("thread",),
}
_OWN = "WHERE session_key = ? AND session_id = ?"


def owner(session_id: str) -> tuple[int, str]:
    return zlib.crc32(well_formed(session_id).encode()), session_id


def step_number(workspace: str, key: str) -> int:
    """Scanning a column of these is as quick as an index."""
    return int(digest(well_formed(f"{workspace} {key}").encode())[:15], 16)


def as_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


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
    """Sessions that were deleted while another process was still at work in them, or never got whole."""
    written = " UNION ".join(f"SELECT session_id FROM {table}" for table in KEYS)
    sql = f"({written}) INTERSECT SELECT session_id FROM erased EXCEPT SELECT id FROM sessions"
    return [id for (id,) in _select(db, sql)]


def workspaces(db: DuckDBPyConnection) -> list[str]:
    sql = "SELECT workspace FROM sessions UNION SELECT workspace FROM facts ORDER BY 1"
    return [path for (path,) in _select(db, sql)]


def of_workspace(db: DuckDBPyConnection, old: str, new: str) -> list[Session | CachedStep | Fact]:
    """The records that name the old one, made to name the new."""
    steps = "SELECT record FROM steps WHERE (record ->> 'workspace') = ? ORDER BY rowid"
    found: list[Session | CachedStep | Fact] = [
        *_records(db, CachedStep, steps, old),
        *facts(db, old),
        *sessions(db, old, None, "", 1 << 31),
    ]
    return [replace(record, workspace=new) for record in found]


def facts(db: DuckDBPyConnection, workspace: str) -> list[Fact]:
    found = _records(db, Fact, "SELECT record FROM facts WHERE workspace = ? ORDER BY rowid", workspace)
    return [replace(fact, workspace=workspace) for fact in found]


def branch(db: DuckDBPyConnection, session_id: str, turn_id: str) -> list[tuple[Turn, list[Message]]]:
    tree = _records(db, Turn, f"SELECT record FROM turns {_OWN}", *owner(session_id))
    path: dict[str, tuple[Turn, list[Message]]] = {turn.id: (turn, []) for turn in lineage(tree, turn_id)}
    for entry in entries(db, session_id, path):
        path[entry.turn_id][1].append(entry.message)
    return list(path.values())


def turns(db: DuckDBPyConnection, session_id: str) -> list[Turn]:
    sql = f"SELECT record FROM turns {_OWN}"
    children: dict[str | None, list[Turn]] = {}
    for turn in sorted(_records(db, Turn, sql, *owner(session_id)), key=lambda t: (t.created, t.id))[::-1]:
        children.setdefault(turn.parent_id, []).append(turn)
    found, waiting = [], children.pop(None, [])
    while waiting:
        found.append(waiting.pop())
        waiting += children.pop(found[-1].id, [])
    return found


def entries(db: DuckDBPyConnection, session_id: str, turn_ids: Iterable[str]) -> list[Entry]:
    sql = f"""SELECT turn_id, position, created, content, rest FROM messages
        {_OWN} AND turn_id IN (SELECT unnest(?::JSON::VARCHAR[]))"""
    found: dict[str, list[Entry]] = {id: [] for id in map(well_formed, turn_ids)}
    for turn, position, created, content, rest in _select(db, sql, *owner(session_id), as_json([*found])):
        message = replace(msgspec.json.decode(rest, type=Message), content=content)
        found[turn].append(Entry(session_id, turn, position, message, created))
    return [entry for its in found.values() for entry in sorted(its, key=lambda entry: entry.position)]


def size(db: DuckDBPyConnection, session_id: str) -> int:
    sql = f"SELECT sum(strlen(content) + strlen(rest) + 200) FROM messages {_OWN}"
    ((total,),) = _select(db, sql, *owner(session_id))
    return int(total or 0)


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
    own = () if session_id is None else owner(session_id)
    day = "(DATE '1970-01-01' + floor(created / 86400)::INTEGER)::VARCHAR"
    sql = f"""SELECT {day}, model, {counts}, sum(cost)
        FROM usage {_OWN if own else ""} GROUP BY 1, 2 ORDER BY 1, 2"""
    return [Spending(day, model, Usage(*usage)) for day, model, *usage in _select(db, sql, *own)]
