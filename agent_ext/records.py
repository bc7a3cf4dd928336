"""What the store keeps."""

import os
import time
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct, field
from msgspec.json import encode

from .messages import Json, Message, Stretch, Usage, digest

Status = Literal["done", "cancelled", "limit", "failed"]


def new_id() -> str:
    return os.urandom(16).hex()


class Session(Struct, frozen=True, kw_only=True):
    id: str = field(default_factory=new_id)
    workspace: str
    follows_notebook: bool = False
    """Nobody picked the workspace, so it is the directory of whichever notebook the user writes from."""
    name: str = ""
    """What `--session` finds it by, within its workspace."""
    title: str = ""
    model: str | None = None
    scope: str | None = None
    tools: tuple[str, ...] | None = None
    pack: str = ""
    private: bool = False
    head: str | None = None
    """The turn that the next one continues."""
    created: float = field(default_factory=time.time)
    updated: float = field(default_factory=time.time)


class Turn(Struct, frozen=True, kw_only=True):
    """One run: a user's message and all that followed it. Turns form a tree."""

    id: str
    session_id: str
    parent_id: str | None
    cell: str = ""
    """The id of the cell that began it."""
    execution: str = ""
    child: str = ""
    """The sub-agent whose turn it is. Those form trees of their own, apart from the conversation."""
    status: Status | Literal["running"] = "running"
    error: str = ""
    usage: Usage = Usage()
    created: float = field(default_factory=time.time)


def lineage(turns: Iterable[Turn], head: str | None) -> list[Turn]:
    """Of these, the ones from the root down to `head`."""
    left: dict[str | None, Turn] = {turn.id: turn for turn in turns}
    found = []
    while turn := left.pop(head, None):
        found.append(turn)
        head = turn.parent_id
    return found[::-1]


class Entry(Struct, frozen=True):
    """A message in its place."""

    session_id: str
    turn_id: str
    position: int
    message: Message
    created: float = field(default_factory=time.time)


class Change(Struct, frozen=True):
    """What a tool changed, exact and unredacted, so that the turn can be undone."""

    session_id: str
    turn_id: str
    position: int
    kind: str
    target: str
    facts: Json
    before: bytes | None = None


class Call(Struct, frozen=True, omit_defaults=True):
    name: str
    arguments: Json
    malformed: str = ""


class Step(Struct, frozen=True, omit_defaults=True):
    """One reply of a model, with all that it depends on, so that it can be replayed."""

    after: str = ""
    """The `thread` of the step before."""
    inputs: tuple[str, ...] = ()
    """What was said, and what tools gave, since then."""
    variables: dict[str, str] = {}
    """The kernel's variables that the reply names."""
    model: str = ""
    date: str = ""
    reasoning: str = ""
    text: str = ""
    calls: tuple[Call, ...] = ()

    @property
    def key(self) -> str:
        return digest(encode([self.after, self.inputs]))

    @property
    def thread(self) -> str:
        """Stands for everything up to and including this reply."""
        return digest(encode([self.key, self.variables, self.text, self.calls], order="sorted"))


class CachedStep(Struct, frozen=True):
    session_id: str
    workspace: str
    step: Step
    approved: tuple[str, ...] = ()
    """Digests of the kernel code in it that the user approved."""


PageKind = Literal["fact", "decision", "dataset", "note"]
"""A `note` is what the user asked to have remembered."""


class Fact(Struct, frozen=True, kw_only=True):
    """One statement of a workspace's wiki. A page is the facts that share a `page`."""

    id: str = field(default_factory=new_id)
    workspace: str
    page: str = ""
    title: str
    """What its source called the page."""
    kind: PageKind = "fact"
    text: str
    """Writing a fact with no text erases it."""
    session_id: str = ""
    """It is deleted with this session. Empty where the user added it to a page."""
    turn_id: str = ""
    created: float = field(default_factory=time.time)
    """When it was said, which may be long before it was summarised."""
    position: int = 0
    """Orders facts that were said together."""
    replaced_by: tuple[str, ...] = ()
    """It is retired for as long as one of these facts exists."""


Record = Session | Turn | Entry | Stretch | Change | CachedStep | Fact


class Spending(Struct, frozen=True):
    day: str
    """An ISO date, in UTC."""
    model: str
    usage: Usage
