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
from typing import Any, Self

import msgspec

from .api import NewSession, Prompt, Result
from .client import asking, cell, local
from .client.attendant import Attendant
from .engine.job import Parts
from .engine.routing import Stream
from .errors import BadRequest, RunFailed
from .events import AgentEnd, Answer, Event, Request
from .harness.audit import AuditSink
from .harness.hooks import checked
from .harness.policy import Policy
from .interfaces import Model, Provider, Store, Trimmer
from .messages import Options, well_formed
from .tooling import Tool, tool

Approve = Callable[[Request], bool | str | Answer]
_calling: contextvars.ContextVar[tuple["Agent", ...]] = contextvars.ContextVar("calling", default=())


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
        self.session_id = ""
        """Known once the first run has begun."""
        given = [tools] if isinstance(tools, str) or callable(tools) else list(tools or ())
        self._functions = [t if isinstance(t, Tool) else tool(t) for t in given if not isinstance(t, str)]
        for function in self._functions:
            function.warm()
        self._new_session = NewSession(
            os.path.abspath(os.path.expanduser(workspace or ".")), name=session or ""
        )
        self._defaults = {
            "model": model if isinstance(model, str) else None,
            "tools": None if tools is None else [name for name in given if isinstance(name, str)],
            "scope": scope,
            "approve": approve if isinstance(approve, bool) else None,
            "max_rounds": max_rounds,
        }
        self._options = _checked_options(options)
        self._approve = approve if callable(approve) else None
        own = (
            None
            if model is None or isinstance(model, str)
            else Model(f"python/{type(model).__name__}", model)
        )
        self._parts = Parts(
            own, policy=policy, trimmer=trimmer, audit=audit, hooks=[*map(checked, hooks)], private=private
        )
        self._client = local.LocalClient(store) if store else local.shared()
        self._opening = asyncio.Lock()
        self._finalizer: Callable[[], Any] = lambda: None

    def run(self, prompt: str, *, timeout: float | None = None, **options: Any) -> Result:
        """Run to the end. Raises `RunFailed` if the run fails or meets a limit."""
        with closing(self.stream(prompt, timeout=timeout, **options)) as events:
            return self._result(next(event for event in events if isinstance(event, AgentEnd)))

    async def arun(self, prompt: str, *, timeout: float | None = None, **options: Any) -> Result:
        """Like `run`. Async tools run on the caller's event loop."""
        async with aclosing(self.astream(prompt, timeout=timeout, **options)) as events:
            return self._result(await anext(event async for event in events if isinstance(event, AgentEnd)))

    def stream(
        self, prompt: str, *, timeout: float | None = None, **options: Any
    ) -> Generator[Event, None, None]:
        """Yield the run's events. Closing the generator stops the run."""
        self._client.require_own_thread()
        with closing(self._begin(prompt, timeout, options, None).events()) as events:
            yield from filter(None, events)

    def astream(
        self, prompt: str, *, timeout: float | None = None, **options: Any
    ) -> AsyncGenerator[Event, None]:
        """Like `stream`, for `async for`."""
        return self._begin(prompt, timeout, options, asyncio.get_running_loop()).async_events()

    def steer(self, message: str) -> None:
        """Add a message to the run in progress, which the model sees in its next round."""
        self._client.submit(self._steer(message)).result()

    def close(self) -> None:
        """End the scratch kernel, if one was started. The conversation stays stored."""
        if closing := self._finalizer():
            closing.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def _steer(self, message: str) -> None:
        engine = self._client.engine
        if not (self.session_id and (await engine.conversation(self.session_id)).active):
            raise BadRequest("No run is in progress, so there is nothing to steer. Call `run`.")
        await engine.start(self.session_id, Prompt(message))

    def _begin(
        self,
        message: str,
        timeout: float | None,
        options: dict[str, Any],
        loop: asyncio.AbstractEventLoop | None,
    ) -> Attendant:
        if self in _calling.get():
            raise BadRequest("A tool can't start a run of the agent that called it. Use another Agent.")
        shell = cell.current_shell()
        fields = self._defaults | {
            "message": well_formed(message),
            "timeout": timeout,
            "options": self._options | _checked_options(options),
            "caller": cell.caller(message) if shell else None,
        }
        try:
            prompt = msgspec.convert(fields, Prompt)
        except msgspec.ValidationError as error:
            raise BadRequest(f"Bad argument: {error}") from None
        attendant = Attendant(self._client, partial(self._respond, shell), loop)
        tools = [_at_home(function, self, attendant, loop) for function in self._functions]
        self._client.relay(self._start(prompt, dataclasses.replace(self._parts, tools=tools)), attendant.post)
        return attendant

    async def _start(self, prompt: Prompt, parts: Parts) -> Stream:
        engine = self._client.engine
        async with self._opening:
            self.session_id = self.session_id or (await engine.create_session(self._new_session)).id
            conversation = await engine.conversation(self.session_id)
            if not conversation.pinned:
                conversation.pinned = True
                self._finalizer = weakref.finalize(self, _close, self._client, self.session_id)
            conversation.state = self.state
        return Stream(await engine.start(self.session_id, prompt, dataclasses.replace(parts, queue=True)))

    def _respond(self, shell: Any, request: Request) -> Answer:
        if request.kind in ("execute", "inspect"):
            return cell.serve(shell, request)
        if self._approve and request.kind == "approval":
            return _decision(self._approve(request), request)
        if shell:
            return asking.ask(request, lambda prompt: input(f"{request.preview}\n{prompt}".lstrip("\n")))
        return asking.in_terminal(request)

    def _result(self, end: AgentEnd) -> Result:
        result = Result.of(end, self.session_id)
        if end.status != "done":
            error = RunFailed(end.error or "The run was stopped.")
            error.result = result
            raise error
        return result


def _close(client: local.LocalClient, session_id: str) -> Any:
    engine = client.engine
    return client.submit(engine.close_session(session_id) if client is local.shared() else engine.close())


def _checked_options(options: dict[str, Any]) -> dict[str, Any]:
    if unknown := options.keys() - set(Options.__struct_fields__):
        raise TypeError(f"unexpected keyword argument {unknown.pop()!r}")
    return options


def _decision(value: object, request: Request) -> Answer:
    if isinstance(value, Answer):
        return value
    if value is None or isinstance(value, bool):
        return Answer(request.options[0] if value else "deny")  # type: ignore[arg-type]
    if value in request.options:
        return Answer(value)  # type: ignore[arg-type]
    raise TypeError(f"`approve` must return a bool, an Answer or one of {request.options}, not {value!r}")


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
