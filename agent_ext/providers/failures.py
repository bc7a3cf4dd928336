"""What a service's failure means: try again, ask for less, shorten the conversation, or fix a setting."""

import email.utils
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..errors import ContextOverflow, ProviderError
from ..messages import Json
from ..secrets import Secrets
from .endpoints import Endpoint

_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|request_too_large|maximum (context|model) length"
    r"|(prompt|input) is too long|exceeds? (the )?(model's |available )*context|range of input length"
    r"|exceeded model token limit|input token count.{0,40}exceeds|reduce the length of the messages",
    re.I,
)
_BILLING = re.compile(
    r"insufficient[_ ](quota|balance)|credit[_ ]balance|spend_limit|exceeded_current_quota", re.I
)
_PASSING = re.compile(r"overloaded|rate_limit|server_error|api_error|timeout|unavailable", re.I)

REFUSALS = {
    "images": re.compile(
        r"(not support|unsupported|not a |invalid|could not process).{0,40}(image|vision|multi-?modal)"
        r"|(image|vision|multi-?modal).{0,40}((not|only) supported|exceeds?)"
        r"|unknown variant `image_url`|(support|required for) image input",
        re.I,
    ),
    "binding": re.compile(r"bound to a different conversation"),
    "output": re.compile(
        r"response_format|json_schema|text\.format|output_config\.format|structured output", re.I
    ),
    "stream_options": re.compile(r"stream_options"),
    "summary": re.compile(r"reasoning\.summary|reasoning summaries"),
    "temperature": re.compile(
        r"(unsupported|invalid).{0,20}temperature|temperature.{0,30}not supported", re.I
    ),
}
"""What a request can do without, each with how services say that they won't take it."""


class Failure(Exception):
    """One attempt failed. With no `status`, the message is ours, and says what to do."""

    def __init__(self, message: str, *, passing: bool = False) -> None:
        super().__init__(message)
        self.passing = passing
        self.status: int | None = None
        self.error: Json = {}
        self.wait: float | None = None

    @property
    def words(self) -> str:
        """The message, with the service's codes for it."""
        codes = [self.error.get(key) for key in ("type", "code", "param", "details")]
        return f"{' '.join(str(code) for code in codes if code)} {self}"[:4000]


class Unsent(Failure):
    """The request never reached the service."""


class TooSlow(Failure):
    """We hung up, and the service may still be at work."""


def reported(body: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Failure:
    """Read an error that came as a response's body, or as an event after status 200."""
    error = body[0] if isinstance(body, list) and body else body
    if isinstance(error, dict):
        error = error.get("error") or error
    if not isinstance(error, dict):
        error = {"message": error}
    message = str(error.get("message") or error.get("detail") or error.get("code") or error.get("type") or "")
    if isinstance(upstream := error.get("metadata"), dict) and upstream.get("raw"):
        message += f": {upstream['raw']}"
    if status == 200:
        codes = (error.get("status_code"), error.get("code"))
        status = next((code for code in codes if isinstance(code, int) and 400 <= code < 600), 200)
    failure = Failure(message)
    failure.status, failure.error, failure.wait = status, error, _wait(headers or {})
    advised = (headers or {}).get("x-should-retry")
    if _BILLING.search(failure.words) or _overflows(failure):
        failure.passing = False
    elif advised in ("true", "false"):
        failure.passing = advised == "true"
    elif status == 200:
        failure.passing = bool(_PASSING.search(failure.words))
    else:
        failure.passing = status in (408, 409, 429) or status >= 500
    return failure


def _overflows(failure: Failure) -> bool:
    # A limit on tokens a minute is worded much like one on the context.
    return failure.status != 429 and (failure.status == 413 or bool(_OVERFLOW.search(failure.words)))


def _wait(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            return min(max(0.0, float(headers[name]) * unit), 1e7)
    with suppress(KeyError, ValueError, OverflowError):
        return max(0.0, email.utils.parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


def describe(failure: Failure, endpoint: Endpoint, secrets: Secrets) -> str:
    # Redacted before it is cut short, or half of a key could remain.
    said = " ".join(secrets.redact(str(failure)[:100_000]).split())
    if failure.status is None:
        return said
    said = said if len(said) <= 400 else f"{said[:400]}…"
    status = "failed" if failure.status == 200 else f"answered {failure.status}"
    return f"{endpoint.label} {status}{': ' if said else ''}{said.rstrip('.')}."


def _advice(failure: Failure, endpoint: Endpoint) -> str:
    words, status = failure.words, failure.status
    if status is None:
        return "Try again, or set `fallback_model`." * failure.passing
    if failure.error.get("type") == "gateway_error":
        return ""
    if status == 402 or _BILLING.search(words):
        return "Check the account's credit and spending limit, or choose another `model`."
    if status in (401, 403) or re.search(r"api[ _]key", words, re.I):
        return f"Check {endpoint.key_setting}. {endpoint.preset.note}"
    if "/v1/responses" in words:
        return f"Set `api: openai-responses` for the provider `{endpoint.name}` in agent.yaml."
    if re.search(r"does not support tools|tool.choice.{0,20}requires|--jinja", words):
        return "Choose a `model` and a server that take tools, or the scope `ask`, which uses none."
    if status == 404 and endpoint.name == "ollama":
        return "Check `model` against `ollama list`; `ollama pull MODEL` fetches one."
    if status in (404, 405) or 300 <= status < 400:
        return f"Check `model`, and {endpoint.url_setting}."
    if failure.passing:
        when = f"in {failure.wait:.0f} s" if failure.wait else "later"
        return f"Try again {when}, or set `fallback_model`."
    return ""


def explain(failure: Failure, endpoint: Endpoint, secrets: Secrets) -> ProviderError:
    said = describe(failure, endpoint, secrets)
    if failure.status is not None and _overflows(failure):
        return ContextOverflow(
            f"{said} The conversation is too long for this model: start afresh with /reset."
        )
    return ProviderError(f"{said} {_advice(failure, endpoint)}".strip())
