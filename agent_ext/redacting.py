"""Redacts text that arrives in pieces, any two of which may split a secret."""

import re
from collections.abc import Callable
from functools import lru_cache

from .secrets import Secrets

_OPENERS = ["sk-", "gsk_", "github_pat_", "glpat-", "hf_", "AIza", "AKIA", "ASIA"]
_OPENERS += [*(f"gh{kind}_" for kind in "pousr"), *(f"xox{kind}-" for kind in "abprs")]
"""How the keys begin that `Secrets` knows by their form."""
_OPENER = re.compile("|".join(_OPENERS))
_WORD = re.compile(r"[\w-]*")
_OPEN_PEM = re.compile(
    r"-----BEGIN [A-Z ]{0,40}(?:-{0,4}|PRIVATE KEY-----(?:[^-]++|-(?!----))*+(?:-----[A-Z ]{0,50}-{0,4})?)\Z"
)
LONGEST_KEY = 10_000


@lru_cache(8)
def _beginnings(values: tuple[str, ...]) -> tuple[tuple[str, ...], re.Pattern[str]]:
    """What a secret may begin with, and what finds the start of one, even at the very end of a text."""
    beginnings = (*values, *_OPENERS, "-----BEGIN ")
    starts = {re.escape(text[:n]) + r"\Z" * (n < 3) for text in beginnings for n in (1, 2, 3)}
    return beginnings, re.compile("|".join(sorted(starts)))


class Redactor:
    """Shows each piece at once, but for a tail that could still become a secret."""

    def __init__(self, secrets: Secrets, show: Callable[[str], None]) -> None:
        self._secrets, self._show = secrets, show
        self._beginnings, self._start = _beginnings(tuple(secrets.values))
        self._longest = LONGEST_KEY + len(self._beginnings[0])
        self._held = ""
        self._last = " "
        """The last character shown, which decides whether some forms are keys."""

    def feed(self, text: str) -> None:
        text, self._held = self._held + text, ""
        if self._start.search(text):
            at = self._tail(text)
            head = self._redacted(text[:at])
            # What could begin one secret may lie within another.
            if 0 < at < len(text) and not (whole := self._redacted(text)).startswith(head):
                head, at = ("", 0) if len(text) < 2 * self._longest else (whole, len(text))
            text, self._held = head, text[at:]
        self._pass(text)

    def flush(self) -> None:
        if self._held:
            self._pass(self._redacted(self._held))
            self._held = ""

    def _pass(self, text: str) -> None:
        if text:
            self._last = text[-1]
            self._show(text)

    def _redacted(self, text: str) -> str:
        return text and self._secrets.redact(self._last + text)[1:]

    def _tail(self, text: str) -> int:
        """Where the earliest secret begins that may be unfinished."""
        since = max(len(text) - self._longest, 0)
        word = next(_WORD.finditer(text[since:][::-1])).end()
        found = (_OPENER.search(text, len(text) - word), _OPEN_PEM.search(text, since))
        end = min((match.start() for match in found if match), default=len(text))
        while (start := self._start.search(text, since)) and start.start() < end:
            tail, since = text[start.start() :], start.start() + 1
            if any(beginning.startswith(tail) for beginning in self._beginnings):
                return start.start()
        return end
