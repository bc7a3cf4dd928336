"""A plugin: diagnostics, definitions and references from language servers, for files and cells."""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from ..errors import AgentError
from ..harness.rules import restricted
from ..messages import ToolResult
from ..tooling import Action, Context, tool
from . import sources
from .session import Language, started
from .sources import Source

Line = Annotated[int, Meta(ge=1, description="From 1; in a notebook, within the cell.")]
Rows = Sequence[tuple[str, str]]
MAX_ROWS = 200
MAX_NEW = 20
MAX_CHECKED = 10


def _path(context: Context, path: str | None) -> Path:
    if path and not sources.is_notebook(Path(path)):
        return context.workspace.resolve(path)
    return context.run.notebooks.document(path, context.workspace).path


def _describe(context: Context, path: str | None, **_: object) -> Action:
    return Action(frozenset({"read"}), reads=(_path(context, path),))


async def _open(context: Context, path: str | None) -> tuple[Source, Language]:
    source = await sources.read(context, _path(context, path))
    return source, Language.of(context, source.path, source.language)


def _report(context: Context, rows: Rows, nothing: str, limit: int = MAX_ROWS) -> ToolResult:
    """Privacy mode gets the places alone: a message, like a line, may quote a value."""
    more = [f"[And {len(rows) - limit:,} more]"] * (len(rows) > limit)
    said = [(place, " ".join(context.run.secrets.redact(text).split())[:300]) for place, text in rows[:limit]]
    text = "\n".join([*(f"{place}: {text}" if text else place for place, text in said), *more])
    return ToolResult(text or nothing, outline="\n".join([*(place for place, _ in said), *more]) or nothing)


@tool(effect="execute", describe=_describe)
async def lsp_diagnostics(context: Context, path: str | None = None) -> ToolResult:
    """List the errors and warnings in a file or a notebook (default: the user's), without running it.
    From then on, edits report the new errors that they cause."""
    source, language = await _open(context, path)
    found = await language.problems(await language.server(), source)
    found.sort(key=lambda problem: problem.severity != "error")
    return _report(
        context, [(f"{source.place(p.line)}: {p.severity}", p.message) for p in found], "No problems."
    )


@tool(effect="execute", describe=_describe)
async def lsp_definition(
    context: Context, symbol: str, line: Line, path: str | None = None, cell: str | None = None
) -> ToolResult:
    """Find where a name, as used on a line of a file or of a notebook's cell, is defined."""
    source, language = await _open(context, path)
    found = await language.places(source, source.position(cell, line, symbol), references=False)
    return _report(context, found, "No definition was found.")


@tool(effect="execute", describe=_describe)
async def lsp_references(
    context: Context, symbol: str, line: Line, path: str | None = None, cell: str | None = None
) -> ToolResult:
    """Find the uses of a name on a line of a file or of a notebook's cell, there and in other files."""
    source, language = await _open(context, path)
    found = await language.places(source, source.position(cell, line, symbol), references=True)
    return _report(context, found, "No references were found.")


async def watch(context: Context, action: Action, execute: Callable[[], Awaitable[ToolResult]]) -> ToolResult:
    """Add the errors that an edit caused to its result. It starts no server."""
    if not (action.writes and started(context)):
        return await execute()
    allowed = restricted(context.run.workspace, context.settings.rules, lsp_diagnostics.name)
    before: dict[Path, Source | None] = {}
    for path in action.writes[:MAX_CHECKED]:
        with suppress(AgentError):
            wanted = sources.is_notebook(path) or Language.of(context, path).running
            if wanted and not allowed.hides(allowed.resolve(path)):
                before[path] = await sources.read(context, path) if path.exists() else None
    result = await execute()
    rows: list[tuple[str, str]] = []
    for path, old in before.items():
        try:
            rows += await _caused(context, old, await sources.read(context, path)) if path.exists() else []
        except Exception as error:
            # The edit is made, so its result must not be lost.
            rows.append((f"[{allowed.relative(path)} couldn't be checked]", str(error)))
    if not rows:
        return result
    report = _report(context, rows, "", MAX_NEW)
    whole, places = (
        f"\nNew errors, from the language server:\n{text}" for text in (report.text, report.outline)
    )
    text = result.text + (places if context.run.private else whole)
    return replace(
        result, text=text, outline=(result.outline or "It failed." * result.is_error or "Done.") + places
    )


async def _caused(context: Context, old: Source | None, new: Source) -> Rows:
    try:
        language = Language.of(context, new.path, new.language)
    except AgentError:
        return []
    if not (server := language.running) or (old and old.text == new.text):
        return []
    errors = [p for p in await language.problems(server, new) if p.severity == "error"]
    if errors and old:
        had = await language.problems(server, old)
        # Lines move, so an old error is known by its message; first on a line that reads the same.
        lines = {(p.message, old.written(p.line)) for p in had}
        spare = Counter(p.message for p in had if p.severity == "error")
        for error in sorted(errors, key=lambda p: (p.message, new.written(p.line)) not in lines):
            if spare[error.message]:
                spare[error.message] -= 1
                errors.remove(error)
    return [(new.place(error.line), error.message) for error in errors]
