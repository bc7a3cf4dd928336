"""The web. `client` is the only way out, for the browser too. Nothing else here is imported until a call."""

from typing import Annotated

from msgspec import Meta

from ...messages import ToolResult
from ...tooling import Action, Context, tool
from .steps import Step

# The functions that describe a call run in a thread, so they make the first imports.


def _describe_fetch(context: Context, url: str, whole: bool) -> Action:
    from . import fetching

    return fetching.request(url).action()


@tool(effect="network", describe=_describe_fetch)
async def fetch_url(context: Context, url: str, whole: bool = False) -> ToolResult:
    """Read a web page as Markdown, or text, JSON, PDF, DOCX, XLSX or an image. Runs no JavaScript.

    Args:
        whole: The whole page, with its menus, not only the main content.
    """
    from . import fetching

    return await fetching.fetch(context, url, whole)


def _describe_request(
    context: Context, url: str, method: str, headers: dict[str, str] | None, body: str
) -> Action:
    from . import fetching

    return fetching.request(url, method, headers, body).action()


@tool(effect="network", describe=_describe_request)
async def http_request(
    context: Context, url: str, method: str = "GET", headers: dict[str, str] | None = None, body: str = ""
) -> ToolResult:
    """Send an HTTP request. Gives the status, the headers and the body as it is."""
    from . import fetching

    return await fetching.exchange(context, fetching.request(url, method, headers, body))


def _describe_search(context: Context, query: str, count: int) -> Action:
    from . import searching

    return searching.request(context.settings, query, count).action()


@tool(effect="network", describe=_describe_search)
async def web_search(context: Context, query: str, count: Annotated[int, Meta(ge=1, le=20)] = 8) -> str:
    """Search the web. Gives titles, URLs and snippets."""
    from . import searching

    return await searching.search(context, query, count)


def _describe_visit(context: Context, steps: list[Step], allow: list[str], write: bool) -> Action:
    from . import browsing

    return browsing.describe(context, steps, allow, write)


@tool(effect="network", describe=_describe_visit)
async def browser(
    context: Context,
    steps: Annotated[list[Step], Meta(min_length=1, max_length=30)],
    allow: Annotated[list[str], Meta(max_length=30)] = [],  # noqa: B006
    write: bool = False,
) -> ToolResult:
    """Use a real browser. The page and its cookies stay between calls. Requests to other hosts are blocked
    and listed.

    Args:
        steps: In order. open: value is a URL. text: of the selector's matches, else the page as Markdown.
            outline: roles and names, to find controls. screenshot. evaluate: value is JavaScript. click.
            type: value replaces the field's text. select: an option. press: a key, such as Enter. wait:
            until the selector shows. Selectors are CSS, text=Next or role=button[name="Next"].
        allow: Further hosts that the page may reach, as `host` or `host:port`.
        write: Let the page POST and use WebSockets. Steps that act on the page imply it.
    """
    from . import browsing

    return await browsing.visit(context, steps, allow, write)
