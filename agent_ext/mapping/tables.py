"""Rows out of a list or a frame, and results back into the same kind."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import msgspec

from ..errors import BadRequest, RowError
from ..messages import Json, well_formed
from ..values import as_result

_CHUNK = 500
_POLARS_TYPES = (bytes, date, datetime, time, timedelta, Decimal)


def _library(rows: object) -> str:
    libraries = {kind.__module__.partition(".")[0] for kind in type(rows).__mro__}
    return next(iter(libraries & {"pandas", "polars"}), "")


def _text(row: object) -> str:
    if (result := as_result(row)).images:
        raise BadRequest("A row can't be an image. Call `run` for each one, with `attachments`.")
    return well_formed(result.text)


class Table:
    def __init__(self, rows: Any) -> None:
        self._library = _library(rows)
        # Iterating over another library's table would give its columns, or their names.
        foreign = not self._library and hasattr(rows, "columns")
        if foreign or isinstance(rows, str | bytes | dict) or type(rows).__name__ == "LazyFrame":
            raise BadRequest(
                f"`rows` must be a list, or a pandas or Polars frame, not a {type(rows).__name__}."
            )
        if not self._library:
            rows = rows if isinstance(rows, Sequence) else list(rows)
        elif not hasattr(rows, "columns"):
            rows = rows.to_frame()
        elif len(set(map(str, rows.columns))) < len(rows.columns):
            raise BadRequest("Two columns have the same name. Rename one.")
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[str]:
        return (_text(row) for row in self._values())

    def _values(self) -> Iterator[Any]:
        if self._library == "polars":
            yield from self._rows.iter_rows(named=True)
        elif self._library == "pandas":
            for start in range(0, len(self), _CHUNK):
                part = self._rows.iloc[start : start + _CHUNK]
                # An index with a name is data too.
                if all(name is not None and name not in part.columns for name in part.index.names):
                    part = part.reset_index()
                names = list(map(str, part.columns))
                for row in part.astype(object).where(part.notna(), None).to_numpy().tolist():
                    yield dict(zip(names, row, strict=True))
        else:
            yield from self._rows

    def holding(self, outputs: list[Any], fields: Sequence[str]) -> Any:
        """The list of outputs, or the frame with columns for them and for errors."""
        if not self._library:
            return outputs

        def cell(output: Any, field: str) -> Any:
            if isinstance(output, RowError) or output is None:
                return None
            if not fields:
                return output
            return output.get(field) if isinstance(output, dict) else getattr(output, field)

        columns = {field: [cell(output, field) for output in outputs] for field in fields or ["output"]}
        errors = [str(output) if isinstance(output, RowError) else None for output in outputs]
        added: Json = {}
        for name, values in [*columns.items(), ("error", errors)]:
            while name in self._rows.columns or name in added:
                name = f"{name}_agent"
            added[name] = values
        if self._library == "pandas":
            frame = self._rows.copy(deep=False)
            for name, values in added.items():
                frame[name] = values
            return frame
        import polars

        def column(name: str, values: list[Any]) -> Any:
            plain = msgspec.to_builtins(values, builtin_types=_POLARS_TYPES, enc_hook=_fields)
            if not any(isinstance(value, dict | list) for value in plain):
                return polars.Series(name, plain, strict=False)
            # A Series would take its fields from the first value, and drop those that only others have.
            return polars.DataFrame([{name: v} for v in plain], infer_schema_length=None, strict=False)[name]

        *answers, reasons = (column(name, values) for name, values in added.items())
        return self._rows.with_columns(*answers, reasons.cast(polars.String))


def _fields(value: Any) -> Any:
    return value.model_dump() if hasattr(value, "model_dump") else str(value)
