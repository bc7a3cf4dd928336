"""What the index reads from the database. Writes and erasures are numbered, in one sequence."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from ..messages import Message
from ..records import Entry

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

SLICE = 2_000
_SLICE_CHARACTERS = 2_000_000
MAX_CHARACTERS = 200_000
"""How much of one message can be found."""
# Handing megabytes to Python holds the GIL, so what is never searched stays in the database.
_SEARCHED = f"left(content, {MAX_CHARACTERS})"
_LIGHT = """CASE WHEN strlen(rest) < 4000 THEN rest
    ELSE json_merge_patch(rest, '{"images": null, "kept": null, "native": null, "context": null}') END"""


@dataclass(frozen=True)
class Mark:
    database: float = 0.0
    """When it was made, which tells it from one that has taken its place."""
    number: int = 0


@dataclass(frozen=True)
class Slice:
    """What has happened between two marks."""

    start: Mark
    end: Mark
    erased: list[str]
    workspaces: dict[str, str]
    entries: dict[int, Entry]
    last: bool = False
    """Nothing was newer when it was read."""


def after(db: DuckDBPyConnection, start: Mark) -> Slice | None:
    ((database, newest),) = db.execute(
        """SELECT min(applied), greatest((SELECT max(number) FROM messages WHERE number >= $1),
            (SELECT max(number) FROM sessions WHERE number >= $1), (SELECT max(number) FROM erased), 0)
        FROM migrations""".replace("$1", str(start.number))
    ).fetchall()
    if database != start.database or newest < start.number:  # Another one, or an older copy.
        return Slice(start, Mark(database), [], {}, {})
    if newest == start.number:
        return None
    end = min(newest, start.number + SLICE)
    between = f"number > {start.number} AND number <= {end}"
    entries = _entries(db, between, _SEARCHED, _SLICE_CHARACTERS)
    if sum(len(entry.message.content) for entry in entries.values()) >= _SLICE_CHARACTERS:
        end = max(entries)
        between += f" AND number <= {end}"
    erased = [id for (id,) in db.execute(f"SELECT session_id FROM erased WHERE {between}").fetchall()]
    workspaces = db.execute(
        f"SELECT id, workspace FROM sessions WHERE {between} OR id IN (SELECT unnest(?::VARCHAR[]))",
        [list({entry.session_id for entry in entries.values()})],
    ).fetchall()
    return Slice(start, Mark(database, end), erased, dict(workspaces), entries, last=end == newest)


def entries(db: DuckDBPyConnection, numbers: Collection[int], *, whole: bool) -> dict[int, Entry]:
    """Unless `whole`, only as much of each text as is searched."""
    where = f"number IN ({', '.join(map(str, numbers))})"
    return _entries(db, where, "content" if whole else _SEARCHED) if numbers else {}


def _entries(db: DuckDBPyConnection, where: str, text: str, room: float = float("inf")) -> dict[int, Entry]:
    # Rows come as they were inserted, which is in the order of their numbers.
    db.execute(
        f"SELECT number, session_id, turn_id, position, created, {text}, {_LIGHT} FROM messages WHERE {where}"
    )
    found = {}
    while room > 0 and (row := db.fetchone()):
        number, session, turn, position, created, content, rest = row
        message = replace(msgspec.json.decode(rest, type=Message), content=content)
        found[number] = Entry(session, turn, position, message, created)
        room -= len(content)
    return found


def calls(message: Message) -> str:
    return "\n".join(
        f"{call.name}: {' '.join(map(str, call.arguments.values()))}"
        for call in message.tool_calls
        if call.name != "search_memory"
    )


def searchable(message: Message) -> str:
    """A search's own results, and summaries, would only repeat what is found anyway."""
    if message.role == "compaction" or message.name == "search_memory":
        return ""
    return f"{message.content}\n{calls(message)}".strip()[:MAX_CHARACTERS]
