"""A conversation, in a form that belongs to no provider."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import msgspec
from msgspec import Struct

Json = dict[str, Any]
_INVISIBLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]|\r(?!\n)")


def well_formed(text: str) -> str:
    """Replace lone surrogates, which neither JSON nor the database can hold."""
    return text if text.isascii() else text.encode("utf-8", "replace").decode()


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=12).hexdigest()


def visible(text: str) -> str:
    """Spell out control and direction characters, with which text could pass for something else."""
    return _INVISIBLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


class Image(Struct, frozen=True):
    media_type: str
    data: str
    """Base64."""


class Attachment(Struct, frozen=True):
    name: str
    kind: str
    """`image`, `pdf`, `word`, `spreadsheet`, `notebook` or `text`."""
    id: str


class Usage(Struct, frozen=True):
    input_tokens: int = 0
    """All of the prompt, cache reads and writes included."""
    output_tokens: int = 0
    """Reasoning included."""
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    seconds: float = 0.0
    cost: float | None = None
    """US dollars, or None where no price is known."""

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.seconds + other.seconds,
            other.cost if self.cost is None else self.cost + (other.cost or 0),
        )

    def __str__(self) -> str:
        cached = f" ({self.cached_tokens:,} cached)" if self.cached_tokens else ""
        cost = "" if self.cost is None else f" · ${self.cost:.4f}"
        tokens = f"{self.input_tokens:,} tokens in{cached}, {self.output_tokens:,} out"
        return f"{tokens} · {self.seconds:.1f} s{cost}"


class ToolCall(Struct, frozen=True, omit_defaults=True):
    id: str
    name: str
    arguments: Json
    malformed: str = ""
    """What the model wrote, when that was not a JSON object. `arguments` is then empty."""


class ToolResult(Struct, frozen=True):
    text: str
    images: tuple[Image, ...] = ()
    is_error: bool = False
    details: Json = {}
    """For the faces, never for the model: a diff, the cells that changed, a file to download."""
    outline: str = ""
    """What the model gets in privacy mode instead: code, names, types and shapes, and no value."""

    def answering(self, call: ToolCall) -> Message:
        return Message(
            "tool",
            self.text,
            self.images,
            self.details,
            call_id=call.id,
            name=call.name,
            is_error=self.is_error,
        )


class Message(Struct, frozen=True, omit_defaults=True, dict=True):
    role: Literal["user", "assistant", "tool", "compaction"]
    content: str
    images: tuple[Image, ...] = ()
    details: Json = {}
    """For the faces, never for the model."""

    context: str = ""
    """User: what the engine adds for the model, such as the variables that changed."""

    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    stop: Literal["", "length", "refusal", "pause", "cancelled"] = ""
    """Assistant: why the reply is incomplete, if it is."""
    model: str = ""
    usage: Usage | None = None
    native: Any = None
    """Assistant: signed or encrypted parts, in the provider's own form, to be sent back unchanged."""
    stretch: str = ""
    """Assistant: the stretch that produced this. `native` is valid only in requests of the same one."""

    call_id: str = ""
    name: str = ""
    is_error: bool = False

    kept: tuple[Message, ...] = ()
    """Compaction: what stands for everything before it. Providers never see this role."""

    @property
    def model_text(self) -> str:
        return f"<context>\n{self.context}\n</context>\n\n{self.content}" if self.context else self.content

    @cached_property
    def encodings(self) -> dict[Any, Any]:
        """A provider's cache, so that a message is encoded once however many rounds resend it."""
        return {}


def unanswered(messages: Sequence[Message]) -> list[ToolCall]:
    """The calls of the last reply that have no result yet."""
    answered = set()
    for message in reversed(messages):
        if message.role != "tool":
            return [call for call in message.tool_calls if call.id not in answered]
        answered.add(message.call_id)
    return []


class ToolSpec(Struct, frozen=True):
    name: str
    description: str
    parameters: Json


class Options(Struct, frozen=True, omit_defaults=True):
    """How to sample. None leaves the choice to the model's settings, and then to the service."""

    temperature: float | None = None
    reasoning_effort: str | None = None
    max_output_tokens: int | None = None
    stream: bool | None = None


class Stretch(Struct, frozen=True, dict=True):
    """What stays fixed while each request is a prefix of the next."""

    model: str
    """The whole name, `provider/model`."""
    system: str
    tools: tuple[ToolSpec, ...] = ()
    options: Options = Options()
    output: Json | None = None
    """The JSON Schema of an object that the final reply must be."""

    @cached_property
    def id(self) -> str:
        return digest(msgspec.json.encode(self))
