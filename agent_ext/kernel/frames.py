"""The result of `/sql`, as a table of whichever library the kernel has."""

import sys
from datetime import date, datetime
from importlib.util import find_spec
from typing import Any

import msgspec

from ..api import Frame

_TYPES = {"TIMESTAMP": datetime, "DATE": date}


def library() -> str | None:
    """One that the user has imported, before one that is only installed."""
    return min(
        filter(find_spec, ("pandas", "polars")), key=lambda name: name not in sys.modules, default=None
    )


def data_frame(frame: Frame) -> Any:
    """With neither library, a list of dictionaries."""
    rows = msgspec.json.decode(frame.rows)
    columns = {
        name: msgspec.convert([row[at] for row in rows], list[_TYPES[base] | None])  # type: ignore[valid-type]
        if (base := kind.removesuffix(" WITH TIME ZONE")) in _TYPES
        else [row[at] for row in rows]
        for at, (name, kind) in enumerate(frame.columns)
    }
    if name := library():
        return __import__(name).DataFrame(columns, **({"strict": False} if name == "polars" else {}))
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
