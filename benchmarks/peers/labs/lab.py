"""JupyterLab with nothing added, and what is done alike with every product that adds a chat to it."""

import json
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from playwright.sync_api import TimeoutError as PlaywrightTimeout

from tests.browser import driver
from tests.jupyter_server import JupyterServer, until

from ..environments import confinement, python
from ..table import Noted
from .model import ANSWER, Model

NOTEBOOK = "work.ipynb"
PATIENCE = 120
ARGUMENTS = [
    "--LabApp.expose_app_in_browser=True",
    "--LabApp.news_url=",
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
    # Its search for language servers starts processes, which would count as the server's.
    "--LanguageServerManager.autodetect=False",
]
WATCH = """performance.setResourceTimingBufferSize(10000);
for (const type of ['keydown', 'click'])
    addEventListener(type, event => window.acted = performance.timeOrigin + event.timeStamp, true)"""


def write_json(file, value):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(value))


class Lab(ExitStack):
    """A product's server, with a new home and a model of its own.

    A product with a chat adds `opening()`, the steps to that chat, which also sets the locators `input`,
    `stop` and `allow`; `cell_script(source)`, the fewest replies that add a cell at the end, run it and read
    its output; and `command_call(command)`.
    """

    name = "jupyterlab"
    magics = None
    """The extension to load, what must follow that, and the first line of a call."""
    steps = ()
    """What its screens ask of a user with no key set, from JupyterLab's page to a first answer."""

    def __init__(self, browser, scratch):
        super().__init__()
        self.browser, self.model = browser, self.enter_context(Model())
        home = Path(tempfile.mkdtemp(dir=scratch))
        environ = confinement(self.name, home, self.model.url)
        self.server = JupyterServer(
            home, *ARGUMENTS, module="jupyterlab", python=python(self.name), env=environ
        )
        for plugin, values in driver.LAB_SETTINGS.items():
            write_json(self.server.config_dir / f"lab/user-settings/{plugin}.jupyterlab-settings", values)
        self.configure()

    def configure(self):
        pass

    def start(self):
        self.enter_context(self.server)
        self.process = psutil.Process(self.server.process.pid)
        return self

    def settled(self):
        """Once the server is idle: its processor time, and its MiB with those of children but kernels."""
        spent = None
        while spent != (spent := sum(self.process.cpu_times()[:4])):
            time.sleep(0.25)
        children = [child for child in self.process.children() if "ipykernel_launcher" not in child.cmdline()]
        return spent, sum(process.memory_info().rss for process in (self.process, *children)) / 2**20

    def visit(self):
        context = self.enter_context(driver.new_context(self.browser))
        context.set_default_timeout(1000 * PATIENCE)
        context.add_init_script(WATCH)
        self.tab = driver.Lab(context, self.server)
        self.page = self.tab.page

    def side_tab(self, title):
        return self.page.locator(f'.jp-SideBar .lm-TabBar-tab[title^="{title}"]')

    def use_tools(self, wanted):
        """For a product that has tools in only one of its modes."""

    def acted(self):
        """When the browser got the last key or click."""
        return self.page.evaluate("acted") / 1000

    def send(self, message):
        self.input.fill(message)
        self.page.wait_for_timeout(200)
        self.input.press("Enter")

    def allowing(self, condition):
        """Wait for the condition, and allow whatever the product asks meanwhile."""

        def allow():
            # The button just clicked may still have been there to count.
            with suppress(PlaywrightTimeout):
                return self.allow.count() and self.allow.last.click(timeout=3000)

        until(lambda: condition() or allow(), PATIENCE)

    def idle(self):
        self.allowing(lambda: not self.stop.count())

    def ask(self, message, script=()):
        """Give the requests of one turn, when it has ended."""
        requests = self.model.requests
        before = len(requests)
        self.model.script.extend(script)
        self.send(message)
        # The page is left alone until the first request, whose delay is measured.
        until(lambda: len(requests) > before, PATIENCE)
        self.allowing(lambda: len(requests) > before + len(script))
        self.idle()
        self.page.get_by_text(ANSWER).last.wait_for()
        return requests[before:]

    def call_magic(self, kernel):
        before = len(self.model.requests)
        # A new question each time, or we would replay the answer.
        cell = kernel.run(f"{self.magics[2]}\nQuestion {before}")
        assert ANSWER in cell.markdown and len(self.model.requests) == before + 1, f"no live answer: {cell}"

    def steps_by_magic(self, *cells_before):
        with self.start().server.open(NOTEBOOK) as kernel:
            for cell in cells_before:
                kernel.value(cell)
            self.call_magic(kernel)
        return len(cells_before) + 1

    def steps_with_key(self):
        return self.steps_without_key()

    def steps_without_key(self):
        # A peer is never started without its loopback provider set, so it has no first run to drive.
        return Noted(len(self.steps), "{}, by reading")
