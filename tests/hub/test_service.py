"""One real Hub serves all of these tests, which is why they share a file."""

import csv
import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from pathlib import Path
from threading import Event

import psutil
import pytest
from playwright.sync_api import expect

import agent_ext
from agent_ext import Agent
from agent_ext.errors import AgentError
from agent_ext.providers.gateway import TRANSCRIPTS
from tests.browser.driver import Chat, chromium, new_context, write_notebook
from tests.browser.test_page import Nginx
from tests.hub.site import OPERATOR, PREFIX, Site
from tests.jupyter_server import until
from tests.model_server import ModelServer, Reply
from tests.ports import free_port
from tests.tools.sql.test_servers import PASSWORD, postgres

KEY = "only/the-gateway-has-THIS-4711"
PATHS = {"chat": "chat/completions", "responses": "responses", "claude": "messages"}
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def shared_upstream():
    with ModelServer() as server:
        yield server


@pytest.fixture
def upstream(shared_upstream):
    server = shared_upstream
    for record in (server.requests, server.headers, server.paths, server.replies, server.disconnected):
        record.clear()
    server.default = "Hello there."
    yield server
    assert not server.rejected


@pytest.fixture(scope="module")
def site(shared_upstream, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    models = [{"id": "m", "price": {"input": 1000, "output": 2000}}, {"id": "unpriced"}]
    providers = [
        {"name": name, "api": api, "base_url": shared_upstream.url, "api_key": KEY, "models": models}
        for name, api in zip(PATHS, ("openai-chat", "openai-responses", "anthropic"), strict=True)
    ]
    groups = [
        {"name": "tight", "daily_tokens": 1000},
        {"name": "paying", "monthly_cost": 5},
        {"name": "narrow", "models": ["claude/m"], "requests_per_minute": 1},
    ]
    budgets = {"default": {"daily_tokens": 100_000}, "groups": groups}
    site = Site(folder, {"providers": providers, "gateway": {"budgets": budgets}})
    users = tmp_path_factory.mktemp("users")
    shutil.copytree(Path(agent_ext.__file__).parent / "labextension", users / "labextensions/agent-ext")
    (users / "agent.yaml").write_text("find_local_servers: false")
    arguments = [
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.news_url=",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
        "--ServerApp.jpserver_extensions=jupyter_lsp=False",
    ]
    with site.hub({"JUPYTER_PATH": str(users), "JUPYTER_CONFIG_PATH": str(users)}, arguments):
        yield site
    assert KEY not in site.log


def body(provider="chat", **more):
    prompt = {"input": HELLO} if provider == "responses" else {"messages": HELLO}
    return {"model": "m", "stream": True} | prompt | more


def call(site, token, provider="chat", at=None, **more):
    url = f"{at or site.gateway}{provider}/v1/{PATHS[provider]}"
    return site.http.post(url, json=body(provider, **more), headers={"x-api-key": token})


def get(site, token, path, at=None):
    return site.http.get(f"{at or site.gateway}{path}", headers={"authorization": f"Bearer {token}"})


def spent(site, token, at=None):
    budget = get(site, token, "account", at).json()["budgets"][0]
    return budget["limit"] - budget["left"]


@pytest.fixture
def as_user(site, monkeypatch):
    """Give this process what the Hub gives a user's server."""

    def become(token, at=None):
        monkeypatch.setenv("AGENT_EXT_GATEWAY", at or site.gateway)
        monkeypatch.setenv("JUPYTERHUB_API_TOKEN", token)

    return become


@pytest.fixture
def nginx(site, tmp_path):
    nginx = Nginx(tmp_path, site.ports[0])
    nginx.start()
    yield f"http://127.0.0.1:{nginx.port}"
    nginx.stop()


def log_in(browser, url, name, password):
    page = new_context(browser).new_page()
    page.goto(url)
    page.get_by_label("Username").fill(name)
    page.get_by_label("Password").fill(password)
    page.get_by_label("Password").press("Enter")
    page.wait_for_url(lambda url: "/hub/login" not in url)
    return page


SEARCH = """
import os, pathlib, psutil
from agent_ext import config_files
places = [os.environ, psutil.Process().parent().environ(), config_files.load().trait_values()]
places += [path.read_bytes() for path in pathlib.Path.home().rglob("*") if path.is_file()]
print("searched", len(places) > 5, "found", any({!r}[::-1] in repr(place) for place in places))
"""


OPENS = """url => new Promise(tell =>
    Object.assign(new WebSocket(url), {onopen: () => tell(true), onerror: () => tell(false)}))"""


def check_named_server(page, url):
    """The default server's XSRF cookie reaches it too."""
    page.goto(url)
    expect(Chat(page).root).to_contain_text("tokens left", timeout=120_000)
    expect(Chat(page).ask("On a named server")).to_contain_text("Hello there.")
    assert page.evaluate("fetch('api/v1/sessions', {method: 'POST'}).then(r => r.status)") == 403
    for socket in ("tabs/x", "mcp/lines"):
        assert page.evaluate(OPENS, url.replace("http", "ws", 1) + socket)


def test_two_users_chat_behind_nginx_with_no_set_up_and_reach_neither_the_key_nor_each_other(
    site, upstream, nginx
):
    for name in ("ada", "b@example.org"):
        site.api("POST", f"users/{name}")
    (home := site.folder / "homes/user-ada").mkdir(parents=True)
    write_notebook(home / "work.ipynb", "%agent By magic", "%agent Fail", SEARCH.format(KEY[::-1]))
    with ThreadPoolExecutor() as pool, chromium() as browser:
        for name in ("ada", "b@example.org"):
            pool.submit(site.api, "POST", f"users/{name}/server")
        pool.submit(site.api, "POST", "users/b@example.org/servers/gpu")
        ada = log_in(browser, f"{nginx}/user/ada/lab/tree/work.ipynb", "ada", site.passwords[0])
        ada.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'",
            timeout=120_000,
        )
        ada.evaluate(
            "jupyterapp.restored.then(() => jupyterapp.commands.execute('agent:toggle')).then(() => {})"
        )
        chat, rest = Chat(ada.locator("#agent-panel")), Event()
        expect(chat.root).to_contain_text("Your daily budget: 100,000 tokens left")
        expect(chat.root).not_to_contain_text(TRANSCRIPTS)
        upstream.script(Reply(["The first part", rest, " and the rest."]))
        chat.send("Ada's private question")
        expect(chat.last).to_contain_text("The first part")
        rest.set()
        expect(chat.finished()).to_contain_text("and the rest.")
        expect(chat.root).to_contain_text("99,985 tokens left")

        upstream.script("A magic answer.", Reply(status=400, error=f"Bad call with {KEY}"))
        cells = ada.locator(".jp-Cell")
        for index, shown in enumerate(
            ["A magic answer.", "Bad call with [redacted", "searched True found False"]
        ):
            cells.nth(index).locator(".cm-content").press("Control+Enter")
            expect(cells.nth(index).locator(".jp-OutputArea")).to_contain_text(shown)
        assert KEY not in ada.content()

        other = log_in(browser, f"{nginx}/user/b@example.org/agent/", "b@example.org", site.passwords[0])
        expect(Chat(other).root).to_contain_text("100,000 tokens left", timeout=120_000)
        expect(Chat(other).ask("A second user's question")).to_contain_text("Hello there.")
        check_named_server(other, f"{nginx}/user/b@example.org/gpu/agent/")
        assert other.goto(f"{nginx}/user/ada/agent/").status in (403, 404)
        assert other.goto(f"{nginx}{PREFIX}").status == 403

    def sessions(owner, reader):
        headers = {"authorization": f"token {site.token(reader)}"}
        return site.http.get(f"{site.url}/user/{owner}/agent/api/v1/sessions", headers=headers)

    assert "private question" in sessions("ada", "ada").text
    assert "private question" not in sessions("b@example.org", "b@example.org").raise_for_status().text
    assert sessions("ada", "b@example.org").status_code == sessions("b@example.org", "ada").status_code == 403
    assert {headers["authorization"] for headers in upstream.headers} == {f"Bearer {KEY}"}
    processes = [hub := psutil.Process(site.process.pid), *hub.children(recursive=True)]
    listening = {c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"}
    assert listening == {"127.0.0.1"}


def test_the_admin_page_shows_usage_with_names_as_text(site, upstream):
    name = "=1+<img src=x>"
    call(site, site.token(name, "paying")).raise_for_status()
    with chromium() as browser:
        page = log_in(browser, site.gateway, "admin", site.passwords[1])
        for table, row in {"user": name, "group": "paying", "model": "chat/m"}.items():
            expect(page.get_by_role("table", name=f"By {table}")).to_contain_text(row)
        assert page.locator("img").count() == 0
        assert page.locator("svg rect:not([height='0.0'])").count() >= 1
        with page.expect_download() as download:
            page.get_by_role("link", name="Export CSV").click()
        rows = list(csv.reader(download.value.path().read_text().splitlines()))
    assert ["2027-01-15", f"'{name}", "paying", "chat/m", "1", "0", "10", "5", "0.02"] in rows
    in_kernel = site.token("admin", scopes=["access:services!service=agent-gateway"])
    assert get(site, in_kernel, "usage.csv").status_code == 403
    assert get(site, OPERATOR, "usage.csv?month=nope").status_code == 400
    assert get(site, OPERATOR, "transcripts.jsonl").raise_for_status().text == ""


@pytest.mark.parametrize("provider", PATHS)
def test_each_protocol_is_relayed_with_a_cap_and_settled_as_reported(
    site, upstream, as_user, provider, tmp_path
):
    as_user(token := site.token(f"speaks-{provider}"))
    upstream.script(Reply(calls=[("list_directory", {"path": "."})], reasoning="Look."), "Empty.")
    assert Agent(f"{provider}/m", workspace=tmp_path).run("What is here?").text == "Empty."
    assert "Hello there." in call(site, token, provider, stream=False).text
    assert spent(site, token) == 45
    assert all(0 < (r.get("max_tokens") or r["max_output_tokens"]) <= 16_000 for r in upstream.requests)


@pytest.mark.parametrize("provider", PATHS)
def test_stopping_a_stream_hangs_up_on_the_service_and_costs_no_less_than_what_was_seen(
    site, upstream, nginx, provider
):
    token = site.token(f"impatient-{provider}")
    upstream.script(Reply(["word " * 2000, "Last", Event()]))
    url, headers = f"{nginx}{PREFIX}{provider}/v1/{PATHS[provider]}", {"x-api-key": token}
    with site.http.stream("POST", url, json=body(provider), headers=headers) as response:
        assert any("Last" in line for line in response.iter_lines())
    assert upstream.disconnected.wait(60)
    until(lambda: spent(site, token) < 16_000)
    assert spent(site, token) > 2000


def test_hanging_up_just_before_the_usage_is_no_cheaper(site, upstream):
    token, rest = site.token("sly", "tight"), Event()
    finish = b'data: {"choices": [{"delta": {"content": "Early"}, "finish_reason": "stop"}]}\n\n'
    usage = b'data: {"choices": [], "usage": {"prompt_tokens": 20, "completion_tokens": 200}}\n\n'
    upstream.script(Reply(raw=[finish, rest, usage, b"data: [DONE]\n\n"]))
    url = f"{site.gateway}chat/v1/chat/completions"
    with site.http.stream("POST", url, json=body(), headers={"x-api-key": token}) as response:
        assert any("Early" in line for line in response.iter_lines())
    assert call(site, token).json()["error"]["code"] == "budget_held"
    rest.set()
    until(lambda: spent(site, token) == 220)
    assert call(site, token).is_success


def test_a_reply_without_usage_is_charged_by_its_length_or_if_it_broke_off_by_its_cap(site, upstream):
    token, url = site.token("unmetered"), f"{site.gateway}chat/v1/chat/completions"
    upstream.script(*[Reply("word " * 100, usage=(0, 0))] * 2, Reply("word " * 100, error="Overloaded"))
    for count, stream in enumerate([True, False, True], 1):
        call(site, token, stream=stream)
        assert 100 * count < spent(site, token) < 250 * count
    token = site.token("unlucky")
    upstream.script(Reply("No end follows.", truncate=True), Reply(["Begun", begun := Event()], reset=True))
    call(site, token, max_tokens=500)
    assert 500 < spent(site, token) < 700
    with site.http.stream("POST", url, json=body(max_tokens=500), headers={"x-api-key": token}) as response:
        begun.set()
        assert b"upstream_unavailable" in response.read()
    assert 1000 < spent(site, token) < 1400


def test_a_connection_that_the_service_drops_unanswered_costs_only_the_prompt(site, upstream):
    token = site.token("dropped", "tight")
    upstream.script(Reply(reset=True))
    assert call(site, token, stream=False).status_code == 502
    assert spent(site, token) < 100


def test_only_a_client_that_asks_for_usage_gets_the_chunk_without_choices(site, upstream):
    token = site.token("plain")
    for asked in (False, True):
        lines = call(site, token, stream_options={"include_usage": asked}).text.splitlines()
        chunks = [json.loads(line[5:]) for line in lines if line.startswith("data: {")]
        assert all(chunk["choices"] for chunk in chunks) != asked
    assert spent(site, token) == 30


def test_a_gateway_that_is_shut_down_ends_its_calls_and_charges_them_as_stopped(site, upstream, tmp_path):
    token = site.token("interrupted", "tight")
    upstream.script(Reply(["word " * 2000, Event()]))
    with site.replica(tmp_path) as (at, process):
        url = f"{at}chat/v1/chat/completions"
        with site.http.stream("POST", url, json=body(), headers={"x-api-key": token}) as response:
            lines = response.iter_lines()
            assert any("word" in line for line in lines)
            process.terminate()
            assert process.wait(30) == 0
    ledger = sqlite3.connect(next(tmp_path.rglob("gateway.sqlite")))
    with closing(ledger):
        assert ledger.execute("SELECT tokens, state FROM gateway_calls").fetchall() == [(1000, "estimated")]


@pytest.mark.parametrize("versions", ["", "/v1", "/v1/v1"])
def test_an_address_works_whether_or_not_the_client_adds_its_own_version(site, upstream, versions):
    url, headers = f"{site.gateway}claude{versions}/messages", {"x-api-key": site.token("sdk")}
    assert "Hello there." in site.http.post(url, json=body(stream=False), headers=headers).text


def test_nothing_of_the_caller_s_but_the_body_goes_upstream(site, upstream):
    token = site.token("curious")
    headers = {"authorization": f"Bearer {token}", "openai-organization": "other", "anthropic-beta": "x"}
    url = f"{site.gateway}chat/v1/chat/completions?api-version=1"
    site.http.post(url, json=body(store=True), headers=headers | {"cookie": "a=b"}).raise_for_status()
    for path in ("chat/v1/files", "chat/v1/embeddings", "responses/v1/responses/resp_1", "chat/api/pull"):
        assert site.http.post(f"{site.gateway}{path}", json=body(), headers=headers).status_code == 404
    assert call(site, token, "responses", previous_response_id="resp_1").status_code == 400
    assert upstream.paths == ["/v1/chat/completions"]
    assert upstream.headers[0].keys() == {
        "host",
        "content-type",
        "content-length",
        "user-agent",
        "authorization",
    }
    assert upstream.requests == [body(max_tokens=16_000, stream_options={"include_usage": True})]


def test_the_key_comes_back_by_no_route_and_a_refused_call_is_free(site, upstream):
    token, event = site.token("prying"), json.dumps({"error": {"message": KEY}}).encode()
    upstream.script(Reply(status=401, error=f"Wrong: {KEY[:20]}***"), Reply(status=500, error={KEY: KEY}))
    upstream.script(Reply(status=307, headers={"location": f"{upstream.url}/elsewhere"}))
    responses = [call(site, token) for _ in range(3)]
    assert [response.status_code for response in responses] == [502, 500, 502]
    assert spent(site, token) == 0
    upstream.script(Reply(raw=[b"data: " + event[:35], event[35:] + b"\n\n", event.replace(b"/", b"\\/")]))
    upstream.script(Reply(KEY, headers={"x-echo": KEY}))
    responses += [call(site, token), call(site, token, stream=False)]
    assert [r.text.count("[redacted") for r in responses[3:]] == [2, 1]
    assert not [r for r in responses if KEY[5:20] in f"{r.headers.multi_items()}{r.text}"]


def test_a_large_image_is_relayed_and_a_request_past_the_limit_is_not(site, upstream):
    def showing(size):
        image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{'A' * size}"}}
        return call(site, token, messages=[{"role": "user", "content": [image]}]).status_code

    token = site.token("painter")
    assert [showing(2_000_000), showing(32_000_000)] == [200, 413]


def test_an_unknown_caller_is_told_so_however_long_its_request(site):
    assert call(site, "expired", messages=[{"role": "user", "content": "a" * 5_000_000}]).status_code == 401


def test_callers_models_rates_and_prices_are_checked(site, upstream):
    def code(response):
        return response.status_code, response.json()["error"]["code"]

    narrow, paying = site.token("narrow", "narrow"), site.token("paying", "paying")
    assert code(call(site, "not-a-token")) == (401, "unknown_token")
    assert code(call(site, site.token("narrow", scopes=["read:users!user"]))) == (403, "missing_scope")
    assert code(get(site, narrow, "metrics")) == (403, "missing_scope")
    assert (
        code(call(site, paying, model="unlisted")) == code(call(site, narrow)) == (403, "model_not_allowed")
    )
    assert code(call(site, paying, model="unpriced")) == (403, "no_price")
    assert not upstream.requests
    assert [model["id"] for model in get(site, narrow, "claude/v1/models").json()["data"]] == ["m"]
    assert call(site, narrow, "claude").is_success
    assert code(second := call(site, narrow, "claude")) == (429, "rate_limit_exceeded")
    assert 0 < int(second.headers["retry-after"]) <= 60
    assert call(site, paying).is_success
    assert 2400 < upstream.requests[-1]["max_tokens"] < 2500


def test_a_spent_budget_is_said_plainly_and_not_tried_again(site, upstream, as_user, tmp_path):
    def refusals():
        lines = get(site, OPERATOR, "metrics").text.splitlines()
        return sum(float(line.split()[1]) for line in lines if 'total{code="insufficient_quota"' in line)

    as_user(site.token("poor", "tight"))
    before = refusals()
    with pytest.raises(AgentError, match=r"daily budget of 1,000 tokens is spent.*can raise it\.$"):
        Agent(workspace=tmp_path).run("Hello")
    assert (refusals() - before, upstream.requests) == (1, [])


def test_a_policy_locks_users_to_the_gateways_provider_by_its_name(
    site, upstream, as_user, tmp_path, monkeypatch
):
    as_user(site.token("pupil"))
    (tmp_path / "policy.yaml").write_text("providers: [{name: claude}]")
    monkeypatch.setenv("AGENT_EXT_POLICY", str(tmp_path / "policy.yaml"))
    with Agent(workspace=tmp_path) as agent:
        assert agent.run("Hello").text == "Hello there."
    assert upstream.paths == ["/v1/messages"]
    with Agent("chat/m", workspace=tmp_path) as agent, pytest.raises(AgentError, match="locked `providers`"):
        agent.run("Hello")


def test_a_gateway_that_is_down_is_named_and_no_other_provider_takes_over(as_user, tmp_path):
    as_user("some-token", f"http://127.0.0.1:{free_port()}/")
    with pytest.raises(AgentError, match="No gateway answers"):
        Agent(workspace=tmp_path).run("Hello")


def rush(site, upstream, token, gateways):
    """Twenty calls at once, of which the budget of 1,000 tokens holds three."""
    end = Event()
    upstream.default = Reply(["Held", end], usage=(20, 200))
    with ThreadPoolExecutor(20) as pool:
        calls = [pool.submit(call, site, token, at=gateways[n % 2], max_tokens=200) for n in range(20)]
        try:
            ended = as_completed(calls, timeout=60)
            assert {next(ended).result().status_code for _ in range(17)} == {429}
        finally:
            end.set()
    assert sum(future.result().is_success for future in calls) == len(upstream.requests) == 3
    assert [spent(site, token, at) for at in gateways] == [660, 660]


def test_a_budget_binds_under_twenty_parallel_calls(site, upstream):
    rush(site, upstream, site.token("eager", "tight"), [site.gateway] * 2)


def test_replicas_on_postgresql_share_budgets_and_transcripts_and_a_crash_frees_nothing(
    site, upstream, as_user, tmp_path
):
    port, password = free_port(), PASSWORD.translate({c: f"%{c:x}" for c in b"@/#"})
    shared = {"database": f"postgresql://shop:{password}@127.0.0.1:{port}/postgres", "transcripts": True}
    with (
        postgres(port) as (cursor, _),
        site.replica(tmp_path / "one", **shared) as (one, process),
        site.replica(tmp_path / "two", **shared) as (two, _),
    ):
        rush(site, upstream, token := site.token("everywhere", "tight"), [one, two])
        upstream.script(Reply(["Lost", Event()]))
        url, headers = f"{one}chat/v1/chat/completions", {"x-api-key": token}
        with site.http.stream("POST", url, json=body(), headers=headers):
            process.kill()
            process.wait()
        others = "usename = 'shop' AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
        cursor.execute(f"SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE {others}")
        assert spent(site, token, two) == 1000
        assert call(site, token, at=two).status_code == 429

        as_user(site.token("watched"), two)
        upstream.script("For the record.")
        assert TRANSCRIPTS in " ".join(map(repr, Agent(workspace=tmp_path).stream("Noted?"))).replace(
            "\\'", "'"
        )
        kept = json.loads(get(site, OPERATOR, "transcripts.jsonl", two).text.splitlines()[-1])
        assert (kept["user"], kept["reply"]) == ("watched", "For the record.")
        assert "everywhere,tight,chat/m,4,1," in get(site, OPERATOR, "usage.csv", two).text
