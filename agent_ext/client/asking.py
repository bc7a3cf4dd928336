"""Puts a request to the user with `input()`, in a terminal or under a cell."""

import sys
from collections.abc import Callable

from ..api import NOBODY
from ..events import Answer, Request
from ..messages import visible

_KEYS = {
    "once": "[y]es, once",
    "session": "yes for this [s]ession",
    "always": "[a]lways here",
    "deny": "[n]o",
}
_WORDS = {"y": "once", "yes": "once", "s": "session", "a": "always", "n": "deny", "no": "deny"}


def in_terminal(request: Request) -> Answer:
    def read(prompt: str) -> str:
        if not (sys.stdin and sys.stdin.isatty()):
            raise EOFError
        print(f"{request.preview}\n{prompt}".lstrip("\n"), end="", file=sys.stderr, flush=True)
        return input()

    return ask(request, read)


def ask(request: Request, read: Callable[[str], str]) -> Answer:
    try:
        return _approval(request, read) if request.kind == "approval" else _question(request, read)
    # A headless kernel raises the second.
    except (EOFError, NotImplementedError):
        return Answer("deny", NOBODY)


def _approval(request: Request, read: Callable[[str], str]) -> Answer:
    choices = ", ".join(_KEYS[option] for option in request.options)
    typed = read(f"{request.text}\nAllow? {choices}, or type why not: ").strip()
    decision = _WORDS.get(typed.lower(), typed.lower())
    if decision == "once" and decision not in request.options:
        decision = request.options[0]
    return Answer(decision) if decision in request.options else Answer("deny", typed)  # type: ignore[arg-type]


def _question(request: Request, read: Callable[[str], str]) -> Answer:
    numbered = {str(number): option for number, option in enumerate(request.options, 1)}
    lines = [request.text, *(f"  {number}. {option}" for number, option in numbered.items()), "Your answer: "]
    typed = read(visible("\n".join(lines))).strip()
    return Answer("once", typed if typed in request.options else numbered.get(typed, typed))
