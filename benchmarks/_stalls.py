"""A server extension that reports the longest time that the event loop was held since it was last asked."""

import asyncio
import time
from pathlib import Path

from jupyter_server.base.handlers import APIHandler
from tornado import web

_longest = 0.0


def watched(server):
    """The same `JupyterServer`, which will start with this extension."""
    server.command.append(f"--ServerApp.jpserver_extensions={__name__}=True")
    server.environ["PYTHONPATH"] = str(Path(__file__).parents[1])
    return server


def longest_stall(server):
    """In milliseconds."""
    return 1e3 * server.http.get("/stalls").json()["seconds"]


async def _watch():
    global _longest
    while True:
        began = time.perf_counter()
        await asyncio.sleep(0.002)
        _longest = max(_longest, time.perf_counter() - began - 0.002)


class Handler(APIHandler):
    @web.authenticated
    def get(self):
        global _longest
        self.finish({"seconds": _longest})
        _longest = 0.0


def _load_jupyter_server_extension(server):
    server.web_app.add_handlers(".*", [(f"{server.base_url}stalls", Handler)])
    server.io_loop.add_callback(_watch)
