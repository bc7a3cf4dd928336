"""Elicitation: a server's form, put to the user a field at a time."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec
from mcp import types

from ..events import Request
from ..messages import Json
from ..tooling import Context
from .servers import Server

MAX_FIELDS = 50
TRIES = 3
SKIP = "(skip)"
_BOUNDS = {"minimum": "ge", "maximum": "le"} | dict.fromkeys(("minLength", "minItems"), "min_length")
_BOUNDS |= dict.fromkeys(("maxLength", "maxItems"), "max_length")
_TYPES = {"integer": int, "number": float, "boolean": bool, "array": list[str]}


class _Declined(Exception):
    pass


@dataclass(eq=False)
class _Call:
    context: Context
    deadline: asyncio.Timeout
    seconds: float
    forms: set[asyncio.Task[Json]] = field(default_factory=set)


_current: ContextVar[_Call | None] = ContextVar("call", default=None)


class Questions:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._calls: list[_Call] = []

    @asynccontextmanager
    async def during(self, context: Context, seconds: float) -> AsyncIterator[None]:
        """A call's questions end with it, and its time doesn't run while the user thinks."""
        async with asyncio.timeout(seconds) as deadline:
            self._calls.append(call := _Call(context, deadline, seconds))
            token = _current.set(call)
            try:
                yield
            finally:
                _current.reset(token)
                self._calls.remove(call)
                for form in call.forms:
                    form.cancel()

    async def elicit(self, context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
        # Before 2026-07-28 a question names no call, and it must not reach another session.
        call = _current.get() or (self._calls[0] if len(self._calls) == 1 else None)
        if call not in self._calls or call is None or call.deadline.expired():
            return types.ElicitResult(action="cancel")
        call.forms.add(form := asyncio.create_task(self._fill(call.context, params)))
        call.deadline.reschedule(None)
        try:
            await asyncio.wait([form])
        finally:
            form.cancel()
            if call in self._calls:
                call.deadline.reschedule(asyncio.get_running_loop().time() + call.seconds)
        if form.cancelled() or form.exception():
            declined = not form.cancelled() and isinstance(form.exception(), _Declined)
            return types.ElicitResult(action="decline" if declined else "cancel")
        return types.ElicitResult(action="accept", content=form.result() if params.mode != "url" else None)

    async def _fill(self, context: Context, params: types.ElicitRequestParams) -> Json:
        said = self._server.said

        async def ask(text: str, options: list[str]) -> str:
            text = (
                f"The MCP server {self._server.name} asks: {said(params.message, 2000)}\n\n{said(text, 2000)}"
            )
            answer = await context.run.ask(
                Request("question", call_id=context.call_id, text=text.strip(), options=tuple(options))
            )
            if answer.decision == "deny":
                raise _Declined
            return answer.text.strip()

        schema = getattr(params, "requested_schema", {})
        fields = schema.get("properties") or {}
        if len(fields) > MAX_FIELDS:
            raise _Declined
        if not fields and (await ask(getattr(params, "url", ""), ["Yes", "No"])).lower() not in ("y", "yes"):
            raise _Declined
        content: Json = {}
        for name, about in fields.items():
            choices = {said(str(label), 200): value for label, value in _choices(about)[:100]}
            optional = name not in schema.get("required", ()) or "default" in about
            hints = [
                about.get("description", ""),
                "Separate several with commas." * (about.get("type") == "array"),
            ]
            hints += [f"Default: {about['default']}."] if "default" in about else []
            question, problem = " ".join([f"{about.get('title', name)}:", *filter(None, hints)]), ""
            for _ in range(TRIES):
                text = await ask(problem + question, [*choices, *[SKIP] * optional])
                try:
                    if optional and text in ("", SKIP):
                        content |= {name: about["default"]} if "default" in about else {}
                    else:
                        content[name] = _value(text, about, choices)
                    break
                except ValueError as error:
                    problem = f"That doesn't fit: {error}.\n"
            else:
                raise _Declined
        return content


def _choices(about: Json) -> list[tuple[str, Any]]:
    if about.get("type") == "boolean":
        return [("Yes", True), ("No", False)]
    about = about.get("items", about)
    titled = [
        (o.get("title", o["const"]), o["const"]) for o in about.get("oneOf") or about.get("anyOf") or ()
    ]
    return titled or list(
        zip(about.get("enumNames") or about.get("enum", ()), about.get("enum", ()), strict=False)
    )


def _value(text: str, about: Json, choices: Json) -> Any:
    known = {str(key).lower(): value for label, value in choices.items() for key in (value, label)} | choices

    def one(word: str) -> Any:
        if choices and word not in known and word.lower() not in known:
            raise ValueError(f"pick from {', '.join(choices)}")
        return known.get(word, known.get(word.lower(), word))

    several = about.get("type") == "array"
    value = (
        [one(word.strip()) for word in ([text] if text in known else text.split(","))]
        if several
        else one(text)
    )
    bounds = msgspec.Meta(**{ours: about[theirs] for theirs, ours in _BOUNDS.items() if theirs in about})
    return msgspec.convert(value, Annotated[_TYPES.get(about.get("type", ""), str), bounds], strict=False)
