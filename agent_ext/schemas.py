"""Python types as JSON Schema, and JSON as those types: for tools' arguments and for typed results."""

import copy
import functools
import operator
from collections.abc import Callable, Iterator
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import msgspec

from .messages import Json


class _Choice(msgspec.Struct):
    """One member of a union, under its name."""

    value: Any


def _told_apart(kind: Any) -> Any:
    """Records in a union may have the very same fields, so the model must say which one it means."""
    if get_origin(kind) in (Union, UnionType):
        try:
            msgspec.inspect.type_info(kind)
        except TypeError:
            return functools.reduce(operator.or_, map(_choice, get_args(kind)))
    return kind


@functools.lru_cache(maxsize=256)
def _choice(kind: Any) -> Any:
    if kind is NoneType:
        return None
    return msgspec.defstruct(f"As{kind.__name__}", [("value", kind)], bases=(_Choice,), tag=kind.__name__)


def schema_of(kind: Any) -> Json:
    """The shortest that says it all, as these bytes go out with every request. A dict is one already."""
    if isinstance(kind, dict):
        return kind
    definitions: Json = {}

    def foreign(kind: Any) -> Json:
        if hasattr(kind, "model_json_schema"):
            schema: Json = kind.model_json_schema()
            definitions.update(schema.pop("$defs", {}))
            return schema
        if isinstance(kind, type) and issubclass(kind, Path):
            return {"type": "string"}
        name = getattr(kind, "__name__", repr(kind))
        raise TypeError(f"A model can't write a {name}. Use a type that JSON can hold.")

    try:
        (root,), components = msgspec.json.schema_components([_told_apart(kind)], schema_hook=foreign)
    except TypeError as error:
        if "union" not in str(error).lower():
            raise
        raise TypeError(
            f"{error}. Such a union works only as a whole `output`. Put it in a field of a Pydantic model, "
            "or use one record with a `Literal` field."
        ) from None
    definitions |= components
    root.pop("discriminator", None)  # OpenAPI's, which services refuse.
    for definition in definitions.values():
        definition.pop("title", None)
    if reference := root.get("$ref"):
        root = definitions[name := reference.rpartition("/")[2]]
        if not any(node.get("$ref") == reference for node in nodes({"$defs": definitions})):
            del definitions[name]
    return root | ({"$defs": definitions} if definitions else {})


def nodes(schema: Json) -> Iterator[Json]:
    """A schema and every schema within it."""
    yield schema
    for keyword, value in schema.items():
        if keyword in ("properties", "$defs", "definitions", "patternProperties") and isinstance(value, dict):
            value = list(value.values())
        elif keyword in ("default", "const", "enum", "examples"):
            continue
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, dict):
                yield from nodes(child)


def fields(kind: Any) -> list[str]:
    """The names of a record's fields; none for any other type."""
    if kind is None:
        return []
    return list(getattr(kind, "model_fields", None) or schema_of(kind).get("properties", ()))


def convert(value: Any, kind: Any) -> Any:
    """Raises `ValueError` with the reason."""
    if isinstance(kind, dict):
        return value
    made = msgspec.convert(value, _told_apart(kind), dec_hook=_decode)
    return made.value if isinstance(made, _Choice) else made


def objection(value: Any, kind: Any) -> str:
    """What a type's own validators have against a value; empty if nothing."""
    try:
        convert(value, kind)
    except Exception as error:
        return str(error)[:2000] or type(error).__name__
    return ""


def _decode(kind: Any, value: Any) -> Any:
    if hasattr(kind, "model_validate_json"):
        return kind.model_validate_json(msgspec.json.encode(value))
    return kind(value)


class _NoFetching(dict[str, Any]):
    """In place of the validator's handlers, with which it would fetch any address that a schema names."""

    def __contains__(self, scheme: object) -> bool:
        return True

    def __getitem__(self, scheme: str) -> Any:
        raise ValueError("a `$ref` may only point within the schema")


def validator(schema: Json) -> Callable[[Any], object]:
    """Both making one and calling it raise `ValueError` with the reason."""
    import fastjsonschema

    try:
        # The validator knows tuples only as draft 7 writes them.
        for node in nodes(schema := copy.deepcopy(schema)):
            if "prefixItems" in node:
                node["additionalItems"], node["items"] = node.get("items", True), node.pop("prefixItems")
        validate: Callable[[Any], object] = fastjsonschema.compile(
            schema, _NoFetching(), use_default=False, use_formats=False
        )
    except Exception as error:
        raise ValueError(str(error)) from None
    return validate


def problem(error: ValueError) -> str:
    return str(error).replace("data.", "", 1).removeprefix("data ")
