import json
import os

import yaml

from agent_ext.events import Answer, Request
from tests.jupyter_server import until
from tests.mcp_client.talk import EVERYTHING

SECRET = "Plain-Looking-Value-7"


def test_a_server_is_added_used_reconnected_and_removed_without_a_restart(server, model, folder):
    def connected():
        (view,) = server.api("GET", "mcp/servers")["servers"]
        return view["state"] == "connected" and view

    entry = {
        "command": "node",
        "args": [str(EVERYTHING)],
        "env": {"SETTING": SECRET},
        "autoApprove": ["echo"],
    }
    added = server.api("POST", "mcp/servers", {"mcpServers": {"my/all": entry}})
    try:
        view = until(connected)
        assert (view["transport"], view["env"], view["set_in"]) == ("stdio", ["SETTING"], "")
        assert SECRET not in json.dumps([added, view])
        (name,) = [tool["name"] for tool in view["tools"] if tool["name"].endswith("__get-env")]
        assert name in [tool["name"] for tool in server.api("GET", "tools")["tools"]]
        again = server.api("POST", "mcp/servers/my%2Fall/reconnect")
        assert again["servers"][0]["state"] == "connecting"
        until(connected)
        session = server.api("POST", "sessions", {"workspace": folder.name})["id"]
        prompt = {"message": "env", "call": {"name": name, "arguments": {}}}
        assert "Not approved" in server.api("POST", f"sessions/{session}/chat", prompt)["error"]
        environ = json.loads(
            server.api("POST", f"sessions/{session}/chat", prompt | {"approve": True})["text"]
        )
        assert environ["SETTING"].startswith("[redacted")
        assert not [name for name in environ if "TOKEN" in name or "KEY" in name or "AGENT_EXT" in name]
    finally:
        assert server.api("DELETE", "mcp/servers/my%2Fall") == {"servers": []}
    assert server.request("DELETE", "mcp/servers/my%2Fall").status_code == 404
    assert server.request("POST", "mcp/servers/none/reconnect").status_code == 404


def test_bad_entries_are_refused_and_none_of_their_batch_is_saved(server, model):
    server.configure(model.url, mcp_servers=[{"name": "mine", "command": "x", "disabled": True}])
    for name, entry, status, reason in [
        ("a", {}, 400, "`command`"),
        ("a", {"url": "ftp://127.0.0.1"}, 400, "http(s)://"),
        ("a", {"command": "x", "env": {"A": "${NOT_SET_ANYWHERE}"}}, 400, "NOT_SET_ANYWHERE"),
        ("a", {"command": ["x"]}, 400, "command"),
        ("", {"command": "x"}, 400, "`name`"),
        ("mine", {"command": "x"}, 409, "agent.yaml"),
    ]:
        body = {"mcpServers": {"fine": {"command": "x", "disabled": True}, name: entry}}
        response = server.request("POST", "mcp/servers", body)
        assert (response.status_code, reason in response.json()["message"]) == (status, True)
    assert server.request("DELETE", "mcp/servers/mine").status_code == 409
    (view,) = server.api("GET", "mcp/servers")["servers"]
    assert (view["state"], view["set_in"]) == ("disabled", str(server.config_dir / "agent.yaml"))


async def test_the_command_adds_only_with_approval_and_shows_and_removes(talk):
    talk.configure()
    saved = talk.home / "jupyter_config_dir/agent.saved.yaml"
    add = "/mcp add " + json.dumps({"mcpServers": {"gone": {"command": "no-such", "env": {"A": SECRET}}}})
    assert "Nothing was added" in (await talk.say(add, lambda request: Answer("deny"))).error
    assert "no-such" in talk.seen(Request)[0].preview and SECRET not in talk.seen(Request)[0].preview
    assert "runs nothing" in (await talk.say(add, scope="ask", approve=True)).error
    assert "gone" not in saved.read_text()
    assert "was not found" in (await talk.say(add)).text
    assert os.name == "nt" or saved.stat().st_mode & 0o077 == 0
    assert "| connected |" in (await talk.say(f"/mcp add all node '{EVERYTHING}'")).text
    assert "get-sum" in (await talk.say("/mcp tools all")).text
    assert "gone" not in (await talk.say("/mcp remove gone")).text
    assert [entry["name"] for entry in yaml.safe_load(saved.read_text())["mcp_servers"]] == ["all"]
