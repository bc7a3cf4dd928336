"""Records what a turn changes, and takes it back."""

import asyncio
import hashlib
import itertools
import os
import stat
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from ..disk import explained, open_regular, write_atomically
from ..errors import ToolError
from ..guidance.ledger import Ledger
from ..interfaces import Store
from ..messages import Json, Message, ToolResult, visible
from ..notebooks import reviews
from ..notebooks.document import Document, Library
from ..notebooks.draft import Step
from ..notebooks.pending import Pointer
from ..records import Change, Turn
from ..tooling import Action, Context
from .conversation import Conversation

MAX_SNAPSHOT = 20_000_000
_POSITIONS = 10_000
_ABSENT = "absent"


class Journal:
    """One turn's changes. Each is stored before it is made, so a crash in between loses no snapshot."""

    def __init__(self, store: Store, session_id: str, turn_id: str) -> None:
        self._store, self._session_id, self._turn_id = store, session_id, turn_id
        self._positions = itertools.count(0, _POSITIONS)
        self._cell_records = 0

    def reserve(self) -> int:
        return next(self._positions)

    async def record(
        self, position: int, target: Path | str, *changes: tuple[str, Json, bytes | None]
    ) -> list[Pointer]:
        records = [
            Change(self._session_id, self._turn_id, at, kind, str(target), facts, before)
            for at, (kind, facts, before) in enumerate(changes, position)
        ]
        await self._store.write(*records)
        self._cell_records += sum(record.kind == "cell" for record in records)
        return [(self._turn_id, record.position) for record in records]

    async def watch(
        self, context: Context, action: Action, execute: Callable[[], Awaitable[ToolResult]]
    ) -> ToolResult:
        """A `Watcher`: snapshots the files that a call says it writes."""
        if "execute" in action.effects or ("write" in action.effects and not action.writes):
            kind = "command" if action.command else "code" if "execute" in action.effects else "effect"
            command = context.run.secrets.redact(action.command)[:200]
            await self.record(self.reserve(), command, (kind, {}, None))
        snapshots = []
        for path in () if action.journaled else action.writes:
            position, (facts, before) = self.reserve(), await asyncio.to_thread(_snapshot, path)
            snapshots.append((position, path, facts, before))
            await self.record(position, path, ("file", facts, before))
        cell_records, changed = self._cell_records, False

        async def note() -> None:
            nonlocal changed
            for position, path, facts, before in snapshots:
                after = await asyncio.to_thread(_fingerprint, path)
                same = after == facts["was"]
                await self.record(
                    position, path, ("none", {}, None) if same else ("file", facts | {"now": after}, before)
                )
                changed |= not same and (before is not None or facts["was"] == _ABSENT)

        try:
            result = await execute()
        finally:
            if snapshots:
                await asyncio.shield(note())
        undoable = changed or self._cell_records > cell_records
        return replace(result, details=result.details | {"undoable": True}) if undoable else result


def _fingerprint(path: Path) -> str:
    try:
        with open_regular(path) as file:
            return str(hashlib.file_digest(file, "sha256").hexdigest())  # type: ignore[call-overload]
    except FileNotFoundError:
        return _ABSENT
    except OSError:
        return f"unreadable {os.urandom(8).hex()}"


def _snapshot(path: Path) -> tuple[Json, bytes | None]:
    with suppress(OSError), open_regular(path) as file:
        if len(data := file.read(MAX_SNAPSHOT + 1)) <= MAX_SNAPSHOT:
            return {"was": hashlib.sha256(data).hexdigest(), "mode": stat.S_IMODE(path.stat().st_mode)}, data
    made = sum(not parent.exists() for parent in path.parents)
    return {"was": _fingerprint(path), "directories": made}, None


def _restore(change: Change) -> str:
    """Returns what was done, or raises why nothing was."""
    path, facts = Path(change.target), change.facts
    now = _fingerprint(path)
    if now == facts["was"]:
        return ""
    if now != facts.get("now") or os.path.realpath(path) != str(path):
        raise ToolError("it has changed since")
    with explained(path.name):
        if facts["was"] == _ABSENT:
            path.unlink()
            with suppress(OSError):
                for parent in path.parents[: facts["directories"]]:
                    parent.rmdir()
            return "removed"
        if change.before is None:
            raise ToolError(f"no copy was kept, as it is not a file of at most {MAX_SNAPSHOT:,} bytes")
        write_atomically(path, change.before)
        if now == _ABSENT:
            path.chmod(facts["mode"])
    return "restored"


def _quoted(text: str) -> str:
    return "`" + visible(" ".join(text.replace("`", "'").split()))[:100] + "`"


@dataclass
class _Undoing:
    library: Library
    root: Path
    data_dir: str
    undone: dict[Path, str] = field(default_factory=dict)
    kept: dict[Path, str] = field(default_factory=dict)
    failed: bool = False
    """Something stood in the way that may pass, so the turn can be undone again."""

    async def file(self, change: Change) -> None:
        path = Path(change.target)
        try:
            if self.library.open(path).is_open:
                raise ToolError("it is open in a tab")
            if path not in self.kept and (done := await asyncio.to_thread(_restore, change)):
                self.undone[path] = done
        except ToolError as error:
            self.kept[path] = str(error)

    async def notebook(self, document: Document, changes: list[Change]) -> None:
        steps = await asyncio.to_thread(list, (Step.of(c) for c in changes if c.kind == "cell"))
        if not document.is_open and not await asyncio.to_thread(document.path.exists):
            self.kept[document.path] = "it has been moved or deleted"
            return
        try:
            draft = await document.change(lambda draft: draft.undo(steps))
        except ToolError as error:
            self.kept[document.path], self.failed = str(error), True
            return
        names = draft.notebook.names
        notes = [
            *(f"cell {_quoted(names.get(id, id))}, which changed since" for id in sorted(draft.kept)),
            *(f"the newer outputs of cell {_quoted(names[id])}" for id in draft.order() if id in draft.rerun),
        ]
        if notes:
            self.kept[document.path] = "; ".join(notes)
        if count := len({op.key for op in draft.ops}):
            self.undone[document.path] = f"{count} cell{'s' * (count > 1)} put back as before"
        if changes[0].kind == "notebook" and not draft.cells and not document.is_open:
            await asyncio.to_thread(document.path.unlink)
            self.undone[document.path] = "removed"
        settled = [(c.turn_id, c.position) for c in changes if c.facts.get("id") not in draft.kept]
        await reviews.update(document, self.data_dir, drop=settled)

    async def everything(self, changes: list[Change]) -> None:
        notebooks: dict[Document, list[Change]] = {}
        for change in changes:
            if change.kind in ("cell", "notebook"):
                path = self.library.followed(Path(change.target))
                notebooks.setdefault(self.library.open(path), []).append(change)
        for document, its in notebooks.items():
            await self.notebook(document, its)
        for change in reversed(changes):
            if change.kind == "file":
                await self.file(change)

    def report(self, asked: str, changes: list[Change]) -> str:
        def listed(title: str, notes: dict[Path, str]) -> str:
            names = {p: p.relative_to(self.root) if p.is_relative_to(self.root) else p for p in notes}
            return "\n".join([title, *(f"- {_quoted(names[p].as_posix())}: {notes[p]}" for p in notes)])

        kinds = {change.kind for change in changes}
        commands = dict.fromkeys(_quoted(change.target) for change in changes if change.kind == "command")
        lasting = [
            *["what its code did, to the kernel's variables or anything else"] * ("code" in kinds),
            *(f"the command {command}" for command in commands),
            *["changes by tools that don't name what they write"] * ("effect" in kinds),
        ]
        parts = [
            listed(f"Undid the turn {_quoted(asked)}:", self.undone)
            if self.undone
            else f"Nothing was restored for the turn {_quoted(asked)}.",
            listed("Kept as it is:", self.kept) if self.kept else "",
            "\n- ".join(["Can't be undone:", *lasting]) if lasting else "",
            "`/undo` tries this turn again." if self.failed else "",
        ]
        return "\n\n".join(filter(None, parts))


async def undo(
    conversation: Conversation, library: Library, data_dir: str, turn_id: str, private: bool
) -> str:
    """Undo the latest turn that changed something and still stands, and add that to the history."""
    store, session = conversation.store, conversation.session
    undone = set()
    for turn, messages in reversed(await store.branch(session.id, session.head) if session.head else []):
        acted = any(message.tool_calls or message.details.get("undo") for message in messages)
        changes = [c for c in await store.changes(turn.id) if c.kind != "none"] if acted else []
        if changes and changes[0].kind == "undo":
            undone.add(changes[0].target)
        elif changes and turn.id not in undone:
            break
    else:
        return "There is nothing to undo in this conversation."
    undoing = _Undoing(library, Path(session.workspace), data_dir)
    await undoing.everything(changes)
    asked = messages[0].content
    if private and "private" not in messages[0].details:
        # The report joins the history, and that turn's words and commands may hold data.
        asked = "from before privacy mode"
        changes = [replace(c, target="…") if c.kind == "command" else c for c in changes]
    report = undoing.report(asked, changes)
    await conversation.load(session.head)
    note = "Jupyter carried out this command, and wrote the reply. Don't redo the work unless asked."
    turn_now = Turn(id=turn_id, session_id=session.id, parent_id=session.head, status="done")
    details = {"undo": turn.id} | ({"private": True} if private else {})
    await conversation.begin(turn_now, Message("user", "/undo", context=note, details=details))
    await conversation.add(Message("assistant", report))
    if not undoing.failed:
        await Journal(store, session.id, turn_id).record(0, turn.id, ("undo", {}, None))
        await Ledger(data_dir).undone(turn.id)
    return report
