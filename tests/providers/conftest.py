import socket

import pytest

from agent_ext import config_files
from agent_ext.providers import remote
from agent_ext.providers.catalog import Catalog
from tests.model_server import ModelServer
from tests.providers.conversation import Conversation


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    monkeypatch.setattr(remote, "FIRST_WAIT", 0)
    for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL", "AZURE_OPENAI_ENDPOINT", "OLLAMA_HOST"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
async def catalog():
    """Makes catalogs from the settings on disk, with these laid over them."""
    made = []

    def make(**settings):
        made.append(Catalog(config_files.load(settings)))
        return made[-1]

    yield make
    for each in made:
        await each.close()


@pytest.fixture
def talk(catalog, server):
    """Starts a conversation with a model at the test's server."""

    def start(api="openai-chat", model="m", name="lab", settings=None, **entry):
        provider = {"name": name, "api": api, "base_url": server.url, **entry}
        return Conversation(catalog(providers=[provider], **settings or {}), f"{name}/{model}")

    return start


@pytest.fixture
def stopped_url():
    """An address that is ours, where nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}/v1"
