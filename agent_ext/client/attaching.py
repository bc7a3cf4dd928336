"""Uploads the files that a user names. The engine may be in another process, with another directory."""

import os
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote

from ..api import check_attachment_size
from ..errors import BadRequest
from . import Client

File = str | os.PathLike[str]


def upload(client: Client, files: File | Iterable[File]) -> tuple[str, ...]:
    """The ids for `Prompt.attachments`."""
    paths = [Path(file).expanduser() for file in ([files] if isinstance(files, str | os.PathLike) else files)]
    limit = client.call("GET", "uploads")["max_bytes"] if paths else 0
    return tuple(
        client.call("POST", f"uploads?name={quote(path.name, errors='replace')}", _read(path, limit))["id"]
        for path in paths
    )


def _read(path: Path, limit: int) -> bytes:
    try:
        check_attachment_size(path.name, path.stat().st_size, limit)
        with path.open("rb") as file:
            return file.read(limit + 1)  # A pipe has no size.
    except OSError as error:
        raise BadRequest(f"{path} can't be attached: {error.strerror}.") from None
