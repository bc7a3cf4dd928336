"""The directory that tools may touch."""

import os
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from .errors import Refused, ToolError


def matches(relative: str, glob: str) -> bool:
    """In any case, and with all that lies below a match. A glob with no slash is a name at any depth."""
    path, glob = (
        f"/{relative}/".casefold(),
        glob.casefold().removeprefix("./").removesuffix("/**").rstrip("/"),
    )
    if "/" not in glob:
        return any(fnmatchcase(name, glob) for name in path.split("/") if name)
    return fnmatchcase(path, "/" + glob.lstrip("/").replace("**/", "*") + "/*")


def stamp(path: Path) -> tuple[int, ...]:
    """Changes whenever the file does."""
    about = path.stat()
    return about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns


def printable(name: str) -> str:
    """A file's name on one line, where it can't pass for other output."""
    return name if name.isprintable() else repr(name)


@dataclass(frozen=True)
class Workspace:
    root: Path
    """With symbolic links resolved."""
    protected: tuple[Path, ...] = ()
    """The extension's own data and configuration, resolved likewise."""
    barred: tuple[str, ...] = ()
    """Globs that the user's rules deny."""
    veiled: tuple[str, ...] = ()
    """Globs that count as hidden, such as those that their rules ask about."""

    @classmethod
    def at(cls, root: Path, protected: tuple[Path, ...]) -> "Workspace":
        """macOS and Windows keep a home's logins and start-up programs in folders that have no dot."""
        home = Path(os.path.realpath(os.path.expanduser("~")))
        folders = [home / "Library", home / "AppData"] if home.is_relative_to(root) else []
        veiled = tuple(f"/{folder.relative_to(root).as_posix()}" for folder in folders if folder.is_dir())
        return cls(root, protected, veiled=veiled)

    def resolve(self, path: str | Path) -> Path:
        """Where a path really leads. Raises `Refused` if that is out of bounds."""
        try:
            real = Path(os.path.realpath(self.root / os.path.expanduser(path)))
        except ValueError as error:
            raise ToolError(f"{str(path)!r} is not a valid path: {error}.") from None
        if not real.is_relative_to(self.root):
            raise Refused(f"{path} is outside the workspace. Use a path inside it, relative to its root.")
        if self._among(real, self.barred):
            raise Refused(f"A rule in the user's settings forbids this tool to touch {path}.")
        if self.protects(real):
            raise Refused(
                f"{path} belongs to the agent's own data or configuration, which no tool may touch."
            )
        return real

    def directory(self, path: str) -> Path:
        if not os.path.isdir(real := self.resolve(path)):
            raise ToolError(f"{path} is not a directory. Give one in the workspace, or leave it out.")
        return real

    def protects(self, real: Path) -> bool:
        # A workspace may itself lie within the data directory, as the outputs folder does.
        own = any(real.is_relative_to(p) and p not in self.root.parents for p in self.protected)
        return own or self._among(real, self.barred)

    def hides(self, real: Path) -> bool:
        dotted = any(part.startswith(".") for part in real.relative_to(self.root).parts)
        return dotted or self._among(real, self.veiled)

    def screens(self, real: str, start: Path) -> bool:
        """Whether a rule keeps a path out of a search that was allowed to begin at `start`."""
        if not (self.barred or self.veiled):
            return False
        veiled = tuple(glob for glob in self.veiled if not self._among(start, (glob,)))
        return self._among(Path(real), self.barred + veiled)

    def _among(self, real: Path, globs: tuple[str, ...]) -> bool:
        inside = bool(globs) and real != self.root and real.is_relative_to(self.root)
        return inside and any(matches(self.relative(real), glob) for glob in globs)

    def relative(self, real: Path) -> str:
        return real.relative_to(self.root).as_posix()
