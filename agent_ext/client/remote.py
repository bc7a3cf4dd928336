"""The engine in the Jupyter server that started this kernel.

`http.client` is already loaded in a kernel and ignores proxies; httpx would cost 20 MiB.
"""

import http.client
import json
import os
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import msgspec

from .. import __version__, errors
from ..errors import AgentError
from ..events import AgentEnd, AnyEvent, Event
from . import Client, Post

_decode: Callable[[bytes], Event] = msgspec.json.Decoder(AnyEvent).decode


class Unreachable(AgentError):
    """The server is gone, or doesn't accept this kernel's token."""


class ShutOut(Unreachable):
    """The latter."""


class RemoteClient(Client):
    def __init__(self, info_file: str) -> None:
        self._info = json.loads(Path(info_file).read_bytes())
        self.base_url: str = self._info["base_url"]
        self.token: str = self._info["token"] or self._info.get("agent_token", "")

    def connection(self) -> http.client.HTTPConnection:
        if self._info["sock"]:
            connection = http.client.HTTPConnection("localhost")
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(self._info["sock"])
            return connection
        address = urlsplit(self._info["url"]).netloc
        if not self._info["secure"]:
            return http.client.HTTPConnection(address)
        # The server's own certificate is the one thing trusted, under whichever name it was issued.
        context = ssl.create_default_context(cafile=os.environ.get("AGENT_EXT_SERVER_CERTIFICATE") or None)
        context.check_hostname = not os.environ.get("AGENT_EXT_SERVER_CERTIFICATE")
        context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
        return http.client.HTTPSConnection(address, context=context)

    def _open(self, method: str, path: str, body: Any) -> http.client.HTTPResponse:
        headers = {
            "Authorization": f"token {self.token}",
            "X-Agent-Ext-Version": __version__,
            "Connection": "close",
            # A server without a token still checks that these two agree.
            "Cookie": "_xsrf=0123",
            "X-XSRFToken": "0123",
        }
        data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        try:
            connection = self.connection()
            connection.request(method, f"{self.base_url}agent/api/v1/{path}", data, headers)
            response = connection.getresponse()
            if response.status < 300:
                return response
            with closing(connection), response:
                problem = json.loads(response.read())
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise Unreachable(
                f"The Jupyter server can't be reached ({error}). Is it still running?"
            ) from None
        kind = getattr(errors, problem.get("error", ""), ShutOut if response.status == 403 else AgentError)
        raise kind(problem["message"])

    def call(self, method: str, path: str, body: Any = None) -> Any:
        with self._open(method, path, body) as response:
            if response.getheader("Content-Type") == "application/octet-stream":
                return response.read()
            return json.loads(response.read() or "null")

    def listen(self, method: str, path: str, body: Any, post: Post) -> None:
        threading.Thread(target=self._read, args=(method, path, body, post), daemon=True).start()

    def _read(self, method: str, path: str, body: Any, post: Post) -> None:
        try:
            with self._open(method, path, body) as response:
                pending: list[bytes] = []
                while chunk := response.read1(1 << 20):
                    whole, newline, rest = chunk.rpartition(b"\n")
                    if newline:
                        lines, pending = b"".join([*pending, whole]).split(b"\n"), []
                        if batch := [_decode(line[6:]) for line in lines if line.startswith(b"data: ")]:
                            post(batch)
                            if isinstance(batch[-1], AgentEnd):
                                break
                    pending.append(rest)
        except (OSError, http.client.HTTPException):
            post(Unreachable("The Jupyter server went away mid-run. What had finished is stored."))
        except Exception as error:
            post(error)
        else:
            post(None)
