"""What a tool is, and `@tool`, which makes one from a function."""

from __future__ import annotations

import asyncio
import inspect
import pkgutil
import sys
import threading
import typing
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, Protocol, TypedDict, Unpack, overload

import msgspec

from . import schemas
from .api import MemoryQuery
from .config import SCOPES, Settings
from .config_files import Section, section_of
from .errors import Refused, ToolError
from .events import Answer, Request
from .interfaces import Kernel
from .messages import Json, ToolResult, ToolSpec
from .secrets import Secrets
from .values import as_result
from .workspace import Workspace

if typing.TYPE_CHECKING:
    from .notebooks.cells import Notebook
    from .notebooks.desk import Desk

Effect = Literal["read", "write", "execute", "network"]


@dataclass(frozen=True)
class Action:
    """What one call would do, worked out from its arguments. Policy judges this, not the tool's name."""

    effects: frozenset[Effect] = frozenset()
    reads: tuple[Path, ...] = ()
    """From `Workspace.resolve`, like `writes`."""
    writes: tuple[Path, ...] = ()
    """The files that it changes. A write that names none can't be undone, so it asks."""
    command: str = ""
    hosts: tuple[str, ...] = ()
    preview: str = ""
    """Exactly what will run, or the diff. By default an approval shows the arguments."""
    language: str = ""
    note: str = ""
    """What else someone who approves should know."""
    danger: str = ""
    """Why the call is plainly destructive. It then asks, whatever was granted before."""
    review: bool = False
    """The user wants to see each such change first, so it asks likewise."""
    journaled: bool = False
    """The tool records its own changes for undo, so `writes` needs no snapshots."""
    parallel: bool = False
    """It may overlap with the other calls of its round, as reads do."""
    foreign: str = ""
    """Who carries it out, if that is a program whose effects we can't know. It then asks in every scope."""


class Surroundings(Protocol):
    """What a run offers to its tools."""

    workspace: Workspace
    settings: Settings
    secrets: Secrets
    state: dict[str, Any]
    notes: dict[str, Any]
    """Like `state`, which is the user's, but for tools, each under its module's name."""
    private: bool
    """Privacy mode: the model may learn code, names, types and shapes, and no data."""
    overflow: dict[int, str]
    """The whole text of the latest results that were cut."""
    notebooks: Desk
    cleanups: AsyncExitStack
    """Unwound when the session closes in this process, or moves to another workspace."""

    @property
    def language(self) -> str:
        """The kernel's."""

    @property
    def cell(self) -> str:
        """The id of the cell that waits for this run, if one does."""

    async def kernel(self) -> Kernel: ...

    def fresh_kernel(
        self, directory: Path, notebook: Notebook, environ: dict[str, str]
    ) -> AbstractAsyncContextManager[Kernel]:
        """One such as the user would get for that notebook."""

    async def ask(self, request: Request) -> Answer: ...

    async def search_memory(self, query: MemoryQuery) -> str:
        """In privacy mode, only what a model has seen in that mode."""


async def _nobody(action: Action) -> None:
    raise Refused("Nobody can approve a further step here.")


@dataclass(frozen=True)
class Context:
    """A tool gets this through a parameter annotated `Context`, which the model doesn't see."""

    run: Surroundings
    call_id: str = ""
    progress: Callable[[str], object] = lambda text: None
    """Show output while the tool works. Safe to call from any thread."""
    stopped: threading.Event = field(default_factory=threading.Event)
    """Set when the call is cancelled. A thread can't be killed, so a long synchronous tool checks this."""
    authorise: Callable[[Action], Awaitable[None]] = _nobody
    """Put a further step, such as a redirect to another host, through the gate. Raises `Refused`."""
    restricted: Workspace | None = None
    ran: list[tuple[str, str]] = field(default_factory=list)
    """The language and source of the kernel code that ran without error, for `/export`."""

    @property
    def workspace(self) -> Workspace:
        """With the user's path rules for this tool."""
        return self.restricted or self.run.workspace

    @property
    def settings(self) -> Settings:
        return self.run.settings

    @property
    def state(self) -> dict[str, Any]:
        """Shared by all tools for as long as the session is open in this process."""
        return self.run.state

    def options(self, plugin: str, kind: type[Section]) -> Section:
        """What the user wrote under `plugins.settings.PLUGIN`, loaded onto a `HasTraits` class."""
        return section_of(self.settings, plugin, kind)


@dataclass(frozen=True)
class Tool:
    function: Callable[..., Any]
    name: str
    effect: Effect | None = None
    """Its usual effect, which decides the scopes that offer it."""
    describe: Callable[..., Action | Awaitable[Action]] | None = None
    """Takes the context and every argument by name, and may raise `ToolError` before anyone is asked."""
    discreet: bool = False
    """Its results and errors hold none of the user's data, so privacy mode lets them through."""
    call: Call | None = None
    """Where the function runs. By default an async one is awaited, and a sync one gets a thread."""
    scopes: tuple[str, ...] = ()
    """If there are any, they offer it unpicked, and no other scope has it."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool:
        """`@tool` on a method."""
        return self if instance is None else replace(self, function=self.function.__get__(instance))

    @cached_property
    def _signature(self) -> tuple[type[msgspec.Struct], list[str], list[str]]:
        """The arguments as one type; the parameters that take the context; and the positional-only ones."""
        # What a partial has fixed is not the model's to change.
        fixed = self.function.keywords if isinstance(self.function, partial) else {}
        parameters = [
            p
            for p in inspect.signature(self.function).parameters.values()
            if p.name not in fixed and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        ]
        written = {p.name: p.annotation for p in parameters if p.annotation is not p.empty}
        module = getattr(inspect.unwrap(_origin(self.function)), "__globals__", {})
        try:
            hints = typing.get_type_hints(SimpleNamespace(__annotations__=written), module, None, True)
        except NameError as error:
            raise TypeError(
                f"The tool {self.name} is annotated with `{error.name}`, which its module doesn't define. "
                "Define or import that at the top level."
            ) from None
        contexts = [name for name, hint in hints.items() if hint in (Context, Context | None)]
        fields: list[Any] = [
            (p.name, hints.get(p.name, Any), *([] if p.default is p.empty else [_default(p.default)]))
            for p in parameters
            if p.name not in contexts
        ]
        arguments = msgspec.defstruct("Arguments", fields, kw_only=True, forbid_unknown_fields=True)
        return arguments, contexts, [p.name for p in parameters if p.kind is p.POSITIONAL_ONLY]

    @cached_property
    def spec(self) -> ToolSpec:
        import docstring_parser

        doc = docstring_parser.parse(inspect.getdoc(_origin(self.function)) or "")
        parameters = _schema(self._signature[0])
        for parameter in doc.params:
            if parameter.description and parameter.arg_name in parameters["properties"]:
                parameters["properties"][parameter.arg_name]["description"] = parameter.description
        return ToolSpec(self.name, " ".join((doc.description or "").split()), parameters)

    @cached_property
    def _validate(self) -> Callable[[Json], object]:
        return _validator(msgspec.json.encode(self.spec.parameters))

    def warm(self) -> None:
        """Build the schema and its validator now, off the event loop."""
        self._validate  # noqa: B018

    def called_by(self, call: Call) -> Tool:
        bound = object.__new__(type(self))
        # Unlike `replace`, this keeps the compiled schema.
        vars(bound).update(vars(self), call=call)
        return bound

    def __reduce__(self) -> tuple[Any, ...]:
        """For an executor. Where `@tool` has taken the function's name, that name is how to find it."""
        module, name = _origin(self.function).__module__, _origin(self.function).__qualname__
        if module != "__main__" and getattr(sys.modules.get(module), name, None) is self:
            return pkgutil.resolve_name, (f"{module}:{name}",)
        return Tool, (self.function, self.name, self.effect, self.describe, self.discreet, None, self.scopes)

    def parse(self, arguments: Json) -> Json:
        """Check the model's arguments against the schema, and give them the function's own types."""
        schema = self.spec.parameters
        required = schema.get("required", ())
        # Models write null for an optional argument that they mean to leave out.
        given = {k: v for k, v in arguments.items() if v is not None or k in required or _nulls(schema, k)}
        try:
            self._validate(given)
            return self._typed(given)
        except ValueError as error:
            problem = schemas.problem(error)
            takes = ", ".join(k if k in required else f"[{k}]" for k in schema.get("properties", ()))
            raise ToolError(f"Invalid arguments: {problem}. Call it as {self.name}({takes}).") from None

    def _typed(self, arguments: Json) -> Json:
        return msgspec.structs.asdict(schemas.convert(arguments, self._signature[0]))

    async def action(self, context: Context, arguments: Json) -> Action:
        if self.describe is None:
            return Action(frozenset([self.effect] if self.effect else []))
        action: Action = await invoke(self.describe, context, **arguments)
        return action

    async def run(self, context: Context, arguments: Json) -> ToolResult:
        _, contexts, positional = self._signature
        named = arguments | dict.fromkeys(contexts, context)
        function = partial(self.function, *map(named.pop, positional))
        value = await (self.call or invoke)(function, **named)
        return as_result(await value if inspect.iscoroutine(value) else value)


Call = Callable[..., Awaitable[Any]]
Watcher = Callable[[Context, Action, Callable[[], Awaitable[ToolResult]]], Awaitable[ToolResult]]
"""Wraps the execution of every approved call, and must await it."""


async def invoke(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    return await asyncio.to_thread(function, *args, **kwargs)


class _Traits(TypedDict, total=False):
    """See `Tool`."""

    effect: Effect | None
    name: str
    describe: Callable[..., Action | Awaitable[Action]] | None
    discreet: bool
    scopes: tuple[str, ...]


@overload
def tool(function: Callable[..., Any], /, **traits: Unpack[_Traits]) -> Tool: ...
@overload
def tool(**traits: Unpack[_Traits]) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Any = None, /, **traits: Unpack[_Traits]) -> Any:
    """Make a tool of a function, sync or async. Its signature and docstring become the schema."""
    if (effect := traits.get("effect")) not in (None, *typing.get_args(Effect)):
        raise ValueError(f"effect must be one of {', '.join(typing.get_args(Effect))}, not {effect!r}")
    if not set(scopes := traits.get("scopes", ())) <= set(SCOPES):
        raise ValueError(f"scopes must be a tuple of some of {', '.join(SCOPES)}, not {scopes!r}")
    if function is None:
        return partial(tool, **traits)
    if isinstance(function, partial) and isinstance(whole := function.func, Tool):
        fixed = partial(whole.function, *function.args, **function.keywords)
        judge = whole.describe and partial(whole.describe, **function.keywords)
        return replace(replace(whole, function=fixed, describe=judge), **traits)
    name = getattr(_origin(function), "__name__", type(_origin(function)).__name__).strip("<>")
    if not (hasattr(function, "__name__") or isinstance(function, partial)):
        function = function.__call__
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise TypeError(
            f"The tool {name} yields, and a tool answers once. Return a list, and show output on the way "
            "with `context.progress(text)`."
        )
    return replace(Tool(function, name), **traits)


@lru_cache(256)
def _validator(schema: bytes) -> Callable[[Json], object]:
    """Each `Agent` makes tools of its functions anew, and compiling is most of what that costs."""
    return schemas.validator(msgspec.json.decode(schema))


def _origin(function: Callable[..., Any]) -> Callable[..., Any]:
    return _origin(function.func) if isinstance(function, partial) else function


def _nulls(schema: Json, name: str) -> bool:
    """Null is a value of its own for this argument, as its default is something else."""
    argument = schema.get("properties", {}).get(name)
    has_default = isinstance(argument, dict) and argument.get("default") is not None
    return has_default and {"type": "null"} in argument.get("anyOf", ())


def _default(value: Any) -> Any:
    return msgspec.field(default_factory=lambda: value) if isinstance(value, list | dict | set) else value


def _schema(arguments: type) -> Json:
    """An optional argument is left out rather than null, which halves its schema."""
    root = schemas.schema_of(arguments)
    for name, schema in root["properties"].items():
        if schema.get("default", ...) is None:
            del schema["default"]
            kinds = [kind for kind in schema.pop("anyOf", []) if kind != {"type": "null"}]
            root["properties"][name] |= {"anyOf": kinds} if len(kinds) > 1 else next(iter(kinds), {})
    return root
