"""A Hub to try things on, as `make hub` runs it: on loopback, with its files in the current directory.

Every server runs under your own account, so nothing keeps its users from each other's files or from the
gateway's. compose.yaml and values.yaml give each user a container.
"""

import os
import secrets
import sys
from pathlib import Path

c = get_config()  # noqa: F821
here = Path(__file__).parent
public, hub, proxy, gateway = (
    f"http://127.0.0.1:{port}" for port in os.environ.get("HUB_PORTS", "8000 8081 8001 8765").split()
)

c.JupyterHub.bind_url = public
c.JupyterHub.hub_bind_url = hub
c.ConfigurableHTTPProxy.api_url = proxy
c.ConfigurableHTTPProxy.command = [
    str(here.parents[1] / "tests/node/node_modules/.bin/configurable-http-proxy")
]

c.JupyterHub.authenticator_class = "shared-password"
c.Authenticator.allow_all = True
c.Authenticator.admin_users = {"admin"}
c.SharedPasswordAuthenticator.user_password = user_password = secrets.token_urlsafe(9)
c.SharedPasswordAuthenticator.admin_password = admin_password = secrets.token_urlsafe(24)
print(
    f"Log in at {public} under any name with {user_password}, or as admin with {admin_password}", flush=True
)

c.JupyterHub.spawner_class = "simple"
c.SimpleLocalProcessSpawner.home_dir_template = str(Path.cwd() / "homes" / "user-{username}")
c.Spawner.ip = "127.0.0.1"
c.Spawner.cmd = [sys.executable, "-m", "jupyterhub.singleuser"]
c.Spawner.args = ["--allow-root"]

# What any Hub needs for the gateway.
access = "access:services!service=agent-gateway"
c.JupyterHub.services = [
    {
        "name": "agent-gateway",
        "url": gateway,
        "command": [str(Path(sys.executable).with_name("jupyter-agent")), "gateway"],
        "oauth_no_confirm": True,
        "environment": {
            "AGENT_EXT_CONFIG": str(here / "gateway.yaml"),
            "JUPYTER_DATA_DIR": str(Path.cwd()),
            **{name: value for name, value in os.environ.items() if name.endswith("_API_KEY")},
        },
    }
]
c.JupyterHub.load_roles = [{"name": "user", "scopes": ["self", access]}]
c.Spawner.server_token_scopes = ["users:activity!user", "access:servers!server", access]
c.Spawner.environment = {"AGENT_EXT_GATEWAY": f"{gateway}/services/agent-gateway/"}
