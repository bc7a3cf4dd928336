"""Work packs: a specialist's prompt, with its model, tools and scope."""

from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from msgspec import Struct

from ..config import SCOPES
from ..errors import BadRequest
from ..workspace import Workspace
from .files import Source, one_line, parse, sources


class _Header(Struct, forbid_unknown_fields=True):
    """A misspelt `scope` must not pass for a limit."""

    name: str = ""
    description: str = ""
    model: str = ""
    scope: str = ""
    tools: list[str] | str | None = None


@dataclass(frozen=True)
class Pack:
    name: str = ""
    description: str = ""
    prompt: str = ""
    model: str = ""
    scope: str = ""
    tools: tuple[str, ...] | None = None
    local: bool = False
    problem: str = ""

    def narrow(self, scope: str) -> str:
        return min(scope, self.scope or scope, key=SCOPES.index)

    def among(self, tools: Sequence[str]) -> list[str]:
        return [name for name in tools if self.tools is None or any(fnmatchcase(name, t) for t in self.tools)]


def _pack(source: Source) -> Pack:
    try:
        header, body = parse(source.text, _Header)
        if header.scope not in ("", *SCOPES):
            raise ValueError(f"its scope must be one of {', '.join(SCOPES)}")
    except ValueError as error:
        return Pack(source.name, "Its file has a fault", problem=f"{source.path} can't be used: {error}.")
    tools = header.tools.replace(",", " ").split() if isinstance(header.tools, str) else header.tools
    limits = one_line(header.model), header.scope, None if tools is None else tuple(tools)
    return Pack(source.name, one_line(header.description), body, *limits, source.local)


def load(workspace: Workspace | None) -> dict[str, Pack]:
    """A workspace's pack replaces no other: the user may count on the limits behind a name."""
    found: dict[str, Pack] = {}
    for source in sources("packs", workspace):
        if not (source.local and source.name in found):
            found[source.name] = _pack(source)
    return found


def find(name: str, workspace: Workspace | None) -> Pack:
    packs = load(workspace)
    if name not in packs:
        raise BadRequest(f"There is no pack `{name}`; the packs are {', '.join(packs)}.")
    if packs[name].problem:
        raise BadRequest(packs[name].problem)
    return packs[name]
