"""What a server says of its own models, and Ollama's API beside the compatible one."""

import asyncio
import re
from collections.abc import Callable
from typing import Any

import msgspec

from ..api import ModelView
from ..network import is_loopback
from . import codec
from .connections import Connections
from .endpoints import Endpoint, Target
from .failures import Failure, reported

ENOUGH_CONTEXT = 16_000
"""Tokens: 2,000 of prompt and tools, two tool results at their cap, and a reply."""


class _Listed(msgspec.Struct):
    id: str
    max_model_len: int | None = None
    meta: dict[str, Any] | None = None


class _Listing(msgspec.Struct):
    data: list[_Listed] | None


def _patience(endpoint: Endpoint) -> float:
    return 2 if is_loopback(endpoint.base_url) else 5


async def models(connections: Connections, endpoint: Endpoint) -> list[ModelView]:
    """The server's models for chat. Raises `Failure` if it doesn't answer as a model server."""
    answer = await connections.json(endpoint, "/models", seconds=_patience(endpoint))
    try:
        return [
            ModelView(m.id, context_window=m.max_model_len or int((m.meta or {}).get("n_ctx") or 0) or None)
            for m in msgspec.convert(answer, _Listing).data or ()
            if not re.search("embed|rerank", m.id, re.I)
        ]
    except (ValueError, TypeError):
        raise Failure(f"{endpoint.address} is not a model server. Check {endpoint.url_setting}.") from None


async def _ask_ollama(connections: Connections, endpoint: Endpoint, path: str, body: Any = None) -> Any:
    """These details only improve a choice or a warning, so their absence is no failure."""
    try:
        answer = await connections.json(endpoint, path, body, seconds=_patience(endpoint))
    except Failure:
        return {}
    return answer if isinstance(answer, dict) else {}


async def best(connections: Connections, endpoint: Endpoint, listed: list[ModelView]) -> ModelView:
    """The first model; of Ollama's, which come newest first, the first local one that takes tools."""
    if endpoint.name != "ollama" or len(listed) == 1:
        return listed[0]
    listed = listed[:20]
    shown = await asyncio.gather(
        *(_ask_ollama(connections, endpoint, "/api/show", {"model": m.id}) for m in listed)
    )

    def merit(index: int) -> tuple[bool, ...]:
        can = shown[index].get("capabilities") or ()
        return "embedding" not in can, not listed[index].id.endswith("cloud"), "tools" in can

    return listed[max(range(len(listed)), key=merit)]


async def is_blind(connections: Connections, target: Target) -> bool:
    """Ollama takes images for any model, and one that can't see them makes up what they show."""
    if target.endpoint.name != "ollama" or target.settings.vision is not None:
        return False
    shown = await _ask_ollama(connections, target.endpoint, "/api/show", {"model": target.id})
    return "vision" not in (shown.get("capabilities") or ["vision"])


async def ollama_context(connections: Connections, target: Target) -> int | None:
    """The context that a loaded model really has, which is seldom the most that it could have."""
    for model in (await _ask_ollama(connections, target.endpoint, "/api/ps")).get("models") or ():
        if model.get("name") in (target.id, f"{target.id}:latest"):
            return int(model.get("context_length") or 0) or None
    return None


async def pull(
    connections: Connections, endpoint: Endpoint, model: str, progress: Callable[[str, float | None], None]
) -> None:
    body, lines, status = codec.encode({"model": model}), codec.Lines(), ""
    # Checking a large download is silent for minutes.
    async with connections.request(endpoint, "/api/pull", body, silence=900) as response:
        async for chunk in response.chunks:
            for line in filter(None, lines.feed(chunk)):
                try:
                    step = msgspec.json.decode(line, type=_Step)
                except ValueError:
                    raise Failure(
                        f"{endpoint.address} is not Ollama. Check {endpoint.url_setting}."
                    ) from None
                if step.error:
                    raise reported(step.error)
                status = step.status
                progress(status, step.completed / step.total if step.total else None)
    if status != "success":
        raise Failure(f"The download of {model} broke off. Pull it again: Ollama goes on from where it was.")


class _Step(msgspec.Struct):
    status: str = ""
    error: str = ""
    total: int = 0
    completed: int = 0
