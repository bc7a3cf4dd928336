"""Each limit that the manual states, exceeded in a process under a cap on memory and time.

A row is a function that exceeds one, and returns what the user or the model is told. The gateway's
limits need a Hub, and are exceeded in tests/hub. Limits that only shorten a text are mostly left out.
"""

import hashlib
import io
import json
import re
import socket
import subprocess
import sys
import tempfile
import threading
import zipfile
from contextlib import closing
from pathlib import Path

import psutil
import pytest
import websocket
from PIL import Image

from agent_ext import api, shell_words
from agent_ext.engine import recordings, routing, team, transfer, typed
from agent_ext.protocols import rpc
from agent_ext.providers import codec
from agent_ext.server import mcp
from tests.documents import samples
from tests.jupyter_server import TOKEN, JupyterServer, until
from tests.model_server import Reply
from tests.notebook_talk import add, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")

MEMORY, SECONDS = 1500 << 20, 60
"""For each process, and for each refusal."""
PEER = str(Path(__file__).parents[1] / "mcp_client/peer.py")


def cap(pid):
    psutil.Process(pid).rlimit(psutil.RLIMIT_DATA, (MEMORY, MEMORY))


def nested(depth):
    return b'{"a":' * depth + b"1" + b"}" * depth


def laughs(key):
    """Under a kilobyte of YAML that expands to a thousand million values."""
    rows = [f"  a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, 10)]
    return "\n".join([f"{key}:", "  a0: &a0 x", *rows])


class Trial:
    def __init__(self, server, model, folder):
        self.server, self.model, self.folder = server, model, folder
        self.configure()
        self.session = self.new_session()

    def new_session(self):
        return "sessions/" + self.server.api("POST", "sessions", {"workspace": self.folder.name})["id"]

    def configure(self, **settings):
        self.server.configure(self.model.url, **settings)
        return self

    def limit(self, **limits):
        return self.configure(limits=limits)

    def file(self, name, content="", size=None):
        """With `size`, it goes on as a hole."""
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.write(content if isinstance(content, bytes) else content.encode())
            file.truncate(size)
        return self

    def files(self, pattern, count, content):
        for number in range(count):
            self.file(pattern.format(number), content)
        return self

    def script(self, *replies):
        self.model.script(*replies)
        return self

    def serve(self, reply):
        self.model.routes["/v1/page"] = reply
        return self

    def rest(self, method, path, body=None):
        return self.server.request(method, path, body).text

    def post(self, path, content):
        return self.server.http.post(f"agent/{path}", content=content).text

    def flood(self, path, size):
        return self.post(path, (b" " * 1_000_000 for _ in range(size // 1_000_000 + 1)))

    def upload(self, name, content):
        return self.post(f"api/v1/uploads?name={name}", content)

    def chat(self, message="go", **prompt):
        body = {"message": message, "approve": True} | prompt
        answer = self.rest("POST", f"{self.session}/chat?stream=true", body)
        events = [json.loads(data) for data in re.findall("^data: (.*)", answer, re.M)]
        return "\n".join(event.get("text", "") + event.get("error", "") for event in events) or answer

    def call(self, tool, /, **arguments):
        return self.chat(call={"name": tool, "arguments": arguments})

    def command(self, *arguments, stdin=b""):
        with self.start(*arguments) as process:
            return b"".join(process.communicate(stdin, SECONDS)).decode()

    def start(self, *arguments):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        environ = self.server.environ | {"JUPYTER_DATA_DIR": str(self.folder.with_suffix(".data"))}
        command = [Path(sys.executable).with_name("jupyter-agent"), *arguments]
        process = subprocess.Popen(command, cwd=self.folder, env=environ, **pipes)
        cap(process.pid)
        return process


def settings_file(trial, text):
    with (trial.server.config_dir / "agent.yaml").open("a") as file:
        file.write(text)
    return trial.rest("GET", "tools")


def runs_at_once(trial):
    trial.limit(runs_at_once=1).script(Reply(["Wait", threading.Event()]))
    trial.server.api("POST", f"{(other := trial.new_session())}/runs", {"message": "go"})
    try:
        return trial.chat()
    finally:
        trial.server.api("DELETE", other)


def sub_agents(trial, calls):
    def reply(request):
        offered = [tool["function"]["name"] for tool in request.get("tools", ())]
        return Reply(calls=calls) if request["messages"][-1]["role"] == "user" and offered else "Done."

    trial.model.default = reply
    return trial.chat(tools=["delegate"])


def generations(trial):
    sub_agents(trial, [("delegate", {"task": "go"})])
    requests = trial.model.requests
    return f"{sum('tools' not in request for request in requests)} last of {len(requests)}"


def mcp_line(trial):
    url = f"{trial.server.url.replace('http', 'ws')}agent/mcp/lines?token={TOKEN}"
    with closing(websocket.create_connection(url, timeout=SECONDS)) as line:
        line.sock.sendall(b"\x82\xff" + (11 << 20).to_bytes(8) + b"mask")
        return line.recv_data()[1].decode(errors="replace")


def json_rpc(trial, lines):
    with tempfile.TemporaryDirectory() as short, trial.start("serve", path := f"{short}/s") as process:
        try:
            until(Path(path).is_socket)
            assert b"Listening" in process.stderr.readline()
            with socket.socket(socket.AF_UNIX) as client:
                client.settimeout(SECONDS)
                client.connect(path)
                client.sendall(lines)
                return next(line for line in client.makefile() if '"error":{' in line)
        finally:
            process.terminate()


def call_line(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


def rpc_prompts(trial):
    trial.script(Reply(["Wait", threading.Event()]))
    prompt = json.dumps(call_line("prompt", message="go", client="queues", events=False)) + "\n"
    return json_rpc(trial, prompt.encode() * (rpc.MAX_CALLS + 1))


def image(side):
    Image.new("1", (side, side)).save(data := io.BytesIO(), "PNG")
    return data.getvalue()


def zipped(name, megabytes, count=1):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for number in range(count):
            with archive.open(name.format(number), "w") as part:
                part.writelines([b" " * 1_000_000] * megabytes)
    return data.getvalue()


def plugin(trial, wheel, size=None):
    entry = {"name": "big", "version": "1", "url": "big.whl", "sha256": hashlib.sha256(wheel).hexdigest()}
    trial.file("big.whl", wheel, size).file("index.json", json.dumps({"plugins": [entry]}))
    return trial.configure(plugins={"index": str(trial.folder / "index.json")}).command(
        "plugins", "install", "big"
    )


def review(trial):
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.org"]
    trial.files("f{}.py", 25, "line = 'of a long file'\n" * 1200)
    for arguments in (["init", "-q"], ["commit", "-q", "--allow-empty", "-m", "a"], ["add", "."]):
        subprocess.run([*git, *arguments], cwd=trial.folder, check=True)
    return trial.command("review")


def imported_tools(trial, *arguments):
    server = {"name": "peer", "command": sys.executable, "args": list(arguments)}
    return trial.configure(mcp_servers=[server], limits={"mcp_wait_seconds": SECONDS}).script("ok").chat()


def long_reply(trial):
    return trial.script(Reply(raw=[b"data: " + b"x" * 17_000_000])).chat()


def page(trial, reply):
    return trial.serve(reply).call("fetch_url", url=f"{trial.model.url}/page")


LOOK = Reply(calls=[("list_directory", {"path": "."})])
PNG = {"media_type": "image/png", "data": "AAAA"}
PADDING = b'data: {"choices": [], "padding": "%b"}\n\n' % (b"x" * 1_000_000)
HERMES = '<tool_call>{"name": "list_directory", "arguments": {}}</tool_call>'
ENDLESS = "SELECT sum(a.range * b.range) FROM range(1000000) a, range(1000000) b"

QUICK = {
    "JSON body": (lambda t: t.flood(f"api/v1/{t.session}/chat", routing.MAX_JSON), f"{routing.MAX_JSON:,}"),
    "JSON nesting": (
        lambda t: t.post(f"api/v1/{t.session}/chat", b'{"output":%b}' % nested(10**6)),
        "nested",
    ),
    "nesting of arguments": (lambda t: t.call("grep", a=json.loads(nested(400))), f"{codec.MAX_DEPTH} deep"),
    "nesting of a schema": (lambda t: t.chat(output=json.loads(nested(400))), f"{codec.MAX_DEPTH} deep"),
    "message": (lambda t: t.chat("x" * (api.MAX_MESSAGE + 1)), api.MAX_MESSAGE),
    "name": (lambda t: t.rest("PATCH", t.session, {"title": "x" * 5000}), "4096"),
    "attachments": (lambda t: t.chat(attachments=["a"] * 21), "length <= 20"),
    "skills": (lambda t: t.chat(skills=["a"] * 11), "length <= 10"),
    "images": (lambda t: t.chat(images=[PNG] * 7), "length <= 6"),
    "image data": (lambda t: t.chat(images=[PNG | {"data": "AAAA" * 1_300_000}]), f"{api.MAX_IMAGE_DATA:,}"),
    "schema": (lambda t: t.chat(output={"title": "x" * typed.MAX_SCHEMA}), f"{typed.MAX_SCHEMA // 1000} kB"),
    "attachment": (lambda t: t.flood("api/v1/uploads?name=a", 50_000_000), "limits.attachment_bytes"),
    "attached path": (lambda t: t.file("a", size=10**10).chat(attachments=["a"]), "limits.attachment_bytes"),
    "attachment's name": (lambda t: t.upload("x" * 256, b"text"), "255 characters"),
    "MCP request": (lambda t: t.flood("mcp", mcp.MAX_REQUEST), f"{mcp.MAX_REQUEST:,}"),
    "MCP line": (mcp_line, "message too big"),
    "runs at once": (runs_at_once, "limits.runs_at_once"),
    "rounds": (lambda t: t.limit(rounds=1).script(LOOK).chat(), "limits.rounds"),
    "run's tokens": (lambda t: t.limit(run_tokens=1).script(LOOK).chat(), "limits.run_tokens"),
    "run's time": (
        lambda t: t.limit(run_seconds=0.001).chat(
            call={"name": "execute_command", "arguments": {"command": "sleep 60"}}
        ),
        "limits.run_seconds",
    ),
    "silence": (
        lambda t: (
            t.limit(provider_silence_seconds=0.1, provider_retries=0)
            .script(Reply([threading.Event()]))
            .chat()
        ),
        "limits.provider_silence_seconds",
    ),
    "Retry-After": (lambda t: t.script(Reply(status=429, headers={"retry-after": 3600})).chat(), "429"),
    "provider's event": (long_reply, "16 MB"),
    "nesting of a model's call": (
        lambda t: t.script(Reply(calls=[("grep", nested(5000).decode())]), "ok").chat(),
        "not valid JSON|nested|not a JSON",
    ),
    "wiki title": (lambda t: t.rest("PATCH", "wiki/pages/a", {"title": "x" * 81}), "<= 80"),
    "places of an edit": (
        lambda t: t.file("a", "x\n" * 10**6).call("edit_file", path="a", old="x", new="y", all=True),
        "10,000",
    ),
    "settings' aliases": (lambda t: settings_file(t, laughs("system_prompt")), "alias"),
    "settings' nesting": (lambda t: settings_file(t, "rules: " + "[" * 2000), "can't be read"),
    "script": (lambda t: t.file("s.yaml", size=10**9).chat(model="scripted/s.yaml"), "200 kB"),
    "script's aliases": (lambda t: t.file("s.yaml", laughs("a")).chat(model="scripted/s.yaml"), "alias"),
    "recording": (
        lambda t: t.file(".agent/recordings/r.yaml", size=10**9).chat(replay="only"),
        f"{recordings.MAX_BYTES // 10**6} MB",
    ),
    "recording's aliases": (
        lambda t: t.file(".agent/recordings/r.yaml", laughs("a")).chat(replay="only"),
        "alias",
    ),
    "instructions": (
        lambda t: t.file("AGENTS.md", "Be brief.\n" * 10**6).script("ok").chat(),
        "only a part of AGENTS.md",
    ),
    "note": (lambda t: t.chat("/remember " + "x" * 2001), "2,000"),
    "memory query": (lambda t: t.rest("GET", "memory/search?q=" + "x" * 20_001), "20000"),
    "memory hits": (lambda t: t.rest("GET", "memory/search?limit=1001"), "<= 1000"),
    "cell to rewrite": (lambda t: t.rest("POST", "assist/rewrite", {"source": "x" * 100_001}), "100000"),
    "command's length": (
        lambda t: t.call("execute_command", command="x" * 10**6),
        f"{shell_words.MAX_CHARACTERS:,}",
    ),
    "command's nesting": (lambda t: t.call("execute_command", command="echo $(" * 5000), "nested"),
    "command's time": (
        lambda t: t.limit(command_seconds=0.1).call("execute_command", command="sleep 60"),
        "limits.command_seconds",
    ),
    "result": (lambda t: t.file("a", "line\n" * 10**6).call("read_file", path="a"), "offset="),
    "edited file": (
        lambda t: t.file("a", "text\n" * 1_100_000).call("edit_file", path="a", old="t", new="x"),
        "5,000,000",
    ),
    "patch": (lambda t: t.call("apply_patch", patch="x" * 1_000_001), "1,000,000"),
    "patch's files": (
        lambda t: t.call(
            "apply_patch", patch="".join(f"--- /dev/null\n+++ b/{n}\n@@ -0,0 +1 @@\n+x\n" for n in range(201))
        ),
        "200 files",
    ),
    "notebook": (
        lambda t: t.file("n.ipynb", size=10**10).call("read_notebook", path="n.ipynb"),
        "200,000,000",
    ),
    "cell edits": (lambda t: t.call("edit_cells", path="n.ipynb", edits=[add("1")] * 501), "500"),
    "SQL": (lambda t: t.call("db_query", sql="x" * 200_001), "200,?000"),
    "URL": (lambda t: t.call("fetch_url", url=f"{t.model.url}/{'x' * 16_000}"), "16,000"),
    "HTTP body": (
        lambda t: t.call("http_request", url=t.model.url, method="POST", body="x" * 1_000_001),
        "1,000,000",
    ),
    "redirects": (lambda t: page(t, Reply(status=302, headers={"location": "/v1/page"})), "10 redirects"),
    "HTTP response": (lambda t: page(t, Reply(raw=[b"x" * 1_000_000] * 200)), "web.response_bytes"),
    "HTTP time": (
        lambda t: page(t.configure(web={"seconds": 0.1}), Reply([threading.Event()])),
        "web.seconds",
    ),
    "browser steps": (lambda t: t.call("browser", steps=[{"action": "text"}] * 31), "30"),
    "language server's file": (
        lambda t: t.file("a.py", "x = 1\n" * 200_000).call("lsp_diagnostics", path="a.py"),
        "1,000,000",
    ),
    "sub-agents' depth": (generations, f"1 last of {2 * team.MAX_DEPTH + 1}"),
}
SLOW = {
    "import": (lambda t: t.flood("api/v1/sessions/import", transfer.MAX_BYTES), f"{transfer.MAX_BYTES:,}"),
    "sub-agents": (
        lambda t: sub_agents(t, [("delegate", {"task": "go", "tools": []})] * 51),
        f"{team.MAX_CHILDREN} sub-agents",
    ),
    "provider's stream": (lambda t: t.script(Reply(raw=[PADDING] * 130)).chat(), "128 MB"),
    "MCP server's message": (
        lambda t: imported_tools(t, "-c", "print('x' * 33_000_000); input(); input()"),
        "32,000,000",
    ),
    "calls in markup": (lambda t: t.script(HERMES * 200, "ok").chat(), "128 calls"),
    "pixels": (lambda t: t.upload("a.png", image(12_000)), "120,000,000"),
    "unpacked document": (lambda t: t.upload("a.docx", zipped("word/document.xml", 1001)), "1,000,000,000"),
    "document's text": (
        lambda t: t.upload("a.docx", samples.word(samples.paragraph("x" * 10**6) * 21)),
        "20,000,000",
    ),
    "cell's time": (
        lambda t: t.limit(cell_seconds=0.1).call("run_code", code="import time; time.sleep(60)"),
        "limits.cell_seconds",
    ),
    "outline": (
        lambda t: write(t.folder / "n.ipynb", *["x = 1"] * 3000) and t.call("read_notebook", path="n.ipynb"),
        "offset=",
    ),
    "query's rows": (lambda t: t.call("db_query", sql="FROM range(10000000000)"), "500"),
    "query's time": (
        lambda t: t.limit(query_seconds=1).call("db_query", sql=ENDLESS),
        "limits.query_seconds",
    ),
    "query's memory": (
        lambda t: t.limit(query_megabytes=200).call(
            "db_query", sql="SELECT list(range) FROM range(10000000000)"
        ),
        "limits.query_megabytes",
    ),
    "memory's rows": (
        lambda t: t.rest("POST", "memory/sql", {"sql": "FROM range(10000000000)"}),
        "100,000 rows",
    ),
    "memory's bytes": (
        lambda t: t.rest("POST", "memory/sql", {"sql": "SELECT repeat('x', 1000000) FROM range(30)"}),
        "20 MB",
    ),
    "MCP server's list": (lambda t: imported_tools(t, PEER, "5001"), "5,000"),
    "standard input": (lambda t: t.command("run", stdin=b"x" * 3_000_000), f"{api.MAX_MESSAGE:,}"),
    "review": (review, "the most is 20"),
    "plugin's wheel": (lambda t: plugin(t, b"", size=10**10), "100,000,000|100 MB"),
    "plugin's files": (lambda t: plugin(t, zipped("big/{}.py", 0, 20_001)), "20,000 files"),
    "plugin unpacked": (lambda t: plugin(t, zipped("big/a.py", 501)), "500,000,000"),
    "JSON-RPC line": (lambda t: json_rpc(t, b"x" * (rpc.MAX_LINE + 1)), f"{rpc.MAX_LINE:,}"),
    "JSON-RPC nesting": (lambda t: json_rpc(t, nested(10**6) + b"\n"), "not JSON"),
    "JSON-RPC batch": (
        lambda t: json_rpc(t, json.dumps([call_line("ping")] * 65).encode() + b"\n"),
        f"1 to {rpc.MAX_CALLS}",
    ),
    "JSON-RPC calls": (rpc_prompts, f"{rpc.MAX_CALLS} calls"),
}


@pytest.fixture(scope="module")
def capped(tmp_path_factory, soak):
    with JupyterServer(tmp_path_factory.mktemp("capped")) as server:
        cap(server.process.pid)
        server.http.timeout = SECONDS
        yield server
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]
        print(
            f"\n{len(QUICK) + soak * len(SLOW)} limits; the server's memory peaked at {int(peak) >> 10} MiB"
        )


@pytest.mark.parametrize("name", QUICK | SLOW)
def test_a_limit_is_named_when_it_is_exceeded(name, capped, model, tmp_path, soak):
    if name in SLOW and not soak:
        pytest.skip("it starts a process or builds a large file, so it runs with --soak")
    (folder := capped.root / tmp_path.name).mkdir()
    exceed, named = (QUICK | SLOW)[name]
    logged = len(capped.log.read_text())
    told = exceed(Trial(capped, model, folder))
    assert re.search(str(named), told), told[-1500:]
    assert "Traceback" not in capped.log.read_text()[logged:]
