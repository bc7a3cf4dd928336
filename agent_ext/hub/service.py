"""Runs the gateway as a JupyterHub service."""

import asyncio
import hashlib
import logging
import os
import re
import resource
import signal
from contextlib import suppress
from urllib.parse import urlsplit

from jupyterhub.services.auth import HubOAuth, HubOAuthCallbackHandler
from tornado import httpserver, web

from ..config import Settings
from ..errors import ConfigError
from . import handlers
from .admin import AdminHandler
from .gateway import Gateway

log = logging.getLogger(__name__)


def application(gateway: Gateway, auth: HubOAuth) -> web.Application:
    prefix, given = re.escape(auth.base_url), {"gateway": gateway}
    # Anthropic's clients add a /v1 of their own to the address, and OpenAI's add none.
    provider = prefix + "([^/]+)(?:/v1){0,2}"
    return web.Application(
        [
            (f"{provider}({'|'.join(handlers.APIS)})", handlers.CallHandler, given),
            (f"{provider}/models", handlers.ModelsHandler, given),
            (f"{prefix}account", handlers.AccountHandler, given),
            (f"{prefix}metrics", handlers.MetricsHandler, given),
            (f"{prefix}oauth_callback", HubOAuthCallbackHandler),
            (rf"{prefix}(usage\.csv|transcripts\.jsonl)?", AdminHandler, given),
        ],
        default_handler_class=handlers.NotRelayed,
        default_handler_args=given,
        # The same in every replica, and after a restart.
        cookie_secret=hashlib.sha256(f"cookies {auth.api_token}".encode()).digest(),
        # An address may hold a token. The ledger and the metrics are the record.
        log_function=lambda handler: None,
    )


async def serve(settings: Settings) -> None:
    for name in ("SERVICE_NAME", "SERVICE_URL", "API_URL", "API_TOKEN"):
        if not os.environ.get(f"JUPYTERHUB_{name}"):
            raise ConfigError(f"JUPYTERHUB_{name} is not set. Run this as a JupyterHub service: docs/hub.md.")
    # Each stream takes two sockets, and the usual limit is 1024.
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    gateway, stop = Gateway(settings), asyncio.Event()
    await gateway.ledger.run(gateway.ledger.prepare)
    auth, url = HubOAuth.instance(cache_max_age=60), urlsplit(os.environ["JUPYTERHUB_SERVICE_URL"])
    if not auth.access_scopes:
        raise ConfigError("JUPYTERHUB_OAUTH_ACCESS_SCOPES is empty, so nobody could call. Unset it.")
    server = httpserver.HTTPServer(application(gateway, auth), max_body_size=2**20, xheaders=True)
    try:
        server.listen(url.port or 80, url.hostname, backlog=2048)
    except (OSError, ValueError) as error:
        raise ConfigError(f"The gateway can't listen at JUPYTERHUB_SERVICE_URL: {error}.") from None
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    log.info("Serving %s at %s%s", ", ".join(gateway.targets) or "no model", url.netloc, auth.base_url)
    await stop.wait()
    server.stop()
    await server.close_all_connections()
    for relaying in handlers.CallHandler.in_progress:
        relaying.cancel()
    await asyncio.gather(*handlers.CallHandler.in_progress.values(), return_exceptions=True)
    await gateway.connections.close()
