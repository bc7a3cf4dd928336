"""Routes for the help that a notebook shows in place: rewrites, completions, a busy cell's requests."""

import asyncio
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated
from urllib.parse import quote, urlsplit
from urllib.request import url2pathname

from msgspec import Meta, Struct

from ... import __version__, api, events
from ...errors import BadRequest, ProviderError
from ...messages import Json, Message, Options, Usage
from ...records import Session
from ..asking import ask
from ..conversation import Conversation
from ..core import Engine
from ..job import Job, Parts
from ..prompting import variable_changes
from ..routing import Stream, route

LEDGER = "inline"
"""What these requests' tokens are counted under. No session has this id, so none is listed."""
ABOVE_CHARACTERS = 8_000
AFTER_CHARACTERS = 2_000
COMPLETION_TOKENS = 256

REWRITE = """\
You edit one cell of a Jupyter notebook. Answer with the cell's whole new source in one fenced block, and \
nothing else. Change only what the instruction asks for. Keep each [redacted:…] mark exactly as it is."""
COMPLETE = """\
You complete a cell of a Jupyter notebook as its author types. Answer with only the text to insert at \
<cursor/>: a few lines at most, with no fence, no explanation and nothing that is already there."""

Source = Annotated[str, Meta(max_length=100_000)]


class InCell(api.Input, frozen=True, kw_only=True):
    language: api.Name = "python"
    above: Source = ""
    """The cells before this one. The model sees their end."""
    notebook: api.Name | None = None


class Rewrite(InCell, frozen=True, kw_only=True):
    source: Source
    instruction: Source
    model: api.Name | None = None


class Completion(InCell, frozen=True, kw_only=True):
    prefix: Source
    suffix: Source = ""
    model: Annotated[str, Meta(min_length=1, max_length=4096)]
    """There is no default: nobody's typing is sent to a model that they did not pick for it."""


class Waiting(Struct, frozen=True, omit_defaults=True):
    kernel_id: str
    request: events.Request
    client: str = ""
    """The outside agent that waits, where no cell does."""


class Requests(Struct, frozen=True):
    requests: list[Waiting]


class Installation(Struct, frozen=True):
    version: str
    command: str | None
    """For a cell. Null where the server's copy came from nowhere that can be named."""


@route("POST", "assist/rewrite", "execute")
async def rewrite_cell(engine: Engine, body: Rewrite) -> Stream:
    """A cell's new source, as the `text` of `agent_end`. Dropping the connection stops the model."""
    if not body.instruction.strip():
        raise BadRequest("The instruction is empty. Write what should change in the cell.")
    job = await _job(engine, body)
    instruction = await job.hook("before_prompt", body.instruction)
    kernel = job.place.kernel
    variables = variable_changes({}, (await kernel.variables() if kernel else None) or {})
    question = f"{variables}\n\n<cell>\n{body.source}\n</cell>\n\nInstruction: {instruction}"

    def source(reply: Message) -> str:
        if reply.stop == "length":
            raise ProviderError("The new cell was cut off at the model's output limit (max_output_tokens).")
        if reply.stop or not reply.content.strip():
            raise ProviderError("The model gave no new cell. Reword the instruction, or pick another model.")
        text = _unfenced(reply.content, nested=body.language == "markdown" or "```" in body.source)
        return job.secrets.restore(text.strip("\n"), f"{body.source}\n{body.instruction}")

    return await _ask_once(job, body, REWRITE, question.lstrip(), Options(), source)


@route("POST", "assist/complete", "execute")
async def complete_cell(engine: Engine, body: Completion) -> Stream:
    """What to insert at the cursor, as the `text` of `agent_end`. Dropping the connection stops the model."""
    job = await _job(engine, body)
    redact = job.secrets.redact
    prefix, suffix = redact(body.prefix), redact(body.suffix)
    if prefix + suffix != redact(body.prefix + body.suffix):
        # The cursor is inside a secret, and neither half of it would be recognised.
        job.run.begin(lambda: asyncio.sleep(0, events.AgentEnd("done", "", Usage())))
        return Stream(job.run)
    question = f"<cell>\n{prefix[-ABOVE_CHARACTERS:]}<cursor/>{suffix[:AFTER_CHARACTERS]}\n</cell>"

    def insertion(reply: Message) -> str:
        text = _unfenced(reply.content, nested=False).partition("[redacted:")[0].rstrip()
        line = prefix.rpartition("\n")[2]
        echo = next((said for said in (prefix, line, line.lstrip()) if text.startswith(said)), "")
        text, after = text.removeprefix(echo), suffix.rstrip()
        # A bracket that the insertion opened is its own to close, though one follows the cursor too.
        own = not after.strip(")]}") and sum(map(text.count, "([{")) >= sum(map(text.count, ")]}"))
        return text if own else text.removesuffix(after)

    options = Options(max_output_tokens=COMPLETION_TOKENS)
    return await _ask_once(job, body, COMPLETE, question, options, insertion)


def _unfenced(reply: str, nested: bool) -> str:
    """Where the cell may hold fences of its own, only a fence around the whole reply is the model's."""
    if nested:
        match = re.fullmatch(r"\s*(`{3,})[^\n`]*\n(.*\n)\1\s*", reply, re.DOTALL)
    else:
        match = re.search(r"^(`{3,})[^\n`]*\n(.*?)(?:^\1[ \t]*$|\Z)", reply, re.DOTALL | re.MULTILINE)
    return match[2] if match else reply


async def _job(engine: Engine, cell: Rewrite | Completion) -> Job:
    """In a session that is never stored."""
    setup, place = engine.setup, await engine.host.locate(cell.notebook, None)
    setup.locks.require_writing("Rewriting or completing a cell")
    workspace = place.notebook.parent if place.notebook else setup.workspaces.find(None)
    conversation = Conversation(Session(id=LEDGER, workspace=str(workspace)), engine.store)
    return Job(setup, engine.host, conversation, api.Prompt("", cell.model), place, Parts())


async def _ask_once(
    job: Job, cell: InCell, system: str, question: str, options: Options, read: Callable[[Message], str]
) -> Stream:
    """One round with no tools, of which only the usage is stored."""
    run, model = job.run, await job.model()
    above = job.secrets.redact(cell.above)[-ABOVE_CHARACTERS:]
    context = f"The cell's language is {cell.language}." + (f" The cells above it:\n{above}" if above else "")

    async def work() -> events.AgentEnd:
        reply = await ask(job, system, question, context=context, model=model, options=options)
        return events.AgentEnd("done", read(reply), reply.usage or Usage())

    run.emit(events.AgentStart(LEDGER, "", model.name))
    run.begin(work)
    return Stream(run, owned=True)


@route("GET", "requests")
async def waiting_requests(engine: Engine) -> Requests:
    """What busy cells and outside agents wait to be told. Buttons show these, never an output's text."""
    return Requests(
        [
            Waiting(run.calling_kernel or "", request, run.client)
            for run in engine.runs
            for request, _ in run.pending.values()
            if (run.calling_kernel or run.client) and request.kind in ("approval", "question")
        ]
    )


@route("GET", "assist/install")
async def installation(engine: Engine) -> Installation:
    """How to install this server's copy of the package in a kernel's environment."""
    url = await asyncio.to_thread(_own_origin)
    named = url and engine.setup.secrets.redact(url) == url
    return Installation(__version__, f'%pip install "agent-ext @ {url}"' if named else None)


def _own_origin() -> str | None:
    from importlib import metadata

    copies = metadata.distributions(name="agent-ext")
    record = next(filter(None, (copy.read_text("direct_url.json") for copy in copies)), None)
    return origin(json.loads(record)) if record else None


def origin(record: Json) -> str | None:
    """A PEP 610 record as an address for pip, free of credentials and of what a shell or IPython expands."""
    url = urlsplit(record["url"])
    if url.scheme == "file" and not Path(url2pathname(url.path)).exists():
        return None
    user, _, host = url.netloc.rpartition("@")
    address = f"{url.scheme}://{'git@' if user == 'git' else ''}{host}{url.path}"
    if vcs := record.get("vcs_info"):
        address = f"{vcs['vcs']}+{address}@{vcs['commit_id']}"
    folder = f"#subdirectory={quote(record['subdirectory'])}" if "subdirectory" in record else ""
    return quote(address, safe="%/:@+[]") + folder
