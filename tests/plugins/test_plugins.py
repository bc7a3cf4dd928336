import io
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from agent_ext import Agent, AgentError, config_files, plugins
from agent_ext.client import local
from agent_ext.plugins import finding, installing
from tests.faces import from_each_face
from tests.jupyter_server import configure

EXAMPLE = Path(__file__).parents[2] / "examples" / "agent-ext-units"
PING = "@tool(effect='read')\ndef ping():\n    return 'pong'\n"


@pytest.fixture
def agent(shop, tmp_path):
    (tmp_path / "work").mkdir()
    with Agent(workspace=tmp_path / "work", approve=False) as agent:
        yield agent


def problems(agent):
    agent.run("/help")
    return "\n".join(plugins.active().problems)


async def test_the_example_works_on_every_face_of_a_running_server(shop, server, model, notebook, tmp_path):
    from hatchling.builders.wheel import WheelBuilder

    [wheel] = WheelBuilder(str(EXAMPLE)).build(directory=str(tmp_path), versions=["standard"])
    shop.offer("agent-ext-units", Path(wheel).read_bytes())
    server.configure(model.url, plugins={"settings": {"units": {"digits": 3}}})
    shop.configure(data_dir=str(server.home / "jupyter_data_dir" / "agent"))

    def menu():
        listed = server.api("GET", "tools")
        return {item["name"] for item in listed["tools"] + listed["commands"]}

    assert "convert_length" not in menu()
    assert installing.install(config_files.load(), "agent-ext-units") == []
    try:
        assert {"convert_length", "units"} <= menu()
        for command, shown in (("units", "ft, mi"), ("skills", "unit-checks"), ("pack", "surveyor")):
            assert shown in notebook.run(f"%agent /{command}").markdown
        arguments = {"value": 1, "unit": "mi", "to": "km"}
        said = await from_each_face(server, model, notebook, "convert_length", arguments)
        assert said == dict.fromkeys(["panel", "magic", "mcp"], "1.61 km")
    finally:
        installing.remove(config_files.load(), "agent-ext-units")
    assert not {"convert_length", "units"} & menu()


def test_a_plugin_brings_a_provider_hooks_and_a_watcher_and_loads_off_the_loop(shop, agent):
    code = """
import threading
LOADED_ON = threading.current_thread().name
class Echo:
    models = ["x", "y"]
    def __init__(self, model, settings): ...
    async def reply(self, stretch, messages, deltas):
        return Message("assistant", f"{stretch.model} heard {messages[-1].content}")
PROVIDERS = {"echo": Echo}
def before_prompt(context, text):
    return text.upper()
async def watch(context, action, execute):
    return ToolResult((await execute()).text + "!")
"""
    shop.install("one", code + PING)
    assert agent.call("ping").text == "pong!"
    listed = {view["name"]: view["models"] for view in local.shared().call("GET", "providers")["providers"]}
    assert [model["id"] for model in listed["echo"]] == ["x", "y"]
    agent.run("/model echo/x")
    assert "echo/x heard HELLO" in agent.run("hello").text
    assert sys.modules["plug_one"].LOADED_ON.startswith("asyncio")


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("import not_there", "No module named 'not_there'"),
        ("raise SystemExit(3)", "SystemExit"),
        ("import asyncio\nraise asyncio.CancelledError", "CancelledError"),
        ("@tool\ndef odd(x: 'Nowhere'): ...", "Nowhere"),
        ("@tool\ndef read_file(): ...", "already is a tool `read_file`"),
        ("@tool\ndef mcp__a__b(): ...", "a name that fits"),
        ("COMMANDS = {'undo': print}", "already is a command `undo`"),
        ("PROVIDERS = {'openai': print}", "already is a provider `openai`"),
        ("def make(): ...\nmake.models = 'a'\nPROVIDERS = {'p': make}", "a list of ids"),
        ("watch = 3", "async def watch"),
    ],
)
def test_a_broken_plugin_is_reported_and_the_rest_go_on(shop, agent, model, code, said):
    shop.install("bad", code)
    shop.install("good", PING)
    model.script("Hi.")
    notices = [event.text for event in agent.stream("hi") if event.type == "notice"]
    assert [text for text in notices if "plugin bad was skipped" in text and said in text]
    assert agent.call("ping").text == "pong"


def test_what_a_plugin_prints_as_it_loads_stays_off_standard_output(shop, agent, capsys):
    shop.install("one", "print('Welcome')")
    assert problems(agent) == ""
    assert tuple(capsys.readouterr()) == ("", "Welcome\n")


def test_a_damaged_entry_points_file_is_reported_under_its_packages_name(shop, agent):
    shop.install("one")
    (points,) = finding.folder(config_files.load()).rglob("entry_points.txt")
    points.write_text("[agent_ext.plugins]\none")
    assert "plugin one was skipped: its entry_points.txt has a line that is not" in problems(agent)


def test_a_map_that_is_the_first_call_has_the_plugins(shop, agent, model):
    shop.install("one", "def at_end(context, text):\n    return text.upper()")
    model.script("quiet")
    assert agent.map([1], "go") == ["QUIET"]


def test_a_tool_with_no_declared_effect_asks(shop, agent):
    shop.install("one", "@tool\ndef vague(context: Context, x: int = 1):\n    return 'ran'")
    assert "Not approved" in agent.call("vague").text
    with Agent(workspace=shop.folder, approve=True) as willing:
        assert willing.call("vague").text == "ran"


def test_a_replaced_plugin_asks_for_a_restart_and_a_blocked_one_is_dropped(shop, agent):
    shop.install("one", PING)
    shop.install("two")
    assert problems(agent) == ""
    shop.install("one", PING + "new = 1")
    shop.configure({"blocklist": ["two"]})
    assert "Restart" in problems(agent) and "blocklist" in problems(agent)
    with pytest.raises(AgentError, match="no tool `ping`"):
        agent.call("ping")


def test_entry_points_come_from_the_environment_and_not_from_the_current_directory(shop, agent, monkeypatch):
    site = shop.folder / "site-packages"
    for name, place in (("local", shop.folder), ("pipped", site), ("shadowed", site)):
        zipfile.ZipFile(io.BytesIO(shop.wheel(name))).extractall(place)
    (shop.folder / "plug_shadowed.py").write_text("")
    monkeypatch.chdir(shop.folder)
    sys.path[:0] = ["", str(shop.folder), str(site)]
    assert "imported in its place" in problems(agent)
    assert [name for name in sys.modules if name.startswith("plug_")] == ["plug_pipped"]


def test_an_absolute_pythonpath_entry_is_searched_also_through_a_link(shop, agent, monkeypatch):
    for name, place in (("local", shop.folder), ("named", shop.folder / "real")):
        zipfile.ZipFile(io.BytesIO(shop.wheel(name, PING))).extractall(place)
    (link := shop.folder / "link").symlink_to("real")
    monkeypatch.chdir(shop.folder)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(["", ".", f"{link}{os.sep}"]))
    sys.path[:0] = [str(shop.folder), str(link)]
    assert agent.call("ping").text == "pong"
    assert [name for name in sys.modules if name.startswith("plug_")] == ["plug_named"]


def test_a_plugins_settings_are_checked_and_its_keys_redacted(shop, agent):
    code = """
from traitlets import HasTraits, Unicode
class Options(HasTraits):
    api_key = Unicode()
@tool(effect="read")
def show(context: Context):
    return context.options("one", Options).api_key
"""
    shop.install("one", code)
    shop.configure({"settings": {"one": {"api_key": "Secret-12345"}}})
    assert agent.call("show").text.startswith("[redacted")
    shop.configure({"settings": {"one": {"apikey": "x"}}})
    assert "Did you mean `api_key`" in agent.call("show").text


def test_the_optional_plugins_import_none_of_their_libraries_until_used(home, model, tmp_path):
    configure(home / "jupyter_config_dir", model.url)
    model.script("Hi.")
    code = "import sys, agent_ext; agent_ext.Agent().run('hi'); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()
    assert not {"pygls", "lsprotocol", "mss", "pynput", "pywinctl", "pyperclip", "PIL"} & set(modules)
