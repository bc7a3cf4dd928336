"""Every setting, defined once. `config_files` reads `agent.yaml` onto these."""

import os
from pathlib import Path
from typing import Any

from jupyter_core.paths import jupyter_data_dir
from traitlets import Bool, Dict, Enum, Float, HasTraits, Instance, Int, List, Unicode, default

from .locks import Locks

SCOPES = ("ask", "research", "plan", "coding", "computer_use")


def _section(kind: type[HasTraits], help: str) -> Any:
    return Instance(kind, args=(), help=help)


class Price(HasTraits):
    input = Float(0, min=0, help="US dollars for a million input tokens.")
    output = Float(0, min=0, help="US dollars for a million output tokens.")
    cached = Float(None, min=0, allow_none=True, help="For a million read from the cache; default: `input`.")
    cache_write = Float(None, min=0, allow_none=True, help="For a million written to it; default: `input`.")


class ModelSettings(HasTraits):
    id = Unicode(help="The model's name at its provider.").tag(required=True)
    display_name = Unicode(help="Its name in menus.")
    context_window = Int(None, min=1, allow_none=True, help="Its context, in tokens.")
    vision = Bool(None, allow_none=True, help="Whether it takes images.")
    temperature = Float(None, min=0, allow_none=True, help="Left out where the service refuses it.")
    reasoning_effort = Unicode(None, allow_none=True, help="Such as `none`, `low`, `medium` or `high`.")
    max_output_tokens = Int(None, min=1, allow_none=True, help="The cap on one reply, reasoning included.")
    stream = Bool(True, help="Whether replies are streamed.")
    price = Instance(Price, allow_none=True, help="Used in place of the price table.")


class ProviderSettings(HasTraits):
    name = Unicode(help="A preset's name needs no `api` or `base_url`.").tag(required=True)
    api = Enum(("openai-chat", "openai-responses", "anthropic"), None, allow_none=True, help="The protocol.")
    base_url = Unicode(help="Up to and including `/v1`.")
    api_key = Unicode(help="Best given as `${VARIABLE}`. A preset reads its usual variable.")
    headers: "Dict[str, str]" = Dict(Unicode(), help="Sent with every request.")
    default_model = Unicode(help="Used when `model` names only the provider.")
    models: "List[ModelSettings]" = List(Instance(ModelSettings), help="Settings for single models.")


class McpServerSettings(HasTraits):
    name = Unicode(help="Its tools are called `mcp__NAME__TOOL`.").tag(required=True)
    transport = Enum(("stdio", "http", "sse"), None, allow_none=True, help="Default: by `command` or `url`.")
    command = Unicode(help="The program of a `stdio` server.")
    args: "List[str]" = List(Unicode(), help="Its arguments.")
    env: "Dict[str, str]" = Dict(Unicode(), help="Its variables; it inherits only a few, such as PATH.")
    cwd = Unicode(help="Its directory; default: `mcp` in `data_dir`.").tag(path=True)
    url = Unicode(help="The address of an `http` or `sse` server.")
    headers: "Dict[str, str]" = Dict(Unicode(), help="Sent with every request.")
    disabled = Bool(False, help="Whether it is left unconnected.")


class ToolSettings(HasTraits):
    enabled: "List[str]" = List(
        Unicode(), None, allow_none=True, help="What may be offered at all; default: everything installed."
    )


class WebSettings(HasTraits):
    seconds = Float(30, min=0.01, help="One request, or one step in the browser.")
    response_bytes = Int(20_000_000, min=1, help="One response, also once it is decompressed.")
    search = Enum(("duckduckgo", "searxng", "brave"), "duckduckgo", help="The service behind `web_search`.")
    duckduckgo_url = Unicode("https://html.duckduckgo.com/html/", help="DuckDuckGo's plain HTML page.")
    searxng_url = Unicode(help="The address of a SearXNG instance that has the `json` format on.")
    brave_url = Unicode("https://api.search.brave.com/res/v1/web/search", help="Brave's web search API.")
    brave_api_key = Unicode(help="Best given as `${VARIABLE}`; default: BRAVE_API_KEY.")
    chromium = Unicode(help="The browser's program; default: on PATH, else Playwright's own.").tag(path=True)


class MemorySettings(HasTraits):
    embeddings = Unicode(help="For search by meaning: `provider/model`, `local`, or `local/NAME_OR_FOLDER`.")
    recall_tokens = Int(1500, min=0, help="For the wiki pages that a new session starts with; 0 for none.")
    extract = Bool(False, help="Whether the small model writes wiki pages after each run.")
    consolidate_idle_minutes = Float(None, min=0, allow_none=True, help="When to tidy the wiki unasked.")
    retention_days = Float(None, min=1, allow_none=True, help="Sessions unused for longer are deleted.")


class SkillSettings(HasTraits):
    folders: "List[str]" = List(Unicode().tag(path=True), help="Your skills besides those in `agent.d`.")
    review = Bool(False, help="Whether the small model proposes skills after longer runs. It costs tokens.")

    @default("folders")
    def _conventional(self) -> list[str]:
        return [os.path.join(os.path.expanduser("~"), name, "skills") for name in (".claude", ".agents")]


class PluginSettings(HasTraits):
    index = Unicode(help="A JSON file or URL that lists plugins to install; default: none.")
    blocklist: "List[str]" = List(
        Unicode(), help="Globs of plugins, or sha256 sums, never installed or loaded. Every file's count."
    )
    settings: "Dict[str, Any]" = Dict(help="Each plugin's own settings, under its name.").tag(raw=True)


class Rule(HasTraits):
    decision = Enum(("allow", "ask", "deny"), None, allow_none=True, help="`deny` wins, then `ask`.").tag(
        required=True
    )
    tool = Unicode(help="A tool's name, or a glob; default: every tool.")
    path = Unicode(help="A glob within the workspace. With no slash, a name at any depth.")
    command = Unicode(help="The words that a command begins with, each a glob.")
    host = Unicode(help="A host, with or without its port, or a glob.")


class Limits(HasTraits):
    rounds = Int(50, min=1, help="Model replies in one run.")
    runs_at_once = Int(1000, min=1, help="Sessions with a run in progress, in one process.")
    run_seconds = Float(None, min=0, allow_none=True, help="Time for one run.")
    run_tokens = Int(None, min=1, allow_none=True, help="Tokens, in and out, for one run.")
    result_characters = Int(24_000, min=500, help="One tool result; the rest can be paged.")
    command_seconds = Float(600, min=0, help="One shell command.")
    cell_seconds = Float(None, min=0, allow_none=True, help="One piece of kernel code.")
    provider_silence_seconds = Float(120, min=0, help="How long a provider may send nothing.")
    provider_retries = Int(3, min=0, help="Further attempts after a passing provider failure.")
    query_seconds = Float(120, min=0.001, help="One SQL statement.")
    query_megabytes = Int(2000, min=100, help="The memory of one SQL statement.")
    mcp_wait_seconds = Float(8, min=0, help="How long a message waits for an MCP server's first attempt.")
    mcp_connect_seconds = Float(60, min=0, help="One attempt to connect to an MCP server and list its tools.")
    attachment_bytes = Int(50_000_000, min=1, help="One attachment.")


class Amounts(HasTraits):
    daily_tokens = Int(None, min=0, allow_none=True, help="In and out, in a day of UTC.")
    monthly_tokens = Int(None, min=0, allow_none=True, help="In a calendar month.")
    daily_cost = Float(None, min=0, allow_none=True, help="US dollars a day.")
    monthly_cost = Float(None, min=0, allow_none=True, help="US dollars a month.")


class Budget(Amounts):
    requests_per_minute = Int(None, min=1, allow_none=True, help="In any 60 seconds.")
    models: "List[str]" = List(Unicode(), None, allow_none=True, help="Globs over `provider/model`.")


class UserBudget(Budget):
    name = Unicode(help="As the Hub has it.").tag(required=True)


class GroupBudget(UserBudget):
    shared: Amounts = _section(Amounts, "For all its members together.")


class Budgets(HasTraits):
    default: Budget = _section(Budget, "For each user. What is left out has no limit.")
    groups: "List[GroupBudget]" = List(Instance(GroupBudget), help="For each member, over the default.")
    users: "List[UserBudget]" = List(Instance(UserBudget), help="For one user, over their groups'.")


class GatewaySettings(HasTraits):
    database = Unicode(help="A postgresql:// URL, for replicas; default: `gateway.sqlite` in `data_dir`.")
    max_output_tokens = Int(16_000, min=16, help="The cap on a reply, unless its model has its own.")
    transcripts = Bool(False, help="Whether requests and replies are kept. Users are told.")
    budgets: Budgets = _section(Budgets, "What users may spend, and on which models.")


class Settings(HasTraits):
    model = Unicode(help="`provider/model`, split at the first slash; default: the first one found.")
    fallback_model = Unicode(help="Takes over for the rest of a run when the model fails.")
    small_model = Unicode(help="A cheaper model for summaries, titles and sub-agents.")
    data_dir = Unicode(help="Holds the database; default: `agent` in Jupyter's data directory.").tag(
        path=True
    )
    system_prompt = Unicode(help="Added to the built-in prompt.")
    scope = Enum(SCOPES, "coding", help="The scope of a new session.")
    review_edits = Bool(False, help="Whether each edit to cells waits for an approval that shows its diff.")
    load_magics = Bool(True, help="Whether the server's kernels start with `%agent` loaded.")
    find_local_servers = Bool(True, help="Whether to look for Ollama, llama.cpp and vLLM on this machine.")
    ca_bundle = Unicode(help="A PEM file of further certificate authorities to trust.").tag(path=True)
    privacy = Bool(False, help="The model gets code, names, types and shapes, and never data.")
    outside_workspaces = Bool(True, help="Whether a workspace may lie outside the server's root.")
    sandbox = Enum(("auto", "required", "disabled"), "auto", help="For commands; `auto`: where one works.")
    rules: "List[Rule]" = List(
        Instance(Rule), help="What is allowed, asked or denied. Every file's rules count."
    )
    hooks: "List[str]" = List(Unicode().tag(path=True), help="Python files that define lifecycle hooks.")
    providers: "List[ProviderSettings]" = List(Instance(ProviderSettings), help="Model services.")
    mcp_servers: "List[McpServerSettings]" = List(
        Instance(McpServerSettings), help="Servers of further tools."
    )
    tools: ToolSettings = _section(ToolSettings, "Which tools exist.")
    web: WebSettings = _section(WebSettings, "Fetching, searching and the browser.")
    memory: MemorySettings = _section(MemorySettings, "What is remembered, and how it is found.")
    skills: SkillSettings = _section(SkillSettings, "Where skills are found, and how new ones arise.")
    plugins: PluginSettings = _section(PluginSettings, "Where plugins come from, and their settings.")
    limits: Limits = _section(Limits, "Where the agent stops.")
    gateway: GatewaySettings = _section(GatewaySettings, "Read only by `jupyter agent gateway`.")

    environ: dict[str, str]
    """The process's environment over the `.env` file. Keys are read from here."""
    files: tuple[Path, ...] = ()
    """Every file that may hold settings or keys, whether or not it exists."""
    locks = Locks()

    def __init__(self, **values: Any) -> None:
        super().__init__(**values)
        self.environ = dict(os.environ)

    @default("data_dir")
    def _in_jupyter_data(self) -> str:
        return os.path.join(jupyter_data_dir(), "agent")


class PolicySettings(Settings):
    """What `agent.policy.yaml` may hold."""

    allowed_models: "List[str]" = List(Unicode(), help="Globs over `provider/model`.")
