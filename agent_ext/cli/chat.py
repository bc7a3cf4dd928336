"""`jupyter agent chat`."""

import argparse
import sys
from contextlib import closing, suppress
from pathlib import Path

import msgspec
from prompt_toolkit import PromptSession
from prompt_toolkit.completion import WordCompleter
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from .. import events
from ..api import NewSession, Prompt, SessionView
from ..client import local
from ..client.attendant import Attendant
from ..errors import AgentError, BadRequest
from ..messages import visible, well_formed
from . import sessions
from .options import add_options, settings_of
from .rendering import wrapped
from .screen import Screen
from .terminal import BOLD, DIM, columns, paint

LEAVING = ("/exit", "/quit")
KEYS = (
    "Enter sends, and Alt-Enter begins a new line. Ctrl-C stops a turn, Ctrl-D leaves, /help lists commands."
)
REMEMBERED_SESSIONS = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_options(parser)
    parser.add_argument(
        "--resume", metavar="SESSION", nargs="?", const="", help="continue one; default: the latest here"
    )


def _keys() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter")
    def send(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        if buffer.document.text_before_cursor.endswith("\\"):
            buffer.delete_before_cursor()
            buffer.insert_text("\n")
        else:
            buffer.validate_and_handle()

    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    return keys


class Chat:
    def __init__(self, session_id: str, approve: bool) -> None:
        self._client, self._id, self._approve = local.shared(), session_id, approve
        self.used = False

    def _history(self, workspace: str) -> History:
        folder = self._client.engine.setup.history
        recent = sessions.listed(workspace, REMEMBERED_SESSIONS)
        newest_first = [line for s in recent for line in FileHistory(folder / s.id).load_history_strings()]
        return InMemoryHistory(newest_first[::-1])

    def _remember(self, text: str) -> None:
        setup = self._client.engine.setup
        with suppress(OSError):  # The message itself will report a data directory that can't be written.
            setup.history.mkdir(0o700, exist_ok=True)
            (setup.history / self._id).touch(0o600)
            FileHistory(setup.history / self._id).store_string(setup.secrets.redact(text))

    def _greet(self, view: SessionView) -> None:
        setup = self._client.engine.setup
        try:
            model = self._client.submit(setup.catalog.model(view.model, Path(view.workspace))).result().name
        except AgentError:
            model = "no model yet"
        print(paint(visible(f"{model} · {view.scope or setup.settings.scope} · {view.workspace}"), BOLD))
        print(paint(wrapped(KEYS, columns()), DIM))
        screen = Screen()
        if view.turns:
            screen.print(paint(visible(f"Continuing “{view.title}”, after turn {len(view.turns)}:"), DIM))
        for message in (message for message in view.messages if message["turn_id"] == view.turns[-1].id):
            if message["role"] == "user":
                screen.print(f"> {visible(message['content'][:2000])}")
            elif message["role"] == "assistant":
                screen.markdown(message["content"])

    def converse(self) -> None:
        view = msgspec.convert(self._client.call("GET", f"sessions/{self._id}"), SessionView)
        self._greet(view)
        offered = self._client.call("GET", f"tools?session={self._id}")["commands"]
        commands = {f"/{c['name']}": c["description"].replace("`", "") for c in offered} | {
            LEAVING[0]: "Leave"
        }
        reader: PromptSession[str] = PromptSession(
            [("bold ansicyan", "> ")],
            multiline=True,
            prompt_continuation="  ",
            history=self._history(view.workspace),
            completer=WordCompleter(list(commands), meta_dict=commands, sentence=True),
            key_bindings=_keys(),
            reserve_space_for_menu=4,
        )
        while True:
            print()
            try:
                text = well_formed(reader.prompt())
                if text.strip() in LEAVING:
                    return
                if text.strip():
                    self._turn(text)
            except KeyboardInterrupt:
                continue
            except EOFError:
                return

    def _turn(self, text: str) -> None:
        screen, run_id, self.used = Screen(), "", True
        self._remember(text)
        attendant = Attendant(self._client, screen.ask)
        prompt = Prompt(text, approve=self._approve or None)
        try:
            self._client.listen("POST", f"sessions/{self._id}/chat?stream=true", prompt, attendant.post)
            with closing(attendant.events(lambda: 0.1)) as stream:
                for event in stream:
                    run_id = event.run_id if event else run_id
                    screen.show(event) if event else screen.tick()
        except KeyboardInterrupt:
            if run_id:
                end = self._client.call("POST", f"runs/{run_id}/cancel")
                screen.show(msgspec.convert(end, events.AgentEnd))
        except AgentError as error:
            screen.error(str(error))
        finally:
            screen.clear()


def main(options: argparse.Namespace) -> int:
    if not (sys.stdin and sys.stdin.isatty()):
        raise BadRequest("`chat` needs a terminal. To send a prompt from a pipe, use `jupyter agent run`.")
    client, workspace = local.shared(), options.workspace
    if options.resume is not None and options.session:
        raise BadRequest("Give either --resume or --session.")
    if options.resume is None:
        id = client.call("POST", "sessions", NewSession(workspace, name=options.session or ""))["id"]
    else:
        id = (sessions.find(options.resume, workspace) if options.resume else sessions.latest(workspace)).id
    chat = Chat(id, options.yes)
    try:
        if settings := settings_of(options):
            client.call("PATCH", f"sessions/{id}", settings)
        chat.converse()
    finally:
        if not (chat.used or options.session or options.resume is not None):
            client.call("DELETE", f"sessions/{id}")
        # At exit it would be too late for work that needs a thread.
        client.submit(client.engine.close_session(id)).result()
    if chat.used:
        print(paint(f"To go on: jupyter agent chat --resume {id[: sessions.SHORT]}", DIM))
    return 0
