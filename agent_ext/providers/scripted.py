"""Replies that are written beforehand, for tests and tutorials. No model is called."""

import asyncio
import inspect
import re
import secrets
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from ..errors import ConfigError, ProviderError, ToolError
from ..interfaces import Deltas, Model
from ..messages import Json, Message, Stretch, ToolCall, Usage, well_formed
from ..workspace import Workspace

MAX_FILE = 200_000
"""Bytes in a script."""


class Call(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    arguments: Json = {}


class Reply(Struct, frozen=True, forbid_unknown_fields=True):
    text: str = ""
    calls: Sequence[Any] = ()
    """Each a `Call`, a `(name, arguments)` pair, or a dict with those keys."""
    reasoning: str = ""


Scripted = str | Reply | Mapping[str, Any] | Callable[[Sequence[Message]], Any]


class Request(Struct, frozen=True):
    stretch: Stretch
    """The system prompt, the tools and the options."""
    messages: tuple[Message, ...]


def _checked(reply: Any) -> Reply:
    """Raises `TypeError` or `ValueError`."""
    reply = Reply(reply) if isinstance(reply, str) else msgspec.convert(reply, Reply)
    calls = [Call(*call) if isinstance(call, tuple | list) else call for call in reply.calls]
    as_json = msgspec.json.decode(msgspec.json.encode(calls), type=list[Call])
    return Reply(well_formed(reply.text), as_json, well_formed(reply.reasoning))


async def _play(reply: Reply, deltas: Deltas) -> Message:
    if reply.reasoning:
        deltas.reasoning(reply.reasoning)
    for word in re.findall(r"\S+\s*|\s+", reply.text):
        deltas.text(word)
        await asyncio.sleep(0)
    calls = tuple(ToolCall(f"call_{secrets.token_hex(8)}", call.name, call.arguments) for call in reply.calls)
    return Message("assistant", reply.text, reasoning=reply.reasoning, tool_calls=calls, usage=Usage())


class ScriptedProvider:
    """Gives its replies in order, one for each request.

    A reply is a str, a `Reply`, a dict with its keys, or a function from the messages to one of those.
    """

    def __init__(self, replies: Iterable[Scripted] | str) -> None:
        replies = [replies] if isinstance(replies, str) else replies
        self._replies = deque(reply if callable(reply) else _checked(reply) for reply in replies)
        self.requests: list[Request] = []

    async def reply(self, stretch: Stretch, messages: Sequence[Message], deltas: Deltas) -> Message:
        self.requests.append(Request(stretch, tuple(messages)))
        if not self._replies:
            raise ProviderError(
                f"The script has run out: it has no reply for request {len(self.requests)}. Add one. "
                "A reply with calls needs another after it, to answer their results."
            )
        reply: Any = self._replies.popleft()
        if callable(reply):
            made = reply(messages)
            reply = _checked(await made if inspect.isawaitable(made) else made)
        return await _play(reply, deltas)


class _Exchange(Struct, frozen=True, forbid_unknown_fields=True):
    prompt: str
    replies: list[Any]


@dataclass(frozen=True)
class _ScriptFile:
    """Keeps no state, so that a tutorial's cells can be run again, and in any order."""

    name: str
    exchanges: dict[str, list[Reply]]

    async def reply(self, stretch: Stretch, messages: Sequence[Message], deltas: Deltas) -> Message:
        asked = max((n for n, message in enumerate(messages) if message.role == "user"), default=0)
        said, since = messages[asked].content.casefold(), messages[asked:]
        prompt = next((prompt for prompt in self.exchanges if prompt.casefold() in said), None)
        if prompt is None:
            raise ProviderError(
                f"{self.name} is a script, not a model, and answers only prompts that hold "
                f"{' or '.join(map(repr, self.exchanges))}. Pick a real model with `/model` to ask anything."
            )
        replies, given = self.exchanges[prompt], sum(message.role == "assistant" for message in since)
        if given >= len(replies):
            raise ProviderError(f"{self.name} has no reply {given + 1} for {prompt!r}. Add one.")
        result = next((message.content for message in reversed(messages) if message.role == "tool"), "")
        reply = replies[given]
        return await _play(
            msgspec.structs.replace(reply, text=reply.text.replace("{result}", result)), deltas
        )


def _load(name: str, workspace: Path) -> _ScriptFile:
    import yaml

    try:
        path = Workspace(workspace.resolve()).resolve(name)
        if path.suffix not in (".yaml", ".yml") or not path.is_file():
            raise ValueError(f"there is no such .yaml file in {workspace}")
        if path.stat().st_size > MAX_FILE:
            raise ValueError(f"it is larger than {MAX_FILE // 1000} kB")
        # From a file, and not from text, PyYAML's errors give the place without quoting it.
        with path.open("rb") as file:
            if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(file)):
                raise ValueError("it has a YAML alias, which could expand without bound")
            file.seek(0)
            exchanges = msgspec.convert(yaml.safe_load(file), list[_Exchange])
        return _ScriptFile(name, {e.prompt: list(map(_checked, e.replies)) for e in exchanges})
    except (OSError, TypeError, ValueError, RecursionError, ToolError, yaml.YAMLError) as error:
        raise ConfigError(
            f"The script `{name}` can't be used: {' '.join(str(error).split()).rstrip('.')}. A script is a "
            "file in the workspace: a list of `{prompt, replies: [{text, calls: [{name, arguments}]}]}`."
        ) from None


async def from_file(name: str, workspace: Path) -> Model:
    """Read afresh each time, so that an edit to the script shows in the next run."""
    notice = f"The replies are scripted in {name}: no model is called. The tools, kernel and data are real."
    return Model(f"scripted/{name}", await asyncio.to_thread(_load, name, workspace), notice=notice)
