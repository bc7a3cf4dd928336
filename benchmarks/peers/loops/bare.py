"""The floor: a loop of httpx and json, which checks nothing."""

import json

import httpx

PARAMETERS = {"type": "object", "properties": {"query": {"type": "string"}}, "required": ["query"]}


def loop(url, model, functions):
    client, by_name = httpx.AsyncClient(timeout=None), {f.__name__: f for f in functions}
    schemas = [{"name": f.__name__, "description": f.__doc__, "parameters": PARAMETERS} for f in functions]
    body = {"model": model, "stream": True, "tools": [{"type": "function", "function": s} for s in schemas]}

    async def run(prompt):
        messages, streamed = [{"role": "user", "content": prompt}], []
        while True:
            text, calls = [], []
            async with client.stream(
                "POST", f"{url}/chat/completions", json=body | {"messages": messages}
            ) as reply:
                async for line in reply.aiter_lines():
                    for choice in json.loads(line[6:])["choices"] if line.startswith("data: {") else ():
                        text.append(choice["delta"].get("content", ""))
                        calls += choice["delta"].get("tool_calls", ())
            streamed += text
            if not calls:
                return streamed
            messages.append({"role": "assistant", "content": "".join(text), "tool_calls": calls})
            for call in calls:
                result = by_name[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})

    return run
