"""`/compact` and `/merge`: the commands that put a summary in a conversation."""

from ...errors import BadRequest, ConfigError, NotFound
from ...harness.trimming import DEFAULT_WINDOW, room
from ...messages import Json, Message
from ...records import Turn
from ...tokens import clip
from ...wiki import Wiki, quoted
from .. import history
from ..commands import Later, command, require_idle, table
from ..conversation import in_view
from ..job import Job
from ..summarising import Branch, Summariser, earlier_summary, holds_data, numbered
from ..window import NOTE, Window
from .branches import branches_of

MERGE = "Type `/merge` with a number that `/branches` shows, a turn's id, or a session's name or id."


async def _open(job: Job) -> list[Message]:
    """The current branch, as the model sees it. The caller holds the conversation's lock."""
    require_idle(job)
    await job.conversation.refresh()
    await job.conversation.load(job.conversation.session.head)
    return job.conversation.messages


async def _append(job: Job, reply: Message, details: Json, context: str = "") -> None:
    conversation, run = job.conversation, job.run
    turn = Turn(
        id=run.id, session_id=run.session_id, parent_id=conversation.head, status="done", usage=run.asides
    )
    details = details | ({"private": True} if job.private else {})
    said = job.secrets.redact(job.prompt.message.strip())
    await conversation.begin(turn, Message("user", said, context=context, details=details))
    await conversation.add(reply)


async def _room(job: Job) -> int:
    try:
        return room(await job.model())
    except ConfigError:
        return DEFAULT_WINDOW


@command
async def compact(job: Job, argument: str) -> Later:
    """Summarise older turns into the wiki, to free the model's context; say what matters after it"""
    require_idle(job)

    async def work() -> str:
        async with job.conversation.lock:
            messages = await _open(job)
            if job.private and holds_data(messages):
                return "Privacy mode is on, so the turns from before it go to no model, and need no summary."
            made = await Window(job, focus=argument).compact(await _room(job))
            if made is None:
                return "There is nothing to compact yet."
            await _append(job, made, {"compact": True})
            return made.content

    return work


async def _branch(job: Job, name: str) -> Branch:
    store, own = job.conversation.store, job.conversation.session
    if found := await store.branch(own.id, name):
        return found
    heads = {str(n): branch.head for n, branch in enumerate(await branches_of(job.conversation), 1)}
    if name in heads:
        return await store.branch(own.id, heads[name])
    named = await store.sessions(workspace=own.workspace, name=name, limit=1)
    other = named[0] if named else await store.session(name)
    if other is None or other.workspace != own.workspace:
        raise NotFound(f"This workspace has no such branch or session. {MERGE}")
    return await store.branch(other.id, other.head) if other.head else []


@command
async def merge(job: Job, argument: str) -> Later:
    """Add another branch's or session's summary to this conversation: `/merge 2`, or `/merge NAME`"""
    require_idle(job)
    if not argument:
        raise BadRequest(MERGE)
    other = await _branch(job, argument)

    async def work() -> str:
        async with job.conversation.lock:
            await _open(job)
            own = await history.path(job.conversation.store, job.run.session_id, job.conversation.head)
            shared = len({turn.id for turn in own} & {turn.id for turn, _ in other})
            view = in_view(message for _, messages in other for message in messages)
            if shared == len(other):
                raise BadRequest("That has no turn that this conversation lacks.")
            new = [(turn, message) for turn, message in numbered(view, other) if turn > shared]
            if job.private and holds_data(view):
                raise BadRequest(
                    "Privacy mode is on, and that has turns from outside it, which may hold data."
                )
            summariser = Summariser(job, earlier_summary(view))
            await summariser.add(new)
            if not job.private:
                # What a compaction of that conversation filed is in neither its summary nor its messages.
                wiki = await Wiki.read(job.conversation.store, job.conversation.session.workspace)
                facts = wiki.given_by({turn.id for turn, _ in other[shared:]})
                summariser.unfiled += [f"- {fact.title}: {fact.text}" for fact in facts]
            summary = clip(summariser.whole, int(await _room(job) * NOTE))
            note = (
                f"Jupyter carried out this command. The other conversation's summary:\n{quoted((), summary)}"
            )
            report = f"Merged. Files and variables stay as they are.\n\n{table(['Summary'], [[summary]])}"
            await _append(job, Message("assistant", "Merged."), {"context": summary, "merge": True}, note)
            return report

    return work
