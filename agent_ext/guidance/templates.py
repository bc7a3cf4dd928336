"""Prompt templates: Markdown with `{{variables}}`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from msgspec import Struct

from ..api import MAX_MESSAGE
from ..errors import BadRequest
from ..workspace import Workspace
from .files import Source, one_line, parse, sources

_PLACE = re.compile(r"\{\{ *([A-Za-z_]\w*) *\}\}")
_PAIR = re.compile(r'(\w+)=(?:"([^"]*)"|(\S*))(?:\s+|$)')


class _Header(Struct):
    description: str = ""
    variables: dict[str, str] = {}
    defaults: dict[str, str] = {}


@dataclass(frozen=True)
class Variable:
    name: str
    description: str
    default: str | None

    @property
    def required(self) -> bool:
        return self.default is None


@dataclass(frozen=True)
class Template:
    name: str
    description: str
    variables: tuple[Variable, ...] = ()
    body: str = ""
    problem: str = ""
    """What is wrong with its file. Rendering then raises this."""

    @property
    def usage(self) -> str:
        return self.name + "".join(f" {v.name}=…" if v.required else f" [{v.name}=…]" for v in self.variables)

    def render(self, values: Mapping[str, str]) -> str:
        """Values go in as they are, in one pass. Raises `BadRequest` for a missing or unknown one."""
        if self.problem:
            raise BadRequest(self.problem)
        filled = {v.name: values.get(v.name) or v.default for v in self.variables}
        wrong = [f"has no variable `{name}`" for name in values if name not in filled]
        wrong += [f"needs `{name}`" for name, value in filled.items() if value is None]
        if wrong:
            raise BadRequest(f"The template {wrong[0]}. Use it as: {self.usage}")
        if sum(len(filled[name] or "") for name in _PLACE.findall(self.body)) > MAX_MESSAGE:
            raise BadRequest(f"Filled in, the template exceeds {MAX_MESSAGE:,} characters. Give it less.")
        return _PLACE.sub(lambda place: filled[place[1]] or "", self.body).strip()

    def render_line(self, line: str) -> str:
        """For a slash command: leading `name=value` pairs, then free text for the first variable left."""
        left, values, at = [v.name for v in self.variables], {}, 0
        while (pair := _PAIR.match(line, at)) and pair[1] in left:
            left.remove(pair[1])
            values[pair[1]], at = pair[2] or pair[3] or "", pair.end()
        if left:
            return self.render(values | {left[0]: line[at:]})
        return f"{self.render(values)}\n\n{line[at:]}".strip()


def _template(source: Source) -> Template:
    try:
        header, body = parse(source.text, _Header)
    except ValueError as error:
        return Template(source.name, "Its file has a fault", problem=f"{source.path} can't be used: {error}.")
    used = dict.fromkeys(_PLACE.findall(body))
    names = dict.fromkeys([*(name for name in header.variables if name in used), *used])
    variables = (Variable(n, one_line(header.variables.get(n, "")), header.defaults.get(n)) for n in names)
    return Template(source.name, one_line(header.description or body.partition("\n")[0]), (*variables,), body)


def load(workspace: Workspace | None = None) -> dict[str, Template]:
    """By name. The user's replace the shipped ones, and the workspace's replace both."""
    return {source.name: _template(source) for source in sources("prompts", workspace)}
