"""Writes reference.md from the code: `python docs/make_reference.py`. A test checks that it is current."""

import inspect
from pathlib import Path

from traitlets import HasTraits

from agent_ext.config import Settings
from agent_ext.engine import routes
from agent_ext.engine.commands import COMMANDS
from agent_ext.engine.routing import ROUTES
from agent_ext.harness.policy import SCOPES
from agent_ext.plugins import shipped

assert routes, "importing it registers the routes and commands"


def table(title, head, rows):
    lines = [head, ["---"] * len(head), *rows]
    return f"## {title}\n\n" + "".join(
        f"| {' | '.join(c.replace('|', '&#124;') for c in line)} |\n" for line in lines
    )


def settings(section, prefix=""):
    for name, trait in section.class_traits().items():
        item = getattr(trait, "_trait", None)
        inner = getattr(item or trait, "klass", None)
        default = trait.default_value
        shown = (
            f"`{str(default).lower()}`"
            if isinstance(default, bool | int | float | str) and default != ""
            else ""
        )
        choices = f" One of {', '.join(f'`{v}`' for v in trait.values)}." if hasattr(trait, "values") else ""
        yield f"`{prefix}{name}`", shown, trait.help + choices
        if isinstance(inner, type) and issubclass(inner, HasTraits):
            yield from settings(inner, f"{prefix}{name}{'[]' if item else ''}.")


def tools():
    for name, tool in shipped().tools.items():
        parameters = tool.spec.parameters
        arguments = ", ".join(
            p if p in parameters.get("required", ()) else f"[{p}]" for p in parameters["properties"]
        )
        scopes = [key for key, scope in SCOPES.items() if scope.offers(tool) and scope.starts_with(tool)]
        yield f"`{name}({arguments})`", ", ".join(scopes), tool.spec.description


def reference():
    described = [
        (f"`{route.method} {route.path}`", route.permission, " ".join(inspect.getdoc(route.function).split()))
        for route in sorted(ROUTES, key=lambda route: (route.path, route.method))
    ]
    commands = [(f"`/{name}`", command.__doc__) for name, command in sorted(COMMANDS.items())]
    return "\n".join(
        [
            "# Reference\n\nWritten from the code by `python docs/make_reference.py`.\n",
            table("Settings", ["Key", "Default", "Meaning"], settings(Settings)),
            table("Slash commands", ["Command", "What it does"], commands),
            table("Tools", ["Tool", "Offered unpicked in", "As the model is told"], tools()),
            table("Routes", ["Route", "Needs", "Purpose"], described),
        ]
    )


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), "utf-8")
