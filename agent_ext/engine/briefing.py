"""The user's message as the model gets it: with what it points at, and what has changed around it."""

from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import asdict

from ..api import mentions
from ..errors import AgentError
from ..harness.rules import restricted
from ..introspect import DATA
from ..messages import Message, well_formed
from ..tooling import Context
from .job import Job
from .prompting import variable_changes
from .uploads import Attached

MENTION_CHARACTERS = 6_000


@dataclass(frozen=True)
class Briefing:
    message: Message
    attached: Attached
    depends: list[str]
    """What the user brought besides the text, which a replayed reply must have had too."""

    def notices(self, job: Job, *, vision: bool, pageable: bool) -> list[str]:
        notices = [*self.attached.told(pageable)]
        if job.prompt.images and job.private:
            notices.append("Privacy mode is on, so the model doesn't see the images.")
        if self.message.images and not vision:
            notices.append("The model can't see images, so it got only the text.")
        return notices


async def brief(job: Job, *context: str) -> Briefing:
    """`context` is what the engine adds by itself."""

    def clean(text: str) -> str:
        return job.secrets.redact(well_formed(text))

    prompt, replaced = job.prompt, await _replaced(job)
    row = "" if job.parts.row is None else f"\n\n<row>\n{job.parts.row}\n</row>"
    text = await job.hook("before_prompt", prompt.message + row)
    pointers = [clean(await _point_at(job, name)) for name in mentions(prompt.message if row else text)]
    before = replaced.details.get("attachments", ())
    files = prompt.attachments or [attachment["id"] for attachment in before]
    attached = await job.setup.uploads.attach(Context(job), job.run.session_id, files)
    given = clean(prompt.context or replaced.details.get("context", ""))
    if job.private:
        given = given.partition(DATA)[0] if DATA in given else ""
    # An edited message's attachments are taken anew, and their images come last.
    own = replaced.images[: len(replaced.images) - sum(a["kind"] == "image" for a in before)]
    details = {"context": given, "private": job.private, "attachments": [*map(asdict, attached.listed)]}
    message = Message(
        "user",
        clean(text),
        () if job.private else (*(prompt.images or own), *attached.images),
        context=clean("\n\n".join(filter(None, [*context, *pointers, *attached.texts, given]))),
        details={name: value for name, value in details.items() if value},
    )
    return Briefing(message, attached, [*filter(None, [*pointers, given]), *attached.digests])


async def _replaced(job: Job) -> Message:
    """An edited or regenerated message is still about the cell that its button was pressed on."""
    turn = job.prompt.replaces
    entries = await job.conversation.store.entries(job.run.session_id, [turn]) if turn else []
    return entries[0].message if entries else Message("user", "")


async def _point_at(job: Job, name: str) -> str:
    if name.startswith("cell:"):
        return await job.notebooks.point_at(name.removeprefix("cell:"))
    if outline := job.conversation.known.get("variables", {}).get(name):
        if job.private:
            return f"@{name} is the variable {name}: {outline}"
        with suppress(AgentError):
            return f"@{name} is the variable {await (await job.kernel()).inspect(name)}"
    with suppress(AgentError, OSError, KeyError):
        workspace = restricted(job.workspace, job.settings.rules, "read_file")
        path = workspace.resolve(name)
        if path.is_dir() or (path.exists() and (job.private or workspace.hides(path))):
            return f"@{name} is a path in the workspace."
        reader = job.setup.tools["read_file"]
        text = (await reader.run(Context(job), reader.parse({"path": name, "limit": 60}))).text
        return f"@{name} is a file, which begins:\n{job.secrets.redact(text)[:MENTION_CHARACTERS]}"
    return ""


async def situation(job: Job) -> list[str]:
    """What has changed around the user since the model was last told."""
    known, notebook, lines = job.conversation.known, job.place.notebook, []
    if notebook and notebook.is_relative_to(job.workspace.root) and known.get("notebook") != notebook:
        known["notebook"] = notebook
        lines.append(f"The user's notebook is {job.workspace.relative(notebook)}.")
    if job.prompt.replaces or not job.conversation.messages:
        job.notebooks.forget()
    if not job.prompt.caller:
        lines.append(await job.notebooks.whereabouts())
    variables = await job.started_kernel.variables() if job.started_kernel else {}
    if variables is not None:
        lines.append(variable_changes(known.get("variables", {}), variables))
        known["variables"] = variables
    return lines
