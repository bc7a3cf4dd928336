"""Every error says what happened and what to do next, in the same words on every face.

AgentError
├── ConfigError        a setting is wrong, or no model is set up
│   └── Locked         the administrator's policy forbids it
├── BadRequest         the caller's input
│   ├── NotFound
│   └── Conflict
├── ProviderError      the model service
│   └── ContextOverflow
├── ReplayMiss         replay is strict, and no recorded reply fits
├── StoreError         the database
├── ToolError          goes to the model as the call's result
│   └── Refused
├── RowError           stands in for the output of a row that `map` has none for
└── RunFailed          a run ended with no answer
"""

from typing import Any


class AgentError(Exception):
    status = 500
    """The HTTP status that REST reports this with."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a stack, which would only bury the advice."""
        return [f"{type(self).__name__}: {self}"]


class ConfigError(AgentError):
    status = 503


class Locked(ConfigError):
    status = 403


class BadRequest(AgentError):
    status = 400


class NotFound(BadRequest):
    status = 404


class Conflict(BadRequest):
    status = 409


class ProviderError(AgentError):
    status = 502


class ContextOverflow(ProviderError):
    """The request is longer than the model's context."""


class ReplayMiss(AgentError):
    status = 409


class StoreError(AgentError):
    status = 503


class ToolError(AgentError):
    """Raise this in a tool to give the model exactly this text as a failed result."""

    status = 400


class Refused(ToolError):
    """Policy forbids the call, and no approval can change that."""

    status = 403


class RowError(AgentError):
    pass


class RunFailed(AgentError):
    result: Any = None
    """From `Agent`, the run's `Result`: its status, its usage and what was said so far."""
