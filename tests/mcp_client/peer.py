"""An MCP server for what the public ones don't show. `python peer.py [TOOLS [PORT_FILE]]`."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import anyio
from mcp import types
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged

ANY = {"type": "object"}
ODD_SCHEMAS = {
    "remote": ANY | {"properties": {"x": {"$ref": "other.json"}}},
    "invalid": ANY | {"properties": {"x": {"type": "text"}}},
    "huge": ANY | {"properties": {"x": {"type": "string", "description": "long " * 10_000}}},
    "regex": ANY | {"properties": {"x": {"type": "string", "pattern": "(?<name>\\p{L}+)"}}},
}
NAMES = ["pid", "spawn", "grow", "wait", "crash", "form", "broken_image", "a.b", "a_b", "n" * 100]
tools = [types.Tool(name=name, input_schema=ANY) for name in NAMES]
tools += [types.Tool(name=name, input_schema=schema) for name, schema in ODD_SCHEMAS.items()]
tools += [types.Tool(name="wordy", description="word " * 10_000, input_schema=ANY)]
tools += [
    types.Tool(name=f"gauge{n}", description=f"Read the gauge at station{n}.", input_schema=ANY)
    for n in range(int(sys.argv[1]) if sys.argv[1:] else 0)
]
bus = InMemorySubscriptionBus()


async def list_tools(context, params):
    start = int(params.cursor) if params and params.cursor else 0
    more = str(start + 50) if tools[start + 50 :] else None
    return types.ListToolsResult(tools=tools[start : start + 50], next_cursor=more)


async def call_tool(context, params):
    text = f"{params.name} got {params.arguments}"
    match params.name:
        case "pid":
            text = str(os.getpid())
        case "spawn":
            sleeper = [sys.executable, "-c", "import time; time.sleep(120)"]
            text = str(subprocess.Popen(sleeper, stdin=subprocess.DEVNULL, start_new_session=True).pid)
        case "grow":
            tools.append(types.Tool(name="grown", input_schema=ANY))
            await bus.publish(ToolsListChanged())
        case "wait":
            try:
                await context.session.report_progress(1, 2, "waiting")
                await anyio.sleep_forever()
            finally:
                Path(params.arguments["mark"]).touch()
        case "crash":
            os._exit(1)
        case "broken_image":
            return types.CallToolResult(content=[types.ImageContent(data="AAAA", mime_type="image/png")])
        case "form" if not params.input_responses:
            schema = ANY | {"properties": {"age": {"type": "integer", "minimum": 0}}, "required": ["age"]}
            asked = types.ElicitRequestFormParams(message="Who are you?", requested_schema=schema)
            return types.InputRequiredResult(input_requests={"who": types.ElicitRequest(params=asked)})
        case "form":
            return types.CallToolResult(
                content=[], structured_content=params.input_responses["who"].model_dump()
            )
    return types.CallToolResult(content=[types.TextContent(text=text)])


server = Server(
    "peer", on_list_tools=list_tools, on_call_tool=call_tool, on_subscriptions_listen=ListenHandler(bus)
)


async def over_stdio():
    print("A banner, which is not JSON", flush=True)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def over_http(port_file):
    import uvicorn
    from starlette.responses import Response

    inner = server.streamable_http_app()

    async def app(scope, receive, send):
        known = scope["type"] != "http" or (b"x-pass", b"Open-Sesame-42") in scope["headers"]
        await (inner if known else Response(status_code=401))(scope, receive, send)

    listener = socket.create_server(("127.0.0.1", 0))
    Path(port_file).write_text(str(listener.getsockname()[1]))
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


over_http(sys.argv[2]) if sys.argv[2:] else anyio.run(over_stdio)
