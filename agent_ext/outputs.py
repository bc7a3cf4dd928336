"""Gathers a kernel's messages into nbformat outputs, and tells them to a model."""

import re
from collections import deque
from dataclasses import dataclass, field

from .messages import Image, Json, ToolResult, well_formed

MAX_STREAM = 1_000_000
MAX_OUTPUTS = 1_000
MAX_IMAGES = 6
# Providers refuse a whole request for one image past 5 MB, and it would be resent with every later one.
MAX_IMAGE_BASE64 = 5_000_000
_ANSI = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
# A warning names its cell by a file whose path holds the kernel's process id.
_CELL_FILE = re.compile(r"^\S{0,200}[/\\]ipykernel_\d+[/\\]\d+\.py:(\d+)", re.MULTILINE)
_DATA_URL = re.compile(r"base64,[A-Za-z0-9+/=]{100,}")


@dataclass
class Clipped:
    """Text that keeps its beginning and its end, however much arrives."""

    head: list[str] = field(default_factory=list)
    tail: deque[str] = field(default_factory=deque)
    size: int = 0
    dropped: int = 0

    def add(self, text: str) -> None:
        if len(text) > MAX_STREAM // 8:
            for start in range(0, len(text), MAX_STREAM // 8):
                self.add(text[start : start + MAX_STREAM // 8])
            return
        (self.tail if self.tail or self.size > MAX_STREAM // 2 else self.head).append(text)
        self.size += len(text)
        while self.size - self.dropped > MAX_STREAM:
            self.dropped += len(self.tail.popleft())

    def __str__(self) -> str:
        gap = [f"\n[{self.dropped:,} characters of output were dropped]\n"] if self.dropped else []
        return well_formed("".join([*self.head, *gap, *self.tail]))


class Outputs:
    """An output keeps its `transient`. An update of another cell's display stays an `update_display_data`."""

    def __init__(self) -> None:
        self._items: list[Json] = []
        self._displays: dict[str, list[Json]] = {}
        self._updates: dict[str, Json] = {}
        self._clear_next = False
        self.cleared = False

    def _clear(self) -> None:
        self._items.clear()
        self._clear_next, self.cleared = False, True

    def add(self, kind: str, content: Json) -> None:
        output = {"output_type": kind} | content
        if id := display_id(output):
            for earlier in self._displays.get(id, []):
                earlier |= shown_by(output)
            if id not in self._displays:
                self._updates[id] = output
        if kind == "clear_output":
            self._clear_next = True
            if not content.get("wait"):
                self._clear()
        elif kind in ("stream", "display_data", "execute_result", "error"):
            if self._clear_next:
                self._clear()
            if kind == "stream":
                if not self._items or self._items[-1].get("name") != content["name"]:
                    self._items.append(output | {"text": Clipped()})
                self._items[-1]["text"].add(content["text"])
            else:
                self._items.append(output)
            if id:
                self._displays.setdefault(id, []).append(output)
                self._updates.pop(id, None)
            if len(self._items) > MAX_OUTPUTS:
                gap = {"output_type": "stream", "name": "stderr", "text": "[some outputs were dropped]\n"}
                self._items[MAX_OUTPUTS // 2 : MAX_OUTPUTS // 2 + 2] = [gap]

    def snapshot(self) -> list[Json]:
        items = [*self._updates.values(), *self._items]
        return [item | {"text": str(item["text"])} if "text" in item else dict(item) for item in items]


def display_id(output: Json) -> str:
    return str((output.get("transient") or {}).get("display_id") or "")


def shown_by(output: Json) -> Json:
    """What a display takes over from a later output with its id."""
    return {"data": output.get("data", {}), "metadata": output.get("metadata", {})}


def _overwritten(typed: str) -> str:
    line, column = "", 0
    for run in typed.split("\b"):
        if column:
            line, column = line[: column - 1] + line[column + 1 :], column - 1
        first, *redrawn = run.split("\r")
        line = line[:column] + first + line[column + len(first) :]
        for state in redrawn:
            line = state + line[len(state) :]
        column = len(redrawn[-1]) if redrawn else column + len(first)
    return line


def settled(text: str) -> str:
    """A stream as JupyterLab saves it, with its carriage returns and backspaces carried out."""
    return "\n".join(map(_overwritten, text.split("\n"))) if "\r" in text or "\b" in text else text


def plain(text: str) -> str:
    """Text as a terminal leaves it: no colour codes, and only the last state of a progress bar."""
    text = _ANSI.sub("", text)
    if "\r" not in text:
        return text
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))


def joined(text: str | list[str]) -> str:
    return text if isinstance(text, str) else "".join(text)


def told(outputs: list[Json]) -> ToolResult:
    """Outputs as text and images, flagged if one is an error."""
    parts: list[str] = []
    images: list[Image] = []
    for output in outputs:
        data = output.get("data", {})
        if "text" in output:
            text = plain(joined(output["text"]))
            parts.append(_CELL_FILE.sub(r"Cell, line \1", text) if "ipykernel_" in text else text)
        elif "traceback" in output:
            trace = plain("\n".join(output["traceback"]) or f"{output['ename']}: {output['evalue']}")
            # The count differs from one run of a notebook to the next, and tells the model nothing.
            parts.append(re.sub(r"Cell In\[\d+\]", "Cell", trace))
        elif kind := next((kind for kind in ("image/png", "image/jpeg") if kind in data), None):
            encoded = "".join(joined(data[kind]).split()) if len(images) < MAX_IMAGES else ""
            fits = 0 < len(encoded) <= MAX_IMAGE_BASE64
            images += [Image(kind, encoded)] if fits else []
            parts.append(f"[figure {len(images)}]" if fits else "[a figure, left out: too many or too large]")
        elif kind := next((kind for kind in ("text/markdown", "text/plain") if kind in data), None):
            parts.append(_DATA_URL.sub("base64,…", plain(joined(data[kind]))))
        else:
            parts.append(f"[{', '.join(data)} output]")
    errors = [output["ename"] for output in outputs if output.get("output_type") == "error"]
    return ToolResult(
        "\n".join(part.rstrip("\n") for part in parts),
        tuple(images),
        bool(errors),
        outline=f"It raised {errors[0]}." if errors else "It ran.",
    )
