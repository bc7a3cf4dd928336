"""Every route, called with what schemathesis makes of the server's own OpenAPI document."""

import json
import random
import re
from collections import Counter
from itertools import takewhile
from urllib.parse import quote, unquote

import httpx
import jsonschema
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode
from schemathesis.specs.openapi import checks

from tests.jupyter_server import KEY, JupyterServer
from tests.model_server import Reply
from tests.notebook_talk import write

CHECKS = [checks.status_code_conformance, checks.content_type_conformance]
PROSE = {"q", "title", "text", "context", "source", "instruction", "prefix", "suffix", "above", "data"}
"""Fields that keep all that was generated. Any other might be a path, and is held to one plain name."""
AWKWARD = ["", " ", "\0", "a\0b", "x" * 4096, "%s {0} '\"", "line\r\nbreak", "\U0001f600" * 300]
TOOLS = ["read_file", "list_directory", "ask_user"]


class World:
    """What exists on the server. Nothing generated may name an address, a program or a place outside it."""

    def __init__(self, server, model):
        self.server, self.model, self.random = server, model, random.Random(0)
        ollama = {"name": "ollama", "base_url": model.url}
        mock = {"name": "mock", "api": "openai-chat", "base_url": model.url, "api_key": KEY}
        server.configure(model.url, providers=[mock, ollama], tools={"enabled": TOOLS})
        model.default, model.routes["/api/pull"] = self.reply, Reply(raw=[b'{"status": "success"}\n'])
        write(server.root / "project/n.ipynb", "1 + 1")
        (server.root / "project/a.txt").write_text("text")
        self.renew()

    @staticmethod
    def reply(request):
        asks = request["messages"][-1]["content"] == "Ask me."
        return Reply(calls=[("ask_user", {"question": "Well?"})]) if asks else '{"a": 1}'

    def say(self, session, message):
        return self.server.api("POST", f"sessions/{session}/chat", {"message": message})["run_id"]

    def new_session(self, **fields):
        return self.server.api("POST", "sessions", fields)["id"]

    def renew(self):
        self.session = self.new_session(workspace="project")
        self.turns = [self.say(self.session, message) for message in ("one", "two")]
        self.export = self.server.request("GET", f"sessions/{self.session}/export").content

    def real_id(self, method, path):
        api = self.server.api
        match path.split("/")[1:]:
            case ["sessions", *_]:
                return self.new_session(workspace="project") if method == "DELETE" else self.session
            case ["runs", *_]:
                return self.turns[-1]
            case ["requests", _]:
                prompt = {"message": "Ask me.", "tools": ["ask_user"]}
                events = self.server.events("POST", f"sessions/{self.new_session()}/chat?stream=true", prompt)
                return next(event["id"] for event in events if event["type"] == "request")
            case ["wiki", *_]:
                self.say(self.new_session(workspace="."), "/remember Zebras: they have stripes")
                return api("GET", "wiki/pages")["pages"][0]["id"]
            case ["workspaces", _]:
                return api("POST", "workspaces", {"path": "project", "name": "named"})["name"]
            case ["mcp", *_]:
                return api("POST", "mcp/servers", self.mcp_servers())["servers"][0]["name"]
            case ["files", _]:
                self.say(session := self.new_session(), "one")
                (self.server.home / f"jupyter_data_dir/agent/outputs/{session}/made.txt").write_text("made")
                return f"{session}/made.txt"
        raise AssertionError(f"Say here what a real id is for {path}.")

    def mcp_servers(self):
        return {"mcpServers": {"own": {"url": f"{self.model.url}/mcp", "disabled": True}}}

    def tamed(self, value, key=""):
        pinned = {
            "model": ["mock/m"],
            "scope": ["ask", "research", "coding", "none"],
            "sql": ["SELECT 1", "FROM messages", "SELECT nonsense", ""],
            "output": [{"type": "object"}, {"type": "string"}, {"type": 7}, {}],
            "call": [
                {"name": "read_file", "arguments": {"path": "a.txt"}},
                {"name": "none", "arguments": {}},
            ],
            "mcpServers": [self.mcp_servers()["mcpServers"]],
        }
        real = {
            **dict.fromkeys(["workspace", "path", "old", "new"], ("project", ".")),
            **dict.fromkeys(["turn", "head", "replaces"], self.turns),
            "session": [self.session],
            "notebook": ["project/n.ipynb"],
            "attachments": ["a.txt"],
            "tools": TOOLS,
        }
        if key in pinned and value and isinstance(value, str | dict):
            return self.random.choice(pinned[key])
        if isinstance(value, dict):
            return {name: self.tamed(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self.tamed(item, key) for item in value]
        if isinstance(value, str) and self.random.random() < 0.15:
            value = self.random.choice(AWKWARD)
        if not isinstance(value, str) or key in PROSE:
            return value
        if key in real and self.random.random() < 0.8:
            return self.random.choice(real[key])
        return f"Say {value}" if key == "message" else re.sub(r"[/\\~:]|\.\.", "_", value)

    def send(self, case, with_real_ids):
        names = {name: self.tamed(unquote(str(v)), name) for name, v in (case.path_parameters or {}).items()}
        names = {name: quote(value, safe="").strip(".") or "x" for name, value in names.items()}
        if with_real_ids:
            names |= {name: self.real_id(case.method, case.path) for name in names.keys() - {"turn"}}
        case.path_parameters, case.query = names, self.tamed(dict(case.query or {}))
        # No URL can hold the longest values.
        case.query = {name: v[:4200] if isinstance(v, str) else v for name, v in case.query.items()}
        case.body = self.tamed(case.body)
        if case.operation.label == "POST /providers":
            case.body = {"name": "mock", "base_url": self.model.url, "api_key": KEY, "model": "m"}
        if case.operation.label == "POST /sessions/import" and with_real_ids:
            case.body = self.export[: self.random.choice([None, self.random.randrange(len(self.export))])]
        if case.operation.label == "POST /uploads" and with_real_ids:
            case.body = self.export
        sent = case.as_transport_kwargs(f"{self.server.url}agent/api/v1")
        assert httpx.URL(sent["url"]).path.startswith("/agent/api/v1/")
        body = json.dumps(sent["json"]) if "json" in sent else sent.get("data")
        body = body if isinstance(body, str | bytes) else None
        with self.server.http.stream(case.method, sent["url"], params=sent["params"], content=body) as got:
            content = b"".join(takewhile(lambda line: b'"type":"request"' not in line, lines_of(got)))
        response = httpx.Response(got.status_code, headers=got.headers, content=content, request=got.request)
        response.elapsed = got.elapsed
        return response


def lines_of(response):
    """An event stream a line at a time, so that the reader can leave a run that waits for an answer."""
    if response.headers.get("content-type") != "text/event-stream":
        yield response.read()
        return
    rest = b""
    for chunk in response.iter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        yield from (line + b"\n" for line in lines)


def validate(document, case, response):
    """Bodies go to jsonschema, as schemathesis reads neither an event's data nor a tuple's schema."""
    case.validate_response(response, CHECKS)
    described = document["paths"][case.path][case.method.lower()]["responses"]
    media = described.get(str(response.status_code), described["4XX"]).get("content", {})
    kind = response.headers.get("content-type")
    if kind in media and kind != "application/octet-stream":
        validator = jsonschema.Draft202012Validator(document | media[kind]["schema"])
        texts = [response.content] if "json" in kind else re.findall(rb"^data: (.*)", response.content, re.M)
        for text in texts:
            validator.validate(json.loads(text))


def cases_of(operation, mode, count):
    cases = []

    @settings(max_examples=count, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(operation.as_strategy(mode))
    def collect(case):
        cases.append(case)

    collect()
    return cases


def test_no_input_gets_a_500_or_an_answer_that_the_document_does_not_describe(model, tmp_path, soak):
    with JupyterServer(tmp_path) as server:
        world, document = World(server, model), server.api("GET", "openapi.json")
        schema = schemathesis.openapi.from_dict(document)
        schema.validate()
        operations = [found.ok() for found in schema.get_all_operations()]
        counts = (
            {GenerationMode.POSITIVE: 50, GenerationMode.NEGATIVE: 15}
            if soak
            else {GenerationMode.POSITIVE: 2}
        )
        statuses, succeeded, faults = Counter(), set(), {}
        for operation in operations:
            for mode, count in counts.items():
                takes_input = operation.path_parameters or operation.query or operation.body
                for number, case in enumerate(cases_of(operation, mode, count if takes_input else 1)):
                    response = world.send(case, with_real_ids=number % 4 != 3)
                    statuses[response.status_code] += 1
                    succeeded |= {operation.label} if response.is_success else set()
                    try:
                        validate(document, case, response)
                    except (BaseExceptionGroup, jsonschema.ValidationError) as fault:
                        faults[operation.label] = f"{response.url} {case.body!r:.500} {fault!r:.900}"
            if soak:
                world.renew()
    assert not faults, "\n\n".join(faults.values())
    assert "Traceback" not in (log := server.log.read_text()), log[log.index("Traceback") - 500 :][:5000]
    never = sorted({operation.label for operation in operations} - succeeded)
    assert len(never) < len(operations) / 5, never
    print(
        f"{statuses.total()} requests to {len(operations)} routes: {dict(statuses)}; none passed at {never}"
    )
