"""Reads that can't block, and writes that are whole or absent."""

import contextlib
import io
import os
import shutil
import stat
import sys
import threading
import uuid
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from .errors import ToolError


@contextlib.contextmanager
def explained(name: str) -> Iterator[None]:
    """Report the system's errors by the name that the model used."""
    try:
        yield
    except OSError as error:
        raise ToolError(f"{name}: {error.strerror or error}.") from None


def open_regular(path: str | Path) -> BinaryIO:
    """Open a file to read. A pipe or a device, which could block for ever, raises `OSError`."""
    mode = os.stat(path).st_mode
    if not stat.S_ISREG(mode):
        kind = "a directory; use list_directory" if stat.S_ISDIR(mode) else "a pipe, socket or device"
        raise OSError(f"Not a file, but {kind}")
    return open(path, "rb")


def check_writable(path: Path) -> None:
    """Renaming over a file needs no permission on the file, and root needs none at all."""
    nearest = next(p for p in (path, *path.parents) if p.exists())
    if nearest != path and not nearest.is_dir():
        raise OSError(f"{nearest.name} is a file, not a directory")
    for place in (path, path.parent) if nearest == path else (nearest,):
        if not (place.stat().st_mode & 0o222 and os.access(place, os.W_OK)):
            what = "The file" if place == path else "Its directory"
            raise OSError(f"{what} is read-only, so nothing was written. Use another path, or ask the user")


def write_atomically(
    path: Path, data: bytes | BinaryIO, stopped: threading.Event | None = None, mode: int = 0o666
) -> None:
    """Replace a file, keeping its mode and owner, or create it. Nothing lands once `stopped` is set."""
    check_writable(path)
    # Parents are made last, so that a failure or a stop leaves none behind.
    names = spare_names(next(p for p in path.parents if p.exists()))
    draft, exists = names[-1], path.exists()
    mode = 0o600 if exists else mode
    try:
        unnamed = _unnamed(draft.parent, mode)
        with unnamed or open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            shutil.copyfileobj(io.BytesIO(data) if isinstance(data, bytes) else data, file)
            file.flush()
            os.fsync(file.fileno())
            if unnamed:
                draft = _link(file.fileno(), names)
        if exists:
            _take_after(path, draft)
        if stopped and stopped.is_set():
            raise ToolError("Stopped: nothing was written.")
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.replace(path)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def spare_names(folder: Path) -> tuple[Path, Path]:
    """For a passing hard link to a file of `folder`: one out of the user's sight, and one in the folder.

    The first works only on the same mount, but a kill can't leave it among the user's files.
    """
    from jupyter_core.paths import jupyter_runtime_dir

    name, private = f".agent-{uuid.uuid4().hex[:12]}.tmp", Path(jupyter_runtime_dir())
    with contextlib.suppress(OSError):
        private.mkdir(0o700, parents=True, exist_ok=True)
    return private / name, folder / name


def _unnamed(folder: Path, mode: int) -> BinaryIO | None:
    """A file that vanishes with this process unless it is linked. Most of Linux's file systems have them."""
    with contextlib.suppress(OSError):
        if sys.platform == "linux" and os.path.isdir("/proc/self/fd"):
            return open(os.open(folder, os.O_TMPFILE | os.O_WRONLY, mode), "wb")
    return None


def _link(descriptor: int, names: tuple[Path, Path]) -> Path:
    # Python follows the link in /proc only if it is given a `src_dir_fd`, which an absolute path ignores.
    link = partial(os.link, f"/proc/self/fd/{descriptor}", src_dir_fd=descriptor)
    with contextlib.suppress(OSError):
        link(names[0])
        return names[0]
    link(names[1])
    return names[1]


def _take_after(path: Path, draft: Path) -> None:
    old = path.stat()
    for owner in ((-1, old.st_gid), (old.st_uid, -1)):
        with contextlib.suppress(OSError, AttributeError):  # Not ours to give, or Windows.
            os.chown(draft, *owner)
    if sys.platform == "linux":
        with contextlib.suppress(OSError):  # The folder gave the draft an ACL that the file may not have.
            os.removexattr(draft, "system.posix_acl_access")
    with contextlib.suppress(OSError):  # Some mounts have no modes.
        shutil.copystat(path, draft)
        os.utime(draft)
