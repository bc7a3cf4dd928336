"""Decides whether a call may go ahead: by policy, by rule, by an earlier grant, or by asking."""

import asyncio
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Protocol

import msgspec

from ..api import Grant
from ..errors import Refused
from ..events import Answer, Request
from ..list_file import ListFile
from ..messages import ToolCall, visible, well_formed
from ..tooling import Action, Surroundings
from . import rules
from .policy import Policy

IN_ADVANCE = Answer("once")
MOST_NAMED = 8
DECLINED = "The user said no. Don't try it another way; ask what they would prefer."


class Declined(Refused):
    def __init__(self, reason: str) -> None:
        super().__init__(f"Not approved, so not done: {reason or DECLINED}")
        self.reason = reason


class Precedents(Protocol):
    """Kernel code that the user approved at this very point of a replayed thread."""

    def was_approved(self, tool: str, action: Action) -> bool: ...

    def approve(self, tool: str, action: Action) -> None: ...


def _is_code(path: Path) -> bool:
    """Notebooks are left out, since the approval to run their cells shows those."""
    return path.suffix.lower() not in (".md", ".rst", ".txt", ".csv", ".tsv", ".parquet", ".ipynb")


@dataclass
class Approvals:
    run: Surroundings
    policy: Policy
    for_session: set[str]
    lasting: ListFile[Grant]
    precedents: Precedents | None = None
    _asking: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def require(self, call: ToolCall, action: Action) -> str:
        """Return what allowed the call, for the audit, or raise `Refused`."""
        decision = await self._decide(call, action)
        if decision == "policy":
            self._unseen.update(dict.fromkeys(path for path in action.writes if _is_code(path)))
        return decision

    @property
    def _unseen(self) -> dict[Path, None]:
        """Code that was written without asking, and that no approval has named since."""
        unseen: dict[Path, None] = self.run.notes.setdefault(__name__, {})
        return unseen

    def _changed_code(self, action: Action) -> str:
        workspace = self.run.workspace
        names = [workspace.relative(p) for p in self._unseen if p.is_relative_to(workspace.root)]
        if "execute" not in action.effects or not names:
            return ""
        more = f" and {len(names) - MOST_NAMED:,} more" * (len(names) > MOST_NAMED)
        return f"It may run what the agent wrote without asking: {', '.join(names[-MOST_NAMED:])}{more}."

    async def _decide(self, call: ToolCall, action: Action) -> str:
        workspace, own = self.run.workspace, self.run.settings.rules
        judge = partial(self.policy, call.name, action, workspace)
        # To judge a write, a policy looks at the disk.
        verdict = await asyncio.to_thread(judge) if action.writes else judge()
        if verdict.decision == "deny":
            raise Refused(f"Refused: this call {verdict.reason}.")
        if rules.touching(own, "deny", call.name, action, workspace):
            raise Refused("Refused: a rule in the user's settings forbids this call.")
        reason = f"This call {verdict.reason}." if verdict.reason else ""
        if rules.touching(own, "ask", call.name, action, workspace):
            return await self._ask(call, action, reason or "A rule in your settings asks before this call.")
        if action.review:
            return await self._ask(call, action, f"This edit waits for your review. {reason}".strip())
        if action.danger:
            return await self._ask(call, action, reason)
        if verdict.decision == "allow":
            return "policy"
        if rules.allowed(own, call.name, action, workspace):
            return "rule"
        if self.precedents and self.precedents.was_approved(call.name, action):
            return "approved before"
        decision = await self._ask(call, action, reason, self._grants(call.name, action))
        if self.precedents and decision.startswith(("user", "session")):
            self.precedents.approve(call.name, action)
        return decision

    def _grants(self, tool: str, action: Action) -> list[Grant]:
        """What "always" would store: this very command, these paths, or each host."""
        workspace, effects = self.run.workspace, "+".join(sorted(action.effects))
        paths = sorted({workspace.relative(path) for path in (*action.reads, *action.writes)} - {"."})
        place = f" (in {', '.join(paths)})" if action.command and paths else ""
        target = action.command + place or ", ".join(paths)
        targets = [f"{host} {target}".strip() for host in action.hosts] or [target]
        return [Grant(str(workspace.root), tool, effects, well_formed(target)) for target in targets]

    async def _ask(
        self, call: ToolCall, action: Action, reason: str, grants: list[Grant] | None = None
    ) -> str:
        """With no `grants`, the answer covers this call alone."""
        redact = self.run.secrets.redact
        kinds = {f"{call.name} {sorted(action.effects)} {host}" for host in action.hosts or [""]}
        # One at a time, so that a wider approval covers the calls waiting behind it.
        async with self._asking:
            if grants and kinds <= self.for_session:
                return "session grant"
            if grants and set(grants) <= set(self.lasting.read()):
                return "lasting grant"
            storable = grants and all(redact(grant.target) == grant.target for grant in grants)
            shown = action.preview or msgspec.json.format(msgspec.json.encode(call.arguments)).decode()
            danger = f"Destructive: {action.danger.rstrip('.')}." if action.danger else ""
            said = filter(None, [danger, reason, action.note, changed := self._changed_code(action)])
            answer = await self.run.ask(
                Request(
                    "approval",
                    call_id=call.id,
                    name=call.name,
                    arguments=self.run.secrets.redact_json(call.arguments),
                    text=visible(redact(well_formed(" ".join(said)))),
                    preview=visible(redact(well_formed(shown))),
                    language=action.language if action.preview else "json",
                    options=("once", *["session"] * bool(grants), *["always"] * bool(storable), "deny"),
                    dangerous=bool(action.danger),
                )
            )
            if answer.decision == "deny":
                raise Declined(answer.text)
            if changed:
                self._unseen.clear()
            if answer.decision == "session" and grants:
                self.for_session |= kinds
            elif answer.decision == "always" and grants:
                await self.lasting.change(lambda known: list(dict.fromkeys([*known, *grants])))
            return "approved in advance" if answer is IN_ADVANCE else f"user ({answer.decision})"
