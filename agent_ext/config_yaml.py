"""A settings file's YAML, with what plain values forget: where a key stands, and how a value was written."""

from pathlib import Path
from typing import Any

import yaml

from .errors import ConfigError

MAX_VALUES = 100_000


class Key(str):
    """A key that remembers where it was written."""

    where = "Jupyter's configuration"


class Scalar(str):
    """What YAML takes for a number, a truth value or a date. A setting that is text gets it as written."""

    value: object


class _Loader(yaml.SafeLoader):
    def __init__(self, stream: Any) -> None:
        super().__init__(stream)
        self._count, self._sizes = 0, dict[yaml.Node, int]()

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        """Counts an alias as all that it stands for."""
        before, is_alias = self._count, self.check_event(yaml.AliasEvent)
        node = super().compose_node(parent, index)
        self._count += self._sizes.get(node, MAX_VALUES) if is_alias else 1
        self._sizes[node] = self._count - before
        if self._count > MAX_VALUES:
            raise ValueError(f"with every alias written out, it has over {MAX_VALUES:,} values")
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """YAML would keep the last of two keys, and so a whole list of rules could be lost unseen."""
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen:
                raise ConfigError(f"{_place(key)}: `{name}` is given twice. Join the two.")
            seen.add(name)
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        value = super().construct_object(node, deep)
        if not isinstance(node, yaml.ScalarNode) or isinstance(value, str | None):
            return value
        (scalar := Scalar(node.value)).value = value
        return scalar

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        self.flatten_mapping(node)
        mapping = {}
        for key_node, value_node in node.value:
            (key := Key(key_node.value)).where = _place(key_node)
            mapping[key] = self.construct_object(value_node, deep=True)
        return mapping


def _place(node: yaml.Node) -> str:
    return f"{node.start_mark.name}, line {node.start_mark.line + 1}"


def plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): plain(part) for key, part in value.items()}
    if isinstance(value, list):
        return [plain(part) for part in value]
    return value.value if isinstance(value, Scalar) else value


class Plain(dict[str, Any]):
    """Plain values, which keep their written form for whoever learns their types later."""

    def __init__(self, written: dict[str, Any]) -> None:
        super().__init__(plain(written))
        self.written = written


def as_written(values: dict[str, Any]) -> dict[str, Any]:
    return values.written if isinstance(values, Plain) else values


def read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            values = yaml.load(file, _Loader) or {}
    except FileNotFoundError:
        return {}
    except (OSError, RecursionError, ValueError, yaml.YAMLError) as error:
        # Only the position, and not the line itself, which may hold a key.
        raise ConfigError(f"{path} can't be read: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise ConfigError(f"{path} must hold `key: value` lines, such as `model: openai/gpt-6.2-sol`.")
    return values
