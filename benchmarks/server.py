"""What the extension costs a Jupyter server and a kernel, and how quickly a magic answers."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks._provider import median, provider, report
from tests.jupyter_server import JupyterServer
from tests.model_server import ModelServer, Reply

MIB = 1 << 20


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def memory(pid):
    return psutil.Process(int(pid)).memory_info().rss / MIB


def start_up(home):
    def measure(enabled):
        setting = f"--ServerApp.jpserver_extensions=agent_ext={enabled}"
        with JupyterServer(home, setting, module="jupyterlab") as server:
            cost = sum(psutil.Process(server.process.pid).cpu_times()[:2]), memory(server.process.pid)
            assert server.request("GET", "health").is_success == enabled
            return cost

    pairs = [(measure(True), measure(False)) for _ in range(5)]
    added = [sorted(on[i] - off[i] for on, off in pairs)[2] for i in (0, 1)]
    report("Added to JupyterLab's start, CPU", added[0], "s", 0.1)
    report("Added to its idle memory", added[1], "MiB", 15)


def load_ext(server, url):
    server.configure(url, load_magics=False)
    with server.open("load.ipynb") as notebook:
        pid = notebook.value("import os; os.getpid()")
        before = memory(pid)
        report("%load_ext", seconds(lambda: notebook.run("%load_ext agent_ext")), "s", 0.15)
        report("Kernel memory added by it", memory(pid) - before, "MiB", 20)


def stall(server, what, work):
    server.http.get("stalls")
    work()
    report(
        f"Longest stall of the server: {what}", 1e3 * server.http.get("stalls").json()["seconds"], "ms", 50
    )


def magics(server, url):
    server.configure(url, model="mock/0-5")
    with server.open("warm.ipynb") as notebook:

        def call():
            assert notebook.run("%agent hello").status == "ok"

        before = memory(server.process.pid)
        stall(server, "the first call", call)
        report("An empty cell", 1e3 * median(lambda: seconds(lambda: notebook.run("pass")), 50), "ms")
        report("A warm magic call", 1e3 * median(lambda: seconds(call), 50), "ms", 15)
        time.sleep(3)
        report("Server memory added by chatting", memory(server.process.pid) - before, "MiB", 80)
        stall(server, "20,000 deltas", lambda: notebook.run("%agent --model mock/0-20000 go"))
        notebook.run("globals().update({f'v{n}': [n] for n in range(5000)})")
        report("A warm magic call with 5,000 variables", 1e3 * median(lambda: seconds(call), 10), "ms")


def heavy_runs(server, url):
    def chat(**prompt):
        session = server.api("POST", "sessions", {"workspace": "."})["id"]
        assert server.api("POST", f"sessions/{session}/chat", {"message": "go"} | prompt)["status"] == "done"

    with ThreadPoolExecutor(20) as pool:
        stall(
            server, "20 runs at once", lambda: list(pool.map(lambda _: chat(model="mock/0-2000"), range(20)))
        )
    (server.root / "big.csv").write_text("north,2026,1234.5\n" * 3_000_000)
    with ModelServer() as model:
        server.configure(model.url)
        for name, arguments in [
            ("read_file", {"path": "big.csv", "offset": 2_900_000}),
            ("grep", {"pattern": "south"}),
            ("execute_command", {"command": "cat big.csv"}),
            ("run_code", {"code": "for n in range(500_000): print(n)"}),
        ]:
            model.script(Reply(calls=[(name, arguments)]), "ok")
            stall(
                server,
                f"{name}, tens of MB" if name != "run_code" else "500,000 prints",
                lambda: chat(approve=True),
            )
        model.script(Reply(calls=[("execute_command", {"command": "echo begun; sleep 60"})]))
        session = server.api("POST", "sessions", {"workspace": "."})["id"]
        events = server.events(
            "POST", f"sessions/{session}/chat?stream=true", {"message": "go", "approve": True}
        )
        run = next(event for event in events if event["type"] == "tool_progress")["run_id"]
        report("Stop, in a command", seconds(lambda: server.api("POST", f"runs/{run}/cancel")), "s", 0.1)


def main():
    with provider() as (url, home):
        start_up(home)
        watched = "--ServerApp.jpserver_extensions=benchmarks._stalls=True"
        with JupyterServer(home, watched, module="jupyterlab", env={"PYTHONPATH": os.getcwd()}) as server:
            load_ext(server, url)
            magics(server, url)
            heavy_runs(server, url)


if __name__ == "__main__":
    main()
