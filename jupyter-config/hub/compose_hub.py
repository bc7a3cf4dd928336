"""The Hub of compose.yaml: GitHub logins, a container for each user, and the gateway in one of its own."""

import os

c = get_config()  # noqa: F821

c.JupyterHub.hub_bind_url = "http://0.0.0.0:8081"
c.JupyterHub.hub_connect_url = "http://hub:8081"
c.ConfigurableHTTPProxy.should_start = False
c.ConfigurableHTTPProxy.api_url = "http://proxy:8001"

c.JupyterHub.authenticator_class = "github"
c.Authenticator.admin_users = set(os.environ["HUB_ADMINS"].split())
c.Authenticator.allowed_users = set(os.environ["HUB_USERS"].split())

c.JupyterHub.spawner_class = "docker"
c.DockerSpawner.image = "agent-ext-hub"
c.DockerSpawner.network_name = "agent-ext-hub"
c.DockerSpawner.remove = True
c.DockerSpawner.volumes = {"agent-ext-user-{username}": "/home/jovyan"}

access = "access:services!service=agent-gateway"
c.JupyterHub.services = [
    {
        "name": "agent-gateway",
        "url": "http://gateway:8765",
        "api_token": os.environ["GATEWAY_TOKEN"],
        "oauth_no_confirm": True,
    }
]
c.JupyterHub.load_roles = [{"name": "user", "scopes": ["self", access]}]
c.Spawner.server_token_scopes = ["users:activity!user", "access:servers!server", access]
c.Spawner.environment = {"AGENT_EXT_GATEWAY": "http://gateway:8765/services/agent-gateway/"}
