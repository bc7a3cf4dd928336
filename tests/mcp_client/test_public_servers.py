import json
import os
import subprocess

import pytest

from agent_ext import events
from agent_ext.events import Answer
from tests.jupyter_server import until
from tests.mcp_client.talk import EVERYTHING, eventually, everything
from tests.model_server import Reply


async def test_the_first_message_gets_the_time_and_git_servers_tools(talk, tmp_path):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    (tmp_path / "new.txt").touch()
    time = {"name": "time", "transport": "stdio", "command": "mcp-server-time"}
    talk.configure(time, {"name": "git", "command": "mcp-server-git"})
    zones = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    calls = [("mcp__time__convert_time", zones), ("mcp__git__git_status", {"repo_path": str(tmp_path)})]
    talk.model.script(Reply(calls=calls), "Done.")
    assert (await talk.say()).status == "done"
    converted, status = (message["content"] for message in talk.model.requests[-1]["messages"][-2:])
    assert "T21:00:00+09:00" in converted and "new.txt" in status
    # Both call themselves read-only.
    assert [request.text for request in talk.seen(events.Request)] == [
        "This call goes to the MCP server time.",
        "This call goes to the MCP server git.",
    ]
    assert (await talk.call("time__get_current_time", timezone="Nowhere")).is_error
    assert "Call it as" in (await talk.call("time__get_current_time")).text


async def test_images_structured_results_resources_prompts_and_progress(talk):
    talk.configure(everything())
    assert [image.media_type for image in (await talk.call("all__get-tiny-image")).images] == ["image/png"]
    assert "humidity" in json.loads((await talk.call("all__get-structured-content", location="Chicago")).text)
    assert "[resource demo://" in (await talk.call("all__get-resource-links", count=1)).text
    listed = (await talk.call("all__read_resource")).text
    assert "{resourceId}" in listed
    assert (await talk.call("all__read_resource", uri=listed.partition(": ")[0])).text.startswith("#")
    assert "Resource 1" in (await talk.call("all__read_resource", uri="demo://resource/dynamic/blob/1")).text
    assert "Oslo" in (await talk.call("all__prompt__args-prompt", city="Oslo")).text
    await talk.call("all__trigger-long-running-operation", duration=0.1, steps=2)
    assert talk.seen(events.ToolProgress)[0].text == "1 of 2\n"


async def test_a_form_is_put_to_the_user_who_may_decline(talk):
    talk.configure(everything())
    typed = {
        "String:": ["Ada"],
        "Integer:": ["500", "7"],
        "Titled Multiple": ["tuna, Trout"],
        "Boolean": ["no"],
    }

    def fill(request):
        question = request.text.rpartition("\n")[2]
        return Answer("once", next((v.pop(0) for k, v in typed.items() if question.startswith(k)), "(skip)"))

    text = (await talk.call("all__trigger-elicitation-request", fill)).text
    content = json.loads(text.partition("Raw result:")[2])["content"]
    assert content.items() >= {"name": "Ada", "integer": 7, "check": False, "number": 3.14}.items()
    assert content["titledMultipleSelectEnum"] == ["fish-1", "fish-3"]
    assert "declined" in (await talk.call("all__trigger-elicitation-request", lambda _: Answer("deny"))).text


@pytest.mark.parametrize(("mode", "path"), [("streamableHttp", "mcp"), ("sse", "sse")])
async def test_a_server_over_http_is_used_and_found_again_after_a_restart(talk, tmp_path, mode, path):
    # Left alone it would listen on every interface.
    port_file, preload = tmp_path / "port", tmp_path / "loopback.cjs"
    preload.write_text(
        """const { Server } = require('net'), listen = Server.prototype.listen;
        Server.prototype.listen = function (port) {
          const tell = () => require('fs').writeFileSync(process.env.TELL, `${this.address().port}`);
          return listen.call(this, Number(port), '127.0.0.1', tell);
        };"""
    )
    port = "0"
    for attempt in range(2):
        port_file.write_text("")
        environ = os.environ | {"PORT": port, "TELL": str(port_file)}
        with subprocess.Popen(["node", "-r", preload, EVERYTHING, mode], env=environ) as process:
            try:
                port = until(port_file.read_text)
                talk.configure({"name": "all", "url": f"http://127.0.0.1:{port}/{path}"})
                if attempt:
                    await eventually(lambda: talk.server("all").state == "connected")
                assert (await talk.call("all__echo", message="hi")).text == "Echo: hi"
            finally:
                process.kill()
        assert (await talk.call("all__echo", message="hi")).is_error
        await eventually(lambda: talk.server("all").state == "failed")


async def test_scopes_picks_rules_grants_and_privacy_hold(talk):
    talk.configure(everything())
    assert not await talk.offered(scope="research") and not await talk.offered(tools=["grep"])
    assert talk.server("all").state == "connecting" and not talk.server("all").tools
    assert list(await talk.offered(tools=["grep", "mcp__all__ec*"])) == ["mcp__all__echo"]
    await talk.offered(tools=["mcp__all__ecko"])
    assert "mcp__all__ecko" in talk.seen(events.Notice)[0].text

    async def echo(decision, **prompt):
        talk.model.script(Reply(calls=[("mcp__all__echo", {"message": "hi"})]), "ok")
        await talk.say(answer=lambda r: Answer("session" if r.name == "scope" else decision), **prompt)
        asked = "mcp__all__echo" in [request.name for request in talk.seen(events.Request)]
        return asked, "Echo: hi" in talk.model.requests[-1]["messages"][-1]["content"]

    assert await echo("deny", scope="computer_use") == (True, False)
    talk.configure(everything(), rules=[{"decision": "allow", "tool": "mcp__all__*"}])
    assert await echo("deny") == (False, True)
    talk.configure(everything())
    assert [await echo("always"), await echo("deny")] == [(True, True), (False, True)]
    talk.configure(everything(), privacy=True)
    assert await echo("deny") == (False, False)
    assert talk.seen(events.ToolExecutionEnd)[0].details["withheld"]["text"] == "Echo: hi"
    talk.configure(everything(), tools={"enabled": ["mcp__all__get-sum"]})
    assert list(await talk.offered()) == ["mcp__all__get-sum"]
