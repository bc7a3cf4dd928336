"""Which skills a message calls for, by its words or by its meaning."""

import asyncio
import functools
import operator
from collections.abc import Callable, Sequence
from contextlib import suppress

from ..errors import AgentError
from ..interfaces import Embedder
from ..ranking import terms
from .skills import Skill

AT_ONCE = 2
SHARED_TERMS = 3
SIMILARITY = 0.7
PATIENCE = 0.25
_vectors: dict[tuple[str, str], Sequence[float]] = {}
_embedding: set[asyncio.Task[list[float]]] = set()


@functools.lru_cache(2_000)
def _terms(text: str) -> frozenset[str]:
    return frozenset(terms(text))


def _by_words(message: str, skills: Sequence[Skill]) -> list[bool]:
    """All of its name or of one keyword; or several words, and a fair share, of a message or description."""
    said = frozenset(terms(message))

    def matches(skill: Skill) -> bool:
        about = _terms(skill.description)
        named = any(words and words <= said for words in map(_terms, (skill.name, *skill.keywords)))
        return named or len(said & about) >= max(SHARED_TERMS, min(len(said), len(about)) / 3)

    return [matches(skill) for skill in skills]


async def _similarities(embedder: Embedder, message: str, descriptions: list[str]) -> list[float]:
    with suppress(AgentError):
        new = [text for text in descriptions if (embedder.name, text) not in _vectors]
        asked, *made = await embedder.embed([message, *new])
        _vectors.update({(embedder.name, text): vector for text, vector in zip(new, made, strict=True)})
        return [sum(map(operator.mul, asked, _vectors[embedder.name, text])) for text in descriptions]
    return [0.0] * len(descriptions)


async def matching(
    message: str, skills: Sequence[Skill], embedder: Embedder | None, redact: Callable[[str], str]
) -> list[Skill]:
    """The first that match, in the order given. A slow embedder goes on, and is ready for a later turn."""
    message = redact(message[:20_000])[:2_000]
    hits = await asyncio.to_thread(_by_words, message, skills)
    if embedder and not any(hits) and len(_embedding) < 4:
        task = asyncio.create_task(_similarities(embedder, message, [redact(s.description) for s in skills]))
        _embedding.add(task)
        task.add_done_callback(_embedding.discard)
        if (await asyncio.wait([task], timeout=PATIENCE))[0]:
            hits = [similarity >= SIMILARITY for similarity in task.result()]
    return [skill for skill, hit in zip(skills, hits, strict=True) if hit][:AT_ONCE]
