"""The routes as an OpenAPI document."""

import inspect
import typing
from pathlib import Path
from typing import Any

import msgspec

from ... import __version__
from ...events import AnyEvent
from ...messages import Json
from ..routing import ROUTES, Problem, Route, Stream


def document() -> Json:
    blanks: list[tuple[Any, Json]] = []

    def schema(kind: Any) -> Json:
        """Filled in below, as one pass must name all the types."""
        blanks.append((kind, {}))
        return blanks[-1][1]

    def content(kind: Any) -> Json:
        if Stream in typing.get_args(kind):
            return content(typing.get_args(kind)[0]) | content(Stream)
        if kind is Stream:
            return {"text/event-stream": {"schema": schema(AnyEvent)}}
        if kind in (bytes, Path):
            return {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}
        return {"application/json": {"schema": schema(kind)}}

    def operation(route: Route) -> Json:
        returns, problem = route.hints["return"], {"description": "An error", "content": content(Problem)}
        done = {"204": {}} if returns is type(None) else {"200": {"content": content(returns)}}
        return {
            "operationId": route.function.__name__,
            "description": f"{inspect.getdoc(route.function)}\n\nNeeds `{route.permission}` on `agent`.",
            "parameters": [
                {
                    "name": p.name,
                    "in": "path" if p.name in route.pattern.groupindex else "query",
                    "required": p.default is p.empty,
                    "schema": schema(route.hints[p.name]),
                }
                for p in route.parameters
            ],
            "responses": {status: {"description": "Done"} | rest for status, rest in done.items()}
            | dict.fromkeys(("4XX", "502", "503"), problem),
        } | ({"requestBody": {"content": content(route.hints["body"])}} if "body" in route.hints else {})

    paths: Json = {}
    for route in ROUTES:
        paths.setdefault(f"/{route.path}", {})[route.method.lower()] = operation(route)
    schemas, components = msgspec.json.schema_components(
        [kind for kind, _ in blanks], ref_template="#/components/schemas/{name}"
    )
    for (_, blank), filled in zip(blanks, schemas, strict=True):
        blank.update(filled)
    token = {"type": "http", "scheme": "bearer", "description": "The Jupyter server's token."}
    return {
        "openapi": "3.1.0",
        "info": {"title": "agent-ext", "version": __version__},
        "servers": [{"url": "."}],
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": token}},
    }
