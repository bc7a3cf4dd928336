"""A model's Markdown, made safe for any notebook viewer: no HTML, no images, no script links.

JupyterLab cuts maths out before it parses Markdown, and pastes it back into the HTML with its quotes
unescaped. So maths must neither swallow a fence nor land in an attribute: an address, a title, a language.
"""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import Literal

# A word joiner shows as nothing, in prose and in inline code alike, where an entity would be spelt out.
JOINER = "\u2060"

_FENCE = re.compile(r"([\s>*+\d.)\[\]xX-]*)(`{3,}|~{3,})(.*)", re.DOTALL)
_TEX = "href|url|require|style|class|cssId|data|bbox|unicode|mmlToken|[gex]?def|let|(?:re)?new[a-z]+"
_ACTIVE = re.compile(
    rf"""(?P<price><span>\\\$\d+</span>)
    | <(?=[A-Za-z/!?]) | !(?=\[) | \](?=:) | &(?=\#|bsol;|dollar;) | @(?=\\@) | \\@
    | \](?=\((?!(?:https?://[\w./\#%?&=:+,;~!*'(@-]{{1,2000}}|[\w./\#%-]{{0,2000}})\)))
    | \\(?=(?:{_TEX})\s*[{{\[\\\#])""",
    re.VERBOSE,
)
_WORD = re.compile(r"[^ \t\n]+")
_ADDRESS = re.compile(r":(?=//)|www(?=\.)", re.IGNORECASE)
_INLINE = re.compile(
    r"""(?<!`)(`+)(?!`).+?(?<!`)\1(?!`)
    | \$\$(?:\\.|[^\\$])+\$\$
    | \$(?!\s)(?:\\.|[^\\$`])+(?:(?<!\s)\$(?!\d)|\$(?![^\s.,;]))
    | \\\((?P<inline>(?:\\[^()]|[^\\$`])+)\\\) | \\\[(?P<display>(?:\\[^\[\]]|[^\\$`])+)\\\]
    | \\?\$(?P<price>\d+) | \\.""",
    re.VERBOSE | re.DOTALL,
)

Kind = Literal["prose", "code", "doubtful"]


def inert(text: str) -> str:
    """Code blocks stay exact, so that they can be copied, for as long as every parser agrees on them."""
    blocks = []
    for kind, lines in groupby(_classified(text), key=lambda line: line[0]):
        block = "\n".join(line for _, line in lines)
        if kind == "prose":
            block = "".join(map(_with_portable_maths, re.split(r"(\n[ \t]*\n)", block)))
        blocks.append(block if kind == "code" else _defused(block))
    return "\n".join(blocks)


def _classified(text: str) -> Iterator[tuple[Kind, str]]:
    """A blank line, which ends any maths, is put on each side of a code block that stays exact."""
    fence, certain, blank, closed = "", True, True, False
    for line in re.split(r"\r\n?|\n", text):
        match = _FENCE.fullmatch(line)
        if closed and line:
            yield "prose", ""
        closed = False
        if not match or (fence and certain and not match[2].startswith(fence)):
            yield ("prose" if not fence else "code" if certain else "doubtful"), line
        elif match[2][0] == "`" and "`" in match[3] and not fence:
            yield "prose", match[1] + JOINER + line[len(match[1]) :]
        else:
            # Parsers differ on a fence that is nested or indented, and on a closing one with text after it.
            certain = certain and not (match[1] or match[2][0] == "~" or (fence and match[3].strip(" ")))
            if certain and not (fence or blank):
                yield "prose", ""
            yield ("code" if certain else "doubtful"), match[1] + match[2] + _language(match[3])
            closed = certain and bool(fence)
            fence = "" if fence and match[2].startswith(fence) and not match[3].strip() else fence or match[2]
        blank = not line


def _language(info: str) -> str:
    """Lab writes this into an attribute as it stands, and a Mermaid diagram can fetch images."""
    name = re.split(r"[^\w+#.-]", info.strip(), maxsplit=1)[0]
    return "text" if name.lower() == "mermaid" else name


def _with_portable_maths(paragraph: str) -> str:
    """No viewer pairs a dollar that is escaped and in an element of its own, and all know `$` as maths."""
    if paragraph.startswith(("    ", "\t")):
        return paragraph
    pairable = paragraph.count("$") > 1 or "\\(" in paragraph or "\\[" in paragraph

    def rewritten(match: re.Match[str]) -> str:
        if match["price"] and pairable:
            return rf"<span>\${match['price']}</span>"
        if match["inline"]:
            return f"${match['inline'].strip()}$"
        return f"$${match['display']}$$" if match["display"] else match[0]

    return _INLINE.sub(rewritten, paragraph)


def _defused(text: str) -> str:
    def unlinked(word: re.Match[str]) -> str:
        return _ADDRESS.sub(rf"\g<0>{JOINER}", word[0]) if "$" in word[0] or "\\" in word[0] else word[0]

    return _ACTIVE.sub(lambda m: m[0] if m["price"] else m[0] + JOINER, _WORD.sub(unlinked, text))


def fenced(code: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{_language(language)}\n{code.rstrip()}\n{fence}"


def code_in(text: str) -> str:
    """The code of a reply that was asked for nothing else."""
    blocks = re.findall(r"^(`{3,})[^\n`]*\n(.*?)^\1[ \t]*$", text, re.DOTALL | re.MULTILINE)
    return "\n".join(code for _, code in blocks).rstrip() if blocks else text.strip()
