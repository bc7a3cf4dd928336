"""An administrator's policy binds every face, whatever the user has set."""

from pathlib import Path

import pytest
import yaml

from agent_ext import Agent, api, config_files, policy_file
from agent_ext.engine import routes
from agent_ext.engine.core import Engine
from agent_ext.engine.mcp_tools import open_servers
from agent_ext.engine.routes import assist, mcp_servers
from agent_ext.errors import ConfigError, Locked
from agent_ext.harness.policy import ALLOW
from agent_ext.mcp_client.entries import McpEntry, NewMcpServers
from agent_ext.plugins.finding import require_unblocked
from agent_ext.protocols.outsiders import Outsider, Outsiders, Terms
from agent_ext.tooling import Action, tool
from tests.jupyter_server import KEY, configure
from tests.model_server import ModelServer, Reply

TUTOR = yaml.safe_load((Path(__file__).parents[1] / "jupyter-config/tutor.policy.yaml").read_text())


@pytest.fixture
def lock(tmp_path_factory, monkeypatch):
    """Writes the system's policy file."""
    system = tmp_path_factory.mktemp("system")
    monkeypatch.setattr(policy_file, "FOLDERS", [str(system)])

    def write(**values):
        (system / "agent.policy.yaml").write_text(yaml.safe_dump(values))
        return system / "agent.policy.yaml"

    return write


@pytest.fixture
def mine(home, model):
    return lambda **settings: configure(home / "jupyter_config_dir", model.url, **settings)


@pytest.fixture
async def engine(model):
    engine = Engine()
    yield engine
    await engine.close()


@pytest.fixture
async def session(engine, tmp_path):
    return (await engine.create_session(api.NewSession(str(tmp_path)))).id


@pytest.fixture
def say(engine, session):
    return lambda message, **terms: routes.chat(engine, session, api.Prompt(message, **terms))


def test_nothing_of_the_users_displaces_the_policy(lock, tmp_path, monkeypatch):
    file = lock(privacy=True, limits={"rounds": 3}, data_dir="${SCRATCH:-data}", hooks=[])
    own = "privacy: false\nlimits: {rounds: 9, run_tokens: 7}\nhooks: ['${UNSET}']"
    (tmp_path / "own.yaml").write_text(own)
    (tmp_path / ".env").write_text("SCRATCH=/elsewhere")
    (tmp_path / "lax.yaml").write_text("{}")
    monkeypatch.setenv("AGENT_EXT_CONFIG", str(tmp_path / "own.yaml"))
    monkeypatch.setenv("AGENT_EXT_POLICY", str(tmp_path / "lax.yaml"))
    config_files.save({"data_dir": "/saved"})
    overrides = {"privacy": False, "limits": {"rounds": 99}}
    settings = config_files.load(overrides)
    assert (settings.privacy, settings.limits.rounds, settings.limits.run_tokens) == (True, 3, 7)
    assert (settings.data_dir, settings.hooks) == (str(file.with_name("data")), [])
    assert settings.locks.ignored == ("data_dir", "hooks", "limits.rounds")
    assert overrides["limits"] == {"rounds": 99}
    monkeypatch.setenv("SCRATCH", str(tmp_path))
    assert config_files.load().data_dir == str(tmp_path)


def test_users_may_be_stricter_than_the_policy(lock, mine):
    lock(scope="coding", privacy=False, rules=[{"decision": "deny"}], plugins={"blocklist": ["a*"]})
    mine(scope="ask", privacy=True, rules=[{"decision": "ask"}], plugins={"blocklist": ["b"]})
    settings = config_files.load()
    assert (settings.scope, settings.privacy, settings.plugins.blocklist) == ("ask", True, ["b", "a*"])
    assert [rule.decision for rule in settings.rules] == ["ask", "deny"]
    with pytest.raises(Locked, match=r"locked `plugins\.blocklist`"):
        require_unblocked(settings, "anything")
    assert config_files.load(locked=False).plugins.blocklist == ["b"]


def test_a_mistake_in_the_policy_stops_the_agent_rather_than_freeing_it(lock, monkeypatch, tmp_path):
    file = lock(scopes=["ask"])
    with pytest.raises(ConfigError, match=r"agent.policy.yaml, line 1.*Did you mean `scope`"):
        config_files.load()
    file.unlink()
    monkeypatch.setenv("AGENT_EXT_POLICY", str(tmp_path / "gone.yaml"))
    with pytest.raises(ConfigError, match="is not a file"):
        config_files.load()


async def test_locked_providers_are_the_only_ones_reached(lock, mine, model, engine, say, monkeypatch):
    with ModelServer() as site:
        await say("/model mock/m")
        mine(fallback_model="mock/f", small_model="mock/s", memory={"embeddings": "mock/e"})
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        file = lock(providers=[{"name": "site", "base_url": site.url, "default_model": "a"}])
        site.script("From the site.")
        assert (await say("hello")).text == "From the site."
        assert [view.name for view in (await routes.providers(engine)).providers] == ["site"]
        settings = engine.setup.settings
        assert (settings.fallback_model, settings.small_model, engine.setup.embedder) == ("", "", None)
        for attempt in (
            say("hello", model="openai/x"),
            say("/model mock/m"),
            say("/model scripted/x.yaml"),
            routes.set_up_provider(engine, api.ProviderSetup("site", base_url=model.url)),
            assist.complete_cell(engine, assist.Completion(prefix="x", model="mock/m")),
        ):
            with pytest.raises(Locked, match="locked `providers`") as refusal:
                await attempt
            assert str(file) in str(refusal.value)
    assert model.paths == []


def test_a_variable_gives_a_locked_preset_its_key_but_not_its_address(lock, model, monkeypatch):
    from agent_ext.providers.endpoints import Endpoints

    lock(providers=[{"name": "openai"}])
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    (endpoint,) = Endpoints(config_files.load()).values()
    assert (endpoint.base_url, endpoint.key) == (endpoint.preset.base_url, KEY)


async def test_only_allowed_models_are_listed_found_or_given_to_a_child(lock, model, engine, say):
    lock(allowed_models=["mock/cheap-*"])
    model.routes["/v1/models"] = {"data": [{"id": "dear"}, {"id": "cheap-1"}]}
    (view,) = (await routes.providers(engine)).providers
    assert [listed.id for listed in view.models] == ["cheap-1"]
    model.script(Reply(calls=[("delegate", {"task": "think", "model": "mock/dear"})]), "I can't.")
    await say("go", tools=("delegate",), approve=True)
    assert "locked `allowed_models`" in model.requests[-1]["messages"][-1]["content"]
    assert {request["model"] for request in model.requests} == {"cheap-1"}


def test_python_brings_no_model_tool_or_policy_past_a_lock(lock, model, tmp_path):
    def own() -> str:
        """The user's."""
        return "ran"

    lock(model="mock/m", **TUTOR)
    for key, options in (("model", {"model": object()}), ("tools.enabled", {"tools": [own]})):
        with Agent(workspace=tmp_path, **options) as agent, pytest.raises(Locked, match=f"`{key}`"):
            agent.run("go")
    lock(scope="research")
    writing = tool(effect="read", describe=lambda context: Action(frozenset(["write"])))(own)
    model.script(Reply(calls=[("own", {})]), "No.")
    with Agent(workspace=tmp_path, tools=[writing], policy=lambda *_: ALLOW, approve=True) as agent:
        agent.run("go")
    assert "locked `scope`" in model.requests[-1]["messages"][-1]["content"]


async def test_the_tutor_explains_and_neither_writes_nor_runs(
    lock, mine, model, engine, session, say, tmp_path
):
    await routes.change_session(
        engine, session, api.SessionChange(scope="coding", tools=("grep", "run_code"))
    )
    mine(scope="computer_use", mcp_servers=[{"name": "own", "command": "touch", "args": [f"{tmp_path}/m"]}])
    lock(**TUTOR)
    model.script(Reply(calls=[("write_file", {"path": "a.txt", "content": "x"})]), "Try a loop.")
    assert (await say("solve it", approve=True)).text == "Try a loop."
    assert [offered["function"]["name"] for offered in model.requests[0]["tools"]] == ["grep"]
    assert "You are a tutor" in model.requests[0]["messages"][0]["content"]
    for attempt in (
        *map(say, ["/export", "/verify a.ipynb", "/go", "/undo", "/scope coding"]),
        say("x", scope="computer_use"),
        say("x", code_only=True),
        say("x", tools=("run_code",)),
        routes.change_session(engine, session, api.SessionChange(scope="coding")),
        assist.rewrite_cell(engine, assist.Rewrite(source="x", instruction="solve")),
        assist.complete_cell(engine, assist.Completion(prefix="x", model="mock/m")),
        mcp_servers.add_mcp_servers(engine, NewMcpServers({"new": McpEntry(command="true")})),
    ):
        with pytest.raises(Locked, match="administrator has locked"):
            await attempt
    outsiders = Outsiders(engine)
    assert set(outsiders.tools(Outsider("editor", Terms()))) == {*TUTOR["tools"]["enabled"], "ask_agent"}
    with pytest.raises(Locked):
        outsiders.tools(Outsider("editor", Terms(scope="coding")))
    assert (await mcp_servers.list_mcp_servers(engine)).servers == []
    assert list(tmp_path.iterdir()) == []
    catalogue = await routes.catalogue(engine)
    assert [scope.name for scope in catalogue.scopes if not scope.locked] == ["ask", "research"]
    assert "locked `tools.enabled`" in catalogue.locks["tools.enabled"]


async def test_an_editors_session_opens_without_its_mcp_servers_and_says_why(lock, model, engine, session):
    lock(mcp_servers=[])
    conversation = await engine.conversation(session)
    assert not (await open_servers(engine.setup, conversation, {"own": McpEntry(command="true")})).named
    model.script("Hello.")
    run = await engine.start(session, api.Prompt("hi"))
    assert (await run.result()).text == "Hello."
    assert any("locked `mcp_servers`" in event.text for event in run.events if event.type == "notice")


async def test_locked_privacy_stays_on(lock, model, engine, session, say, tmp_path):
    lock(privacy=True)
    for attempt in (
        say("/privacy off"),
        routes.change_session(engine, session, api.SessionChange(private=False)),
    ):
        with pytest.raises(Locked, match="`privacy`"):
            await attempt
    (tmp_path / "a.csv").write_text("name\nZq7Marker\n")
    model.script(Reply(calls=[("read_file", {"path": "a.csv"})]), "Read.")
    await say("read it")
    assert b"Zq7Marker" not in model.bodies[-1]
