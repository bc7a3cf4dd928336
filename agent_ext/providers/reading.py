"""What the three protocols share in reading a reply."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any, ClassVar, Literal

from ..interfaces import Deltas
from ..messages import Json, Message, Stretch, ToolCall, Usage
from . import codec
from .failures import Failure
from .markup import KIMI_MARKERS, RawCall, Sieve, json_call
from .writing import wire_name

Stop = Literal["", "length", "refusal", "pause"]
UNREADABLE = (ValueError, LookupError, TypeError, AttributeError)
"""What a reader raises for text that isn't JSON, or for JSON of another shape."""


class Unheard:
    """`Deltas` for a reply that nobody watches."""

    def text(self, text: str) -> None: ...

    reasoning = text

    def retry(self, why: str) -> None: ...


def counted(*counts: Any) -> list[int]:
    """Numbers of tokens, within what the database can hold and sum."""
    return [min(max(int(count or 0), 0), 10**8) for count in counts]


def _parsed(raw: Any, may_be_cut: bool) -> tuple[Json, str]:
    """A call's arguments, or else the text that should have been them."""
    value = raw
    if raw is None or (isinstance(raw, str) and not raw.strip()):
        return {}, "(cut off before its arguments)" if may_be_cut else ""
    try:
        # Some models encode their arguments twice.
        for _ in range(2):
            value = codec.decode(value) if isinstance(value, str) else value
    except ValueError:
        return {}, raw
    if value is None or isinstance(value, dict):
        return value or {}, ""
    return {}, raw if isinstance(raw, str) else codec.encode(raw).decode()


def _tool_calls(
    written: list[RawCall], stretch: Stretch, history: Sequence[Message], cut: bool
) -> tuple[ToolCall, ...]:
    """Under the tools' own names, and with ids that the conversation hasn't used."""
    names = {wire_name(tool.name): tool.name for tool in stretch.tools}
    used = {call.id for message in history for call in message.tool_calls}
    # The same call under the same id is an event that came twice.
    once = {repr(raw) if raw.id else n: raw for n, raw in enumerate(written)}
    calls = []
    for raw in once.values():
        fresh = isinstance(raw.id, str) and raw.id and raw.id not in used
        used.add(id := raw.id if fresh else f"call_{secrets.token_hex(8)}")
        name = names.get(raw.name, str(raw.name or "unnamed"))
        calls.append(ToolCall(id, name, *_parsed(raw.arguments, cut and raw is written[-1])))
    return tuple(calls)


class Reader(ABC):
    """Gathers one reply, from events or from a whole response."""

    done_completes: ClassVar[bool] = False
    """Whether `[DONE]` alone says that the reply is whole."""

    def __init__(self, deltas: Deltas) -> None:
        self.text = Sieve(deltas.text)
        # A model may muse about a call in its reasoning; only Kimi is known to make real ones there.
        self.reasoning = Sieve(deltas.reasoning, KIMI_MARKERS)
        self.usage = Usage()
        self.stop: Stop = ""
        self.complete = False
        """The reply is all there, though its usage may follow."""
        self.ended = False
        """Nothing more will follow."""
        self._salvaged: list[RawCall] = []

    def take(self, data: bytes) -> None:
        """Read one event's data."""
        if data == b"[DONE]":
            self.ended = self.complete = self.complete or self.done_completes
        elif not self.ended:
            self.event(codec.decode(data))

    @abstractmethod
    def event(self, event: Json) -> None:
        """Raises `Failure` for an error event."""

    @abstractmethod
    def whole(self, response: Json) -> None: ...

    @abstractmethod
    def calls(self) -> list[RawCall]: ...

    @abstractmethod
    def kept(self) -> Any:
        """What must go back to the service beyond the text and the calls, as JSON; else None."""

    def salvage(self, failure: Failure) -> bool:
        """Groq fails a reply that has a bad call. As a call, it gets an answer that the model can act on."""
        if failure.error.get("code") != "tool_use_failed":
            return False
        written = str(failure.error.get("failed_generation") or failure)
        sieve = Sieve(Unheard().text)
        sieve.feed(written)
        self._salvaged = sieve.finish({}) or [json_call(written)]
        return True

    def message(
        self, stretch: Stretch, history: Sequence[Message] = (), refused: Collection[str] = ()
    ) -> Message:
        schemas = {wire_name(tool.name): tool.parameters for tool in stretch.tools}
        in_text, in_reasoning = self.text.finish(schemas), self.reasoning.finish(schemas)
        made = self.calls() + self._salvaged
        # A server may both parse a call and leave it in the text.
        parsed = {call.name for call in made}
        made += [call for call in in_text if call.name not in parsed]
        written = (made or in_reasoning) if self.stop != "refusal" else []
        calls = _tool_calls(written, stretch, history, cut=self.stop == "length") if written else ()
        native = {"kept": self.kept(), "refused": sorted(refused)}
        return Message(
            "assistant",
            self.text.text,
            reasoning=self.reasoning.text,
            tool_calls=calls,
            stop=self.stop,
            usage=self.usage,
            stretch=stretch.id,
            native={key: value for key, value in native.items() if value} or None,
        )
