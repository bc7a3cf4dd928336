"""Model services. `Catalog` turns a model's name into something that replies."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .catalog import Catalog

__all__ = ["Catalog"]


def __getattr__(name: str) -> Any:
    # On first use, so that a user who wants only `scripted` loads only that.
    if name != "Catalog":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .catalog import Catalog

    return Catalog
