"""Real Chromium on a real JupyterLab, driven as a user would. The benchmarks use this too."""

import json
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import expect, sync_playwright

import agent_ext
from tests.jupyter_server import TOKEN, JupyterServer
from tests.model_server import ModelServer
from tests.programs import program

PATIENCE = 30_000
BASE_URL = "/p/user/a%40b/named/"
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
LAB_SETTINGS = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/apputils-extension/themes": {"adaptive-theme": True},
}

expect.set_options(timeout=PATIENCE)


def chromium_path():
    return program("chromium", "chromium-browser", "google-chrome")


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path(), args=OFFLINE)


def new_context(browser, **options):
    defaults = {
        "viewport": {"width": 1280, "height": 800},
        "permissions": ["clipboard-read", "clipboard-write"],
    }
    context = browser.new_context(**defaults | options)
    context.set_default_timeout(PATIENCE)
    return context


def offline_lab(home, *arguments, module="jupyterlab", **options):
    """JupyterLab or Notebook 7, open to our scripts, and with news and update checks off."""
    server = JupyterServer(
        home,
        "--LabApp.expose_app_in_browser=True",
        "--JupyterNotebookApp.expose_app_in_browser=True",
        "--LabApp.news_url=",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        "--ServerApp.jpserver_extensions=jupyter_lsp=False",
        *arguments,
        module=module,
        **options,
    )
    for plugin, values in LAB_SETTINGS.items():
        file = server.config_dir / "lab" / "user-settings" / f"{plugin}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    return server


def lab_server(home, *arguments, base_url=BASE_URL):
    """JupyterLab and Notebook 7 with the latest `npm run build`."""
    built = Path(agent_ext.__file__).parent / "labextension"
    assert built.is_dir(), "Run `npm install && npm run build` in labextension/ first."
    shutil.copytree(built, home / "extensions" / "labextensions" / "agent-ext")
    return offline_lab(home, *arguments, base_url=base_url, env={"JUPYTER_PATH": str(home / "extensions")})


@contextmanager
def scripted_lab(**options):
    """A Lab tab and its scripted model, outside pytest. `options` are the browser window's."""
    with (
        tempfile.TemporaryDirectory() as home,
        ModelServer() as model,
        lab_server(Path(home)) as server,
        chromium() as browser,
    ):
        server.configure(model.url)
        context = new_context(browser, **options)
        context.add_init_script("performance.setResourceTimingBufferSize(10000)")
        yield Lab(context, server), model


class Chat:
    """The chat component, wherever it is shown."""

    def __init__(self, container):
        self.root = container.locator(".agent-chat")
        self.page = self.root.page
        self.input = self.root.get_by_role("textbox", name="Message the agent")
        self.log = self.root.get_by_role("log")
        self.turns = self.root.get_by_role("article")
        self.last = self.turns.last
        self.approval = self.root.get_by_role("group", name="Approval")
        self.drafts = self.root.get_by_role("list", name="Files to attach").get_by_role("listitem")
        self.workplace = self.root.get_by_role("button", name="Workspace: ")

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True)

    def send(self, message):
        self.input.fill(message)
        self.input.press("Enter")

    def ask(self, message):
        """Send a message, and wait for its turn to end."""
        before = self.turns.count()
        self.send(message)
        expect(self.turns).to_have_count(before + 1)
        return self.finished()

    def finished(self):
        expect(self.last).not_to_have_attribute("data-status", "running")
        return self.last

    def allow(self):
        self.approval.get_by_role("button", name="Allow", exact=True).click()

    def picker(self, name):
        return self.root.locator(f"[data-name={name}] > button")

    def attach(self, **files):
        """Pick files with the button, as `name_ext=bytes`, and wait until each is taken or refused."""
        before = self.drafts.count()
        with self.page.expect_file_chooser() as chooser:
            self.button("Attach files").click()
        chooser.value.set_files(
            [{"name": name.replace("_", "."), "mimeType": "", "buffer": data} for name, data in files.items()]
        )
        self.uploaded(before + len(files))

    def uploaded(self, count):
        expect(self.drafts).to_have_count(count)
        expect(self.drafts.get_by_role("progressbar")).to_have_count(0)

    def download(self, name):
        with self.page.expect_download() as download:
            self.button(f"Download {name}").click()
        return download.value.suggested_filename, download.value.path().read_bytes()

    def show(self, screen):
        self.button("More").click()
        self.root.get_by_role("menuitem", name=screen, exact=True).click()

    def items(self, name):
        return self.root.get_by_role("list", name=name, exact=True).get_by_role("listitem")

    def open_session(self, title):
        self.button("Sessions").click()
        self.root.get_by_role("list", name="Sessions").get_by_text(title, exact=True).click()


def open_page(context, server, url=None):
    """The stand-alone page."""
    page = context.new_page()
    page.goto(f"{url or server.url}agent/?token={TOKEN}")
    return Chat(page)


class Lab:
    """A browser tab on JupyterLab, or with `path="notebooks/x.ipynb"` on Notebook 7."""

    def __init__(self, context, server, path="lab?reset", url=None):
        self.server, self.page = server, context.new_page()
        self.chat = Chat(self.page.locator("#agent-panel"))
        self.page.goto(f"{url or server.url}{path}{'&' if '?' in path else '?'}token={TOKEN}")
        self._restored()

    def _restored(self):
        self.page.wait_for_function("window.jupyterapp")
        self.page.evaluate("jupyterapp.restored.then(() => {})")
        expect(self.page.locator("#jupyterlab-splash")).to_have_count(0)
        # Lab opens its launcher later still, and that takes the focus from whatever is being typed in.
        self.page.wait_for_function("jupyterapp.shell.currentWidget")

    def reload(self):
        self.page.reload()
        self._restored()

    def saved_layout(self):
        """Lab saves it after a pause."""
        workspace = self.server.http.get("lab/api/workspaces/default").json()
        return workspace["data"].get("layout-restorer:data", {})

    def command(self, name, **arguments):
        self.page.evaluate("([n, a]) => jupyterapp.commands.execute(n, a).then(() => {})", [name, arguments])

    def show_chat(self):
        if not self.chat.root.is_visible():
            self.command("agent:toggle")
        expect(self.chat.button("New conversation")).to_be_visible()
        return self.chat

    def set_panel_width(self, width):
        box = self.page.locator("#agent-panel").bounding_box()
        self.page.mouse.move(box["x"] - 1, 400)
        self.page.mouse.down()
        self.page.mouse.move(box["x"] - 1 + box["width"] - width, 400)
        self.page.mouse.up()

    def open_notebook(self, file, *sources, kernel=True):
        """Open the notebook at `file`, which is first made from `sources` unless it exists."""
        if not file.exists():
            write_notebook(file, *sources)
        preference = {} if kernel else {"shouldStart": False, "canStart": False}
        path = file.relative_to(self.server.root).as_posix()
        self.command("docmanager:open", path=path, kernelPreference=preference)
        self.page.evaluate("jupyterapp.shell.currentWidget.revealed")
        # Lab draws cells one by one, so under load the page's last editor may still be the first cell's.
        self.page.wait_for_function(
            "jupyterapp.shell.currentWidget.content.widgets.slice(0, 5).every(cell => !cell.isPlaceholder())"
        )
        if kernel:
            self.kernel_idle()
        return self.page.locator(".jp-NotebookPanel:visible")

    def kernel_idle(self):
        self.page.wait_for_function(
            "jupyterapp.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )

    def sources(self):
        return self.page.evaluate(
            "jupyterapp.shell.currentWidget.model.sharedModel.cells.map(cell => cell.getSource())"
        )

    def clear(self):
        """Close every document unsaved, and end its kernel."""
        self.page.evaluate("""async () => {
            for (const widget of [...jupyterapp.shell.widgets('main')]) if (widget.context) widget.dispose();
            await jupyterapp.serviceManager.sessions.shutdownAll();
        }""")


def write_notebook(file, *sources):
    cells = [nbformat.v4.new_code_cell(source) for source in sources or [""]]
    kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernelspec}), file)
