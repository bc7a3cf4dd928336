"""One tool call from the panel's route, from the magic and over MCP."""

from tests.mcp_clients import connect
from tests.model_server import Reply


async def from_each_face(server, model, notebook, name, arguments, scope="coding"):
    """What the caller of the tool was told, by face."""
    said = {}

    def told():
        return [m["content"] for m in model.requests[-1]["messages"] if m["role"] == "tool"][-1]

    model.script(*[Reply(calls=[(name, arguments)]), "Done."] * 2)
    id = server.api("POST", "sessions", {"notebook": notebook.path})["id"]
    body = {"message": "go", "notebook": notebook.path, "tools": [name], "scope": scope, "approve": True}
    run = server.api("POST", f"sessions/{id}/runs", body)["run_id"]
    assert list(server.events("GET", f"runs/{run}/events"))[-1]["status"] == "done"
    said["panel"] = told()
    cell = notebook.run(f"%%agent --yes --tools {name} --scope {scope}\nagain")
    assert cell.status == "ok" and len(model.requests) == 4, cell.error
    said["magic"] = told()
    terms = {"workspace": notebook.directory.name, "scope": scope, "approve": "true"}
    async with connect(server, "auto", terms) as client:
        assert name in [tool.name for tool in (await client.list_tools()).tools]
        said["mcp"] = (await client.call_tool(name, arguments)).content[0].text
    for session in server.api("GET", f"sessions?workspace={notebook.directory.name}")["sessions"]:
        server.api("DELETE", f"sessions/{session['id']}")
    return said
