"""A real JupyterHub from the configuration that `make hub` runs, and further gateways beside its own."""

import re
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import yaml

from tests.jupyter_server import isolated_environment, until
from tests.ports import free_port

SHIPPED = Path(__file__).parents[2] / "jupyter-config" / "hub"
PREFIX = "/services/agent-gateway/"
OPERATOR = "operator-token-0123456789"
OVERLAY = """
load_subconfig({shipped!r})
c.JupyterHub.services[0]["environment"]["AGENT_EXT_CONFIG"] = {settings!r}
c.JupyterHub.services[0]["environment"]["PYTHONPATH"] = {one_day!r}
c.JupyterHub.services.append({{"name": "operator", "api_token": {token!r}}})
c.JupyterHub.load_roles.append({{"name": "admin", "services": ["operator"]}})
c.JupyterHub.allow_named_servers = True
c.Spawner.environment.update({environment!r})
c.Spawner.args += {arguments!r}
"""
ONE_DAY = "from agent_ext.hub import budgets; budgets.day_of = lambda when: '2027-01-15'"
"""The gateways' `sitecustomize`, or budgets would renew under a test that runs at midnight UTC."""


@contextmanager
def running(command, folder, environ, url):
    """A process, from when `url` answers."""
    with (
        (folder / "log").open("a") as log,
        subprocess.Popen(command, cwd=folder, env=environ, stdout=log, stderr=log) as process,
        httpx.Client(trust_env=False) as http,
    ):

        def answers():
            assert process.poll() is None, (folder / "log").read_text()
            with suppress(httpx.TransportError):
                return http.get(url).status_code in (200, 401)

        try:
            until(answers, 120)
            yield process
        finally:
            process.terminate()


class Site:
    def __init__(self, folder, settings):
        self.folder, self.settings = folder, settings
        self.ports = [free_port() for _ in range(4)]
        self.url, self.api_url = (f"http://127.0.0.1:{port}" for port in self.ports[:2])
        self.gateway = f"{self.url}{PREFIX}"
        self.http = httpx.Client(timeout=90, trust_env=False)
        self.one_day = folder / "one-day"
        self.one_day.mkdir()
        (self.one_day / "sitecustomize.py").write_text(ONE_DAY)

    @contextmanager
    def hub(self, environment=None, arguments=()):
        """`environment` and `arguments` are for the users' servers."""
        (file := self.folder / "gateway.yaml").write_text(yaml.safe_dump(self.settings))
        shipped = str(SHIPPED / "jupyterhub_config.py")
        values = {"environment": environment or {}, "arguments": list(arguments), "token": OPERATOR}
        paths = {"shipped": shipped, "settings": str(file), "one_day": str(self.one_day)}
        (self.folder / "hub.py").write_text(OVERLAY.format(**paths, **values))
        environ = isolated_environment(self.folder) | {"HUB_PORTS": " ".join(map(str, self.ports))}
        command = [sys.executable, "-m", "jupyterhub", "-f", "hub.py"]
        with self.http, running(command, self.folder, environ, f"{self.gateway}account") as self.process:
            self.passwords = re.search(r"name with (\S+), or as admin with (\S+)", self.log).groups()
            yield self

    @property
    def log(self):
        return (self.folder / "log").read_text()

    @contextmanager
    def replica(self, folder, **changes):
        """A gateway that the Hub doesn't manage: its address and its process."""
        environ, url = isolated_environment(folder), f"http://127.0.0.1:{free_port()}"
        settings = self.settings | {"gateway": self.settings["gateway"] | changes}
        (folder / "jupyter_config_dir" / "agent.yaml").write_text(yaml.safe_dump(settings))
        environ |= {
            "JUPYTERHUB_API_TOKEN": "replica-token-0123456789",
            "JUPYTERHUB_API_URL": f"{self.api_url}/hub/api",
            "JUPYTERHUB_SERVICE_NAME": "agent-gateway",
            "JUPYTERHUB_SERVICE_PREFIX": PREFIX,
            "JUPYTERHUB_SERVICE_URL": url,
            "PYTHONPATH": str(self.one_day),
        }
        command = [Path(sys.executable).with_name("jupyter-agent"), "gateway"]
        with running(command, folder, environ, f"{url}{PREFIX}account") as process:
            yield f"{url}{PREFIX}", process

    def api(self, method, path, body=None):
        headers = {"authorization": f"token {OPERATOR}"}
        response = self.http.request(method, f"{self.api_url}/hub/api/{path}", json=body, headers=headers)
        assert response.is_success or response.status_code == 409, response.text
        return response

    def token(self, user, *groups, scopes=("inherit",)):
        self.api("POST", f"users/{user}")
        for group in groups:
            self.api("POST", f"groups/{group}")
            self.api("POST", f"groups/{group}/users", {"users": [user]})
        return self.api("POST", f"users/{user}/tokens", {"scopes": scopes}).json()["token"]
