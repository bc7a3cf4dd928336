"""Where conversations are kept."""

from .store import DuckStore

__all__ = ["DuckStore"]
