"""What one run knows of notebooks: which is the user's, what the model has seen, and what it changed."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import msgspec
from msgspec.structs import replace

from ..errors import AgentError, ToolError
from ..interfaces import Kernel
from ..messages import Json
from ..secrets import Secrets
from ..workspace import Workspace
from . import file, reviews
from .cells import Cell, Notebook, short_digest
from .document import Document, Library
from .draft import Draft, Step
from .pending import Pointer

BRIEF_WAIT = 0.2
SHOWN = 4_000
SEEN = "agent_ext.cells"
FOCUS = "agent_ext.focus"


class Journal(Protocol):
    def reserve(self) -> int:
        """A position for `record`, after all those so far."""

    async def record(
        self, position: int, target: Path, *changes: tuple[str, Json, bytes | None]
    ) -> list[Pointer]:
        """Store each kind, facts and snapshot. A second call for the same position replaces them."""


class _Focus(msgspec.Struct):
    cell: Cell
    """The active one. Its source is cut, well past what is shown of it."""
    has_ids: bool
    selected: list[str]
    text: str
    unsaved: bool


@dataclass
class Desk:
    library: Library
    workspace: Workspace
    secrets: Secrets
    data_dir: str
    state: dict[str, Any]
    journal: Journal
    author: Callable[[], Json]
    """The session and the model."""
    origin: Callable[[str], str]
    """For a call's id, a name that it has whenever its reply is replayed. Empty in a run without replay."""
    kernel: Callable[[Document, Notebook], Awaitable[Kernel]]
    own: Document | None
    """The notebook that the user writes from."""
    approved: dict[str, Any] = field(default_factory=dict)
    """For each call, what its approval showed."""
    made: set[str] = field(default_factory=set)
    """The cells that this run added, if it can be replayed."""

    def __post_init__(self) -> None:
        self._began = self.library.mark()

    def document(self, path: str | None, workspace: Workspace) -> Document:
        if not path:
            if self.own is None:
                raise ToolError("The user is in no notebook, so give `path`. search finds *.ipynb.")
            workspace.resolve(self.own.path)
            return self.own
        real = workspace.resolve(self.library.followed(workspace.resolve(path), self._began))
        if real.suffix.lower() != ".ipynb":
            raise ToolError(f"{path} is not an .ipynb file. For text, use read_file and edit_file.")
        return self.library.open(real)

    def name(self, document: Document) -> str:
        return Path(os.path.relpath(document.path, self.workspace.root)).as_posix()

    def seen(self, document: Document) -> dict[str, str]:
        """Each cell's source, as the model last read or wrote it."""
        seen: dict[Document, dict[str, str]] = self.state.setdefault(SEEN, {})
        return seen.setdefault(document, {})

    def mark(self, notebook: Notebook, id: str, source: str, count: int | None = None) -> Json:
        stale = {} if count is None else {"stale": count}
        made = {"made": short_digest(source)} if id in self.made else {}
        return self.author() | stale | made | ({} if notebook.has_ids else {"id": id})

    async def record(
        self, position: int, document: Document, steps: Sequence[Step], new: bool = False
    ) -> list[Pointer]:
        """Gives a pointer for each step."""
        model = self.author()["model"]
        changes: list[tuple[str, Json, bytes | None]] = [("notebook", {}, None)] if new else []
        changes += await asyncio.to_thread(list, (("cell", *replace(s, model=model).stored) for s in steps))
        return (await self.journal.record(position, document.path, *changes))[new:]

    async def change(self, document: Document, plan: Callable[[Draft], None]) -> Draft:
        """Change a notebook so that it can be undone, and put the changes up for review."""
        position = self.journal.reserve()
        pointers: list[Pointer] = []

        async def record(draft: Draft) -> None:
            pointers[:] = await self.record(
                position, document, draft.steps, draft.notebook.version == file.ABSENT
            )

        draft = await document.change(plan, record, missing_ok=True)
        self.seen(document).update({s.id: s.source for s in draft.steps if s.kind in ("added", "replaced")})
        if news := [p for p, step in zip(pointers, draft.steps, strict=False) if step.id not in draft.found]:
            await reviews.update(document, self.data_dir, add=news)
        return draft

    def _quoted(self, document: Document, cell: Cell) -> str:
        source = self.secrets.redact(cell.source)
        if len(source) > SHOWN or len(cell.source) > SHOWN:
            return f"{source[: SHOWN // 2]}\n[Cut here; read_notebook shows all of it.]"
        self.seen(document)[cell.id] = cell.source
        return source

    def forget(self) -> None:
        """For a model that no longer has the turns in which it was told these."""
        self.state.pop(FOCUS, None)
        self.state.pop(SEEN, None)

    async def whereabouts(self) -> str:
        """The active cell and the selection, if they differ from what the model was last told."""
        told = self.own and self.library.tabs.focus(self.own.path)
        with suppress(AgentError, TimeoutError, msgspec.ValidationError):
            if self.own and told and not self.workspace.hides(self.workspace.resolve(self.own.path)):
                return await self._news(self.own, msgspec.convert(told, _Focus))
        return ""

    async def _news(self, document: Document, focus: _Focus) -> str:
        if self.state.get(FOCUS) == (document, focus):
            return ""
        cells = [Cell(key, "", "", key) for key in dict.fromkeys([focus.cell.key, *focus.selected])]
        if not focus.has_ids:
            async with asyncio.timeout(BRIEF_WAIT):
                cells = (await document.read()).cells
        ids, names = {cell.key: cell.id for cell in cells}, Notebook(cells).names
        if not (active := ids.get(focus.cell.key)):
            return ""
        self.state[FOCUS] = (document, focus)
        source = self._quoted(document, replace(focus.cell, id=active))
        selected = ", ".join(names[ids[key]] for key in focus.selected if key in ids)
        lines = [
            "It has unsaved edits, which the notebook tools see and other tools don't." * focus.unsaved,
            f"The active cell is {names[active]} ({focus.cell.type})"
            + (f":\n{source}" if source else ", empty."),
            focus.text and f"Selected in it:\n{self.secrets.redact(focus.text)[: SHOWN // 2]}",
            selected and f"Selected cells: {selected}.",
        ]
        return "\n".join(filter(None, lines))

    async def point_at(self, name: str) -> str:
        """What `@cell:ID` stands for."""
        try:
            document = self.document(None, self.workspace)
            async with asyncio.timeout(10 * BRIEF_WAIT):
                cell = (await document.read()).find(name)
        except (AgentError, TimeoutError):
            return f"@cell:{name} couldn't be read in the user's notebook."
        error = cell.error and f"\nIt raised {cell.error.partition(':')[0][:100]}."
        return f"@cell:{name} is this {cell.type} cell:\n{self._quoted(document, cell)}{error}"
