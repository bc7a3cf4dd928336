import base64
import io
import subprocess
import sys

import pytest
from PIL import Image

from agent_ext import Agent
from agent_ext.errors import ToolError
from agent_ext.tools.web import fetch_url, html, http_request
from tests.model_server import Reply

PAGE = """<title>Tea</title><nav><a href=/>Home</a></nav><script>hidden()</script>
<h1>Prices</h1><div><p>Loose-leaf tea, they say, steeps best just off the boil.
See <a href=more>this</a>.</div>
<table><tr><th>Kind<th>Price<tr><td>green_tea<td>10<sup>2</sup></table><footer>Imprint</footer>"""


async def test_a_page_becomes_markdown_with_links_and_tables(call, site):
    url = site.serve("/shop/tea", PAGE)
    text = (await call(fetch_url, url=url)).text
    assert text.startswith("Title: Tea\n\n# Prices")
    assert f"[this]({site.url}/shop/more)" in text and "| green_tea | 10^2^ |" in text
    assert not any(word in text for word in ("Home", "hidden", "Imprint"))
    assert "Imprint" in (await call(fetch_url, url=url, whole=True)).text


async def test_a_big_page_is_parsed_in_another_process(call, site, monkeypatch):
    monkeypatch.setattr(html.turbohtml, "parse", None)
    result = await call(fetch_url, url=site.serve("/", "<p>word</p>" * html.SMALL + "<p>last"))
    assert result.text.count("word") == html.SMALL and result.text.endswith("last")


@pytest.mark.parametrize(
    ("kind", "body", "text"),
    [
        ("application/json", '{"a":  "<b>é"}'.encode(), '{"a":  "<b>é"}'),
        ("text/plain; charset=koi8-r", "чай".encode("koi8-r"), "чай"),
        ("application/octet-stream", "a;é\n".encode("utf-16"), "a;é\n"),
        ("text/html", "<meta charset=shift_jis><p>お茶".encode("shift_jis"), "お茶"),
        ("text/html; charset=koi8-r", "<p>чай".encode("koi8-r"), "чай"),
        ("text/html; charset=nonsense", "<p>thé".encode(), "thé"),
    ],
)
async def test_text_arrives_as_it_was_written(call, site, kind, body, text):
    assert (await call(fetch_url, url=site.serve("/", body, content_type=kind))).text == text


async def test_an_image_is_an_image_and_other_binary_data_is_named(call, site):
    Image.new("RGB", (8, 8), "red").save(png := io.BytesIO(), "png")
    (image,) = (await call(fetch_url, url=site.serve("/a", png.getvalue(), content_type="image/png"))).images
    assert Image.open(io.BytesIO(base64.b64decode(image.data))).size == (8, 8)
    result = await call(fetch_url, url=site.serve("/b", bytes(512), content_type="application/x-thing"))
    assert result.is_error and "binary file of 512 bytes" in result.text


@pytest.mark.parametrize(
    ("name", "words"),
    [("test.pdf", "Large language"), ("test.docx", "# Abstract"), ("test.xlsx", "Alpha,Beta")],
)
async def test_a_document_becomes_text(call, site, public_data, name, words):
    url = site.serve("/", (public_data / "documents" / name).read_bytes(), content_type="application/x-thing")
    assert words in (await call(fetch_url, url=url)).text


async def test_the_approval_shows_all_that_is_sent(call, describe, site):
    url = site.serve("/items", "<b>made</b>", status=201, x_id="7") + "?q=a%20b"
    arguments = {"url": url, "method": "post", "headers": {"X-Team": "blue"}, "body": '{"name": "é"}'}
    action, result = await describe(http_request, **arguments), await call(http_request, **arguments)
    (sent,) = site.requests
    of_the_wire = ("host", "content-length", "accept-encoding")
    headers = [f"{name}: {value}" for name, value in sent.headers.items() if name.lower() not in of_the_wire]
    assert action.preview.split("\n") == [f"POST {site.url}{sent.path}", *headers, "", sent.body.decode()]
    assert sent.headers["content-type"] == "application/json"
    assert result.text.startswith("HTTP 201 Created\n") and result.text.endswith("x-id: 7\n\n<b>made</b>")


@pytest.mark.parametrize(("method", "writes"), [("GET", False), ("head", False), ("DELETE", True)])
async def test_other_methods_than_get_and_head_write(describe, site, method, writes):
    assert ("write" in (await describe(http_request, url=site.url, method=method)).effects) == writes


@pytest.mark.parametrize(
    "bad",
    [
        {"method": "GET /x"},
        {"method": "CONNECT"},
        {"headers": {"A": "b\r\nC: d"}},
        {"headers": {"Host": "b"}},
    ],
)
async def test_a_request_cannot_be_more_than_it_shows(describe, site, bad):
    with pytest.raises(ToolError):
        await describe(http_request, url=site.url, **bad)


def test_through_the_gate_each_host_asks_and_a_reading_scope_refuses_a_post(model, root, site, other):
    url, asked = site.serve("/", status=302, location=other.serve("/", "arrived")), []
    post = ("http_request", {"url": url, "method": "POST"})
    model.script(Reply(calls=[("fetch_url", {"url": url}), post]), "ok")

    def approve(request):
        asked.append(request.preview.partition("\n")[0])
        return True

    with Agent(
        workspace=root, tools=["fetch_url", "http_request"], scope="research", approve=approve
    ) as agent:
        agent.run("go")
    fetched, posted = [m["content"] for m in model.requests[-1]["messages"] if m["role"] == "tool"]
    assert asked == [f"GET {url}", f"GET {other.url}/"]
    assert "arrived" in fetched and "only reads" in posted and len(site.requests) == 1


def test_listing_the_tools_imports_nothing_heavy(pytestconfig):
    code = "import sys, tests.tools.built_in as t; t.built_in()['browser'].spec; print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", code], text=True, cwd=pytestconfig.rootpath
    ).split()
    assert not {"httpx", "playwright", "turbohtml"} & set(loaded)
