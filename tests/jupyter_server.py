"""A real Jupyter server in a process of its own, and notebooks' kernels on it."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import yaml
from jupyter_client.blocking import BlockingKernelClient

from agent_ext.secrets import SECRET_VARIABLE
from tests import ports

TOKEN = "server-token-0123456789"
KEY = "model-key-9876543210"


def configure(directory, model_url, api="openai-chat", **settings):
    """Write an agent.yaml whose model is `mock/m` at that address."""
    provider = {"name": "mock", "api": api, "base_url": model_url, "api_key": KEY}
    values = {"model": "mock/m", "providers": [provider]} if model_url else {}
    draft = Path(directory, "agent.draft")
    draft.write_text(yaml.safe_dump(values | {"find_local_servers": False} | settings))
    draft.replace(draft.with_suffix(".yaml"))  # Whole, as a server may be reading it.


def isolated_environment(home):
    """This process's environment, without keys or proxies, and with Jupyter's directories under `home`."""
    environ = {
        name: value
        for name, value in os.environ.items()
        if not (
            SECRET_VARIABLE.search(name)
            or re.search("_proxy$|^agent_ext_|_base_url$|_endpoint$|^ollama_", name, re.I)
        )
    }
    for name in ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        environ[name] = str(home / name.lower())
        (home / name.lower()).mkdir(parents=True, exist_ok=True)
    saved = "find_local_servers: false\nskills: {folders: []}\n"
    (home / "jupyter_config_dir" / "agent.saved.yaml").write_text(saved)
    shutil.copy(ports.__file__, home / "jupyter_config_dir" / "jupyter_config.py")
    return environ


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


class JupyterServer:
    """`module` is `jupyter_server`, `jupyterlab` or `notebook`."""

    ready = "api/status"
    """The page that answers once it is up."""

    def __init__(
        self, home, *arguments, module="jupyter_server", base_url="/", env=(), python=sys.executable
    ):
        self.home, self.root, self.config_dir = home, home / "root", home / "jupyter_config_dir"
        self.root.mkdir(parents=True, exist_ok=True)
        self.environ = isolated_environment(home) | dict(env)
        self.port = ports.free_port()
        self.url = f"http://127.0.0.1:{self.port}{base_url}"
        self.log = home / "server.log"
        self.command = [
            *(python, "-m", module, "--no-browser", "--allow-root", "--ip=127.0.0.1", f"--port={self.port}"),
            *(
                "--ServerApp.port_retries=0",
                f"--IdentityProvider.token={TOKEN}",
                f"--ServerApp.base_url={base_url}",
            ),
            f"--ServerApp.root_dir={self.root}",
            *arguments,
        ]
        headers = {"Authorization": f"token {TOKEN}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)

    def configure(self, model_url, **settings):
        configure(self.config_dir, model_url, **settings)

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                self.command,
                env=self.environ,
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        until(self._is_up)
        return self

    def _is_up(self):
        assert self.process.poll() is None, self.log.read_text()
        try:
            return self.http.get(self.ready).is_success
        except httpx.TransportError:
            return False

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(30)
        finally:
            self.process.kill()

    __enter__ = start

    def __exit__(self, *error):
        self.stop()
        self.http.close()

    def request(self, method, path, body=None, **options):
        return self.http.request(method, f"agent/api/v1/{path}", json=body, **options)

    def api(self, method, path, body=None):
        response = self.request(method, path, body)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def events(self, method, path, body=None, **options):
        with self.http.stream(method, f"agent/api/v1/{path}", json=body, **options) as response:
            assert response.is_success, response.read()
            for line in response.iter_lines():
                if line.startswith("data: "):
                    yield json.loads(line[6:])

    def open(self, path, kernel="python3"):
        """Start a notebook's kernel as a front end does, and connect to it."""
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        body = {"path": path, "name": Path(path).name, "type": "notebook", "kernel": {"name": kernel}}
        return Notebook(self, self.http.post("api/sessions", json=body).raise_for_status().json())


@dataclass
class Cell:
    status: str = ""
    outputs: list = field(default_factory=list)
    prompts: list = field(default_factory=list)
    payload: list = field(default_factory=list)
    updates: int = 0

    def shown(self, kind):
        return "\n".join(str(o["data"][kind]) for o in self.outputs if kind in o.get("data", {}))

    @property
    def markdown(self):
        return self.shown("text/markdown")

    @property
    def printed(self):
        return "".join(output.get("text", "") for output in self.outputs)

    @property
    def error(self):
        return "\n".join(line for output in self.outputs for line in output.get("traceback", []))


def run_cell(client, code, answers=None, watch=lambda cell: None, id=None):
    """Run a cell. `answers` are typed at its `input()`s; `watch` sees the cell after each output."""
    cell, displays, answers = Cell(), {}, None if answers is None else list(answers)

    def output(message):
        content = message["content"]
        if message["msg_type"] == "update_display_data":
            displays[content["transient"]["display_id"]]["data"] = content["data"]
            cell.updates += 1
        elif message["msg_type"] in ("stream", "display_data", "execute_result", "error"):
            cell.outputs.append(content)
            displays[content.get("transient", {}).get("display_id")] = content
        watch(cell)

    def typed(message):
        cell.prompts.append(message["content"]["prompt"])
        answer = answers.pop(0)
        answer() if callable(answer) else client.input(answer)

    client.session.metadata = {"cellId": id} if id else {}
    reply = client.execute_interactive(
        code,
        allow_stdin=answers is not None,
        stop_on_error=False,
        output_hook=output,
        stdin_hook=typed,
        timeout=90,
    )
    cell.status, cell.payload = reply["content"]["status"], reply["content"].get("payload", [])
    return cell


class Notebook:
    def __init__(self, server, session):
        self.server, self.session, self.kernel_id = server, session, session["kernel"]["id"]
        self.path = session["path"]
        self.directory = (server.root / self.path).parent
        self.client = BlockingKernelClient()
        self.client.load_connection_file(
            server.home / "jupyter_runtime_dir" / f"kernel-{self.kernel_id}.json"
        )
        self.client.start_channels(hb=False)
        self.client.wait_for_ready(60)

    def run(self, code, **options):
        return run_cell(self.client, code, **options)

    def value(self, expression):
        cell = self.run(expression)
        assert cell.status == "ok", cell.error
        return cell.shown("text/plain")

    def signal(self, action):
        self.server.http.post(f"api/kernels/{self.kernel_id}/{action}").raise_for_status()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.client.stop_channels()
        self.server.http.delete(f"api/sessions/{self.session['id']}")
