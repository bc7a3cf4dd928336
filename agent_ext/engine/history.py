"""A session's stored messages, a page at a time.

Holding all of a long session at once would stall the event loop, when it is collected and when it is freed.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence

import msgspec
from msgspec.structs import replace

from ..interfaces import Store
from ..memory import DuckStore
from ..records import Entry, Record, Session, Turn, lineage

PAGE = 1_000
"""Turns."""


async def path(store: Store, session_id: str, head: str | None) -> list[Turn]:
    """The turns from the root down to `head`; none if the session has no such turn."""
    return await asyncio.to_thread(lineage, await store.turns(session_id), head) if head else []


def pages(turns: Sequence[Turn]) -> list[Sequence[Turn]]:
    return [turns[start : start + PAGE] for start in range(0, len(turns), PAGE)]


async def entries(store: Store, page: Sequence[Turn]) -> list[Entry]:
    return await store.entries(page[0].session_id, [turn.id for turn in page])


async def add(store: Store, session: Session, records: AsyncIterator[list[Record]], *, index: bool) -> None:
    """Store a new session, whole or not at all."""
    if isinstance(store, DuckStore):
        await store.add(session, records, index=index)
    else:
        await store.write(session, *[record async for page in records for record in page])


def shown(page: Sequence[Entry]) -> list[msgspec.Raw]:
    """Each message as JSON, with its `turn_id`, and without what only a provider needs."""
    encode = msgspec.json.encode
    bare = ((entry.turn_id, replace(entry.message, native=None, stretch="", kept=())) for entry in page)
    return [msgspec.Raw(encode(msgspec.to_builtins(message) | {"turn_id": id})) for id, message in bare]
