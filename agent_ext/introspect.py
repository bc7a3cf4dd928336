"""Describes the objects in a Python kernel, without running their code.

A kernel that lacks this package is sent this file's source. So it stands alone, on the standard library
of Python 3.8, and knows other libraries' types only by name.
"""

from __future__ import annotations

import difflib
import functools
import inspect
import itertools
import json
import linecache
import os
import reprlib
import sys
import traceback
from typing import Any

BUDGET = 6000
DATA = "\n--- output ---\n"
"""In a message's context, what comes before this is code, and all that privacy mode passes on."""
MAX_VARIABLES = 5000
COLUMNS = 40
SAMPLE_ROWS = 100_000
_SIZED = (str, bytes, list, tuple, set, frozenset, dict, range)
_SAFE_REPR = ("builtins", "datetime", "decimal", "fractions", "pathlib", "uuid")
_KINDS = {
    "pandas": ("DataFrame", "Series", "Index"),
    "polars": ("DataFrame", "Series"),
    "pyarrow": ("Table", "RecordBatch", "Array", "ChunkedArray"),
    "numpy": ("ndarray", "generic"),
}
_LAZY = ("LazyFrame", "DuckDBPyRelation", "Dataset", "generator", "map", "filter", "zip")
_LAZY_LIBRARIES = ("dask", "dask_expr", "pyspark", "ibis")


def _library(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]


@functools.lru_cache(maxsize=512)
def _family(kind: type) -> tuple[str, str]:
    """A type's name; and `pandas.DataFrame` or the like if it is eager and safe to ask, or else `lazy`."""
    name = (
        kind.__name__ if _library(kind) in ("builtins", "__main__") else f"{_library(kind)}.{kind.__name__}"
    )
    for base in kind.__mro__:
        if base.__name__ in _KINDS.get(_library(base), ()):
            return name, f"{_library(base)}.{base.__name__}"
    return name, "lazy" if kind.__name__ in _LAZY or _library(kind) in _LAZY_LIBRARIES else ""


def _kind(value: Any) -> str:
    own: type = type(value)
    return _family(own)[1]


def _columns(value: Any, kind: str, count: int) -> list[tuple[Any, Any]]:
    if kind == "pandas.DataFrame":
        pairs = value.dtypes.items() if value.shape[1] <= count else value.iloc[:0, :count].dtypes.items()
    elif kind == "polars.DataFrame":
        pairs = (value if value.width <= count else value[:, :count]).schema.items()
    else:
        pairs = ((field.name, field.type) for field in value.schema)
    return list(itertools.islice(pairs, count))


def _is_table(kind: str) -> bool:
    return kind.endswith(("DataFrame", "Table", "RecordBatch"))


def outline(value: Any, columns: int = COLUMNS) -> str:
    """Type, shape and columns. Never a value."""
    own: type = type(value)
    name, kind = _family(own)
    if own in _SIZED:
        return f"{name}, length {len(value):,}"
    if kind in ("", "numpy.generic"):
        return f"module {value.__name__}" if own is type(sys) else name
    if kind == "lazy":
        return f"{name}, lazy"
    if _is_table(kind):
        rows, width = value.shape
        shown = ", ".join(f"{str(column)[:60]}: {dtype}" for column, dtype in _columns(value, kind, columns))
        more = f", and {width - columns:,} more" if width > columns else ""
        return f"{name}, {rows:,} rows x {width:,} columns ({shown}{more})"
    if kind.startswith("pyarrow"):
        return f"{name}, {len(value):,} x {value.type}"
    return f"{name}, shape {value.shape}, {value.dtype}"


def _namespace() -> dict[str, Any]:
    shell = sys.modules["IPython"].get_ipython()
    hidden = shell.user_ns_hidden
    return {k: v for k, v in list(shell.user_ns.items()) if k not in hidden or hidden[k] is not v}


def variables() -> dict[str, str]:
    found = {}
    for name, value in list(_namespace().items())[-MAX_VARIABLES:]:
        if isinstance(name, str) and name.isidentifier() and name[0] != "_":
            try:
                found[name] = outline(value)
            except Exception:
                found[name] = type(value).__name__
    return found


def _is_environment(value: Any) -> bool:
    if type(value) is type(os.environ):
        return True
    sample = list(os.environ.items())[:20]
    return type(value) is dict and 2 * sum(
        type(value.get(k)) is str and value[k] == v for k, v in sample
    ) > len(sample)


class _Repr(reprlib.Repr):
    """A foreign `__repr__` may run a query, so only known ones are called."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxstring, self.maxother = 3, 400, 200
        self.maxlist = self.maxtuple = self.maxset = self.maxdict = 20

    def repr1(self, x: Any, level: int) -> str:
        if _is_environment(x):
            return "<the environment, withheld>"
        for container in (dict, list, tuple, set, frozenset):
            if issubclass(type(x), container):
                start = itertools.islice(dict.items(x) if container is dict else container.__iter__(x), 21)
                return super().repr1(container(start), level)
        if type(x) is bytes:
            return repr(x[:200])
        known = (
            _library(type(x)) in _SAFE_REPR and not callable(x) and not type(x).__name__.startswith("dict_")
        )
        if (known and type(x).__name__ != "mappingproxy") or _kind(x) == "numpy.generic":
            return super().repr1(x, level)
        return f"<{outline(x, 8)}>"


def _rows(value: Any, kind: str, count: int, columns: int = COLUMNS) -> str:
    if kind == "pandas.DataFrame":
        return str(value.iloc[:count, :columns].to_string(max_colwidth=80))
    names = [name for name, _ in _columns(value, kind, columns)]
    part = value.select(names).slice(0, count)
    rows = part.rows() if kind.startswith("polars") else [row.values() for row in part.to_pylist()]
    return "\n".join(" | ".join(str(cell)[:80] for cell in row) for row in [names, *rows])


def table(value: Any) -> str:
    """A frame that a tool returned: its outline and first rows."""
    kind = _kind(value)
    if not _is_table(kind):
        return outline(value)
    return f"{outline(value)}\n" + ("First 100 rows:\n" if len(value) > 100 else "") + _rows(value, kind, 100)


def _statistics(value: Any, kind: str) -> list[str]:
    part = value.iloc[:SAMPLE_ROWS, :COLUMNS] if kind.startswith("pandas") else value.slice(0, SAMPLE_ROWS)
    lines = [f"Over the first {SAMPLE_ROWS:,} rows:" if len(value) > SAMPLE_ROWS else "Over all rows:"]
    for index, (name, _) in enumerate(_columns(value, kind, COLUMNS)):
        if kind.startswith("pandas"):
            column = part.iloc[:, index]
            missing, numeric = column.isna().sum(), column.dtype.kind in "iufM"
        elif kind.startswith("polars"):
            column = part[name]
            missing, numeric = column.null_count(), column.dtype.is_numeric() or column.dtype.is_temporal()
        else:
            missing, numeric = part.column(index).null_count, False
        lines.append(
            f"{name}: {missing:,} missing" + (f", {column.min()} to {column.max()}" if numeric else "")
        )
    return lines


def _details(value: Any) -> list[str]:
    kind = _kind(value)
    if kind in ("pandas.Series", "pandas.Index", "polars.Series"):
        value = value.to_frame()
        kind = _kind(value)
    if _is_table(kind):
        return ["First rows:", _rows(value, kind, 5, 20), *_statistics(value, kind)]
    if kind.startswith("pyarrow"):
        return [_Repr().repr(value.slice(0, 21).to_pylist()), f"{value.null_count:,} missing"]
    if kind == "numpy.ndarray":
        lines = [f"First values: {_Repr().repr(value.flat[:21].tolist())}"]
        if value.size and value.dtype.kind in "iuf":
            sample = value.flat[:SAMPLE_ROWS]
            lines.append(
                f"Over the first {sample.size:,}: {sample.min()} to {sample.max()}, mean {sample.mean()}"
            )
        return lines
    if kind == "lazy":
        return ["It was not evaluated. Use run_code for its schema or rows."]
    if type(value) is type(sys):
        return []
    if type(value) is type(outline) or issubclass(type(value), type):
        signature = f"({', '.join(inspect.signature(value).parameters)})"
        return [value.__name__ + signature, inspect.cleandoc(value.__doc__ or "")[:1000]]
    text = _Repr().repr(value)
    if not text.startswith("<") or _is_environment(value):
        return [text]
    slots = inspect.getattr_static(type(value), "__slots__", ())
    slots = [slots] if isinstance(slots, str) else slots
    fields = {k: object.__getattribute__(value, k) for k in slots if not k.startswith("_")}
    if inspect.getattr_static(value, "__dict__", None) is not None:
        fields.update(object.__getattribute__(value, "__dict__"))
    public = (f".{k} = {_Repr().repr(v)[:300]}" for k, v in fields.items() if not str(k).startswith("_"))
    return list(itertools.islice(public, 40))


def summary(name: str) -> str:
    """What `inspect` says of a variable. It begins with `!` if there is none."""
    namespace = _namespace()
    if name not in namespace:
        known = [k for k in namespace if not k.startswith("_")]
        near = difflib.get_close_matches(name, known, n=20, cutoff=0)
        advice = f"the nearest are {', '.join(near)}" if near else "none exist"
        return f"!There is no variable `{name}`; {advice}."
    value = namespace[name]
    try:
        lines = _details(value)
    except Exception as error:
        lines = [f"No details ({type(error).__name__}). Use run_code to look at it."]
    text = "\n".join([f"{name}: {outline(value)}", *lines])
    cut = "\n[cut; use run_code for more]"
    return text if len(text) <= BUDGET else text[:BUDGET].rpartition("\n")[0] + cut


def last_error() -> str:
    """The code of the cell that last failed, and its traceback."""
    error = getattr(sys, "last_value", None)
    if error is None:
        return ""
    stack = error.__traceback__
    while stack and stack.tb_frame.f_globals.get("__name__") != "__main__":
        stack = stack.tb_next
    file = stack.tb_frame.f_code.co_filename if stack else getattr(error, "filename", "")
    trace = "".join(traceback.format_exception(type(error), error, stack)).replace(file or "<cell>", "<cell>")
    source = "".join(linecache.getlines(file or ""))[:BUDGET]
    return f"{type(error).__name__} in this cell:\n{source}{DATA}{trace[-BUDGET:]}"


def as_json(function: str, *arguments: str) -> str:
    return json.dumps(globals()[function](*arguments))
