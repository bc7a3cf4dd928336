"""Changes several files, or none."""

import contextlib
import os
import shutil
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ..disk import explained, spare_names, write_atomically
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
                with explained(step.name):
                    spares[step.path] = _twin(step.path, spare_names(step.path.parent))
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


def _twin(path: Path, names: Sequence[Path]) -> Path:
    for name in names:
        with contextlib.suppress(OSError):  # Another mount, or one with no hard links.
            os.link(path, name)
            return name
    try:
        return Path(shutil.copy2(path, names[-1]))
    except OSError:
        names[-1].unlink(missing_ok=True)
        raise


def _take(step: Step, spares: dict[Path, Path], stopped: threading.Event) -> None:
    if step.data is None:
        step.path.unlink()
        return
    if step.origin:
        step.path.parent.mkdir(parents=True, exist_ok=True)
        _twin(spares[step.origin], spare_names(step.path.parent)[1:]).replace(step.path)
    write_atomically(step.path, step.data, stopped)


def _undo(step: Step, spares: dict[Path, Path]) -> str:
    try:
        if step.path in spares:
            spares[step.path].replace(step.path)
        elif os.path.isfile(step.path):
            step.path.unlink()
    except OSError as error:
        spare = spares.pop(step.path, None)
        kept = f"; its old content is in {spare}" if spare else ""
        return f"{step.name} couldn't be put back ({error.strerror}){kept}."
    return ""
