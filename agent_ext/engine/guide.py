"""The guidance that holds for one run: what joins its prompt, its tools and its replay key."""

import asyncio
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from ..errors import BadRequest, ToolError
from ..guidance import instructions, packs, skills, templates
from ..guidance.ledger import Standing
from ..guidance.packs import Pack
from ..guidance.skills import Skill
from ..harness.policy import Scope
from ..harness.rules import restricted
from ..mcp_client.names import PREFIX
from ..tooling import Tool
from ..workspace import Workspace
from .job import Job
from .setup import Setup

LISTED_CHARACTERS = 6_000
UNTRUSTED = (
    "This workspace has skills, which are off until you trust it: see `/skills`, then `/skills trust`."
)
WITHHELD = "Privacy mode is on, so the model doesn't get this workspace's instructions or skills."
_OUTCOMES = {"done": True, "failed": False}


def readable(setup: Setup, workspace: Workspace) -> Workspace:
    """Guidance is read under the same path rules as any file."""
    return restricted(workspace, setup.settings.rules, "read_file")


def visible_workspace(job: Job) -> Workspace | None:
    """In privacy mode none: code could have copied data into any of its files."""
    return None if job.private else readable(job.setup, job.workspace)


async def session_pack(job: Job) -> Pack:
    try:
        name = job.conversation.session.pack
        return await asyncio.to_thread(packs.find, name, visible_workspace(job)) if name else Pack()
    except BadRequest as error:
        raise BadRequest(f"{error} `/pack off` goes on without one.") from None


@dataclass
class Guide:
    job: Job
    workspace: Workspace | None
    pack: Pack
    own: list[instructions.Instruction] = field(default_factory=list)
    project: list[instructions.Instruction] = field(default_factory=list)
    skills: dict[str, Skill] = field(default_factory=dict)
    standings: dict[str, Standing] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)
    notices: list[str] = field(default_factory=list)
    """Each is told once a session."""

    @classmethod
    async def gather(cls, job: Job, pack: Pack) -> "Guide":
        guide = cls(job, visible_workspace(job), pack)
        await asyncio.to_thread(guide._read)
        if guide.skills:
            names = {skill.key: name for name, skill in guide.skills.items()}
            guide.standings, archived = await job.setup.ledger.curate(names)
            guide.notices += [
                f"The skill {names[key]} was long unused, and is archived. `/skills restore` brings one back."
                for key in archived
            ]
        return guide

    def _read(self) -> None:
        job, workspace = self.job, readable(self.job.setup, self.job.workspace)
        self.own, self.project = instructions.of_user(), instructions.of_workspace(workspace)
        # A map's rows are many, and alike.
        found = skills.load(job.settings.skills.folders, workspace)[0] if job.parts.row is None else []
        local = any(skill.workspace for skill in found)
        trusted = local and not job.private and str(workspace.root) in job.setup.ledger.trusted.read()
        self.skills = {skill.name: skill for skill in found if trusted or not skill.workspace}
        if job.private and (self.project or local):
            self.project, self.notices = [], [WITHHELD]
        elif local and not trusted:
            self.notices = [UNTRUSTED]
        proposals = job.setup.ledger.proposals.read() if job.settings.skills.review else []
        for name in (p.name for p in proposals if p.workspace == str(workspace.root)):
            self.notices.append(f"A new skill is proposed: `/skills show {name}`, then accept or reject it.")
        if cut := [each.origin for each in (*self.own, *self.project) if each.cut]:
            self.notices.append(
                f"The model gets only a part of {', '.join(cut)}, as the instructions are long."
            )
        if garbled := [each.origin for each in (*self.own, *self.project) if "\0" in each.text]:
            self.notices.append(f"The model can't read {', '.join(garbled)}. Save it as UTF-8 text.")

    @property
    def picks(self) -> list[str] | None:
        """The tools that the pack asks for. A workspace's may only leave some out."""
        if self.pack.tools is None or self.pack.local:
            return None
        return [name for name in self.pack.tools if name in self.job.setup.tools or name.startswith(PREFIX)]

    def fit(self, tools: dict[str, Tool], scope: Scope, *, picked: bool) -> dict[str, Tool]:
        """Narrow the run's tools to the pack's, and offer `load_skill` only where there are skills."""
        job, loader = self.job, self.job.setup.tools.get("load_skill")
        if self.pack.local and not picked:
            # A narrower scope may begin with tools that the session's own doesn't, such as the web's.
            usual = job.setup.scope(job.prompt.scope or job.conversation.session.scope)
            added = job.setup.offer(scope, None).keys() - job.setup.offer(usual, None).keys()
            tools = {name: tool for name, tool in tools.items() if name not in added}
        if loader and not picked and scope.offers(loader):
            tools = tools | {loader.name: loader}
        kept = set(self.pack.among([name for name in tools if name != "load_skill" or self.skills]))
        return {name: tool for name, tool in tools.items() if name in kept or tool in job.parts.tools}

    @property
    def system(self) -> list[str]:
        return [*map(str, (*self.project, *self.own)), self.pack.prompt]

    @property
    def depends(self) -> list[str]:
        """What travels with the workspace, or was asked for. The rest differs from user to user."""
        asked = [self._skill(name).text for name in self.job.prompt.skills]
        return [*map(str, self.project), *filter(None, [self.pack.prompt]), *asked]

    @property
    def listed(self) -> list[Skill]:
        """The most trusted first."""
        live = [skill for skill in self.skills.values() if self.standings[skill.key].state != "archived"]
        return sorted(live, key=lambda skill: -self.standings[skill.key].confidence)

    async def context(self, tools: Collection[str]) -> list[str]:
        """The lists that the tools refer to, if they have changed, and the skills that apply."""
        lines = []
        if "load_skill" in tools:
            lines.append(self._news("Skills, for load_skill", [(s.name, s.description) for s in self.listed]))
        if "use_template" in tools:
            found = (await asyncio.to_thread(templates.load, self.workspace)).values()
            lines.append(self._news("Templates, for use_template", [(t.usage, t.description) for t in found]))
        if "delegate" in tools:
            known = (await asyncio.to_thread(packs.load, self.workspace)).values()
            lines.append(self._news("Work packs, for delegate", [(p.name, p.description) for p in known]))
        for skill in [*map(self._skill, self.job.prompt.skills), *await self._activated()]:
            self.used.add(skill.key)
            if self._is_new(skill.key, skill.text):
                lines.append(f"Follow this skill where it applies:\n{await asyncio.to_thread(skill.opened)}")
                self.notices.append(f"Using the skill {skill.name}.")
        return lines

    async def _activated(self) -> Sequence[Skill]:
        prompt = self.job.prompt
        candidates = [skill for skill in self.listed if self.standings[skill.key].activates]
        if not candidates or prompt.replay or prompt.call or prompt.skills:
            return []
        from ..guidance.activation import matching

        return await matching(prompt.message, candidates, self.job.setup.embedder, self.job.secrets.redact)

    def _is_new(self, topic: str, text: str) -> bool:
        known = self.job.conversation.known
        before, known[topic] = known.get(topic), text
        return before != text

    def _news(self, title: str, items: Iterable[tuple[str, str]]) -> str:
        """Once the descriptions have filled their room, the rest are only named."""
        text = f"{title}:"
        for name, description in items:
            text += f"\n- {name}: {description}" if len(text) < LISTED_CHARACTERS else f"\n- {name}"
        return text if self._is_new(title, text) else ""

    def _skill(self, name: str) -> Skill:
        if name not in self.skills:
            raise ToolError(f"There is no skill `{name}`; the skills are {', '.join(self.skills) or 'none'}.")
        return self.skills[name]

    async def load_skill(self, name: str, file: str | None) -> str:
        skill = self._skill(name)
        text = await (asyncio.to_thread(skill.file, file) if file else asyncio.to_thread(skill.opened))
        self.used.add(skill.key)
        return text

    async def render(self, name: str, values: dict[str, str]) -> str:
        found = await asyncio.to_thread(templates.load, self.workspace)
        if name not in found:
            raise ToolError(f"There is no template `{name}`; the templates are {', '.join(found)}.")
        return found[name].render(values)

    async def settle(self, status: str, replayed: bool) -> None:
        """A replay is no new evidence, and neither is a lone tool call or a run that was stopped."""
        job = self.job
        outcome = None if replayed or job.prompt.call else _OUTCOMES.get(status)
        if self.used:
            await job.setup.ledger.record(self.used, job.run.id, outcome)
        elif outcome and job.settings.skills.review and job.parts.row is None:
            from . import skill_review

            entries = await job.conversation.store.entries(job.run.session_id, [job.run.id])
            skill_review.begin(self, [entry.message for entry in entries])
