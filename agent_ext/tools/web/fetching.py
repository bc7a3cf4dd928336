"""`fetch_url` and `http_request`."""

import asyncio
import re
import tempfile
from collections.abc import Mapping
from contextlib import aclosing
from functools import partial
from pathlib import Path

import httpx
from msgspec.structs import replace

from ... import documents
from ...errors import ToolError
from ...messages import ToolResult
from ...tooling import Context
from ..encoding import Codec
from ..reading import parsed
from . import html
from .client import Client, Reply
from .requests import OWN_HEADERS, USUAL_HEADERS, Request, parse

MAX_BODY = 1_000_000
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def request(
    url: str, method: str = "GET", headers: Mapping[str, str] | None = None, body: str = ""
) -> Request:
    method = method.upper()
    if not _TOKEN.fullmatch(method) or method == "CONNECT":
        raise ToolError(f"{method[:40]!r} is not a method that can be sent. Use one such as GET or POST.")
    given = {name.lower(): value.strip() for name, value in (headers or {}).items()}
    for name, value in given.items():
        if not _TOKEN.fullmatch(name) or not value.isprintable():
            raise ToolError(f"The header {name[:100]!r} has a character that HTTP doesn't allow there.")
        if name in OWN_HEADERS:
            raise ToolError(f"The header `{name}` is set for you. Leave it out.")
    data = body.encode(errors="replace")
    if len(data) > MAX_BODY:
        raise ToolError(f"A body may have {MAX_BODY:,} bytes. Send a larger one with code.")
    if data:
        is_json = body.lstrip().startswith(("{", "["))
        given.setdefault("content-type", "application/json" if is_json else "text/plain; charset=utf-8")
    return Request(parse(url), method, USUAL_HEADERS | given, data)


async def get(context: Context, request: Request) -> Reply:
    async with aclosing(Client(context.settings, context.authorise)) as client:
        return await client.follow(request)


def text_of(reply: Reply) -> str | None:
    """None for a binary body."""
    codec = None if reply.body.startswith(b"%PDF-") else Codec.of(reply.body)
    if codec is None:
        return None
    kind = {"content-type": reply.headers.get("content-type", "").encode()}
    response = httpx.Response(200, headers=kind, content=reply.body, default_encoding=codec.encoding)
    return response.text.removeprefix("\ufeff")


async def exchange(context: Context, request: Request) -> ToolResult:
    reply = await get(context, request)
    moved = [f"Redirected to {reply.request.method} {reply.request.url}"] * (reply.request is not request)
    headers = [f"{name}: {value}" for name, value in reply.headers.multi_items()]
    text = await asyncio.to_thread(text_of, reply)
    body = f"[{len(reply.body):,} bytes of binary data]" if text is None else text
    return ToolResult(
        "\n".join([*moved, reply.status_line, *headers, "", body]), is_error=reply.status >= 400
    )


async def fetch(context: Context, url: str, whole: bool) -> ToolResult:
    asked = request(url)
    reply = await get(context, asked)
    result = await _readable(context, reply, whole)
    if reply.status >= 300:
        raise ToolError(f"{reply.request.url} answered {reply.status_line}.\n{result.text[:2000]}")
    moved = f"Redirected to {reply.request.url}\n" * (reply.request is not asked)
    return replace(result, text=moved + result.text)


async def _readable(context: Context, reply: Reply, whole: bool) -> ToolResult:
    if reply.media_type in ("text/html", "application/xhtml+xml"):
        # With no charset in the header, the parser reads the page's own declaration.
        declared = "charset=" in reply.headers["content-type"].lower()
        decoded = await asyncio.to_thread(text_of, reply) if declared else None
        page, url = decoded or reply.body, str(reply.request.url)
        return ToolResult(await html.parsed(context, html.markdown, page, url, whole))
    # With no name, since a URL that ends in .pdf may well answer with text.
    if reply.status < 300 and documents.is_document(reply.body[:256], ""):
        return await _document(context, reply)
    text = await asyncio.to_thread(text_of, reply)
    if text is None:
        return ToolResult(
            f"It is a binary file of {len(reply.body):,} bytes. Download it with code.", (), True
        )
    return ToolResult(text or "[The response is empty.]")


async def _document(context: Context, reply: Reply) -> ToolResult:
    name = str(reply.request.url)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        path = Path(folder, "response")
        await asyncio.to_thread(path.write_bytes, reply.body)
        document = await parsed(partial(documents.read, path, name), name, context.stopped)
    warning = f"[{document.warning}]\n" if document.warning else ""
    return ToolResult(warning + document.text, (document.image,) if document.image else ())
