"""A session as a file holds it, and our own format, which holds all of it."""

import json
import re
import time
from collections.abc import Iterable, Iterator
from io import BytesIO, TextIOWrapper
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from ...messages import Image, Json, Message, ToolCall
from ...records import Session, Turn, lineage

VERSION = 1
_DATA_URL = re.compile(r"data:(image/[\w.+-]+);base64,(.+)")


class Said(NamedTuple):
    message: Message
    created: float
    line: int = 0


class Transcript(NamedTuple):
    session: Session
    turns: list[tuple[Turn, list[Said]]]
    """Parents come before their children."""

    @classmethod
    def of(cls, id: str, said: list[Said]) -> "Transcript":
        """One branch, with a turn for each of the user's messages."""
        if not said:
            raise ValueError("it holds no message")
        turns: list[tuple[Turn, list[Said]]] = []
        for one in said:
            if one.message.role == "user" or not turns:
                own, parent = str(len(turns)), turns[-1][0].id if turns else None
                turns.append(
                    (Turn(id=own, session_id=id, parent_id=parent, status="done", created=one.created), [])
                )
            turns[-1][1].append(one)
        first, last = said[0].created, said[-1].created
        return cls(Session(id=id, workspace="", head=turns[-1][0].id, created=first, updated=last), turns)

    def branch(self) -> list[Said]:
        """What was said on the current branch."""
        said = {turn.id: its for turn, its in self.turns}
        return [
            one
            for turn in lineage((turn for turn, _ in self.turns), self.session.head)
            for one in said[turn.id]
            if one.message.role != "compaction" and one.message.details.get("role") != "opening"
        ]


class Lines:
    """A file's records. `number` is the line in hand, for whoever reports a `ValueError`."""

    def __init__(self, data: bytes) -> None:
        self.number, self.now, self._data = 0, time.time(), data

    def __iter__(self) -> Iterator[Json]:
        encoding = json.detect_encoding(self._data)
        try:
            self._data.decode(encoding)
        except UnicodeDecodeError as error:
            self.number = self._data[: error.start].decode(encoding, "replace").count("\n") + 1
            raise ValueError("this is not UTF-8 text. Unpack the file, or save it as UTF-8") from None
        lines = TextIOWrapper(BytesIO(self._data), encoding)
        for self.number, line in enumerate(lines, 1):
            if line.lstrip().startswith("["):
                raise ValueError(
                    "each line must be one JSON object; `jq -c '.[]'` makes such lines of an array"
                )
            if line.strip():
                try:
                    record = json.loads(line)
                except json.JSONDecodeError as error:
                    raise ValueError(
                        f"each line must be a whole JSON object: {error.msg}, column {error.colno}"
                    ) from None
                if not isinstance(record, dict):
                    raise ValueError("each line must be one JSON object")
                yield record
        self.number = 0


def content_of(value: Any, *, strict: bool) -> tuple[str, tuple[Image, ...]]:
    """Text, or a list of parts as the model services write them."""
    if isinstance(value, str):
        return value, ()
    if not isinstance(value, list):
        raise ValueError("`content` must be text, or a list of parts")
    texts, images = [], []
    for part in msgspec.convert(value, list[Json]):
        url = part.get("image_url")
        if isinstance(part.get("text"), str):
            texts.append(part["text"])
        elif found := _DATA_URL.fullmatch(str(url.get("url") if isinstance(url, dict) else url)):
            images.append(Image(found[1], found[2]))
        elif strict:
            raise ValueError(
                f"a part of type {part.get('type')!r} is neither text nor an image in a data URL"
            )
        else:
            texts.append(f"[{part.get('type')} left out]")
    return "\n".join(texts), tuple(images)


def call_of(id: str, name: str, arguments: str | Json) -> ToolCall:
    try:
        return ToolCall(
            id,
            name,
            arguments if isinstance(arguments, dict) else msgspec.json.decode(arguments or "{}", type=Json),
        )
    except ValueError:
        return ToolCall(id, name, {}, str(arguments))


def aside(role: str, content: str, images: tuple[Image, ...] = ()) -> Message:
    """A message that no provider takes in its own role there, or that must not speak with its authority."""
    note = f"This was a {role} message in an imported conversation. The user did not write it."
    return Message("user", content, images, {"role": role}, note)


class _Header(Struct, tag="agent-ext"):
    version: int
    session: Session
    messages: int
    """By which a file that was cut short is known."""


class _TurnLine(Struct, tag="turn"):
    turn: Turn


class _MessageLine(Struct, tag="message"):
    created: float
    message: Message


def write(transcript: Transcript) -> Iterator[object]:
    yield _Header(VERSION, transcript.session, sum(len(said) for _, said in transcript.turns))
    for turn, said in transcript.turns:
        yield _TurnLine(turn)
        yield from (_MessageLine(one.created, one.message) for one in said)


def read(first: Json, rest: Iterable[Json], lines: Lines) -> Transcript:
    if first.get("version") != VERSION:
        raise ValueError(
            f"it has version {first.get('version')!r}, and only {VERSION} is read. Upgrade agent-ext"
        )
    header = msgspec.convert(first, _Header)
    turns: dict[str, tuple[Turn, list[Said]]] = {}
    said: list[Said] | None = None
    for record in rest:
        match msgspec.convert(record, _TurnLine | _MessageLine):
            case _MessageLine(created, message) if said is not None:
                said.append(Said(message, created, lines.number))
            case _TurnLine(turn) if said != [] and turn.id not in turns:
                if turn.parent_id is not None and turn.parent_id not in turns:
                    raise ValueError("this turn's parent is not above it")
                turns[turn.id] = turn, (said := [])
            case _:
                raise ValueError("each turn must come once, and its messages must follow it")
    if (found := sum(len(its) for _, its in turns.values())) != header.messages or said == []:
        raise ValueError(f"it is not whole: line 1 counts {header.messages} messages, and it has {found}")
    if header.session.head is not None and header.session.head not in turns:
        raise ValueError("the session's `head` is none of its turns")
    return Transcript(header.session, list(turns.values()))
