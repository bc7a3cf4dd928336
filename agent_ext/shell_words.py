"""Which commands a shell line runs, as far as its text tells.

What a variable, an alias or a script file holds is beyond it: `simple_commands` is for warning and
refusing, and only `is_simple` for allowing.
"""

import codecs
import itertools
import re
import sys
from collections.abc import Iterator

from .errors import ToolError

MAX_CHARACTERS = 100_000
MAX_DEPTH = 20
SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "ash", "fish", "csh", "tcsh"})

_KEYWORDS = {"!", "{", "}", "if", "then", "elif", "else", "fi", "while", "until", "do", "done", "esac"}
_HEADINGS = {"for", "select", "case"}
_ASSIGNMENT = re.compile(r"\w+(\[.*\])?\+?=")
_REDIRECTION = re.compile(r"(?:\d{0,9}|\{\w+\})(<<<|<<-?|>>|>\||[<>]&|<>|&>>?|[<>](?!\())")
_BLANK = re.compile(r"(?:[ \t]|\\\n)*+(?:#.*)?")
_LITERAL = re.compile(r"[\w./,:=+*@%-]+|.", re.S)
_ANSI_C = re.compile(r"\$'((?:[^'\\]|\\.)*+)'?", re.S)
_BACKTICKS = re.compile(r"`((?:[^`\\]|\\.)*+)`?", re.S)
_SIMPLE = re.compile(r"""(?:[^\\'"`$;&|<>(){}#\n]|\\.|'[^']*'|"(?:[^\\"`$]|\\.)*+"|\{\})++""")

# For each: its options that take a value, and how many operands come before the command.
_WRAPPERS = {
    **dict.fromkeys(("nohup", "command", "builtin", "setsid", "busybox", "coproc", "caffeinate"), ("", 0)),
    "sudo": ("-u -g -h -p -C -D -R -T -U -r -t --user --group --host --prompt --chdir", 0),
    "doas": ("-u -C", 0),
    "env": ("-u -C --unset --chdir", 0),
    "exec": ("-a", 0),
    "time": ("-f -o --format --output", 0),
    "nice": ("-n --adjustment", 0),
    "ionice": ("-c -n --class --classdata", 0),
    "stdbuf": ("-i -o -e", 0),
    "timeout": ("-s -k --signal --kill-after", 1),
    "flock": ("-w -E --timeout", 1),
    "chroot": ("--userspec --groups", 1),
    "taskset": ("", 1),
    "xargs": ("-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs --max-chars", 0),
    "parallel": ("-j -n -a --jobs", 0),
    "watch": ("-n --interval", 0),
    "eval": ("", 0),
    "trap": ("", 0),
}
_RUNNERS = {"uv", "poetry", "pipenv", "pdm", "hatch", "pixi", "conda", "mamba", "micromamba"}
_RUN_OPTIONS = "-n -p -e --name --prefix --cwd --with --python --project --directory --extra --group"


def simple_commands(command: str) -> list[list[str]]:
    """Every simple command that the line may run, without quotes, redirections or leading assignments.

    A wrapper is listed, and then what it runs: `sudo ls` gives `[["sudo", "ls"], ["ls"]]`. Expansions stay
    as written. Raises `ToolError` for a line too long or too deeply nested to judge.
    """
    if len(command) > MAX_CHARACTERS:
        raise ToolError(f"The command has over {MAX_CHARACTERS:,} characters. Write long text to a file.")
    return _Reader(command, 0, [MAX_CHARACTERS * 4]).all()


def is_simple(command: str) -> bool:
    """One plain command: no operator, redirection, substitution, variable, brace or leading assignment."""
    command = command.strip(" \t\n")
    if len(command) > MAX_CHARACTERS or not _SIMPLE.fullmatch(command):
        return False
    if sys.platform == "win32" and re.search(r"[&|<>^%!()\n]", command):  # cmd.exe has other quotes.
        return False
    first = _Reader(command, 0, [MAX_CHARACTERS]).word()
    return not (first in _KEYWORDS | _HEADINGS | {"function", "[["} or "=" in first or "[" in first[1:])


def program(words: list[str]) -> str:
    """A command's name, without its directory."""
    return words[0].rpartition("/")[2].lower().removesuffix(".exe")


def operands(arguments: list[str], valued: str = "") -> list[str]:
    """What follows the leading options, of which those named in `valued` take a value."""
    at, takes = 0, valued.split()
    while at < len(arguments) and (word := arguments[at]).startswith("-"):
        at += 1
        if word == "--":
            break
        # In a cluster the first option that takes a value takes the rest, or else the next word.
        first = next((i for i, letter in enumerate(word) if f"-{letter}" in takes), 0)
        at += word in takes if word.startswith("--") else 0 < first == len(word) - 1
    return arguments[at:]


def reads_script(words: list[str]) -> bool:
    """Whether an interpreter, so called, would run what it finds on standard input."""
    return "-s" in words or words[1:2] == ["-"] or operands(words[1:], "-o -O") in ([], ["/dev/stdin"])


def _wrapped(words: list[str]) -> Iterator[list[str] | str]:
    """What a command runs in its turn: as words, or as a script."""
    name, rest = program(words), words[1:]
    if name in SHELLS or name in ("su", "runuser", "flock", "script"):
        for at, word in enumerate(rest):
            if re.fullmatch(r"-(?=[a-zA-Z]*c)[a-zA-Z]+|--command", word):
                yield from operands(rest[at + 1 :], "-o -O")[:1]
                return
    if name == "find":
        following = iter(rest)
        for word in following:
            if word in ("-exec", "-execdir", "-ok", "-okdir"):
                yield list(itertools.takewhile(lambda word: word not in (";", "+"), following))
    elif name in _RUNNERS and rest[:1] == ["run"]:
        yield operands(rest[1:], _RUN_OPTIONS)
    elif name == "env" and rest and (split := re.match("-[iv]*S|--split-string=?", rest[0])):
        yield " ".join([rest[0][split.end() :], *rest[1:]])
    elif name in _WRAPPERS and not (name == "command" and rest[:1] in (["-v"], ["-V"])):
        valued, skipped = _WRAPPERS[name]
        inner = operands(rest, valued)[skipped:]
        if name == "trap":
            yield from inner[:1]
        else:
            yield " ".join(inner) if name in ("eval", "watch", "parallel") else inner


class _Reader:
    """Forgiving: the shell runs the lines that come before a syntax error."""

    def __init__(self, text: str, depth: int, allowance: list[int]) -> None:
        self._text, self._at, self._depth = text, 0, depth
        self._allowance = allowance
        """Characters left to read, shared with the readers of scripts within this one."""
        self._found: list[list[str]] = []
        self._inputs: list[str] = []
        self._documents: list[tuple[str, bool, bool]] = []
        self._spend(len(text))

    def all(self) -> list[list[str]]:
        self._commands(nested=False)
        if any(program(words) in SHELLS and reads_script(words) for words in self._found):
            printed = [" ".join(operands(w[1:])) for w in self._found if program(w) in ("echo", "printf")]
            for script in self._inputs + [text.replace("\\n", "\n") for text in printed]:
                self._found += self._within(script).all()
        return self._found

    def _within(self, text: str) -> "_Reader":
        return _Reader(text, self._depth + 1, self._allowance)

    def _spend(self, characters: int) -> None:
        self._allowance[0] -= characters
        if self._depth > MAX_DEPTH or self._allowance[0] < 0:
            raise ToolError(
                f"The command is nested too deeply to check ({MAX_DEPTH} levels at most). Split it."
            )

    def _descend(self) -> None:
        self._depth += 1
        self._spend(0)

    def _add(self, words: list[str]) -> None:
        at = 0
        while at < len(words):
            if words[at] == "function" or (words[at] in _HEADINGS and words[at + 2 : at + 3] == ["do"]):
                at += 2
            elif words[at] in _KEYWORDS or _ASSIGNMENT.match(words[at]):
                at += 1
            else:
                break
        if (words := words[at:]) and words[0] not in _HEADINGS:
            self._found.append(words)
            for inner in _wrapped(words):
                if isinstance(inner, str):
                    self._found += self._within(inner).all()
                else:
                    self._descend()
                    self._add(inner)
                    self._depth -= 1

    def _commands(self, nested: bool, arithmetic: bool = False) -> None:
        text, cases = self._text, 0
        words: list[str] = []
        while True:
            self._skip(_BLANK)
            char = text[self._at : self._at + 1]
            if redirection := self._skip(_REDIRECTION):
                self._redirect("<" if arithmetic else redirection[1])
            elif char not in ";&|()\n":
                words.append(word := self.word())
                if word in ("case", "esac") and _KEYWORDS.issuperset(words[-2:-1]):
                    cases += 1 if word == "case" else -1
            else:
                self._add(words)
                words = []
                self._at += len(char)
                if not char or (char == ")" and nested and cases <= 0):
                    return
                if char == "\n":
                    self._read_documents()
                elif char == "(":
                    self._group(arithmetic)

    def _group(self, arithmetic: bool = False) -> None:
        self._descend()
        self._commands(True, arithmetic or self._text.startswith("(", self._at))
        self._depth -= 1

    def _skip(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self._text, self._at):
            self._at = match.end()
        return match

    def _redirect(self, operator: str) -> None:
        self._skip(_BLANK)
        start, target = self._at, self.word()
        if operator == "<<<":
            self._inputs.append(target)
        elif operator.startswith("<<"):
            self._documents.append((target, operator == "<<-", target == self._text[start : self._at]))

    def _read_documents(self) -> None:
        documents, self._documents = self._documents, []
        for word, indented, expands in documents:
            last = re.compile("^" + "\t*" * indented + re.escape(word) + "$", re.M)
            if not (end := last.search(self._text, self._at)):
                self._spend(len(self._text) - self._at)
                return  # Perhaps a shift, as in `$[1<<2]`, so what follows may be commands.
            self._inputs.append(body := self._text[self._at : end.start()])
            self._at = min(end.end() + 1, len(self._text))
            if expands:
                (reader := self._within(body))._until("", quoted=True)
                self._found += reader._found

    def word(self) -> str:
        return self._until(" \t\n;&|()<>", quoted=False)

    def _until(self, ends: str, quoted: bool) -> str:
        text, parts = self._text, []
        while (start := self._at) < len(text):
            char, pair = text[start], text[start : start + 2]
            if pair == "$(" or (pair in ("<(", ">(") and not quoted):
                self._at += 2
                self._group()
                parts.append(text[start : self._at])
            elif char in ends:
                break
            elif pair == "${":
                self._enclosed(2, "}", quoted)
                parts.append(text[start : self._at])
            elif ticks := self._skip(_BACKTICKS):
                self._found += self._within(re.sub(r"\\([\\`$])", r"\1", ticks[1])).all()
                parts.append(ticks[0])
            elif char == "\\":
                self._at += len(pair)
                parts.append(pair if quoted and pair[1:] not in '$`"\\\n' else pair[1:].strip("\n"))
            elif char == '"' and ends:
                parts.append(self._enclosed(1, '"', True))
            elif not quoted and char == "'":
                end = text.find("'", start + 1) % (len(text) + 1)
                parts.append(text[start + 1 : end])
                self._at = min(end + 1, len(text))
            elif not quoted and pair == '$"':
                self._at += 1
            elif not quoted and (escaped := self._skip(_ANSI_C)):
                parts.append(re.sub(r"\\(x[0-9a-fA-F]{2}|[0-3]?[0-7]{1,2}|[nt\\'\"])", _unescape, escaped[1]))
            elif literal := self._skip(_LITERAL):
                parts.append(literal[0])
        return "".join(parts)

    def _enclosed(self, opening: int, end: str, quoted: bool) -> str:
        self._at += opening
        self._descend()
        inside = self._until(end, quoted)
        self._depth -= 1
        self._at = min(self._at + 1, len(self._text))
        return inside


def _unescape(match: re.Match[str]) -> str:
    return codecs.decode(match[0], "unicode_escape")
