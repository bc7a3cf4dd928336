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
        opening = f"The MCP server {self._server.name} asks: {said(params.message, 2000)}"

        async def ask(text: str, options: list[str]) -> str:
            text = f"{opening}\n\n{said(text, 2000)}".strip()
            request = Request("question", call_id=context.call_id, text=text, options=tuple(options))
            if (answer := await context.run.ask(request)).decision == "deny":
                raise _Declined
            return answer.text.strip()

        async def fill(name: str, about: Json) -> Json:
            choices = {said(str(label), 200): value for label, value in _choices(about)[:100]}
            optional, problem = name not in schema.get("required", ()) or "default" in about, ""
            for _ in range(TRIES):
                text = await ask(problem + _question(name, about), [*choices, *[SKIP] * optional])
                if optional and text in ("", SKIP):
                    return {name: about["default"]} if "default" in about else {}
                try:
                    return {name: _value(text, about, choices)}
                except ValueError as error:
                    problem = f"That doesn't fit: {error}.\n"
            raise _Declined

        schema = getattr(params, "requested_schema", {})
        fields = schema.get("properties") or {}
        if len(fields) > MAX_FIELDS:
            raise _Declined
        if not fields and (await ask(getattr(params, "url", ""), ["Yes", "No"])).lower() not in ("y", "yes"):
            raise _Declined
        return {k: v for name, about in fields.items() for k, v in (await fill(name, about)).items()}


def _question(name: str, about: Json) -> str:
    several = "Separate several with commas." * (about.get("type") == "array")
    default = f"Default: {about['default']}." if "default" in about else ""
    return " ".join(
        filter(None, [f"{about.get('title', name)}:", about.get("description"), several, default])
    )


def _choices(about: Json) -> list[tuple[str, Any]]:
    if about.get("type") == "boolean":
        return [("Yes", True), ("No", False)]
    about = about.get("items", about)
    if titled := about.get("oneOf") or about.get("anyOf"):
        return [(option.get("title", option["const"]), option["const"]) for option in titled]
    return list(zip(about.get("enumNames") or about.get("enum", ()), about.get("enum", ()), strict=False))


def _value(text: str, about: Json, choices: Json) -> Any:
    known = {str(key).lower(): value for label, value in choices.items() for key in (value, label)} | choices

    def one(word: str) -> Any:
        if choices and word not in known and word.lower() not in known:
            raise ValueError(f"pick from {', '.join(choices)}")
        return known.get(word, known.get(word.lower(), word))

    words = [text] if text in known else text.split(",")
    value = [one(word.strip()) for word in words] if about.get("type") == "array" else one(text)
    bounds = msgspec.Meta(**{ours: about[theirs] for theirs, ours in _BOUNDS.items() if theirs in about})
    return msgspec.convert(value, Annotated[_TYPES.get(about.get("type", ""), str), bounds], strict=False)
