"""The chat as a page of its own, and the static files that it shares with the Lab panel."""

from pathlib import Path
from typing import Any

from jupyter_server.auth.decorator import allow_unauthenticated
from jupyter_server.base.handlers import JupyterHandler
from tornado import web

STATIC = Path(__file__).parents[1] / "static"
POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; manifest-src 'self'; "
    "img-src 'self' data:; font-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
)


class PageHandler(JupyterHandler):
    @property
    def content_security_policy(self) -> str:
        return POLICY

    @web.authenticated
    def get(self) -> None:
        self.xsrf_token  # noqa: B018 - reading it sets the cookie, which the page sends back as a header.
        self.set_header("Cache-Control", "no-store")
        self.finish((STATIC / "index.html").read_bytes())


class StaticHandler(web.StaticFileHandler):
    """Public, like Jupyter's own static files: a browser fetches an app's icon without the login."""

    get = allow_unauthenticated(web.StaticFileHandler.get)
    head = allow_unauthenticated(web.StaticFileHandler.head)

    def parse_url_path(self, url_path: str) -> str:
        return f"{url_path}.gz" if url_path.endswith(".js") else url_path

    def set_extra_headers(self, path: str) -> None:
        self.set_header("Cache-Control", "no-cache")
        if path.endswith(".js.gz"):
            self.set_header("Content-Type", "text/javascript")
            self.set_header("Content-Encoding", "gzip")


HANDLERS: list[tuple[str, type[web.RequestHandler], dict[str, Any]]] = [
    ("", PageHandler, {}),
    (r"static/(\w+\.(?:js|json|svg))", StaticHandler, {"path": str(STATIC)}),
]
