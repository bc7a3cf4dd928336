import pytest

from tests.model_server import Reply


@pytest.fixture
def outside(server, model, tmp_path):
    server.configure(model.url, data_dir=str(tmp_path / "data"))
    (tmp_path / "project/sub").mkdir(parents=True)
    return tmp_path / "project"


def offered(server, model, workspace, **prompt):
    model.script("ok")
    session = server.api("POST", "sessions", {"workspace": workspace})["id"]
    server.api("POST", f"sessions/{session}/chat", {"message": "hi", **prompt})
    return [tool["function"]["name"] for tool in model.requests[-1].get("tools", [])]


def test_a_workspace_is_added_used_with_its_own_tools_and_removed(server, model, outside):
    assert server.request("POST", "sessions", {"workspace": str(outside)}).status_code == 400
    added = server.api(
        "POST", "workspaces", {"path": str(outside), "name": "a/b", "tools": ["read_file", "grep"]}
    )
    assert server.api("GET", "workspaces")["workspaces"] == [added]
    assert offered(server, model, "a/b") == ["read_file", "grep"]
    assert offered(server, model, str(outside / "sub"), tools=["grep", "write_file"]) == ["grep"]
    assert server.request("POST", "workspaces", {"path": ".", "name": "a/b"}).status_code == 409
    assert server.request("POST", "workspaces", {"path": ".", "tools": ["nope"]}).status_code == 400
    server.api("DELETE", "workspaces/a%2Fb")
    assert (outside / "sub").is_dir()
    assert server.request("POST", "sessions", {"workspace": str(outside)}).status_code == 400


def test_the_workplace_is_where_the_next_message_is_worked_on(server, outside, folder):
    server.api("POST", "workspaces", {"path": str(folder), "name": "Mine", "tools": ["grep"]})
    session, notebook = server.api("POST", "sessions", {})["id"], f"notebook={folder.name}/a.ipynb"
    mine = {"path": str(folder), "name": "Mine", "tools": ["grep"]}
    for query in ("", f"session={session}"):
        assert server.api("GET", f"workplace?{query}")["kind"] == "outputs"
        assert server.api("GET", f"workplace?{query}&{notebook}") == mine | {"kind": "notebook"}
    server.api("PATCH", f"sessions/{session}", {"workspace": "Mine"})
    for query in ("workspace=Mine", f"session={session}"):
        assert server.api("GET", f"workplace?{query}&notebook=b.ipynb") == mine | {"kind": "picked"}


def test_an_administrator_can_forbid_outside_workspaces(server, model, outside, tmp_path):
    server.api("POST", "workspaces", {"path": str(outside)})
    session = server.api("POST", "sessions", {"workspace": "project"})["id"]
    server.configure(model.url, data_dir=str(tmp_path / "data"), outside_workspaces=False)
    for path, body in [("workspaces", {"path": "/"}), (f"sessions/{session}/chat", {"message": "hi"})]:
        assert "outside_workspaces" in server.request("POST", path, body).json()["message"]


def test_a_session_with_no_workspace_writes_files_to_download(server, model, outside):
    write = ("write_file", {"path": "out/ré port.html", "content": "<script>1</script>"})
    model.script(Reply(calls=[write, ("read_file", {"path": "../../memory.duckdb"})]), "Here it is.")
    session = server.api("POST", "sessions", {})["id"]
    *events, end = server.events("POST", f"sessions/{session}/chat?stream=true", {"message": "go"})
    assert [event["is_error"] for event in events if event["type"] == "tool_execution_end"] == [False, True]
    assert (
        end["files"] == server.api("GET", f"sessions/{session}")["files"] == [f"{session}/out/ré port.html"]
    )
    response = server.request("GET", f"files/{end['files'][0]}")
    assert (response.text, response.headers["content-type"]) == (
        "<script>1</script>",
        "application/octet-stream",
    )
    assert response.headers["content-disposition"].startswith("attachment")
    (outside.parent / "data/outputs" / session / "link").symlink_to(server.config_dir / "agent.yaml")
    for name in ("..%2Fmemory.duckdb", f"{session}/link", "%2Fetc%2Fpasswd", "%00"):
        assert server.request("GET", f"files/{name}").status_code == 404


def test_a_plan_is_carried_out_with_one_command(server, model, folder):
    steps = {"steps": [{"text": "write", "status": "doing"}]}
    calls = [("todo", steps), ("ask_user", {"question": "Name?", "options": ["a", "b"]})]
    model.script("1. Write the file.", Reply(calls=calls), "Done.")
    session = "sessions/" + server.api("POST", "sessions", {"workspace": folder.name})["id"]
    server.api("PATCH", session, {"scope": "plan"})
    server.api("POST", f"{session}/chat", {"message": "make a file"})
    results = []
    for event in server.events("POST", f"{session}/chat?stream=true", {"message": "/go"}):
        if event["type"] == "request":
            assert (event["kind"], event["options"]) == ("question", ["a", "b"])
            server.api("POST", f"requests/{event['id']}", {"decision": "once", "text": "b"})
        results += [event] if event["type"] == "tool_execution_end" else []
    planning, working = ({tool["function"]["name"] for tool in r["tools"]} for r in model.requests[:2])
    assert "write_file" in working - planning
    assert (results[0]["details"]["todo"], results[1]["text"]) == (steps["steps"], "b")
    assert server.api("GET", session)["scope"] == "coding"
