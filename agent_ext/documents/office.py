"""What an Office file's container holds, found before anything is unpacked."""

import mmap
import zipfile
from pathlib import Path
from typing import Literal

from .document import ENCRYPTED, Unreadable

MAX_UNPACKED_BYTES = 1_000_000_000
_WORKBOOKS = {"xl/workbook.xml", "xl/workbook.bin"}


def kind(path: Path) -> Literal["word", "spreadsheet"]:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        if data[:2] != b"PK":
            return _compound(data)
    with zipfile.ZipFile(path) as archive:
        names = set(archive.namelist())
        if (size := sum(part.file_size for part in archive.infolist())) > MAX_UNPACKED_BYTES:
            raise Unreadable(
                f"is too large: it unpacks to {size:,} bytes, and {MAX_UNPACKED_BYTES:,} is the most. "
                "Use a part of it."
            )
        if any(part.flag_bits & 1 for part in archive.infolist()):
            raise Unreadable(ENCRYPTED)
        if any(name.startswith("word/document") for name in names):
            return "word"
        if names & _WORKBOOKS or ("mimetype" in names and b"spreadsheet" in archive.read("mimetype")):
            return "spreadsheet"
    raise Unreadable(
        "is a zip archive, but no Word document or workbook. Unpack it, or export slides and the like as PDF."
    )


def _compound(data: mmap.mmap) -> Literal["spreadsheet"]:
    """The container of Office 97, in which later versions also wrap what they encrypt."""

    def holds(stream: str) -> bool:
        return data.find(f"{stream}\0".encode("utf-16-le")) >= 0

    if holds("EncryptedPackage"):
        raise Unreadable(ENCRYPTED)
    if holds("WordDocument") or not (holds("Workbook") or holds("Book")):
        raise Unreadable("is in an old Office format, which can't be read. Save it as DOCX or PDF.")
    return "spreadsheet"
