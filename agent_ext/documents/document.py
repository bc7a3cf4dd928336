"""What every reader returns, or raises."""

from collections.abc import Iterable

from msgspec import Struct

from ..messages import Image, well_formed

MAX_CHARACTERS = 20_000_000
ENCRYPTED = "is encrypted. Save a copy without the password."


class Document(Struct, frozen=True):
    kind: str
    """`image`, `pdf`, `word`, `spreadsheet`, `notebook` or `text`."""
    text: str = ""
    """For an image, its size."""
    image: Image | None = None
    warning: str = ""
    """What was left out."""


class Unreadable(Exception):
    """The text completes a sentence that begins with the file's name."""


def joined(lines: Iterable[str]) -> str:
    kept, room = [], MAX_CHARACTERS
    for line in lines:
        if (room := room - len(line) - 1) < 0:
            raise Unreadable(
                f"is too large: it holds over {MAX_CHARACTERS:,} characters. "
                "Use a part of it, or open it with code or db_query."
            )
        kept.append(line)
    return well_formed("\n".join(kept))
