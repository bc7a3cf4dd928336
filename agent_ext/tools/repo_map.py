"""A map of the workspace that fits a budget."""

from functools import partial
from typing import Annotated

from msgspec import Meta

from ..child import Overrun, in_child
from ..errors import ToolError
from ..tooling import Context, tool
from .reading import PARSING_MEGABYTES, reads_path
from .survey import Survey

SURVEY_SECONDS = 20.0
CHARACTERS_PER_TOKEN = 3
"""Paths and signatures take more tokens than prose."""


@tool(effect="read", describe=reads_path, discreet=True)
async def repo_map(context: Context, path: str = ".", tokens: Annotated[int, Meta(ge=150)] = 2000) -> str:
    """See a project at a glance: its files and their main definitions, the most referenced first.

    Args:
        tokens: The most that the map may take.
    """
    room = min(tokens * CHARACTERS_PER_TOKEN, context.settings.limits.result_characters)
    start = context.workspace.directory(path)
    survey = Survey(context.workspace, context.run.secrets, start, room, SURVEY_SECONDS)
    try:
        return await in_child(partial(survey.text), SURVEY_SECONDS * 2, PARSING_MEGABYTES, context.stopped)
    except Overrun:  # Its text might quote a file.
        raise ToolError("The map couldn't be finished. Give a narrower `path`.") from None
