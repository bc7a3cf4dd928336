"""What the engine knows of browser tabs. The server imports this at its start, so it stays light."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, Protocol

from jupyter_core.paths import jupyter_runtime_dir


class Stale(Exception):
    """The notebook, or who has it open, changed since it was read. Read it again."""


class Tab(Protocol):
    async def ask(self, path: Path, request: bytes) -> str:
        """Send JSON, and return the JSON that answers it. It is acted on at most once.

        Raises `Stale` if the tab is lost, in which case it may or may not have acted.
        """


class Tabs:
    """With no server, there are none. Paths are real ones, with links resolved."""

    def holder(self, path: Path) -> Tab | None:
        """The one tab that acts on this notebook."""
        return None

    def focus(self, path: Path) -> dict[str, Any] | None:
        """Where the user is in it, as its tab last said."""
        return None

    def active(self, within: Path) -> str | None:
        """The notebook that the user was last in, by its path under the server's root, if it lies there."""
        return None

    def alert(self) -> bool:
        """Have every tab show the requests that wait. False if there is no tab."""
        return False

    def tell(self, path: Path, news: Literal["saved", "reviews"]) -> None:
        """Have every tab that shows it catch up with its file, or with the changes to review."""

    def obstacle(self, path: Path) -> str:
        """Why its file must not be written, though no tab here holds it. This blocks."""
        import psutil

        for claims in Path(jupyter_runtime_dir()).glob("agent-tabs-*.json"):
            with suppress(OSError, ValueError, psutil.Error):
                pid = int(claims.stem.rpartition("-")[2])
                # A server that was killed leaves its file, and its process id may have been reused.
                alive = pid != os.getpid() and psutil.Process(pid).create_time() < claims.stat().st_mtime + 2
                if alive and str(path) in json.loads(claims.read_bytes()):
                    return (
                        "It is open in a JupyterLab that this agent doesn't run in. "
                        "The user can close it there, or ask in its Agent panel"
                    )
        return ""


def claim(paths: list[str]) -> None:
    """Tell the agents in other processes which notebooks this server's tabs have open."""
    file = Path(jupyter_runtime_dir(), f"agent-tabs-{os.getpid()}.json")
    with suppress(OSError):
        if paths:
            file.with_suffix(".tmp").write_text(json.dumps(paths))
            file.with_suffix(".tmp").replace(file)
        else:
            file.unlink()


def moved(path: Path, old: Path, new: Path) -> Path:
    """Where `path` is, now that a file or a directory has been renamed."""
    return new / path.relative_to(old) if path.is_relative_to(old) else path
