"""A table of typed functions, which the server exposes as REST and a local client calls directly."""

import inspect
import re
import typing
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, TypeVar
from urllib.parse import unquote

import msgspec

from .. import __version__
from ..errors import BadRequest, NotFound
from ..events import AnyEvent
from ..messages import Json
from .runs import Run

Permission = Literal["read", "write", "execute"]
Function = TypeVar("Function", bound=Callable[..., Awaitable[Any]])


@dataclass(frozen=True)
class Stream:
    """Answer with a run's events."""

    run: Run
    after: int = 0
    owned: bool = False
    """The reader runs the agent's code, so the run can't go on without it."""


@dataclass(frozen=True)
class Route:
    """The function takes the engine, then path and query parameters by name, and the JSON as `body`."""

    method: str
    path: str
    permission: Permission
    function: Callable[..., Awaitable[Any]]

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """A parameter called `name` may hold slashes."""
        return re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", self.path.replace("{name}", "(?P<name>.+)")))

    @cached_property
    def hints(self) -> dict[str, Any]:
        return typing.get_type_hints(self.function, include_extras=True)

    @cached_property
    def parameters(self) -> list[inspect.Parameter]:
        return [
            p
            for p in inspect.signature(self.function).parameters.values()
            if p.name not in ("engine", "body")
        ]

    def arguments(self, path: str, query: Mapping[str, str], body: bytes) -> Json:
        match = self.pattern.fullmatch(path)
        given = {**query, **{k: unquote(v) for k, v in (match.groupdict() if match else {}).items()}}
        arguments: Json = {}
        name = "body"
        try:
            if self.hints.get("body") is bytes:
                arguments["body"] = body
            elif "body" in self.hints:
                arguments["body"] = msgspec.json.decode(body or b"{}", type=self.hints["body"])
            for parameter in self.parameters:
                if (name := parameter.name) in given:
                    arguments[name] = msgspec.convert(given[name], self.hints[name], strict=False)
                elif parameter.default is parameter.empty:
                    raise BadRequest(f"The query needs `{name}`.")
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise BadRequest(f"Bad `{name}`: {error}") from None
        return arguments


ROUTES: list[Route] = []


def route(method: str, path: str, permission: Permission = "execute") -> Callable[[Function], Function]:
    """Sessions, memory and files are private: `read`, which a collaborator may have, opens none of them."""

    def register(function: Function) -> Function:
        ROUTES.append(Route(method, path, permission, function))
        return function

    return register


def find(method: str, path: str) -> Route:
    matches = [route for route in ROUTES if route.pattern.fullmatch(path)]
    for route in matches:
        if route.method == method:
            return route
    if not matches:
        raise NotFound(f"There is no route {path}; openapi.json lists them.")
    error = BadRequest(f"{path} takes {', '.join(route.method for route in matches)}, not {method}.")
    error.status = 405
    raise error


class Problem(msgspec.Struct):
    message: str


def openapi() -> Json:
    types: list[Any] = []

    def schema(kind: Any) -> Json:
        """Filled in below, as one pass must name all the types."""
        blank: Json = {}
        types.append((kind, blank))
        return blank

    def content(kind: Any) -> Json:
        media: Json = {}
        for one in typing.get_args(kind) if Stream in typing.get_args(kind) else [kind]:
            if one is Stream:
                media["text/event-stream"] = {"schema": schema(AnyEvent)}
            elif one in (bytes, Path):
                media["application/octet-stream"] = {}
            else:
                media["application/json"] = {"schema": schema(one)}
        return media

    paths: Json = {}
    for route in ROUTES:
        returns = route.hints["return"]
        success = {"204": {"description": "Done"}}
        operation = {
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
            "responses": {"default": {"description": "An error", "content": content(Problem)}}
            | (
                success
                if returns is type(None)
                else {"200": {"description": "Done", "content": content(returns)}}
            ),
        }
        if "body" in route.hints:
            operation["requestBody"] = {"content": content(route.hints["body"])}
        paths.setdefault(f"/{route.path}", {})[route.method.lower()] = operation
    schemas, components = msgspec.json.schema_components(
        [kind for kind, _ in types], ref_template="#/components/schemas/{name}"
    )
    for (_, blank), filled in zip(types, schemas, strict=True):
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
