"""The text of an .ipynb file, in which cells are replaced and every other byte stays."""

import copy
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from ..messages import Json

_SOLID = re.compile(r"[^\s,:\ufeff]")
_decode = json.JSONDecoder().raw_decode
BLANK = json.dumps({"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}, indent=1) + "\n"


class Ipynb:
    """Raises `ValueError`, `LookupError`, `TypeError` or `AttributeError` for what is no notebook."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.json: Json = json.loads(text.removeprefix("\ufeff"))
        if self.json["nbformat"] not in (3, 4):
            raise ValueError(f"it has format {self.json['nbformat']!r}, and only 3 and 4 are read")
        self.old = self.json["nbformat"] == 3
        self.has_ids = not self.old and self.json.get("nbformat_minor", 0) >= 5
        self.sheets: list[Json] = self.json["worksheets"] if self.old else [self.json]
        self.stored: list[Json] = [cell for sheet in self.sheets for cell in sheet["cells"]]

    def modern(self, stored: Json) -> Json:
        """A copy of a cell in format 4, with its texts joined."""
        import nbformat

        cell = nbformat.from_dict({"metadata": {}} | stored)
        if self.old:
            nbformat.v3.rwbase.rejoin_lines(_holding(cell))
            cell = nbformat.v4.convert.upgrade_cell(cell)
            cell.pop("id", None)
        else:
            nbformat.v4.rwbase.rejoin_lines(_holding(cell))
        return dict(cell)

    def _as_stored(self, modern: Json) -> Json:
        import nbformat

        cell = nbformat.from_dict(copy.deepcopy(modern))
        if self.old:
            cell = nbformat.v4.convert.downgrade_cell(cell)
            nbformat.v3.rwbase.split_lines(_holding(cell))
        else:
            nbformat.v4.rwbase.split_lines(_holding(cell))
        if not self.has_ids:
            cell.pop("id", None)
        return dict(cell)

    def revised(self, stored: Json | None, modern: Json) -> Json:
        """A cell in this file's format. What `modern` doesn't change stays as it was stored."""
        new = self._as_stored(modern)
        if stored is None:
            return _sorted(new)
        old = self._as_stored(self.modern(stored))
        kept = {key: value for key, value in stored.items() if key in new or key not in old}
        cell = kept | {key: value for key, value in new.items() if key not in old or old[key] != value}
        as_jupyter_writes = json.dumps(stored) == json.dumps(stored, sort_keys=True)
        return _sorted(cell) if as_jupyter_writes else cell

    def with_cells(self, cells: Sequence[int | Json]) -> str:
        """The text with these cells: each a new one, or the index of one that stays."""
        text, start = self.text, _skip(self.text, 0)
        for step in ("worksheets", None, "cells") if self.old else ("cells",):
            start, end = [span for key, *span in _members(text, start) if key == step][-1]
        spans = [span for _, *span in _members(text, start)]
        outer = re.search(r"(\r?\n)([ \t]*)[^\n]*\Z", text[max(0, start - 200) : start])
        newline, margin = outer.groups() if outer else ("", "")
        unit = margin[: len(margin) // 3] if self.old else margin
        lead = newline + margin + unit

        def written(cell: int | Json) -> str:
            if isinstance(cell, int):
                return text[slice(*spans[cell])]
            dumped = json.dumps(cell, indent=unit if outer else None, ensure_ascii=False)
            # A lone surrogate comes out as the JSON escape for it.
            return dumped.encode(errors="backslashreplace").decode().replace("\n", lead)

        inside = lead + f",{lead}".join(map(written, cells)) + newline + margin if cells else ""
        return f"{text[:start]}[{inside}]{text[end:]}"


def _sorted(cell: Json) -> Json:
    return dict(json.loads(json.dumps(cell, sort_keys=True)))


def _holding(cell: Json) -> Any:
    """nbformat's functions take a notebook, of either format, and change its cells in place."""
    from nbformat import NotebookNode

    return NotebookNode(cells=[cell], worksheets=[NotebookNode(cells=[cell])])


def _skip(text: str, at: int) -> int:
    return next(_SOLID.finditer(text, at)).start()


def _members(text: str, at: int) -> Iterator[tuple[str | None, int, int]]:
    """The key, start and end of each value in the object or array at `at`, in text known to be JSON."""
    keyed, key = text[at] == "{", None
    at = _skip(text, at + 1)
    while text[at] not in "]}":
        if keyed:
            key, at = _decode(text, at)
            at = _skip(text, at)
        end = _decode(text, at)[1]
        yield key, at, end
        at = _skip(text, end)
