"""A scripted reply, and its form in each protocol."""

import json
from dataclasses import dataclass, field

from tests.model_rules import signature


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


AFTER_TEXT = object()


def _text(reply, event):
    yield from (event(piece) if isinstance(piece, str) else piece for piece in reply.pieces)
    yield AFTER_TEXT


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def as_chat(reply, calls, body):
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


def as_responses(reply, calls, body):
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


def as_anthropic(reply, calls, body):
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
