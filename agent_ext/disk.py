"""Files as text, in the encoding that they came in, and writes that are whole or absent."""

import codecs
import contextlib
import io
import os
import shutil
import stat
import sys
import threading
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from .errors import ToolError

SAMPLE_BYTES = 1 << 20
_GUESS_BYTES = 1 << 15
# The likelier first, which settles ties. Left to try all it knows, the library reads "café" as Urdu.
_ENCODINGS = (
    *("utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252", "gb18030", "cp932", "cp949", "big5"),
    *("cp1251", "cp1250", "euc_jp", "cp1253", "cp1254", "cp1255", "cp1256", "cp1257", "cp874", "koi8_r"),
    *("iso8859_2", "latin_1", "mac_roman", "cp850", "cp866"),
)


@dataclass(frozen=True)
class Codec:
    encoding: str = "utf_8"
    bom: bytes = b""

    @staticmethod
    def of(data: bytes) -> "Codec | None":
        """The codec of a file that begins with `data`, or None for a binary one."""
        data = data[:SAMPLE_BYTES]
        start = 0
        # Valid UTF-8 is not put to the guess, which takes some of it for Latin-1, UTF-7 or ISO 2022.
        try:
            if data.count(0) * 50 <= len(data):  # A stray NUL, but not UTF-16 or binary.
                codecs.utf_8_decode(data, "strict", len(data) < SAMPLE_BYTES)
                return Codec(bom=codecs.BOM_UTF8 if data.startswith(codecs.BOM_UTF8) else b"")
        except UnicodeDecodeError as error:
            start = 0 if b"\0" in data else data.rfind(b"\n", 0, error.start) + 1
        for encoding in ("utf_8", "utf_32_le", "utf_32_be", "utf_16_le", "utf_16_be"):
            if data.startswith(bom := "\ufeff".encode(encoding)):
                return Codec(encoding, bom)
        return _guess(data[start:])

    def decode(self, data: bytes) -> str:
        """Bytes that mean nothing become lone surrogates, which `encode` turns back."""
        return data[len(self.bom) :].decode(self.encoding, self._errors)

    def encode(self, text: str) -> bytes:
        return self.bom + text.encode(self.encoding, self._errors)

    @property
    def warning(self) -> str:
        guessed = not self.encoding.startswith("utf")
        return f"Not UTF-8: read as {self.encoding}, which is a guess." if guessed else ""

    @property
    def _errors(self) -> str:
        return "surrogatepass" if self.encoding.startswith(("utf_16", "utf_32")) else "surrogateescape"


def _guess(data: bytes) -> Codec | None:
    import charset_normalizer

    sample = data[:_GUESS_BYTES]
    wide = b"\0" in data
    if len(data) > _GUESS_BYTES and not wide:
        sample = sample[: sample.rfind(b"\n") + 1] or sample  # Not through a character.
    names = [name for name in _ENCODINGS if name.startswith("utf") == wide]
    matches = charset_normalizer.from_bytes(sample, cp_isolation=names, preemptive_behaviour=False)
    best = matches.best()
    if best is None or "\0" in str(best):
        return None
    tied = {name for match in matches if not best < match for name in match.could_be_from_charset}
    return Codec(min(tied, key=names.index))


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
    with contextlib.suppress(OSError):  # Some mounts have no modes.
        shutil.copystat(path, draft)
        os.utime(draft)
