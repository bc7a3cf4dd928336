"""Starting Chromium is the cost here, so most tests share one session."""

import asyncio
import base64
import io
import json
import socket
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import psutil
import pytest
import tornado.httpserver
import tornado.netutil
import tornado.web
import tornado.websocket
from PIL import Image

from agent_ext import Agent
from agent_ext.errors import ToolError
from agent_ext.tools.web import browser
from tests.model_server import Reply

pytestmark = pytest.mark.needs("chromium")

FORM = """<h1>Order</h1><form method=post action=/order><input name=who aria-label=Name>
<select name=tea><option>black<option>green</select><button>Send</button></form>
<div id=red style="width:30px;height:20px;background:red"></div>"""


def steps(*given):
    """From (action, value) or (action, selector, value); for some actions the one part is the selector."""
    selects = ("click", "wait", "text", "screenshot")
    return [
        dict(zip(("action", "selector", "value"), s, strict=False))
        if len(s) != 2 or s[0] in selects
        else {"action": s[0], "value": s[1]}
        for s in given
    ]


@pytest.fixture(scope="module")
def session():
    notes, cleanups = {}, AsyncExitStack()
    yield notes, cleanups
    asyncio.run(cleanups.aclose())


@pytest.fixture
async def browse(call, context, session, monkeypatch):
    context.run.notes, context.run.cleanups = session
    monkeypatch.setattr(asyncio.get_running_loop(), "subprocess_exec", None)  # As in Jupyter on Windows.
    return lambda *given, **more: call(browser, steps=steps(*given), **more)


async def test_a_form_is_filled_and_sent_over_several_calls(browse, describe, site):
    site.serve("/order", status=303, location="/thanks", set_cookie="order=7")
    site.serve("/thanks", "<p>Thanks</p><p>Bye</p><p hidden>No</p>")
    opened = await browse(("open", site.serve("/", FORM)), ("outline",), ("screenshot", "#red"))
    assert 'textbox "Name"' in opened.text
    picture = Image.open(io.BytesIO(base64.b64decode(opened.images[0].data))).convert("RGB")
    assert (picture.size, picture.getpixel((5, 5))) == ((30, 20), (255, 0, 0))
    filling = ("type", "input", "Zoë"), ("select", "select", "green")
    action = await describe(browser, steps=steps(*filling))
    assert (action.hosts, action.effects) == ((site.host,), {"network", "write"})
    assert action.preview == 'type "input" "Zoë"\nselect "select" "green"'
    await browse(*filling)
    sent = await browse(("click", 'role=button[name="Send"]'), ("text", "p"), ("evaluate", "({a: 1 + 1})"))
    assert sent.text == f'Thanks\nBye\n\n{{"a":2}}\n\n[The page is {site.url}/thanks]'
    assert site.requests[1].body == b"who=Zo%EB&tea=green"
    assert site.requests[2].headers["cookie"] == "order=7"


async def test_no_route_reaches_an_unapproved_host(browse, site, other, user):
    js = "text/javascript"
    site.serve("/hop", status=302, location=other.url + "/hop")
    attempt = f"fetch('{other.url}/w').catch(() => 0)"
    sockets = f"new Promise(end => new WebSocket('ws://{other.host}').onclose = end)"
    both = f"Promise.all([{attempt}, {sockets}])"
    site.serve("/worker.js", f"{both}.then(() => postMessage(0))", content_type=js)
    site.serve(
        "/shared.js", f"onconnect = e => {both}.then(() => e.ports[0].postMessage(0))", content_type=js
    )
    site.serve("/service.js", f"onmessage = e => {both}.then(() => e.source.postMessage(0))", content_type=js)
    hints = "".join(
        f"<link rel={rel} href={other.url}/h>" for rel in ("preconnect", "prefetch", "stylesheet")
    )
    rules = json.dumps({kind: [{"urls": [f"{other.url}/{kind}"]}] for kind in ("prefetch", "prerender")})
    page = f"""{hints}<script type=speculationrules>{rules}</script>
        <img src={other.url}/i><img src=/hop><iframe src={other.url}/f></iframe>"""
    with socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        udp.setblocking(False)
        datagrams = f"127.0.0.1:{udp.getsockname()[1]}"
        script = f"""async () => {{
            navigator.sendBeacon('{other.url}/b');
            const urls = ['stun:{datagrams}', 'turn:{other.host}?transport=tcp'];
            const peer = new RTCPeerConnection({{iceServers: [{{urls, username: 'u', credential: 'c'}}]}});
            peer.createDataChannel('c');
            await peer.setLocalDescription();
            await navigator.serviceWorker.register('/service.js');
            (await navigator.serviceWorker.ready).active.postMessage(0);
            const heard = port => new Promise(end => port.onmessage = end);
            await Promise.all([
                heard(navigator.serviceWorker), heard(new Worker('/worker.js')),
                heard(new SharedWorker('/shared.js').port), {both},
                new WebTransport('https://{datagrams}').ready.catch(() => 0),
                new Promise(end => setInterval(() => peer.iceGatheringState == 'complete' && end(), 10)),
            ]);
            return 'all tried';
        }}"""
        result = await browse(("open", site.serve("/", page)), ("evaluate", script))
        assert result.text.startswith("all tried")
        with pytest.raises(BlockingIOError):
            udp.recv(1)
    assert other.connections == 0 and user.asked == []
    assert f"`allow` and open again:\n{other.host} (" in result.text


async def test_a_blocked_host_can_be_asked_for(browse, describe, site, other):
    script = other.serve("/app.js", "document.write('Drawn')", content_type="text/javascript")
    opening = ("open", site.serve("/", f"<body><script src={script}></script>"))
    assert "Drawn" not in (await browse(opening)).text
    action = await describe(browser, steps=steps(opening), allow=[other.host])
    assert (action.hosts, action.effects) == ((site.host, other.host), {"network"})
    assert "Drawn" in (await browse(opening, allow=[other.host])).text


@pytest.mark.parametrize("way", ["#link", "#redirect"])
async def test_going_to_another_host_asks(browse, describe, site, other, user, way):
    target = other.serve("/there", "<h2>There</h2>")
    site.serve("/hop", status=302, location=target)
    await browse(("open", site.serve("/", f"<a id=link href={target}>a</a> <a id=redirect href=/hop>b</a>")))
    refused = await browse(("click", way))
    assert refused.is_error and "said no" in refused.text and other.connections == 0
    assert user.asked[0].hosts == (other.host,) and user.asked[0].preview.startswith(f"GET {target}\n")
    user.agrees = True
    assert "## There" in (await browse(("click", way))).text
    assert other.host in (await describe(browser, steps=steps(("text",)))).hosts


async def test_a_new_tab_asks_and_becomes_the_page(browse, site, other, user):
    target = other.serve("/there", "<h2>There</h2>")
    opening = ("open", site.serve("/", f"<a target=_blank href={target}>a</a>"))
    refused = await browse(opening, ("click", "a"))
    assert refused.is_error and f"[The page is {site.url}/]" in refused.text and other.connections == 0
    user.agrees = True
    assert "## There" in (await browse(("click", "a"))).text
    assert [action.hosts for action in user.asked] == [(other.host,)] * 2


async def test_a_name_that_leads_to_this_machine_asks_again(browse, site, resolver, user):
    resolver.names["app.test"] = ["127.0.0.1"]
    assert (await browse(("open", f"http://app.test:{site.port}/"))).is_error
    assert site.connections == 0 and site.host in user.asked[0].hosts


async def test_a_page_posts_only_in_a_call_that_writes(browse, site):
    script = "fetch('/save', {method: 'POST'}).catch(() => 0).then(() => document.body.innerHTML = '<p>Done')"
    opening = ("open", site.serve("/", f"<body><script>{script}</script>")), ("wait", "p")
    assert "`write` allows it" in (await browse(*opening)).text and "/save" not in site.paths
    await browse(*opening, write=True)
    assert "/save" in site.paths


async def test_a_websocket_to_an_approved_host_works(browse, site):
    class Echo(tornado.websocket.WebSocketHandler):
        def check_origin(self, origin):
            return origin == site.url

        def on_message(self, message):
            self.write_message(message.upper())
            self.close()

    server = tornado.httpserver.HTTPServer(tornado.web.Application([("/", Echo)]))
    server.add_sockets(listeners := tornado.netutil.bind_sockets(0, "127.0.0.1"))
    host = f"127.0.0.1:{listeners[0].getsockname()[1]}"
    script = f"""new Promise(end => {{
        const socket = new WebSocket('ws://{host}/');
        socket.onopen = () => socket.send('hello');
        socket.onmessage = socket.onclose = event => end(event.data);
    }})"""
    result = await browse(("open", site.serve("/", "app")), ("evaluate", script), allow=[host])
    server.stop()
    assert result.text.startswith("HELLO")


async def test_files_are_neither_read_nor_downloaded(browse, site, tmp_path):
    (file := tmp_path / "notes.txt").write_text("for my eyes")
    with pytest.raises(ToolError, match="http://"):
        await browse(("open", file.as_uri()))
    page = site.serve("/", f"<a href={file.as_uri()}>a</a>")
    result = await browse(("open", page), ("click", "a"))
    assert "for my eyes" not in result.text and f"[The page is {page}]" in result.text
    result = await browse(("open", site.serve("/file", "x", content_disposition="attachment")))
    assert result.is_error and "Download" in result.text


async def test_a_failed_step_is_named_and_a_hung_page_is_closed(browse, context, site):
    url = site.serve("/", "<p>Fine")
    result = await browse(("open", url), ("text", "p"), ("evaluate", "missing()"), ("text", "p"))
    assert result.is_error and result.text.count("Fine") == 1
    assert "Step 3" in result.text and "missing is not defined" in result.text
    context.settings.web.seconds = 0.3
    assert "web.seconds" in (await browse(("evaluate", "while (true);"))).text
    context.settings.web.seconds = 30
    assert "Fine" in (await browse(("open", url))).text


async def test_stopping_a_call_closes_its_page(browse, site):
    opening = asyncio.ensure_future(browse(("open", site.serve("/slow", None))))
    while not site.requests:
        assert not (await asyncio.wait([opening], timeout=0.01))[0]
    opening.cancel()
    await asyncio.wait([opening])
    assert "Fine" in (await browse(("open", site.serve("/", "Fine")))).text


async def test_what_is_missing_is_named(call, context, site, monkeypatch, tmp_path):
    opening = steps(("open", site.url))
    context.settings.web.chromium = str(tmp_path / "absent")
    async with context.run.cleanups:
        with pytest.raises(ToolError, match="playwright install chromium"):
            await call(browser, steps=opening)
    monkeypatch.setitem(sys.modules, "agent_ext.tools.web.chromium", None)
    with pytest.raises(ToolError, match=r"agent-ext\[browser\]"):
        await call(browser, steps=opening)


def test_the_browser_has_no_keys_and_ends_with_its_session(model, root, site, monkeypatch):
    monkeypatch.setenv("LAB_API_KEY", "lab-key-0123456789")
    model.script(Reply(calls=[("browser", {"steps": steps(("open", site.serve("/", "Hello")))})]), "ok")
    before = set(psutil.Process().children())
    with Agent(workspace=root, tools=["browser"], approve=True) as agent:
        agent.run("go")
        (driver,) = set(psutil.Process().children()) - before
        (chromium,) = driver.children()
        flags = " ".join(chromium.cmdline())
        profile = Path(flags.partition("--user-data-dir=")[2].split()[0])
        assert profile.is_dir() and "--disable-background-networking" in flags
        assert "lab-key" not in str([chromium.environ(), driver.environ()])
    assert "Hello" in model.requests[-1]["messages"][-1]["content"]
    assert not chromium.is_running() and not driver.is_running() and not profile.exists()
