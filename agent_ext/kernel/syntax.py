"""Gets the text after `%agent` past IPython as typed, and splits off its options."""

import difflib
import re
import tokenize
from contextlib import suppress

from ..errors import BadRequest

FLAGS = ("yes", "code", "fresh", "help")
VALUES = ("attach", "model", "scope", "tools", "session", "to", "output")
_OPTION = re.compile(r"\s*--([a-z][\w-]*)")
_VALUE = re.compile(r"""(?:=|\s+)(?:"([^"]*)"|'([^']*)'|(?!--)(\S+))""")
_WORD = re.compile(r"\s+\S+")
_LINE_MAGIC = re.compile(r"([ \t]*)%agent[ \t]+(.*?)\s*", re.DOTALL)
_CELL_MAGIC = re.compile(r"(?:\s*#[^\n]*\n)*\s*%%agent(?=\s|$)[ \t]*([^\n]*)\n?(.*)", re.DOTALL)


def protect(lines: list[str]) -> list[str]:
    """Runs before IPython's own transformers, which would take `?`, `>>>` and quotes as syntax."""
    text = "".join(lines)
    if "%agent" not in text:
        return lines
    if match := _CELL_MAGIC.fullmatch(text):
        # IPython refuses an empty body.
        return [f"get_ipython().run_cell_magic('agent', {match[1]!r}, {match[2] or ' '!r})\n"]
    if text.lstrip().startswith("%%"):
        return lines
    done: list[str] = []
    for line in re.findall(r"[^\n]*\n|[^\n]+", text):
        if (match := _LINE_MAGIC.fullmatch(line)) and not _inside_string(done):
            line = f"{match[1]}get_ipython().run_line_magic('agent', {match[2]!r})\n"
        done.append(line)
    return done


def _inside_string(lines: list[str]) -> bool:
    with suppress(SyntaxError):
        try:
            for _ in tokenize.generate_tokens(iter([*lines, ""]).__next__):
                pass
        except tokenize.TokenError as error:
            return "multi-line string" in str(error) or "triple-quoted" in str(error)
    return False


def _is_open(text: str) -> bool:
    return sum(map(text.count, "([{")) > sum(map(text.count, ")]}"))


def split(line: str, body: str = "") -> tuple[dict[str, str], str]:
    """The options that lead the first line, and the text that follows them. `attach` has a file a line."""
    options: dict[str, str] = {}
    position = 0
    while match := _OPTION.match(line, position):
        name, position = match[1], match.end()
        if name in FLAGS and line.startswith("=", position):
            raise BadRequest(f"--{name} takes no value.")
        if name in FLAGS:
            options[name] = name
        elif name not in VALUES:
            nearest = difflib.get_close_matches(name, [*FLAGS, *VALUES], n=1, cutoff=0)[0]
            raise BadRequest(f"There is no option --{name}. Did you mean --{nearest}?")
        elif value := _VALUE.match(line, position):
            text, position = value[value.lastindex or 0], value.end()
            # A type goes on until its brackets close: `dict[str, int]`.
            while name == "output" and _is_open(text) and (word := _WORD.match(line, position)):
                text, position = text + word[0], word.end()
            options[name] = f"{options[name]}\n{text}" if name == "attach" and name in options else text
        else:
            raise BadRequest(f"--{name} needs a value.")
    return options, f"{line[position:].strip()}\n{body}".strip("\n").rstrip()
