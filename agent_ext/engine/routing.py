"""A table of typed functions, which the server exposes as REST and a local client calls directly."""

import inspect
import re
import typing
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeVar
from urllib.parse import unquote

import msgspec

from ..errors import BadRequest, NotFound
from ..messages import Json
from .core import Engine
from .runs import Run

MAX_JSON = 32_000_000
Permission = Literal["read", "write", "execute"]
Function = TypeVar("Function", bound=Callable[..., Awaitable[Any]])


@dataclass(frozen=True)
class Stream:
    """Answer with a run's events."""

    run: Run
    after: int = 0
    owned: bool = False
    """The reader runs the agent's code, so the run can't go on without it."""


class Problem(msgspec.Struct):
    message: str
    error: str = ""
    """The kind, such as `NotFound`. Jupyter's own refusals have none."""


@dataclass(frozen=True)
class BodyLimit:
    most: int = MAX_JSON
    name: str = "the limit for JSON"

    def refusal(self, size: int) -> BadRequest:
        return BadRequest(f"The body is too large: it has {size:,} bytes, and {self.name} is {self.most:,}.")


class WrongMethod(BadRequest):
    status = 405


@dataclass(frozen=True)
class Route:
    """The function takes the engine, then path and query parameters by name, and the JSON as `body`."""

    method: str
    path: str
    permission: Permission
    function: Callable[..., Awaitable[Any]]
    limit: Callable[[Engine], BodyLimit]

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        """A parameter called `name` may hold slashes."""
        return re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", self.path.replace("{name}", "(?P<name>.+)")))

    @cached_property
    def hints(self) -> dict[str, Any]:
        return typing.get_type_hints(self.function, include_extras=True)

    @cached_property
    def parameters(self) -> list[inspect.Parameter]:
        parameters = inspect.signature(self.function).parameters
        return [parameter for name, parameter in parameters.items() if name not in ("engine", "body")]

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
        except RecursionError:
            raise BadRequest("The body's JSON is nested too deeply.") from None
        except (msgspec.DecodeError, UnicodeError) as error:
            raise BadRequest(f"Bad `{name}`: {error}") from None
        return arguments


ROUTES: list[Route] = []


def route(
    method: str,
    path: str,
    permission: Permission = "execute",
    limit: Callable[[Engine], BodyLimit] = lambda engine: BodyLimit(),
) -> Callable[[Function], Function]:
    """Sessions, memory and files are private: `read`, which a collaborator may have, opens none of them."""

    def register(function: Function) -> Function:
        ROUTES.append(Route(method, path, permission, function, limit))
        return function

    return register


def find(method: str, path: str) -> Route:
    for route in ROUTES:
        if route.method == method and route.pattern.fullmatch(path):
            return route
    if methods := [route.method for route in ROUTES if route.pattern.fullmatch(path)]:
        raise WrongMethod(f"{path} takes {', '.join(methods)}, not {method}.")
    raise NotFound(f"There is no route {path}; openapi.json lists them.")
