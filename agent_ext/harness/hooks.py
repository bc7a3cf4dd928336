"""The user's own functions, called before a prompt, around each tool and at the end of a run."""

import inspect
import runpy
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar

from ..errors import AgentError, ConfigError, Refused
from ..tooling import Context, invoke

T = TypeVar("T")
MOMENTS = ("before_prompt", "before_tool", "after_tool", "at_end")


class HookFile:
    """Loaded by path and not by name, so that nothing in a workspace can stand in for it."""

    def __init__(self, path: str) -> None:
        self._path = path

    @cached_property
    def functions(self) -> SimpleNamespace:
        try:
            found = runpy.run_path(self._path)
        except Exception as error:
            why = f"{type(error).__name__}: {error}"
            raise ConfigError(f"The hooks in {self._path} can't be loaded: {why}") from None
        return checked(SimpleNamespace(**found), Path(self._path).name)


def checked(hook: T, name: str = "") -> T:
    if not any(hasattr(hook, moment) for moment in MOMENTS):
        raise ConfigError(f"The hook {name or hook!r} defines none of {', '.join(MOMENTS)}.")
    return hook


async def apply(hooks: Sequence[object], moment: str, context: Context, value: T, *before: Any) -> T:
    """Each hook may return a replacement for `value`, or veto by raising. A hook that breaks vetoes too."""
    for hook in hooks:
        if (function := getattr(hook, moment, None)) is None:
            continue
        try:
            new = await invoke(function, context, *before, value)
        except AgentError:
            raise
        except Exception as error:
            why = context.run.secrets.redact(f"{type(error).__name__}: {error}")
            raise Refused(f"The hook {moment} failed, so this was stopped: {why}") from None
        if new is not None and not isinstance(new, type(value)):
            if inspect.iscoroutine(new):
                new.close()
            raise Refused(f"The hook {moment} must return a {type(value).__name__} or None, not {new!r:.80}.")
        value = value if new is None else new
    return value
