import asyncio
import gzip
import itertools
import socket
import ssl
from contextlib import suppress

import pytest
import trustme

from agent_ext.config import Settings
from agent_ext.errors import ConfigError, ProviderError
from agent_ext.network import Network
from agent_ext.providers import connections
from tests.model_server import ModelServer, Reply


@pytest.fixture
def private(tmp_path):
    """A server whose certificate comes from a company's own authority, and that authority's file."""
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "models.test").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with ModelServer(tls) as server:
        server.default = "ok"
        yield server, str(tmp_path / "ca.pem")


async def test_an_unknown_authority_says_what_to_set_without_retries(talk, private):
    chat = talk(base_url=private[0].url)
    with pytest.raises(ProviderError, match="`ca_bundle`"):
        await chat.say()
    assert chat.heard.retries == []


@pytest.mark.parametrize("way", ["ca_bundle", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
async def test_a_private_authority_is_honoured(talk, private, monkeypatch, way):
    server, pem = private
    monkeypatch.setenv(way, pem)
    chat = talk(base_url=server.url, settings={"ca_bundle": pem} if way == "ca_bundle" else {})
    assert (await chat.say()).content == "ok"


async def test_a_missing_bundle_is_named(talk, private, tmp_path):
    with pytest.raises(ConfigError, match=r"`ca_bundle`.*absent\.pem"):
        await talk(base_url=private[0].url, settings={"ca_bundle": str(tmp_path / "absent.pem")}).say()


async def test_https_goes_through_the_proxy(talk, private, monkeypatch):
    server, pem = private
    asked, ended = [], asyncio.Event()

    async def pipe(source, sink):
        with suppress(OSError):
            while data := await source.read(65536):
                sink.write(data)
        sink.close()

    async def tunnel(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", server.server_port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))
        ended.set()

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        chat = talk(base_url="https://models.test/v1", settings={"ca_bundle": pem})
        assert (await chat.say()).content == "ok"
        await chat.catalog.close()
        await ended.wait()
    assert asked[0].startswith(b"CONNECT models.test:443 ")


async def test_http_goes_through_the_proxy_with_its_login(talk, server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://me:pw@127.0.0.1:{server.server_port}")
    server.script("ok")
    assert (await talk(base_url="http://models.test:81/v1").say()).content == "ok"
    assert server.paths == ["http://models.test:81/v1/chat/completions"]
    assert server.headers[0]["proxy-authorization"] == "Basic bWU6cHc="


async def test_a_compressed_reply_is_read(talk, server):
    events = b'data: {"choices":[{"delta":{"content":"ok"}}]}\n\ndata: [DONE]\n\n'
    server.script(
        *(Reply(raw=[body], headers={"content-encoding": "gzip"}) for body in (events, gzip.compress(events)))
    )
    chat = talk()
    assert ((await chat.say()).content, len(chat.heard.retries)) == ("ok", 1)


async def test_a_connection_that_the_service_closed_while_idle_costs_no_attempt(talk, server):
    server.script("one", "two")
    chat = talk()
    await chat.say()
    server.connections[0].shutdown(socket.SHUT_RDWR)
    assert ((await chat.say()).content, chat.heard.retries) == ("two", [])


async def test_keep_alives_alone_hold_a_request_only_so_long(talk, server, monkeypatch):
    monkeypatch.setattr(connections, "SILENCES", 0.001)
    server.script(Reply(raw=itertools.repeat(b": still here\n\n")))
    with pytest.raises(ProviderError, match=r"no whole answer in 0\.12 s.*provider_silence_seconds"):
        await talk().say()


def test_no_proxy_and_loopback_go_direct(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "http://proxy.test:3128")
    monkeypatch.setenv("NO_PROXY", "other.test, .lab.test")
    proxy = Network(Settings()).proxy
    assert proxy("https://models.test/v1") == "http://proxy.test:3128"
    for host in ("gpu.lab.test:8000", "localhost:1", "127.0.0.2", "[::1]:80"):
        assert proxy(f"http://{host}/v1") is None


async def test_a_stopped_local_server_fails_at_once(talk, stopped_url):
    chat = talk(base_url=stopped_url.replace("//", "//me:hunter2@"))
    with pytest.raises(ProviderError, match="Start it") as caught:
        await chat.say()
    assert chat.heard.retries == [] and "hunter2" not in str(caught.value)


async def test_a_login_and_a_query_in_the_address_are_sent(talk, server):
    server.script("ok")
    await talk(base_url=server.url.replace("//", "//me:pw@") + "?api-version=1").say()
    assert server.headers[0]["authorization"] == "Basic bWU6cHc="
    assert server.paths == ["/v1/chat/completions?api-version=1"]
