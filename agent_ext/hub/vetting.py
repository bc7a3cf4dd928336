"""Lets through only requests whose cost has a bound, and which touch nothing that the service stores.

Every user shares one account there. So all that is let through is listed: a field that a service adds
later stays shut.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..messages import Json
from ..providers import codec
from ..providers.writing import Writer
from ..tokens import tokens
from .refusal import Refusal

IMAGE_LIKELY, IMAGE_HIGHEST = 5000, 50_000
"""Tokens. The dearest is an image in full detail for OpenAI's small models."""
TOOLS_PREAMBLE = 1000
"""Tokens that a service may add to a prompt to explain tools."""
_CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_SHARED = "model stream temperature top_p top_k tools tool_choice parallel_tool_calls cache_control"
_FIELDS = {
    "openai-chat": "messages stop seed frequency_penalty presence_penalty logit_bias logprobs top_logprobs "
    "response_format reasoning_effort verbosity",
    "openai-responses": "input instructions reasoning text include truncation",
    "anthropic": "messages system stop_sequences thinking output_config",
}
_DROPPED = ("stream_options", "store", "user", "metadata", "safety_identifier", "prompt_cache_key")
_HARMLESS = {"n": 1, "service_tier": "auto", "background": False}
_MESSAGE = (
    "type id status phase role content name tool_calls tool_call_id function_call refusal reasoning "
    "reasoning_content reasoning_details extra_content cache_control"
)
_IMAGES = ("image", "image_url", "input_image")
_PARTS = (
    "text input_text output_text refusal thinking redacted_thinking tool_use tool_result message reasoning "
    "reasoning_text function_call function_call_output custom_tool_call custom_tool_call_output"
)


def _refuse(what: object) -> Refusal:
    return Refusal(
        400,
        "not_relayed",
        f"The gateway doesn't relay {str(what)[:100]}. It takes text, inline images and your own tools, "
        "and nothing whose cost has no bound or that the service stores.",
    )


def _only(holder: Json, names: str) -> None:
    for name in holder.keys() - names.split():
        if holder[name] not in (None, []):
            raise _refuse(f"`{name}`")


def _brief_cache(holder: Json) -> None:
    if (holder.get("cache_control") or {}).get("ttl", "5m") != "5m":
        raise _refuse("a cache's `ttl`")


def _images(parts: Any) -> Iterator[str]:
    """Check messages or their parts, and give each image's data."""
    for part in () if parts is None or isinstance(parts, str) else parts:
        kind = part.get("type") or ("message" if "role" in part else "item_reference")
        _brief_cache(part)
        if kind in _IMAGES:
            _only(part, "type source image_url detail cache_control")
            source = part["source" if kind == "image" else "image_url"]
            if kind == "image":
                data, inline = source.get("data"), source["type"] == "base64"
            else:
                data = source if isinstance(source, str) else source["url"]
                inline = data.startswith("data:image/")
            if not inline:
                raise _refuse("pictures by address or id")
            yield data
        elif kind not in _PARTS.split():
            raise _refuse(f"`{kind}`")
        elif kind == "reasoning" and not (part.get("encrypted_content") or part.get("content")):
            raise _refuse("reasoning by id")
        else:
            if kind == "message":
                _only(part, _MESSAGE)
            yield from _images(part.get("content"))
            yield from _images(part.get("output"))


@dataclass(frozen=True)
class Vetted:
    body: Json
    asked: int | None
    """The caller's own cap on the reply."""
    likely: int
    highest: int
    """Tokens in the prompt: no tokenizer makes more than one of a byte."""
    wants_usage: bool

    def bounded(self, writer: Writer[Any], cap: int) -> bytes:
        """The body with this cap, in the field that the service heeds, and with usage asked for."""
        head, body = writer.head(), dict(self.body)
        body[next(name for name in _CAPS if head.get(name))] = cap
        if body.get("stream") and head.get("stream_options"):
            body["stream_options"] = head["stream_options"]
        if "store" in head:
            body["store"] = False
        if (thinking := body.get("thinking")) and thinking.get("budget_tokens", 0) >= cap:
            body["thinking"] = thinking | {"budget_tokens": cap // 2} if cap >= 2048 else {"type": "disabled"}
        return codec.encode(body)


def vet(api: str, raw: bytes) -> Vetted:
    try:
        body = codec.decode(raw)
        wants_usage = api != "openai-chat" or bool((body.get("stream_options") or {}).get("include_usage"))
        body = {k: v for k, v in body.items() if v is not None and k not in _DROPPED}
        body = {k: v for k, v in body.items() if (k, v) not in _HARMLESS.items()}
        caps = [body.pop(name) for name in _CAPS if name in body]
        counts = [*caps, body.get("thinking", {}).get("budget_tokens", 1)]
        if not all(type(n) is int and n > 0 for n in counts):
            raise Refusal(400, "bad_request", "A number of tokens must be a whole number above zero.")
        if not isinstance(body["model"], str) or not isinstance(body.get("stream", False), bool):
            raise TypeError
        _only(body, f"{_SHARED} {_FIELDS[api]}")
        _only(body.get("reasoning", {}), "effort summary")
        _brief_cache(body)
        for tool in body.get("tools", ()):
            _brief_cache(tool)
            if tool.get("type") not in (None, "function", "custom"):
                raise _refuse(f"the hosted tool `{tool['type']}`")
        prompts = (body.get(name) for name in ("messages", "input", "system", "instructions"))
        images = [image for prompt in prompts for image in _images(prompt)]
        text = codec.encode(body)
        # Only what can be base64 is left out of the count.
        images = [image for image in images if image.isascii()]
        likely = tokens(text.decode()) + sum(IMAGE_LIKELY - tokens(image) for image in images)
    except (ValueError, TypeError, KeyError, AttributeError):
        raise Refusal(400, "bad_request", f"The body isn't a JSON request in the protocol `{api}`.") from None
    highest = len(text) + sum(IMAGE_HIGHEST - len(image) for image in images)
    highest += TOOLS_PREAMBLE * bool(body.get("tools"))
    return Vetted(body, min(caps, default=None), min(max(likely, 1), highest), highest, wants_usage)
