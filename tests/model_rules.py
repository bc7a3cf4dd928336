"""What real model services answer with 400. Words in a model's id, such as `gemini`, pick the service.

Each check takes the body, the headers, and the `(model, call id)` pairs that came with reasoning.
"""

import hashlib
import json
import re


class Rejected(Exception):
    pass


def require(condition, why):
    if not condition:
        raise Rejected(why)


def _check_names(names):
    for name in names:
        require(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name), f"Invalid tool name {name!r}.")


def _check_arguments(text):
    try:
        require(isinstance(json.loads(text), dict), "A call's arguments must be a JSON object.")
    except ValueError:
        raise Rejected("A call's arguments must be valid JSON.") from None


def _check_pairs(steps, id_pattern):
    """`steps` holds `("call", id)`, `("result", id)`, and `("other", None)` which no open call may cross."""
    seen, unanswered = set(), set()
    for kind, id in [*steps, ("other", None)]:
        if kind == "call":
            require(re.fullmatch(id_pattern, id), f"Invalid tool call id {id!r}.")
            require(id not in seen, f"Tool call ids must be unique: {id}.")
            seen.add(id)
            unanswered.add(id)
        elif kind == "result":
            require(id in unanswered, f"The result for {id} follows no call with that id.")
            unanswered.remove(id)
        else:
            require(not unanswered, f"These calls have no result right after them: {sorted(unanswered)}.")


def _check_openai_sampling(body, effort):
    if re.match(r"gpt-[56]", body["model"]):
        require("max_tokens" not in body, "Unsupported parameter: 'max_tokens'.")
        require(effort == "none" or "temperature" not in body, "Unsupported parameter: 'temperature'.")
    if re.match(r"gpt-6(-astra|\.1-sol|\.2-|\.3-astra)", body["model"]):
        require(effort != "none", "Unsupported value: this model's reasoning effort can't be 'none'.")


def check_chat(body, headers, thought):
    model, tools, messages = body["model"], body.get("tools"), body["messages"]
    require(tools != [], "'tools' must not be an empty array.")
    require(body.get("stream") or "stream_options" not in body, "'stream_options' needs 'stream'.")
    _check_names(tool["function"]["name"] for tool in tools or ())
    _check_openai_sampling(body, body.get("reasoning_effort"))
    if tools and re.match(r"gpt-(5\.6|6)", model):
        require(body.get("reasoning_effort") == "none", "Function tools with reasoning need /v1/responses.")
    if "kimi" in model:
        require(
            not body.keys() & {"temperature", "top_p"}, "Invalid temperature: it is fixed for this model."
        )
    steps, previous = [], None
    for message in messages:
        role, calls = message["role"], message.get("tool_calls")
        if role == "tool":
            require(isinstance(message["content"], str), "Tool messages hold only text.")
            steps.append(("result", message["tool_call_id"]))
        else:
            require(message.get("content") or calls, f"A message of role {role} must not be empty.")
            steps += [("other", None), *(("call", call["id"]) for call in calls or ())]
        require(calls != [], "'tool_calls' must not be an empty array.")
        for call in calls or ():
            _check_names([call["function"]["name"]])
            _check_arguments(call["function"]["arguments"])
        if role == "assistant" and tools and "deepseek" in model:
            require("reasoning_content" in message, "The reasoning_content must be passed back to the API.")
        if calls and ("kimi" in model or ("deepseek" in model and (model, calls[0]["id"]) in thought)):
            require(message.get("reasoning_content"), "reasoning_content is missing in a tool call message.")
        if calls and "gemini" in model:
            signed = calls[0].get("extra_content", {}).get("google", {}).get("thought_signature")
            valid = (f"signed-{calls[0]['id']}", "skip_thought_signature_validator")
            require(signed in valid, "Function call is missing a thought_signature.")
        if "stral" in model:
            require((previous, role) != ("tool", "user"), "Unexpected role 'user' after role 'tool'.")
        previous = role
    ids = (
        r"[A-Za-z0-9]{9}" if "stral" in model else r"functions\..+:\d+" if "kimi-k2" in model else r".{1,40}"
    )
    _check_pairs(steps, ids)


def check_responses(body, headers, thought):
    items = body["input"]
    _check_names(tool.get("name", "") for tool in body.get("tools", ()))
    _check_openai_sampling(body, body.get("reasoning", {}).get("effort"))
    require(body.get("max_output_tokens", 16) >= 16, "'max_output_tokens' must be at least 16.")
    steps, reasoning = [], set()
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind, id = item.get("type", "message"), item.get("id", "")
        if kind == "reasoning" and not re.fullmatch(r"rs_\d+", id):
            require(item.get("encrypted_content") or item.get("content"), f"Item '{id}' was not found.")
        elif kind == "reasoning":
            require(item.get("encrypted_content") == f"encrypted-{id}", f"Item '{id}' can't be decrypted.")
            require(
                following.get("id", "").endswith(f"_{id}"),
                f"Item '{id}' of type 'reasoning' was provided without its required following item.",
            )
            reasoning.add(id)
        elif needed := re.search(r"rs_\d+$", id):
            require(
                needed[0] in reasoning, f"Item '{id}' was provided without its required 'reasoning' item."
            )
        if kind == "function_call":
            _check_names([item["name"]])
            _check_arguments(item["arguments"])
            steps.append(("call", item["call_id"]))
        elif kind == "function_call_output":
            steps.append(("result", item["call_id"]))
        elif kind == "message":
            require(item["content"], "A message must not be empty.")
            steps.append(("other", None))
    _check_pairs(steps, r".{1,64}")


def _blocks(content):
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [{k: v for k, v in block.items() if k != "cache_control"} for block in blocks]


def signature(body, earlier, thinking):
    """Anthropic's covers the system prompt, the tools and every earlier message."""
    said = [(message["role"], block) for message in earlier for block in _blocks(message["content"])]
    signed = [_blocks(body.get("system", [])), _blocks(body.get("tools", [])), said, thinking]
    return hashlib.sha256(json.dumps(signed, sort_keys=True).encode()).hexdigest()


def check_anthropic(body, headers, thought):
    model, messages, thinking = body["model"], body["messages"], body.get("thinking", {})
    require("anthropic-version" in headers, "anthropic-version: header is required.")
    require("max_tokens" in body, "max_tokens: Field required.")
    recent = re.search(r"claude-\w+-(5|4-[78])", model)
    if recent or headers["anthropic-version"] >= "2026-10-21":
        require(not body.keys() & {"temperature", "top_p", "top_k"}, "temperature is not supported.")
    require(not (recent and "budget_tokens" in thinking), "thinking.budget_tokens is not supported.")
    require(thinking.get("budget_tokens", 0) < body["max_tokens"], "max_tokens must exceed the budget.")
    if "haiku-4-5" in model:
        require(thinking.get("type") != "adaptive", "Adaptive thinking is not supported on this model.")
    if re.search(r"opus-5-[56]|sonnet-5-6", model):
        require(thinking.get("type") != "disabled", "Thinking can't be disabled on this model.")
    if lenient := "block_binding" in thinking:
        require("thinking-binding-controls" in headers.get("anthropic-beta", ""), "block_binding: unknown.")
    require(json.dumps(body).count('"cache_control": {') <= 4, "At most 4 blocks may have cache_control.")
    require(messages and messages[0]["role"] == "user", "The first message must be the user's.")
    _check_names(tool["name"] for tool in body.get("tools", ()))
    steps = []
    for index, message in enumerate(messages):
        blocks = _blocks(message["content"])
        require(blocks, f"messages.{index}: content must not be empty.")
        if message["role"] == "assistant":
            steps.append(("other", None))
            require(blocks[-1]["type"] != "thinking", f"messages.{index}: the final block can't be thinking.")
        for block in blocks:
            inner = block.get("content")
            for part in [block, *(inner if isinstance(inner, list) else ())]:
                require(part["type"] != "text" or part["text"].strip(), "Text blocks must be non-empty.")
            if block["type"] == "thinking":
                require(
                    lenient or block["signature"] == signature(body, messages[:index], block["thinking"]),
                    f"messages.{index}: Invalid signature: the block is bound to a different conversation.",
                )
            elif block["type"] == "tool_use":
                _check_names([block["name"]])
                require(isinstance(block["input"], dict), "tool_use.input must be an object.")
                if thinking.get("type") == "enabled" and (model, block["id"]) in thought:
                    last = index == len(messages) - 2
                    require(not last or blocks[0]["type"] == "thinking", "Expected a thinking block first.")
                steps.append(("call", block["id"]))
            elif block["type"] == "tool_result":
                require(inner or not block.get("is_error"), "content can't be empty if is_error is true.")
                steps.append(("result", block["tool_use_id"]))
            elif message["role"] == "user":
                steps.append(("other", None))
        if message["role"] == "user":
            steps.append(("other", None))
    _check_pairs(steps, r"[A-Za-z0-9_-]+")
