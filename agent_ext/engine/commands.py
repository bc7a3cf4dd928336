"""Slash commands, defined once for every face. One returns its answer, or a prompt to run in its place."""

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence

from msgspec.structs import replace

from ..api import Prompt
from ..errors import BadRequest, ConfigError, Conflict
from ..harness.policy import SCOPES
from ..messages import Usage, visible
from .job import Job

Later = Callable[[], Awaitable[str]]
"""An answer that is worked out within the command's run, where it can ask the user and be stopped."""
Command = Callable[[Job, str], Awaitable[str | Later | Prompt]]
COMMANDS: dict[str, Command] = {}


def command(function: Command) -> Command:
    """Register `/name`. The docstring is its help."""
    COMMANDS[function.__name__.rstrip("_")] = function
    return function


def parse(message: str) -> tuple[Command, str] | None:
    match = re.fullmatch(r"\s*/([A-Za-z]+)(\s.*)?", message, re.DOTALL)
    if match is None:
        return None
    if match[1].lower() not in COMMANDS:
        raise BadRequest(f"There is no command /{match[1]}; the commands are /{', /'.join(COMMANDS)}.")
    return COMMANDS[match[1].lower()], (match[2] or "").strip()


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
    rows = "\n".join(f"| `/{name}` | {function.__doc__} |" for name, function in COMMANDS.items())
    return f"| Command | What it does |\n|---|---|\n{rows}\n\n`@name` points at a variable or a file."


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
    rows = "\n".join(f"| `{name}` | {scope.description} |" for name, scope in SCOPES.items())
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
    store = job.conversation.store
    totals = [
        sum((row.usage for row in await store.spending(session)), Usage())
        for session in (job.conversation.session.id, None)
    ]
    return f"- This session: {totals[0]}\n- All sessions: {totals[1]}".replace("$", "USD ")
