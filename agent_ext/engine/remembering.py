"""What happens around a run for the sake of later ones: recall, a title, new pages and consolidation."""

import asyncio
from collections.abc import Awaitable, Callable

from .. import config_files
from ..errors import AgentError, StoreError
from ..harness.trimming import room
from ..interfaces import Model
from ..messages import visible
from ..tokens import clip
from ..wiki import Page, recall
from ..wiki.pages import TITLE_CHARACTERS, one_line
from . import history
from .asking import ask
from .consolidating import consolidate
from .job import Job
from .runs import log
from .summarising import Summariser

TITLE = (
    "Give a title of at most six words to the conversation that this message begins. Answer with only that."
)
GRACE_SECONDS = 20


async def recalled(job: Job, model: Model) -> list[Page]:
    """For a conversation's first message. A replay must not depend on what the wiki holds that day."""
    prompt, conversation = job.prompt, job.conversation
    budget = min(job.settings.memory.recall_tokens, room(model) // 8)
    if conversation.messages or prompt.replay or prompt.call or job.private or not (job.remembers and budget):
        return []
    try:
        return await recall(
            conversation.store, conversation.session.workspace, prompt.message, budget=budget, notes=True
        )
    except StoreError as error:
        log.warning("Nothing was recalled: %s", error)
        return []


def shown(pages: list[Page]) -> str:
    return f"Recalled from the wiki: {visible('; '.join(page.title for page in pages))}."


def _in_background(
    job: Job, what: str, work: Callable[[], Awaitable[object]], grace: float = 0
) -> asyncio.Task[None]:
    """Closing the session stops it, after `grace` seconds."""

    async def quietly() -> None:
        try:
            await work()
        except Exception as error:
            known = isinstance(error, AgentError)
            log.warning("%s failed: %s", what, error, exc_info=not known)

    chores, task = job.conversation.chores, asyncio.create_task(quietly(), name=what)
    chores[task] = grace
    task.add_done_callback(chores.pop)
    return task


def entitle(job: Job, message: str) -> None:
    conversation, provisional = job.conversation, job.conversation.session.title

    async def work() -> None:
        reply = await ask(job, TITLE, clip(message, 500))
        line = job.secrets.redact(reply.content).strip().partition("\n")[0]
        title = one_line(
            visible(line).strip("#*`\"'“”. ").removeprefix("Title:").strip('*" '), TITLE_CHARACTERS
        )
        async with conversation.lock:
            await conversation.refresh()
            # The user may have named it meanwhile.
            if title and not reply.stop and conversation.session.title == provisional:
                await conversation.change(title=title)

    if job.settings.small_model and job.remembers and not job.prompt.call:
        _in_background(job, "Making a title", work)


def after_run(job: Job) -> None:
    """For a run that ended well, and in which a model was asked."""
    settings, conversation = job.settings.memory, job.conversation
    store, root = conversation.store, conversation.session.workspace

    async def extract() -> None:
        turn = (await history.path(store, job.run.session_id, job.run.id))[-1]
        said = [e.message for e in await history.entries(store, [turn]) if e.message.role != "compaction"]
        await Summariser(job, branch=[(turn, said)]).add([(1, message) for message in said])

    async def consolidate_when_idle() -> None:
        began, before = await store.sessions(workspace=root, limit=1), config_files.fingerprint()
        await asyncio.sleep(60 * (settings.consolidate_idle_minutes or 0))
        # A later run has its own wait, and a change of settings may have withdrawn the consent.
        latest = await store.sessions(workspace=root, limit=1)
        if [s.updated for s in latest] != [s.updated for s in began] or config_files.fingerprint() != before:
            return
        await conversation.refresh()
        facts = {fact.id for fact in await store.facts(root)}
        if not (conversation.active or conversation.session.private) and facts - job.setup.consolidated:
            await consolidate(job)

    if not job.remembers or job.prompt.call:
        return
    if settings.extract:
        _in_background(job, "Extracting pages", extract, GRACE_SECONDS)
    if settings.consolidate_idle_minutes is not None:
        for task in conversation.chores:
            if task.get_name() == "Consolidating":
                task.cancel()
        _in_background(job, "Consolidating", consolidate_when_idle)
