"""What the engine knows of the program around it. The Jupyter server fills this in."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..interfaces import Kernel
from ..notebooks.document import Library
from ..notebooks.tabs import Tabs


@dataclass(frozen=True)
class Place:
    """Where the user writes from."""

    notebook: Path | None = None
    kernel: Kernel | None = None


class Host:
    overrides: Mapping[str, Any] = {}
    """Settings from Jupyter's own configuration."""
    root: Path | None = None
    """Workspaces lie under this, unless they are registered."""
    secrets: tuple[str, ...] = ()
    own_kernel: Kernel | None = None
    tabs = Tabs()

    @cached_property
    def notebooks(self) -> Library:
        return Library(self.tabs)

    def is_open(self, notebook: Path | None) -> bool:
        """Whether a browser tab has it open."""
        return notebook is not None and self.notebooks.open(notebook).is_open

    async def locate(self, notebook: str | Path | None, kernel_id: str | None) -> Place:
        return Place(Path(notebook).resolve() if notebook else None, self.own_kernel if kernel_id else None)
