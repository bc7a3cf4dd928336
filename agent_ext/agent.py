"""The Python face."""

import asyncio
import contextvars
import dataclasses
import inspect
import os
import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from contextlib import aclosing, closing
from functools import partial
from typing import Any, Self, TypedDict, Unpack

import msgspec
from msgspec.structs import replace

from . import schemas
from .api import NewSession, Prompt, Result
from .client import asking, attaching, cell, local
from .client.attendant import Attendant
from .engine.conversation import Conversation
from .engine.job import Parts
from .engine.routing import Stream
from .errors import BadRequest, RunFailed
from .events import AgentEnd, Answer, Event, Request, ToolExecutionEnd
from .harness.audit import AuditSink
from .harness.hooks import checked
from .harness.policy import Policy
from .interfaces import Model, Provider, Store, Trimmer
from .messages import Options, ToolResult, Usage, well_formed
from .tooling import Tool, tool

Approve = Callable[[Request], bool | str | Answer]
_calling: contextvars.ContextVar[tuple["Agent", ...]] = contextvars.ContextVar("calling", default=())


class RunOptions(TypedDict, total=False):
    output: Any
    """A type or a JSON Schema. The result's `output` is then a value of it."""
    attachments: attaching.File | Iterable[attaching.File]
    notebook: str | os.PathLike[str]
    """What the notebook tools work on by default."""
    context: str
    """For the model, beside the prompt."""
    timeout: float | None
    replay: bool
    """Reuse the model's earlier replies while all that led to them is the same."""
    fresh: bool
    """Ask again, and cache the new replies."""
    temperature: float
    reasoning_effort: str
    max_output_tokens: int
    stream: bool


_NOT_SAMPLING = RunOptions.__optional_keys__ - set(Options.__struct_fields__)


class Agent:
    """One conversation, run by the engine in this process.

    Args:
        model: `provider/model`, or a `Provider` of your own. Default: from the settings.
        workspace: The directory that tools may touch. Default: the current one.
        tools: Names of built-in tools, and your own functions. Default: the scope's.
        scope: `ask`, `research`, `plan`, `coding` or `computer_use`.
        session: A name, to continue the workspace's conversation of that name.
        approve: True, False, or a function from a `Request` to a bool, a decision or an `Answer`.
            Default: ask at the terminal or under the cell, and decline where there is neither.
        max_rounds: The most model replies in one run.
        state: The dictionary that tools see as `context.state`.
        store, policy, trimmer, audit: Replace the built-in ones.
        hooks: Objects with any of `before_prompt`, `before_tool`, `after_tool` and `at_end`.
        private: Give the model code, names, types and shapes, and no data.
        options: `temperature`, `reasoning_effort`, `max_output_tokens`, `stream`.
    """

    def __init__(
        self,
        model: str | Provider | None = None,
        *,
        workspace: str | os.PathLike[str] | None = None,
        tools: Iterable[str | Callable[..., Any]] | None = None,
        scope: str | None = None,
        session: str | None = None,
        approve: bool | Approve | None = None,
        max_rounds: int | None = None,
        state: dict[str, Any] | None = None,
        store: Store | None = None,
        policy: Policy | None = None,
        trimmer: Trimmer | None = None,
        audit: AuditSink | None = None,
        hooks: Iterable[object] = (),
        private: bool = False,
        **options: Any,
    ) -> None:
        self.state = {} if state is None else state
        self.usage = Usage()
        """Of every `run`, `arun` and `map` so far."""
        self.session_id = ""
        """Known once the first run has begun."""
        given = [tools] if isinstance(tools, str) or callable(tools) else list(tools or ())
        self._functions = [t if isinstance(t, Tool) else tool(t) for t in given if not isinstance(t, str)]
        for function in self._functions:
            function.warm()
            if sum(other.name == function.name for other in self._functions) > 1:
                raise BadRequest(f"Two tools are called {function.name}. Name one: `tool(name=…)(function)`.")
        self._workspace = os.path.abspath(os.path.expanduser(workspace or "."))
        self._new_session = NewSession(self._workspace, name=session or "")
        self._defaults = {
            "model": model if isinstance(model, str) else None,
            "tools": None if tools is None else [name for name in given if isinstance(name, str)],
            "scope": scope,
            "approve": approve if isinstance(approve, bool) else None,
            "max_rounds": max_rounds,
        }
        self._options = _checked_options(options)
        self._approve = approve if callable(approve) else None
        own = None if isinstance(model, str | None) else Model(f"python/{type(model).__name__}", model)
        self._parts = Parts(
            own, policy=policy, trimmer=trimmer, audit=audit, hooks=[*map(checked, hooks)], private=private
        )
        self._client = local.LocalClient(store) if store else local.shared()
        self._opening = asyncio.Lock()
        self._finalizer: weakref.finalize[..., Agent] | None = None

    def run(self, prompt: str, **options: Unpack[RunOptions]) -> Result:
        """Run to the end. Raises `RunFailed` if the run fails or meets a limit."""
        with closing(self.stream(prompt, **options)) as events:
            return self._result(next(event for event in events if isinstance(event, AgentEnd)), options)

    async def arun(self, prompt: str, **options: Unpack[RunOptions]) -> Result:
        """Like `run`. Async tools run on the caller's event loop."""
        async with aclosing(self.astream(prompt, **options)) as events:
            return self._result(await anext(e async for e in events if isinstance(e, AgentEnd)), options)

    def stream(self, prompt: str, **options: Unpack[RunOptions]) -> Generator[Event, None, None]:
        """Yield the run's events. Closing the generator stops the run."""
        self._client.require_own_thread()
        with closing(self._begin(prompt, options, None).events()) as events:
            yield from filter(None, events)

    def astream(self, prompt: str, **options: Unpack[RunOptions]) -> AsyncGenerator[Event, None]:
        """Like `stream`, for `async for`."""
        return self._begin(prompt, options, asyncio.get_running_loop()).async_events()

    def call(self, name: str, /, **arguments: Any) -> ToolResult:
        """Call one tool yourself, through the gate, with no model."""
        self._client.require_own_thread()
        attendant = self._begin(f"/{name}", {}, None, call={"name": name, "arguments": arguments})
        with closing(attendant.events()) as events:
            *before, end = filter(None, events)
        assert isinstance(end, AgentEnd)
        for event in before:
            if isinstance(event, ToolExecutionEnd):
                return ToolResult(event.text, event.images, event.is_error, event.details)
        raise RunFailed(end.error or "The run was stopped.")

    def map(
        self,
        rows: Any,
        prompt: str,
        *,
        concurrency: int = 8,
        budget: float | None = None,
        max_tokens: int | None = None,
        executor: Any = None,
        progress: bool = True,
        **options: Unpack[RunOptions],
    ) -> Any:
        """Put the prompt to each row by itself, and return the same kind of table, in order.

        A list gives a list of outputs, with a `RowError` for a row that failed. A frame gets a column for
        each field of `output`, and one for errors. Rows have only the tools that were passed to the agent.

        Args:
            concurrency: The most rows in flight. It narrows while the service answers 429.
            budget: US dollars, after which no further row is begun.
            max_tokens: Likewise, in tokens.
            executor: A `concurrent.futures` executor or a Dask client, to spread the rows over.
        """
        from .engine.batch import Tally
        from .mapping import Mapping
        from .mapping.tables import Table

        self._client.require_own_thread()
        # A provider object has no name by which its replies could be told from another's.
        options.setdefault("replay", self._parts.model is None)
        files = attaching.upload(self._client, options.get("attachments", ()))
        each = self._prompt(prompt, options, tools=self._defaults["tools"] or (), attachments=files)
        answer = partial(_approve_on_thread, self._approve) if self._approve else None
        parts = dataclasses.replace(
            self._parts, tools=self._functions, output=options.get("output"), answer=answer, attended=False
        )
        tally = Tally(budget, max_tokens)
        try:
            mapping = Mapping(self._client, Table(rows), each, parts, concurrency, tally, self.state)
            return mapping.run(self._workspace, executor, progress)
        finally:
            self.usage += tally.usage

    def steer(self, message: str) -> None:
        """Add a message to the run in progress, which the model sees in its next round."""
        self._client.submit(self._steer(message)).result()

    def close(self) -> None:
        """End the scratch kernel, if one was started. The conversation stays stored."""
        if closing := self._finalizer and self._finalizer():
            closing.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def _steer(self, message: str) -> None:
        engine, prompt = self._client.engine, Prompt(well_formed(message))
        if not (self.session_id and await engine.steer(self.session_id, prompt, self._parts)):
            raise BadRequest("No run is in progress, so there is nothing to steer. Call `run`.")

    def _prompt(self, message: str, options: RunOptions, **fields: Any) -> Prompt:
        sampling = {name: value for name, value in options.items() if name not in _NOT_SAMPLING}
        output, notebook = options.get("output"), options.get("notebook")
        fields = self._defaults | {
            "message": well_formed(message),
            "notebook": notebook and os.path.join(self._workspace, notebook),
            "context": options.get("context", ""),
            "timeout": options.get("timeout"),
            "options": self._options | _checked_options(sampling),
            "output": None if output is None else schemas.schema_of(output),
            "replay": cell.replay_mode(options.get("replay", False), options.get("fresh", False)),
            **fields,
        }
        try:
            return msgspec.convert(fields, Prompt)
        except msgspec.ValidationError as error:
            raise BadRequest(f"Bad argument: {error}") from None

    def _begin(
        self, message: str, options: RunOptions, loop: asyncio.AbstractEventLoop | None, **fields: Any
    ) -> Attendant:
        if self in _calling.get():
            raise BadRequest("A tool can't start a run of the agent that called it. Use another Agent.")
        shell = cell.current_shell()
        prompt = self._prompt(message, options, caller=cell.caller(message) if shell else None, **fields)
        attendant = Attendant(self._client, partial(self._respond, shell), loop)
        tools = [_at_home(function, self, attendant, loop) for function in self._functions]
        parts = dataclasses.replace(self._parts, tools=tools, output=options.get("output"), queue=True)
        self._client.relay(self._start(prompt, parts, options), attendant.post)
        return attendant

    async def _start(self, prompt: Prompt, parts: Parts, options: RunOptions) -> Stream:
        engine = self._client.engine
        if files := options.get("attachments"):
            ids = await asyncio.to_thread(attaching.upload, self._client, files)
            prompt = replace(prompt, attachments=ids)
        async with self._opening:
            self.session_id = self.session_id or (await engine.create_session(self._new_session)).id
            conversation = await engine.conversation(self.session_id)
            if not (self._finalizer and self._finalizer.alive):
                conversation.owners += 1
                self._finalizer = weakref.finalize(self, _close, self._client, conversation)
            conversation.state = self.state
        return Stream(await engine.start(self.session_id, prompt, parts))

    def _respond(self, shell: Any, request: Request) -> Answer:
        if request.kind in ("execute", "inspect"):
            return cell.serve(shell, request)
        if self._approve and request.kind == "approval":
            return _decision(self._approve(request), request)
        if shell:
            return asking.ask(request, lambda prompt: input(f"{request.preview}\n{prompt}".lstrip("\n")))
        return asking.in_terminal(request)

    def _result(self, end: AgentEnd, options: RunOptions) -> Result:
        self.usage += end.usage
        result = Result.of(end, self.session_id)
        if end.status != "done":
            error = RunFailed(end.error or "The run was stopped.")
            error.result = result
            raise error
        output = options.get("output")
        return replace(result, output=end.text if output is None else schemas.convert(end.output, output))


def _close(client: local.LocalClient, conversation: Conversation) -> Any:
    async def release() -> None:
        """Another agent, or the magics, may be using a named session."""
        conversation.owners -= 1
        if client.engine.has_own_store:
            await client.engine.close()
        elif not (conversation.owners or conversation.lock.locked()):
            await client.engine.close_session(conversation.session.id)

    return client.submit(release())


def _checked_options(options: dict[str, Any]) -> dict[str, Any]:
    if unknown := options.keys() - set(Options.__struct_fields__):
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
    return options


async def _approve_on_thread(approve: Approve, request: Request) -> Answer:
    return _decision(await asyncio.to_thread(approve, request), request)


def _decision(value: object, request: Request) -> Answer:
    if isinstance(value, Answer):
        return value
    if value is None or isinstance(value, bool):
        value = request.options[0] if value else "deny"
    if value not in request.options:
        raise TypeError(f"`approve` must return a bool, an Answer or one of {request.options}, not {value!r}")
    return msgspec.convert({"decision": value}, Answer)


def _at_home(
    function: Tool, agent: Agent, attendant: Attendant, loop: asyncio.AbstractEventLoop | None
) -> Tool:
    """A user's function may hold things that work only on their own thread or event loop."""
    is_async = inspect.iscoroutinefunction(function.function)

    async def call(target: Callable[..., Any], /, **arguments: Any) -> Any:
        _calling.set((*_calling.get(), agent))
        if is_async and loop:
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(target(**arguments), loop))
        if is_async:
            return await target(**arguments)
        if loop or function.effect in ("read", "network"):
            return await asyncio.to_thread(target, **arguments)
        return await attendant.call_here(partial(contextvars.copy_context().run, target, **arguments))

    return function.called_by(call)
