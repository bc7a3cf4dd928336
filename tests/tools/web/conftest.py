import dataclasses
import socket
import threading
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from agent_ext.errors import Refused


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.path != "/favicon.ico":
            self.server.requests.append(self)
        status, headers, body = self.server.pages.get(self.path.partition("?")[0], (404, {}, b"Not here"))
        with suppress(OSError):
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name.replace("_", "-"), value)
            self.end_headers()
            if body is None:
                self.server.closing.wait()
            elif self.command != "HEAD":
                self.wfile.write(body.encode() if isinstance(body, str) else body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = do_OPTIONS = answer

    def log_message(self, *_):
        pass


class Site(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.socket = tls.wrap_socket(self.socket, server_side=True) if tls else self.socket
        self.port = self.server_port
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"http://{self.host}"
        self.pages, self.requests, self.connections = {}, [], 0
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def verify_request(self, *_):
        self.connections += 1
        return True

    def serve(self, path, body="", status=200, content_type="text/html", **headers):
        """A body of None never comes."""
        self.pages[path] = status, {"content_type": content_type, **headers}, body
        return self.url + path

    @property
    def paths(self):
        return [request.path for request in self.requests]

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


@pytest.fixture
def new_site():
    with ExitStack() as stack:
        yield lambda tls=None: stack.enter_context(Site(tls))


@pytest.fixture
def site(new_site):
    return new_site()


@pytest.fixture
def other(new_site):
    """Another host, since a port is part of one."""
    return new_site()


class Resolver:
    """Knows only the names that a test gives it, so that nothing can leave this machine."""

    def __init__(self):
        self.names, self.asked = {}, []

    def __call__(self, host, port, *_, **__):
        host = host.decode() if isinstance(host, bytes) else host
        self.asked.append(host)
        addresses = [host] if host == "127.0.0.1" else self.names.get(host)
        if not addresses:
            raise socket.gaierror(socket.EAI_NONAME, "Name not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port or 0)) for address in addresses]


@pytest.fixture(autouse=True)
def resolver(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", resolver := Resolver())
    return resolver


class User:
    """Answers for the further steps of a call."""

    def __init__(self):
        self.agrees, self.asked = False, []

    async def authorise(self, action):
        self.asked.append(action)
        if not self.agrees:
            raise Refused("The user said no.")


@pytest.fixture
def user():
    return User()


@pytest.fixture
def context(context, user):
    return dataclasses.replace(context, authorise=user.authorise)
