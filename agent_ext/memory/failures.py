"""What the user is told when a file of the store can't be used."""

import re
from pathlib import Path

from ..errors import StoreError

ELSEWHERE = "or set `data_dir` to another directory."
# DuckDB and SQLite give the system's errors only as text.
_WAYS_OUT = {
    "no space|quota|file too large|disk is full|not enough space": f"Free some space there, {ELSEWHERE}",
    "read-?only|permission denied": f"Make it writable, {ELSEWHERE}",
    "version number|newer version": f"It is from a newer version. Upgrade agent-ext, {ELSEWHERE}",
    "database is locked": "Another process is at it. Try again.",
}


class Busy(StoreError):
    """Another process kept the store for longer than we wait."""


def unusable(place: Path, error: Exception, otherwise: str = f"Mend that, {ELSEWHERE}") -> StoreError:
    cause = (error.strerror if isinstance(error, OSError) else None) or str(error).partition("\n")[0]
    way_out = next((way for sign, way in _WAYS_OUT.items() if re.search(sign, cause, re.I)), otherwise)
    return StoreError(f"The agent's memory in {place} can't be used: {cause[:400].rstrip('.!')}. {way_out}")
