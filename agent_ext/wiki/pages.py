"""Pages, as they follow from a workspace's facts, and the facts to write in order to change them."""

import asyncio
import re
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from ..errors import NotFound
from ..interfaces import Store
from ..messages import digest, well_formed
from ..records import Fact, PageKind
from . import graph

TITLE_CHARACTERS = 80
FACT_CHARACTERS = 2_000
_LINK = re.compile(r"\[\[([^\[\]\n]{1,200})\]\]")


class Page(Struct, frozen=True):
    id: str
    title: str
    kind: PageKind
    facts: list[Fact]
    """Oldest first. `[[Title]]` in a fact's text is a link."""
    retired: list[Fact]
    """What later facts have replaced. No model sees these."""
    links: list[str]
    """The ids of the pages that it links to."""
    rank: float
    """Its PageRank. A wiki's ranks add up to 1."""
    updated: float

    @property
    def text(self) -> str:
        return "\n".join([f"## {self.title}", *(f"- {fact.text}" for fact in self.facts)])


def one_line(text: str, characters: int) -> str:
    return " ".join(well_formed(text).split())[:characters].strip()


def key(text: str) -> str:
    """The same for texts that differ only in case and spacing."""
    return digest(one_line(text, len(text)).casefold().encode())


def erased(facts: Iterable[Fact]) -> list[Fact]:
    return [Fact(id=fact.id, workspace=fact.workspace, title="", text="") for fact in facts]


class Wiki:
    def __init__(self, facts: Iterable[Fact]) -> None:
        self.facts = {fact.id: fact for fact in sorted(facts, key=lambda fact: (fact.created, fact.position))}
        filed: dict[str, tuple[list[Fact], list[Fact]]] = {}
        for fact in self.facts.values():
            # Only while a successor exists, so that a deleted session takes its corrections with it.
            is_retired = any(id in self.facts for id in fact.replaced_by)
            filed.setdefault(fact.page, ([], []))[is_retired].append(fact)
        # A page also answers to the titles that it had before it was renamed or merged.
        self._names = {id: id for id in filed} | {key(f.title): f.page for f in self.facts.values()}
        links = {id: self._links(id, current) for id, (current, _) in filed.items()}
        ranks = graph.pagerank(links)
        self.pages: dict[str, Page] = {}
        """By id, the highest rank first."""
        for id in sorted(filed, key=ranks.__getitem__)[::-1]:
            current, retired = filed[id]
            first = min(current + retired, key=lambda fact: (key(fact.title) != id, fact.created))
            updated = max(fact.created for fact in current + retired)
            self.pages[id] = Page(
                id, first.title, first.kind, current, retired, links[id], ranks[id], updated
            )

    @classmethod
    async def read(cls, store: Store, workspace: str) -> "Wiki":
        facts = await store.facts(workspace)
        return await asyncio.to_thread(cls, facts) if facts else cls(())

    def _links(self, id: str, facts: Sequence[Fact]) -> list[str]:
        named = (self._names.get(key(title)) for fact in facts for title in _LINK.findall(fact.text))
        return list(dict.fromkeys(target for target in named if target and target != id))

    @property
    def links(self) -> graph.Links:
        return {id: page.links for id, page in self.pages.items()}

    def __getitem__(self, id: str) -> Page:
        if id not in self.pages:
            raise NotFound(f"This workspace's wiki has no page {id}. It may have been merged or deleted.")
        return self.pages[id]

    def given_by(self, turns: set[str]) -> list[Fact]:
        """The current facts that came from these turns."""
        return [fact for page in self.pages.values() for fact in page.facts if fact.turn_id in turns]

    def named(self, title: str) -> Page | None:
        return self.pages.get(self._names.get(key(title), ""))

    def filed(self, new: Iterable[Fact]) -> list[Fact]:
        """Each on the page that its title names, unless its session has already put it there."""
        filed: list[Fact] = []
        known: set[tuple[str, str, str]] = set()
        for position, fact in enumerate(new):
            title, text = one_line(fact.title, TITLE_CHARACTERS), one_line(fact.text, FACT_CHARACTERS)
            page = self._names.get(key(title), key(title))
            if page in self.pages:
                known.update((page, f.session_id, f.text) for f in self.pages[page].facts)
                # A page that the user renamed keeps its new title.
                title = self.pages[page].title if key(title) == page else title
            if title and text and (mark := (page, fact.session_id, text)) not in known:
                known.add(mark)
                filed.append(replace(fact, page=page, title=title, text=text, position=position))
        return filed

    def history(self, facts: Iterable[Fact]) -> list[Fact]:
        """These, and those that they replaced, which would otherwise come back once these are erased."""
        ids = {fact.id for fact in facts}
        return [fact for fact in self.facts.values() if fact.id in ids or ids.intersection(fact.replaced_by)]
