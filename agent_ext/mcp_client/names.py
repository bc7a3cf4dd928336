"""Names that every provider takes. Each follows from its own tool alone, so rules and grants keep fitting."""

import re
from collections.abc import Container

from ..messages import digest

PREFIX = "mcp__"
MAX_NAME = 64
MAX_SERVER = 28


def _marked(name: str, original: str, room: int) -> str:
    plain = re.sub(r"[^A-Za-z0-9]+", "_", name[:200]).strip("_")
    return f"{plain[: room - 9].rstrip('_')}_{digest(original.encode(errors='replace'))[:8]}".lstrip("_")


def prefix(server: str) -> str:
    """None begins with another's, so a rule for `mcp__a__*` can't reach a server named `a__b`."""
    plain = len(server) <= MAX_SERVER and re.fullmatch(r"[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*", server)
    return f"{PREFIX}{server if plain else _marked(server, server, MAX_SERVER)}__"


def full_name(server: str, kind: str, name: str, taken: Container[str] = ()) -> str:
    start = prefix(server) + kind
    room = MAX_NAME - len(start)
    plain = len(name) <= room and re.fullmatch(r"[A-Za-z0-9_-]+", name) and start + name not in taken
    return start + (name if plain else _marked(name, kind + name, room))
