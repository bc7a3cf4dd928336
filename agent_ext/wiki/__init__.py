"""A workspace's lasting memory: short linked pages, each fact with the turn that it came from."""

from .pages import Page, Wiki
from .recall import quoted, recall

__all__ = ["Page", "Wiki", "quoted", "recall"]
