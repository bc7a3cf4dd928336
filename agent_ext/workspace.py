"""The directory that tools may touch."""

import os
from dataclasses import dataclass
from pathlib import Path

from .errors import Refused, ToolError


@dataclass(frozen=True)
class Workspace:
    root: Path
    """With symbolic links resolved."""
    protected: tuple[Path, ...] = ()
    """The extension's own data and configuration, resolved likewise."""

    def resolve(self, path: str | Path) -> Path:
        """Where a path really leads. Raises `Refused` if that is out of bounds."""
        try:
            real = Path(os.path.realpath(self.root / os.path.expanduser(path)))
        except ValueError as error:
            raise ToolError(f"{str(path)!r} is not a valid path: {error}.") from None
        if not real.is_relative_to(self.root):
            raise Refused(f"{path} is outside the workspace. Use a path inside it, relative to its root.")
        if self.protects(real):
            raise Refused(
                f"{path} belongs to the agent's own data or configuration, which no tool may touch."
            )
        return real

    def protects(self, real: Path) -> bool:
        # A workspace may itself lie within the data directory, as the outputs folder does.
        return any(real.is_relative_to(p) and p not in self.root.parents for p in self.protected)

    def hides(self, real: Path) -> bool:
        return any(part.startswith(".") for part in real.relative_to(self.root).parts)

    def relative(self, real: Path) -> str:
        return real.relative_to(self.root).as_posix()
