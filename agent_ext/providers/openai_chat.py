"""OpenAI's Chat Completions, and the many servers that speak it, each in its own way."""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..interfaces import Deltas
from ..messages import Json, Message, Usage, digest
from . import codec
from .failures import reported
from .markup import RawCall
from .reading import Reader, Stop, counted
from .writing import Writer, arguments_text, data_url, wire_name

_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_BRIDGE = codec.encode({"role": "assistant", "content": "[results received]"})
_MISTRAL = r"^mistral/|(mi|mini|magi|dev|code)stral|[mp]ixtral"
_STOPS: dict[str, Stop] = {"length": "length", "model_length": "length", "content_filter": "refusal"}


class _Piece(NamedTuple):
    role: str
    data: bytes
    images: bytes = b""
    """A tool message holds only text, so its images follow the round's last result, as the user's."""


class ChatWriter(Writer[_Piece]):
    path = "/chat/completions"

    def head(self) -> Json:
        target, options = self.target, self.options
        tools = [{"type": "function", "function": tool} for tool in self.tools()]
        effort = options.reasoning_effort
        # Here these take tools only with reasoning off. Later ones can't turn it off, and need Responses.
        if tools and re.match(r"gpt-(5\.6|6-(sol|luna)|6\.1-terra)", target.id):
            effort = effort or "none"
        usage = options.stream and "stream_options" not in self.refused
        cap = target.endpoint.preset.cap_field
        if target.reasoning_gpt and target.endpoint.name != "openrouter":
            cap = "max_completion_tokens"
        # Claude caches only where it is asked to.
        cache = target.name.startswith("openrouter/anthropic/")
        return {
            "cache_control": {"type": "ephemeral"} if cache else None,
            "stream_options": {"include_usage": True} if usage else None,
            "temperature": self.temperature,
            "reasoning_effort": effort,
            "response_format": self.output and {"type": "json_schema", "json_schema": self.json_schema()},
            cap: options.max_output_tokens,
            "tools": tools or None,
        }

    def call_id(self, id: str, name: str) -> str:
        if self.target.is_a(_MISTRAL):
            return id if re.fullmatch(r"[A-Za-z0-9]{9}", id) else digest(id.encode())[:9]
        if self.target.is_a("kimi-k2"):
            own = re.fullmatch(r"functions\.[\w-]+:\d+", id)
            return id if own else f"functions.{wire_name(name)}:{int(digest(id.encode())[:8], 16)}"
        return super().call_id(id, name)

    def piece(self, message: Message) -> _Piece:
        text, images = self.content(message)
        if message.role == "assistant":
            return _Piece("assistant", codec.encode(self._assistant(message, text)))

        def user(text: str) -> bytes:
            shown = [{"type": "image_url", "image_url": {"url": data_url(image)}} for image in images]
            content = [{"type": "text", "text": text}, *shown] if images else text
            return codec.encode({"role": "user", "content": content})

        if message.role != "tool":
            return _Piece("user", user(text))
        id = self.call_id(message.call_id, message.name)
        result = codec.encode({"role": "tool", "tool_call_id": id, "content": text})
        return _Piece("tool", result, user(f"[images from the result of {id}]") if images else b"")

    def _assistant(self, message: Message, text: str) -> Json:
        target, kept = self.target, self.native(message) or {}
        encoded: Json = {"role": "assistant", "content": text}
        calls: list[Json] = [
            {
                "id": self.call_id(call.id, call.name),
                "type": "function",
                "function": {"name": wire_name(call.name), "arguments": arguments_text(call)},
            }
            for call in message.tool_calls
        ]
        for call, extra in zip(calls, kept.get("extras", ()), strict=False):
            call.update({"extra_content": extra} if extra else {})
        if calls:
            encoded["tool_calls"] = calls
            if target.is_a("gemini") and target.endpoint.name != "openrouter":
                calls[0].setdefault("extra_content", _UNSIGNED)
        reasoning_field = target.endpoint.preset.reasoning_field
        if reasoning_field is None:
            demanded = "reasoning_content" if target.is_a("deepseek|kimi") else ""
            reasoning_field = kept.get("field") or demanded
        if kept.get("details"):
            encoded["reasoning_details"] = kept["details"]
        elif kept.get("field") == "content":
            thinking = {"type": "thinking", "thinking": [{"type": "text", "text": message.reasoning}]}
            encoded["content"] = [thinking, *([{"type": "text", "text": text}] if text else [])]
        elif reasoning_field:
            # Kimi takes an empty one for a missing one.
            encoded[reasoning_field] = message.reasoning or " "
        return encoded

    def join(self, pieces: list[_Piece]) -> list[bytes]:
        system = self.stretch.system
        joined = [codec.encode({"role": "system", "content": system})] if system else []
        # Mistral lets no user speak right after a tool.
        bridge = [_BRIDGE] if self.target.is_a(_MISTRAL) else []
        images: list[bytes] = []
        previous = ""
        for role, data, more in [*pieces, _Piece("", b"")]:
            if previous == "tool" and role != "tool" and (images or role == "user"):
                joined += bridge + images
                images = []
            if more:
                images.append(more)
            joined.append(data)
            previous = role
        return joined[:-1]


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    fragments: list[str] = field(default_factory=list)
    extra: Any = None

    def is_followed_by(self, id: str | None, name: str, arguments: Any) -> bool:
        """Gemini gives every call the same index or none, and sometimes no id."""
        if (id and self.id and id != self.id) or (self.name and name != self.name):
            return True
        with suppress(ValueError):
            return bool(arguments) and len(self.fragments) == 1 and codec.decode(*self.fragments) is not None
        return False


class ChatReader(Reader):
    done_completes = True

    def __init__(self, deltas: Deltas) -> None:
        super().__init__(deltas)
        self._calls: list[_Call] = []
        self._by_index: dict[int | None, _Call] = {}
        self._field = ""
        self._details: dict[tuple[Any, ...], Json] = {}
        self._detail_texts: defaultdict[tuple[tuple[Any, ...], str], list[str]] = defaultdict(list)
        self._lone_extra: Any = None

    def event(self, event: Json) -> None:
        if event.get("error") or event.get("object") == "error":
            raise reported(event)
        if choices := event.get("choices"):
            choice = choices[0]
            if delta := choice.get("delta"):
                self._delta(delta)
            if reason := choice.get("finish_reason"):
                if reason in ("error", "insufficient_system_resource"):
                    raise reported(
                        choice.get("error") or {"code": 503, "message": f"the reply ended in {reason}"}
                    )
                self.stop = _STOPS.get(reason, self.stop)
                self.complete = True
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            self.usage = _usage(usage)

    def whole(self, response: Json) -> None:
        if not response.get("error"):
            choice = response["choices"][0]
            for index, call in enumerate(choice["message"].get("tool_calls") or ()):
                call["index"] = index
            choice["delta"] = choice["message"]
        self.event(response)

    def _delta(self, delta: Json) -> None:
        content = delta.get("content")
        if len(delta) == 1 and isinstance(content, str):
            self.text.feed(content)
            return
        name = "reasoning_content" if delta.get("reasoning_content") else "reasoning"
        if thought := delta.get(name):
            self._field = name
            self.reasoning.feed(thought)
        for detail in delta.get("reasoning_details") or ():
            self._detail(detail, show=not thought)
        if isinstance(content, list):
            for part in content:
                for inner in part.get("thinking") or ():
                    self._field = "content"
                    self.reasoning.feed(inner.get("text") or "")
                self.text.feed(part.get("text") or "")
        elif content:
            self.text.feed(content)
        if refusal := delta.get("refusal"):
            self.stop = "refusal"
            self.text.feed(refusal)
        for fragment in delta.get("tool_calls") or ():
            self._call(fragment)
        if legacy := delta.get("function_call"):
            self._call({"function": legacy})
        self._lone_extra = delta.get("extra_content") or self._lone_extra

    def _detail(self, fragment: Json, show: bool) -> None:
        # Encrypted parts arrive whole, and several may share an index.
        key = (fragment.get("type"), fragment.get("index"), fragment.get("data"))
        detail = self._details.setdefault(key, {})
        for name, value in fragment.items():
            if name in ("text", "summary") and value:
                self._detail_texts[key, name].append(value)
                if show:
                    self.reasoning.feed(value)
            elif value or name not in detail:
                detail[name] = value

    def _call(self, fragment: Json) -> None:
        index, id, function = fragment.get("index"), fragment.get("id"), fragment.get("function") or {}
        name, arguments = function.get("name"), function.get("arguments")
        call = self._by_index.get(index)
        if call is None and not name and not id and self._calls:
            call = self._calls[-1]
        if call is None or (name and call.is_followed_by(id, name, arguments)):
            call = self._by_index[index] = _Call()
            self._calls.append(call)
        call.id, call.name = call.id or id or "", call.name or name or ""
        call.extra = fragment.get("extra_content") or call.extra
        if arguments:
            call.fragments.append(
                arguments if isinstance(arguments, str) else codec.encode(arguments).decode()
            )

    def _made(self) -> list[_Call]:
        return [call for call in self._calls if call.name or call.fragments]

    def calls(self) -> list[RawCall]:
        return [RawCall(call.name, "".join(call.fragments), call.id) for call in self._made()]

    def kept(self) -> Json:
        for (key, name), texts in self._detail_texts.items():
            self._details[key][name] = "".join(texts)
        extras = [call.extra for call in self._made()]
        if extras and not extras[0]:
            extras[0] = self._lone_extra or self._calls[0].extra
        details = list(self._details.values())
        kept = {"field": self._field, "details": details, "extras": any(extras) and extras}
        return {name: value for name, value in kept.items() if value}


def _usage(usage: Json) -> Usage:
    details, cost = usage.get("prompt_tokens_details") or {}, usage.get("cost")
    hits = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens")
    prompt, output, total = counted(*map(usage.get, ("prompt_tokens", "completion_tokens", "total_tokens")))
    cached, written = counted(hits, details.get("cache_write_tokens"))
    known = isinstance(cost, int | float) and 0 <= cost < 1e6
    # Gemini counts thinking only in the total.
    return Usage(prompt, max(output, total - prompt), cached, written, cost=cost if known else None)
