"""The engine's one interface: its routes and slash commands, which importing these modules registers.

A route's docstring describes it in the OpenAPI document.
"""

from .. import transfer  # noqa: F401
from ..routing import Stream, find
from . import archive, assist, branches, condensing, mcp_servers, mentions, pipeline, skills, wiki  # noqa: F401
from .catalogues import catalogue, health, providers, set_up_provider
from .messages import cancel_run, chat
from .sessions import change_session, list_sessions, read_session

__all__ = [
    "Stream",
    "cancel_run",
    "catalogue",
    "change_session",
    "chat",
    "find",
    "health",
    "list_sessions",
    "providers",
    "read_session",
    "set_up_provider",
]
