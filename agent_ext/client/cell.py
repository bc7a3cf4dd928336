"""Runs the agent's code inside the cell that is waiting for it."""

import asyncio
import functools
import os
import sys
from collections.abc import Coroutine
from contextlib import ExitStack, suppress
from typing import Any

from .. import introspect
from ..api import Caller, ReplayMode, mentions
from ..errors import AgentError, ConfigError
from ..events import Answer, Request
from ..messages import Json, well_formed
from ..outputs import Outputs
from ..secrets import Secrets

_LAST_ERROR = ("last_type", "last_value", "last_traceback", "last_exc")
_TOLD = ("text/plain", "text/markdown", "image/png", "image/jpeg")


def current_shell() -> Any:
    ipython = sys.modules.get("IPython")
    return ipython.get_ipython() if ipython else None


def replay_mode(wanted: bool = True, fresh: bool = False) -> ReplayMode | None:
    setting = os.environ.get("AGENT_EXT_REPLAY", "").strip().lower()
    if setting not in ("", "on", "off", "fresh", "strict"):
        raise ConfigError(f"AGENT_EXT_REPLAY must be `on`, `off`, `fresh` or `strict`, not `{setting}`.")
    if not (wanted or fresh) or setting == "off":
        return None
    return "strict" if setting == "strict" else "fresh" if fresh or setting == "fresh" else "on"


def caller(message: str, last_error: str = "") -> Caller:
    variables = {name: well_formed(text) for name, text in introspect.variables().items()}
    summaries = {
        name: well_formed(introspect.summary(name)) for name in mentions(message) if name in variables
    }
    return Caller(variables, summaries, well_formed(last_error))


def serve(shell: Any, request: Request, *secrets: str) -> Answer:
    """Answer an `execute` or an `inspect` request."""
    if request.kind == "inspect":
        return Answer(text=well_formed(introspect.summary(request.text)))
    from ..config import Settings
    from ..config_files import load, secrets_of

    try:
        settings = load()
    except AgentError:
        settings = Settings()
    return Answer(outputs=execute(shell, request.text, secrets_of(settings, *secrets)))


def execute(shell: Any, code: str, secrets: Secrets) -> list[Json]:
    """Show what the code shows, without secrets, and return it. Its errors don't fail the cell."""
    from unittest.mock import patch

    from IPython.core.page import display_page
    from jupyter_client.jsonutil import json_default

    outputs = Outputs()
    publish, stderr = shell.display_pub.publish, sys.stderr.write

    def write(name: str, original: Any, text: str) -> int:
        clean = secrets.redact(well_formed(text))
        # A terminal displays by printing.
        if not shell.display_pub.is_publishing:
            outputs.add("stream", {"name": name, "text": clean})
        original(clean)
        return len(text)

    def display(data: Json, metadata: Json | None = None, *, update: bool = False, **more: Any) -> None:
        data = secrets.redact_json(data)
        told = {kind: value for kind, value in data.items() if kind in _TOLD}
        text = {k: well_formed(v) if isinstance(v, str) else json_default(v) for k, v in told.items()}
        content = {
            "data": text or dict.fromkeys(data, ""),
            "metadata": {},
            "transient": more.get("transient"),
        }
        outputs.add("update_display_data" if update else "display_data", content)
        publish(data, metadata, update=update, **more)

    def clear(wait: bool = False) -> None:
        outputs.add("clear_output", {"wait": wait})

    def traceback(kind: type, error: BaseException, lines: list[str]) -> None:
        if kind is not KeyboardInterrupt:
            lines = [secrets.redact(well_formed(line)) for line in lines]
            evalue = secrets.redact(well_formed(str(error)))
            outputs.add("error", {"ename": kind.__name__, "evalue": evalue, "traceback": lines})
            stderr("\n".join(lines) + "\n")

    with ExitStack() as stack:
        for owner, name, value in (
            (sys.stdout, "write", functools.partial(write, "stdout", sys.stdout.write)),
            (sys.stderr, "write", functools.partial(write, "stderr", stderr)),
            (shell.display_pub, "publish", display),
            # Clearing would wipe the answer and the code above it.
            (shell.display_pub, "clear_output", clear),
            (shell.displayhook, "write_format_data", display),
            (shell.displayhook, "write_output_prompt", lambda: None),
            (shell.displayhook, "quiet", lambda: code.rstrip().endswith(";")),
            (shell, "_showtraceback", traceback),
            # `exit()` would end the kernel, and the user's variables with it.
            (shell, "ask_exit", sys.exit),
            # `/fix` and `%debug` are about the user's errors, not the agent's.
            *((sys, name, getattr(sys, name, None)) for name in _LAST_ERROR),
        ):
            stack.enter_context(patch.object(owner, name, value, create=True))
        stack.callback(setattr, shell, "loop_runner", shell.loop_runner)
        shell.loop_runner = _run_awaiting
        # The answer to `name?` would go to the front end's pager, and not to the model.
        stack.callback(shell.hooks.update, show_in_pager=shell.hooks.show_in_pager)
        shell.hooks.update(show_in_pager=lambda data, **_: display_page(data))
        result = shell.run_cell(code)
    error = result.error_before_exec or result.error_in_exec
    if isinstance(error, KeyboardInterrupt):
        raise KeyboardInterrupt
    shown = outputs.snapshot()
    if error and not any(output["output_type"] == "error" for output in shown):
        shown.append({"output_type": "error", "ename": type(error).__name__, "evalue": "", "traceback": []})
    return shown


@functools.cache
def _private_loop() -> asyncio.AbstractEventLoop:
    return asyncio.new_event_loop()


def _run_awaiting(cell: Coroutine[Any, Any, Any]) -> Any:
    """The kernel's own loop is held by the waiting cell, so it steps aside for a private one."""
    loop, outer = _private_loop(), asyncio._get_running_loop()
    with ExitStack() as stack:
        if outer:
            if task := asyncio.current_task():
                asyncio.tasks._leave_task(outer, task)
                stack.callback(asyncio.tasks._enter_task, outer, task)
            asyncio._set_running_loop(None)
            stack.callback(asyncio._set_running_loop, outer)
        running = loop.create_task(cell)
        try:
            return loop.run_until_complete(running)
        except KeyboardInterrupt:
            running.cancel()
            with suppress(asyncio.CancelledError):
                loop.run_until_complete(running)
            raise
