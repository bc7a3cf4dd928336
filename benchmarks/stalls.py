"""The longest that the Jupyter server's event loop waits, in first uses and in the heaviest requests."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from benchmarks._provider import provider, report
from benchmarks._stalls import longest_stall, watched
from tests.jupyter_server import JupyterServer
from tests.model_server import ModelServer

CSV = b"north,2026,1234.5\n" * 2_750_000
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "b", "version": "1"}}


@contextmanager
def stall(server, what):
    longest_stall(server)
    yield
    report(what, longest_stall(server), "ms", 50)


def chat(server, **prompt):
    session = server.api("POST", "sessions", {"workspace": "."})["id"]
    result = server.api("POST", f"sessions/{session}/chat", {"message": "go", "approve": True} | prompt)
    assert result["status"] == "done", result


def call(server, name, **arguments):
    chat(server, call={"name": name, "arguments": arguments})


def send(server, path, content):
    return server.http.post(f"agent/api/v1/{path}", content=content).raise_for_status().json()


def first_uses(server):
    with server.open("work.ipynb") as notebook, stall(server, "The first magic call"):
        assert notebook.run("%agent hello").status == "ok"
    with stall(server, "The first code in a scratch kernel"):
        call(server, "run_code", code="1")
    with stall(server, "The first MCP request"):
        hello = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": HELLO}
        accept = {"Accept": "application/json, text/event-stream"}
        server.http.post("agent/mcp", json=hello, headers=accept).raise_for_status()
    with ModelServer() as site, stall(server, "The first `browser` call"):
        call(server, "browser", steps=[{"action": "open", "value": f"{site.url}/models"}])


def runs(server):
    with stall(server, "20,000 deltas"):
        chat(server, model="mock/0-20000")
    with ThreadPoolExecutor(50) as pool, stall(server, "50 runs at once, of 2,000 deltas each"):
        list(pool.map(lambda _: chat(server, model="mock/0-2000"), range(50)))
    with stall(server, "A message of 2 million characters"):
        chat(server, message="word " * 399_000)
    with stall(server, "A 50 MB attachment"):
        send(server, "uploads?name=big.csv", CSV)


def tools(server):
    (server.root / "big.csv").write_bytes(CSV)
    with stall(server, "`read_file`, `grep` and `cat` on 50 MB"):
        call(server, "read_file", path="big.csv", offset=2_700_000)
        call(server, "grep", pattern="south")
        call(server, "execute_command", command="cat big.csv")
    with stall(server, "500,000 prints"):
        call(server, "run_code", code="for n in range(500_000): print(n)")
    (server.root / "flat").mkdir()
    for n in range(100_000):
        (server.root / "flat" / f"{n}.txt").touch()
    with stall(server, "Listing a directory of 100,000 files"):
        call(server, "list_directory", path="flat")


def sessions(server):
    for what, texts in {
        "100,000 messages": [f"message {n} " + "some words " * 15 for n in range(100_000)],
        "a 30 MB message": ["word " * 6_000_000],
    }.items():
        lines = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
        body = "\n".join(map(json.dumps, lines))
        with stall(server, f"Importing, reading and exporting {what}"):
            imported = send(server, "sessions/import?workspace=.", body)
            for path in ("", "/export"):
                server.request("GET", f"sessions/{imported['session']['id']}{path}").raise_for_status()


def main():
    with provider() as (url, home), watched(JupyterServer(home, module="jupyterlab")) as server:
        server.configure(url, model="mock/0-5")
        for measure in (first_uses, runs, tools, sessions):
            measure(server)


if __name__ == "__main__":
    main()
