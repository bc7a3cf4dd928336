"""An example plugin: a tool with a setting, a slash command, a skill and a work pack."""

from pathlib import Path

from traitlets import HasTraits, Int

from agent_ext import Context, ToolError, tool

METRES = {"mm": 0.001, "m": 1, "km": 1000, "in": 0.0254, "ft": 0.3048, "mi": 1609.344}


class Options(HasTraits):
    digits = Int(6, min=1, help="Significant digits in a result.")


@tool(effect="read")
def convert_length(context: Context, value: float, unit: str, to: str) -> str:
    """Convert a length from one unit to another."""
    if not {unit, to} <= METRES.keys():
        raise ToolError(f"The units are {', '.join(METRES)}.")
    digits = context.options("units", Options).digits
    return f"{value * METRES[unit] / METRES[to]:.{digits}g} {to}"


def units(context: Context, argument: str) -> str:
    """List the units of length"""
    return ", ".join(METRES)


COMMANDS = {"units": units}
GUIDANCE = Path(__file__).parent
