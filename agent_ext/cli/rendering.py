"""Markdown for a terminal."""

import html
import re
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import mistune
import pygments
import wcwidth
from pygments.formatters.terminal import TerminalFormatter
from pygments.lexers import get_lexer_by_name
from pygments.util import ClassNotFound

from ..messages import Json, visible
from .terminal import BOLD, CYAN, DIM, ITALIC, STRUCK, UNDERLINE, paint, styled

MAX_STYLED = 20_000
"""A longer piece is shown as it is: parsers and lexers can take quadratic time."""
_parse: Any = mistune.create_markdown(renderer=None, plugins=["table", "strikethrough"])
_STYLES = {"strong": BOLD, "emphasis": ITALIC, "strikethrough": STRUCK}
_FENCE = re.compile(r"\s*(`{3,}(?!.*`)|~{3,})")


def render(text: str, width: int) -> str:
    text = visible(text)
    with suppress(RecursionError):
        if len(text) <= MAX_STYLED:
            return _blocks(_parse(text), width)
    return text.rstrip()


def code(text: str, language: str) -> str:
    """Never wrapped or indented, so that it can be copied."""
    text = visible(text).rstrip("\n")
    with suppress(ClassNotFound):
        if styled() and language and len(text) <= MAX_STYLED:
            lexer = get_lexer_by_name(language, stripnl=False)
            return str(pygments.highlight(text, lexer, TerminalFormatter(bg="dark"))).rstrip("\n")
    return text


def wrapped(text: str, width: int) -> str:
    """An address stays whole, so that it can be opened."""
    lines: list[str] = []
    for line in text.split("\n"):
        breaks: Any = "ascii" if "://" in line else "unicode"
        lines += wcwidth.wrap(
            line, max(width, 8), line_break=breaks, break_long_words=False, break_on_hyphens=False
        ) or [""]
    return "\n".join(lines)


def _inline(tokens: list[Json]) -> str:
    return "".join(map(_span, tokens))


def _span(token: Json) -> str:
    inside = _inline(token.get("children", []))
    match token["type"]:
        case "text":
            # An entity can spell a control character. Without its semicolon it is a part of an address.
            return visible(re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), token["raw"]))
        case "codespan":
            return paint(token["raw"], CYAN) if styled() else f"`{token['raw']}`"
        case "softbreak" | "linebreak":
            return "\n"
        case "link" | "image":
            url = visible(token["attrs"]["url"])
            address = "" if inside in (url, unquote(url)) else f" ({url})"
            return paint(inside, UNDERLINE) + paint(address, DIM)
    return paint(inside, _STYLES.get(token["type"], "")) or str(token.get("raw", ""))


def _blocks(tokens: list[Json], width: int, gap: str = "\n\n") -> str:
    return gap.join(_block(token, width) for token in tokens if token["type"] != "blank_line")


def _block(token: Json, width: int) -> str:
    children, attrs = token.get("children", []), token.get("attrs", {})
    match token["type"]:
        case "heading":
            style = f"{BOLD};{UNDERLINE}" if attrs["level"] < 3 else BOLD
            return paint(wrapped(_inline(children), width), style)
        case "block_code":
            language = visible(next(iter(attrs.get("info", "").split()), ""))
            edges = paint(f"```{language}", DIM), paint("```", DIM)
            return f"{edges[0]}\n{code(token['raw'], language)}\n{edges[1]}"
        case "block_quote":
            return "\n".join(paint("│ ", DIM) + line for line in _blocks(children, width - 2).split("\n"))
        case "list":
            gap, start = "\n" if token["tight"] else "\n\n", attrs.get("start", 1)
            marks = [f"{start + n}. " if attrs["ordered"] else "• " for n in range(len(children))]
            return gap.join(
                mark + _blocks(item["children"], width - len(mark), gap).replace("\n", "\n" + " " * len(mark))
                for mark, item in zip(marks, children, strict=True)
            )
        case "table":
            return _table([children[0], *children[1]["children"]], width)
        case "thematic_break":
            return paint("─" * width, DIM)
    return wrapped(_inline(children), width) if children else str(token.get("raw", "")).rstrip()


def _table(rows: list[Json], width: int) -> str:
    cells = [[_inline(cell["children"]) for cell in row["children"]] for row in rows]
    cells[0] = [paint(cell, BOLD) for cell in cells[0]]
    aligns = [wcwidth.rjust if c["attrs"]["align"] == "right" else wcwidth.ljust for c in rows[0]["children"]]
    widths = [max(1, *map(wcwidth.width, column)) for column in zip(*cells, strict=False)]
    while sum(widths) + 2 * len(widths) - 2 > width and max(widths) > 6:
        widths[widths.index(max(widths))] -= 1
    lines = []
    for row in [cells[0], [paint("─" * w, DIM) for w in widths], *cells[1:]]:
        pieces = [wcwidth.wrap(cell, w) for cell, w in zip(row, widths, strict=False)]
        for n in range(max(map(len, pieces))):
            parts = (
                align("".join(p[n : n + 1]), w) for align, p, w in zip(aligns, pieces, widths, strict=False)
            )
            lines.append("  ".join(parts).rstrip())
    return "\n".join(lines)


class Pieces:
    """Cuts Markdown, as it arrives, where what follows can't change how the part before looks."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._open: list[str] = []
        self._fence = ""

    @property
    def latest(self) -> str:
        return "".join(self._open[-200:]) or (self._lines[-1] if self._lines else "")

    def add(self, text: str) -> list[str]:
        whole = []
        for part in re.findall(r".+\n?|\n", text):
            after_gap = self._lines and not (self._open or self._fence or self._lines[-1].strip())
            if after_gap and not part[0].isspace():
                whole.append(self.rest())
            self._open.append(part)
            if part.endswith("\n"):
                line, self._open = "".join(self._open), []
                self._lines.append(line)
                if (fence := _FENCE.match(line)) and fence[1].startswith(self._fence):
                    self._fence = "" if self._fence else fence[1]
        return whole

    def rest(self) -> str:
        text, self._lines, self._open, self._fence = "".join(self._lines + self._open), [], [], ""
        return text
