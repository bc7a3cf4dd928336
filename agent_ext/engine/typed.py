"""An answer that must fit a JSON Schema."""

import copy
import functools
import re
from typing import Any

import msgspec

from .. import schemas
from ..errors import BadRequest
from ..events import Request
from ..messages import Json
from .job import Job

MAX_SCHEMA = 100_000


class Shape:
    def __init__(self, schema: Json) -> None:
        self._validate = schemas.validator(schema)
        # Services take only an object, and their strict modes only one that is closed.
        self._wrapped = schema.get("type") != "object"
        asked = copy.deepcopy(schema)
        if self._wrapped:
            shared: Json = {key: asked.pop(key) for key in ("$defs", "definitions") if key in asked}
            asked = {"type": "object", "properties": {"value": asked}, "required": ["value"], **shared}
        for node in schemas.nodes(asked):
            if "properties" in node:
                node.setdefault("additionalProperties", False)
            elif "enum" in node and all(isinstance(choice, str) for choice in node["enum"]):
                node.setdefault("type", "string")
        self.asked, self._words = asked, schema.get("enum", ())
        self.instruction = (
            "Your final answer must be JSON that fits this schema, and nothing else:\n"
            + msgspec.json.encode(asked).decode()
        )

    def read(self, text: str) -> Any:
        """Raises `ValueError` with what the model should mend."""
        if text.strip() in self._words:
            return text.strip()
        fenced = re.fullmatch(r"[^`]*```\w*\n(.*)\n```[^`]*", text, re.DOTALL)
        try:
            value = msgspec.json.decode(fenced[1] if fenced else text)
        except (msgspec.DecodeError, RecursionError) as error:
            raise ValueError(f"it is not JSON ({error})") from None
        if self._wrapped and isinstance(value, dict) and list(value) == ["value"]:
            value = value["value"]
        try:
            self._validate(value)
        except ValueError as error:
            raise ValueError(schemas.problem(error)) from None
        return value


class TypedAnswer:
    """Checks a run's final answers, and keeps the value of the latest."""

    def __init__(self, job: Job, schema: Json) -> None:
        self._job, self.shape = job, shape_of(schema)
        self.value: Any = None

    async def check(self, text: str) -> str:
        try:
            self.value = self.shape.read(text)
        except ValueError as error:
            return str(error)[:2000]
        if self._job.parts.output is not None:
            return schemas.objection(self.value, self._job.parts.output)
        if self._job.prompt.caller:
            request = Request("check", text=msgspec.json.encode(self.value).decode())
            return (await self._job.run.ask(request)).text
        return ""


def shape_of(schema: Json) -> Shape:
    return _shape(msgspec.json.encode(schema))


@functools.lru_cache(maxsize=32)
def _shape(encoded: bytes) -> Shape:
    try:
        if len(encoded) > MAX_SCHEMA:
            raise ValueError(f"it is larger than {MAX_SCHEMA // 1000} kB")
        return Shape(msgspec.json.decode(encoded))
    except (ValueError, TypeError, RecursionError) as error:
        raise BadRequest(f"The output's JSON Schema can't be used: {error}.") from None
