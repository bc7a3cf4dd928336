"""Tool calls that a model wrote into its text, because its server didn't parse them."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from ..messages import Json
from . import codec


@dataclass
class RawCall:
    """A call as it was written."""

    name: str
    arguments: Any
    id: str = ""


MAX_CALLS = 128
"""Read from one reply. What follows them becomes one malformed call."""

_DSML = "\uff5cDSML\uff5c"
KIMI_MARKERS = (
    "<|tool_calls_section_",
    "<|tool_call_begin|>",
    "<|open|>tools",
    "<|open|>call",
    "<|close|>tools",
)
MARKERS = (*KIMI_MARKERS, f"<{_DSML}", f"</{_DSML}", "<tool_call>", "<function=")

_WRAPPER = re.compile(
    rf"(?:</?{_DSML} ?(?:tool_?calls|function_calls|calls|tool)>|<\|tool_calls_section_(?:begin|end)\|>"
    r"|<\|(?:open|close)\|>tools<\|sep\|>|<tool_call>(?=\s*<function=))\s*"
)
_JSON_OPENER = re.compile(
    r"<tool_call>\s*(?=\{|\Z)"
    r"|<\|tool_call_begin\|>\s*(?P<id>(?:functions\.)?(?P<name>[^<:\s]*+)[^<\s]*+)\s*"
    r"(?:<\|tool_call_argument_begin\|>\s*)?"
    r"|<function=(?P<function>[^<>\s{]++)>?\s*(?=\{)"
)
# Up to the first tag outside a string, so that a closing tag within an argument stays there.
_JSON_BODY = re.compile(r'(?:"(?:[^"\\]++|\\.)*+"?|[^<"]++)*+', re.S)
_JSON_CLOSER = re.compile(r"\s*(?:</tool_call>|<\|tool_call_end\|>|</function>(?:\s*</tool_call>)?)\s*")
_NAME = re.compile(r'"name"\s*:\s*"([^"\\]{1,128})"')


@dataclass(frozen=True)
class _Tags:
    """A format with one tag for the call and one for each argument."""

    call: re.Pattern[str]
    argument: re.Pattern[str]
    argument_end: re.Pattern[str]
    call_end: re.Pattern[str]


_TAGGED = [
    _Tags(*map(re.compile, patterns))
    for patterns in (
        (
            rf'<{_DSML} ?invoke name="([^"<]*)"\s*>\s*',
            rf'<{_DSML} ?parameter name="(?P<key>[^"<]*)"(?: string="(?P<type>true|false)")?\s*>',
            rf"</{_DSML} ?parameter>\s*",
            rf"</{_DSML} ?invoke>\s*",
        ),
        (
            r'<\|open\|>call tool="([^"<]*)"[^<]*<\|sep\|>\s*',
            r'<\|open\|>argument key="(?P<key>[^"<]*)"(?: type="(?P<type>\w*)")?<\|sep\|>',
            r"<\|close\|>argument<\|sep\|>\s*",
            r"<\|close\|>call<\|sep\|>\s*",
        ),
        (
            r"<function=([^<>\s]++)>\s*+(?=<par|</function>|\Z)",
            r"<parameter=(?P<key>[^<>]*)>\n?(?P<type>)",
            r"\n?</parameter>\s*(?=<parameter=|</function>|</tool_call>|\Z)",
            r"</function>\s*(?:</tool_call>\s*)?",
        ),
    )
]


def _types(schema: Any) -> list[Any]:
    if not isinstance(schema, dict):
        return []
    own = schema.get("type") or ("object" if "$ref" in schema else [])
    inner = [kind for option in schema.get("anyOf", ()) for kind in _types(option)]
    return [*(own if isinstance(own, list) else [own]), *inner]


def _value(text: str, declared: str | None, schema: Any) -> Any:
    """An argument, by the type that its tag declares or else by the tool's schema."""
    types = ["string" if declared == "true" else declared] if declared else _types(schema) or ["string"]
    if "string" in types and not (text == "null" and "null" in types):
        return text
    try:
        return codec.decode({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except ValueError:
        return text


def _tagged_call(
    text: str, opener: re.Match[str], tags: _Tags, schemas: Mapping[str, Json]
) -> tuple[RawCall, int]:
    name, at = opener[1], opener.end()
    properties = schemas.get(name, {}).get("properties", {})
    arguments = {}
    while (start := tags.argument.match(text, at)) and (end := tags.argument_end.search(text, start.end())):
        key = start["key"]
        arguments[key] = _value(text[start.end() : end.start()], start["type"], properties.get(key))
        at = end.end()
    if closer := tags.call_end.match(text, at):
        return RawCall(name, arguments), closer.end()
    # Cut short or garbled. What is there must not run as if it were the whole call.
    closer = None if start else tags.call_end.search(text, at)
    stop = closer.end() if closer else len(text)
    return RawCall(name, text[opener.start() : stop]), stop


def json_call(text: str) -> RawCall:
    """Read `{"name": …, "arguments": …}`. If it is broken, the arguments are the whole text."""
    try:
        value = codec.decode(text)
        return RawCall(str(value["name"]), value.get("arguments", value.get("parameters", {})))
    except (ValueError, KeyError, TypeError):
        name = _NAME.search(text)
        return RawCall(name[1] if name else "", f"<tool_call>{text}")


def _json_call(text: str, opener: re.Match[str]) -> tuple[RawCall, int]:
    match = _JSON_BODY.match(text, opener.end())
    body = match[0] if match else ""
    closer = _JSON_CLOSER.match(text, opener.end() + len(body))
    if not closer:
        with suppress(ValueError, RecursionError):
            body = body[: json.JSONDecoder(strict=False).raw_decode(body)[1]]
    name = opener["name"] or opener["function"]
    call = (
        RawCall(name, body if closer else body or opener[0], opener["id"] or "") if name else json_call(body)
    )
    return call, closer.end() if closer else opener.end() + len(body)


@cache
def _any_of(markers: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, markers)))


class _Markdown:
    """Knows whether the text so far ends inside code."""

    _TOKEN = re.compile(r"^[ \t>]*+(`{3,}|~{3,})([ \t\r]*+$)?|(`+)|\n", re.M)

    def __init__(self) -> None:
        self._open = ""
        self._same_line = False
        self._indented = False

    def ends_in_code(self, more: str) -> bool:
        for token in self._TOKEN.finditer(more):
            run = token[1] or token[3]
            if not run:
                self._same_line = False
                self._open = self._open if len(self._open) >= 3 else ""
            elif not self._open:
                self._open, self._same_line = run, True
            elif (run == self._open) if self._same_line else (token[2] is not None and self._open in run):
                self._open = ""
        _, newline, line = more.rpartition("\n")
        self._indented = line.startswith(("    ", "\t")) or (self._indented and not newline)
        return bool(self._open) or self._indented


class Sieve:
    """Passes text on as it arrives, but for calls.

    From the first marker outside code, everything waits for `finish`: calls nearly always end a reply.
    """

    def __init__(self, show: Callable[[str], None], markers: tuple[str, ...] = MARKERS) -> None:
        self._show, self._markers = show, markers
        self._marker = _any_of(markers)
        self._markdown = _Markdown()
        self._shown: list[str] = []
        self._read = 0
        """How many of the shown pieces `_markdown` has seen."""
        self._undecided = ""
        self._held: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self._shown)

    def _pass(self, text: str) -> None:
        if text:
            self._shown.append(text)
            self._show(text)

    def _pass_prose(self, text: str, at: int) -> int | None:
        """Pass on text from `at` to the next marker outside code, and say where that is."""
        search_from = at
        while marker := self._marker.search(text, search_from):
            self._pass(text[at : marker.start()])
            at, search_from = marker.span()
            more, self._read = "".join(self._shown[self._read :]), len(self._shown)
            if not self._markdown.ends_in_code(more):
                return at
        last = text.rfind("<", search_from)
        end = last if last >= 0 and any(m.startswith(text[last:]) for m in self._markers) else len(text)
        self._pass(text[at:end])
        self._undecided = text[end:]
        return None

    def feed(self, text: str) -> None:
        if not isinstance(text, str):
            raise TypeError("a service sent something else as text")
        if self._held:
            self._held.append(text)
        elif self._undecided or "<" in text:
            text, self._undecided = self._undecided + text, ""
            if (at := self._pass_prose(text, 0)) is not None:
                self._held.append(text[at:])
        else:
            self._pass(text)

    def finish(self, schemas: Mapping[str, Json]) -> list[RawCall]:
        """`schemas` gives each tool's parameters, for the formats whose values have no types."""
        text = "".join(self._held)
        calls: list[RawCall] = []
        at = 0 if text else None
        while at is not None:
            call = None
            if wrapper := _WRAPPER.match(text, at):
                at = wrapper.end()
            elif len(calls) == MAX_CALLS:
                call, at = RawCall(calls[-1].name, f"(more than {MAX_CALLS} calls in one reply)"), len(text)
            elif tagged := next(((m, tags) for tags in _TAGGED if (m := tags.call.match(text, at))), None):
                call, at = _tagged_call(text, *tagged, schemas)
            elif opener := _JSON_OPENER.match(text, at):
                call, at = _json_call(text, opener)
            elif text.startswith(("<tool_call>", "<function="), at):
                self._pass("<")
                at += 1
            else:
                # A model's own special tokens are never prose: this is a call that broke off.
                call, at = RawCall("", text[at:]), len(text)
            calls += [call] if call else []
            at = self._pass_prose(text, at)
        self._pass(self._undecided)
        return calls
