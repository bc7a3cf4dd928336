"""A Word document as Markdown, with its tracked changes accepted."""

import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, parse

from .document import Document, Unreadable, joined

_SIGNS = {"tab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# `Fallback` repeats its sibling for older readers.
_UNSEEN = {"del", "moveFrom", "Fallback", "pPr", "rPr"}
_NOTES = ("footnote", "endnote", "comment")


def read(path: Path) -> Document:
    with zipfile.ZipFile(path) as archive:
        reader = _Reader(archive)
        text = joined(reader.lines())
    if not text.strip():
        cause = "is scanned: it holds pictures, and no text" if reader.pictures else "has no text"
        raise Unreadable(f"{cause}. Run OCR on it, or use its pages as images.")
    warning = f"Its pictures ({reader.pictures}) were left out." if reader.pictures else ""
    return Document("word", text, warning=warning)


def _value(element: Element | None, path: str) -> str:
    found = None if element is None else element.find(path)
    return "" if found is None else found.get("val", "")


def _within(element: Element, *tags: str) -> Iterator[Element]:
    """The nearest such descendants: content controls and tracked insertions may wrap any of them."""
    for child in element:
        if child.tag in tags:
            yield child
        elif child.tag not in _UNSEEN:
            yield from _within(child, *tags)


class _Reader:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._styles = {style.get("styleId"): style for style in self._part("styles").iter("style")}
        numbering = self._part("numbering")
        kinds = {kind.get("abstractNumId"): kind for kind in numbering.iter("abstractNum")}
        self._lists = {n.get("numId"): kinds.get(_value(n, "abstractNumId")) for n in numbering.iter("num")}
        self._counts: Counter[tuple[str, int]] = Counter()
        self.pictures = 0

    def _parts(self, pattern: str) -> Iterator[Element]:
        """Without namespaces, which differ between the strict and the usual form."""
        for name in self._archive.namelist():
            if re.fullmatch(rf"word/({pattern})\d*\.xml", name):
                root = parse(self._archive.open(name)).getroot()
                for element in root.iter():
                    element.tag = element.tag.rpartition("}")[2]
                    if element.keys():
                        element.attrib = {key.rpartition("}")[2]: value for key, value in element.items()}
                yield root

    def _part(self, name: str) -> Element:
        return next(self._parts(name), Element(name))

    def lines(self) -> Iterator[str]:
        yield from self._blocks(self._part("document"))
        for kind in _NOTES:
            for note in self._part(f"{kind}s").iter(kind):
                if text := " ".join(self._blocks(note)).strip():
                    yield f"[^{kind} {note.get('id')}]: {text}"
        for text in dict.fromkeys(" ".join(self._blocks(part)) for part in self._parts("header|footer")):
            if text:
                yield f"[Page header or footer]: {text}"

    def _blocks(self, parent: Element) -> Iterator[str]:
        for block in _within(parent, "p", "tbl"):
            if block.tag == "tbl":
                yield from self._table(block)
            elif (text := self._inline(block)).strip():
                yield self._prefix(block) + text

    def _table(self, table: Element) -> Iterator[str]:
        rows = (row for row in _within(table, "tr") if row.find("trPr/del") is None)
        for number, row in enumerate(rows):
            cells = [""] * int(_value(row, "trPr/gridBefore") or 0)
            for cell in _within(row, "tc"):
                cells.append(" ".join(self._blocks(cell)).replace("\n", " ").replace("|", r"\|"))
                cells += [""] * (int(_value(cell, "tcPr/gridSpan") or 1) - 1)
            yield f"| {' | '.join(cells)} |"
            if number == 0:
                yield "|" + " --- |" * len(cells)

    def _inline(self, element: Element) -> str:
        tag = element.tag
        if tag in _UNSEEN:
            return ""
        if tag == "t":
            return element.text or ""
        if tag == "txbxContent":
            return f" [{' '.join(self._blocks(element))}] "
        if (note := tag.removesuffix("Reference")) in _NOTES:
            return f"[^{note} {element.get('id')}]"
        self.pictures += tag in ("blip", "imagedata")
        text = _SIGNS.get(tag) or "".join(map(self._inline, element))
        # Run together, ten squared would read as 102, and a half as 12.
        if tag == "sup" or (tag == "r" and _value(element, "rPr/vertAlign") == "superscript"):
            return text if text.startswith("[^") or not text.strip() else f"^({text})"
        return {"num": f"({text})", "den": f"/({text})", "rad": f"√({text})"}.get(tag, text)

    def _prefix(self, paragraph: Element) -> str:
        style = self._styles.get(_value(paragraph, "pPr/pStyle"))
        heading = re.fullmatch(r"heading (\d)|title", _value(style, "name").lower())
        prefix = "#" * int(heading[1] or 1) + " " if heading else ""
        owner = paragraph if _value(paragraph, "pPr/numPr/numId") else style
        id, depth = _value(owner, "pPr/numPr/numId"), int(_value(owner, "pPr/numPr/ilvl") or 0)
        if (kind := self._lists.get(id)) is None:
            return prefix
        return (prefix or "  " * depth) + self._label(id, kind, depth) + " "

    def _label(self, id: str, kind: Element, depth: int) -> str:
        """A list item's number as Word shows it, since the text may refer to "clause 2.1(b)"."""
        self._counts[id, depth] += 1
        for deeper in range(depth + 1, 9):
            del self._counts[id, deeper]

        def number(match: re.Match[str]) -> str:
            level = kind.find(f"lvl[@ilvl='{(at := int(match[1]) - 1)}']")
            count = max(self._counts[id, at], 1) + int(_value(level, "start") or 1) - 1
            form = _value(level, "numFmt")
            text = (
                chr(97 + (count - 1) % 26) if "Letter" in form else _roman(count) if "Roman" in form else ""
            )
            return (text.upper() if form.startswith("upper") else text) or str(count)

        pattern = _value(kind.find(f"lvl[@ilvl='{depth}']"), "lvlText")
        return re.sub(r"%(\d)", number, pattern) if "%" in pattern else "-"


def _roman(number: int) -> str:
    ones = ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")
    return "x" * (number // 10) + ones[number % 10] if 0 < number < 40 else ""
