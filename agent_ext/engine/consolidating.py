"""Consolidation: merges a wiki's duplicates, and retires the facts that later ones contradict."""

import asyncio

from msgspec import Struct

from ..harness.trimming import room
from ..messages import Usage
from ..tokens import tokens
from ..wiki import Wiki
from ..wiki.consolidation import TIDY, Tidying, batches, listing
from .asking import ask
from .job import Job

BATCH_TOKENS = 24_000


class Consolidated(Struct, frozen=True):
    merged: int
    """Pages that joined others."""
    retired: int
    """Facts that newer ones replaced."""
    usage: Usage


async def consolidate(job: Job) -> Consolidated:
    """Pages may hold data, so in privacy mode no model is asked, and only exact repeats are retired."""
    store, root = job.conversation.store, job.conversation.session.workspace
    wiki, tidying, usage = await Wiki.read(store, root), Tidying(), Usage()
    await asyncio.to_thread(tidying.retire_repeats, wiki)
    try:
        if len(wiki.facts) > 1 and not job.private:
            model = await job.small_model()
            budget = min(room(model) * 3 // 4 - tokens(TIDY), BATCH_TOKENS)
            for pages in await asyncio.to_thread(lambda: list(batches(wiki, budget))):
                reply = await ask(job, TIDY, listing(pages), model=model)
                tidying.follow(reply.content, pages)
                usage += reply.usage or Usage()
    finally:
        if changed := await asyncio.to_thread(tidying.applied, await Wiki.read(store, root)):
            await store.write(*changed)
    if not job.private:
        job.setup.consolidated.update(wiki.facts)
    return Consolidated(len(tidying.merges), len(tidying.successors), usage)
