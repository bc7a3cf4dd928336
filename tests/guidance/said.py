"""Writes guidance, and reads what the model was sent."""

from tests.model_server import Reply


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def skill(folder, name="tidy-csv", description="Clean messy spreadsheets", body="Strip the headers."):
    return put(folder / name / "SKILL.md", f"---\nname: {name}\ndescription: {description}\n---\n{body}")


def call(tool, /, **arguments):
    return Reply(calls=[(tool, arguments)])


def offered(request):
    return {tool["function"]["name"] for tool in request.get("tools", [])}


def system(request):
    return request["messages"][0]["content"]


def last(request):
    return request["messages"][-1]["content"]


def ask(model, agent, message="go", **options):
    """The request that one plain turn makes."""
    model.script("ok")
    agent.run(message, **options)
    return model.requests[-1]


def notices(events):
    return " ".join(event.text for event in events if event.type == "notice")
