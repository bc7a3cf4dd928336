"""The stand-alone page, and the chat behind a proxy."""

import re
import socket
import subprocess
from threading import Event

import httpx
import pytest
from playwright.sync_api import expect

from tests.browser.driver import BASE_URL, OFFLINE, Lab, chromium_path, open_page
from tests.jupyter_server import TOKEN, JupyterServer, until
from tests.model_server import Reply
from tests.ports import free_port
from tests.programs import program

NGINX = """daemon off; master_process off; pid nginx.pid; events {{}}
http {{
  access_log off;
  client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
  server {{
    listen 127.0.0.1:{port};
    location / {{
      proxy_pass http://127.0.0.1:{upstream};
      proxy_http_version 1.1;
      proxy_set_header Host $http_host;
      proxy_set_header Upgrade $http_upgrade;
      proxy_set_header Connection $http_connection;
    }}
  }}
}}"""


class Nginx:
    """With its default buffering."""

    def __init__(self, directory, upstream):
        self.directory, self.port = directory, free_port()
        self.url = f"http://127.0.0.1:{self.port}{BASE_URL}"
        (directory / "nginx.conf").write_text(NGINX.format(port=self.port, upstream=upstream))

    def start(self):
        self.process = subprocess.Popen(
            [program("nginx"), "-p", self.directory, "-c", "nginx.conf", "-e", "stderr"]
        )
        until(self._listens)

    def _listens(self):
        assert self.process.poll() is None
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def nginx(server, tmp_path):
    nginx = Nginx(tmp_path, server.port)
    nginx.start()
    yield nginx
    nginx.stop()


def test_the_page_chats_under_its_policy_and_survives_a_reload(page_chat, model, hostile):
    chat, complaints = page_chat, []
    chat.page.on("console", lambda message: message.type == "error" and complaints.append(message.text))
    maths = r"$$\sqrt{x} + \left(\frac{a}{b}\right)$$"
    model.script(Reply(maths, calls=[("execute_command", {"command": "echo hi"})]), hostile.text)
    expect(chat.input).to_be_focused()
    chat.send("Hello")
    expect(chat.approval).to_be_visible()
    chat.page.reload()
    chat.allow()
    hostile.check(chat.finished().locator(".agent-markdown").last)
    expect(chat.button("Insert as a cell")).to_have_count(0)
    assert TOKEN not in chat.page.url
    assert complaints == []
    model.script(r"$\vec{x}$")
    expect(chat.ask("A vector").locator(".katex svg")).to_have_attribute("style", "width: 0.471em;")

    for scheme, colour in (("dark", "rgb(33, 33, 33)"), ("light", "rgb(255, 255, 255)")):
        chat.page.emulate_media(color_scheme=scheme)
        expect(chat.root).to_have_css("background-color", colour)


def test_the_page_needs_the_login_and_allows_no_inline_or_foreign_code(server):
    stranger = httpx.get(f"{server.url}agent/", trust_env=False)
    assert stranger.is_redirect
    assert "/login" in stranger.headers["location"]
    policy = server.http.get("agent/").headers["content-security-policy"]
    assert policy.startswith("default-src 'none'; script-src 'self';")
    assert "unsafe" not in policy
    assert server.http.get("agent/static/..%2fconfig.py").status_code == 404


def test_the_page_installs_as_an_app(browser, server, tmp_path):
    # Chromium installs nothing from the private windows that other tests use.
    with browser.browser_type.launch_persistent_context(
        tmp_path, executable_path=chromium_path(), args=OFFLINE
    ) as context:
        devtools = context.new_cdp_session(open_page(context, server).page)
        assert devtools.send("Page.getAppManifest")["manifest"]["startUrl"] == f"{server.url}agent/"
        assert devtools.send("Page.getInstallabilityErrors")["installabilityErrors"] == []


def test_behind_nginx_tokens_arrive_as_they_are_made_and_a_dropped_stream_resumes(
    context, server, model, nginx
):
    second, last = Event(), Event()
    model.script(Reply(["First $x$ ", second, "second ", last, "last"]))
    chat = Lab(context, server, "lab/workspaces/proxied?reset", url=nginx.url).show_chat()
    chat.send("Count")
    expect(chat.last).to_contain_text("First")
    expect(chat.last.locator(".katex")).to_be_visible()

    chat.attach(big_txt=b"x" * 1_100_000)
    expect(chat.drafts).to_contain_text("A proxy in front of Jupyter refuses")

    # No click may follow: if one of Lab's own polls meets the gap, its dialog covers the page.
    nginx.stop()
    expect(chat.root.get_by_role("status")).to_have_text("Reconnecting…")
    second.set()
    nginx.start()
    expect(chat.last.locator(".agent-markdown")).to_have_text(re.compile(r"^First \S+ second\s*$"))
    expect(chat.root.get_by_role("status")).to_have_count(0)
    last.set()
    expect(chat.finished()).to_contain_text("second last")


def test_two_servers_of_one_user_both_chat_and_a_restart_mid_turn_is_explained(
    page_chat, context, server, model, folder, tmp_path
):
    shared = {"JUPYTER_DATA_DIR": server.environ["JUPYTER_DATA_DIR"]}
    with JupyterServer(tmp_path, "--ServerApp.jpserver_extensions=jupyter_lsp=False", env=shared) as second:
        second.configure(model.url)
        model.script("On the first", Reply(["On the second", Event()]), "Again on the first", "Back")
        page_chat.ask("Held by one server")
        other = open_page(context, second)
        other.send("Held by the other")
        expect(other.last).to_contain_text("On the second")
        expect(page_chat.ask("More")).to_contain_text("Again on the first")
        empty = {"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}
        saved = server.http.put(
            f"api/contents/{folder.name}/a.ipynb", json={"type": "notebook", "content": empty}
        )
        assert saved.is_success

        second.process.kill()
        second.process.wait()
        second.start()
        expect(other.finished().get_by_role("alert")).to_contain_text("The server restarted")
        expect(other.ask("Are you there?")).to_contain_text("Back")
