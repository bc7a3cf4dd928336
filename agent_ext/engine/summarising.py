"""Has the small model summarise messages, and files what it finds in the workspace's wiki."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..errors import ContextOverflow, ProviderError
from ..harness.trimming import room
from ..messages import Message, Usage
from ..records import Fact, Turn
from ..tokens import clip, tokens
from ..wiki import Wiki, summaries
from ..wiki.pages import TITLE_CHARACTERS, one_line
from .asking import ask
from .job import Job

Branch = Sequence[tuple[Turn, Sequence[Message]]]
SUMMARY_TOKENS = 2_000
PAGES_TOKENS = 3_000
"""What one reply may add to the wiki."""
TITLES = 40
SMALLEST_PIECE = 3_000


def earlier_summary(messages: Sequence[Message]) -> str:
    return (
        str(messages[0].details.get("context", "")) if messages and "summary" in messages[0].details else ""
    )


def holds_data(messages: Sequence[Message]) -> bool:
    """Whether some of them are from outside privacy mode."""
    return any(m.role == "user" and {"private", "correction"}.isdisjoint(m.details) for m in messages)


def numbered(view: Sequence[Message], branch: Branch) -> list[tuple[int, Message]]:
    """Each message with the number of its turn. `view` is the end of `branch`, less what was compacted."""
    openings = [
        (n, said[0]) for n, (_, said) in enumerate(branch, 1) if said and "compact" not in said[0].details
    ]
    found = []
    for message in reversed(view):
        number, opening = openings[-1] if openings else (1, None)
        if "summary" not in message.details:
            found.append((number, message))
        if opening and message.role == "user" and message.content == opening.content:
            openings.pop()
    return found[::-1]


@dataclass
class Summariser:
    """What it has so far stays when a later request fails."""

    job: Job
    text: str = ""
    """The summary so far."""
    branch: Branch = ()
    """The turns that facts are credited to. With none, nothing is filed."""
    focus: str = ""
    usage: Usage = field(default_factory=Usage)
    facts: list[Fact] = field(default_factory=list)
    """What was filed."""
    unfiled: list[str] = field(default_factory=list)

    @property
    def whole(self) -> str:
        """The summary, and the statements that no page holds."""
        return "\n".join([self.text, *self.unfiled]).strip()

    async def add(self, messages: Sequence[tuple[int, Message]], limit: int | None = None) -> None:
        """In as many requests as it takes for each to fit the small model, and `limit`."""
        job, model = self.job, await self.job.small_model()
        # The guess at this model's tokens has not been checked against a report, so a third stays free.
        budget = min(room(model), limit or room(model), 100_000) * 2 // 3
        share = min(budget // 5, SUMMARY_TOKENS)
        system = summaries.SUMMARISE.format(words=share // 2)
        system += f"\nThe user asks you to dwell on: {clip(self.focus, 100)}" if self.focus else ""
        pieces = summaries.transcripts(messages, budget - tokens(system) - share * 3 // 2 - 50)
        store, root = job.conversation.store, job.conversation.session.workspace
        for turns, transcript in await asyncio.to_thread(list, pieces):
            wiki = await Wiki.read(store, root) if self.branch and not job.private else Wiki(())
            titles = "; ".join(page.title for page in list(wiki.pages.values())[:TITLES])
            parts = [
                titles and f"Existing pages: {clip(titles, share // 2)}",
                self.text and f"Earlier summary:\n{clip(self.text, share)}",
                f"<transcript>\n{transcript}\n</transcript>\nWrite the notes.",
            ]
            try:
                reply = await ask(job, system, "\n\n".join(filter(None, parts)), model=model)
            except ContextOverflow:
                if (refused := min(budget, tokens(transcript))) <= SMALLEST_PIECE * 2 // 3:
                    raise
                await self.add(messages, max(refused * 3 // 4, SMALLEST_PIECE))
                break
            messages = messages[len(turns) :]
            self.usage += reply.usage or Usage()
            said = clip(job.secrets.redact(reply.content), PAGES_TOKENS + share, "\n")
            title = one_line(f"Summary: {job.conversation.session.title}", TITLE_CHARACTERS)
            if reply.stop == "refusal" or not (summary := summaries.read(said, title)):
                raise ProviderError(f"{model.name} gave no usable summary.")
            self.text = clip(summary.text or self.text, share)
            if not self.branch:
                self.unfiled += [
                    f"- {s.title}: {s.text}" for s in summary.statements if s.text not in self.text
                ]
            elif summary.statements:
                facts = [self._fact(statement, turns) for statement in summary.statements]
                # Read anew: the user may have renamed or merged pages while the model wrote.
                filed = (await Wiki.read(store, root)).filed(facts)
                await store.write(*filed)
                self.facts += filed

    def _fact(self, said: summaries.Statement, turns: list[int]) -> Fact:
        turn = self.branch[(said.turn if said.turn and said.turn in turns else turns[-1]) - 1][0]
        return Fact(
            workspace=self.job.conversation.session.workspace,
            title=said.title,
            kind=said.kind,
            text=said.text,
            session_id=turn.session_id,
            turn_id=turn.id,
            created=turn.created,
        )
