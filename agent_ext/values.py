"""Python values as text and images for a model."""

import base64
import io
import math
from collections.abc import AsyncIterator, Iterator
from typing import Any

import msgspec

from .errors import ToolError
from .introspect import table
from .messages import Image, ToolResult

MAX_VALUES = 20_000


def as_result(value: Any) -> ToolResult:
    """Turn what a function returned into text and images for the model."""
    if isinstance(value, ToolResult):
        return value
    if isinstance(value, str):
        return ToolResult(value)
    if isinstance(value, Iterator | AsyncIterator):
        raise ToolError(f"A {type(value).__name__} can't be given to a model, as it may not end. Use a list.")
    if image := _image(value):
        return ToolResult("", (image,))
    if hasattr(value, "columns") and hasattr(value, "shape"):
        return ToolResult(table(value))
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        value = value._asdict()
    try:
        return ToolResult(msgspec.json.encode(value, enc_hook=_encode).decode())
    except (TypeError, ValueError):
        return ToolResult(repr(value))


def _image(value: Any) -> Image | None:
    if isinstance(value, Image):
        return value
    if hasattr(value, "savefig"):
        value.savefig(buffer := io.BytesIO(), format="png")
        return Image("image/png", base64.b64encode(buffer.getvalue()).decode())
    for kind in ("png", "jpeg"):
        if data := getattr(value, f"_repr_{kind}_", lambda: None)():
            data = data[0] if isinstance(data, tuple) else data
            return Image(f"image/{kind}", data if isinstance(data, str) else base64.b64encode(data).decode())
    return None


def _encode(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if isinstance(shape := getattr(value, "shape", None), tuple) and math.prod(shape) > MAX_VALUES:
        return f"Of shape {shape}, so shown only in part:\n{value!r}"
    if hasattr(value, "iloc") and value.ndim == 1:
        # The labels of a pandas Series are half of what it says.
        pairs = [(str(label), item) for label, item in value.items()]
        return dict(pairs) if value.index.is_unique else pairs
    for method in ("tolist", "to_list"):
        if hasattr(value, method):
            return getattr(value, method)()
    return str(value)
