"""The wiki's rows: one for each fact, so that a session takes with it exactly what came from it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from ..messages import well_formed
from ..records import Fact

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


def row(fact: Fact) -> tuple[str, str, str, str | None]:
    record = msgspec.json.encode(replace(fact, workspace="")).decode()
    return fact.id, fact.workspace, fact.session_id, record if fact.text else None


def put(db: DuckDBPyConnection, columns: Iterable[list[object]]) -> None:
    db.execute("INSERT OR REPLACE INTO facts SELECT unnest(?), unnest(?), unnest(?), unnest(?)", columns)


def prune(db: DuckDBPyConnection) -> None:
    """Drop what was erased, and what deleted sessions gave, also where a summary outlasted its session."""
    orphan = "session_id <> '' AND session_id NOT IN (SELECT id FROM sessions)"
    db.execute(f"DELETE FROM facts WHERE record IS NULL OR {orphan}")


def facts(db: DuckDBPyConnection, workspace: str) -> list[Fact]:
    db.execute("SELECT record FROM facts WHERE workspace = ? ORDER BY rowid", [well_formed(workspace)])
    found: list[Fact] = []
    while rows := db.fetchmany(64):
        found += (replace(msgspec.json.decode(record, type=Fact), workspace=workspace) for (record,) in rows)
    return found
