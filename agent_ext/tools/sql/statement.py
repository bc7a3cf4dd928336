"""The files that a statement names.

Nothing rests on this being complete: the engine can open only what is found here.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

DATA_FILE = re.compile(
    r"(?P<path>.+?\.(?P<format>csv|tsv|tab|txt|parquet|pq|json|jsonl|ndjson|xlsx|xlsm|xlsb|xls|ods)(\.gz)?)"
    r"(#(?P<sheet>.+))?",
    re.IGNORECASE,
)
_TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?(?:\*/|\Z)|'(?:[^']|'')*+'|"(?:[^"]|"")*+"|\$(\w*)\$.*?(?:\$\1\$|\Z)|[\w.]+|\S""",
    re.DOTALL,
)
_READER = re.compile(r"read_\w+|parquet_\w+|sniff_csv")
_BEFORE_TABLE = ("from", "join", "describe", "summarize", "pivot", "unpivot", "using")
_CLAUSES = ("select", "from", "where", "group", "order", "having", "qualify", "window", "set", "values")


@dataclass(frozen=True)
class Mention:
    start: int
    end: int
    name: str
    role: Literal["table", "argument", "item", "target"]
    """After FROM; as a reading function's first argument, or in a list there; after COPY's TO."""
    sheet: str = ""


@dataclass(frozen=True)
class Source:
    mention: Mention
    files: dict[str, Path]
    """By their names in the workspace."""


def format_of(name: str) -> str:
    match = DATA_FILE.fullmatch(name)
    suffix = match["format"].lower() if match else ""
    if suffix in ("parquet", "pq"):
        return "parquet"
    return "json" if "json" in suffix else "workbook" if suffix.startswith(("xls", "ods")) else "csv"


def quoted(text: str, mark: str = "'") -> str:
    return mark + text.replace(mark, mark * 2) + mark


def _tokens(sql: str) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(sql) if not token[0].startswith(("--", "/*")))


def verb(sql: str) -> str:
    return next((token[0].lower() for token in _tokens(sql) if token[0] != "("), "")


def mentions(sql: str) -> Iterator[Mention]:
    before = ["", ""]
    clauses = [""]  # For each open bracket: its latest clause, or the function that it belongs to.
    copying = verb(sql) == "copy"
    for token in _tokens(sql):
        word, mark = token[0].lower(), token[0][0]
        name = token[0][1:-1].replace(mark * 2, mark) if mark in "'\"" else token[0]
        if len(name) > 4096:
            pass
        elif mark == "'" and clauses[-1] == "reader" and before[-1] == "(":
            yield Mention(*token.span(), name, "argument")
        elif mark == "'" and clauses[-1] == "files":
            yield Mention(*token.span(), name, "item")
        elif mark == "'" and copying and len(clauses) == 1 and before[-1] in ("to", "from"):
            yield Mention(*token.span(), name, "target" if before[-1] == "to" else "item")
        elif (
            (before[-1] in _BEFORE_TABLE or (before[-1] == "," and clauses[-1] == "from"))
            and before != ["distinct", "from"]
            and (file := DATA_FILE.fullmatch(name))
        ):
            yield Mention(*token.span(), name, "table", file["sheet"] or "")
        if word == "[" and clauses[-1] == "reader" and before[-1] == "(":
            clauses.append("files")
        elif word in ("(", "[", "{"):
            clauses.append("reader" if _READER.fullmatch(before[-1]) else "")
        elif word in (")", "]", "}") and len(clauses) > 1:
            clauses.pop()
        elif word in _CLAUSES:
            clauses[-1] = word
        before = [before[-1], word]
