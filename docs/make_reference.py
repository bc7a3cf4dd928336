"""Writes reference.md from the code: `python docs/make_reference.py`. A test checks that it is current."""

import ast
import inspect
import typing
from importlib import import_module
from itertools import pairwise
from pathlib import Path

import msgspec
from msgspec import inspect as types
from traitlets import HasTraits

from agent_ext.config import Settings
from agent_ext.engine.commands import COMMANDS
from agent_ext.engine.routing import ROUTES, Stream
from agent_ext.events import AnyEvent, Event
from agent_ext.harness.policy import SCOPES
from agent_ext.plugins import shipped

import_module("agent_ext.engine.routes")  # It registers the routes and commands.

HEAD = """\
# Reference

[Settings](#settings) · [Slash commands](#slash-commands) · [Tools](#tools) · [Routes](#routes) ·
[Request bodies](#request-bodies) · [Answers](#answers) · [Events](#events)

Written from the code by `python docs/make_reference.py`. A name in brackets is optional."""
TRAITS = {"Unicode": "text", "Int": "integer", "Float": "number", "Bool": "boolean", "Dict": "mapping"}
PLAIN = {"Str": "text", "Int": "integer", "Float": "number", "Bool": "boolean", "None": "null"}


def table(head, rows):
    lines = [head, ["---"] * len(head), *rows]
    cells = ([" ".join(cell.split()).replace("|", "&#124;") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def code(value):
    return f"`{msgspec.json.encode(value).decode().strip(chr(34))}`"


def section_of(trait):
    kind = getattr(getattr(trait, "_trait", None) or trait, "klass", None)
    return kind if isinstance(kind, type) and issubclass(kind, HasTraits) else None


def setting(key, trait):
    kind, default = type(trait).__name__, trait.default_value
    takes = ", ".join(map(code, trait.values)) if kind == "Enum" else TRAITS.get(kind, "list")
    shown = code(default) if isinstance(default, int | float | str) and default != "" else ""
    required = "required" if trait.metadata.get("required") else ""
    yield f"`{key}`", "section" if kind == "Instance" else takes, required or shown, trait.help
    if section := section_of(trait):
        yield from settings(section, f"{key}{'[]' * (kind == 'List')}.")


def settings(section, prefix="", plain=False):
    """In the order of the source."""
    for name in dict.fromkeys(name for base in reversed(section.__mro__) for name in vars(base)):
        if (trait := section.class_traits().get(name)) and not (plain and section_of(trait)):
            yield from setting(prefix + name, trait)


def settings_part():
    head = ["Key", "Takes", "Default", "Meaning"]
    yield "## Settings\n\nThe keys of [`agent.yaml`](settings.md)."
    yield table(head, settings(Settings, plain=True))
    for name, trait in vars(Settings).items():
        if name in Settings.class_traits() and section_of(trait):
            yield f"### `{name}`\n\n{trait.help}"
            yield table(head, [*setting(name, trait)][1:])


def tools():
    for name, tool in shipped().tools.items():
        fields, required = tool.spec.parameters["properties"], tool.spec.parameters.get("required", ())
        arguments = ", ".join(field if field in required else f"[{field}]" for field in fields)
        notes = [
            f"<br>`{key}`: {field['description']}" for key, field in fields.items() if "description" in field
        ]
        scopes = [key for key, scope in SCOPES.items() if scope.offers(tool) and scope.starts_with(tool)]
        told = tool.spec.description + "".join(notes)
        yield f"`{name}({arguments})`", tool.effect or "", ", ".join(scopes), told


def notes_of(struct):
    """The string under each field."""
    bases = [base for base in reversed(struct.__mro__) if base.__module__.startswith("agent_ext")]
    return {
        field.target.id: note.value.value
        for base in bases
        for field, note in pairwise(ast.parse(inspect.getsource(base)).body[0].body)
        if isinstance(field, ast.AnnAssign) and isinstance(note, ast.Expr)
    }


class Types(dict):
    """Spells types, and collects the structs among them."""

    def spell(self, kind):
        match kind:
            case types.Metadata():
                return self.spell(kind.type)
            case types.UnionType() if len(kind.types) > 10:
                return "an event"
            case types.UnionType():
                return " or ".join(map(self.spell, kind.types))
            case types.LiteralType():
                return " or ".join(map(code, kind.values))
            case types.CollectionType():
                most = f" (up to {kind.max_length:,})" if kind.max_length else ""
                return f"list of {self.spell(kind.item_type)}{most}"
            case types.TupleType():
                return f"[{', '.join(map(self.spell, kind.item_types))}]"
            case types.DictType(value_type=types.AnyType()):
                return "object"
            case types.DictType():
                return f"mapping to {self.spell(kind.value_type)}"
            case types.StructType():
                self[kind.cls] = kind
                return f"*{kind.cls.__name__}*"
        return PLAIN.get(type(kind).__name__.removesuffix("Type"), "any JSON")

    def of(self, hint):
        if Stream in typing.get_args(hint):
            return " or ".join(map(self.of, typing.get_args(hint)))
        special = {Stream: "events", bytes: "bytes", Path: "bytes", type(None): ""}
        return special[hint] if hint in special else self.spell(types.type_info(hint))

    def rows(self, given):
        done = {}
        while waiting := [kind for struct, kind in self.items() if struct not in done]:
            done |= {kind.cls: self.row(kind, given) for kind in waiting}
        return done.values()

    def row(self, kind, given):
        notes, lines = notes_of(kind.cls), [kind.cls.__doc__ or ""]
        optional = given or kind.cls.__struct_config__.omit_defaults
        for field in kind.fields:
            if not (kind.tag and field.name in Event.__struct_fields__):
                name = f"[{field.encode_name}]" if optional and not field.required else field.encode_name
                note = notes.get(field.name)
                lines.append(f"`{name}`: {self.spell(field.type)}" + (f". {note}" if note else ""))
        return f"`{kind.tag}`" if kind.tag else f"*{kind.cls.__name__}*", "<br>".join(filter(None, lines))


def rest_part():
    bodies, answers, rows = Types(), Types(), []
    for route in sorted(ROUTES, key=lambda route: (route.path, route.method)):
        query = [p for p in route.parameters if p.name not in route.pattern.groupindex]
        takes = [f"`{p.name}`" if p.default is p.empty else f"`[{p.name}]`" for p in query]
        takes += [bodies.of(route.hints["body"])] if "body" in route.hints else []
        gives, purpose = answers.of(route.hints["return"]), inspect.getdoc(route.function)
        rows.append((f"`{route.method} {route.path}`", route.permission, ", ".join(takes), gives, purpose))
    events = [answers.row(types.type_info(event), False) for event in typing.get_args(AnyEvent)]
    yield "## Routes\n\nUnder `{base_url}agent/api/v1/`. [REST](rest.md) shows how they fit together."
    yield table(["Route", "Needs", "Query and body", "Answer", "Purpose"], rows)
    yield "## Request bodies"
    yield table(["Type", "Fields"], sorted(bodies.rows(given=True)))
    yield "## Answers"
    yield table(["Type", "Fields"], sorted(answers.rows(given=False)))
    yield "## Events\n\nEach also has `type`, `run_id` and `seq`."
    yield table(["Type", "Fields"], events)


def reference():
    commands = [(f"`/{name}`", command.__doc__) for name, command in sorted(COMMANDS.items())]
    parts = [
        HEAD,
        *settings_part(),
        "## Slash commands",
        table(["Command", "What it does"], commands),
        "## Tools\n\nThe effect is the usual one: a call's own follows from its arguments.",
        table(["Tool", "Effect", "Offered unpicked in", "As the model is told"], tools()),
        *rest_part(),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), "utf-8")
