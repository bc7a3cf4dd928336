"""Attachments: prepared when they arrive, and kept for as long as the session that uses them."""

import asyncio
import hashlib
import json
import os
import re
import shutil
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import msgspec

from ..api import Upload, check_attachment_size
from ..config import Settings
from ..disk import explained, open_regular
from ..errors import BadRequest, StoreError, ToolError
from ..messages import Attachment, Image, visible, well_formed
from ..records import new_id
from ..secrets import Secrets
from ..tooling import Context, Tool, tool
from ..tools import reading
from ..tools.encoding import Codec
from ..tools.files import Count
from ..tools.redacted import blocks
from .preparing import Prepared, prepare

STALE_SECONDS = 24 * 3600
# Services refuse a request of over 32 MB.
MAX_IMAGE_CHARACTERS = 20_000_000
_LEAST_SHARE = 2_000
_NAME_ONLY = "Privacy mode is on, so the model gets only the name of {}."
_ID = re.compile(r"[0-9a-f]{32}")
_CLOSING_TAG = re.compile(r"</(?=attachment>|context>)")


@dataclass
class Attached:
    """What a message's attachments add to it."""

    listed: list[Attachment] = field(default_factory=list)
    images: list[Image] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)
    cut: list[str] = field(default_factory=list)
    """The names of those of which the message holds only the beginning."""

    def told(self, pageable: bool) -> list[str]:
        """What the user should know."""
        cut = [f"{name} is long, and in this run the model gets only its beginning." for name in self.cut]
        return self.notices if pageable else self.notices + cut


class Uploads:
    """Each is a folder, which waits in `new` until a message moves it to its session's."""

    def __init__(self, settings: Settings, secrets: Secrets) -> None:
        self._root = Path(settings.data_dir, "uploads")
        self._new = self._root / "new"
        self._limit = settings.limits.attachment_bytes
        self._secrets = secrets
        self._parsers = asyncio.Semaphore(2)

    async def add(self, name: str, source: bytes | Path) -> Upload:
        """Raises `BadRequest` with the cause, if the file can't be used."""
        name = self._secrets.redact(visible(" ".join(well_formed(re.split(r"[/\\]", name)[-1]).split())))
        if not 0 < len(name) <= 255:
            raise BadRequest("An attachment needs a name, of at most 255 characters.")
        folder = self._new / new_id()
        try:
            path = await asyncio.to_thread(self._receive, name, source, folder)
            async with self._parsers:
                call = partial(prepare, path, name, folder / "content", self._secrets)
                about = await reading.parsed(call, name, threading.Event())
            await asyncio.to_thread(_seal, folder, about)
        except BaseException as error:
            await asyncio.shield(asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True))
            if isinstance(error, OSError):
                raise StoreError(f"{name} can't be kept in {self._root}: {error.strerror}.") from None
            raise BadRequest(str(error)) if isinstance(error, ToolError) else error from None
        return Upload(name, about.kind, folder.name, about.warning)

    def _receive(self, name: str, source: bytes | Path, folder: Path) -> Path:
        if isinstance(source, bytes):
            check_attachment_size(name, len(source), self._limit)
        else:
            with explained(name), open_regular(source) as file:
                check_attachment_size(name, os.fstat(file.fileno()).st_size, self._limit)
        for place in (self._root.parent, self._root, self._new, folder):
            place.mkdir(0o700, parents=True, exist_ok=True)
        self._sweep()
        if isinstance(source, Path):
            return source
        (folder / "original").write_bytes(source)
        return folder / "original"

    def _sweep(self) -> None:
        for folder in self._new.glob("*"):
            with suppress(OSError):  # Another process may be at it too.
                if time.time() - folder.stat().st_mtime > STALE_SECONDS:
                    shutil.rmtree(folder)

    def _home(self, session_id: str) -> Path:
        return self._root / hashlib.blake2b(session_id.encode(), digest_size=16).hexdigest()

    async def delete(self, session_id: str) -> None:
        await asyncio.to_thread(shutil.rmtree, self._home(session_id), ignore_errors=True)
        await asyncio.to_thread(self._sweep)

    async def copy(self, session_id: str, to: str) -> None:
        """For a fork, whose messages point at the same attachments."""
        try:
            with suppress(FileNotFoundError):
                await asyncio.to_thread(shutil.copytree, self._home(session_id), self._home(to))
        except OSError as error:
            raise StoreError(f"The session's attachments can't be copied in {self._root}: {error}") from None

    async def attach(self, context: Context, session_id: str, given: Sequence[str]) -> Attached:
        """Take uploads and workspace paths into a session."""
        ids = []
        for item in dict.fromkeys(given):
            if not _ID.fullmatch(item):
                item = (await self.add(item, _in_workspace(context, item))).id
            ids.append(item)
        return await asyncio.to_thread(self._attach, context, session_id, ids) if ids else Attached()

    def _attach(self, context: Context, session_id: str, ids: list[str]) -> Attached:
        home = self._home(session_id)
        home.mkdir(0o700, parents=True, exist_ok=True)
        found = {id: self._claim(home, id) for id in ids}
        if sum(about.characters for about in found.values() if about.media_type) > MAX_IMAGE_CHARACTERS:
            raise BadRequest("The images are too large for one message. Attach fewer at a time.")
        most = context.settings.limits.result_characters
        documents = sum(not about.media_type for about in found.values())
        share = min(most, max(_LEAST_SHARE, 2 * most // max(documents, 1)))
        attached = Attached()
        for id, about in found.items():
            attached.listed.append(Attachment(about.name, about.kind, id))
            attached.digests.append(f"attachment: {about.name} {about.digest}")
            attached.notices += [f"{about.name}: {about.warning}"] if about.warning else []
            content, text = home / id / "content", ""
            if context.run.private:
                attached.notices.append(_NAME_ONLY.format(about.name))
                text = "[Withheld in privacy mode.]"
            elif about.media_type:
                attached.images.append(Image(about.media_type, content.read_text("ascii")))
            elif about.characters <= share:
                text = _CLOSING_TAG.sub(r"<\\/", content.read_text("utf-8"))
            else:
                (home / "long").mkdir(exist_ok=True)
                (home / "long" / about.digest).write_text(id)
                attached.cut.append(about.name)
                text = _CLOSING_TAG.sub(r"<\\/", _page(context, content, reading.Place(1, 1, None), share))
                text += f'\n[read_attachment(id="{about.digest}") has all {about.characters:,} characters.]'
            head = f"<attachment name={json.dumps(about.name, ensure_ascii=False)} kind={about.kind}>"
            warning = about.warning and f"[{about.warning}]"
            attached.texts.append("\n".join(filter(None, [head, text, warning, "</attachment>"])))
        return attached

    def _claim(self, home: Path, id: str) -> Prepared:
        with suppress(FileNotFoundError):
            (self._new / id).rename(home / id)
        try:
            return msgspec.json.decode((home / id / "about.json").read_bytes(), type=Prepared)
        except FileNotFoundError:
            raise BadRequest(
                f"There is no upload {id}: it is over a day old, or in another session. Attach it again."
            ) from None

    def reader(self, session_id: str) -> Tool | None:
        """The tool for the rest of a session's long attachments, if it has any."""
        home = self._home(session_id)
        if not (home / "long").exists():
            return None
        return _read_attachment.called_by(
            lambda read, **arguments: asyncio.to_thread(read, **arguments, home=home)
        )


@tool(effect="read", name="read_attachment")
def _read_attachment(context: Context, id: str, offset: Count = 1, column: Count = 1, **bound: Path) -> str:
    """Read on in a file that the user attached.

    Args:
        offset: First line.
    """
    home = bound["home"]
    if id not in (ids := sorted(os.listdir(home / "long"))):
        raise ToolError(f"No attachment has that id; the ids are {', '.join(ids)}.")
    content = home / (home / "long" / id).read_text() / "content"
    return _page(context, content, reading.Place(offset or 1, column or 1, None), None)


def _page(context: Context, content: Path, place: reading.Place, room: int | None) -> str:
    with content.open("rb") as file:
        return reading.page(context, blocks(file, Codec(), context.run.secrets), place, room)


def _seal(folder: Path, about: Prepared) -> None:
    (folder / "original").unlink(missing_ok=True)
    (folder / "about.json").write_bytes(msgspec.json.encode(about))


def _in_workspace(context: Context, path: str) -> Path:
    try:
        real = context.workspace.resolve(path)
    except ToolError as error:
        raise BadRequest(str(error)) from None
    # A stranger's `report.txt` may be a link to `.env`.
    if context.workspace.hides(real):
        raise BadRequest(f"{path} is a hidden file, or leads to one. If you mean to attach it, upload it.")
    return real
