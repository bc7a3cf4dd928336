"""How much of a model's context a conversation takes, and what stays when that is too much."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from ..interfaces import Model
from ..messages import Message, Stretch
from ..tokens import clip, tokens

DEFAULT_WINDOW = 128_000
REPLY_TOKENS = 32_000
IMAGE_TOKENS = 1_600
FRAME_TOKENS = 8
"""What a chat template puts around a message or a call."""
STUB_TOKENS = 60
GAP = "\n[Part of this was dropped to fit the context. Ask for less.]\n"


def room(model: Model, reply: int | None = None) -> int:
    """The tokens that a request may have, so that there are some left for the reply."""
    window = model.context_window or DEFAULT_WINDOW
    return window - min(max(min(window // 4, REPLY_TOKENS), reply or 0), window // 2)


def size(messages: Sequence[Message]) -> int:
    return sum(message.encodings.get("tokens") or _measure(message) for message in messages)


def _measure(message: Message) -> int:
    calls = sum(
        tokens(f"{c.id} {c.name} {c.arguments} {c.malformed}") + FRAME_TOKENS for c in message.tool_calls
    )
    text = tokens(message.model_text) + tokens(f"{message.reasoning}{message.call_id}")
    total = message.encodings["tokens"] = FRAME_TOKENS + text + calls + IMAGE_TOKENS * len(message.images)
    return total


def overhead(stretch: Stretch) -> int:
    # JSON's marks run together into few tokens, and a service sends no more than the schemas.
    return tokens(stretch.system) + len(msgspec.json.encode([stretch.tools, stretch.output])) // 3


def scale(messages: Sequence[Message], model: str, fixed: int) -> float:
    """By how much the model's last report exceeded our guess.

    A lower report is not believed: some servers leave out what they had cached, or cut a request short.
    """
    for index in range(len(messages) - 1, -1, -1):
        if (reply := messages[index]).stretch and reply.usage and reply.model == model:
            reported, guessed = reply.usage.input_tokens, fixed + size(messages[:index])
            # In a short request, a service's own preamble would pass for a huge error.
            return max(1.0, (reported + 500) / (guessed + 500))
    return 1.0


def split(messages: Sequence[Message], task: int, budget: int) -> tuple[list[Message], list[Message]]:
    """What to drop, oldest first, and what to keep in `budget` tokens. Calls and results go together.

    The user's messages from the index `task` on stay whatever they take, and so does the latest round.
    """
    replies = [index for index in range(task, len(messages)) if messages[index].role == "assistant"]
    latest = replies[-1] if replies else len(messages)
    dropped: list[Message] = []
    pinned: list[Message] = []
    excess = size(messages) - budget
    for index, message in enumerate(messages):
        may_begin = message.role == "user" or (index > task and message.role == "assistant")
        if index >= latest or (excess <= 0 and may_begin):
            return dropped, [*pinned, *messages[index:]]
        if index >= task and message.role == "user":
            pinned.append(message)
        else:
            dropped.append(message)
            excess -= size([message])
    return dropped, pinned


def shorten(messages: Sequence[Message], budget: int) -> list[Message]:
    """Cut the longest results, arguments and attachments until all fits. What the user typed stays whole."""
    typed = sum(tokens(message.content) for message in messages if message.role == "user")
    # Where that alone is too long, stubs for results would only leave the model blind.
    short, cap, budget = list(messages), budget, max(budget, typed + budget // 8)
    while size(short) > budget and cap > STUB_TOKENS:
        cap = cap * 4 // 5
        short = [_cut(message, cap) if size([message]) > cap else message for message in messages]
    return short


def _cut(message: Message, cap: int) -> Message:
    def cut(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: cut(part) for name, part in value.items()}
        if isinstance(value, list):
            return [cut(part) for part in value[: cap // 2]]
        return clip(value, cap, GAP) if isinstance(value, str) else value

    is_typed = message.role == "user"
    images = message.images[: max(cap // IMAGE_TOKENS, is_typed)]
    note = "\n[Images were dropped to fit the context.]" * (len(images) < len(message.images))
    return replace(
        message,
        content=message.content if is_typed else cut(message.content) + note,
        context=cut(message.context) + note * is_typed,
        reasoning=cut(message.reasoning),
        tool_calls=tuple(
            replace(c, arguments=cut(c.arguments), malformed=cut(c.malformed)) for c in message.tool_calls
        ),
        images=images,
    )
