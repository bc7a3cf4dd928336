"""Slash commands, defined once for every face. One returns its answer, or a prompt to run in its place."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial, wraps

from msgspec.structs import replace

from .. import plugins
from ..api import Prompt
from ..errors import BadRequest, ConfigError, Conflict
from ..guidance import templates
from ..harness.policy import SCOPES
from ..messages import Usage, visible
from ..tooling import Context, invoke
from ..workspace import Workspace
from .guide import readable
from .job import Job
from .setup import Setup

Later = Callable[[], Awaitable[str]]
"""An answer that is worked out within the command's run, where it can ask the user and be stopped."""
Command = Callable[[Job, str], Awaitable[str | Later | Prompt]]
COMMANDS: dict[str, Command] = {}


def command(function: Command) -> Command:
    """Register `/name`. The docstring is its help."""
    COMMANDS[function.__name__.rstrip("_")] = function
    return function


def available() -> dict[str, Command]:
    """Ours, and then the plugins'."""
    plugged = plugins.active().commands
    return COMMANDS | {name: _plugged(plugged[name]) for name in plugged if name not in COMMANDS}


def _plugged(function: Callable[[Context, str], object]) -> Command:
    @wraps(function)
    async def plugged(job: Job, argument: str) -> Later:
        async def answer() -> str:
            return job.secrets.redact(str(await invoke(function, Context(job), argument) or "Done."))

        return answer

    plugged.__doc__ = (function.__doc__ or "").strip().partition("\n")[0]
    return plugged


def parse(message: str) -> tuple[Command, str] | None:
    match = re.fullmatch(r"\s*/([A-Za-z0-9][\w-]*)(\s.*)?", message, re.DOTALL)
    if match is None:
        return None
    return available().get(match[1].lower()) or partial(_from_template, match[1]), (match[2] or "").strip()


async def templates_of(setup: Setup, workspace: Workspace | None) -> dict[str, templates.Template]:
    """Those that are commands: none takes the place of a built-in one."""
    found = await asyncio.to_thread(templates.load, workspace and readable(setup, workspace))
    return {name: template for name, template in found.items() if name not in available()}


async def _from_template(name: str, job: Job, argument: str) -> Prompt:
    found = await templates_of(job.setup, job.workspace)
    if template := found.get(name.lower()):
        return replace(job.prompt, message=template.render_line(argument))
    if name.isalpha():
        known = ", /".join([*available(), *found])
        raise BadRequest(f"There is no command /{name}; the commands are /{known}.")
    # Such as a message that begins with the path /data_2026.
    return job.prompt


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A Markdown table whose cells stay text, whatever they hold."""

    def line(cells: Sequence[str]) -> str:
        plain = (re.sub(r"[\\|`*_<>\[\]$&~]", r"\\\g<0>", " ".join(visible(cell).split())) for cell in cells)
        return f"| {' | '.join(plain)} |"

    return "\n".join([line(head), "|---" * len(head) + "|", *map(line, rows)])


def require_idle(job: Job) -> None:
    if job.conversation.active:
        raise Conflict("A run is in progress. Stop it first.")


@command
async def help_(job: Job, argument: str) -> str:
    """List the commands"""
    rows = "\n".join(f"| `/{name}` | {function.__doc__} |" for name, function in available().items())
    found = (await templates_of(job.setup, job.workspace)).values()
    prompts = table(("Template", "What it asks"), [(f"/{t.usage}", t.description) for t in found])
    listed = f"| Command | What it does |\n|---|---|\n{rows}\n\n{prompts}"
    return f"{listed}\n\n`@name` points at a variable or a file."


@command
async def fix(job: Job, argument: str) -> Prompt:
    """Find and fix the cause of the kernel's last error"""
    error = await (await job.kernel()).last_error()
    if not error:
        raise BadRequest("No cell has failed in this kernel, so there is nothing to fix.")
    message = f"Fix the last error. {argument}".strip()
    return replace(job.prompt, message=message, context=f"{error}\n{job.prompt.context}".strip())


@command
async def model(job: Job, argument: str) -> str:
    """Show the session's model, or set it: `/model provider/name`"""
    if not argument:
        return f"The model is `{(await job.model()).name}`."
    found = await job.setup.catalog.model(argument, job.workspace.root)
    await job.conversation.change(model=found.name)
    return f"The model is now `{found.name}`."


@command
async def demo(job: Job, argument: str) -> str:
    """With no model set up, play the scripted replies in a file: `/demo FILE`"""
    try:
        found = await job.setup.catalog.model(None, job.workspace.root)
    except ConfigError:
        found = await job.setup.catalog.model(f"scripted/{argument}", job.workspace.root)
        await job.conversation.change(model=found.name)
        return (
            f"**No model is set up, so the replies here are scripted**, in `{argument}`. "
            "The tools, the kernel and the data are real."
        )
    return f"No script is needed: the replies come from `{found.name}`."


@command
async def scope(job: Job, argument: str) -> str:
    """Show what the agent may do, or set it: `/scope research`"""
    if argument:
        description = job.setup.scope(argument.lower()).description
        await job.conversation.change(scope=argument.lower())
        return f"The scope is now `{argument.lower()}`. {description}."
    allowed = filter(job.setup.locks.allows_scope, SCOPES)
    rows = "\n".join(f"| `{name}` | {SCOPES[name].description} |" for name in allowed)
    current = job.conversation.session.scope or job.settings.scope
    return f"The scope is `{current}`.\n\n| Scope | What it allows |\n|---|---|\n{rows}"


@command
async def reset(job: Job, argument: str) -> str:
    """Start afresh: the model forgets the conversation, and approvals end"""
    require_idle(job)
    await job.conversation.change(head=None)
    job.conversation.grants.clear()
    return "The conversation starts afresh. The kernel's variables are untouched."


@command
async def usage(job: Job, argument: str) -> str:
    """Show tokens, time and cost"""

    async def spent(session: str | None) -> Usage:
        return sum((row.usage for row in await job.conversation.store.spending(session)), Usage())

    totals = f"- This session: {await spent(job.run.session_id)}\n- All sessions: {await spent(None)}"
    return totals.replace("$", "USD ")
