"""Makes records of what may be a stranger's file: redacted, granting nothing, fit for any provider."""

import binascii
import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypedDict

import msgspec
from msgspec.structs import astuple, replace

from ...messages import Image, Message, Usage, digest, well_formed
from ...records import Entry, Session, Turn
from ...secrets import MIN_LENGTH, Secrets
from .transcript import Lines, Transcript, aside

OPENING = Message("user", "", details={"role": "opening"}, context="An imported conversation follows.")


class _Withheld(TypedDict):
    text: str


class _Shown(TypedDict, total=False):
    """The details that grant nothing. The others point at snapshots, uploads and cached replies, or tell
    privacy mode that the model may see a message."""

    role: str
    context: str
    summary: bool
    compact: bool
    merge: bool
    declined: str
    diff: str
    path: str
    seconds: float
    exit_status: int | None
    ran: list[tuple[str, str]]
    todo: list[dict[str, str]]
    withheld: _Withheld


def _checked(usage: Usage) -> Usage:
    if not all(0 <= (number or 0) < 1e15 for number in astuple(usage)):
        raise ValueError("a number in `usage` is out of range")
    return usage


def _check_image(image: Image) -> None:
    if not (
        re.fullmatch(r"image/[\w.+-]+", image.media_type, re.ASCII)
        and binascii.a2b_base64(image.data, strict_mode=True)
    ):
        raise ValueError("an image needs a media type, and data in base64")


class Admission:
    def __init__(self, secrets: Secrets, lines: Lines) -> None:
        self._secrets, self._lines = secrets, lines
        self._call_ids: set[str] = set()

    def _text(self, text: str) -> str:
        return well_formed(text) if len(text) < MIN_LENGTH else self._secrets.redact(well_formed(text))

    def _json(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._text(key): self._json(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._json(item) for item in value]
        return self._text(value) if isinstance(value, str) else value

    def _time(self, seconds: float) -> float:
        return max(0.0, min(self._lines.now, seconds))

    def _message(self, message: Message) -> Message:
        for image in message.images:
            _check_image(image)
        bare = replace(
            message,
            images=(),
            kept=(),
            native=None,
            stretch="",
            details=message.details and msgspec.convert(message.details, _Shown),
            usage=message.usage and _checked(message.usage),
            tool_calls=message.tool_calls if message.role == "assistant" else (),
        )
        clean = msgspec.convert(self._json(msgspec.to_builtins(bare)), Message)
        if message.role != "compaction":
            return replace(clean, images=message.images)
        # What is kept repeats calls from before, and the model never sees both.
        kept = list(self._paired((m for m in message.kept if m.role != "compaction"), set()))
        return replace(clean, kept=(*[OPENING] * (not kept or kept[0].role != "user"), *kept))

    def _paired(self, messages: Iterable[Message], used: set[str]) -> Iterator[Message]:
        """Each call gets an id of its own, and a result that answers no open call becomes a remark."""
        waiting: dict[str, list[tuple[str, str]]] = {}
        for message in map(self._message, messages):
            if message.role != "tool":
                waiting, calls = {}, []
                for call in message.tool_calls:
                    id = call.id
                    while not id or id in used:
                        id = digest(f"{id} {len(used)}".encode())
                    used.add(id)
                    self._call_ids.add(id)
                    waiting.setdefault(call.id, []).append((id, call.name))
                    calls.append(replace(call, id=id))
                yield replace(message, tool_calls=tuple(calls))
            elif waiting.get(message.call_id):
                id, name = waiting[message.call_id].pop(0)
                yield replace(message, call_id=id, name=name)
            else:
                waiting = {}
                yield aside("tool", message.content, message.images)

    def records(self, transcript: Transcript, workspace: str) -> tuple[Session, list[Turn], list[Entry]]:
        old, lines = transcript.session, self._lines
        placed: list[tuple[Turn, list[tuple[Message, float]]]] = []
        for turn, said in transcript.turns:
            admitted, messages = [], self._paired((one.message for one in said), self._call_ids)
            for one in said:
                lines.number = one.line
                admitted.append((next(messages), self._time(one.created)))
            if turn.parent_id is None and admitted[0][0].role == "assistant":
                admitted.insert(0, (OPENING, admitted[0][1]))
            placed.append((turn, admitted))
        lines.number = 0
        id = old.id
        if not re.fullmatch("[0-9a-f]{32}", id):
            # The same conversation in the same workspace is the same session, however its file was saved.
            prints = "".join(digest(msgspec.json.encode([m for m, _ in its])) for _, its in placed)
            id = hashlib.blake2b(well_formed(workspace + prints).encode(), digest_size=16).hexdigest()
        # Snapshots are found by a turn's id alone, so a file must not choose it.
        prefix = digest(id.encode())
        ids: dict[str | None, str] = {turn.id: f"{prefix}{n:08x}" for n, (turn, _) in enumerate(placed)}
        turns = [
            Turn(
                id=ids[turn.id],
                session_id=id,
                parent_id=ids.get(turn.parent_id),
                cell=self._text(turn.cell),
                execution=self._text(turn.execution),
                child=self._text(turn.child),
                status=turn.status,
                error=self._text(turn.error),
                usage=_checked(turn.usage),
                created=self._time(turn.created),
            )
            for turn, _ in placed
        ]
        entries = [
            Entry(id, ids[turn.id], position, message, created)
            for turn, its in placed
            for position, (message, created) in enumerate(its, 1)
        ]
        opening = next(
            (e.message.content for e in entries if e.message.content and "role" not in e.message.details), ""
        )
        session = Session(
            id=id,
            workspace=workspace,
            name=self._text(old.name)[:4096],
            title=self._text(old.title)[:4096] or " ".join(opening[:400].split())[:80],
            private=old.private,
            head=ids.get(old.head),
            created=self._time(old.created),
            updated=self._time(old.updated),
        )
        return session, turns, entries
