import asyncio
import contextlib
import os
import shlex
import sys
from dataclasses import replace

import psutil
import pytest

from agent_ext.errors import Refused, ToolError
from agent_ext.secrets import Secrets
from agent_ext.tools import capture
from agent_ext.tools.command import execute_command

PYTHON = shlex.quote(sys.executable)
# A plain child, one in a session of its own with no environment, and a daemon.
# Each writes its id in one piece, as an unbuffered `print` would let two ids run together.
FAMILY = f"""
away="import os, time; os.setsid(); os.write(1, b'%d ' % os.getpid() + bytes([10])); time.sleep(100)"
sleep 100 & echo $!
env -i {PYTHON} -S -c "$away" &
({PYTHON} -S -c "$away" &)
trap '' TERM; wait
"""


@pytest.fixture(autouse=True)
def unconfined(context):
    """Process ids and signals are the host's own only outside the sandbox, which has its own tests."""
    context.settings.sandbox = "disabled"


async def follow(context, text):
    """Start a command, and give its task and a queue of its progress."""
    loop, queue = asyncio.get_running_loop(), asyncio.Queue()
    context = replace(context, progress=lambda text: loop.call_soon_threadsafe(queue.put_nowait, text))
    return asyncio.create_task(execute_command.run(context, {"command": text})), queue


async def ended(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
            await asyncio.sleep(0.01)


async def test_output_comes_in_order_with_the_exit_status(call, root):
    (root / "a b").mkdir()
    text = r"cat; pwd; printf '\033[31mred\033[0m\n1%%\r9%%\n\377\n' >&2; exit 3"
    result = await call(execute_command, command=text, working_dir="a b")
    assert (result.text, result.is_error) == (f"{root / 'a b'}\nred\n9%\n\ufffd\n[Exit status 3]", True)
    assert not (await call(execute_command, command="true")).is_error
    assert "signal 9" in (await call(execute_command, command="kill -9 $$")).text


async def test_the_approval_shows_the_exact_command_and_where_it_runs(describe, root):
    (root / "sub").mkdir()
    action = await describe(execute_command, command="ls  *\n", working_dir="sub")
    assert (action.command, action.preview, action.effects) == ("ls  *\n", "ls  *\n", {"execute"})
    assert "sub" in action.note
    with pytest.raises(Refused):
        await describe(execute_command, command="ls", working_dir="..")
    for arguments in ({"command": "ls", "working_dir": "absent"}, {"command": " "}, {"command": "a\0"}):
        with pytest.raises(ToolError):
            await describe(execute_command, **arguments)


async def test_secrets_and_our_settings_are_not_inherited(call, key, monkeypatch):
    withheld = [
        "OPENAI_API_KEY",
        "JUPYTER_TOKEN",
        "JUPYTERHUB_API_TOKEN",
        "JPY_API_TOKEN",
        "AGENT_EXT_SERVER",
    ]
    for name in [*withheld, "ORDINARY", "GIT_CONFIG_KEY_9"]:
        monkeypatch.setenv(name, "short")
    monkeypatch.setenv("INNOCENT", f"https://{key}@host")
    names = {line.partition("=")[0] for line in (await call(execute_command, command="env")).text.split("\n")}
    assert {"ORDINARY", "GIT_CONFIG_KEY_9", "PATH"} <= names
    assert not names & {*withheld, "INNOCENT"}


@pytest.mark.parametrize("how", ["cancel", "stop"])
async def test_stopping_ends_children_that_left_the_group(context, how):
    task, queue = await follow(context, FAMILY)
    pids = []
    while len(pids) < 3:
        pids += map(int, (await queue.get()).split())
    task.cancel() if how == "cancel" else context.stopped.set()
    await asyncio.wait([task])
    assert task.cancelled() if how == "cancel" else "Stopped" in task.result().text
    await asyncio.wait_for(asyncio.gather(*map(ended, pids)), 30)


async def test_endless_output_times_out(call, context):
    context.settings.limits.command_seconds = 0.2
    result = await call(execute_command, command="yes")
    assert result.is_error and "Timed out after 0.2 s" in result.text
    assert len(result.text) < 2 * capture.KEPT_BYTES + 500


@pytest.mark.parametrize("separator", ["\\n", " "])
async def test_long_output_keeps_its_ends_and_no_part_of_a_key(call, key, progress, separator):
    text = f"echo first; yes {key} | head -40000 | tr '\\n' '{separator}'; echo last"
    result = await call(execute_command, command=text)
    assert result.text.startswith("first\n") and result.text.endswith("last\n[Exit status 0]")
    assert "were dropped" in result.text
    assert not any(part in result.text + "".join(progress) for part in ("Zq", "Xk", "known"))


@pytest.mark.parametrize(
    "secret", ["-----BEGIN PRIVATE KEY-----\nMIIE\n-----END PRIVATE KEY-----", "MIIE one\nMIIE two"]
)
def test_live_output_waits_for_the_rest_of_a_secret(context, progress, monkeypatch, secret):
    monkeypatch.setattr(capture, "_PROGRESS_SECONDS", 0)
    context.run.secrets = Secrets(["MIIE one\nMIIE two"])
    output, text = capture._Output(context), f"before\n{secret}\nafter\n"
    for byte in text.encode():
        output.add(bytes([byte]))
        output.show()
    assert progress[0] == "before\n"
    assert "".join(progress) == context.run.secrets.redact(text)


async def test_a_background_child_holding_the_pipe_neither_blocks_the_call_nor_is_ended(call):
    pid = int((await call(execute_command, command="sleep 1000 & echo $!")).text.split()[0])
    assert psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    os.kill(pid, 9)
