"""The session files of OpenAI's Codex."""

import re
import uuid
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from ... import __version__
from ...messages import Json, Message
from ...providers.writing import arguments_text, data_url, wire_name
from ..conversation import in_view
from .transcript import Lines, Said, Transcript, call_of, content_of

_KINDS = re.compile("message|reasoning|local_shell_call|(function|custom_tool)_call(_output)?")
_ORIGIN = "internal_chat_message_metadata_passthrough"
# Older files don't say which messages Codex wrote in the user's name.
_INJECTED = re.compile(
    r"<(environment_context|user_instructions|turn_aborted|skill)>|# AGENTS\.md instructions"
)


class _Line(Struct):
    type: str
    timestamp: datetime
    payload: Any = None


class _Origin(Struct):
    content_item_kinds: list[str] | None = None


class _Item(Struct):
    type: str
    role: str = ""
    content: Any = None
    summary: Any = None
    name: str = ""
    arguments: str | Json = ""
    input: str = ""
    action: Any = None
    call_id: str | None = None
    output: Any = None
    origin: _Origin | None = field(default=None, name=_ORIGIN)


def _message(item: _Item) -> Message | None:
    id = item.call_id or ""
    text, images = content_of(item.content or item.summary or item.output or "", strict=False)
    match item.type, item.role:
        case "message", "user":
            kinds = item.origin.content_item_kinds if item.origin else None
            typed = (
                any(k.startswith(("user.", "unknown")) for k in kinds) if kinds else not _INJECTED.match(text)
            )
            return Message("user", text, images) if typed else None
        case "message", "assistant":
            return Message("assistant", text)
        case "reasoning", _ if text:
            return Message("assistant", "", reasoning=text)
        case "function_call", _:
            return Message("assistant", "", tool_calls=(call_of(id, item.name, item.arguments),))
        case "custom_tool_call" | "local_shell_call", _:
            call = call_of(id, item.name or "shell", {"input": item.action or item.input})
            return Message("assistant", "", tool_calls=(call,))
        case "function_call_output" | "custom_tool_call_output", _:
            return Message("tool", text, images, call_id=id)
    return None


def _add(said: list[Said], new: Said) -> None:
    """A reply's reasoning, its text and each of its calls are items of their own."""
    last, message = said[-1].message if said else None, new.message
    if (
        last
        and last.role == message.role == "assistant"
        and (last.tool_calls or message.tool_calls or not last.content)
    ):
        whole = replace(
            last,
            content="\n\n".join(filter(None, [last.content, message.content])),
            reasoning="\n\n".join(filter(None, [last.reasoning, message.reasoning])),
            tool_calls=last.tool_calls + message.tool_calls,
        )
        said[-1] = said[-1]._replace(message=whole)
    else:
        said.append(new)


def read(first: Json, rest: Iterable[Json], lines: Lines) -> Transcript:
    """The events only repeat the items, and a compaction only shortens what is all still there."""
    id = str(msgspec.convert(first.get("payload"), Json).get("id", "")).replace("-", "")
    said: list[Said] = []
    for record in rest:
        line = msgspec.convert(record, _Line)
        match line.type, line.payload:
            case "response_item", {"type": str(kind)} if _KINDS.fullmatch(kind):
                if message := _message(msgspec.convert(line.payload, _Item)):
                    _add(said, Said(message, line.timestamp.timestamp(), lines.number))
            case "event_msg", {"type": "thread_rolled_back", "num_turns": int(count)}:
                while said and count > 0:
                    count -= said.pop().message.role == "user"
    return Transcript.of(id, said)


def _items(message: Message) -> Iterator[tuple[str, Json]]:
    text = message.content
    shown = [{"type": "input_image", "image_url": data_url(image)} for image in message.images]
    parts = [{"type": "input_text", "text": text}, *shown]
    if message.role == "user":
        origin = {"content_item_kinds": ["user.text"] * len(parts)}
        yield "response_item", {"type": "message", "role": "user", "content": parts, _ORIGIN: origin}
        yield "event_msg", {"type": "user_message", "message": text}
    elif message.role == "tool":
        output = parts if shown else text
        yield "response_item", {"type": "function_call_output", "call_id": message.call_id, "output": output}
    elif text:
        parts = [{"type": "output_text", "text": text}]
        yield "response_item", {"type": "message", "role": "assistant", "content": parts}
        yield "event_msg", {"type": "agent_message", "message": text}
    for call in message.tool_calls:
        named = {"call_id": call.id, "name": wire_name(call.name), "arguments": arguments_text(call)}
        yield "response_item", {"type": "function_call", **named}


def write(transcript: Transcript) -> Iterator[object]:
    session, branch = transcript.session, transcript.branch()
    when = datetime.fromtimestamp(session.created, UTC)
    about = {"id": uuid.UUID(session.id), "timestamp": when, "cwd": session.workspace, "source": "cli"}
    yield _Line("session_meta", when, about | {"originator": "agent-ext", "cli_version": __version__})
    times = {id(one.message): one.created for one in branch}
    for message in in_view(one.message for one in branch):
        when = datetime.fromtimestamp(times.get(id(message), when.timestamp()), UTC)
        yield from (_Line(kind, when, payload) for kind, payload in _items(message))
