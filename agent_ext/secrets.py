"""Keeps keys out of prompts, logs, the database and saved output."""

import hashlib
import logging
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from .messages import Message, ToolCall

SECRET_VARIABLE = re.compile(
    r"((^|_)(API_?KEY|KEY|TOKEN|SECRET|CREDENTIALS?)|PASSWORD|PASSWD|_PWD)(_|$)", re.I
)
# These say something about a secret, and hold none.
_DESCRIPTIVE = re.compile(r"^GIT_CONFIG_KEY_|_(FILE|PATH|DIR|NAME|TYPE|LIMIT|HEADER)$", re.I)
# Shorter values are words and placeholders ("ollama", "EMPTY"), and hiding them would mangle ordinary text.
MIN_LENGTH = 8
# Each begins with a literal, which lets `re` skip ahead; one alternation of them all is 20 times slower.
_KEY_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        # Not words and numbers, as in sk-learn-pipeline-2024.
        r"sk-(?<![\w-]sk-)(?!(?:(?:[A-Z]?[a-z]{1,14}\d?|\d{1,4})(?:[-_]|(?![\w-]))){3,30}(?![\w-]))"
        r"(?=[\w-]{0,200}[A-Z0-9])[\w-]{20,}",
        r"gsk_[A-Za-z0-9]{20,}",
        r"gh[pousr]_[A-Za-z0-9]{30,}",
        r"github_pat_\w{30,}",
        r"glpat-[\w-]{20,}",
        r"hf_[A-Za-z0-9]{30,}",
        r"xox[abprs]-[A-Za-z0-9-]{20,}",
        r"AIza[\w-]{35}(?![\w-])",
        r"A[KS]IA(?<![A-Za-z0-9+/]....)[A-Z0-9]{16}\b",
        # Not the bare heading, as in code that looks for one.
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?![\"'`]\)?(?::| in ))"
        r"(?:[^-]|-(?!----)){0,8000}(?:-----END [A-Z ]*PRIVATE KEY-----)?",
    )
]
_IMAGES = ("image/png", "image/jpeg")
_PLACEHOLDER = re.compile(r"\[redacted:[0-9a-f]{4}\]")
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/\s]+)@")
_ever_known: set[str] = set()
"""A log belongs to the process, and outlives any settings."""


def secret_values(environ: Mapping[str, str]) -> list[str]:
    """Variables that are named like secrets, and passwords in URLs, but for paths and plain words."""
    named = [
        v for name, v in environ.items() if SECRET_VARIABLE.search(name) and not _DESCRIPTIVE.search(name)
    ]
    passwords = [found for value in environ.values() for found in _URL_PASSWORD.findall(value)]
    return [value for value in named + passwords if not value.startswith(("/", "~")) and not _is_word(value)]


def _is_word(value: str) -> bool:
    return value.isalpha() and value.islower() and len(value) < 12


def _placeholder(secret: str) -> str:
    # Two bytes usually tell a file's secrets apart, and are too few to confirm a guess at one.
    return f"[redacted:{hashlib.blake2b(secret.encode(errors='replace'), digest_size=2).hexdigest()}]"


class Secrets:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self.values = sorted({v for v in values if len(v) >= MIN_LENGTH}, key=len, reverse=True)
        _ever_known.update(self.values)

    def _found_in(self, text: str) -> list[str]:
        found = {value for value in self.values if value in text}
        found.update(match for pattern in _KEY_PATTERNS for match in pattern.findall(text))
        return sorted(found, key=len, reverse=True)

    def redact(self, text: str) -> str:
        for value in self.values:
            if value in text:
                text = text.replace(value, _placeholder(value))
        for pattern in _KEY_PATTERNS:
            text = pattern.sub(lambda match: _placeholder(match[0]), text)
        return text

    def redact_json(self, value: Any) -> Any:
        """Redact every string in a JSON value, but for image data."""
        if isinstance(value, dict):
            return {k: v if k in _IMAGES else self.redact_json(v) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self.redact_json(item) for item in value]
        return self.redact(value) if isinstance(value, str) else value

    def redact_reply(self, reply: Message) -> Message:
        """A model may have read a key off an image. Signed parts can't be changed, so they go."""
        asked = [[call.arguments, call.malformed] for call in reply.tool_calls]
        said: list[Any] = [reply.content, reply.reasoning, *asked]
        if (redacted := self.redact_json(said)) == said:
            return reply
        content, reasoning, *parts = redacted
        calls = (ToolCall(c.id, c.name, *part) for c, part in zip(reply.tool_calls, parts, strict=True))
        return replace(reply, content=content, reasoning=reasoning, tool_calls=tuple(calls), native=None)

    def restore(self, text: str, original: str) -> str:
        """Put back the secrets that `original` holds, so that editing a file doesn't destroy its keys."""
        if not _PLACEHOLDER.search(text):
            return text
        known = {_placeholder(secret): secret for secret in self._found_in(original)}
        return _PLACEHOLDER.sub(lambda match: known.get(match[0], match[0]), text)


def _redacted_record(*arguments: Any, **options: Any) -> logging.LogRecord:
    record = _plain_record(*arguments, **options)
    if str(record.name).partition(".")[0] == "agent_ext":
        # A message that doesn't fit its arguments is for the handler to report.
        with suppress(TypeError, ValueError):
            trace = logging.Formatter().formatException(record.exc_info) if record.exc_info else ""
            text = f"{record.getMessage()}\n{trace}".rstrip()
            if (redacted := Secrets(_ever_known.copy()).redact(text)) != text:
                record.msg, record.args, record.exc_info = redacted, None, None
    return record


# A logger's filter never sees its children's records, and the handlers are the host's.
_plain_record = logging.getLogRecordFactory()
logging.setLogRecordFactory(_redacted_record)
