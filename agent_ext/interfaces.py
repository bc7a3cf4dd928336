"""The parts that a user can replace, and that the loop and the tools are written against."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from .messages import Json, Message, Stretch
from .records import CachedStep, Change, Entry, Fact, Record, Session, Spending, Turn


class Deltas(Protocol):
    """Where a provider puts a reply as it arrives."""

    def text(self, text: str) -> None: ...

    def reasoning(self, text: str) -> None: ...

    def retry(self, why: str) -> None:
        """The attempt failed and another begins: what was given so far is void."""


class Provider(Protocol):
    async def reply(self, stretch: Stretch, messages: Sequence[Message], deltas: Deltas) -> Message:
        """Return the assistant's next message with its `usage`, or raise `ProviderError`.

        The caller stamps `model`, `stretch` and `usage.seconds` on it.
        """


@dataclass(frozen=True)
class Model:
    name: str
    """`provider/model`."""
    provider: Provider
    vision: bool = True
    context_window: int | None = None
    notice: str = ""
    """Told to the user once a session: how this model was found, or that it is scripted."""


class Store(Protocol):
    """Every method raises `StoreError` where the store can't be used."""

    async def write(self, *records: Record) -> None:
        """Insert or replace, all or nothing and in call order. Once this returns, they survive a crash.

        A write that has begun is finished even if the caller is cancelled.
        """

    async def session(self, id: str) -> Session | None: ...

    async def sessions(
        self, *, workspace: str | None = None, name: str | None = None, search: str = "", limit: int = 200
    ) -> list[Session]:
        """Newest first. `search` is plain text, found in titles and in what was said, in any case."""

    async def branch(self, session_id: str, turn_id: str) -> list[tuple[Turn, list[Message]]]:
        """The turns from the root down to this one; empty if the session has no such turn."""

    async def turns(self, session_id: str) -> list[Turn]:
        """Its whole tree, depth first, with the older of two siblings first."""

    async def entries(self, session_id: str, turn_ids: list[str]) -> list[Entry]:
        """The messages of these turns, in their order."""

    async def stretch(self, id: str) -> Stretch | None: ...

    async def changes(self, turn_id: str) -> list[Change]: ...

    async def steps(
        self, workspace: str, *, key: str | None = None, after: str | None = None
    ) -> list[CachedStep]:
        """The cached replies with that key, or some of those that follow that thread."""

    async def facts(self, workspace: str) -> list[Fact]:
        """The workspace's wiki, but for what came from sessions that have been deleted."""

    async def openings(self, workspace: str) -> Callable[[str], bool]:
        """A quick test of whether a thread that begins with a key is cached, as things stand now."""

    async def spending(self, session_id: str | None = None) -> list[Spending]: ...

    async def delete_session(self, id: str) -> None: ...

    async def close(self) -> None: ...


class Embedder(Protocol):
    name: str
    """Vectors can be compared only with those made under the same name."""
    local: bool
    """It runs within the agent, so texts go nowhere and cost nothing."""

    async def embed(self, texts: Sequence[str]) -> list[Sequence[float]]:
        """A vector of unit length for the beginning of each text. Raises `AgentError`."""

    async def close(self) -> None: ...


class Trimmer(Protocol):
    async def __call__(self, messages: Sequence[Message]) -> Sequence[Message]:
        """Shorten a conversation that overflowed. Each call must keep its result."""


OnOutput = Callable[[list[Json]], None]
OnStart = Callable[[int | None], None]


class Kernel(Protocol):
    """Every method raises `ToolError` where the kernel is gone."""

    @property
    def language(self) -> str: ...

    async def execute(
        self, code: str, on_output: OnOutput | None = None, on_start: OnStart | None = None
    ) -> list[Json]:
        """Run code for as long as it takes, and return its nbformat outputs. Cancelling interrupts it.

        `on_output` gets the outputs so far, whenever they change. `on_start` gets the execution count.
        """

    async def variables(self) -> dict[str, str] | None:
        """Names with their types, shapes and columns; None if the kernel is busy or can't tell."""

    async def inspect(self, name: str) -> str: ...

    async def last_error(self) -> str: ...
