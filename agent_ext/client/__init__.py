"""How synchronous code reaches an engine: in the Jupyter server, or on a thread of its own process."""

from collections.abc import Callable
from typing import Any, Protocol

from ..events import Event

Post = Callable[[list[Event] | BaseException | None], None]
"""Gets each batch of events, then None at the end, or the error that ended them."""


class Client(Protocol):
    def call(self, method: str, path: str, body: Any = None) -> Any:
        """Call a route and return its JSON, or a file's bytes, or raise its `AgentError`."""

    def listen(self, method: str, path: str, body: Any, post: Post) -> None:
        """Call a route that streams. This returns at once, and `post` is called on another thread."""
