"""A run is a numbered stream of these. Every face is built from them alone."""

import re
from typing import Any, Literal

from msgspec import Struct

from .messages import Attachment, Image, Json, Message, Usage
from .records import Status


class Event(Struct, kw_only=True, tag=lambda name: re.sub(r"(?<=.)(?=[A-Z])", "_", name).lower()):
    run_id: str = ""
    seq: int = 0
    """Counts from 1 within a run."""

    @property
    def type(self) -> str:
        return str(self.__struct_config__.tag)


class AgentStart(Event):
    """The user's message is stored. A slash command has no model, and is not stored."""

    session_id: str
    message: str
    model: str = ""
    context_window: int | None = None
    attachments: tuple[Attachment, ...] = ()
    in_tab: bool = False
    """The calling cell's notebook is open in a page that has our extension."""


class TurnStart(Event):
    """A round begins: one reply from the model, then its tool calls."""

    round: int


class MessageStart(Event):
    """A reply begins. If the one before never ended, it is being retried: discard its deltas."""


class MessageDelta(Event):
    text: str


class ReasoningDelta(Event):
    text: str


class MessageEnd(Event):
    """The reply is whole, and stored. Its content replaces the deltas."""

    message: Message


class ToolCall(Event):
    call_id: str
    name: str
    arguments: Json


class Request(Event):
    """The run waits for an `Answer`.

    An `approval` or a `question` is for the user. The rest are for the calling kernel:
    `check` has it try a typed answer against its own type, and reply with what is wrong.
    """

    kind: Literal["approval", "question", "execute", "inspect", "check"]
    id: str = ""
    call_id: str = ""
    name: str = ""
    """The tool."""
    arguments: Json = {}
    text: str = ""
    """Why approval is needed; the question; the code; the variable."""
    preview: str = ""
    """Exactly what will run, or the diff."""
    language: str = ""
    options: tuple[str, ...] = ()
    """The decisions on offer, or suggested answers to a question."""
    dangerous: bool = False
    buttons: bool = False
    """The notebook is open in a page that can answer this under a busy cell."""
    child: str = ""
    """The sub-agent that asks. `call_id` is then one of its calls."""


class RequestEnd(Event):
    """The request was answered, or is no longer needed."""

    id: str
    decision: str = ""


class ToolExecutionStart(Event):
    call_id: str
    name: str


class ToolProgress(Event):
    call_id: str
    text: str
    """Output since the last event."""
    fraction: float | None = None


class ToolExecutionEnd(Event):
    """The result is stored. Every `tool_call` gets one, also a call that was never started."""

    call_id: str
    name: str
    text: str
    is_error: bool
    images: tuple[Image, ...] = ()
    details: Json = {}


class Steer(Event):
    """A message sent mid-run has joined the conversation."""

    message: str
    attachments: tuple[Attachment, ...] = ()

    @classmethod
    def of(cls, message: Message) -> "Steer":
        return cls(message.content, tuple(Attachment(**a) for a in message.details.get("attachments", ())))


class Compaction(Event):
    text: str


class Notice(Event):
    """Something for the user to know: the model that was found, a retry, a fallback."""

    text: str


class ChildEvent(Event):
    """An event of a sub-agent's run, from its `agent_start` to its `agent_end`.

    Those of its own sub-agents are wrapped once more. Its requests are not among them: they come as
    requests of the outermost run, with `child` set.
    """

    call_id: str
    """The `delegate` call that started it, which may have ended already."""
    name: str
    event: "AnyEvent"


class TurnEnd(Event):
    round: int


class Error(Event):
    message: str


class AgentEnd(Event):
    status: Status
    text: str
    usage: Usage
    error: str = ""
    """Why the run failed, or which limit it met."""
    files: tuple[str, ...] = ()
    """What it wrote to the session's outputs folder, by the names that the `files` route takes."""
    output: Any = None
    """The answer as JSON, where the prompt gave a schema."""
    replayed: bool = False
    """Every reply came from the cache."""


AnyEvent = (
    AgentStart
    | TurnStart
    | MessageStart
    | MessageDelta
    | ReasoningDelta
    | MessageEnd
    | ToolCall
    | Request
    | RequestEnd
    | ToolExecutionStart
    | ToolProgress
    | ToolExecutionEnd
    | Steer
    | Compaction
    | Notice
    | ChildEvent
    | TurnEnd
    | Error
    | AgentEnd
)


class Answer(Struct, frozen=True, forbid_unknown_fields=True):
    decision: Literal["once", "session", "always", "deny"] = "deny"
    text: str = ""
    """The reason for a refusal; the reply to a question; a variable's summary."""
    outputs: list[Json] = []
    """What executed code showed, as nbformat outputs."""
