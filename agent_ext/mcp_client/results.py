"""What a server answers, as text and images. A child process imports this, so it does without the SDK."""

import asyncio
import base64
import tempfile
import threading
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from .. import documents
from ..errors import ToolError
from ..messages import Image, ToolResult
from ..outputs import MAX_IMAGES
from ..secrets import Secrets
from ..tools.reading import parsed


async def result_of(answer: Any, secrets: Secrets, stopped: threading.Event) -> ToolResult:
    """Of a tool call, a resource or a prompt."""
    parts: list[str] = []
    images: list[Image] = []
    room = MAX_IMAGES
    for block in _blocks(answer):
        kind = getattr(block, "mime_type", None) or ""
        data = getattr(block, "data", getattr(block, "blob", None))
        if data is None:
            link = hasattr(block, "name") and f"[resource {block.uri}: {block.description or block.name}]"
            parts.append(link or getattr(block, "text", block))
        elif kind.startswith(("image/", "application/pdf")) and (room := room - 1) >= 0:
            document = await _document(data, stopped)
            images += [document.image] if document.image else []
            parts.append(f"[image {len(images)}]" if document.image else document.text)
        elif kind.startswith(("text/", "application/json")):
            parts.append(base64.b64decode(data).decode(errors="replace"))
        else:
            parts.append(f"[{kind[:100] or 'binary data'}, about {len(data) * 3 // 4:,} bytes, left out]")
    text = await asyncio.to_thread(_joined, parts, getattr(answer, "structured_content", None), secrets)
    return ToolResult(text, tuple(images), bool(getattr(answer, "is_error", False)))


def _blocks(answer: Any) -> list[Any]:
    said = [block for m in getattr(answer, "messages", ()) for block in (f"[{m.role}]", m.content)]
    blocks = [*said, *getattr(answer, "contents", ()), *getattr(answer, "content", ())]
    return [getattr(block, "resource", block) for block in blocks]


def _read(path: Path) -> documents.Document:
    from PIL import ImageFile

    # Like a browser, pass over a wrong checksum in an image's metadata.
    ImageFile.LOAD_TRUNCATED_IMAGES = True
    return documents.read(path, "It")


async def _document(data: str, stopped: threading.Event) -> documents.Document:
    """Read like an attachment, since one image that a provider refuses would fail every later request."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "content")
        try:
            await asyncio.to_thread(lambda: path.write_bytes(base64.b64decode(data)))
            return await parsed(partial(_read, path), "It", stopped)
        except (ToolError, ValueError):
            return documents.Document("text", "[an image or a PDF that can't be read, left out]")


def _joined(parts: list[str], structured: Any, secrets: Secrets) -> str:
    """Most servers give their structured result as text too, and the model needs it once."""

    def repeats(part: str) -> bool:
        try:
            value = msgspec.json.decode(part)
        except (ValueError, RecursionError):
            value = part
        return structured in (value, {"result": value}, {"result": part})

    if structured is not None and not any(map(repeats, parts)):
        parts = [*parts, msgspec.json.encode(structured).decode()]
    return secrets.redact("\n".join(parts)) or "The server returned nothing."
