"""An agent for Jupyter. Every public name loads on first use, so importing this costs nothing."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    "Action": "tooling",
    "Agent": "agent",
    "AgentError": "errors",
    "Answer": "events",
    "ChatPanel": "kernel.widget",
    "Context": "tooling",
    "Image": "messages",
    "Message": "messages",
    "Model": "interfaces",
    "Result": "api",
    "RowError": "errors",
    "RunFailed": "errors",
    "ScriptedProvider": "providers.scripted",
    "ToolError": "errors",
    "ToolResult": "messages",
    "load_ipython_extension": "kernel.magics",
    "subscribe": "engine.runs",
    "tool": "tooling",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def _jupyter_server_extension_points() -> list[dict[str, Any]]:
    module = f"{__name__}.server.extension"
    return [{"module": module, "app": import_module(module).AgentExtension}]
