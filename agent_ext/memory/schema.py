"""The tables. The format version is the number of migrations applied: add at the end, and edit none."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import StoreError
from .failures import ELSEWHERE

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

MIGRATIONS = {
    "conversations": """
        CREATE TABLE sessions (
            id VARCHAR PRIMARY KEY, workspace VARCHAR, name VARCHAR, title VARCHAR, updated DOUBLE,
            record VARCHAR
        );
        CREATE TABLE turns (
            session_key UINTEGER, session_id VARCHAR, id VARCHAR, parent_id VARCHAR, record VARCHAR
        );
        CREATE TABLE messages (
            session_key UINTEGER, session_id VARCHAR, turn_id VARCHAR, position BIGINT, created DOUBLE,
            role VARCHAR, content VARCHAR, model VARCHAR, stretch_id VARCHAR, usage VARCHAR, rest VARCHAR
        );
        CREATE TABLE stretches (id VARCHAR PRIMARY KEY, written DOUBLE, record VARCHAR);
        CREATE TABLE changes (
            session_key UINTEGER, session_id VARCHAR, turn_id VARCHAR, position BIGINT, record VARCHAR
        );
        CREATE TABLE steps (
            session_key UINTEGER, session_id VARCHAR, thread VARCHAR, key BIGINT, after BIGINT, record VARCHAR
        );
        CREATE VIEW tool_calls AS
            SELECT session_id, turn_id, position, created,
                call ->> 'id' AS id, call ->> 'name' AS name, call -> 'arguments' AS arguments
            FROM (SELECT *, unnest(rest -> '$.tool_calls[*]') AS call FROM messages WHERE role = 'assistant');
        CREATE VIEW usage AS
            SELECT session_key, session_id, turn_id, position, created, model, unnest(from_json(usage, '{
                "input_tokens": "BIGINT", "output_tokens": "BIGINT", "cached_tokens": "BIGINT",
                "cache_write_tokens": "BIGINT", "seconds": "DOUBLE", "cost": "DOUBLE"
            }'))
            FROM messages WHERE role = 'assistant' AND usage IS NOT NULL;
    """,
    "wiki": """
        CREATE TABLE facts (id VARCHAR PRIMARY KEY, workspace VARCHAR, session_id VARCHAR, record VARCHAR);
    """,
    "numbers": """
        CREATE SEQUENCE numbers;
        ALTER TABLE sessions ADD COLUMN number BIGINT DEFAULT nextval('numbers');
        ALTER TABLE messages ADD COLUMN number BIGINT DEFAULT nextval('numbers');
        CREATE TABLE erased (session_id VARCHAR, number BIGINT DEFAULT nextval('numbers'));
    """,
}


def create(db: DuckDBPyConnection) -> None:
    db.execute("CREATE TABLE migrations (version INTEGER, name VARCHAR, applied DOUBLE)")


def migrate(db: DuckDBPyConnection, path: Path) -> None:
    applied = [name for (name,) in db.execute("SELECT name FROM migrations ORDER BY version").fetchall()]
    if applied != list(MIGRATIONS)[: len(applied)]:
        raise StoreError(
            f"{path} is in format {len(applied)}, from a newer agent-ext; this one knows format "
            f"{len(MIGRATIONS)}. Upgrade agent-ext, {ELSEWHERE}"
        )
    for version, (name, sql) in enumerate(MIGRATIONS.items(), 1):
        if version > len(applied):
            db.begin()
            db.execute(sql)
            db.execute("INSERT INTO migrations VALUES (?, ?, epoch(now()))", [version, name])
            db.commit()
