"""One notebook, whatever it is called and wherever it is open. Each operation picks its backend afresh."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Collection
from pathlib import Path
from weakref import WeakValueDictionary

import msgspec
from msgspec.structs import replace

from ..child import apart
from ..errors import ToolError
from . import file
from .cells import Cell, Notebook, identified
from .draft import Draft
from .tabs import Stale, Tab, Tabs, moved

ATTEMPTS = 8
REMEMBERED = 20
PAGES = 16


class _Answer(msgspec.Struct):
    notebook: Notebook | None = None
    stale: bool = False
    error: str = ""


class Document:
    def __init__(self, path: Path, tabs: Tabs) -> None:
        self.path, self.tabs = path, tabs
        self.lock = asyncio.Lock()
        """Held to change it, or the list of its changes to review."""
        self._known: list[Cell] = []
        self._from_file: Notebook | None = None

    @property
    def is_open(self) -> bool:
        return self.tabs.holder(self.path) is not None

    async def _ask(self, tab: Tab, **request: object) -> _Answer:
        answer = msgspec.json.decode(await tab.ask(self.path, msgspec.json.encode(request)), type=_Answer)
        if answer.error:
            raise ToolError(f"{self.path.name}: {answer.error}")
        if answer.stale:
            raise Stale
        return answer

    async def _fetch(self, tab: Tab | None, whole: Collection[str] = ()) -> Notebook:
        if tab:
            notebook = (await self._ask(tab, whole=list(whole))).notebook
            assert notebook
            return notebook
        version, size = await asyncio.to_thread(file.state, self.path)
        if whole:
            return await apart(size, file.read, self.path, version, set(whole))
        if not (self._from_file and self._from_file.version == version != file.ABSENT):
            self._from_file = await apart(size, file.read, self.path, version)
        return self._from_file

    async def _read(self, tab: Tab | None, missing_ok: bool) -> Notebook:
        notebook = await self._fetch(tab)
        if notebook.version == file.ABSENT and not missing_ok:
            raise ToolError(f"{self.path.name} doesn't exist. Find it with search; edit_cells can create it.")
        self._known = await asyncio.to_thread(identified, notebook.cells, self._known)
        return replace(notebook, cells=self._known)

    async def _wholes(self, tab: Tab | None, notebook: Notebook, ids: Collection[str]) -> dict[str, str]:
        wanted = {cell.key: cell for cell in notebook.cells if cell.id in ids}
        keys, found = list(wanted), dict[str, str]()
        # A tab's answer is decoded on the event loop, so many cells come in several.
        page = max(PAGES, len(keys) // PAGES if tab else len(keys))
        for start in range(0, len(keys), page):
            again = await self._fetch(tab, keys[start : start + page])
            if again.version != notebook.version:
                raise Stale
            unchanged = [c for c in again.cells if c.whole and c.source == wanted[c.key].source]
            found |= {wanted[cell.key].id: cell.whole for cell in unchanged}
        if len(found) < len(wanted):
            raise Stale
        return found

    def _unsettled(self) -> ToolError:
        return ToolError(f"{self.path.name} keeps changing, or its tab doesn't answer. Try again shortly.")

    async def read(
        self, whole: Callable[[Notebook], Collection[Cell]] = lambda notebook: (), missing_ok: bool = False
    ) -> Notebook:
        for attempt in range(ATTEMPTS):
            tab = self.tabs.holder(self.path)
            try:
                notebook = await self._read(tab, missing_ok)
                wholes = await self._wholes(tab, notebook, {cell.id for cell in whole(notebook)})
            except Stale:
                await asyncio.sleep(attempt / 10)
                continue
            cells = [replace(c, whole=wholes[c.id]) if c.id in wholes else c for c in notebook.cells]
            return replace(notebook, cells=cells)
        raise self._unsettled()

    async def require_writable(self, notebook: Notebook) -> None:
        obstacle = notebook.obstacle
        if notebook.version and not obstacle:
            obstacle = await asyncio.to_thread(self.tabs.obstacle, self.path)
        if obstacle:
            raise ToolError(f"{self.path.name} can't be changed. {obstacle}.")

    async def change(
        self,
        plan: Callable[[Draft], None],
        record: Callable[[Draft], Awaitable[None]] | None = None,
        *,
        missing_ok: bool = False,
        save: bool = True,
    ) -> Draft:
        """Apply all that `plan` drafts, or none. It is planned again if the notebook changes meanwhile.

        `record` is awaited before anything is changed, with the draft's steps complete.
        """
        sent: Draft | None = None
        async with self.lock:
            for attempt in range(ATTEMPTS):
                tab = self.tabs.holder(self.path)
                try:
                    notebook = await self._read(tab, missing_ok)
                    if sent and sent.landed(notebook):
                        return sent
                    await asyncio.to_thread(plan, draft := Draft(notebook))
                    if not draft.ops and notebook.version != file.ABSENT:
                        return draft
                    await self.require_writable(notebook)
                    if record:
                        gone = {step.id for step in draft.steps if step.kind in ("deleted", "ran")}
                        wholes = await self._wholes(tab, notebook, gone)
                        draft.steps = [
                            replace(step, before=wholes[step.id]) if step.kind in ("deleted", "ran") else step
                            for step in draft.steps
                        ]
                        await record(draft)
                    sent = draft
                    await _to_its_end(self._apply(tab, draft, save))
                    return draft
                except Stale:
                    await asyncio.sleep(attempt / 10)
        raise self._unsettled()

    async def _apply(self, tab: Tab | None, draft: Draft, save: bool) -> None:
        if tab:
            await self._ask(tab, batch=draft.batch(save))
        elif self.is_open:
            raise Stale
        else:
            size = (await asyncio.to_thread(file.state, self.path))[1] + sum(len(o.whole) for o in draft.ops)
            ids = {cell.key: cell.id for cell in draft.cells}
            await apart(size, file.apply, self.path, draft.notebook.version, draft.batch(save), ids)
        self._known, self._from_file = draft.cells, None
        if save or not tab:
            self.tabs.tell(self.path, "saved")


async def _to_its_end(work: Awaitable[None]) -> None:
    """A write that has begun can't be recalled, so a Stop waits for it rather than let it land later."""
    task = asyncio.ensure_future(work)
    task.add_done_callback(lambda done: done.cancelled() or done.exception())
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task])
        raise


class Library:
    """One `Document` for each notebook in use."""

    def __init__(self, tabs: Tabs) -> None:
        self.tabs = tabs
        self._documents: WeakValueDictionary[Path, Document] = WeakValueDictionary()
        self._recent: list[Document] = []
        self._renames: list[tuple[Path, Path]] = []

    def open(self, path: Path) -> Document:
        real = Path(os.path.realpath(path))
        document = self._documents.setdefault(real, Document(real, self.tabs))
        self._recent = [other for other in self._recent[-REMEMBERED:] if other is not document] + [document]
        return document

    def renamed(self, old: Path, new: Path) -> None:
        self._renames = [*self._renames[-1000:], (old, new)]
        for path, document in list(self._documents.items()):
            if path.is_relative_to(old):
                del self._documents[path]
                document.path = moved(path, old, new)
                self._documents[document.path] = document

    def mark(self) -> object:
        """The present, for `followed`."""
        return self._renames[-1] if self._renames else None

    def followed(self, path: Path, since: object = None) -> Path:
        """Where a notebook has gone, if nothing is at its old path."""
        start = next((at + 1 for at, rename in enumerate(self._renames) if rename is since), 0)
        for old, new in [] if path.exists() else self._renames[start:]:
            path = moved(path, old, new)
        return path
