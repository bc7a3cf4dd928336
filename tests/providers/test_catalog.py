import json
from dataclasses import replace

import pytest

from agent_ext import config_files
from agent_ext.api import ProviderSetup
from agent_ext.config import ProviderSettings
from agent_ext.errors import BadRequest, ConfigError, Conflict, ProviderError
from agent_ext.messages import Image
from agent_ext.providers.endpoints import Target, resolve
from agent_ext.providers.presets import PRESETS
from tests.model_server import ModelServer, Reply
from tests.providers.conversation import Conversation

KEY = "the-users-own-key-1"


@pytest.fixture(autouse=True)
def aim(monkeypatch, stopped_url):
    """No preset leads anywhere until a test aims it at its own server."""

    def aim(name, url):
        monkeypatch.setitem(PRESETS, name, replace(PRESETS[name], base_url=url, prices=""))

    for name, preset in PRESETS.items():
        aim(name, stopped_url if preset.local else preset.base_url)
    return aim


def listing(*models):
    return {"data": [{"id": model} if isinstance(model, str) else model for model in models]}


async def test_a_configured_model_arrives_whole_with_no_listing(talk, server):
    server.script("ok")
    chat = talk(
        model="hf.co/org/name:Q4", models=[{"id": "hf.co/org/name:Q4", "context_window": 9, "vision": False}]
    )
    await chat.say()
    model = await chat.catalog.model(None, None)
    assert (model.name, model.context_window, model.vision) == ("lab/hf.co/org/name:Q4", 9, False)
    assert (server.requests[0]["model"], server.paths) == ("hf.co/org/name:Q4", ["/v1/chat/completions"])
    assert model is await chat.catalog.model(None, None)


@pytest.mark.parametrize(
    ("name", "suffix", "path"),
    [
        ("openai", "/v1", "/v1/responses"),
        ("anthropic", "", "/v1/messages"),
        ("azure", "/", "/openai/v1/responses"),
    ],
)
async def test_a_usual_key_is_found_and_the_user_is_told(catalog, server, monkeypatch, name, suffix, path):
    [variable] = PRESETS[name].key_variables
    monkeypatch.setenv(variable, f"{KEY}\n")
    monkeypatch.setenv(PRESETS[name].url_variable, server.url.removesuffix("/v1") + suffix)
    server.script(Reply(status=401))
    found = catalog()
    model = await found.model(None, None)
    assert model.name in model.notice and variable in model.notice
    with pytest.raises(ProviderError, match=variable):
        await Conversation(found, model.name).say()
    headers = server.headers[0]
    assert server.paths == [path]
    assert headers["api-key"] == KEY if name == "azure" else headers["authorization"] == f"Bearer {KEY}"


@pytest.mark.parametrize(
    ("name", "environ", "url"),
    [
        ("ollama", {"OLLAMA_HOST": "0.0.0.0"}, "http://127.0.0.1:11434/v1"),
        ("ollama", {"OLLAMA_HOST": ":9"}, "http://127.0.0.1:9/v1"),
        ("ollama", {"OLLAMA_HOST": "https://gpu.test/"}, "https://gpu.test/v1"),
        ("anthropic", {"ANTHROPIC_BASE_URL": "https://a.test/anthropic"}, "https://a.test/anthropic/v1"),
        ("bedrock", {"AWS_REGION": "eu-west-1"}, "https://bedrock-runtime.eu-west-1.amazonaws.com/openai/v1"),
    ],
)
def test_addresses_follow_the_usual_variables(name, environ, url):
    assert resolve(ProviderSettings(name=name), environ).base_url == url


def test_a_stand_in_for_openai_gets_chat_completions_unless_the_model_needs_responses():
    endpoint = resolve(ProviderSettings(name="openai"), {"OPENAI_BASE_URL": "https://a.test/v1"})
    assert [Target(endpoint, id).api for id in ("llama", "gpt-6-sol")] == ["openai-chat", "openai-responses"]


async def test_with_nothing_the_ways_forward_are_listed_and_the_search_is_repeated(catalog, server, aim):
    aim("vllm", server.url)
    server.routes["/v1/models"] = {"some": "other web application"}
    found = catalog(find_local_servers=True)
    with pytest.raises(ConfigError, match=r"(?s)^No model.*OPENAI_API_KEY.*ollama pull.*agent\.yaml"):
        await found.model(None, None)
    assert (await found.view()).model is None
    server.routes["/v1/models"] = listing({"id": "org/big", "max_model_len": 4096})
    assert (await found.view()).model == "vllm/org/big"
    model = await found.model(None, None)
    assert (model.name, model.context_window) == ("vllm/org/big", 4096) and server.url in model.notice


async def test_local_servers_are_left_alone_when_the_search_is_off(catalog, server, aim):
    aim("ollama", server.url)
    assert (await catalog().view()).model is None
    assert server.paths == []


async def test_of_ollamas_models_a_local_one_that_takes_tools_is_chosen(catalog, server, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", f"127.0.0.1:{server.server_port}")
    found = catalog(find_local_servers=True)
    server.routes["/v1/models"] = {"data": None}
    with pytest.raises(ConfigError, match="has no model"):
        await found.model(None, None)
    server.routes["/v1/models"] = listing("nomic-embed", "big:cloud", "plain", "handy")
    server.routes["/api/show"] = lambda body: {"capabilities": [] if body["model"] == "plain" else ["tools"]}
    assert (await found.model(None, None)).name == "ollama/handy"
    view = {provider.name: provider for provider in (await found.view()).providers}
    assert list(view) == list(PRESETS) and [name for name in view if view[name].ready] == ["ollama"]
    assert len(view["ollama"].models) == 3 and view["azure"].needs_base_url


async def test_a_configured_provider_that_is_down_is_not_swapped_for_a_hosted_one(catalog, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with pytest.raises(ConfigError, match="Start it"):
        await catalog(providers=[{"name": "ollama"}]).model(None, None)


@pytest.mark.parametrize(
    ("name", "entry", "advice"),
    [
        ("opnai/x", {}, "Did you mean `openai`"),
        ("groq", {}, "GROQ_API_KEY"),
        ("azure/x", {}, "AZURE_OPENAI_ENDPOINT"),
        ("lab/x", {}, "needs an address"),
        ("lab/x", {"base_url": "localhost:80"}, "must be a URL"),
        ("lab/x", {"base_url": "http://[/"}, "must be a URL"),
        ("lab/x", {"base_url": "http://a.test", "api_key": "sk…1"}, "Copy it again"),
        ("lab/x", {"base_url": "http://a.test", "headers": {"a": "b\nc: d"}}, "one line"),
    ],
)
async def test_a_wrong_setting_is_named(catalog, name, entry, advice):
    with pytest.raises(ConfigError, match=advice):
        await catalog(providers=[{"name": "lab", **entry}]).model(name, None)


@pytest.mark.parametrize(("context", "verdict"), [(4096, None), (32768, True)])
async def test_the_doctor_warns_of_a_small_context(catalog, server, context, verdict):
    server.script("OK")
    server.routes["/api/ps"] = {"models": [{"name": "m:latest", "context_length": context}]}
    *others, (ok, text) = await catalog(providers=[{"name": "ollama", "base_url": server.url}]).check(
        "ollama/m"
    )
    assert all(passed for passed, _ in others) and ok is verdict
    assert ("OLLAMA_CONTEXT_LENGTH" in text) == (verdict is None)


async def test_the_doctor_reports_a_missing_key_and_a_refused_one(talk, server):
    server.script(Reply(status=401))
    found = talk(api_key=KEY).catalog
    assert [ok for ok, _ in await found.check("groq")] == [False]
    assert [ok for ok, _ in await found.check("lab/m")] == [True, True, False]


async def test_a_key_is_saved_only_once_it_has_worked(catalog, server, aim):
    aim("deepseek", server.url)
    server.script(Reply(status=401, error="No: wrong-key-123"), "OK", "Hello.")
    with pytest.raises(ProviderError) as caught:
        await catalog().set_up(ProviderSetup("deepseek", "wrong-key-123"))
    assert "wrong-key" not in str(caught.value) and config_files.load().providers == []
    await catalog().set_up(ProviderSetup("deepseek", " a: #'key\n"))
    assert (await Conversation(catalog(), "").say()).content == "Hello."
    assert server.headers[2]["authorization"] == "Bearer a: #'key"


async def test_any_server_can_be_set_up_by_its_address(catalog, server):
    server.script("OK")
    await catalog().set_up(ProviderSetup("lab", base_url=server.url))
    assert config_files.load().model == "lab/test-model"


@pytest.mark.parametrize("known_from", ["environment", "panel"])
async def test_a_known_key_never_goes_to_a_new_address(catalog, server, aim, monkeypatch, known_from):
    aim("groq", server.url)
    server.default = "OK"
    if known_from == "panel":
        await catalog().set_up(ProviderSetup("groq", KEY))
    else:
        monkeypatch.setenv("GROQ_API_KEY", KEY)
    with ModelServer() as other:
        other.default = "OK"
        await catalog().set_up(ProviderSetup("groq", base_url=other.url))
        await Conversation(catalog(), "").say()
        assert len(other.headers) == 2 and KEY not in str(other.headers)


@pytest.mark.parametrize("secret", [{"api_key": KEY}, {"headers": {"x-token": KEY}}])
async def test_a_secret_in_the_users_file_never_follows_a_new_address(catalog, server, secret):
    config_files.user_file().write_text(json.dumps({"providers": [{"name": "groq", **secret}]}))
    for key in ("", "another-key"):
        with pytest.raises(Conflict, match=r"agent\.yaml"):
            await catalog().set_up(ProviderSetup("groq", key, server.url))
    assert server.paths == []


async def test_set_up_takes_no_variables(catalog, server):
    with pytest.raises(BadRequest, match="value itself"):
        await catalog().set_up(ProviderSetup("lab", "${GROQ_API_KEY}", server.url))


async def test_a_pull_reports_progress_and_failure(catalog, server):
    found, steps = catalog(providers=[{"name": "ollama", "base_url": server.url}]), []
    start = [b'{"status":"pulling","total":4,', b'"completed":1}\n']
    server.routes["/api/pull"] = Reply(raw=[*start, b'{"status":"success"}\n'])
    await found.pull("m", lambda *step: steps.append(step))
    assert steps == [("pulling", 0.25), ("success", None)]
    for ending, message in [(b'{"error":"disk full"}\n', "disk full"), (b"", "broke off")]:
        server.routes["/api/pull"] = Reply(raw=[*start, ending])
        with pytest.raises(ProviderError, match=message):
            await found.pull("m", lambda *_: None)


async def test_a_model_that_ollama_calls_blind_is_sent_no_images(talk, server):
    server.routes["/api/show"] = {"capabilities": ["completion"]}
    server.script("ok")
    chat = talk(name="ollama")
    await chat.say(images=(Image("image/png", "UExPVA=="),))
    assert not (await chat.catalog.model("ollama/m", None)).vision and b"UExPVA" not in server.bodies[0]
    assert chat.catalog.body(chat.stretch, chat.messages[:1]) == server.bodies[0]
