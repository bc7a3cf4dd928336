"""Writes src/chat/api.ts from the types of the server's routes, so that `tsc` checks each use of them.

The OpenAPI document won't do, as it doesn't say which defaults the server leaves out of its answers.
"""

import json
import typing
from pathlib import Path

from msgspec import inspect

from agent_ext.engine import routes  # noqa: F401  (registers them)
from agent_ext.engine.routing import ROUTES, Route, Stream
from agent_ext.events import AnyEvent, Event

PLAIN = {
    inspect.StrType: "string",
    inspect.IntType: "number",
    inspect.FloatType: "number",
    inspect.BoolType: "boolean",
    inspect.NoneType: "null",
    inspect.AnyType: "unknown",
    inspect.BytesType: "Blob",
}
structs: dict[str, inspect.StructType] = {}


def spell(kind: inspect.Type) -> str:
    match kind:
        case inspect.Metadata():
            return spell(kind.type)
        case inspect.UnionType():
            return " | ".join(map(spell, kind.types))
        case inspect.LiteralType():
            return " | ".join(map(json.dumps, kind.values))
        case inspect.CollectionType():
            return f"Array<{spell(kind.item_type)}>"
        case inspect.TupleType():
            return f"[{', '.join(map(spell, kind.item_types))}]"
        case inspect.DictType():
            return f"Record<string, {spell(kind.value_type)}>"
        case inspect.StructType():
            name = kind.cls.__name__ + "Event" * issubclass(kind.cls, Event)
            if name not in structs:
                structs[name] = kind
                declarations.append(declare(name, kind))
            assert structs[name].cls is kind.cls, f"Two of the routes' types are named {name}."
            return name
    return PLAIN[type(kind)]


def declare(name: str, struct: inspect.StructType) -> str:
    sparse = struct.cls.__struct_config__.omit_defaults or struct.forbid_unknown_fields
    fields = [f"{struct.tag_field}: {json.dumps(struct.tag)}"] if struct.tag else []
    for field in struct.fields:
        kind = "Details" if field.name == "details" else spell(field.type)
        fields.append(f"{field.encode_name}{'?' * (sparse and not field.required)}: {kind}")
    return f"export interface {name} {{ {'; '.join(fields)} }}"


def typescript(hint: object) -> str:
    if Stream in typing.get_args(hint):
        return "unknown"
    return {Stream: "RunEvent", Path: "Blob"}.get(hint) or spell(inspect.type_info(hint))


def describe(route: Route) -> str:
    given = [
        f"{p.name}{'?' * (p.default is not p.empty)}: {typescript(route.hints[p.name])}"
        for p in route.parameters
    ]
    if route.hints.get("body", bytes) is not bytes:
        given.append(f"body: {typescript(route.hints['body'])}")
    answer = typescript(route.hints["return"])
    return f"  '{route.method} {route.path}': {{ given: {{ {'; '.join(given)} }}; answer: {answer} }};"


declarations = ["// Written by server_types.py.", "import type { Details } from './details';"]
declarations.append(f"export type RunEvent = {typescript(AnyEvent)};")
declarations.extend(["export interface Routes {", *map(describe, ROUTES), "}"])
Path(__file__).with_name("src").joinpath("chat", "api.ts").write_text("\n".join(declarations) + "\n")
