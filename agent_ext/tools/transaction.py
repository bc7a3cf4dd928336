"""Changes several files, or none."""

import contextlib
import os
import shutil
import threading
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..disk import explained, write_atomically
from ..errors import ToolError


@dataclass(frozen=True)
class Step:
    name: str
    path: Path
    data: bytes | None
    """None deletes the file."""
    origin: Path | None = None
    """The file that it was moved from, whose mode and owner it keeps."""


def commit(steps: Sequence[Step], stopped: threading.Event) -> None:
    """Each old file first gets a second name, so that going back needs no space and loses nothing."""
    spares: dict[Path, Path] = {}
    folders: list[Path] = []
    begun: list[Step] = []
    try:
        for step in steps:
            if step.path.exists():
                spares[step.path] = step.path.with_name(f".agent-{uuid.uuid4().hex[:12]}.old")
                with explained(step.name):
                    _twin(step.path, spares[step.path])
        for step in steps:
            if stopped.is_set():
                raise ToolError("Stopped.")
            begun.append(step)
            with explained(step.name):
                folders += [folder for folder in step.path.parents if not folder.exists()]
                _take(step, spares, stopped)
    except BaseException as error:
        stuck = [report for step in reversed(begun) if (report := _undo(step, spares))]
        for folder in sorted(folders, reverse=True):
            with contextlib.suppress(OSError):
                folder.rmdir()
        if not isinstance(error, ToolError):
            raise
        raise ToolError(f"{error} {' '.join(stuck) or 'No file was changed.'}") from None
    finally:
        for spare in spares.values():
            with contextlib.suppress(OSError):
                spare.unlink()


def _twin(path: Path, twin: Path) -> None:
    try:
        os.link(path, twin)
    except OSError:  # Some file systems have no hard links.
        shutil.copy2(path, twin)


def _take(step: Step, spares: dict[Path, Path], stopped: threading.Event) -> None:
    if step.data is None:
        step.path.unlink()
        return
    if step.origin:
        step.path.parent.mkdir(parents=True, exist_ok=True)
        step.path.unlink(missing_ok=True)
        _twin(spares[step.origin], step.path)
    write_atomically(step.path, step.data, stopped)


def _undo(step: Step, spares: dict[Path, Path]) -> str:
    try:
        if step.path in spares:
            spares[step.path].replace(step.path)
        elif os.path.isfile(step.path):
            step.path.unlink()
    except OSError as error:
        kept = (
            f"; its old content is beside it, in {spare.name}"
            if (spare := spares.pop(step.path, None))
            else ""
        )
        return f"{step.name} couldn't be put back ({error.strerror}){kept}."
    return ""
