"""JSON Lines of `{"role", "content"}`, with tool calls as Chat Completions has them."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

import msgspec
from msgspec import Struct

from ...messages import Json, Message
from .transcript import Lines, Said, Transcript, aside, call_of, content_of

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "function": "tool"}


class _Function(Struct):
    name: str
    arguments: str | Json = ""


class _Call(Struct):
    function: _Function
    id: str = ""


class _Line(Struct):
    role: str
    content: Any = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None


def _message(record: Json) -> Message:
    line = msgspec.convert(record, _Line)
    role = line.role.strip().lower()
    calls = tuple(call_of(c.id, c.function.name, c.function.arguments) for c in line.tool_calls or ())
    text, images = ("", ()) if calls and line.content is None else content_of(line.content, strict=True)
    match _ROLES.get(role, role):
        case "user":
            return Message("user", text, images)
        case "assistant":
            return Message("assistant", text, images, tool_calls=calls)
        case "tool":
            return Message("tool", text, images, call_id=line.tool_call_id or "")
        case "system" | "developer":
            return aside(role, text, images)
    raise ValueError(f"the role {line.role!r} is none of user, assistant, system, developer and tool")


def read(first: Json, rest: Iterable[Json], lines: Lines) -> Transcript:
    return Transcript.of(
        "", [Said(_message(record), lines.now, lines.number) for record in chain([first], rest)]
    )


def write(transcript: Transcript) -> Iterator[object]:
    for message, *_ in transcript.branch():
        calls = [
            {
                "id": c.id,
                "type": "function",
                "function": {"name": c.name, "arguments": msgspec.json.encode(c.arguments).decode()},
            }
            for c in message.tool_calls
        ]
        more = {"tool_calls": calls, "tool_call_id": message.call_id}
        said = {"role": message.details.get("role", message.role), "content": message.content}
        yield said | {name: value for name, value in more.items() if value}
