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
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.model_rules import Rejected, check_anthropic, check_chat, check_responses, signature


@dataclass
class Reply:
    text: str | list = ""
    """In a list, each string is one delta, and a `threading.Event` holds the reply until it is set."""
    calls: list = field(default_factory=list)
    """`(name, arguments)` or `(name, arguments, id)`. Arguments given as a string are sent as they are."""
    reasoning: str = ""
    usage: tuple = (10, 5)
    """Tokens in and out and, if there is a third, how many of those in were cached."""
    length: bool = False
    """The reply ends at the output cap."""
    status: int = 200
    error: str | dict = ""
    """With status 200, it arrives in the stream, after the text."""
    headers: dict = field(default_factory=dict)
    truncate: bool = False
    """The body ends properly after the text, without the protocol's closing events."""
    reset: bool = False
    """The connection is reset after the text."""
    raw: list | None = None
    """Chunks of bytes (and events to wait for), sent in place of everything else."""

    @property
    def pieces(self):
        return [piece for piece in ([self.text] if isinstance(self.text, str) else self.text) if piece]

    @property
    def whole_text(self):
        return "".join(piece for piece in self.pieces if isinstance(piece, str))


_AFTER_TEXT = object()


def _text(reply, event):
    yield from (event(piece) if isinstance(piece, str) else piece for piece in reply.pieces)
    yield _AFTER_TEXT


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def _chat(reply, calls, body):
    """The whole response, and the same as a stream. The other two protocols do likewise."""
    tokens_in, tokens_out, cached = (*reply.usage, 0)[:3]
    usage = {
        "prompt_tokens": tokens_in,
        "completion_tokens": tokens_out,
        "total_tokens": tokens_in + tokens_out,
        "prompt_tokens_details": {"cached_tokens": cached},
    }
    calls = [{"id": id, "type": "function", "function": {"name": n, "arguments": a}} for id, n, a in calls]
    if calls and "gemini" in body["model"]:
        calls[0]["extra_content"] = {"google": {"thought_signature": f"signed-{calls[0]['id']}"}}
    finish = "length" if reply.length else "tool_calls" if calls else "stop"
    head = {"id": "chatcmpl-1", "created": 1, "model": body["model"], "object": "chat.completion.chunk"}
    thought = {"reasoning_content": reply.reasoning} if reply.reasoning else {}
    message = {"role": "assistant", "content": reply.whole_text or None, "tool_calls": calls, **thought}

    def chunk(finish=None, **delta):
        return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    def events():
        yield chunk(role="assistant", **thought)
        yield from _text(reply, lambda text: chunk(content=text))
        for index, call in enumerate(calls):
            first, second = _halves(call["function"]["arguments"])
            opening = call | {"index": index, "function": call["function"] | {"arguments": first}}
            yield chunk(tool_calls=[opening])
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": second}}])
        yield chunk(finish)
        if body.get("stream_options", {}).get("include_usage") or "stral" in body["model"]:
            yield head | {"choices": [], "usage": usage}
        yield b"data: [DONE]\n\n"

    choice = {"index": 0, "message": message, "finish_reason": finish}
    return head | {"object": "chat.completion", "choices": [choice], "usage": usage}, events()


def _responses(reply, calls, body):
    tokens_in, tokens_out, cached = (*reply.usage, 0)[:3]
    tag, output = len(body["input"]), []
    if reply.reasoning:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        output.append({"type": "reasoning", "id": f"rs_{tag}", "summary": summary})
        output[0]["encrypted_content"] = f"encrypted-rs_{tag}"
    # An id tells `check_responses` which reasoning item must come with it.
    tag = f"rs_{tag}" if reply.reasoning else tag
    if reply.whole_text:
        content = [{"type": "output_text", "text": reply.whole_text, "annotations": []}]
        phase = "commentary" if calls else "final_answer"
        output.append(
            {"type": "message", "id": f"msg_{tag}", "role": "assistant", "content": content, "phase": phase}
        )
    for n, (id, name, arguments) in enumerate(calls):
        output.append(
            {
                "type": "function_call",
                "id": f"fc{n}_{tag}",
                "call_id": id,
                "name": name,
                "arguments": arguments,
            }
        )
    whole = {
        "id": "resp_1",
        "object": "response",
        "model": body["model"],
        "status": "incomplete" if reply.length else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if reply.length else None,
        "output": output,
        "usage": {
            "input_tokens": tokens_in,
            "output_tokens": tokens_out,
            "input_tokens_details": {"cached_tokens": cached},
        },
    }

    def event(kind, **fields):
        return {"type": f"response.{kind}", **fields}

    def events():
        yield event("created", response=whole | {"status": "in_progress", "output": [], "usage": None})
        if not reply.whole_text:
            yield from _text(reply, None)
        for index, item in enumerate(output):
            at = {"output_index": index, "item_id": item["id"], "content_index": 0}
            blank = {"content": [], "summary": [], "arguments": "", "encrypted_content": ""}
            yield event("output_item.added", item={k: blank.get(k, v) for k, v in item.items()}, **at)
            if item["type"] == "reasoning":
                yield event("reasoning_summary_text.delta", delta=reply.reasoning, summary_index=0, **at)
            elif item["type"] == "message":
                yield event("content_part.added", part=item["content"][0] | {"text": ""}, **at)
                yield from _text(
                    reply, lambda t, at=at: event("output_text.delta", delta=t, logprobs=[], **at)
                )
            else:
                yield event("function_call_arguments.delta", delta=item["arguments"], **at)
            yield event("output_item.done", item=item, **at)
        yield event(whole["status"], response=whole)

    return whole, events()


def _anthropic(reply, calls, body):
    tokens_in, tokens_out, cached = (*reply.usage, 0)[:3]
    usage = {"input_tokens": tokens_in - cached, "cache_read_input_tokens": cached, "output_tokens": 1}
    blocks = []
    if reply.reasoning:
        signed = signature(body, body["messages"], reply.reasoning)
        blocks.append({"type": "thinking", "thinking": reply.reasoning, "signature": signed})
    if reply.whole_text:
        blocks.append({"type": "text", "text": reply.whole_text})
    blocks += [{"type": "tool_use", "id": id, "name": name, "input": text} for id, name, text in calls]
    stop = "max_tokens" if reply.length else "tool_use" if calls else "end_turn"
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": body["model"]}

    def events():
        yield {"type": "message_start", "message": head | {"content": [], "usage": usage}}
        yield {"type": "ping"}
        if not reply.whole_text:
            yield from _text(reply, None)
        for index, block in enumerate(blocks):

            def delta(kind, index=index, **fields):
                return {"type": "content_block_delta", "index": index, "delta": {"type": kind, **fields}}

            blank = {"thinking": "", "signature": "", "text": "", "input": {}}
            opening = {k: blank.get(k, v) for k, v in block.items()}
            yield {"type": "content_block_start", "index": index, "content_block": opening}
            if block["type"] == "thinking":
                yield delta("thinking_delta", thinking=block["thinking"])
                yield delta("signature_delta", signature=block["signature"])
            elif block["type"] == "text":
                yield from _text(reply, lambda text: delta("text_delta", text=text))
            else:
                yield from (delta("input_json_delta", partial_json=h) for h in _halves(block["input"]))
            yield {"type": "content_block_stop", "index": index}
        yield {
            "type": "message_delta",
            "delta": {"stop_reason": stop},
            "usage": {"output_tokens": tokens_out},
        }
        yield {"type": "message_stop"}

    if body.get("stream"):
        return None, events()
    content = [b | {"input": json.loads(b["input"])} if "input" in b else b for b in blocks]
    spent = usage | {"output_tokens": tokens_out}
    return head | {"content": content, "stop_reason": stop, "usage": spent}, None


_PROTOCOLS = {
    "/chat/completions": (check_chat, _chat),
    "/responses": (check_responses, _responses),
    "/messages": (check_anthropic, _anthropic),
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
            if event is _AFTER_TEXT:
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
