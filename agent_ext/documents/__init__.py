"""Images and documents, as a model can take them.

`read` parses files from anywhere, so call it in a child process. Its libraries load on first use.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import ToolError
from . import images, office, pdf, sheets, word
from .document import Document, Unreadable

__all__ = ["Document", "explained", "is_document", "read", "workbook"]

_IMAGE = re.compile(
    rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff|GIF8[79]a.{0,200}\0|RIFF....WEBPVP8|II\*\0|MM\0\*|BM....\0{4}"
    rb"|....ftyp(avif|hei[cx]|mif1)",
    re.DOTALL,
)
_PDF = re.compile(rb"(\xef\xbb\xbf)?\s{0,100}%PDF-")
_OFFICE = re.compile(rb"PK\x03\x04|\xd0\xcf\x11\xe0")
_NEVER_TEXT = (".pdf", ".docx", ".xlsx", ".png", ".jpg", ".jpeg", ".gif", ".webp")


def is_document(head: bytes, name: str) -> bool:
    """Whether a file that begins so is for `read`, rather than plain text."""
    return any(kind.match(head) for kind in (_IMAGE, _PDF, _OFFICE)) or name.lower().endswith(_NEVER_TEXT)


def read(path: Path, name: str) -> Document:
    """By what the file holds, whatever it is called. Raises `ToolError` with the cause."""
    with explained(path, name):
        if _IMAGE.match(head := _head(path)):
            return images.read(path)
        if _PDF.match(head):
            return pdf.read(path)
        return word.read(path) if _office_kind(path) == "word" else sheets.read(path)


def workbook(path: Path) -> sheets.Workbook:
    if _office_kind(path) != "spreadsheet":
        raise Unreadable("is a Word document, not a workbook. Read it with read_file.")
    return sheets.Workbook(path)


@contextmanager
def explained(path: Path, name: str) -> Iterator[None]:
    """Whatever a parser raises, say what is wrong with the file."""
    try:
        yield
    except Unreadable as error:
        raise ToolError(f"{name} {error}") from None
    except (MemoryError, ImportError, ToolError):
        raise
    except Exception as error:
        cause = str(error).replace(str(path), name)[:200].rstrip(".") or type(error).__name__
        raise ToolError(f"{name} is damaged ({cause}). Save or download it again.") from None


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256)


def _office_kind(path: Path) -> str:
    if not _OFFICE.match(head := _head(path)):
        raise ValueError(f"it begins {head[:8]!r}, which doesn't fit its name" if head else "it is empty")
    return office.kind(path)
