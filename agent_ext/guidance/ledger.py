"""What experience says of each skill, and what the user decided. It is kept outside every workspace."""

import time
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ..list_file import ListFile

State = Literal["active", "stale", "archived"]
DAY = 86_400
KEPT_OUTCOMES = 50
MIN_CONFIDENCE = 0.3
_AGEING: dict[State, tuple[int, State]] = {"active": (30, "stale"), "stale": (60, "archived")}


class Standing(Struct, frozen=True):
    key: str
    since: float
    """When it was last used, or came into its state."""
    state: State = "active"
    outcomes: dict[str, bool | None] = {}
    """By turn, so that none counts twice. None says nothing either way."""

    @property
    def tally(self) -> tuple[int, int]:
        outcomes = list(self.outcomes.values())
        return outcomes.count(True), outcomes.count(False)

    @property
    def confidence(self) -> float:
        """The mean of the Beta posterior, from a uniform prior."""
        return (self.tally[0] + 1) / (sum(self.tally) + 2)

    @property
    def activates(self) -> bool:
        return self.state == "active" and self.confidence >= MIN_CONFIDENCE

    def aged(self, now: float) -> "Standing":
        days, state = _AGEING.get(self.state, (0, self.state))
        return replace(self, state=state, since=now) if days and now - self.since > days * DAY else self


class Proposal(Struct, frozen=True):
    name: str
    description: str
    body: str
    workspace: str
    session_id: str


class Ledger:
    def __init__(self, data_dir: str) -> None:
        self.standings = ListFile(Path(data_dir, "skills.json"), Standing)
        self.trusted = ListFile(Path(data_dir, "trusted.json"), str)
        self.proposals = ListFile(Path(data_dir, "proposed-skills.json"), Proposal)

    async def change(self, keys: Iterable[str], edit: Callable[[Standing], Standing]) -> None:
        def apply(known: list[Standing]) -> list[Standing]:
            standings = {standing.key: standing for standing in known}
            edited = {key: edit(standings.get(key) or Standing(key, time.time())) for key in keys}
            return list((standings | edited).values())

        await self.standings.change(apply)

    async def curate(self, keys: Collection[str]) -> tuple[dict[str, Standing], list[str]]:
        """The standings of these skills, and those that were just archived. New ones start their clock."""
        now, known = time.time(), {standing.key: standing for standing in self.standings.read()}
        due = [key for key in keys if key not in known or known[key].aged(now) != known[key]]
        if due:
            await self.change(due, lambda standing: standing.aged(now))
            known = {standing.key: standing for standing in self.standings.read()}
        return known, [key for key in due if known[key].state == "archived"]

    async def record(self, keys: Iterable[str], turn_id: str, outcome: bool | None) -> None:
        def used(standing: Standing) -> Standing:
            outcomes = [*standing.outcomes.items(), (turn_id, outcome)][-KEPT_OUTCOMES:]
            return Standing(standing.key, time.time(), "active", dict(outcomes))

        await self.change(keys, used)

    async def undone(self, turn_id: str) -> None:
        if keys := [standing.key for standing in self.standings.read() if turn_id in standing.outcomes]:
            await self.change(keys, lambda old: replace(old, outcomes=old.outcomes | {turn_id: False}))

    async def forget_session(self, session_id: str) -> None:
        if any(proposal.session_id == session_id for proposal in self.proposals.read()):
            await self.proposals.change(lambda known: [p for p in known if p.session_id != session_id])
