"""Files as text, in the encoding that they came in."""

import codecs
import re
from dataclasses import dataclass

SAMPLE_BYTES = 1 << 20
# Without those that separate fields or colour a log.
_CONTROLS = bytes([0, 4, 5, 6, *range(14, 26)])
_WESTERN_LETTER = re.compile(b"[\xc0-\xff]")
_MARKS_16 = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# The web's names, where Python knows the same encoding by another.
_NAMES = {"Shift_JIS": "cp932", "EUC-KR": "cp949", "GBK": "gb18030", "UTF-8-SIG": "utf-8"}


@dataclass(frozen=True)
class Codec:
    encoding: str = "utf-8"
    bom: bytes = b""

    @staticmethod
    def of(data: bytes) -> "Codec | None":
        """The codec of a file that begins with `data`, or None for a binary one."""
        if _is_binary(data[:8000]):
            return None
        if len(data) >= SAMPLE_BYTES:
            data = data[:SAMPLE_BYTES].rstrip(bytes(range(128, 256)))  # Not through a character.
        if data.isascii():
            return Codec()
        from turbohtml.detect import Detection, detect

        # With no letters to go by, it reads the signs in "£5" and "m³" as Polish unless told a region.
        region = None if _WESTERN_LETTER.search(data) else "uk"
        # With tags it would believe a <meta charset>, even one that a program only quotes.
        found = detect(data.replace(b"<", b" "), Detection(tld=region))
        assert found.encoding
        encoding = codecs.lookup(_NAMES.get(found.encoding, found.encoding.replace("windows-", "cp"))).name
        return Codec(encoding, "\ufeff".encode(encoding) if found.bom else b"")

    def decode(self, data: bytes) -> str:
        """Bytes that mean nothing become lone surrogates, which `encode` turns back."""
        return data[len(self.bom) :].decode(self.encoding, self._errors)

    def encode(self, text: str) -> bytes:
        return self.bom + text.encode(self.encoding, self._errors)

    @property
    def warning(self) -> str:
        guessed = not self.encoding.startswith("utf")
        return f"Not UTF-8: read as {self.encoding}, which is a guess." if guessed else ""

    @property
    def _errors(self) -> str:
        return "surrogatepass" if self.bom in _MARKS_16 else "surrogateescape"


def _is_binary(head: bytes) -> bool:
    if head.startswith(_MARKS_16):
        return head.startswith(codecs.BOM_UTF32_LE)
    return (len(head) - len(head.translate(None, _CONTROLS))) * 50 > len(head)
