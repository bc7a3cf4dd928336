"""A scripted model service on loopback, which speaks all three protocols and rejects what real ones do.

    with ModelServer() as server:
        server.script(Reply(calls=[("run_code", {"code": "1 + 1"})]), "It is 2.")
        ...  # point a provider's base_url at server.url
        assert server.rejected == []

A model's id picks its service's own rules: see `model_rules`.
"""

import itertools
import json
import select
import socket
import struct
import threading
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.model_replies import AFTER_TEXT, Reply, as_anthropic, as_chat, as_responses
from tests.model_rules import Rejected, check_anthropic, check_chat, check_responses

_PROTOCOLS = {
    "/chat/completions": (check_chat, as_chat),
    "/responses": (check_responses, as_responses),
    "/messages": (check_anthropic, as_anthropic),
}


def _error(error):
    details = error if isinstance(error, dict) else {"message": error}
    return {"type": "error", "error": {"type": "invalid_request_error", **details}}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        self.server.connections.append(self.connection)
        with suppress(OSError):
            super().handle()

    def do_POST(self):
        server, path = self.server, self.path.partition("?")[0]
        raw = self.rfile.read(int(self.headers.get("content-length", 0)))
        server.paths.append(self.path)
        try:
            protocol = next((p for ending, p in _PROTOCOLS.items() if path.endswith(ending)), None)
            if protocol:
                self.converse(raw, *protocol)
            elif isinstance(route := server.routes.get(path), Reply):
                self.play(route, None, None)
            elif route is not None:
                self.send_json(200, route(json.loads(raw or "{}")) if callable(route) else route)
            else:
                self.send_json(404, _error(f"There is no {path} here."))
        except OSError:
            self.close_connection = True
            server.disconnected.set()

    do_GET = do_POST

    def converse(self, raw, check, render):
        server, body = self.server, json.loads(raw)
        headers = {name.lower(): value for name, value in self.headers.items()}
        try:
            with server.lock:
                server.bodies.append(raw)
                server.headers.append(headers)
                server.requests.append(body)
                check(body, headers, server.thought)
                if not server.replies and server.default is None:
                    raise Rejected("The model server's script is empty: no reply is left for this request.")
                reply = server.replies.popleft() if server.replies else server.default
        except Rejected as error:
            server.rejected.append(str(error))
            return self.send_json(400, _error(str(error)))
        reply = reply(body) if callable(reply) else reply
        reply = Reply(reply) if isinstance(reply, str) else reply
        calls = [
            (id[0] if id else f"call{next(server.ids):05}", name, a if isinstance(a, str) else json.dumps(a))
            for name, a, *id in reply.calls
        ]
        if reply.reasoning:
            server.thought.update((body["model"], id) for id, _, _ in calls)
        whole, events = render(reply, calls, body)
        return self.play(reply, whole, events if body.get("stream") else None)

    def play(self, reply, whole, events):
        if reply.raw is not None:
            events = reply.raw
        elif reply.status != 200 or events is None:
            for piece in reply.pieces:
                if not isinstance(piece, str):
                    self.hold(piece)
            if reply.reset or reply.truncate:
                return self.reset()
            failed = reply.error or reply.status != 200
            return self.send_json(reply.status, _error(reply.error) if failed else whole, reply.headers)
        self.begin(
            reply.status,
            {"content-type": "text/event-stream", "transfer-encoding": "chunked"} | reply.headers,
        )
        for event in events:
            if event is AFTER_TEXT:
                if reply.reset:
                    return self.reset()
                if reply.error:
                    self.send_chunk(_error(reply.error))
                if reply.error or reply.truncate:
                    break
            elif isinstance(event, bytes | dict):
                self.send_chunk(event)
            else:
                self.hold(event)
        return self.wfile.write(b"0\r\n\r\n")

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()

    def send_json(self, status, value, headers=None):
        data = json.dumps(value).encode()
        self.begin(
            status, {"content-type": "application/json", "content-length": len(data)} | (headers or {})
        )
        self.wfile.write(data)

    def send_chunk(self, data):
        if isinstance(data, dict):
            name = f"event: {data['type']}\n" if "type" in data else ""
            data = f"{name}data: {json.dumps(data)}\n\n".encode()
        if data:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def hold(self, event):
        self.server.holding.set()
        while not event.wait(0.005):
            # A client sends nothing while it waits, so a readable socket is a closed one.
            if select.select([self.connection], [], [], 0)[0]:
                raise ConnectionAbortedError

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True
        self.connection.close()


class ModelServer(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, tls=None):
        """`tls` is a server's `ssl.SSLContext`."""
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}/v1"
        self.requests, self.bodies, self.headers = [], [], []
        """Of each request for a reply: the parsed body, its bytes, and the headers by lower-case name."""
        self.rejected = []
        """Why each request was refused with 400, but for the scripted refusals."""
        self.paths, self.connections = [], []
        self.holding = threading.Event()
        """Set once a reply has reached an event that holds it."""
        self.disconnected = threading.Event()
        """Set once a client has hung up in the middle of a reply."""
        self.default = None
        """The reply whenever the script is empty."""
        self.routes = {"/v1/models": {"object": "list", "data": [{"id": "test-model", "object": "model"}]}}
        """Other paths, each with its JSON, a function from the request's JSON to that, or a raw `Reply`."""
        self.replies, self.thought = deque(), set()
        self.lock, self.ids = threading.Lock(), itertools.count(1)

    def script(self, *replies):
        """Queue replies: each a str, a `Reply`, or a function from the request's body to one of those."""
        self.replies.extend(replies)

    def shutdown_request(self, request):
        # The base class half-closes first, which would turn a scripted reset into an orderly end.
        request.close()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        for connection in self.connections:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()
