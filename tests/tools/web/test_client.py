import gzip
import socket
import ssl
import tracemalloc

import pytest
import trustme
from hypothesis import given
from hypothesis import strategies as st

from agent_ext.errors import Refused, ToolError
from agent_ext.tools.web import fetch_url, http_request
from agent_ext.tools.web.requests import host_of, is_private, parse

LOGIN = {"Authorization": "Bearer mine", "Cookie": "a=1", "X-Custom": "mine", "Accept": "text/csv"}


@pytest.mark.parametrize(
    ("url", "host"),
    [
        ("HTTPS://Docs.Test:443/A", "docs.test"),
        ("http://docs.test:8080", "docs.test:8080"),
        ("https://Bücher.test/", "xn--bcher-kva.test"),
        ("http://[0:0:0:0:0:0:0:1]:81/", "[::1]:81"),
    ],
)
async def test_an_approval_names_the_host_and_nothing_is_looked_up_before_it(describe, resolver, url, host):
    assert (await describe(fetch_url, url=url)).hosts == (host,)
    assert resolver.asked == []


@pytest.mark.parametrize(
    "url",
    [
        "file:///x",
        "ftp://a.test",
        "a.test",
        "http://",
        "http://a.test@b.test",
        "http://a.test:0",
        "http://a b/",
    ],
)
async def test_only_plain_http_urls_are_taken(describe, url):
    with pytest.raises(ToolError):
        await describe(fetch_url, url=url)


@given(st.text("aB1.:/@[]%#?\\ü。-\n", max_size=14))
def test_the_url_that_is_shown_has_the_host_that_is_approved(rest):
    try:
        url = parse(f"http://{rest}")
    except ToolError:
        return
    host = host_of(url)
    assert host_of(parse(str(url))) == host_of(parse(f"http://{host}")) == host
    assert host.isascii() and host == host.lower()


@pytest.mark.parametrize("name", ["localhost", "::1", "::ffff:127.0.0.1", "64:ff9b::7f00:1", "2002:7f00:1::"])
def test_loopback_is_private_however_it_is_written(name):
    assert is_private(name)


async def test_a_private_address_is_said_to_be_one(describe, site):
    assert "this machine" in (await describe(fetch_url, url=site.url)).note
    assert (await describe(fetch_url, url="http://docs.test")).note == ""


async def test_a_name_that_leads_to_this_machine_asks_again(call, site, resolver, user):
    resolver.names["docs.test"] = ["127.0.0.1"]
    with pytest.raises(Refused):
        await call(fetch_url, url=f"http://docs.test:{site.port}/")
    assert site.connections == 0
    assert user.asked[0].hosts == (f"docs.test:{site.port}", site.host)
    assert "leads to 127.0.0.1, on this machine" in user.asked[0].note


async def test_the_address_that_was_checked_is_the_one_contacted(call, site, resolver, user):
    resolver.names["docs.test"], user.agrees = ["127.0.0.1"], True
    site.serve("/", status=302, location=site.serve("/b", "here").removeprefix(site.url))
    assert "here" in (await call(fetch_url, url=f"http://docs.test:{site.port}/")).text
    assert resolver.asked.count("docs.test") == len(user.asked) == 1
    assert site.requests[1].headers["host"] == f"docs.test:{site.port}"


async def test_a_redirect_to_another_host_asks_before_anything_is_sent(call, site, other, user):
    url = site.serve("/", status=307, location=other.url + "/in?x=1")
    with pytest.raises(Refused):
        await call(http_request, url=url, method="PUT", body="figures")
    (asked,) = user.asked
    assert other.connections == 0
    assert (asked.hosts, asked.effects) == ((other.host,), {"network", "write"})
    assert asked.preview.startswith(f"PUT {other.url}/in?x=1\n") and asked.preview.endswith("\nfigures")


async def test_credentials_follow_a_redirect_only_on_their_host(call, site, other, user):
    user.agrees = True
    site.serve("/a", status=302, location="/b")
    site.serve("/b", status=302, location=other.serve("/c", status=302, location=site.serve("/d")))
    await call(http_request, url=site.url + "/a", method="POST", headers=LOGIN, body="x")
    _, same, back = site.requests
    assert (same.command, same.body, same.headers["authorization"]) == ("GET", b"", "Bearer mine")
    for request in (other.requests[0], back):
        assert [name for name in LOGIN if name in request.headers] == ["Accept"]


@pytest.mark.parametrize(("location", "message"), [("/", "10 redirects"), ("file:///x", "http://")])
async def test_a_redirect_that_leads_nowhere_is_explained(call, site, location, message):
    with pytest.raises(ToolError, match=message):
        await call(fetch_url, url=site.serve("/", status=302, location=location))


async def test_size_is_capped_before_and_after_decompression(call, context, site):
    context.settings.web.response_bytes = 100_000
    small = site.serve("/small", gzip.compress(b"fine"), content_encoding="gzip")
    assert (await call(fetch_url, url=small)).text == "fine"
    urls = [
        site.serve("/streamed", b"x" * 100_001),
        site.serve("/announced", None, content_length="100001"),
        site.serve("/packed", gzip.compress(bytes(30_000_000)), content_encoding="gzip"),
    ]
    tracemalloc.start()
    try:
        for url in urls:
            with pytest.raises(ToolError, match=r"web\.response_bytes"):
                await call(fetch_url, url=url)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


async def test_failures_name_their_cause(call, context, site):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for url, message in {
            "http://absent.test": "wasn't found",
            f"http://127.0.0.1:{closed.getsockname()[1]}": "takes no connection",
            site.serve("/short", "x", content_length="5"): "broke off",
            site.serve("/damaged", "plain", content_encoding="gzip"): "can't be unpacked",
            site.url + "/absent": "404 Not Found.\nNot here",
        }.items():
            with pytest.raises(ToolError, match=message):
                await call(fetch_url, url=url)
    context.settings.web.seconds = 0.2
    with pytest.raises(ToolError, match=r"web\.seconds.*may still have acted"):
        await call(http_request, url=site.serve("/slow", None), method="POST")


async def test_a_certificate_is_checked_against_the_name(call, context, new_site, resolver, user, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("docs.test").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    site, user.agrees = new_site(tls), True
    site.serve("/", "secure")
    resolver.names = {"docs.test": ["127.0.0.1"], "wrong.test": ["127.0.0.1"]}
    with pytest.raises(ToolError, match="`ca_bundle`"):
        await call(fetch_url, url=f"https://docs.test:{site.port}")
    context.settings.ca_bundle = str(tmp_path / "ca.pem")
    assert (await call(fetch_url, url=f"https://docs.test:{site.port}")).text == "secure"
    with pytest.raises(ToolError, match="mismatch"):
        await call(fetch_url, url=f"https://wrong.test:{site.port}")


async def test_a_proxy_is_used_and_may_be_alone_in_knowing_the_name(call, context, site, resolver):
    context.settings.environ["HTTP_PROXY"] = site.url
    site.serve("http://docs.test/a", "by proxy")
    assert (await call(fetch_url, url="http://docs.test/a")).text == "by proxy"
    resolver.names["docs.test"] = ["127.0.0.1"]
    with pytest.raises(Refused):
        await call(fetch_url, url="http://docs.test/a")
