"""`jupyter agent mcp`, as the official client starts it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from tests.jupyter_server import JupyterServer, configure, until
from tests.mcp_clients import GENERATIONS, User, eventually

PROGRAM = str(Path(sys.executable).with_name("jupyter-agent"))
ABOUT = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "raw", "version": "1"}}


def command(workspace, environ, *arguments):
    return StdioServerParameters(command=PROGRAM, args=["mcp", *arguments], cwd=workspace, env=dict(environ))


def send(process, **message):
    process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
    process.stdin.flush()


def start(workspace, environ):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen([PROGRAM, "mcp", "--yes"], cwd=workspace, env=environ, **pipes)
    send(process, id=1, method="initialize", params=ABOUT)
    assert json.loads(process.stdout.readline())["id"] == 1
    send(process, method="notifications/initialized")
    return process


def run_command(process, line):
    send(
        process, id=2, method="tools/call", params={"name": "execute_command", "arguments": {"command": line}}
    )


@pytest.mark.parametrize("mode", GENERATIONS)
async def test_it_attaches_to_the_server_that_holds_the_workspace(server, folder, mode):
    user = User({"decision": "once"})
    async with Client(command(folder, server.environ), mode=mode, elicitation_callback=user) as client:
        assert client.protocol_version == GENERATIONS[mode]
        health = json.loads((await client.read_resource("agent://health")).contents[0].text)
        assert not (await client.call_tool("execute_command", {"command": "touch é"})).is_error
        if mode == "auto":
            await client.session.call_tool("run_code", {"code": "1"}, allow_input_required=True)
    # A form that was never answered holds nothing up once its client has gone.
    await eventually(lambda: not server.api("GET", "requests")["requests"])
    assert health["instance"] == server.api("GET", "health")["instance"]
    assert (folder / "é").exists() and len(user.asked) == 1


async def test_outside_every_servers_root_it_serves_by_itself(server, tmp_path):
    async with Client(command(server.root, server.environ, "--workspace", str(tmp_path), "--yes")) as client:
        health = json.loads((await client.read_resource("agent://health")).contents[0].text)
        await client.call_tool("run_code", {"code": "import os"})
        where = await client.call_tool("run_code", {"code": "os.getcwd()"})
        refused = await client.call_tool("ask_user", {"question": "Well?"})
    assert health["instance"] != server.api("GET", "health")["instance"]
    assert str(tmp_path) in where.content[0].text and refused.is_error


def test_what_a_hook_prints_stays_off_standard_output(home, tmp_path):
    hook = home / "hook.py"
    hook.write_text("import os\nos.system('echo stray')\nprint('stray')\nat_end = lambda *_: None\n")
    configure(home / "jupyter_config_dir", None, hooks=[str(hook)])
    with start(tmp_path, os.environ) as process:
        run_command(process, "echo hello")
        reply = json.loads(process.stdout.readline())
        rest, errors = process.communicate(timeout=60)
    assert "hello" in reply["result"]["content"][0]["text"]
    assert (process.returncode, rest) == (0, b"") and b"stray" in errors


def test_closing_standard_input_cancels_the_call_in_the_server(server, folder):
    with start(folder, server.environ) as process:
        run_command(process, "touch began; sleep 600")
        until((folder / "began").exists)
        process.communicate(timeout=60)
    assert process.returncode == 0
    [session] = server.api("GET", f"sessions?workspace={folder.name}")["sessions"]
    until(lambda: server.api("GET", f"sessions/{session['id']}")["turns"][0]["status"] == "cancelled")


def test_it_says_so_when_the_server_stops(tmp_path):
    with JupyterServer(tmp_path) as server:
        process = start(server.root, server.environ)
    with process:
        assert process.wait(60) == 1
        assert b"closed the connection" in process.stderr.read()
