"""Start-ups are the cost here, so the tests share one browser, one server and one Lab tab.

`server`, and so `folder` and `notebook`, mean that server in this package.
"""

import pytest
from playwright.sync_api import expect

from tests.browser.driver import Lab, chromium, lab_server, new_context, open_page
from tests.jupyter_server import isolated_environment


@pytest.fixture(scope="package")
def browser():
    """Not for the whole session: while Playwright is up, this thread can run no other event loop."""
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def shared_lab_server(tmp_path_factory):
    with lab_server(tmp_path_factory.mktemp("lab")) as server:
        yield server


@pytest.fixture
def server(shared_lab_server, model):
    """JupyterLab's server, with no settings but those that name `model`."""
    isolated_environment(shared_lab_server.home)
    shared_lab_server.configure(model.url)
    return shared_lab_server


@pytest.fixture(scope="package")
def shared_context(browser):
    return new_context(browser)


@pytest.fixture
def context(shared_context):
    """The browser's window. Tabs that a test opens in it are closed, and our uncaught errors fail it."""
    errors, before = [], set(shared_context.pages)

    def note(error):
        errors.append(error.error.stack or "")

    shared_context.on("weberror", note)
    yield shared_context
    shared_context.remove_listener("weberror", note)
    for page in set(shared_context.pages) - before:
        page.close()
    # A test's own server sets one, which the shared server would be sent too.
    shared_context.clear_cookies(name="_xsrf", path="/")
    assert not [error for error in errors if "agent" in error or "blob:" in error]


@pytest.fixture(scope="package")
def shared_lab(shared_context, shared_lab_server):
    return Lab(shared_context, shared_lab_server)


@pytest.fixture
def lab(shared_lab, server, context):
    """The shared Lab tab, with no document open."""
    shared_lab.page.bring_to_front()
    yield shared_lab
    shared_lab.clear()


@pytest.fixture
def chat(lab):
    """The side panel, open on a new conversation."""
    chat = lab.show_chat()
    chat.button("New conversation").click()
    expect(chat.root.get_by_text("What shall we work on?")).to_be_visible()
    expect(chat.picker("Model")).to_have_text("m")
    chat.input.clear()
    return chat


@pytest.fixture
def page_chat(context, server):
    """The stand-alone page."""
    return open_page(context, server)


class Hostile:
    """An answer that would run a script or fetch from `model`'s server, if it were taken as HTML."""

    def __init__(self, model):
        self.model, leak = model, f"{model.url}/leak"
        self.text = (
            f'<img src="{leak}" onerror="window.ran = 1"><script>window.ran = 1</script>\n\n'
            f"![chart]({leak}) [click](javascript:window.ran=1) [file](/files/secret)\n\n"
            f"$\\includegraphics{{{leak}}} \\href{{javascript:ran=1}}{{x}}$\n\n"
            f'```html\n<img src="{leak}">\n```'
        )

    def check(self, turn):
        expect(turn.locator(".katex")).to_be_visible()
        expect(turn.locator(".hljs-tag")).to_be_visible()
        expect(turn).to_contain_text("<script>window.ran = 1</script>")
        expect(turn.locator("img, script, a:not([href^='http'])")).to_have_count(0)
        assert turn.page.evaluate("window.ran") is None
        assert not [path for path in self.model.paths if "leak" in path]


@pytest.fixture
def hostile(model):
    return Hostile(model)
