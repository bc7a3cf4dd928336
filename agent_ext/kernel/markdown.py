"""A model's Markdown, made safe for any notebook viewer: no HTML, no images, no script links."""

import re

_FENCE = re.compile(r"([\s>*+\d.)-]*)(`{3,}|~{3,})(.*)", re.DOTALL)
_ACTIVE = re.compile(
    r"<(?=[A-Za-z/!?])|!(?=\[)|\](?=:)|\](?=\((?!https?://|[\w./#%-]*\)))|\\(?=href|url|require)"
)
# A word joiner shows as nothing, in prose and in inline code alike, where an entity would be spelt out.
JOINER = "\u2060"


def inert(text: str) -> str:
    """Code blocks stay exact, so that they can be copied, for as long as every parser agrees on them."""
    lines = []
    fence = ""
    certain = True
    for line in re.split(r"\r\n?|\n", text):
        match = _FENCE.fullmatch(line)
        if fence:
            if match and match[2].startswith(fence):
                # Parsers differ on a closing fence that is indented or followed by text.
                certain = not (match[1] or match[3].strip(" "))
                fence = ""
        else:
            # Where a nested block ends depends on its container.
            if (
                match
                and certain
                and not match[1]
                and re.fullmatch(r"[\w+#. -]*", match[3])
                and match[2][0] == "`"
            ):
                fence = match[2]
            elif match:
                certain = False
        lines.append(line if fence else _ACTIVE.sub(rf"\g<0>{JOINER}", line))
    return "\n".join(lines)


def fenced(code: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{code.rstrip()}\n{fence}"


def code_in(text: str) -> str:
    """The code of a reply that was asked for nothing else."""
    blocks = re.findall(r"^(`{3,})[^\n`]*\n(.*?)^\1[ \t]*$", text, re.DOTALL | re.MULTILINE)
    return "\n".join(code for _, code in blocks).rstrip() if blocks else text.strip()
