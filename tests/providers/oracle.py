"""What the vendors' SDKs read from a stream."""

import json

import httpx2

USER = [{"role": "user", "content": "hi"}]


def _client(kind, data):
    transport = httpx2.MockTransport(
        lambda _: httpx2.Response(200, content=data, headers={"content-type": "text/event-stream"})
    )
    return kind(api_key="k", base_url="http://127.0.0.1/v1", http_client=httpx2.Client(transport=transport))


def _chat(data):
    import openai

    text, reasoning, calls, usage = "", "", {}, None
    try:
        for chunk in _client(openai.OpenAI, data).chat.completions.create(
            model="m", messages=USER, stream=True
        ):
            usage = chunk.usage or usage
            if groq := getattr(chunk, "x_groq", {}).get("usage"):
                usage = openai.types.CompletionUsage(**groq)
            # The SDK's own accumulator fails on Mistral's lists of parts, so its chunks are joined here.
            for delta in (choice.delta for choice in chunk.choices if choice.delta):
                for part in delta.content if isinstance(delta.content, list) else [{"text": delta.content}]:
                    text += part.get("text") or ""
                    reasoning += "".join(thought["text"] for thought in part.get("thinking", ()))
                reasoning += (
                    getattr(delta, "reasoning_content", None) or getattr(delta, "reasoning", None) or ""
                )
                for call in delta.tool_calls or ():
                    calls.setdefault(call.index, [call.id, call.function.name, ""])[2] += (
                        call.function.arguments or ""
                    )
    except openai.APIError as error:
        return {"error": error.message, "generated": error.body.get("failed_generation")}
    cached = usage.prompt_tokens_details and usage.prompt_tokens_details.cached_tokens
    return {
        "text": text,
        "reasoning": reasoning,
        "calls": [[id, name, json.loads(arguments)] for id, name, arguments in calls.values()],
        "usage": [usage.prompt_tokens, usage.completion_tokens, cached or 0],
    }


def _responses(data):
    import openai

    with _client(openai.OpenAI, data).responses.stream(model="m", input="hi") as stream:
        response = stream.get_final_response()
    usage, output = response.usage, response.output
    return {
        "text": response.output_text,
        "reasoning": "".join(
            p.text for i in output if i.type == "reasoning" for p in i.summary or i.content or ()
        ),
        "calls": [[i.call_id, i.name, json.loads(i.arguments)] for i in output if i.type == "function_call"],
        "usage": [usage.input_tokens, usage.output_tokens, usage.input_tokens_details.cached_tokens],
    }


def _anthropic(data):
    import anthropic

    with _client(anthropic.Anthropic, data).messages.stream(model="m", messages=USER, max_tokens=9) as stream:
        message = stream.get_final_message()
    usage, blocks = message.usage, message.content
    read, written = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
    return {
        "text": "".join(block.text for block in blocks if block.type == "text"),
        "reasoning": "".join(block.thinking for block in blocks if block.type == "thinking"),
        "calls": [[block.id, block.name, block.input] for block in blocks if block.type == "tool_use"],
        "usage": [usage.input_tokens + read + written, usage.output_tokens, read],
    }


def read(api, data):
    return {"openai-chat": _chat, "openai-responses": _responses, "anthropic": _anthropic}[api](data)
