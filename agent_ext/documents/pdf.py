"""The text of a PDF, page by page."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from .document import ENCRYPTED, Document, Unreadable, joined

# A scanner or an archive often stamps a page number or a line of its own on each picture.
_STAMP_CHARACTERS = 40


def read(path: Path) -> Document:
    import pypdfium2
    from pypdfium2 import raw

    try:
        pdf = pypdfium2.PdfDocument(path)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise Unreadable(ENCRYPTED) from None
        raise
    pictured: list[int] = []
    with_text = 0

    def pages() -> Iterator[str]:
        nonlocal with_text
        for number, page in enumerate(pdf, 1):
            with closing(page):
                # PDFium marks a hyphen at a line's end with a non-character.
                text = page.get_textpage().get_text_range().replace("\ufffe", "-").replace("\r\n", "\n")
                text = text.strip()
                if len(text) < _STAMP_CHARACTERS and any(page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])):
                    pictured.append(number)
                with_text += bool(text)
            yield f"[Page {number} of {len(pdf)}]\n{text}"

    text = joined(pages())
    if not with_text:
        cause = "is scanned: its pages are pictures, with no text" if pictured else "has no text"
        raise Unreadable(f"{cause}. Run OCR on it, or use its pages as images.")
    listed = ", ".join(map(str, pictured[:20])) + ", …" * (len(pictured) > 20)
    warning = f"Pages that seem scanned, whose pictures were not read: {listed}." if pictured else ""
    return Document("pdf", text, warning=warning)
