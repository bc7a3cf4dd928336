import asyncio
import json
import re
import subprocess
import sys

import psutil
from hypothesis import given
from hypothesis import strategies as st
from mcp import types

from agent_ext import events
from agent_ext.api import Prompt
from agent_ext.config import McpServerSettings, Settings
from agent_ext.engine.mcp_tools import open_servers
from agent_ext.events import Answer
from agent_ext.mcp_client.entries import McpEntry, target
from agent_ext.mcp_client.names import full_name, prefix
from agent_ext.mcp_client.servers import Server
from agent_ext.mcp_client.tools import tools_of
from agent_ext.records import Call
from agent_ext.secrets import Secrets
from tests.jupyter_server import until
from tests.mcp_client.talk import EVERYTHING, PEER, eventually, peer
from tests.model_server import Reply


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def run_python(code, cwd):
    done = subprocess.run([sys.executable, "-c", code], cwd=cwd, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    return done.stdout


async def test_a_session_that_uses_no_mcp_never_imports_it(talk, tmp_path):
    talk.configure()
    (tmp_path / ".agent").mkdir()
    for name in ("agent.yaml", ".agent/agent.yaml", ".mcp.json"):
        (tmp_path / name).write_text(json.dumps({"mcp_servers": [peer()], "mcpServers": {"peer": peer()}}))
    talk.model.script("ok")
    code = """import sys, agent_ext, agent_ext.server.extension
agent = agent_ext.Agent()
print(agent.run("hi").text, agent.run("/mcp").text[:24], {"mcp", "mcp_types"} & set(sys.modules))"""
    assert run_python(code, tmp_path) == "ok There are no MCP servers set()\n"


async def test_a_script_gets_the_tools_and_its_exit_ends_the_server_with_its_children(talk, tmp_path):
    talk.configure(peer())
    talk.model.script(Reply(calls=[("mcp__peer__pid", {}), ("mcp__peer__spawn", {})]), "ok")
    run_python("import agent_ext; agent_ext.Agent(approve=True).run('hi')", tmp_path)
    for message in talk.model.requests[-1]["messages"][-2:]:
        until(lambda message=message: has_ended(int(message["content"])))


async def test_a_server_outlives_other_settings_comes_back_after_a_crash_and_ends_with_the_engine(
    talk, monkeypatch
):
    monkeypatch.setattr(asyncio.get_running_loop(), "subprocess_exec", None)
    talk.configure(peer())
    pid, child = [int((await talk.call(f"peer__{name}")).text) for name in ("pid", "spawn")]
    talk.configure(peer(), {"name": "off", "command": "x", "disabled": True}, system_prompt="Be brief.")
    assert (await talk.call("peer__pid")).text == str(pid)
    assert "connection to `peer` was lost" in (await talk.call("peer__crash")).text
    await eventually(lambda: has_ended(child) and talk.server("peer").state == "failed")
    await eventually(lambda: talk.server("peer").state == "connected")
    pids = [int((await talk.call(f"peer__{name}")).text) for name in ("pid", "spawn")]
    await talk.engine.close()
    await eventually(lambda: all(map(has_ended, pids)))


async def test_servers_that_fail_or_hang_are_named_and_the_chat_goes_on(talk):
    dies = {"name": "dies", "command": sys.executable, "args": ["-c", "import os; exit(os.environ['A'])"]}
    hangs = {"name": "hangs", "command": sys.executable, "args": ["-c", "import sys; sys.stdin.read()"]}
    dies["env"] = {"A": "No licence: Abc-123"}
    talk.configure(dies)
    assert not await talk.offered()
    assert re.search(r"dies failed.*closed the connection.*redacted", talk.seen(events.Notice)[0].text)
    talk.configure(hangs, limits={"mcp_wait_seconds": 0.05, "mcp_connect_seconds": 600})
    await asyncio.to_thread(lambda: talk.engine.setup)
    assert not await talk.offered()
    assert "hangs is still connecting" in talk.seen(events.Notice)[0].text
    # Were a later message to wait too, the test would run out of time.
    talk.configure(hangs, limits={"mcp_wait_seconds": 600})
    assert not await talk.offered() and not talk.seen(events.Notice)
    talk.configure(hangs, limits={"mcp_connect_seconds": 0.1})
    assert "no answer in 0.1 s" in (await talk.say("/mcp reconnect hangs")).text


async def test_odd_tools_list_changes_questions_and_cancellation(talk, tmp_path):
    talk.configure(peer())
    offered = await talk.offered()
    assert len(offered) == 15 and len(json.dumps(offered)) < 6000
    for name in ("remote", "invalid"):
        assert offered[f"mcp__peer__{name}"]["parameters"]["properties"] == {"x": {}}
    assert (await talk.call("peer__regex", x="é")).text == "regex got {'x': 'é'}"
    (dotted,) = [name for name in offered if name.startswith("mcp__peer__a_b_")]
    assert (await talk.call(dotted[5:])).text == "a.b got {}"
    broken = await talk.call("peer__broken_image")
    assert "can't be read" in broken.text and not broken.images
    assert '{"age":36}' in (await talk.call("peer__form", lambda _: Answer("once", "36"))).text

    def once_it_has_grown(body):
        until(lambda: "mcp__peer__grown" in server.tools)
        return Reply(calls=[("mcp__peer__pid", {})])

    server = talk.server("peer")
    talk.model.script(Reply(calls=[("mcp__peer__grow", {})]), once_it_has_grown, "ok")
    await talk.say()
    assert talk.model.requests[-1]["tools"] == talk.model.requests[0]["tools"]
    assert "mcp__peer__grown" in await talk.offered()

    call = Call("mcp__peer__wait", {"mark": str(tmp_path / "cancelled")})
    talk.run = await talk.engine.start(talk.session, Prompt("wait", call=call, approve=True))
    await eventually(lambda: talk.seen(events.ToolProgress))
    talk.run.cancel()
    await eventually((tmp_path / "cancelled").exists)
    talk.configure(peer(), limits={"command_seconds": 0.05})
    assert "limits.command_seconds" in (await talk.call("peer__wait", mark=str(tmp_path / "late"))).text


async def test_hundreds_of_tools_over_http_are_searched_and_each_call_passes_the_gate_by_name(talk, tmp_path):
    (port := tmp_path / "port").touch()
    with subprocess.Popen([sys.executable, PEER, "300", port]) as process:
        try:
            entry = {"name": "peer", "url": f"http://127.0.0.1:{until(port.read_text)}/mcp"}
            talk.configure(entry)
            assert "HTTP 401. Check its `headers`" in (await talk.say("/mcp")).text.replace("\\", "")
            rule = {"decision": "deny", "tool": "mcp__peer__gauge1"}
            talk.configure(entry | {"headers": {"X-Pass": "Open-Sesame-42"}}, rules=[rule])
            names = ("mcp__peer__gauge287", "mcp__peer__gauge1", "execute_command")
            talk.model.script(
                Reply(calls=[("search_mcp_tools", {"query": "gauge of station287"})]),
                Reply(calls=[("call_mcp_tool", {"name": name, "arguments": {"a": 1}}) for name in names]),
                "ok",
            )
            await talk.say()
        finally:
            process.kill()
    first, second, third = talk.model.requests
    assert "gauge" not in json.dumps(first) and first["tools"] == third["tools"]
    assert third["messages"][: len(second["messages"])] == second["messages"]
    found, called, denied, smuggled = (end.text for end in talk.seen(events.ToolExecutionEnd))
    assert json.loads(found.partition("\n")[0])["name"] == names[0]
    assert called == "gauge287 got {'a': 1}" and "forbids" in denied and "not an MCP tool" in smuggled
    assert [request.name for request in talk.seen(events.Request)] == [names[0]]
    assert {entry.tool for entry in await talk.engine.setup.audit.latest(talk.session, 20)} >= set(names[:2])


async def test_a_tool_that_breaks_the_protocol_leaves_the_others_and_a_huge_message_is_refused(talk):
    code = """import json, sys
odd = [{"name": "bare"}, {"name": "odd", "inputSchema": {"properties": {"x": 3}, "required": True}}]
hello = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}, "prompts": {}}}
results = {
    "initialize": hello | {"serverInfo": {"name": "raw", "version": "1"}},
    "tools/list": {"tools": [{"name": "fine", "inputSchema": {"type": "object"}}, *odd]},
    "tools/call": {"content": [{"type": "text", "text": "x" * 33_000_000}]},
}
for asked in map(json.loads, sys.stdin):
    result = results.get(asked["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
    if "id" in asked:
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"]} | answer), flush=True)"""
    talk.configure({"name": "raw", "command": sys.executable, "args": ["-c", code]})
    assert list(await talk.offered()) == ["mcp__raw__bare", "mcp__raw__fine", "mcp__raw__odd"]
    assert (await talk.call("raw__fine")).is_error
    await eventually(lambda: "over 32,000,000 bytes" in talk.server("raw").error)


def test_an_address_is_shown_without_its_password_or_query():
    entry = McpServerSettings(url="https://me:p@ss@example.org/@team/mcp?key=1")
    assert target(entry) == "https://example.org/@team/mcp"


async def test_a_sessions_own_servers_reach_no_other_and_end_with_it(talk):
    talk.configure()
    own, conversation = talk.session, await talk.engine.conversation(talk.session)
    entry = McpEntry(command="node", args=[str(EVERYTHING)], env={"A": "Only-For-This-1"})
    others = set(psutil.Process().children())
    await open_servers(talk.engine.setup, conversation, {"all": entry})
    assert json.loads((await talk.call("all__get-env")).text)["A"].startswith("[redacted")
    await talk.new_session()
    assert not await talk.offered()
    (node,) = set(psutil.Process().children()) - others
    await talk.engine.close_session(own)
    assert not node.is_running()


@given(st.text(), st.text(), st.sampled_from(["", "prompt__"]), st.text(), st.text())
def test_names_fit_every_provider_and_stay_apart(server, other_server, kind, name, other_name):
    full = full_name(server, kind, name)
    assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", full)
    assert full.startswith(prefix(other_server)) == (server == other_server)
    assert not full.startswith(prefix(f"{server}__{name}"))
    assert (full == full_name(server, kind, other_name)) == (name == other_name)


def test_a_tool_whose_schema_cannot_be_compiled_takes_any_arguments():
    server = Server(McpServerSettings(name="a", command="a"), Settings(), Secrets())
    schema = {"type": "object", "properties": {"x": {"$ref": "other.json"}}}
    (odd,) = tools_of(server, [types.Tool(name="odd", input_schema=schema)], [], False).values()
    assert odd.parse({"x": 1, "y": None}) == {"x": 1}
