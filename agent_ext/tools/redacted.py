"""Cutting, reading and editing text without showing part of a secret, or harming one."""

import codecs
import re
from collections.abc import Iterator
from typing import BinaryIO

from ..errors import ToolError
from ..secrets import Secrets
from .encoding import Codec

PLACEHOLDER = re.compile(r"\[redacted:[0-9a-f]{4}\]")
MARGIN = 16_384
"""No secret is longer."""
_BLOCK_BYTES = 1 << 18
_STEP = 251


def can_cut(text: str, at: int, secrets: Secrets) -> bool:
    before, after = text[max(0, at - MARGIN) : at], text[at : at + MARGIN]
    return secrets.redact(before) + secrets.redact(after) == secrets.redact(before + after)


def cut_near(text: str, at: int, secrets: Secrets, *, onward: bool = False) -> int:
    """A place at `at`, or else a little before it, that lies within no secret."""
    while 0 < at < len(text) and (text[at - 1 : at + 1] == "\r\n" or not can_cut(text, at, secrets)):
        if onward:
            at = text.find("\n", at, at + _STEP) + 1 or at + _STEP
        else:
            at = text.rfind("\n", max(0, at - _STEP), at - 1) + 1 or at - _STEP
    return max(at, 0)


def blocks(file: BinaryIO, codec: Codec, secrets: Secrets) -> Iterator[str]:
    """A file's text, not yet redacted, in pieces that can each be redacted alone."""
    decoder = codecs.getincrementaldecoder(codec.encoding)("replace")
    file.seek(len(codec.bom))
    text = ""
    while data := file.read(_BLOCK_BYTES):
        text += decoder.decode(data)
        if len(data) == _BLOCK_BYTES:
            at = cut_near(text, len(text) - MARGIN, secrets) or len(text)
            yield text[:at]
            text = text[at:]
    yield text + decoder.decode(b"", final=True)


def unix(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def line_ends(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def split_lines(block: str, secrets: Secrets) -> tuple[list[str], set[int]]:
    """Redact a block and split it at line ends, so that the last line is unfinished and may be empty.

    Lines keep their numbers. Those whose ends were lost within a secret are given by index.
    """
    text = secrets.redact(block)
    if text != block and line_ends(text) != line_ends(block):
        found = PLACEHOLDER.findall(text)
        hidden = secrets.restore("\ud800".join(found), block).split("\ud800")
        spans = dict(zip(found, map(line_ends, hidden), strict=True))
        text = PLACEHOLDER.sub(lambda match: match[0] + "\ud800\n" * spans[match[0]], text)
    lines = unix(text).split("\n")
    if "\ud800" not in text:
        return lines, set()
    joined = {index for index, line in enumerate(lines) if line.endswith("\ud800")}
    return [line.removesuffix("\ud800") for line in lines], joined


def restored(text: str, original: str, secrets: Secrets) -> str:
    """Put the secrets of `original` back into its new, redacted version, or refuse to."""
    if not (placeholders := PLACEHOLDER.findall(text)):
        return text
    if secrets.restore(secrets.redact(original), original) != original:
        raise ToolError(
            "The file holds secrets that can't be told apart once redacted. Ask the user to edit it."
        )
    result = secrets.restore(text, original)
    if unknown := set(PLACEHOLDER.findall(result)) - set(PLACEHOLDER.findall(original)):
        raise ToolError(
            f"{min(unknown)} stands for a secret that this file doesn't hold, so it can't be put back. "
            "Leave it out, or refer to an environment variable."
        )
    if len(PLACEHOLDER.findall(secrets.redact(result))) < len(placeholders):
        raise ToolError("This would join a secret to other text. Keep each [redacted:…] apart, as it was.")
    return result
