"""Turns an attached file into what a model will get. This runs in a child process."""

import hashlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from .. import documents
from ..documents.document import Document, joined
from ..errors import ToolError
from ..outputs import told
from ..secrets import Secrets
from ..tools.encoding import SAMPLE_BYTES, Codec
from ..tools.redacted import blocks


class Prepared(Struct, frozen=True):
    name: str
    kind: str
    warning: str
    characters: int
    digest: str
    """Of the content. The model knows it by this, so that a recorded call finds it again."""
    media_type: str = ""
    """Set for an image, whose content is base64."""


def prepare(source: Path, name: str, content: Path, secrets: Secrets) -> Prepared:
    """Write the redacted text, or the image, to `content`."""
    with source.open("rb") as file:
        head = file.read(SAMPLE_BYTES)
        if not head:
            raise ToolError(f"{name} is empty.")
        if name.lower().endswith(".ipynb"):
            document = _notebook(source, name)
        elif documents.is_document(head, name):
            document = documents.read(source, name)
        elif codec := Codec.of(head):
            written = _write(content, map(secrets.redact, blocks(file, codec, secrets)))
            return Prepared(name, "text", codec.warning, *written)
        else:
            raise ToolError(
                f"{name} is not an image, a PDF, a Word document, a workbook, a notebook or text. "
                "Put it in the workspace, where code can open it."
            )
    image = document.image
    written = _write(content, [image.data if image else secrets.redact(document.text)])
    return Prepared(name, document.kind, document.warning, *written, image.media_type if image else "")


def _write(path: Path, parts: Iterable[str]) -> tuple[int, str]:
    with path.open("w", encoding="utf-8", errors="replace", newline="") as file:
        characters = sum(map(file.write, parts))
    with path.open("rb") as data:
        return characters, hashlib.file_digest(data, "sha256").hexdigest()[:12]


def _notebook(path: Path, name: str) -> Document:
    from ..notebooks.ipynb import Ipynb

    figures = 0

    def lines(notebook: Ipynb) -> Iterator[str]:
        nonlocal figures
        for number, cell in enumerate(map(notebook.modern, notebook.stored), 1):
            yield f"=== Cell {number}, {cell['cell_type']}\n{cell['source']}"
            if (shown := told(cell.get("outputs") or [])).text:
                figures += len(shown.images)
                yield f"--- output\n{shown.text}"

    with documents.explained(path, name):
        text = joined(lines(Ipynb(path.read_text("utf-8"))))
    return Document("notebook", text, warning=f"Its figures ({figures}) were left out." if figures else "")
