"""Unpacks a checked wheel beside the agent's data. No code is run, and the environment is left alone."""

import hashlib
import io
import re
import shutil
import stat
import sys
import tempfile
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path

from filelock import FileLock
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.tags import parse_tag, sys_tags

from ..config import Settings
from ..errors import BadRequest, ConfigError, NotFound
from . import SHIPPED, finding
from .index import Index

MAX_UNPACKED = 500_000_000
MAX_FILES = 20_000
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)


def _safe_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]([\w.-]{0,98}[A-Za-z0-9])?", name, re.ASCII) or _DEVICE.fullmatch(name):
        raise BadRequest(f"{name!r} is not a plugin's name, which has letters, digits, `-`, `_` and `.`.")
    return finding.canonical(name)


def is_safe_path(path: str) -> bool:
    """On every system: Windows has drives, streams and devices, and drops a final dot or space."""
    return all(
        re.fullmatch(r"[^\\:\x00-\x1f]*[^\\:\x00-\x1f. ]", part) and not _DEVICE.fullmatch(part)
        for part in path.removesuffix("/").split("/")
    )


def install(settings: Settings, name: str) -> list[str]:
    """Install or replace a plugin, and return the requirements that the environment doesn't meet."""
    settings.locks.require_writing("Installing a plugin")
    name, index = _safe_name(name), Index(settings)
    entry = index.find(name)
    try:
        finding.require_unblocked(settings, name, entry.sha256)
        data = index.wheel(entry)
        if (checksum := hashlib.sha256(data).hexdigest()) != entry.sha256.lower():
            raise ValueError(f"its sha256 is {checksum}, and the index says {entry.sha256}.")
        with zipfile.ZipFile(io.BytesIO(data)) as wheel:
            _check_members(wheel)
            missing = _unmet(_check_metadata(settings, wheel, name))
            _check_modules(settings, wheel, name)
            with _staging(settings) as stage:
                wheel.extractall(stage / "new")
                (stage / "new" / finding.CHECKSUM).write_text(checksum)
                if (place := stage.parent / name).exists():
                    place.rename(place.with_name(finding.SET_ASIDE + name))
                (stage / "new").rename(place)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise BadRequest(f"{name} was not installed: it is not a sound wheel ({error}).") from None
    except (ConfigError, OSError, ValueError, TypeError) as error:
        raise BadRequest(f"{name} was not installed: {error}") from None
    return missing


def remove(settings: Settings, name: str) -> None:
    if (name := _safe_name(name)) not in (installed := finding.installed(settings)):
        names = ", ".join(installed) or "none"
        raise NotFound(f"`{name}` is not among those installed from an index ({names}). pip removes its own.")
    try:
        with _staging(settings) as stage:
            (stage.parent / name).rename(stage / name)
    except OSError as error:
        raise BadRequest(f"{name} was not removed: {error}") from None


@contextmanager
def _staging(settings: Settings) -> Iterator[Path]:
    """On the same file system, so that a rename is whole; and dotted, so that nothing loads from it."""
    folder = finding.folder(settings)
    folder.parent.mkdir(0o700, parents=True, exist_ok=True)
    folder.mkdir(0o700, exist_ok=True)
    with FileLock(folder / ".lock"):
        _settle(folder)
        try:
            yield Path(tempfile.mkdtemp(prefix=".stage-", dir=folder))
        finally:
            _settle(folder)


def _settle(folder: Path) -> None:
    """After a change that succeeded, failed or was killed: what was set aside goes, or goes back."""
    for old in folder.glob(f"{finding.SET_ASIDE}*"):
        place = folder / old.name.removeprefix(finding.SET_ASIDE)
        old.rename(folder / f".stage-{uuid.uuid4().hex}" if place.exists() else place)
    for stage in folder.glob(".stage-*"):
        shutil.rmtree(stage, ignore_errors=True)


def _check_members(wheel: zipfile.ZipFile) -> None:
    members, seen = wheel.infolist(), set()
    if len(members) > MAX_FILES or sum(member.file_size for member in members) > MAX_UNPACKED:
        raise ValueError(f"it unpacks to over {MAX_FILES:,} files or {MAX_UNPACKED:,} bytes.")
    for member in members:
        plain = stat.S_IFMT(member.external_attr >> 16) in (0, stat.S_IFREG, stat.S_IFDIR)
        if not (plain and is_safe_path(member.orig_filename)) or member.filename.casefold() in seen:
            raise ValueError(f"it holds {member.orig_filename!r}: an unsafe path, a link or a duplicate.")
        seen.add(member.filename.casefold())


def _check_metadata(settings: Settings, wheel: zipfile.ZipFile, name: str) -> metadata.Distribution:
    infos = [
        path for path in zipfile.Path(wheel).iterdir() if path.name.endswith((".dist-info", ".egg-info"))
    ]
    if len(infos) != 1 or not all((infos[0] / file).is_file() for file in ("METADATA", "WHEEL")):
        raise ValueError("it is not a wheel. Only wheels are taken, since building anything else runs code.")
    found = metadata.PathDistribution(infos[0])
    about = found.metadata.json
    if finding.canonical(str(about.get("name"))) != name:
        raise ValueError(f"the wheel is that of {about.get('name')!r}.")
    points = {plugin.name for plugin in finding.declared(found)}
    if not points:
        raise ValueError(f"it has no entry point in the group {finding.GROUP}.")
    finding.require_unblocked(settings, *points)
    if name == "agent-ext" or points & SHIPPED.keys():
        raise ValueError("it takes the name of a part of the agent.")
    written = re.findall(r"^Tag: *(\S+)", found.read_text("WHEEL") or "", re.MULTILINE)
    tags = {tag for text in written for tag in parse_tag(text)}
    python = SpecifierSet(str(about.get("requires_python", "")))
    if tags.isdisjoint(sys_tags()) or "{}.{}.{}".format(*sys.version_info) not in python:
        raise ValueError("it is built for another system, or another version of Python.")
    return found


def _check_modules(settings: Settings, wheel: zipfile.ZipFile, name: str) -> None:
    others = finding.sites() + [str(path) for own, path in finding.installed(settings).items() if own != name]
    for top in {path.partition("/")[0].partition(".")[0] for path in wheel.namelist()} - {"", "__pycache__"}:
        if top in (*sys.stdlib_module_names, "agent_ext") or PathFinder.find_spec(top, others):
            raise ValueError(f"its module `{top}` has the name of one that is already installed.")


def _unmet(distribution: metadata.Distribution) -> list[str]:
    missing = []
    for needed in map(Requirement, distribution.requires or []):
        if needed.marker is None or needed.marker.evaluate({"extra": ""}):
            have = next(iter(metadata.distributions(name=needed.name, path=finding.sites())), None)
            if have is None or not needed.specifier.contains(have.version, prereleases=True):
                needed.marker = None
                missing.append(str(needed))
    return missing
