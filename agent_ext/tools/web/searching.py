"""`web_search`, through DuckDuckGo, SearXNG or Brave."""

from urllib.parse import parse_qs, urlsplit

import msgspec
import turbohtml
from msgspec import Struct

from ...config import Settings
from ...errors import ConfigError, ToolError
from ...tooling import Context
from . import html
from .client import Reply
from .fetching import get
from .requests import USUAL_HEADERS, Request, parse

MAX_QUERY = 400
_BRAVE_KEY = "x-subscription-token"
_ELSEWHERE = "Try later, or set `web.search` in agent.yaml to another service."


class Hit(Struct, frozen=True):
    url: str | None = None
    title: str = ""
    content: str | None = None
    """SearXNG's word for the snippet."""
    description: str = ""
    """Brave's, which is HTML."""


class Hits(Struct, frozen=True):
    results: list[Hit]
    unresponsive_engines: list[tuple[str, str]] = []


class BraveAnswer(Struct, frozen=True):
    query: dict[str, object]
    web: Hits | None = None


def request(settings: Settings, query: str, count: int) -> Request:
    if not query.strip() or len(query) > MAX_QUERY:
        raise ToolError(f"A query has from 1 to {MAX_QUERY} characters.")
    web = settings.web
    setting = f"{web.search}_url"
    try:
        url = parse(getattr(web, setting)).copy_set_param("q", query)
    except ToolError as error:
        raise ConfigError(f"Set `web.{setting}` in agent.yaml to the service's address. {error}") from None
    if web.search == "duckduckgo":
        return Request(url)
    headers = USUAL_HEADERS | {"accept": "application/json"}
    if web.search == "searxng":
        path = url.path.rstrip("/").removesuffix("/search") + "/search"
        return Request(url.copy_with(path=path).copy_set_param("format", "json"), headers=headers)
    key = web.brave_api_key or settings.environ.get("BRAVE_API_KEY")
    if not key:
        raise ConfigError("Brave needs a key. Set BRAVE_API_KEY, or `web.brave_api_key` in agent.yaml.")
    url = url.copy_merge_params({"count": count, "text_decorations": False})
    return Request(url, headers=headers | {_BRAVE_KEY: key}, key_header=_BRAVE_KEY)


async def search(context: Context, query: str, count: int) -> str:
    service = context.settings.web.search
    reply = await get(context, request(context.settings, query, count))
    _check(service, reply)
    found = await html.parsed(context, _read, reply.body, service)
    if found is None:
        raise ToolError(
            f"{reply.request.host} answered with something other than results. "
            f"Check `web.{service}_url`. {_ELSEWHERE}"
        )
    hits = [hit for hit in found.results if hit.url][:count]
    if not hits and found.unresponsive_engines:
        failed = ", ".join(f"{name} ({why})" for name, why in found.unresponsive_engines)
        raise ToolError(f"No results, and these engines of SearXNG failed: {failed}. {_ELSEWHERE}")
    entries = [
        f"{number}. {_line(hit.title)}\n{hit.url}\n{_line(hit.content or '')}".strip()
        for number, hit in enumerate(hits, 1)
    ]
    return "\n\n".join(entries) or "No results. Try other words."


def _line(text: str) -> str:
    return " ".join(text[:600].split())


def _check(service: str, reply: Reply) -> None:
    if service == "duckduckgo" and (reply.status == 202 or b'id="challenge-form"' in reply.body):
        raise ToolError(f"DuckDuckGo asks for proof of a human, as it does with busy addresses. {_ELSEWHERE}")
    if reply.status == 200:
        return
    advice = _ELSEWHERE
    if service == "searxng" and reply.status == 403:
        advice = "Add `json` to `search.formats` in that instance's settings.yml."
    if service == "brave" and (reply.status in (401, 403) or b"SUBSCRIPTION_TOKEN_INVALID" in reply.body):
        advice = "Check BRAVE_API_KEY, or `web.brave_api_key` in agent.yaml."
    raise ToolError(f"{reply.request.host} answered {reply.status_line}. {advice}")


def _duckduckgo(body: bytes) -> Hits | None:
    links = turbohtml.parse(body).select_one("#links")
    if links is None:
        return None
    hits = []
    for result in links.select(".web-result:not(.result--ad)"):
        if link := result.select_one("h2 a[href]"):
            url, snippet = link.attr("href") or "", result.select_one(".result__snippet")
            target = parse_qs(urlsplit(url).query).get("uddg", [url])[0]
            hits.append(Hit(target, link.text, snippet.text if snippet else ""))
    return Hits(hits)


def _read(body: bytes, service: str) -> Hits | None:
    if service == "duckduckgo":
        return _duckduckgo(body)
    try:
        return msgspec.json.decode(body, type=Hits) if service == "searxng" else _brave(body)
    except ValueError:
        return None


def _brave(body: bytes) -> Hits:
    web = msgspec.json.decode(body, type=BraveAnswer).web or Hits([])
    plain = turbohtml.parse_fragment
    return Hits(
        [Hit(hit.url, turbohtml.unescape(hit.title), plain(hit.description).text) for hit in web.results]
    )
