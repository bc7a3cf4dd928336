"""`%agent` and `%%agent`."""

import inspect
import keyword
import sys
from contextlib import closing
from typing import Any

import msgspec
from msgspec.structs import replace

from .. import introspect, schemas
from ..api import Caller, Frame, MemorySql, Prompt
from ..client import asking, attaching, cell
from ..client.attendant import Attendant
from ..errors import AgentError, BadRequest, RunFailed
from ..events import AgentEnd, Answer, Request
from ..markdown import code_in
from ..messages import Json, well_formed
from . import connection, frames, syntax
from .view import CellView


class Magic:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._last_error = ""
        self._last_seen: object = None
        self._changed: dict[str, dict[str, tuple[str, str]]] = {}
        """For each cell, the variables that its agent changed: as they were, and as it left them."""
        self._output: Any = None
        self._executed = False

    def agent(self, line: str, body: str = "") -> Any:
        """Ask the agent, which works in this notebook's directory and kernel.

        %agent TEXT
        %agent /COMMAND        `%agent /help` lists the commands
        %%agent [OPTIONS] [TEXT]
        TEXT

        --model M        provider/model, for this cell
        --scope S        ask, research, plan, coding or computer_use
        --tools A,B      offer these tools only
        --session NAME   join the workspace's conversation of that name
        --attach FILE    send an image or a document; can be repeated
        --yes            approve what would have been asked
        --code           put the code in a new cell, and run nothing
        --fresh          ask the model again, rather than replay its earlier replies
        --output TYPE    make the answer a value of that type, or of that JSON Schema
        --to VAR         keep the answer in a variable
        """
        try:
            return self._ask(*syntax.split(well_formed(line), well_formed(body)))
        except KeyboardInterrupt:
            raise _Stopped from None

    agent._ipython_magic_no_var_expand = True  # type: ignore[attr-defined]

    def _ask(self, options: dict[str, str], text: str) -> Any:
        if "help" in options or text == "-h":
            return print(inspect.getdoc(self.agent))
        if options and not text:
            raise BadRequest("The message is empty. Write it after the options, or on the lines below them.")
        if not options.get("to", "name").isidentifier() or keyword.iskeyword(options.get("to", "")):
            raise BadRequest(f"--to needs a variable's name, not `{options['to']}`.")
        name = options.get("session", "")
        if text == "/chat":
            from IPython.display import display

            from .. import ChatPanel

            return display(ChatPanel(name))
        link = connection.current()
        if text.lower().split(maxsplit=1)[:1] == ["/sql"] and (frames.library() or "to" in options):
            return self._query(link, name, text.lstrip()[4:], options.get("to"))
        self._output, schema = self._output_type(options.get("output"))
        caller = self._caller(text, shared=bool(name))
        prompt = Prompt(
            text or "/help",
            model=options.get("model"),
            scope=options.get("scope"),
            tools=tuple(options["tools"].replace(",", " ").split()) if "tools" in options else None,
            approve=True if "yes" in options else None,
            attachments=attaching.upload(link.client, options.get("attach", "").splitlines()),
            kernel_id=link.kernel_id,
            caller=caller,
            output=schema,
            replay=cell.replay_mode(fresh="fresh" in options),
            code_only="code" in options,
        )
        self._executed = False
        end = link.in_session(name, lambda id: self._follow(link, id, prompt))
        if end.status == "cancelled":
            raise KeyboardInterrupt
        if end.status != "done":
            raise RunFailed(end.error)
        if "code" in options:
            self._shell.set_next_input(code_in(end.text))
        if "to" in options:
            self._shell.user_ns[options["to"]] = (
                end.text if schema is None else schemas.convert(end.output, self._output)
            )
        if caller.cell:
            self._note_changes(
                caller, introspect.variables() if self._executed or "to" in options else caller.variables
            )
        return None

    def _query(self, link: connection.Link, name: str, sql: str, to: str | None) -> Any:
        found = link.in_session(
            name, lambda id: link.client.call("POST", "memory/sql", MemorySql(sql, session=id))
        )
        frame = frames.data_frame(msgspec.convert(found, Frame))
        return self._shell.user_ns.update({to: frame}) if to else frame

    def _output_type(self, expression: str | None) -> tuple[Any, Json | None]:
        if expression is None:
            return None, None
        try:
            kind = eval(expression, self._shell.user_ns)
            return kind, schemas.schema_of(kind)
        except Exception as error:
            raise BadRequest(
                f"--output needs a type or a JSON Schema, and `{expression}` gave: {error}"
            ) from None

    def _caller(self, text: str, shared: bool) -> Caller:
        caller = cell.caller(text, self._users_last_error())
        request = self._shell.get_parent() if hasattr(self._shell, "get_parent") else {}
        # Going back in a shared conversation would drop what others have said since.
        id = "" if shared else str(request.get("metadata", {}).get("cellId") or "")
        if not id:
            return caller
        changed, now = self._changed.get(id, {}), caller.variables
        before = {name: was for name, (was, left) in changed.items() if now.get(name, "") == left}
        return replace(caller, cell=id, execution=request["header"]["msg_id"], before=before)

    def _note_changes(self, caller: Caller, now: dict[str, str]) -> None:
        """What a cell itself made is no reason to ask the model again when that cell is run again."""
        was = caller.variables | caller.before
        names = {name for name, _ in was.items() ^ now.items()}
        pairs = {name: (was.get(name, ""), now.get(name, "")) for name in names}
        self._changed[caller.cell] = {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}

    def _follow(self, link: connection.Link, session_id: str, prompt: Prompt) -> AgentEnd:
        def respond(request: Request) -> Answer | None:
            if request.kind == "check":
                return Answer(text=schemas.objection(msgspec.json.decode(request.text), self._output))
            if request.kind in ("execute", "inspect"):
                self._executed = True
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
        if error is not self._last_seen and not isinstance(error, AgentError | KeyboardInterrupt):
            self._last_seen, self._last_error = error, introspect.last_error()
        return self._last_error


class _Stopped(KeyboardInterrupt):
    def _render_traceback_(self) -> list[str]:
        return ["The agent was stopped."]


_Stopped.__name__ = "KeyboardInterrupt"


def load_ipython_extension(shell: Any) -> None:
    """The server loads this module by its own name, so that `%load_ext agent_ext` prints nothing there."""
    if syntax.protect not in shell.input_transformers_cleanup:
        shell.register_magic_function(Magic(shell).agent, "line_cell", "agent")
        shell.input_transformers_cleanup.insert(0, syntax.protect)
