import json
from urllib.parse import parse_qs, urlsplit

import pytest

from agent_ext.config_files import secrets_of
from agent_ext.errors import ConfigError, ToolError
from agent_ext.tools.web import web_search

KEY = "brave-key-0123456789"
QUERY = "tea & thé #1"
FOUND = "1. Tea & you\nhttps://tea.test/?a=1&b=2\nIt's hot."
ANSWERS = {
    "duckduckgo": """<div id="links">
      <div class="result result--ad"><h2><a href="https://ad.test">Buy</a></h2></div>
      <div class="result web-result"><h2><a class="result__a"
        href="//duckduckgo.test/l/?uddg=https%3A%2F%2Ftea.test%2F%3Fa%3D1%26b%3D2&amp;rut=0"
        >Tea &amp; you</a></h2>
        <a class="result__snippet">It's <b>hot</b>.</a></div>
      <div class="result web-result"><h2><a href="https://second.test">Second</a></h2></div></div>""",
    "searxng": json.dumps(
        {
            "results": [
                {"url": "https://tea.test/?a=1&b=2", "title": "Tea & you", "content": "It's hot."},
                {"url": "https://second.test", "title": "Second"},
            ],
            "unresponsive_engines": [["one", "timeout"]],
        }
    ),
    "brave": json.dumps(
        {
            "query": {"original": QUERY},
            "web": {
                "results": [
                    {
                        "url": "https://tea.test/?a=1&b=2",
                        "title": "Tea &amp; you",
                        "description": "It&#x27;s <strong>hot</strong>.",
                    },
                    {"url": "https://second.test", "title": "Second"},
                ]
            },
        }
    ),
}


@pytest.fixture(autouse=True)
def web(context, site):
    web = context.settings.web
    web.duckduckgo_url = web.brave_url = site.url + "/search"
    web.searxng_url, web.brave_api_key = site.url, KEY
    return web


@pytest.mark.parametrize("service", ANSWERS)
async def test_each_service_gives_titles_urls_and_snippets(call, describe, web, site, service):
    web.search = service
    site.serve("/search", ANSWERS[service])
    assert (await call(web_search, query=QUERY)).text == f"{FOUND}\n\n2. Second\nhttps://second.test"
    assert (await call(web_search, query=QUERY, count=1)).text == FOUND
    sent, action = site.requests[0], await describe(web_search, query=QUERY)
    more = {"searxng": {"format": ["json"]}, "brave": {"count": ["8"], "text_decorations": ["false"]}}
    assert parse_qs(urlsplit(sent.path).query) == {"q": [QUERY]} | more.get(service, {})
    assert sent.headers["x-subscription-token"] == (KEY if service == "brave" else None)
    assert (action.hosts, action.effects) == ((site.host,), {"network"})
    assert sent.path in action.preview and KEY not in repr(action)


@pytest.mark.parametrize(
    ("service", "status", "body", "message"),
    [
        ("duckduckgo", 202, '<form id="challenge-form">', "proof of a human"),
        ("duckduckgo", 200, "<p>Sign in to the guest network", "other than results"),
        ("searxng", 403, "", "search.formats"),
        ("searxng", 200, "<html>", "other than results"),
        ("searxng", 200, '{"results": [], "unresponsive_engines": [["one", "timeout"]]}', r"one \(timeout\)"),
        ("brave", 422, '{"error": {"code": "SUBSCRIPTION_TOKEN_INVALID"}}', "BRAVE_API_KEY"),
        ("brave", 429, "", "Too Many Requests"),
    ],
)
async def test_a_failure_is_never_taken_for_no_results(call, web, site, service, status, body, message):
    web.search = service
    site.serve("/search", body, status)
    with pytest.raises(ToolError, match=message):
        await call(web_search, query="tea")


async def test_a_long_answer_is_read_too(call, site):
    site.serve("/search", ANSWERS["duckduckgo"] + " " * 100_000)
    assert (await call(web_search, query="tea", count=1)).text == FOUND


async def test_no_results_are_said_so(call, web, site):
    web.search = "brave"
    site.serve("/search", '{"query": {}}')
    assert (await call(web_search, query="tea")).text.startswith("No results")


async def test_the_key_is_a_secret_and_stays_with_its_service(call, context, web, site, other, user):
    web.search, user.agrees = "brave", True
    site.serve("/search", status=307, location=other.serve("/", ANSWERS["brave"]))
    await call(web_search, query="tea")
    assert KEY not in str(other.requests[0].headers)
    assert KEY in secrets_of(context.settings).values


@pytest.mark.parametrize(("service", "setting"), [("searxng", "searxng_url"), ("brave", "brave_api_key")])
async def test_a_missing_setting_is_named(describe, web, service, setting):
    web.search = service
    setattr(web, setting, "")
    with pytest.raises(ConfigError, match=setting):
        await describe(web_search, query="tea")
