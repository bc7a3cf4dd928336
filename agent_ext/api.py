"""What the faces send to the engine and get back. REST carries these as JSON."""

import binascii
import re
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from .errors import BadRequest
from .events import AgentEnd
from .messages import Attachment, Image, Json, Options, Usage
from .records import Call, Session, Spending, Status

NOBODY = (
    "Nobody could be asked here. To allow such calls, pass --yes (magic and command line), "
    'approve=True (Python) or "approve": true (REST).'
)
ReplayMode = Literal["on", "fresh", "strict", "only"]
"""`fresh` asks again and caches the new replies. `only` never asks; `strict` also says why not."""
MAX_MESSAGE = 2_000_000
MAX_IMAGE_DATA = 5_000_000
Text = Annotated[str, Meta(max_length=MAX_MESSAGE)]
Name = Annotated[str, Meta(max_length=4096)]
Count = Annotated[int, Meta(ge=0, le=1_000_000_000)]


def mentions(message: str) -> list[str]:
    """What `@name` and `@"a name"` point at: the first twenty."""
    found = re.findall(r'@(?<![\w@]@)(?:"([^"\n]{1,255})"|([\w./:-]{0,254}\w))', message)
    return list(dict.fromkeys(quoted or bare for quoted, bare in found))[:20]


class Input(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class NewSession(Input, frozen=True):
    workspace: Name | None = None
    """A named workspace, or a directory. With neither this nor a notebook, an outputs folder."""
    notebook: Name | None = None
    """A path under the server's root. With no `workspace`, the session works in its directory."""
    kernel_id: Name | None = None
    """Stands for the notebook that this kernel serves."""
    name: Name = ""
    """Join the workspace's session of this name, if there is one."""


class SessionChange(Input, frozen=True):
    """Absent fields stay; null returns one to its default."""

    title: Name | UnsetType = UNSET
    model: Name | UnsetType | None = UNSET
    scope: Name | UnsetType | None = UNSET
    tools: tuple[Name, ...] | UnsetType | None = UNSET
    workspace: Name | UnsetType | None = UNSET
    private: bool | UnsetType = UNSET


class Caller(Input, frozen=True):
    """The kernel that sends a prompt from a busy cell, and so must run the agent's code itself."""

    variables: dict[str, str] = {}
    summaries: dict[str, str] = {}
    """What `inspect` says of the variables that the message mentions."""
    last_error: Text = ""
    cell: Name = ""
    """The cell's id. When it is run again, its turn forks from the parent of its earlier one."""
    execution: Name = ""
    """The same for all calls within one run of the cell."""
    before: dict[str, str] = {}
    """Variables that this cell's earlier run changed, as they were before it; empty if it made them."""


class Prompt(Input, frozen=True):
    """A message, with settings that hold for this run only."""

    message: Text
    model: Name | None = None
    scope: Name | None = None
    tools: tuple[Name, ...] | None = None
    skills: Annotated[tuple[Name, ...], Meta(max_length=10)] = ()
    """Their instructions go with the message."""
    options: Options = Options()
    approve: bool | None = None
    """True approves what would have been asked, false declines it, null asks."""
    max_rounds: Annotated[int, Meta(ge=1)] | None = None
    timeout: Annotated[float, Meta(gt=0)] | None = None
    replaces: Name | None = None
    """A turn's id: fork from its parent. That is how a message is edited, or an answer regenerated."""
    notebook: Name | None = None
    """The notebook that the user writes from. Code runs in its kernel."""
    kernel_id: Name | None = None
    caller: Caller | None = None
    context: Text = ""
    """For the model, beside the message: the cell and output that a button was pressed on."""
    attachments: Annotated[tuple[Name, ...], Meta(max_length=20)] = ()
    """Ids of uploads, or paths of files in the workspace."""
    output: Json | None = None
    """A JSON Schema that the answer must fit. The result's `output` is then its value."""
    replay: ReplayMode | None = None
    call: Call | None = None
    """Make this one call through the gate, and ask no model."""
    client: Name = ""
    """The outside agent that sends this. It stands for the model of a `call`, and has no slash commands."""
    code_only: bool = False
    """Answer with one block of code, and run nothing."""
    images: Annotated[tuple[Image, ...], Meta(max_length=6)] = ()
    """For the model, beside the message: the plot that a button was pressed on."""

    def __post_init__(self) -> None:
        if sum(len(image.data) for image in self.images) > MAX_IMAGE_DATA:
            raise ValueError(f"The images exceed {MAX_IMAGE_DATA:,} characters of base64. Make them smaller.")
        for image in self.images:
            if not re.fullmatch("image/(png|jpeg|gif|webp)", image.media_type) or not image.data:
                raise ValueError("An image must be a PNG, JPEG, GIF or WebP, in base64.")
            binascii.a2b_base64(image.data, strict_mode=True)


class Upload(Attachment, frozen=True):
    warning: str
    """What was left out, if anything."""


class UploadLimit(Struct, frozen=True):
    max_bytes: int


def check_attachment_size(name: str, size: int, limit: int) -> None:
    if size > limit:
        raise BadRequest(
            f"{name} is too large: it has {size:,} bytes, and limits.attachment_bytes is {limit:,}. "
            "Attach a part of it, or put it in the workspace and name it."
        )


class Started(Struct, frozen=True):
    run_id: str


class Result(Struct, frozen=True):
    text: str
    status: Status
    usage: Usage
    run_id: str
    session_id: str
    error: str = ""
    output: Any = None
    replayed: bool = False

    @classmethod
    def of(cls, end: AgentEnd, session_id: str) -> "Result":
        return cls(
            end.text, end.status, end.usage, end.run_id, session_id, end.error, end.output, end.replayed
        )


class TurnView(Struct, frozen=True):
    id: str
    status: Status | Literal["running"]
    error: str
    usage: Usage


class SessionView(Session, frozen=True, kw_only=True):
    messages: list[Json]
    """The current branch: each a `Message`, with its `turn_id` and without provider-only fields."""
    turns: list[TurnView]
    run_id: str | None
    """The run in progress. Its turn has the same id, and its events tell it from the start."""
    context_window: int | None
    files: list[str]
    """What it wrote to its outputs folder, by the names that the `files` route takes."""


class Sessions(Struct, frozen=True):
    sessions: list[Session]


class Health(Struct, frozen=True):
    status: str
    version: str
    instance: str
    """Differs from one engine to the next."""


class ModelView(Struct, frozen=True):
    id: str
    display_name: str = ""
    context_window: int | None = None


class ProviderView(Struct, frozen=True):
    name: str
    label: str
    ready: bool
    """It has its key, or it is a local server that answers."""
    local: bool
    needs_base_url: bool
    key_variable: str
    default_model: str
    models: list[ModelView]


class Providers(Struct, frozen=True):
    model: str | None
    """What a new session uses; null until a provider is set up."""
    providers: list[ProviderView]
    suggested_pull: str
    """A tool-capable model to pull into Ollama."""
    notices: list[str] = []
    """From a JupyterHub gateway: what is left of each budget, and whether transcripts are kept."""


class ProviderSetup(Input, frozen=True):
    name: Name
    api_key: Name = ""
    base_url: Name = ""
    model: Name = ""


class Pull(Input, frozen=True):
    model: Name


class NamedWorkspace(Input, frozen=True):
    path: Name
    name: Annotated[str, Meta(max_length=100)] = ""
    """Default: the directory's."""
    tools: tuple[Name, ...] | None = None
    """The only tools that may be used in it."""


class NamedWorkspaces(Struct, frozen=True):
    workspaces: list[NamedWorkspace]
    outside_allowed: bool


class Workplace(Struct, frozen=True):
    kind: Literal["picked", "notebook", "outputs"]
    path: str
    """Empty for the outputs folder of a session to come."""
    name: str
    tools: list[str] | None
    """The only tools that may be used there."""


class Grant(Struct, frozen=True):
    """An approval for good, in one workspace."""

    workspace: str
    tool: str
    effects: str
    target: str
    """The exact command, host or paths; empty for whatever the tool does with those effects."""


class Grants(Struct, frozen=True):
    grants: list[Grant]


class AuditEntry(Struct, frozen=True):
    user: str
    model: str
    session_id: str
    run_id: str
    workspace: str
    time: float = 0.0
    call_id: str = ""
    tool: str = ""
    effects: tuple[str, ...] = ()
    target: str = ""
    decision: str = ""
    outcome: str = ""


class Audit(Struct, frozen=True):
    entries: list[AuditEntry]


class Item(Struct, frozen=True):
    name: str
    description: str


class ScopeView(Item, frozen=True):
    tools: list[str]
    locked: bool = False
    """The administrator's policy rules it out."""


class Catalogue(Struct, frozen=True):
    tools: list[Item]
    scopes: list[ScopeView]
    default_scope: str
    commands: list[Item]
    always_private: bool
    """The settings put every session in privacy mode."""
    locks: dict[str, str] = {}
    """The settings that the administrator has locked, each with a sentence that says so."""


class UsageReport(Struct, frozen=True):
    total: Usage
    by_day: list[Spending]


class Mention(Item, frozen=True):
    """`@name` in a message points at it."""

    kind: Literal["variable", "cell", "file"]


class Mentions(Struct, frozen=True):
    mentions: list[Mention]


class SentRequests(Struct, frozen=True):
    rounds: int
    round: int
    body: str
    """The JSON text that the provider got in that round."""


Question = Annotated[str, Meta(max_length=20_000)]
HitCount = Annotated[int, Meta(ge=0, le=1000)]
Days = Annotated[float, Meta(gt=0)]
SearchBy = Literal["keyword", "meaning", "recency"]


class MemoryQuery(Input, frozen=True):
    q: Question = ""
    limit: HitCount = 10
    by: SearchBy | None = None
    """Default: by keyword, and by meaning too where embeddings are set up."""
    tool: Name = ""
    """Only this tool's calls and results."""
    days: Days | None = None
    """Only what is newer than this."""


class Hit(Struct, frozen=True):
    session_id: str
    text: str
    score: float
    turn_id: str
    role: str
    created: float
    tool: str
    """The tool whose result this is."""
    calls: str
    """The calls that the message makes, a line each."""


class Found(Struct, frozen=True):
    hits: list[Hit]
    notice: str
    """What the search had to leave out."""


class MemorySql(Input, frozen=True):
    sql: Question
    workspace: Name | None = None
    session: Name | None = None
    """Stands for its workspace."""


class Frame(Struct, frozen=True):
    columns: list[tuple[str, str]]
    """Names and DuckDB types."""
    rows: str
    """An array of arrays in JSON, which the server passes on unread."""


class Vacuumed(Struct, frozen=True):
    expired: int
    """Sessions that retention deleted."""
    bytes_before: int
    bytes_after: int


class Reattachment(Input, frozen=True):
    old: Name
    new: Name


class Reattached(Struct, frozen=True):
    sessions: int
