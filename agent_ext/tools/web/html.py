"""Reads HTML. The parser holds the GIL, so all but small pages go to a process."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import turbohtml
from turbohtml import Markdown

from ...child import Overrun, in_child
from ...errors import ToolError
from ...tooling import Context
from ..reading import PARSING_MEGABYTES

T = TypeVar("T")

SMALL = 40_000
MAX_TEXT = 1_000_000
_STYLE = Markdown(
    images=Markdown.Images(mode="alt"),
    escaping=Markdown.Escaping(mode="none", asterisks=False, underscores=False),
    links=Markdown.Links(skip_internal=True),
    inline=Markdown.Inline(sup="^", sub="~"),
    tables=Markdown.Tables(cell_blocks="text"),
)
_UNSEEN = "script, style, template, svg, [hidden]:not([hidden=until-found])"
_FURNITURE = "nav, [role=navigation], [role=banner], [role=contentinfo], body > :is(header, footer, aside)"


def markdown(page: str | bytes, url: str, whole: bool) -> str:
    document = turbohtml.parse(page, positions=False)
    title = document.select_one("head > title")
    heading = f"Title: {' '.join(title.text.split())[:300]}\n\n" if title else ""
    document.remove(_UNSEEN).strip_tags("a[href^='#'], a[href^='javascript:' i], a[href^='data:' i]")
    document.resolve_links(document.base_url(url))
    body = document.select_one("body") or document
    text = (body if whole else _main(body)).to_markdown(_STYLE)
    rest = f"\n[The text was cut at {MAX_TEXT:,} characters.]" * (len(text) > MAX_TEXT)
    return heading + (text[:MAX_TEXT] + rest or "[The page has no text. It may need JavaScript.]")


def _main(body: turbohtml.Node) -> turbohtml.Node:
    if len(marked := body.select("main, [role=main]")) == 1 and marked[0].text.strip():
        return marked[0]
    body.remove(_FURNITURE)
    # The guess favours prose, and would drop a table, or the answers below a question.
    guess = body.main_content()
    if guess is None or len(guess.select("table, pre")) < len(body.select("table, pre")):
        return body
    return guess if len("".join(guess.text.split())) > 0.7 * len("".join(body.text.split())) else body


async def parsed(context: Context, reader: Callable[..., T], page: str | bytes, *more: object) -> T:
    """`reader(page, *more)`, without holding up the server."""
    if len(page) <= SMALL:
        return await asyncio.to_thread(reader, page, *more)
    call = partial(reader, page, *more)
    try:
        return await in_child(call, context.settings.web.seconds, PARSING_MEGABYTES, context.stopped)
    except Overrun as error:
        raise ToolError(f"Parsing the page {error}. http_request gives its source.") from None
