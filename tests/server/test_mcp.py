"""The MCP endpoint, under a base URL, against the official clients in both protocol generations."""

import asyncio
import json
from functools import partial

import httpx
import mcp_types as types
import pytest
from mcp.shared.exceptions import MCPError

from tests.jupyter_server import KEY, TOKEN, JupyterServer, until
from tests.mcp_clients import GENERATIONS, User, connect, eventually, findings, typescript
from tests.model_server import Reply
from tests.notebook_talk import edit, replace, sources, write

ONCE = {"decision": "once"}
WAIT = "touch began; until [ -e go ]; do sleep 0.02; done; echo went"
both = pytest.mark.parametrize("mode", GENERATIONS)


@pytest.fixture
def mode():
    return "auto"


@pytest.fixture
def visit(server, folder, mode):
    def visit(query=(), **options):
        return connect(server, mode, {"workspace": folder.name, **dict(query)}, **options)

    return visit


def text(result):
    return result.content[0].text


def sessions(server, folder):
    listed = server.api("GET", f"sessions?workspace={folder.name}")["sessions"]
    return {session["title"]: server.api("GET", f"sessions/{session['id']}") for session in listed}


def statuses(server, folder, title="MCP: visitor"):
    return [turn["status"] for turn in sessions(server, folder)[title]["turns"]]


@both
async def test_a_call_is_audited_under_the_clients_name_and_can_be_undone(server, folder, visit, mode):
    async with visit() as client:
        assert client.protocol_version == GENERATIONS[mode]
        result = await client.call_tool("write_file", {"path": "note.txt", "content": "hello"})
    assert not result.is_error
    assert (folder / "note.txt").read_text() == "hello"
    id = sessions(server, folder)["MCP: visitor"]["id"]
    [entry] = server.api("GET", f"audit?session={id}")["entries"]
    assert (entry["model"], entry["target"], entry["outcome"]) == ("mcp:visitor", "note.txt", "ok")
    server.api("POST", f"sessions/{id}/chat", {"message": "/undo"})
    assert not (folder / "note.txt").exists()


async def test_only_tools_that_can_change_nothing_claim_so(visit):
    async with visit() as client:
        hints = {tool.name: tool.annotations for tool in (await client.list_tools()).tools}
    assert hints["read_notebook"].read_only_hint and not hints["read_notebook"].open_world_hint
    assert hints["fetch_url"].read_only_hint and hints["fetch_url"].open_world_hint
    for name in ("git", "db_query", "http_request", "edit_cells", "run_code", "ask_agent"):
        assert not hints[name].read_only_hint and hints[name].destructive_hint and hints[name].open_world_hint


async def test_settings_and_scope_limit_the_tools(server, model, visit):
    server.configure(model.url, tools={"enabled": ["read_file", "write_file"]})
    async with visit({"scope": "research"}) as client:
        assert [tool.name for tool in (await client.list_tools()).tools] == ["read_file", "ask_agent"]
        with pytest.raises(MCPError, match="no tool `write_file`; the tools are read_file"):
            await client.call_tool("write_file", {"path": "a", "content": ""})


async def test_bad_calls_are_results_that_say_why(folder, visit):
    (folder / "keys.txt").write_text(KEY)
    async with visit() as client:
        wrong = await client.call_tool("read_file", {"file": "a"})
        outside = await client.call_tool("read_file", {"path": "../elsewhere"})
        assert KEY not in text(await client.call_tool("read_file", {"path": "keys.txt"}))
        assert (await client.call_tool("ask_agent", {})).is_error
    assert wrong.is_error and "Call it as read_file(path" in text(wrong)
    assert outside.is_error and "outside" in text(outside)


@both
async def test_approvals_and_questions_go_through_elicitation(folder, visit):
    user = User(
        None, {"decision": "deny", "text": "use Python"}, {"decision": "yes"}, {"decision": "session"}
    )
    user.replies.append({"text": "blue"})
    async with visit(elicitation_callback=user) as client:
        touch = partial(client.call_tool, "execute_command", {"command": "touch made"})
        refusals = [await touch() for _ in range(3)]
        assert all(result.is_error for result in refusals) and "use Python" in text(refusals[1])
        assert not (folder / "made").exists()
        assert not (await touch()).is_error and not (await touch()).is_error
        assert text(await client.call_tool("ask_user", {"question": "Colour?"})) == "blue"
    assert (folder / "made").exists()
    assert len(user.asked) == 5 and "touch made" in user.asked[0]


async def test_an_answer_counts_only_for_the_call_that_asked(folder, visit):
    async with visit(elicitation_callback=User()) as client:
        call = partial(client.session.call_tool, "execute_command", allow_input_required=True)
        asked = await call({"command": "touch one"})
        answer = {"answer": types.ElicitResult(action="accept", content=ONCE)}
        again = partial(call, input_responses=answer, request_state=asked.request_state)
        assert (await again({"command": "touch two"})).is_error
        assert not (await again({"command": "touch one"})).is_error
        assert (await again({"command": "touch one"})).is_error
    assert [file.name for file in folder.iterdir()] == ["one"]


@both
async def test_with_nobody_to_ask_the_answer_is_no_and_says_how_to_allow_it(folder, visit):
    async with visit() as client:
        result = await client.call_tool("execute_command", {"command": "touch made"})
    assert result.is_error and "--yes" in text(result) and "`rules`" in text(result)
    assert not (folder / "made").exists()


@both
async def test_parallel_calls_all_work_in_one_session(server, folder, visit):
    async with visit(elicitation_callback=User(*[ONCE] * 3)) as client:
        calls = [client.call_tool("write_file", {"path": f"{n}.txt", "content": ""}) for n in range(6)]
        calls += [client.call_tool("execute_command", {"command": f"touch {n}.txt"}) for n in range(6, 9)]
        assert not any(result.is_error for result in await asyncio.gather(*calls))
    assert len(list(folder.iterdir())) == 9
    assert statuses(server, folder) == ["done"] * 9


async def test_a_read_overtakes_a_long_call_and_counts_as_seen(server, folder, visit):
    file = write(folder / "work.ipynb", "x = 1\ny = 2")
    async with visit({"approve": "true"}) as client:
        change = partial(client.call_tool, *edit(replace("a", "x = 3"), path=file.name))
        assert (await change()).is_error
        slow = asyncio.create_task(client.call_tool("execute_command", {"command": WAIT}))
        await eventually((folder / "began").exists)
        assert "y = 2" in text(await client.call_tool("read_notebook", {"path": file.name, "cells": ["a"]}))
        (folder / "go").touch()
        assert "went" in text(await slow)
        assert not (await change()).is_error
    assert statuses(server, folder) == ["failed", "done", "done"]
    assert statuses(server, folder, "MCP reads: visitor") == ["done"]
    assert sources(file) == ["x = 3"]


async def test_a_message_from_the_panel_does_not_repeat_a_call_in_progress(server, model, folder, visit):
    model.script("Hello.")
    async with visit({"approve": "true"}) as client:
        slow = asyncio.create_task(client.call_tool("execute_command", {"command": f"echo >> count; {WAIT}"}))
        await eventually((folder / "began").exists)
        id = sessions(server, folder)["MCP: visitor"]["id"]
        chat = partial(server.api, "POST", f"sessions/{id}/chat", {"message": "Hi"})
        said = asyncio.create_task(asyncio.to_thread(chat))
        await client.list_tools()
        (folder / "go").touch()
        assert "went" in text(await slow) and (await said)["text"] == "Hello."
    assert (folder / "count").read_text() == "\n"


@both
async def test_progress_arrives_and_cancelling_stops_the_call(server, folder, visit):
    heard = asyncio.Event()

    async def progress(step, total, message):
        if message.startswith("epoch 1"):
            heard.set()

    async with visit({"approve": "true"}) as client:
        command = {"command": f"echo epoch 1; {WAIT}"}
        call = asyncio.create_task(client.call_tool("execute_command", command, progress_callback=progress))
        await heard.wait()
        call.cancel()
        await eventually(lambda: statuses(server, folder) == ["cancelled"])


@both
def test_a_client_that_is_killed_cancels_its_call(server, folder, mode):
    with typescript(server, mode, folder.name, ("execute_command", {"command": WAIT})) as client:
        try:
            until((folder / "began").exists)
        finally:
            client.kill()
    until(lambda: statuses(server, folder, "MCP: typescript") == ["cancelled"])


async def test_privacy_mode_holds_for_results_and_progress(server, model, folder, visit):
    server.configure(model.url, privacy=True)
    (folder / "data.csv").write_text("Ada,1815\n")
    heard = []

    async def progress(step, total, message):
        heard.append(message)

    async with visit({"approve": "true"}) as client:
        command = {"command": "cat data.csv; sleep 0.3"}
        result = await client.call_tool("execute_command", command, progress_callback=progress)
    assert "Privacy mode" in text(result)
    assert "Ada" not in result.model_dump_json() + "".join(heard)


async def test_a_long_result_can_be_paged(server, model, visit):
    server.configure(model.url, limits={"result_characters": 1000})
    async with visit({"approve": "true"}) as client:
        cut = text(await client.call_tool("execute_command", {"command": "seq 1000 1500"}))
        number = int(cut.partition("read_more(result=")[2].partition(",")[0])
        assert "1200" not in cut
        assert "1200" in text(await client.call_tool("read_more", {"result": number, "offset": 600}))


@both
async def test_our_agent_can_be_asked_and_takes_no_commands(model, folder, visit):
    model.script(Reply(calls=[("execute_command", {"command": "touch made"})]), "Made it.", "No.")
    async with visit(elicitation_callback=User(ONCE)) as client:
        assert text(await client.call_tool("ask_agent", {"message": "Make a file"})) == "Made it."
        assert text(await client.call_tool("ask_agent", {"message": "/scope computer_use"})) == "No."
    assert (folder / "made").exists()
    assert "Make a file" in json.dumps(model.requests[-1])


async def test_resources_and_prompts(folder, visit):
    (folder / ".agent/prompts").mkdir(parents=True)
    (folder / ".agent/prompts/greet.md").write_text("Greet {{who}}.")
    async with visit() as client:
        uris = [resource.uri for resource in (await client.list_resources()).resources]
        assert (await client.list_resource_templates()).resource_templates == []
        read = {uri: (await client.read_resource(uri)).contents[0].text for uri in uris}
        prompts = {prompt.name: prompt for prompt in (await client.list_prompts()).prompts}
        assert (await client.get_prompt("greet", {"who": "all"})).messages[0].content.text == "Greet all."
        with pytest.raises(MCPError, match="needs `who`"):
            await client.get_prompt("greet")
        with pytest.raises(MCPError, match="agent://health"):
            await client.read_resource("agent://other")
    assert "read_file" in read["agent://tools"] and '"ok"' in read["agent://health"]
    assert "mock/m" in read["agent://providers"] and KEY not in read["agent://providers"]
    assert "review" in prompts and prompts["greet"].arguments[0].required


@both
async def test_a_change_to_the_tools_is_announced(server, model, visit, mode):
    changed = asyncio.Event()

    async def hear(message):
        if isinstance(message, types.ToolListChangedNotification):
            changed.set()

    async with visit(message_handler=hear) as client:
        assert client.server_capabilities.tools.list_changed
        change = partial(server.configure, model.url, tools={"enabled": ["grep"]})
        if mode == "legacy":
            await client.list_tools()
            change()
            await changed.wait()
        else:
            async with client.listen(tools_list_changed=True) as changes:
                change()
                await anext(aiter(changes))
        assert [tool.name for tool in (await client.list_tools()).tools] == ["grep", "ask_agent"]


@both
def test_the_typescript_client(server, folder, mode):
    calls = (
        ("write_file", {"path": "a.txt", "content": "apples"}),
        ("execute_command", {"command": "cat a.txt"}),
    )
    found = findings(typescript(server, mode, folder.name, *calls))
    assert found["version"] == GENERATIONS[mode] and found["health"]["status"] == "ok"
    assert "run_cells" in found["tools"] and "review" in found["prompts"]
    assert "apples" in found["results"][1] and found["progress"]
    assert len(found["asked"]) == 1


def hello(server, query="", **headers):
    about = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "a", "version": "1"}}
    body = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": about}
    headers["Accept"] = "application/json, text/event-stream"
    return httpx.post(
        f"{server.url}agent/mcp{query}", json=body, headers=headers, timeout=60, trust_env=False
    )


def test_it_needs_the_login_and_a_workspace_under_the_root(server):
    login = {"Authorization": f"Bearer {TOKEN}"}
    assert hello(server).status_code == hello(server, Authorization="Bearer wrong").status_code == 403
    assert "Bearer TOKEN" in hello(server).json()["error"]["message"]
    assert hello(server, **login).headers["X-Accel-Buffering"] == "no"
    outside = hello(server, "?workspace=..", **login)
    assert outside.status_code == 400 and "outside the server's root" in outside.json()["error"]["message"]


def test_a_cookie_counts_only_from_the_servers_own_origin(server):
    with httpx.Client(trust_env=False) as browser:
        browser.get(f"{server.url}api/status?token={TOKEN}")
        cookie = "; ".join(
            [*(f"{c.name}={c.value}" for c in browser.cookies.jar if c.name != "_xsrf"), "_xsrf=0123"]
        )
    login = {"Cookie": cookie, "X-XSRFToken": "0123"}
    assert hello(server, Origin=f"http://127.0.0.1:{server.port}", **login).status_code == 200
    assert hello(server, Origin="http://127.0.0.1:1", **login).status_code in (403, 404)


def test_behind_a_proxy_it_needs_execute_and_loads_the_sdk_only_then(tmp_path):
    (tmp_path / "gatekeeper.py").write_text(
        "from jupyter_server.auth import Authorizer\n"
        "class ByHeader(Authorizer):\n"
        "    def is_authorized(self, handler, user, action, resource):\n"
        "        return (action, resource) != ('execute', 'agent') or 'Trusted' in handler.request.headers\n"
    )
    arguments = "--ServerApp.authorizer_class=gatekeeper.ByHeader", "--ServerApp.allow_remote_access=True"
    with JupyterServer(tmp_path, *arguments, env={"PYTHONPROFILEIMPORTTIME": "1"}) as server:
        login = {"Authorization": f"Bearer {TOKEN}", "Host": "hub.example"}
        server.api("GET", "health")
        refused = hello(server, **login)
        assert refused.status_code == 403 and "`execute`" in refused.text
        assert " mcp_types" not in server.log.read_text()
        assert hello(server, Trusted="1", **login).status_code == 200
        assert " mcp_types" in server.log.read_text()


async def test_our_own_client_is_offered_no_agent(visit):
    async with visit(name="agent-ext") as client:
        names = {tool.name for tool in (await client.list_tools()).tools}
    assert "read_file" in names and not names & {"ask_agent", "delegate"}
