"""A map of the workspace that fits a budget."""

from functools import partial
from typing import Annotated

from msgspec import Meta

from ..child import Overrun, in_child
from ..errors import ToolError
from ..tooling import Action, Context, tool
from .mapping import Survey

SURVEY_SECONDS = 20.0
_MEGABYTES = 1500
CHARACTERS_PER_TOKEN = 3
"""Paths and signatures take more tokens than prose."""


def _describe(context: Context, path: str, tokens: int) -> Action:
    return Action(frozenset({"read"}), reads=(context.workspace.resolve(path),))


@tool(effect="read", describe=_describe, discreet=True)
async def repo_map(context: Context, path: str = ".", tokens: Annotated[int, Meta(ge=150)] = 2000) -> str:
    """See a project at a glance: its files and their main definitions, the most referenced first.

    Args:
        tokens: The most that the map may take.
    """
    start, secrets = context.workspace.resolve(path), context.run.secrets
    if not start.is_dir():
        raise ToolError(f"{path} is not a directory. Give one in the workspace, or leave it out.")
    room = min(tokens * CHARACTERS_PER_TOKEN, context.settings.limits.result_characters)
    survey = Survey(context.workspace, secrets, start, room, SURVEY_SECONDS)
    try:
        return await in_child(partial(Survey.text, survey), SURVEY_SECONDS * 2, _MEGABYTES, context.stopped)
    except Overrun:  # Its text might quote a file.
        raise ToolError("The map couldn't be finished. Give a narrower `path`.") from None
