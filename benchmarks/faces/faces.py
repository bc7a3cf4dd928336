"""Each face, as a user drives it. `join` enters a named session; `turn` sends a message, and returns the
seconds until its answer is whole."""

import subprocess
import sys
import time
from pathlib import Path

from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect

from tests.browser.driver import Chat
from tests.mcp_clients import connect

# From Enter to the frame that shows the ended turn.
TIME_TURN = """(root, message) => {
    window.turnTook = new Promise(done => root.addEventListener('keydown', ({timeStamp}) => {
        const look = () => {
            const last = [...root.querySelectorAll('article')].at(-1);
            const ended = last?.textContent.includes(message) && last.dataset.status === 'done';
            ended ? done((performance.now() - timeStamp) / 1000) : requestAnimationFrame(look);
        };
        look();
    }, {once: true, capture: true}));
}"""


class Face:
    has_variables = True

    def __init__(self, bench):
        self.bench = bench

    def join(self, session):
        self.session = session

    def turn(self, message, call):
        began = time.perf_counter()
        self.send(message, call)
        return time.perf_counter() - began

    def told(self):
        """The result of the last call, as its caller got it."""
        return [m["content"] for m in self.bench.model.requests[-1]["messages"] if m["role"] == "tool"][-1]

    def run(self, code):
        cell = self.bench.notebook.run(code)
        assert cell.status == "ok", cell.error


class Panel(Face):
    def __init__(self, bench):
        self.bench, self.chat = bench, bench.lab.show_chat()

    def join(self, session):
        self.chat.open_session(session)
        expect(self.chat.last).to_be_visible()

    def turn(self, message, call):
        self.chat.input.fill(message)
        self.chat.root.evaluate(TIME_TURN, message)
        self.chat.input.press("Enter")
        return self.chat.page.evaluate("turnTook")


class Widget(Panel):
    def __init__(self, bench):
        bench.lab.command("notebook:run-all-cells")
        self.bench, self.chat = bench, Chat(bench.lab.page.locator(".jp-NotebookPanel"))


class Magic(Face):
    def send(self, message, call):
        tools = f"--tools {call[0]}" if call else ""
        self.run(f'%%agent --session "{self.session}" {tools}\n{message}')


class Python(Face):
    """In the notebook's kernel, with an engine of its own."""

    def join(self, session):
        self.run(f"from agent_ext import Agent\n_agent = Agent(session={session!r})")

    def send(self, message, call):
        self.run(f"_agent.run({message!r});")


class REST(Face):
    def join(self, session):
        self.id = self.bench.session(session)

    def send(self, message, call):
        self.bench.chat(self.id, message, notebook=self.bench.notebook.path)


class CLI(Face):
    """A new process for each message."""

    has_variables = False

    def send(self, message, call):
        program, server = Path(sys.executable).with_name("jupyter-agent"), self.bench.server
        command = [program, "run", message, "--session", self.session, "--workspace", self.bench.folder]
        subprocess.run(command, env=server.environ, stdin=subprocess.DEVNULL, capture_output=True, check=True)


class MCP(Face):
    """The client makes the tool call itself, and a message goes to `ask_agent`."""

    def join(self, session):
        stack, terms = self.bench.stack, {"workspace": self.bench.folder.name}
        self.portal = stack.enter_context(start_blocking_portal())
        connecting = connect(self.bench.server, "auto", terms, name=session.rpartition(" ")[2])
        self.client = stack.enter_context(self.portal.wrap_async_context_manager(connecting))

    def send(self, message, call):
        self.result = self.portal.call(self.client.call_tool, *call or ("ask_agent", {"message": message}))
        assert not self.result.is_error, self.told()

    def told(self):
        return self.result.content[0].text


FACES = [Panel, Widget, Magic, Python, REST, CLI, MCP]
