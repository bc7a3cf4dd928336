"""Anthropic's Messages."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from operator import itemgetter

from ..interfaces import Deltas
from ..messages import Json, Message, Usage
from .failures import reported
from .markup import RawCall
from .presets import PRESETS
from .reading import Reader, Stop, counted
from .writing import Writer, items, wire_name

_CACHE = b',"cache_control":{"type":"ephemeral"}}'
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192}
_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
_THINKING = ("thinking", "redacted_thinking")
_STOPS: dict[str, Stop] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
    "pause_turn": "pause",
}


class AnthropicWriter(Writer[tuple[bytes, bytes]]):
    """A piece is a role and content blocks."""

    path = "/messages"
    _unsigned = False

    @cached_property
    def _version(self) -> tuple[int, int]:
        """Claude's, or (0, 0) for another model that is served this way."""
        match = re.search(r"claude-[a-z]+-(\d+)(?:[-.](\d)(?!\d))?", self.target.id)
        return (int(match[1]), int(match[2] or 0)) if match else (0, 0)

    @property
    def _direct(self) -> bool:
        return self.target.endpoint.base_url == PRESETS["anthropic"].base_url

    def headers(self) -> dict[str, str]:
        endpoint = self.target.endpoint
        # Not every gateway knows the current version, or takes the key as a bearer.
        headers = {"anthropic-version": "2026-10-21" if self._direct else "2023-06-01"}
        if endpoint.key and not self._direct:
            headers["x-api-key"] = endpoint.key
        headers |= endpoint.headers
        if "binding" in self.refused:
            betas = [headers.get("anthropic-beta"), "thinking-binding-controls-2026-08-01"]
            headers["anthropic-beta"] = ",".join(filter(None, betas))
        return headers

    def _thinking(self, cap: int) -> Json | None:
        effort, thinking = self.options.reasoning_effort, None
        if self._version >= (4, 6):
            # The newest can't stop thinking: for them `none` is the lowest effort.
            if effort == "none" and self._version < (5, 5) and not self.target.is_a("fable|mythos"):
                return {"type": "disabled"}
            thinking = {"type": "adaptive", "display": "summarized"}
        elif effort == "none":
            return {"type": "disabled"}
        elif effort and cap >= 2048 and not self._unsigned:
            return {"type": "enabled", "budget_tokens": min(_BUDGETS.get(effort, 16_000), cap // 2)}
        if "binding" in self.refused:
            binding = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
            return (thinking or {"type": "adaptive"}) | binding
        return thinking

    def body(self, messages: Sequence[Message]) -> bytes:
        # With a budget, the rounds in progress must open with thinking, which a compaction takes away.
        replies = (message for message in reversed(messages) if message.role == "assistant")
        rounds = list(itertools.takewhile(lambda reply: reply.tool_calls, replies))
        self._unsigned = bool(rounds) and rounds[-1].stretch != self.stretch.id
        return super().body(messages)

    def head(self) -> Json:
        cap = self.options.max_output_tokens or (32_000 if self._version >= (4, 0) else 8192)
        thinking, effort = self._thinking(cap), self.options.reasoning_effort
        kind = thinking["type"] if thinking else "disabled"
        effort = "low" if effort in ("none", "minimal") else effort
        system = [{"type": "text", "text": self.stretch.system, "cache_control": {"type": "ephemeral"}}]
        output: Json = {"effort": effort} if effort and kind == "adaptive" else {}
        if self.output:
            output["format"] = {"type": "json_schema", "schema": self.output}
        return {
            "max_tokens": cap,
            "temperature": self.temperature if kind == "disabled" and not self._direct else None,
            "thinking": thinking,
            "output_config": output or None,
            "tools": self.tools("input_schema") or None,
            "system": system if self.stretch.system.strip() else None,
        }

    def piece(self, message: Message) -> tuple[bytes, bytes]:
        text, images = self.content(message)
        if message.role == "assistant":
            return b"assistant", items(self._assistant(message, text))
        blocks: list[Json] = [{"type": "text", "text": text}]
        for image in images:
            source = {"type": "base64", "media_type": image.media_type, "data": image.data}
            blocks.append({"type": "image", "source": source})
        if message.role == "tool":
            result: Json = {"type": "tool_result", "tool_use_id": self.call_id(message.call_id, message.name)}
            # A failed result may hold only text.
            failed = {"is_error": True} if message.is_error and not images else {}
            blocks = [result | {"content": blocks if images else text} | failed]
        return b"user", items(blocks)

    def _assistant(self, message: Message, text: str) -> list[Json]:
        blocks = []
        for block, call in self.replay(message, "tool_use"):
            if call:
                id = self.call_id(call.id, call.name)
                block = block | {"id": id, "name": wire_name(call.name), "input": call.arguments}
            blocks.append(block)
        if "".join(block["text"] for block in blocks if block["type"] == "text") != text:
            blocks = [block for block in blocks if block["type"] != "text"]
            at = next((n for n, block in enumerate(blocks) if block["type"] == "tool_use"), len(blocks))
            blocks.insert(at, {"type": "text", "text": text})
        blocks = [block for block in blocks if block["type"] != "text" or block["text"].strip()]
        while blocks[-1]["type"] in _THINKING:
            blocks.pop()
        return blocks

    def join(self, pieces: list[tuple[bytes, bytes]]) -> list[bytes]:
        """A round's results, and what the user added to them, go in one message."""
        turns = [(role, [data for _, data in run]) for role, run in itertools.groupby(pieces, itemgetter(0))]
        # One breakpoint writes the cache. The other is where the last request wrote it, which may be
        # further back than the 20 blocks that the service looks.
        for role, blocks in turns[-4:]:
            if role == b"user":
                blocks[-1] = blocks[-1][:-1] + _CACHE
        return [b'{"role":"%b","content":[%b]}' % (role, b",".join(blocks)) for role, blocks in turns]


class AnthropicReader(Reader):
    def __init__(self, deltas: Deltas) -> None:
        super().__init__(deltas)
        self._blocks: dict[int, Json] = {}
        self._fragments: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._counts: dict[str, int] = {}

    def event(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._delta(event["index"], event["delta"])
            case "content_block_start":
                self._start(event["index"], event["content_block"])
            case "message_start":
                self._count(event["message"])
            case "message_delta":
                self._count(event)
                self._stop(event["delta"].get("stop_reason"))
            case "message_stop":
                self.complete = self.ended = True
            case kind if kind == "error" or event.get("error"):
                raise reported(event)

    def whole(self, response: Json) -> None:
        if response.get("error"):
            raise reported(response)
        for index, block in enumerate(response["content"]):
            self._start(index, block)
        self._count(response)
        self._stop(response.get("stop_reason"))

    def _start(self, index: int, block: Json) -> None:
        self._blocks[index] = block
        self.text.feed(block.get("text") or "")
        self.reasoning.feed(block.get("thinking") or "")

    def _delta(self, index: int, delta: Json) -> None:
        match delta["type"]:
            case "text_delta":
                self._fragments[index, "text"].append(delta["text"])
                self.text.feed(delta["text"])
            case "thinking_delta":
                self._fragments[index, "thinking"].append(delta["thinking"])
                self.reasoning.feed(delta["thinking"])
            case "signature_delta":
                self._fragments[index, "signature"].append(delta["signature"])
            case "input_json_delta":
                self._fragments[index, "input"].append(delta["partial_json"])
            case "citations_delta":
                block = self._blocks[index]
                block["citations"] = block.get("citations") or []
                block["citations"].append(delta["citation"])

    def _stop(self, reason: str | None) -> None:
        if reason == "schema_enforcement_failed":
            raise reported({"type": "api_error", "message": "the reply didn't fit its schema"})
        self.stop = _STOPS.get(reason or "", "")

    def _count(self, holder: Json) -> None:
        """Counts are totals so far, and each event may give only some of them."""
        self._counts |= {k: v for k, v in (holder.get("usage") or {}).items() if isinstance(v, int)}
        fresh, output, read, written = counted(*map(self._counts.get, _COUNTS))
        self.usage = Usage(fresh + read + written, output, read, written)

    def calls(self) -> list[RawCall]:
        # A whole response gives the part of an input that fitted under the cap as if it were all.
        cut = max(self._blocks, default=None) if self.stop == "length" else None
        calls = []
        for index, block in self._blocks.items():
            if block["type"] == "tool_use":
                given = None if index == cut else block.get("input")
                arguments = "".join(self._fragments[index, "input"]) or given
                calls.append(RawCall(block["name"], arguments, block["id"]))
        return calls

    def kept(self) -> list[Json] | None:
        for (index, name), fragments in self._fragments.items():
            if name != "input":
                block = self._blocks[index]
                block[name] = (block.get(name) or "") + "".join(fragments)
        blocks = [{"type": "tool_use"} if b["type"] == "tool_use" else b for b in self._blocks.values()]
        return blocks if any(block["type"] in _THINKING for block in blocks) else None
