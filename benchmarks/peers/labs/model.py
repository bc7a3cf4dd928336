"""A scripted model that accepts any request. The tests' own is strict, and refuses some of jupyter-ai's."""

import itertools
import json
import select
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.model_replies import Reply, as_chat, as_responses

ANSWER = "Quite so."
DELTA_SECONDS = 0.02


@dataclass(frozen=True)
class Request:
    arrived: float
    size: int
    body: dict


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        self.send_error(404)

    def do_POST(self):
        model, raw = self.server, self.rfile.read(int(self.headers["content-length"]))
        request = Request(time.time(), len(raw), json.loads(raw))
        reply = model.script.popleft()(request) if model.script else Reply(ANSWER)
        model.requests.append(request)
        calls = [(f"call_{next(model.ids)}", name, json.dumps(arguments)) for name, arguments in reply.calls]
        whole, events = (as_responses if self.path.endswith("responses") else as_chat)(
            reply, calls, request.body
        )
        streamed = request.body.get("stream")
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if streamed else "application/json")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for event in events if streamed else [json.dumps(whole).encode()]:
            data = f"data: {json.dumps(event)}\n\n".encode() if isinstance(event, dict) else event
            if isinstance(data, bytes):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
            # A client sends nothing while it reads, so a readable socket is a closed one.
            elif (
                data is model.pause
                and not data.is_set()
                and select.select([self.rfile], [], [], DELTA_SECONDS)[0]
            ):
                model.hung_up = self.close_connection = True
                return
        self.wfile.write(b"0\r\n\r\n")


class Model(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.ids, self.hung_up = [], itertools.count(), False
        self.script = deque()
        """Functions from a `Request` to a `Reply`. Once they are used up, the reply is `ANSWER`."""
        self.pause = threading.Event()
        """Between a reply's deltas it gives them a real model's pace, until it is set."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
