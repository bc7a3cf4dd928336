import asyncio
import shlex
import socket
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from agent_ext.errors import Refused
from agent_ext.tools import sandbox
from agent_ext.tools.command import execute_command
from agent_ext.workspace import Workspace

pytestmark = pytest.mark.needs("bwrap")


@pytest.fixture
async def sh(call, context):
    context.settings.sandbox = "required"
    async with context.run.cleanups:
        yield lambda command, **arguments: call(execute_command, command=command, **arguments)


@pytest.fixture
def outside(monkeypatch, tmp_path):
    """A directory that the sandbox shows, as it would one in the user's home."""
    monkeypatch.setattr(sandbox, "_SHARED", ("/run",))
    return tmp_path.resolve()


def connecting(server):
    code = f"import socket; socket.socket({server.family:d}).connect({server.getsockname()!r})"
    return shlex.join([sys.executable, "-S", "-c", code])


async def test_a_command_writes_in_the_workspace_and_nowhere_else(sh, root, outside):
    (root / "sub").mkdir()
    (outside / "theirs").write_text("old")
    (root / "link").symlink_to(outside / "theirs")
    assert (await sh("cat ../link > mine", working_dir="sub")).text == "[Exit status 0]"
    for attempt in (
        "echo new > link",
        "rm ../theirs",
        "touch ../new",
        "ln ../theirs hard && echo new > hard",
    ):
        assert (await sh(attempt)).is_error
    assert "The sandbox may be the cause" in (await sh("touch ../new")).text
    assert "sandbox" not in (await sh("ls absent")).text
    assert (root / "sub/mine").read_text() == (outside / "theirs").read_text() == "old"
    assert not (outside / "new").exists()


async def test_the_temporary_directory_is_private_and_lasts_for_the_session(sh, context):
    with tempfile.NamedTemporaryFile(dir="/tmp") as theirs:
        assert "start empty" in (await sh(f"cat {theirs.name}")).text
    folder = (await sh("echo kept > $TMPDIR/a; echo $TMPDIR")).text.split("\n")[0]
    assert (await sh("cat $TMPDIR/a")).text.startswith("kept")
    await context.run.cleanups.aclose()
    assert not Path(folder).exists()


async def test_protected_paths_can_be_neither_read_nor_changed_nor_moved(sh, context, root, outside):
    files = [root / "deep/er/data/db", root / "agent.yaml", outside / "runtime/server.json"]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("classified")
    absent = (root / "later/config", root / ".env")
    context.run.workspace = Workspace(root, (files[0].parent, files[1], files[2].parent, *absent))
    context.settings.files = absent[1:]
    for file in [*files, absent[0] / "agent.yaml", absent[1]]:
        assert "classified" not in (await sh(f"cat {file} /proc/*/root{file}")).text
        assert (await sh(f"mkdir -p {file.parent}; echo changed > {file}")).is_error
    for attempt in ("mv deep x", "mv deep/er x", "mv later x", "rm agent.yaml", "umount deep/er/data"):
        assert (await sh(attempt)).is_error
    assert [file.read_text() for file in [*files, absent[1]]] == ["classified"] * 3 + [""]
    assert not (await sh("touch deep/er/beside")).is_error


async def test_a_workspace_within_the_data_directory_works(sh, context, root, outside):
    (outside / "db").write_text("classified")
    context.run.workspace = Workspace(root, (outside,))
    assert "classified" not in (await sh("cat ../db; touch made")).text
    assert (root / "made").exists()


@pytest.mark.parametrize("kind", ["tcp", "abstract", "in the workspace", "in /tmp"])
async def test_only_a_call_that_asks_for_the_network_reaches_a_server(sh, root, kind):
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        socket.socket(socket.AF_INET if kind == "tcp" else socket.AF_UNIX) as server,
    ):
        addresses = {"tcp": ("127.0.0.1", 0), "abstract": f"\0{folder}", "in /tmp": f"{folder}/s"}
        server.bind(addresses.get(kind, str(root / "s")))
        server.listen()
        refused = await sh(connecting(server))
        assert refused.is_error and ("network=true" in refused.text or kind == "in /tmp")
        assert not (await sh(connecting(server), network=True)).is_error


async def test_the_approval_says_whether_it_is_sandboxed(describe, call, context, monkeypatch):
    plain = await describe(execute_command, command="ls")
    online = await describe(execute_command, command="ls", network=True)
    assert (plain.effects, online.effects) == ({"execute"}, {"execute", "network"})
    assert "is sandboxed" in plain.note and "no network" in plain.note and "reach the network" in online.note
    monkeypatch.setattr(sandbox, "probe", lambda: "bubblewrap is not installed")
    assert "not sandboxed, as bubblewrap is not" in (await describe(execute_command, command="ls")).note
    assert not (await call(execute_command, command="ls")).is_error
    context.settings.sandbox = "required"
    with pytest.raises(Refused, match="not installed"):
        await describe(execute_command, command="ls")


def test_the_probe_reports_a_sandbox_that_does_not_start(monkeypatch):
    monkeypatch.setattr(sandbox, "_bwrap", lambda: "/bin/false")
    assert "doesn't work here" in sandbox.probe.__wrapped__()


@pytest.mark.parametrize("how", ["cancel", "stop"])
async def test_stopping_ends_all_that_runs_inside(sh, context, root, how):
    loop, started = asyncio.get_running_loop(), asyncio.Event()
    context = replace(context, progress=lambda text: loop.call_soon_threadsafe(started.set))
    command = "(env -i setsid sleep 100 &); sleep 100 & echo started; wait"
    task = asyncio.create_task(execute_command.run(context, {"command": command}))
    await started.wait()

    def inside():
        return [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(root)]

    assert len(inside()) >= 3
    task.cancel() if how == "cancel" else context.stopped.set()
    await asyncio.wait([task])
    async with asyncio.timeout(30):
        while inside():
            await asyncio.sleep(0.01)


async def test_a_command_times_out(sh, context):
    context.settings.limits.command_seconds = 0.1
    assert "Timed out" in (await sh("sleep 100")).text


async def test_a_background_job_outlives_its_command(sh, root):
    assert not (await sh("(until [ -e go ]; do sleep 0.01; done; touch finished) >log 2>&1 &")).is_error
    (root / "go").touch()
    async with asyncio.timeout(30):
        while not (root / "finished").exists():
            await asyncio.sleep(0.01)


def test_seatbelt_gets_paths_as_parameters_and_never_as_rules(tmp_path):
    root = tmp_path / '") (allow default) ("'
    _, _, profile, *values, _ = sandbox.Sandbox(Workspace(root, (root / "own",)), tmp_path).seatbelt()
    assert str(tmp_path) not in profile and "(deny network*)" in profile
    assert profile.count("(param ") == len(values) and f"-DP1={root / 'own'}" in values


async def test_saved_logins_are_there_only_for_a_command_with_the_network(sh, outside, monkeypatch):
    monkeypatch.setenv("HOME", str(outside))
    (outside / ".ssh").mkdir()
    for name in (".ssh/id", ".netrc"):
        (outside / name).write_text("classified")
    assert "classified" not in (await sh("cat ~/.ssh/id ~/.netrc")).text
    assert (await sh("cat ~/.ssh/id ~/.netrc", network=True)).text.count("classified") == 2


async def test_git_commits_but_its_hooks_and_configuration_stay(sh, root):
    assert not (await sh("git init -q && git config user.name t && git config user.email t@t.test")).is_error
    assert not (await sh("touch a && git add a && git commit -qm a && git switch -qc other")).is_error
    for attempt in ("touch .git/hooks/pre-commit", "git config core.fsmonitor x", "mv .git old"):
        assert "The sandbox may be the cause" in (await sh(attempt)).text


async def test_the_hidden_files_of_a_home_directory_stay(sh, context, root, monkeypatch):
    monkeypatch.setenv("HOME", str(root))
    for folder in (".local/share/own", ".cache", ".ipython", "dotfiles"):
        (root / folder).mkdir(parents=True)
    (root / "dotfiles/bashrc").touch()
    (root / ".bashrc").symlink_to("dotfiles/bashrc")
    context.run.workspace = Workspace(root, (root / ".local/share/own",))
    for path in (".bashrc", ".ipython/startup.py", ".local/share/kernel.json"):
        assert (await sh(f"echo x >> {path}")).is_error
    assert not (await sh("touch .cache/a dotfiles/notes plain")).is_error
