"""The routes and commands for skills and work packs."""

import asyncio
import time
from pathlib import Path
from typing import Literal, get_args

import yaml
from msgspec import Struct
from msgspec.structs import replace

from ...api import Input, Name, Prompt
from ...config_files import guidance_folder
from ...errors import BadRequest, Conflict, NotFound
from ...guidance import packs
from ...guidance import skills as library
from ...guidance.ledger import Proposal, Standing
from ...markdown import fenced
from ...messages import visible
from ...workspace import Workspace
from ..commands import command, require_idle, table
from ..core import Engine
from ..guide import readable, visible_workspace
from ..job import Job
from ..routing import route
from ..setup import Setup

Verb = Literal["trust", "untrust", "accept", "reject", "archive", "restore"]
WAYS = (
    "`/skills` takes `trust`, `untrust` or `use NAME TASK`; "
    "or `show`, `accept`, `reject`, `archive` or `restore`, and a name."
)


class SkillView(Struct, frozen=True):
    name: str
    description: str
    body: str
    state: Literal["active", "stale", "archived", "untrusted", "proposed"]
    path: str = ""
    confidence: float = 0.5
    kept: int = 0
    lost: int = 0
    """Runs that failed or were undone."""


class Skills(Struct, frozen=True):
    skills: list[SkillView]
    trusted: bool
    problems: list[str]


class SkillChange(Input, frozen=True):
    action: Verb
    name: Name = ""
    session: Name | None = None
    workspace: Name | None = None


def _survey(setup: Setup, workspace: Workspace) -> Skills:
    ledger, root = setup.ledger, str(workspace.root)
    found, problems = library.load(setup.settings.skills.folders, readable(setup, workspace))
    trusted, standings = root in ledger.trusted.read(), {s.key: s for s in ledger.standings.read()}
    views = {}
    for skill in found:
        standing, off = standings.get(skill.key, Standing("", 0)), bool(skill.workspace) and not trusted
        record = skill.key, standing.confidence, *standing.tally
        views[off, skill.name] = SkillView(
            skill.name, skill.description, skill.body, "untrusted" if off else standing.state, *record
        )
    waiting = (p for p in ledger.proposals.read() if p.workspace == root)
    proposed = [SkillView(p.name, p.description, p.body, "proposed") for p in waiting]
    return Skills([*views.values(), *proposed], trusted, problems)


def _install(proposal: Proposal) -> None:
    directory = guidance_folder() / "skills" / proposal.name
    header = yaml.safe_dump({"name": proposal.name, "description": proposal.description}, sort_keys=False)
    try:
        directory.mkdir(parents=True)
        (directory / "SKILL.md").write_text(f"---\n{header}---\n{proposal.body}\n", encoding="utf-8")
    except OSError as error:
        raise Conflict(
            f"{directory} can't be made: {error.strerror}. Mend that, or reject the skill."
        ) from None


async def _change(setup: Setup, workspace: Workspace, verb: str, name: str) -> str:
    ledger, root = setup.ledger, str(workspace.root)
    if verb in ("trust", "untrust"):
        added = [root] if verb == "trust" else []
        await ledger.trusted.change(lambda known: [other for other in known if other != root] + added)
        return f"This workspace's skills are {'on' if added else 'off'}."
    if verb in ("accept", "reject"):
        proposal = next((p for p in ledger.proposals.read() if (p.workspace, p.name) == (root, name)), None)
        if proposal is None:
            raise NotFound(f"No skill named `{name}` is proposed here. `/skills` lists them.")
        if verb == "accept":
            await asyncio.to_thread(_install, proposal)
        await ledger.proposals.change(lambda known: [p for p in known if p != proposal])
        return f"`{name}` is now your skill, in every workspace." if verb == "accept" else "It is dropped."
    survey = await asyncio.to_thread(_survey, setup, workspace)
    if not (keys := [skill.path for skill in survey.skills if skill.name == name and skill.path]):
        raise NotFound(f"There is no skill `{name}`. `/skills` lists them.")
    if verb == "archive":
        await ledger.change(keys, lambda standing: replace(standing, state="archived"))
        return f"`{name}` is archived. Its files stay."
    await ledger.change(keys, lambda standing: Standing(standing.key, time.time()))
    return f"`{name}` is active, with a clean record."


async def _workspace(engine: Engine, session: str | None, workspace: str | None) -> Workspace:
    return engine.setup.workspace(await engine.workspace_of(workspace, session))


@route("GET", "skills")
async def list_skills(engine: Engine, session: Name | None = None, workspace: Name | None = None) -> Skills:
    """The skills of a session or a workspace, with their confidence, and those that are proposed."""
    return await asyncio.to_thread(_survey, engine.setup, await _workspace(engine, session, workspace))


@route("POST", "skills", "execute")
async def change_skill(engine: Engine, body: SkillChange) -> Skills:
    """Trust a workspace's skills or not, accept or reject a proposed one, or archive or restore one."""
    workspace = await _workspace(engine, body.session, body.workspace)
    await _change(engine.setup, workspace, body.action, body.name)
    return await asyncio.to_thread(_survey, engine.setup, workspace)


@command
async def skills(job: Job, argument: str) -> str | Prompt:
    """List the skills; also `trust`, `use NAME TASK`, `show NAME`, `accept NAME`, `restore NAME`"""
    verb, name, task = [*argument.split(maxsplit=2), "", "", ""][:3]
    if verb in get_args(Verb):
        return await _change(job.setup, job.workspace, verb, name)
    if verb == "use" and name:
        require_idle(job)
        return replace(job.prompt, message=task or f"Use the skill {name}.", skills=(name,))
    survey = await asyncio.to_thread(_survey, job.setup, job.workspace)
    if verb == "show" and (named := [skill for skill in survey.skills if skill.name == name]):
        return "\n\n".join(fenced(visible(f"{s.description}\n\n{s.body}"), "markdown") for s in named)
    if verb:
        raise BadRequest(f"There is no skill `{name}`." if verb == "show" else WAYS)
    rows = [
        (s.name, s.state, f"{s.confidence:.2f}", f"{s.kept}:{s.lost}", s.description) for s in survey.skills
    ]
    listed = table(("Skill", "State", "Confidence", "Kept:lost", "Description"), rows)
    none = f"There are no skills. Put one in `{Path(guidance_folder(), 'skills', 'NAME', 'SKILL.md')}`."
    problems = [fenced(visible("\n".join(survey.problems)), "")] * bool(survey.problems)
    return "\n\n".join([*([listed, WAYS] if rows else [none]), *problems])


@command
async def pack(job: Job, argument: str) -> str:
    """List the work packs, or take one for the session: `/pack reviewer`, `/pack off`"""
    workspace, conversation = visible_workspace(job), job.conversation
    if not argument:
        found = (await asyncio.to_thread(packs.load, workspace)).values()
        taken = conversation.session.pack
        rows = [(p.name + " (taken)" * (p.name == taken), p.scope, p.model, p.description) for p in found]
        return table(("Pack", "Scope", "Model", "Description"), rows)
    if argument.lower() == "off":
        await conversation.change(pack="")
        return "The session has no pack. Its model stays as it is."
    chosen = await asyncio.to_thread(packs.find, argument.lower(), workspace)
    scope = chosen.narrow(conversation.session.scope or job.settings.scope)
    said, model = f"The pack is now `{chosen.name}`, in the scope `{scope}`.", conversation.session.model
    if chosen.model and chosen.local and (await job.model()).name.split("/")[0] != chosen.model.split("/")[0]:
        typed = fenced(visible(f"/model {chosen.model}"), "")
        said += f" It asks for a model of another provider, which is used only if you type:\n\n{typed}"
    elif chosen.model:
        model = (await job.setup.catalog.model(chosen.model, job.workspace.root)).name
        said += f" The model is now:\n\n{fenced(visible(model), '')}"
    await conversation.change(pack=chosen.name, model=model)
    return said
