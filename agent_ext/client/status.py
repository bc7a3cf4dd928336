"""An output for what differs from one run to the next: usage, timings, the replay mark.

nbval compares all of an output but its metadata. So the words go there, and JupyterLab shows them from there.
"""

from ..messages import Json

STATUS = "application/vnd.agent-ext.status+json"


def status(lines: list[str]) -> tuple[Json, Json]:
    """The output's data, and its metadata."""
    return {STATUS: {}}, {"agent_ext": {"lines": lines}}
