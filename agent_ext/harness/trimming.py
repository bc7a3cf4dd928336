"""The default way to make an overflowing conversation fit."""

from collections.abc import Sequence

from msgspec.structs import replace

from ..interfaces import Model
from ..messages import Message

STUB = 400
IMAGE_CHARACTERS = 6_000


def _size(message: Message) -> int:
    calls = sum(len(str(call.arguments)) for call in message.tool_calls)
    return len(message.model_text) + calls + IMAGE_CHARACTERS * len(message.images)


async def halve(messages: Sequence[Message]) -> Sequence[Message]:
    """Drop the oldest exchanges, then shorten tool results, until half is left. The current task stays."""
    sizes = [_size(message) for message in messages]
    excess = sum(sizes) // 2
    start = 0
    for index, message in enumerate(messages):
        if message.role == "user" and index and excess > 0:
            excess -= sum(sizes[start:index])
            start = index
    kept = list(messages[start:])
    for index, message in enumerate(kept):
        if excess > 0 and message.role == "tool" and _size(message) > 2 * STUB:
            text = f"{message.content[:STUB]}\n[The rest was dropped to fit the context. Ask for less.]"
            kept[index] = replace(message, content=text, images=(), details={})
            excess -= _size(message) - len(text)
    return kept


def room(model: Model) -> int:
    return (model.context_window or 128_000) * 3 // 4
