"""A server extension that reports the longest time that the event loop was held since it was last asked."""

import asyncio
import time

from jupyter_server.base.handlers import APIHandler
from tornado import web

longest = 0.0


async def _watch():
    global longest
    while True:
        began = time.perf_counter()
        await asyncio.sleep(0.002)
        longest = max(longest, time.perf_counter() - began - 0.002)


class Handler(APIHandler):
    @web.authenticated
    def get(self):
        global longest
        self.finish({"seconds": longest})
        longest = 0.0


def _load_jupyter_server_extension(server):
    server.web_app.add_handlers(".*", [("/stalls", Handler)])
    server.io_loop.add_callback(_watch)
