"""Keeps a conversation within its model's context: older turns give way to a summary and wiki pages."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from .. import events
from ..errors import ContextOverflow
from ..harness import trimming
from ..harness.trimming import size
from ..interfaces import Model
from ..messages import Message, Stretch
from ..tokens import clip, tokens
from ..wiki import Page, Wiki, quoted
from ..wiki.recall import matching, within
from .job import Job
from .runs import explain
from .summarising import SMALLEST_PIECE, SUMMARY_TOKENS, Branch, Summariser, earlier_summary, numbered

TAIL = 0.35
"""The share of the room that stays word for word. A small one makes compactions, and cache misses, rare."""
NOTE = 0.2
"""The share for what stands in for the rest."""
NOTE_PAGES = 12
LONGEST_TOKEN = 5
"""Characters, on average, in the lightest prose."""
LEFT_OUT = "The conversation outgrew the model's context, so older parts were left out of it."
SHORTENED = "Long results or attachments were shortened to fit the model's context."


def compaction(text: str, kept: Sequence[Message]) -> Message:
    # Signed thinking vouches for the messages before it, which have just changed.
    unsigned = (replace(m, native=None, stretch="") if m.role == "assistant" else m for m in kept)
    return Message("compaction", text, kept=tuple(unsigned))


@dataclass
class Window:
    """The loop's `Window`, for one run."""

    job: Job
    task: str | None = None
    """The message that began the run."""
    focus: str = ""
    _overheads: dict[str, int] = field(default_factory=dict)

    async def fit(self, model: Model, stretch: Stretch, overflowed: bool) -> Message | None:
        messages = self.job.conversation.messages
        # With no known window, only the service can say what is too long.
        if not (model.context_window or overflowed):
            return None
        if stretch.id not in self._overheads:
            self._overheads[stretch.id] = trimming.overhead(stretch)
        fixed, used = self._overheads[stretch.id], size(messages)
        limit = trimming.room(model, stretch.options.max_output_tokens)
        room = int(limit / trimming.scale(messages, model.name, fixed)) - fixed
        if overflowed:
            return await self.compact((min(room, used) if room > 0 else used) * 2 // 3, overflowed=True)
        # Some servers would cut such a message short, and say nothing.
        if model.context_window and len(self.task or "") > model.context_window * LONGEST_TOKEN:
            raise ContextOverflow(
                f"The message is longer than the {model.context_window:,} tokens that {model.name} takes. "
                "Shorten the message, or attach it as a file."
            )
        # Where the prompt and the tools leave no room, it is for the service to say what is too long.
        return await self.compact(room) if used > room > 0 else None

    async def compact(self, room: int, *, overflowed: bool = False) -> Message | None:
        """A compaction that takes well under `room` tokens; None if nothing can go."""
        messages = list(self.job.conversation.messages)
        if trimmer := self.job.parts.trimmer:
            kept = list(await trimmer(messages))
            return None if kept == messages else compaction(LEFT_OUT, kept)
        tail = int(min(room, size(messages)) * TAIL)
        tasks = [
            n for n, message in enumerate(messages) if message.role == "user" and message.content == self.task
        ]
        dropped, whole = trimming.split(messages, tasks[-1] if tasks else len(messages), tail)
        kept = await asyncio.to_thread(trimming.shorten, whole, int(room * (0.9 - NOTE * bool(dropped))))
        if all("summary" in message.details for message in dropped):
            return None if kept == whole else compaction(SHORTENED, [*dropped, *kept])
        # The service refused what we thought would fit, so only much less is known to.
        piece = max(room, SMALLEST_PIECE) if overflowed else None
        summariser, text = await self._summarise(messages, dropped[-1], piece)
        budget = min(max(int(room * NOTE), 150), 2 * SUMMARY_TOKENS)
        note = await self._note(summariser, budget, dropped[-1])
        text += f" {SHORTENED}" * (kept != whole)
        return replace(compaction(text, [note, *kept]), usage=summariser.usage)

    async def _summarise(
        self, messages: list[Message], last: Message, piece: int | None
    ) -> tuple[Summariser, str]:
        """Also what to tell the user."""
        job, head = self.job, self.job.conversation.head
        branch: Branch = ()
        if head and job.remembers:
            branch = await job.conversation.store.branch(job.run.session_id, head)
        summariser = Summariser(job, earlier_summary(messages), branch, self.focus)
        # Up to the last dropped message, and so with the task, which explains the rounds after it.
        end = next(n for n, message in enumerate(messages, 1) if message is last)
        wanted = numbered(messages, branch)[: end - ("summary" in messages[0].details)]
        job.run.emit(events.Notice("Summarising older turns…"))
        try:
            await summariser.add(wanted, piece)
        except Exception as error:
            why = job.secrets.redact(explain(error))
            return (
                summariser,
                f"Older turns were trimmed, as summarising failed: {why} They stay in the archive.",
            )
        count = len({fact.page for fact in summariser.facts})
        into = f", and {count} wiki page{'s' * (count > 1)} written" if count else ""
        return summariser, f"Older turns were summarised{into}. They stay in the archive."

    async def _note(self, summariser: Summariser, budget: int, last: Message) -> Message:
        """What stands for the dropped messages: the summary, and the pages that this branch gave."""
        job, summary = self.job, clip(summariser.whole, budget * 2 // 3)
        facts, turns = summariser.facts, {turn.id for turn, _ in summariser.branch}
        # Turns from before privacy mode may have put data in the wiki.
        if turns and not job.private:
            wiki = await Wiki.read(job.conversation.store, job.conversation.session.workspace)
            facts = wiki.given_by(turns)

        def pages() -> list[Page]:
            own, query = Wiki(fact for fact in facts if fact.text not in summary), self.task or self.focus
            ranked = [*matching(own, query), *own.pages.values()]
            return within(ranked, query, budget - tokens(summary) - 80, NOTE_PAGES)

        # A replay goes on from the last reply's thread, and is told apart by `context` where there is none.
        details = {
            "summary": True,
            "context": summary,
            "private": job.private,
            "thread": last.details.get("thread"),
        }
        return Message(
            "user",
            "(The earlier part of this conversation was left out.)",
            context=quoted(await asyncio.to_thread(pages), summary),
            details={name: value for name, value in details.items() if value},
        )
