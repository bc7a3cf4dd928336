"""`jupyter agent acp`, hosted by the client of ACP's own SDK."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import acp
import pytest
from acp import schema

from tests.jupyter_server import configure
from tests.mcp_clients import eventually
from tests.model_server import Reply

PROGRAM = str(Path(sys.executable).with_name("jupyter-agent"))
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


class Editor:
    """Picks each of `picks` in turn. With none left, it never answers."""

    def __init__(self, *picks):
        self.picks, self.asked, self.updates = list(picks), [], []

    async def session_update(self, session_id, update, **_):
        self.updates.append(update)

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append((tool_call, options))
        if not self.picks:
            await asyncio.Future()
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(option_id=self.picks.pop(0)))

    def of(self, kind):
        return [update for update in self.updates if update.session_update == kind]

    def text(self, kind="agent_message_chunk"):
        return "".join(getattr(update.content, "text", "") for update in self.of(kind))

    @asynccontextmanager
    async def host(self, *arguments):
        spawned = acp.spawn_agent_process(
            self, PROGRAM, "acp", *arguments, env=os.environ, transport_kwargs={"stderr": None}
        )
        async with spawned as (self.agent, _):
            await self.agent.initialize(protocol_version=1)
            yield self.agent

    async def begin(self, workspace, *servers):
        session = await self.agent.new_session(cwd=str(workspace), mcp_servers=list(servers))
        self.session_id = session.session_id
        return session

    async def say(self, *blocks):
        prompt = [schema.TextContentBlock(text=b) if isinstance(b, str) else b for b in blocks]
        return (await self.agent.prompt(session_id=self.session_id, prompt=prompt)).stop_reason


def touch(name):
    return Reply(calls=[("execute_command", {"command": f"touch {name}"})])


async def test_a_turn_is_streamed_asks_permission_and_can_be_loaded_later(model, tmp_path):
    write = Reply(calls=[("write_file", {"path": "a.txt", "content": "apples\n"})], reasoning="Hm.")
    model.script(write, touch("no"), touch("yes"), touch("again"), Reply(["All ", "done."]), "Welcome back.")
    editor = Editor("deny", "session")
    async with editor.host():
        await editor.begin(tmp_path)
        assert await editor.say("Do it") == "end_turn"
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.txt", "again", "yes"]
    assert (editor.text(), editor.text("agent_thought_chunk")) == ("All done.", "Hm.")
    first = editor.of("tool_call")[0]
    assert (first.kind, first.locations[0].path) == ("edit", str(tmp_path / "a.txt"))
    ends = [update for update in editor.of("tool_call_update") if update.status in ("completed", "failed")]
    assert [end.status for end in ends] == ["completed", "failed", "completed", "completed"]
    assert "+apples" in ends[0].content[1].content.text
    call, options = editor.asked[0]
    assert "touch no" in call.content[1].content.text and options[-1].kind == "reject_once"

    later = Editor()
    async with later.host() as agent:
        later.session_id = editor.session_id
        with pytest.raises(acp.RequestError, match="works in"):
            await agent.load_session(cwd=str(tmp_path.parent), session_id=editor.session_id, mcp_servers=[])
        await agent.load_session(cwd=str(tmp_path), session_id=editor.session_id, mcp_servers=[])
        await eventually(lambda: later.of("available_commands_update"))
        assert (later.text("user_message_chunk"), later.text()) == ("Do it", "All done.")
        assert len(later.of("tool_call")) == 4
        assert await later.say("Again") == "end_turn"
    assert "All done." in str(model.requests[-1])


async def test_cancelling_ends_a_reply_or_a_wait_for_permission(model, tmp_path):
    never = threading.Event()
    model.script(Reply(["Thinking", never]), touch("made"), "Fine.")
    editor = Editor()
    async with editor.host() as agent:
        await editor.begin(tmp_path)
        for reached in (editor.text, lambda: editor.asked):
            turn = asyncio.create_task(editor.say("Go"))
            await eventually(reached)
            await agent.cancel(session_id=editor.session_id)
            assert await turn == "cancelled"
        assert await editor.say("Go on") == "end_turn"
    never.set()
    assert not (tmp_path / "made").exists()


async def test_limits_failures_and_bad_input_are_told_apart(model, home, tmp_path):
    configure(home / "jupyter_config_dir", model.url, limits={"rounds": 1})
    model.script(Reply("Cut", length=True), touch("made"), Reply(status=401, error="Wrong key"))
    editor = Editor()
    async with editor.host("--yes") as agent:
        with pytest.raises(acp.RequestError, match="absolute"):
            await editor.begin("relative")
        with pytest.raises(acp.RequestError, match="no session"):
            await agent.load_session(cwd=str(tmp_path), session_id="unknown", mcp_servers=[])
        await editor.begin(tmp_path)
        assert [await editor.say("One"), await editor.say("Two")] == ["max_tokens", "max_turn_requests"]
        with pytest.raises(acp.RequestError, match="key"):
            await editor.say("Three")
        with pytest.raises(acp.RequestError, match="PNG, JPEG"):
            await editor.say("See", schema.ImageContentBlock(data=PIXEL, mime_type="image/tiff"))
    assert (tmp_path / "made").exists()


async def test_files_images_modes_and_commands(model, home, tmp_path):
    (tmp_path / "my notes.txt").write_text("linked words")
    (home / "private.txt").write_text("outside words")
    (tmp_path / ".agent/prompts").mkdir(parents=True)
    (tmp_path / ".agent/prompts/tidy.md").write_text("Tidy up.")
    model.script("Seen.")
    editor = Editor()
    async with editor.host() as agent:
        session = await editor.begin(tmp_path)
        [offered] = await eventually(lambda: editor.of("available_commands_update"))
        assert {"undo", "tidy"} <= {command.name for command in offered.available_commands}
        assert session.modes.current_mode_id == "coding"
        await agent.set_session_mode(session_id=session.session_id, mode_id="ask")
        files = tmp_path / "my notes.txt", home / "private.txt"
        links = [schema.ResourceContentBlock(name=file.name, uri=file.as_uri()) for file in files]
        buffer = schema.TextResourceContents(uri=(tmp_path / "draft.py").as_uri(), text="unsaved words")
        picture = schema.ImageContentBlock(data=PIXEL, mime_type="image/png")
        await editor.say("Read", *links, schema.EmbeddedResourceContentBlock(resource=buffer), picture)
        await editor.say("/scope plan")
    sent = str(model.requests[0])
    assert "linked words" in sent and "unsaved words" in sent and PIXEL in sent
    assert "outside words" not in sent and "tools" not in model.requests[0]
    assert editor.of("current_mode_update")[0].current_mode_id == "plan"


def test_what_a_hook_prints_stays_off_standard_output(model, home, tmp_path):
    (home / "hook.py").write_text(
        "import os\nos.system('echo stray')\nprint('stray')\nat_end = lambda *_: None\n"
    )
    configure(home / "jupyter_config_dir", model.url, hooks=[str(home / "hook.py")])
    model.script("Hello.")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([PROGRAM, "acp"], text=True, **pipes) as process:

        def call(method, **params):
            message = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
            print(json.dumps(message), file=process.stdin, flush=True)
            return next(reply["result"] for reply in map(json.loads, process.stdout) if "id" in reply)

        session = call("session/new", cwd=str(tmp_path), mcpServers=[])
        call("session/prompt", sessionId=session["sessionId"], prompt=[{"type": "text", "text": "Hi"}])
        rest, errors = process.communicate(timeout=60)
    assert (process.returncode, rest, errors.count("stray")) == (0, "", 2)


async def test_the_editors_mcp_servers_serve_that_session_alone(model, tmp_path):
    """The server here is our own, which must not offer its agent back to us."""
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "elsewhere/found.txt").touch()
    env = [
        schema.EnvVariable(name=name, value=value) for name, value in os.environ.items() if "JUPYTER" in name
    ]
    arguments = ["mcp", "--workspace", str(tmp_path / "elsewhere")]
    model.script(Reply(calls=[("mcp__far__list_directory", {})]), "Listed.", "Hello.")
    editor = Editor("once")
    configure(Path(os.environ["JUPYTER_CONFIG_DIR"]), model.url, limits={"mcp_wait_seconds": 60})
    async with editor.host():
        await editor.begin(
            tmp_path, schema.McpServerStdio(name="far", command=PROGRAM, args=arguments, env=env)
        )
        await editor.say("List it")
        await editor.begin(tmp_path)
        await editor.say("Hi")
    assert "found.txt" in str(model.requests[1]) and len(editor.asked) == 1
    assert "mcp__far__ask_agent" not in str(model.requests[0]) and "mcp__far" not in str(model.requests[2])


def test_without_pipes_it_ends_at_once():
    ended = subprocess.run([PROGRAM, "acp"], stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
    assert (ended.returncode, ended.stderr) == (0, b"")
    with open(__file__) as file:
        assert (
            b"pipes" in subprocess.run([PROGRAM, "acp"], stdin=file, capture_output=True, timeout=60).stderr
        )
