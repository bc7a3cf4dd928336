"""What the store keeps."""

import time
import uuid
from typing import Literal

from msgspec import Struct, field

from .messages import Json, Message, Stretch, Usage

Status = Literal["done", "cancelled", "limit", "failed"]


def new_id() -> str:
    return uuid.uuid4().hex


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
    status: Status | Literal["running"] = "running"
    error: str = ""
    usage: Usage = Usage()
    created: float = field(default_factory=time.time)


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


Record = Session | Turn | Entry | Stretch | Change


class Spending(Struct, frozen=True):
    day: str
    """An ISO date, in UTC."""
    model: str
    usage: Usage
