"""The backend for a notebook that no tab has open. These functions block."""

import json
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from jupyter_core.paths import jupyter_data_dir

from ..disk import check_writable, explained, open_regular, write_atomically
from ..errors import ToolError
from ..messages import Json, well_formed
from ..outputs import joined
from .cells import MARK, Batch, Notebook, Op
from .ipynb import BLANK, Ipynb
from .tabs import Stale

MAX_BYTES = 200_000_000
ABSENT = "absent"
# These leave a notebook untrusted, which is the safe side, and must not keep it from being saved.
_UNSIGNED = (OSError, sqlite3.Error, ValueError, LookupError, AttributeError)


def state(path: Path) -> tuple[str, int]:
    """The file's version, and its size."""
    with explained(path.name):
        try:
            status = path.stat()
        except FileNotFoundError:
            return ABSENT, 0
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}", status.st_size


@contextmanager
def _opened(path: Path, version: str) -> Iterator[Ipynb]:
    now, size = state(path)
    if now != version:
        raise Stale
    if size > MAX_BYTES:
        raise ToolError(f"{path.name} has over {MAX_BYTES:,} bytes. Clear its outputs with nbconvert first.")
    data = BLANK.encode()
    if version != ABSENT:
        with explained(path.name), open_regular(path) as file:
            data = file.read()
    try:
        yield Ipynb(data.decode())
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        if state(path)[0] != version:
            raise Stale from None
        why = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ToolError(
            f"{path.name} is not a valid notebook (nbformat JSON, in UTF-8): {why}. "
            "grep shows its text; the user may have a good copy in version control or a checkpoint."
        ) from None


def read(path: Path, version: str, whole: Collection[str] = ()) -> Notebook:
    with _opened(path, version) as file:
        trusted = bool(whole) and _is_signed(file)
        cells = []
        for index, stored in enumerate(file.stored):
            key = f"#{index}"
            cell = file.modern(stored) if file.old or key in whole else stored
            if key in whole and cell["cell_type"] == "code":
                cell["metadata"]["trusted"] = trusted
            cells.append(_told(key, cell, file.has_ids) | {"whole": json.dumps(cell) if key in whole else ""})
        metadata = file.json.get("metadata") or {}
        spec, info = metadata.get("kernelspec") or {}, metadata.get("language_info") or {}
        obstacle = "" if len(file.sheets) == 1 else "It has several worksheets. Save it in Jupyter first"
        try:
            check_writable(path)
        except OSError as error:
            obstacle = str(error)
        language = spec.get("language") or info.get("name") or ""
        about = {"language": language, "kernel": spec.get("name") or "", "has_ids": file.has_ids}
        return msgspec.convert(about | {"cells": cells, "obstacle": obstacle, "version": version}, Notebook)


def _told(key: str, cell: Json, has_ids: bool) -> Json:
    metadata, outputs = cell.get("metadata") or {}, cell.get("outputs") or []
    errors = (f"{output['ename']}: {output['evalue']}" for output in outputs if "ename" in output)
    shows = (kind for output in outputs for kind in output.get("data", ["text/plain"] * ("text" in output)))
    return {
        "key": key,
        "id": str(cell.get("id") or "") if has_ids else "",
        "type": cell["cell_type"],
        "source": well_formed(joined(cell["source"])),
        "count": cell.get("execution_count"),
        "shows": list(dict.fromkeys(shows)),
        "error": well_formed(next(errors, "")),
        "mark": metadata[MARK] if isinstance(metadata.get(MARK), dict) else None,
        "editable": metadata.get("editable") is not False,
        "deletable": metadata.get("deletable") is not False,
    }


@dataclass
class _Slot:
    trusted: bool
    index: int | None = None
    """Where it was in the file."""
    changed: Json | None = None

    def written(self, file: Ipynb, id: str) -> int | Json:
        if self.changed is None:
            return self.index or 0
        return file.revised(
            None if self.index is None else file.stored[self.index], self.changed | {"id": id}
        )


def apply(path: Path, version: str, batch: Batch, ids: dict[str, str]) -> None:
    """`ids` has each key's id, for a file that should store them but lacks some."""
    with _opened(path, version) as file:
        trusted = _is_signed(file)
        known = {f"#{index}": _Slot(trusted, index) for index in range(len(file.stored))}
        order = list(known)
        for op in batch.ops:
            _apply(op, known, order, file)
        cells = [known[key].written(file, ids.get(key, key)) for key in order]
        text = file.with_cells(cells)
    if text == file.text and version != ABSENT:
        return
    if not file.old:
        new = [file.stored[cell] if isinstance(cell, int) else cell for cell in cells]
        _sign_if_safe(file.json | {"cells": new}, [known[key].trusted for key in order])
    if state(path)[0] != version:
        raise Stale
    with explained(path.name):
        write_atomically(path, text.encode())


def _apply(op: Op, slots: dict[str, _Slot], order: list[str], file: Ipynb) -> None:
    given = json.loads(op.whole or "{}")
    trusted = bool(given.get("metadata", {}).pop("trusted", False))
    if op.do == "insert":
        slots[op.key] = _Slot(trusted, changed=given)
    if op.do in ("delete", "move"):
        order.remove(op.key)
    if op.do in ("insert", "move"):
        order.insert(order.index(op.after) + 1 if op.after else 0, op.key)
    slot = slots[op.key]
    if op.do in ("insert", "write") or (op.do == "show" and given):
        cell = slot.changed = slot.changed or file.modern(file.stored[slot.index or 0])
        if op.do == "show":
            cell.update(outputs=given["outputs"], execution_count=given["execution_count"])
            slot.trusted = trusted
        else:
            others = {name: value for name, value in cell["metadata"].items() if name != MARK}
            cell.update(source=op.source, metadata=others | ({MARK: op.mark} if op.mark else {}))


def _notary() -> Any:
    from nbformat.sign import NotebookNotary

    Path(jupyter_data_dir()).mkdir(parents=True, exist_ok=True)
    return NotebookNotary(data_dir=jupyter_data_dir())


def _is_signed(file: Ipynb) -> bool:
    with suppress(*_UNSIGNED), _notary() as notary:
        return not file.old and bool(notary.check_signature(_loaded(file.json)))
    return False


def _sign_if_safe(notebook: Json, trusted: list[bool]) -> None:
    """By Jupyter's own rule: every rich output was trusted before, or has just been made here."""
    with suppress(*_UNSIGNED), _notary() as notary:
        loaded = _loaded(notebook)
        for cell, flag in zip(loaded.cells, trusted, strict=True):
            if cell.cell_type == "code":
                cell.metadata.trusted = flag
        if notary.check_cells(loaded):
            notary.sign(loaded)


def _loaded(notebook: Json) -> Any:
    from nbformat.v4 import to_notebook_json

    return to_notebook_json(notebook)
