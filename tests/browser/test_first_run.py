"""From no model to a first answer."""

import json
from threading import Event

import pytest
from playwright.sync_api import expect

from tests.model_server import Reply

KEY = "a-key-typed-into-the-card"


@pytest.fixture
def first_run(chat, server):
    def begin(**settings):
        server.configure(None, **settings)
        chat.button("New conversation").click()
        expect(chat.root.get_by_role("heading", name="Connect a model")).to_be_visible()
        return chat

    return begin


def test_a_key_is_tested_stored_for_the_user_alone_and_never_sent_back(first_run, server, model):
    chat = first_run()
    card = chat.root.get_by_role("form", name="Use a provider")
    card.get_by_label("API key").fill("meant-for-another-provider")
    card.get_by_label("Provider").select_option(label="Another OpenAI-compatible server")
    expect(card.get_by_label("API key")).to_be_empty()
    card.get_by_label("Base URL").fill(model.url)
    model.script(Reply(status=401, error="Incorrect key"), "OK", "A first answer")
    saved = server.config_dir / "agent.saved.yaml"

    card.get_by_label("API key").fill("a-mistyped-key")
    chat.button("Connect").click()
    expect(card.get_by_role("alert")).to_contain_text("Incorrect key")
    assert "mistyped" not in saved.read_text()

    card.get_by_label("API key").fill(KEY)
    with chat.page.expect_response(lambda response: response.request.method == "POST") as reply:
        chat.page.keyboard.press("Enter")
    expect(chat.input).to_be_focused()
    expect(chat.ask("Hello")).to_contain_text("A first answer")
    assert model.headers[-1]["authorization"] == f"Bearer {KEY}"
    assert KEY in saved.read_text()
    assert saved.stat().st_mode & 0o077 == 0
    assert KEY not in reply.value.text() + chat.page.content() + server.request("GET", "providers").text


def test_a_pasted_key_picks_its_service_unless_the_user_has_picked_one(first_run):
    card = first_run().root.get_by_role("form", name="Use a provider")
    provider, key = card.get_by_label("Provider"), card.get_by_label("API key")
    key.fill("sk-proj-0123")
    expect(provider).to_have_value("openai")
    expect(key).to_have_value("sk-proj-0123")
    provider.select_option("gemini")
    key.fill("sk-ant-0123")
    expect(provider).to_have_value("gemini")


def test_a_model_is_pulled_into_ollama_with_a_progress_bar(first_run, model):
    go_on = Event()
    steps = [{"status": "pulling a1", "total": 100, "completed": 25}, {"status": "success"}]
    started, ended = (json.dumps(step).encode() + b"\n" for step in steps)
    model.routes |= {"/v1/models": {"data": []}, "/api/pull": Reply(raw=[started, go_on, ended])}
    model.script("OK", "A local answer")
    chat = first_run(providers=[{"name": "ollama", "base_url": model.url}])
    suggested = chat.root.get_by_label("Model to download").input_value()
    chat.button("Download").click()
    expect(chat.root.get_by_role("progressbar", name="Download")).to_have_js_property("value", 0.25)
    go_on.set()
    expect(chat.picker("Model")).to_have_text(suggested)
    expect(chat.ask("Hello")).to_contain_text("A local answer")
    assert model.requests[-1]["model"] == suggested


def test_a_local_server_that_has_come_up_is_used_at_once_and_offers_its_models(first_run, model):
    del model.routes["/v1/models"]
    chat = first_run(providers=[{"name": "vllm", "base_url": model.url}])
    model.routes["/v1/models"] = {"data": [{"id": "small"}, {"id": "large"}]}
    chat.button("look again").click()
    expect(chat.picker("Model")).to_have_text("small")

    model.script("OK")
    chat.picker("Model").click()
    chat.root.get_by_role("menuitem", name="Add a provider").click()
    chat.root.get_by_role("form", name="vLLM is running").get_by_label("Model").select_option("large")
    chat.button("Use this model").click()
    expect(chat.picker("Model")).to_have_text("large")
