"""What the three protocols share in writing a request."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from msgspec.structs import asdict

from ..messages import Image, Json, Message, Options, Stretch, ToolCall, digest
from ..schemas import nodes
from . import codec
from .endpoints import Target

Piece = TypeVar("Piece")

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_TAKEN_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


def wire_name(name: str) -> str:
    """A tool's name as services take it. MCP allows dots, and twice the length."""
    if _NAME.fullmatch(name):
        return name
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:55]}_{digest(name.encode(errors='replace'))[:8]}"


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.data}"


def arguments_text(call: ToolCall) -> str:
    """Never the malformed text: servers parse the calls in a history, and would refuse it for good."""
    return codec.encode(call.arguments).decode()


def items(values: Sequence[Json]) -> bytes:
    """An array's inside, to be joined with others."""
    return codec.encode(values)[1:-1]


def refused_so_far(target: Target, stretch: Stretch, messages: Sequence[Message]) -> frozenset[str]:
    """What the service has refused in this stretch. Replies carry it, so a body depends on nothing else."""
    for message in reversed(messages):
        if message.native and message.stretch == stretch.id:
            return frozenset(message.native.get("refused", ()))
    return frozenset({"images"} if target.blind else ())


class Writer(ABC, Generic[Piece]):
    """Writes one request. Each message becomes a `Piece` once, which later requests reuse."""

    path: ClassVar[str]
    field: ClassVar[str] = "messages"

    def __init__(self, target: Target, stretch: Stretch, refused: frozenset[str]) -> None:
        self.target, self.stretch = target, stretch
        self.refused = refused | target.endpoint.preset.refuses
        self.vision = target.vision and "images" not in refused
        asked = asdict(stretch.options).items()
        self.options = Options(*(getattr(target.settings, k) if v is None else v for k, v in asked))

    @abstractmethod
    def head(self) -> Json:
        """The body but for its messages. Fields that are None are left out."""

    @abstractmethod
    def piece(self, message: Message) -> Piece: ...

    @abstractmethod
    def join(self, pieces: list[Piece]) -> list[bytes]:
        """The array's items."""

    def headers(self) -> dict[str, str]:
        return self.target.endpoint.headers

    def body(self, messages: Sequence[Message]) -> bytes:
        key = f"{self.stretch.id} {self.target.api} {self.vision}"
        pieces = []
        for message in messages:
            cache = message.encodings
            if (piece := cache.get(key)) is None:
                cache.clear()
                piece = cache[key] = self.piece(message)
            pieces.append(piece)
        head = {"model": self.target.id, "stream": self.options.stream} | self.head()
        opening = codec.encode({k: v for k, v in head.items() if v is not None} | {self.field: []})[:-2]
        # Joined once, as a long history is megabytes.
        parts = self.join(pieces) or [b""]
        parts[0] = opening + parts[0]
        parts[-1] += b"]}"
        return b",".join(parts)

    def tools(self, field: str = "parameters") -> list[Json]:
        return [
            {
                "name": wire_name(t.name),
                "description": t.description,
                field: {"type": "object"} | t.parameters,
            }
            for t in self.stretch.tools
        ]

    @property
    def temperature(self) -> float | None:
        thinking = self.target.reasoning_gpt and self.options.reasoning_effort != "none"
        fixed = self.target.is_a(r"kimi|claude-[a-z]+-([5-9]|4[-.][78])")
        return None if thinking or fixed or "temperature" in self.refused else self.options.temperature

    @property
    def output(self) -> Json | None:
        """The schema for the service's own mode, which at most services would stop tool calls."""
        beside_tools = self.target.api == "anthropic" or self.target.is_a(r"gpt-(?!oss)")
        usable = "output" not in self.refused and (beside_tools or not self.stretch.tools)
        return self.stretch.output if usable else None

    def json_schema(self) -> Json | None:
        """OpenAI's form of it. Its strict mode takes only closed objects whose keys are all required."""
        if not self.output:
            return None
        strict = all(
            node.get("additionalProperties") is False
            and set(node.get("required", ())) == set(node.get("properties", ()))
            for node in nodes(self.output)
            if node.get("type") == "object"
        )
        return {"name": "answer", "schema": self.output, "strict": strict}

    def native(self, message: Message) -> Any:
        """What the reader kept of this message, if that is still valid."""
        return message.native.get("kept") if message.native and message.stretch == self.stretch.id else None

    def call_id(self, id: str, name: str) -> str:
        """The same for a call and its result, whichever service the id came from."""
        return id if _ID.fullmatch(id) else f"call_{digest(id.encode())}"

    def content(self, message: Message) -> tuple[str, list[Image]]:
        """The text, which no service takes blank, and the images that this model can see."""
        images = [i for i in message.images if self.vision and i.media_type in _TAKEN_IMAGES]
        text = message.model_text
        if hidden := len(message.images) - len(images):
            text += f"\n[{hidden} image{'s' * (hidden > 1)} left out, which this model can't see]"
        if text.strip():
            return text, images
        if message.role == "assistant":
            return "" if message.tool_calls else "[no reply]", images
        return "[image]" if images else "[empty]", images

    def replay(self, message: Message, call_type: str) -> Iterator[tuple[Json, ToolCall | None]]:
        """The kept parts in order, with the message's calls in their places, and any others after them."""
        calls = iter(message.tool_calls)
        for part in self.native(message) or ():
            if part["type"] != call_type:
                yield part, None
            elif call := next(calls, None):
                yield part, call
        yield from (({"type": call_type}, call) for call in calls)
