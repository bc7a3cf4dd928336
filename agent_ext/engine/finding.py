"""A search of the memory, as a model or a person reads it."""

import asyncio
import re
import time
from collections import Counter

from ..api import Found, Hit, MemoryQuery
from ..errors import ConfigError
from ..interfaces import Store
from ..memory import DuckStore
from ..memory.feed import MAX_CHARACTERS
from ..ranking import terms
from ..wiki.pages import Page
from ..wiki.recall import quoted, recall
from .setup import Setup

NOTHING = "Nothing was found. Try other words, or fewer filters."


def archive(store: Store) -> DuckStore:
    if not isinstance(store, DuckStore):
        raise ConfigError("That needs the built-in store, and this agent keeps its conversations elsewhere.")
    return store


async def find(
    setup: Setup, store: Store, workspace: str, query: MemoryQuery, private: bool = False, turn: str = ""
) -> Found:
    """`turn` is left out, as whoever asks has it before them."""
    from ..memory.search import Bounds

    embedder = setup.embedder
    # Making vectors would send earlier conversations to the provider.
    if private and embedder and not embedder.local:
        embedder = None
    return await archive(store).recall.search(query, Bounds(workspace, private, turn), embedder)


async def described(setup: Setup, found: Found, query: str, room: int) -> list[tuple[str, str, str]]:
    """For each hit: when, who, and the part of it that matches best."""

    def describe(hit: Hit) -> tuple[str, str, str]:
        text = setup.secrets.redact(f"{hit.text}\n{hit.calls}".strip())
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(hit.created))
        return when, hit.tool or hit.role, excerpt(text, query, room)

    # A fork holds copies of its origin's messages.
    return await asyncio.to_thread(lambda: list(dict.fromkeys(map(describe, found.hits))))


def excerpt(text: str, query: str, room: int) -> str:
    if len(text) <= room:
        return text
    wanted, step = set(terms(query)), room // 2
    pieces = re.finditer(rf".{{1,{step}}}\w{{0,20}}", text[:MAX_CHARACTERS], re.DOTALL)
    held = {piece.start(): wanted.intersection(terms(piece[0])) for piece in pieces}
    spread = Counter(term for its in held.values() for term in its)
    start = max(0, max(held, key=lambda at: sum(1 / spread[term] for term in held[at])) - step // 2)
    return f"{'…' * (start > 0)}{text[start : start + room]}{'…' * (start + room < len(text))}"


async def pages(store: Store, workspace: str, query: MemoryQuery) -> list[Page]:
    """A page has no tool or time of its own, so a search by those finds none."""
    if query.tool or query.days or query.by == "recency" or not query.q.strip():
        return []
    return await recall(store, workspace, query.q, limit=3, budget=800)


async def for_model(setup: Setup, found: Found, wiki: list[Page], query: str) -> str:
    hits = [f"[{when}, {who}] {text}" for when, who, text in await described(setup, found, query, 800)]
    return "\n\n".join(filter(None, [quoted(wiki), *hits, NOTHING * (not hits and not wiki), found.notice]))
