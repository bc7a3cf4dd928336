"""The routes and commands by which the user reads and changes a workspace's wiki."""

import asyncio
from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from ... import api
from ...errors import BadRequest, Conflict
from ...records import Fact, PageKind, Session
from ...wiki import Page, Wiki, graph
from ...wiki.pages import FACT_CHARACTERS, TITLE_CHARACTERS, erased, one_line
from ...wiki.recall import matching
from ..commands import command, table
from ..consolidating import Consolidated, consolidate
from ..conversation import Conversation
from ..core import Engine
from ..host import Place
from ..job import Job, Parts
from ..routing import route

LEDGER = "wiki"
"""What tokens are counted under where no session asked. No session has this id."""
NOTES = "Notes"
Count = Annotated[int, Meta(ge=0, le=1_000_000)]


class Pages(Struct, frozen=True):
    pages: list[Page]
    total: int
    """Before `offset` and `limit`."""


class Node(Struct, frozen=True):
    id: str
    title: str
    kind: PageKind
    rank: float
    community: int
    """From 0, the largest first."""


class Edge(Struct, frozen=True):
    source: str
    target: str


class Graph(Struct, frozen=True):
    nodes: list[Node]
    edges: list[Edge]
    total: int
    """Pages in the wiki, of which `nodes` are the highest ranked."""


class FactEdit(api.Input, frozen=True):
    text: Annotated[str, Meta(pattern=r"\S", max_length=FACT_CHARACTERS)]
    id: api.Name | None = None
    """The fact that this rewords, and whose source it keeps. Null for a new one."""


class PageEdit(api.Input, frozen=True):
    """Absent fields stay."""

    title: Annotated[str, Meta(pattern=r"\S", max_length=TITLE_CHARACTERS)] | None = None
    kind: PageKind | None = None
    facts: Annotated[list[FactEdit], Meta(max_length=10_000)] | None = None
    """Facts to reword or add. The others stay."""
    remove: Annotated[tuple[api.Name, ...], Meta(max_length=10_000)] = ()
    """Ids of facts to erase, current or retired, each with those that it replaced."""


@route("GET", "wiki/pages")
async def list_pages(
    engine: Engine,
    workspace: api.Name | None = None,
    session: api.Name | None = None,
    q: api.Name = "",
    offset: Count = 0,
    limit: Count = 200,
) -> Pages:
    """The pages of a workspace, or of a session's: by rank, or those that match `q`, best first."""
    wiki = await Wiki.read(engine.store, await engine.workspace_of(workspace, session))
    pages = await asyncio.to_thread(matching, wiki, q, linked=False) if q.strip() else [*wiki.pages.values()]
    return Pages(pages[offset : offset + limit], len(pages))


@route("GET", "wiki/pages/{id}")
async def read_page(
    engine: Engine, id: str, workspace: api.Name | None = None, session: api.Name | None = None
) -> Page:
    """One page, with its retired facts and the source of each fact."""
    return (await Wiki.read(engine.store, await engine.workspace_of(workspace, session)))[id]


@route("GET", "wiki/graph")
async def read_graph(
    engine: Engine, workspace: api.Name | None = None, session: api.Name | None = None, limit: Count = 500
) -> Graph:
    """The highest ranked pages with their communities, and the links among them."""
    wiki = await Wiki.read(engine.store, await engine.workspace_of(workspace, session))
    groups = await asyncio.to_thread(graph.communities, wiki.links)
    shown = dict(list(wiki.pages.items())[:limit])
    return Graph(
        [Node(id, page.title, page.kind, page.rank, groups[id]) for id, page in shown.items()],
        [Edge(id, target) for id, page in shown.items() for target in page.links if target in shown],
        len(wiki.pages),
    )


@route("PATCH", "wiki/pages/{id}", "execute")
async def edit_page(
    engine: Engine,
    id: str,
    body: PageEdit,
    workspace: api.Name | None = None,
    session: api.Name | None = None,
) -> Page:
    """Rename a page, or reword, add and remove its facts."""
    root, redact = await engine.workspace_of(workspace, session), engine.setup.secrets.redact
    wiki = await Wiki.read(engine.store, root)
    page, edits = wiki[id], body.facts or []
    own = {fact.id: fact for fact in page.facts + page.retired}
    if not own.keys() >= {*body.remove, *(edit.id for edit in edits if edit.id is not None)}:
        raise Conflict("The page no longer has one of those facts. Load it again, and repeat the change.")
    title = one_line(redact(body.title or page.title), TITLE_CHARACTERS)
    if body.title and (wiki.named(title) or page).id != id:
        raise Conflict(f"Another page is named {title}. Pick another title.")
    gone = wiki.history(own[fact] for fact in body.remove)
    for position, edit in enumerate(edits):
        new = Fact(workspace=root, page=id, title=title, kind=page.kind, text="", position=position)
        fact = own[edit.id] if edit.id else new
        own[fact.id] = replace(fact, text=one_line(redact(edit.text), FACT_CHARACTERS))
    gone_ids = {fact.id for fact in gone}
    kept = [
        replace(fact, title=fact.title if title == page.title else title, kind=body.kind or fact.kind)
        for fact in own.values()
        if fact.id not in gone_ids
    ]
    if not kept:
        raise BadRequest("That would leave the page empty. Delete the page instead.")
    await engine.store.write(*kept, *erased(gone))
    return (await Wiki.read(engine.store, root))[id]


@route("DELETE", "wiki/pages/{id}", "write")
async def delete_page(
    engine: Engine, id: str, workspace: api.Name | None = None, session: api.Name | None = None
) -> None:
    """Erase a page and its history. The conversations that it came from stay."""
    wiki = await Wiki.read(engine.store, await engine.workspace_of(workspace, session))
    await engine.store.write(*erased(wiki.history(wiki[id].facts + wiki[id].retired)))


@route("POST", "wiki/consolidate", "execute")
async def consolidate_wiki(
    engine: Engine, workspace: api.Name | None = None, session: api.Name | None = None
) -> Consolidated:
    """Have the small model merge duplicate pages and retire contradicted facts. This spends tokens."""
    unstored = Session(id=LEDGER, workspace=await engine.workspace_of(workspace, session))
    conversation = await engine.conversation(session) if session else Conversation(unstored, engine.store)
    return await consolidate(Job(engine.setup, engine.host, conversation, api.Prompt(""), Place(), Parts()))


@command
async def remember(job: Job, argument: str) -> str:
    """Keep a note for this workspace's later sessions: `/remember TEXT`, or `/remember Title: TEXT`"""
    if not argument or len(argument) > FACT_CHARACTERS:
        raise BadRequest(f"Type `/remember` and then what to keep, in up to {FACT_CHARACTERS:,} characters.")
    said, session, store = job.secrets.redact(argument), job.conversation.session, job.conversation.store
    title, _, text = said.partition(": ")
    if not text or len(title) > TITLE_CHARACTERS or not title.strip():
        title, text = NOTES, said
    fact = Fact(workspace=session.workspace, session_id=session.id, title=title, text=text, kind="note")
    await store.write(*(await Wiki.read(store, session.workspace)).filed([fact]))
    return f"Remembered.\n\n{table(('Page', 'Fact'), [(title, text)])}"


@command
async def forget(job: Job, argument: str) -> str:
    """Erase a wiki page by its title, or a fact by some of its words; `/forget all WORDS` for several"""
    if not argument:
        raise BadRequest("Type `/forget` and then a page's title, or some words of a fact.")
    store = job.conversation.store
    wiki = await Wiki.read(store, job.conversation.session.workspace)
    if page := wiki.named(argument):
        found, certain = page.facts + page.retired, True
    else:
        said = " ".join(argument.casefold().split())
        words = said.removeprefix("all ")
        found = [fact for fact in wiki.facts.values() if words in fact.text.casefold()]
        current = {fact.text for page in wiki.pages.values() for fact in page.facts}
        certain = words != said or len(current.intersection(fact.text for fact in found)) <= 1
    if not found:
        raise BadRequest("No page has that title, and no fact has those words.")
    listed = table(("Page", "Fact"), [(wiki[fact.page].title, fact.text) for fact in found[:30]])
    if not certain:
        return f"{len(found)} facts have those words. Give more words, or put `all` before them.\n\n{listed}"
    await store.write(*erased(wiki.history(found)))
    return f"Erased from the wiki. The conversations that said it stay until you delete them.\n\n{listed}"
