"""Reading, writing and editing one file."""

import bisect
import difflib
import itertools
import os
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, BinaryIO

from msgspec import Meta

from ..disk import check_writable, explained, open_regular, write_atomically
from ..errors import ToolError
from ..messages import ToolResult, well_formed
from ..tooling import Action, Context, tool
from . import diffs, reading
from .encoding import Codec
from .redacted import PLACEHOLDER, line_ends, restored, unix

MAX_EDIT_BYTES = 5_000_000
MAX_OCCURRENCES = 10_000
PREVIEW_CHARACTERS = 200_000
DIFF_CHARACTERS = 20_000

Count = Annotated[int, Meta(ge=0)]


def _open(context: Context, path: str) -> BinaryIO:
    real, workspace = context.workspace.resolve(path), context.workspace
    try:
        return open_regular(real)
    except FileNotFoundError:
        near = []
        if real.parent.is_dir() and not workspace.hides(real.parent):
            with os.scandir(real.parent) as entries:
                names = [e.name for e in itertools.islice(entries, 2000) if not e.name.startswith(".")]
            near = difflib.get_close_matches(real.name, names, n=1)
        way = (
            f"Did you mean {workspace.relative(real.with_name(near[0]))}?" if near else "Find it with search."
        )
        raise ToolError(f"{path} doesn't exist. {way}") from None


@tool(effect="read", describe=reading.reads_path)
def read_file(
    context: Context, path: str, offset: Count = 1, limit: Count | None = None, column: Count = 1
) -> ToolResult:
    """Read a text, PDF, Word or Excel file, a page at a time, or see an image.

    Args:
        offset: First line.
        limit: Most lines.
    """
    with explained(path), _open(context, path) as file:
        if path.lower().endswith(".ipynb"):
            raise ToolError(f"{path} is a notebook. read_notebook shows its cells, with unsaved edits.")
        return reading.read(context, file, path, reading.Place(offset or 1, column or 1, limit or None))


@dataclass(frozen=True)
class _Rewrite:
    """A file's next content. `old` and `new` are redacted, and `old` is None where there is no file."""

    path: Path
    name: str
    old: str | None
    new: str
    data: bytes

    def diff(self, limit: int) -> str:
        return well_formed(diffs.unified(self.name, self.old, self.new, limit))

    def apply(self, context: Context, verb: str) -> ToolResult:
        details = {"path": self.name, "diff": self.diff(DIFF_CHARACTERS)}
        with explained(self.name):
            write_atomically(self.path, self.data, context.stopped)
        return ToolResult(f"{verb} {self.name}.", details=details)


def change_of(context: Context, paths: tuple[Path, ...], diff: Callable[[], str], asked: str) -> Action:
    """An error tells of a hidden file's content, so it too waits for an approval, which shows `asked`."""
    try:
        preview = diff()
    except ToolError:
        if not any(map(context.workspace.hides, paths)):
            raise
        preview = asked
    return Action(frozenset({"write"}), writes=paths, preview=preview, language="diff")


def _describe_rewrite(plan: Callable[..., _Rewrite], context: Context, path: str, **rest: object) -> Action:
    paths = (context.workspace.resolve(path),)
    return change_of(context, paths, lambda: plan(context, path, **rest).diff(PREVIEW_CHARACTERS), "")


def plan_rewrite(context: Context, path: str, change: Callable[[str], str], *, whole: bool) -> _Rewrite:
    """`change` sees redacted text only, so that no edit can probe a key or split one."""
    real, secrets = context.workspace.resolve(path), context.run.secrets
    if ".ipynb" in (real.suffix.lower(), Path(path).suffix.lower()):
        raise ToolError(f"{path} is a notebook, which a text edit could break. Use edit_cells.")
    if path.endswith(("/", os.sep)):
        raise ToolError(f"{path} names a directory. Give a file's path; its directories are made as needed.")
    with explained(path):
        data = None
        if real.exists() or not whole:
            with _open(context, path) as file:
                data = file.read(MAX_EDIT_BYTES + 1)
        check_writable(real)
    codec, text = _decode(path, data or b"")
    old = secrets.redact(text)
    new = change(old)
    try:
        written = codec.encode(restored(new, text, secrets))
    except UnicodeEncodeError as error:
        raise ToolError(
            f"{path} is encoded as {codec.encoding}, which has no {error.object[error.start]!a}. "
            "Use other characters, or convert the file to UTF-8 with code."
        ) from None
    name = context.workspace.relative(real)
    return _Rewrite(real, name, None if data is None else old, secrets.redact(new), written)


def _decode(path: str, data: bytes) -> tuple[Codec, str]:
    if len(data) > MAX_EDIT_BYTES:
        raise ToolError(f"{path} has over {MAX_EDIT_BYTES:,} bytes. Change it with code or a command.")
    try:
        if (codec := Codec.of(data)) and codec.encode(text := codec.decode(data)) == data:
            return codec, text
    except UnicodeError:
        pass
    raise ToolError(f"{path} is binary, or text that wouldn't survive a rewrite. Change it with code.")


def _plan_write(context: Context, path: str, content: str) -> _Rewrite:
    return plan_rewrite(context, path, partial(diffs.with_ends_of, new=well_formed(content)), whole=True)


@tool(effect="write", describe=partial(_describe_rewrite, _plan_write))
def write_file(context: Context, path: str, content: str) -> ToolResult:
    """Create a text file, with its directories, or replace all of one."""
    rewrite = _plan_write(context, path, content)
    return rewrite.apply(context, "Created" if rewrite.old is None else "Replaced")


def _plan_edit(context: Context, path: str, old: str, new: str, all: bool) -> _Rewrite:
    if not old:
        raise ToolError("`old` is empty. Give the text to replace, or use write_file for a whole file.")
    if old == new:
        raise ToolError("`old` and `new` are the same, so there is nothing to change.")

    def change(text: str) -> str:
        sought = context.run.secrets.redact(old)
        # A model can't see whether an accent is a character of its own.
        forms = dict.fromkeys(
            [sought, unicodedata.normalize("NFC", sought), unicodedata.normalize("NFD", sought)]
        )
        found = (_occurrences(text, form, overlapping=not all) for form in forms)
        spans: list[tuple[int, int]] = next(filter(None, found), [])
        if not spans:
            raise ToolError(f"`old` is not in {path}. {_hint(text, old)}")
        if len(spans) > 1 and not all:
            lines = ", ".join(str(line_ends(text[:start]) + 1) for start, _ in spans[:5])
            raise ToolError(
                f"`old` occurs {len(spans):,} times in {path}, first at lines {lines}. "
                "Add surrounding text to pick one, or set all=true."
            )
        usual, wanted, parts, done = diffs.usual_end(text), well_formed(new), [], 0
        replacements = {was: diffs.with_ends_of(was, wanted, usual) for was in {text[a:b] for a, b in spans}}
        for start, end in spans:
            parts += [text[done:start], replacements[text[start:end]]]
            done = end
        return "".join([*parts, text[done:]])

    return plan_rewrite(context, path, change, whole=False)


def _occurrences(text: str, old: str, overlapping: bool) -> list[tuple[int, int]]:
    """Where `old` is, whatever the line ends, but not where it would split a placeholder."""
    plain, old = unix(text), unix(old)
    inside = {i for match in PLACEHOLDER.finditer(plain) for i in range(match.start() + 1, match.end())}
    shortened = [match.start() - count for count, match in enumerate(re.finditer("\r\n", text))]
    spans: list[tuple[int, int]] = []
    at = plain.find(old)
    while at >= 0:
        if len(spans) == MAX_OCCURRENCES:
            raise ToolError(
                f"`old` occurs over {MAX_OCCURRENCES:,} times. Add surrounding text, or use code."
            )
        end = at + len(old)
        if whole := at not in inside and end not in inside:
            spans.append((at + bisect.bisect_left(shortened, at), end + bisect.bisect_left(shortened, end)))
        # One overlap shows that `old` is ambiguous; counting them all could take quadratic time.
        at = plain.find(old, end if whole and not (overlapping and len(spans) == 1) else at + 1)
    return spans


def _hint(text: str, old: str) -> str:
    first = old.strip().partition("\n")[0].strip()
    if first and (at := text.find(first)) >= 0:
        line = line_ends(text[:at]) + 1
        return f"Its first line is at line {line}: read there, and copy the text and its spaces exactly."
    return "Read the file again, and copy the text exactly."


@tool(effect="write", describe=partial(_describe_rewrite, _plan_edit))
def edit_file(context: Context, path: str, old: str, new: str, all: bool = False) -> ToolResult:
    """Replace exact text in a file. `old` must occur once, unless `all` is set."""
    return _plan_edit(context, path, old, new, all).apply(context, "Edited")
