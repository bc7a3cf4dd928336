"""One patch to several files."""

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path

from ..errors import ToolError
from ..messages import ToolResult, well_formed
from ..tooling import Action, Context, tool
from . import diffs, patch_format
from .files import DIFF_CHARACTERS, PREVIEW_CHARACTERS, change_of, plan_rewrite
from .hunks import patched
from .patch_format import FilePatch
from .transaction import Step, commit

MAX_CHARACTERS = 1_000_000
MAX_FILES = 200


@dataclass
class _Draft:
    """A path as the patch has left it so far. Texts are redacted, and None where there is no file."""

    name: str
    old: str | None
    text: str | None
    origin: str
    """The file whose encoding and secrets `text` has."""


class _Plan:
    def __init__(self, context: Context, files: list[FilePatch]) -> None:
        self._context = context
        self._drafts: dict[Path, _Draft] = {}
        for file in files:
            self._add(file)
        changed = {p: d for p, d in self._drafts.items() if d.old != d.text or d.origin != d.name}
        self.steps = [self._step(path, draft) for path, draft in changed.items()]
        self._changed = list(changed.values())
        if not changed:
            raise ToolError("The patch changes nothing. For a file's mode, use chmod.")

    def _draft(self, name: str) -> _Draft:
        path = self._context.workspace.resolve(name)
        if path not in self._drafts:
            found = plan_rewrite(self._context, name, str, whole=True)
            self._drafts[path] = _Draft(found.name, found.old, found.old, found.name)
        return self._drafts[path]

    def _add(self, file: FilePatch) -> None:
        source = None if file.source is None else self._draft(file.source)
        target = None if file.target is None else self._draft(file.target)
        if source and source.text is None:
            raise ToolError(f"{file.source} doesn't exist. Find it with search, or add it as a new file.")
        if target and target is not source and target.text is not None:
            raise ToolError(f"{file.target} already exists. Update it, or delete it earlier in the patch.")
        text = patched(file.source or file.target or "", (source and source.text) or "", file.hunks)
        if source and source is not target:
            if os.path.islink(self._context.workspace.root / os.path.expanduser(file.source or "")):
                raise ToolError(f"{file.source} is a link. Move or delete it with a command.")
            if file.hunks and text and not target:
                raise ToolError(f"{file.source} holds more than the patch deletes. Read it again.")
            if target:
                target.origin = source.origin
            source.text, source.origin = None, source.name
        if target:
            target.text = text if source or not target.old else diffs.with_ends_of(target.old, text)

    def _step(self, path: Path, draft: _Draft) -> Step:
        if (text := draft.text) is None:
            return Step(draft.name, path, None)
        rewrite = plan_rewrite(self._context, "./" + draft.origin, lambda _: text, whole=True)
        moved = rewrite.path != path and rewrite.old is not None
        return Step(draft.name, path, rewrite.data, rewrite.path if moved else None)

    def _moves(self) -> dict[str, _Draft]:
        """By the name that is left behind."""
        gone = {draft.name for draft in self._changed if draft.text is None}
        return {d.origin: d for d in self._changed if d.origin in gone - {d.name} and d.old is None}

    def summary(self) -> list[str]:
        moves, lines = self._moves(), []
        for draft in self._changed:
            if draft.name in moves:
                lines.append(f"Moved {draft.name} to {moves[draft.name].name}.")
            elif moves.get(draft.origin) is not draft:
                verb = "Deleted" if draft.text is None else "Created" if draft.old is None else "Edited"
                lines.append(f"{verb} {draft.name}.")
        return lines

    def diff(self, limit: int) -> str:
        """Every file gets its share of `limit`, so that a long change can't push another out of sight."""
        moves = self._moves()
        pairs = [(d, moves.get(d.name, d)) for d in self._changed if moves.get(d.origin) is not d]
        whole = "".join(self._diff(*pair, limit) for pair in pairs)
        share = max(500, limit // len(pairs))
        return whole if len(whole) <= limit else "".join(self._diff(*pair, share) for pair in pairs)

    def _diff(self, before: _Draft, after: _Draft, limit: int) -> str:
        text = after.text and self._context.run.secrets.redact(after.text)
        return well_formed(diffs.unified(before.name, before.old, text, limit, after.name))


def _parse(context: Context, patch: str) -> list[FilePatch]:
    if len(patch) > MAX_CHARACTERS or len(files := patch_format.parse(well_formed(patch))) > MAX_FILES:
        raise ToolError(f"A patch may have {MAX_CHARACTERS:,} characters and {MAX_FILES} files. Split it.")
    redact = context.run.secrets.redact
    for hunk in (hunk for file in files for hunk in file.hunks):
        hunk.lines = [(sign, line if sign == "+" else redact(line)) for sign, line in hunk.lines]
    return files


def _describe(context: Context, patch: str) -> Action:
    files, workspace = _parse(context, patch), context.workspace
    names = (name for file in files for name in (file.source, file.target) if name is not None)
    paths = tuple(dict.fromkeys(map(workspace.resolve, names)))
    return change_of(context, paths, lambda: _Plan(context, files).diff(PREVIEW_CHARACTERS), patch)


def _apply(context: Context, patch: str) -> ToolResult:
    plan = _Plan(context, files := _parse(context, patch))
    details = {"paths": [step.name for step in plan.steps], "diff": plan.diff(DIFF_CHARACTERS)}
    commit(plan.steps, context.stopped)
    modes = [f"The mode of {file.target} was not set: use chmod." for file in files if file.sets_mode]
    text = "\n".join(plan.summary() + modes)
    return ToolResult(text, details=details, outline=text)


@tool(effect="write", describe=_describe)
async def apply_patch(context: Context, patch: str) -> ToolResult:
    """Add, change, move or delete several text files at once: all of them, or none.

    Args:
        patch: A unified diff, or the *** Begin Patch form. Give each hunk enough context to fit one place.
    """
    work = asyncio.ensure_future(asyncio.to_thread(_apply, context, patch))
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        # Nobody may see the files until they are all new, or all old again.
        context.stopped.set()
        await asyncio.gather(work, return_exceptions=True)
        raise
