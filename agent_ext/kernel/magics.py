"""`%agent` and `%%agent`."""

import sys
from contextlib import closing
from typing import Any

from .. import introspect
from ..api import Prompt
from ..client import asking, cell
from ..client.attendant import Attendant
from ..errors import AgentError, BadRequest, NotFound, RunFailed
from ..events import AgentEnd, Answer, Request
from ..messages import well_formed
from . import connection, syntax
from .markdown import code_in
from .view import CellView


class Magic:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._last_error = ""
        self._last_seen = 0

    def agent(self, line: str, body: str = "") -> None:
        """Ask the agent, which works in this notebook's directory and kernel.

        %agent TEXT
        %agent /COMMAND        `%agent /help` lists the commands
        %%agent [OPTIONS] [TEXT]
        TEXT

        --model M        provider/model, for this cell
        --scope S        ask, research, plan, coding or computer_use
        --tools A,B      offer these tools only
        --session NAME   join the workspace's conversation of that name
        --yes            approve what would have been asked
        --code           put the code in a new cell, and run nothing
        --to VAR         keep the answer in a variable
        """
        try:
            self._ask(*syntax.split(well_formed(line), well_formed(body)))
        except KeyboardInterrupt:
            raise _Stopped from None

    agent._ipython_magic_no_var_expand = True  # type: ignore[attr-defined]

    def _ask(self, options: dict[str, str], text: str) -> None:
        if not options.get("to", "name").isidentifier():
            raise BadRequest(f"--to needs a variable's name, not `{options['to']}`.")
        if text == "/chat":
            from IPython.display import display

            from .. import ChatPanel

            return display(ChatPanel())  # type: ignore[no-any-return]
        link, name = connection.current(), options.get("session", "")
        prompt = Prompt(
            text or "/help",
            model=options.get("model"),
            scope=options.get("scope"),
            tools=tuple(options["tools"].replace(",", " ").split()) if "tools" in options else None,
            approve=True if "yes" in options else None,
            kernel_id=link.kernel_id,
            caller=cell.caller(text, self._users_last_error()),
            code_only="code" in options,
        )
        try:
            end = self._follow(link, link.session_id(name), prompt)
        except NotFound:
            # The session was deleted in the panel.
            link.sessions.pop(name, None)
            end = self._follow(link, link.session_id(name), prompt)
        if end.status == "cancelled":
            raise KeyboardInterrupt
        if end.status != "done":
            raise RunFailed(end.error)
        if "code" in options:
            self._shell.set_next_input(code_in(end.text))
        if "to" in options:
            self._shell.user_ns[options["to"]] = end.text
        return None

    def _follow(self, link: connection.Link, session_id: str, prompt: Prompt) -> AgentEnd:
        def respond(request: Request) -> Answer | None:
            if request.kind in ("execute", "inspect"):
                return cell.serve(self._shell, request, getattr(link.client, "token", ""))
            return None if request.buttons else asking.ask(request, input)

        view, attendant = CellView(self._shell), Attendant(link.client, respond)
        link.client.listen("POST", f"sessions/{session_id}/chat?stream=true", prompt, attendant.post)
        try:
            with closing(attendant.events(view.patience)) as events:
                for event in events:
                    view.show(event)
        finally:
            view.flush(final=True)
        assert isinstance(event, AgentEnd)
        return event

    def _users_last_error(self) -> str:
        """A failed `%agent` replaces Python's last error, but it isn't what `/fix` means."""
        error = getattr(sys, "last_value", None)
        if id(error) != self._last_seen and not isinstance(error, AgentError | KeyboardInterrupt):
            self._last_seen, self._last_error = id(error), introspect.last_error()
        return self._last_error


class _Stopped(KeyboardInterrupt):
    def _render_traceback_(self) -> list[str]:
        return ["The agent was stopped."]


_Stopped.__name__ = "KeyboardInterrupt"


def load_ipython_extension(shell: Any) -> None:
    shell.register_magic_function(Magic(shell).agent, "line_cell", "agent")
    if syntax.protect not in shell.input_transformers_cleanup:
        shell.input_transformers_cleanup.insert(0, syntax.protect)
