"""The journal's batches, applied to the tables."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from .journal import Batch, Batches
from .rows import KEYS, Row, as_json, owner, step_number

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_STATEMENT_BYTES = 1 << 20


def _rows(batch: Batch) -> Iterator[tuple[str, object, Row]]:
    """Each record's table, identity and columns."""
    for s in batch.sessions:
        yield "sessions", s.id, (s.id, s.workspace, s.name, s.title, s.updated, as_json(s))
    for t in batch.turns:
        yield "turns", (t.session_id, t.id), (*owner(t.session_id), t.id, t.parent_id, as_json(t))
    for stretch in batch.stretches:
        written = min([batch.time, *(e.created for e in batch.entries)])
        yield "stretches", stretch.id, (stretch.id, written, as_json(stretch))
    for c in batch.changes:
        place = (*owner(c.session_id), c.turn_id, c.position)
        yield "changes", place, (*place, as_json(c))
    for cached in batch.steps:
        step, thread = cached.step, (*owner(cached.session_id), cached.step.thread)
        numbers = step_number(cached.workspace, step.key), step_number(cached.workspace, step.after)
        yield "steps", thread, (*thread, *numbers, as_json(cached))
    for fact in batch.facts:
        record = as_json(replace(fact, workspace="")) if fact.text else None
        yield "facts", fact.id, (fact.id, fact.workspace, fact.session_id, record)
    for e in batch.entries:
        place, m = (*owner(e.session_id), e.turn_id, e.position), e.message
        said = (m.role, m.content, m.model, m.stretch, m.usage and as_json(m.usage))
        yield "messages", place, (*place, e.created, *said, as_json(replace(m, content="")))


def fold(db: DuckDBPyConnection, batches: Batches) -> None:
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
        # What was erased, and what deleted sessions gave, also where a summary outlasted its session.
        orphan = "session_id <> '' AND session_id NOT IN (SELECT id FROM sessions)"
        db.execute(f"DELETE FROM facts WHERE record IS NULL OR {orphan}")
    db.commit()


def _put(db: DuckDBPyConnection, table: str, columns: list[list[Any]]) -> None:
    def select(count: int) -> str:
        return "SELECT " + ", ".join(["unnest(?)"] * count)

    rows = select(len(columns))
    if table in ("sessions", "messages"):
        rows = f"SELECT *, nextval('numbers') FROM ({rows})"
    if table in KEYS:
        key = ("session_key", "session_id", *KEYS[table])
        owners = ", ".join(map(str, set(columns[0])))
        db.execute(
            f"DELETE FROM {table} WHERE session_key IN ({owners}) "
            f"AND ({', '.join(key)}) IN ({select(len(key))})",
            columns[: len(key)],
        )
        db.execute(f"INSERT INTO {table} {rows}", columns)
    elif table == "stretches":
        db.execute(
            f"INSERT INTO stretches {rows} ON CONFLICT DO UPDATE SET written = excluded.written", columns
        )
    else:
        db.execute(f"INSERT OR REPLACE INTO {table} {rows}", columns)


def _delete(db: DuckDBPyConnection, session_id: str) -> None:
    # Sessions share stretches. One that was written again since is about to be used by another.
    db.execute(
        """DELETE FROM stretches WHERE id IN (
            SELECT stretch_id FROM messages GROUP BY stretch_id HAVING bool_and(session_id = $1)
        ) AND written <= (SELECT max(created) FROM messages WHERE session_id = $1)""",
        [session_id],
    )
    for table in KEYS:
        db.execute(f"DELETE FROM {table} WHERE session_key = ? AND session_id = ?", owner(session_id))
    db.execute("DELETE FROM sessions WHERE id = ?", [session_id])
    db.execute("INSERT INTO erased (session_id) VALUES (?)", [session_id])
