"""Code that the engine runs in a notebook's kernel, as it does for the panel."""

import json
import os
import sys

import psutil
import pytest

from agent_ext.engine.kernels import ScratchKernel
from tests.jupyter_server import until
from tests.kernel.test_magics import code, last


@pytest.fixture
def ask(server, notebook):
    session = "sessions/" + server.api("POST", "sessions", {"notebook": notebook.path})["id"]
    prompt = {"message": "go", "notebook": notebook.path, "approve": True}
    return lambda **more: server.events("POST", f"{session}/chat?stream=true", prompt | more)


def wait_for(stream, kind):
    return next(event for event in stream if event["type"] == kind)


def test_code_runs_in_the_notebooks_kernel_and_directory(model, notebook, ask):
    notebook.run("mine = [1, 2]")
    model.script(code("import os; theirs = os.getcwd(); sum(mine)"), "ok")
    list(ask(message="look at @mine"))
    assert "mine: list, length 2\n[1, 2]" in last(model, "user")
    assert last(model, "tool") == "3"
    assert notebook.value("theirs") == repr(str(notebook.directory))
    assert notebook.value("[name for name in dir() if 'agent' in name or 'scope' in name]") == "[]"
    found = notebook.server.api("GET", f"mentions?q=MIN&notebook={notebook.path}")["mentions"]
    assert found == [{"name": "mine", "description": "list, length 2", "kind": "variable"}]


def test_progress_shows_and_stop_interrupts(model, server, notebook, ask):
    model.script(code("import time\nprint('epoch 1', flush=True)\ntime.sleep(600)\nlate = 1"))
    progress = wait_for(stream := ask(), "tool_progress")
    assert progress["text"] == "epoch 1\n"
    server.api("POST", f"runs/{progress['run_id']}/cancel")
    assert wait_for(stream, "agent_end")["status"] == "cancelled"
    assert notebook.value("'late' in globals()") == "False"


def test_stopping_behind_a_busy_cell_neither_interrupts_it_nor_runs_later(model, server, notebook, ask):
    notebook.client.execute(
        "import os\nopen('busy', 'w').close()\nwhile not os.path.exists('go'): os.sched_yield()\nwhole = 1"
    )
    until((notebook.directory / "busy").exists)
    model.script(code("late = 1"))
    server.api("POST", f"runs/{wait_for(ask(), 'tool_execution_start')['run_id']}/cancel")
    (notebook.directory / "go").touch()
    assert notebook.value("'whole' in globals(), 'late' in globals()") == "(True, False)"


def test_a_restart_is_a_clear_error_and_the_next_call_works(model, notebook, ask):
    def once_it_has_gone(request):
        """A restart begins with an interrupt, after which the old kernel takes code for a moment more."""
        until(lambda: not old.is_running())
        return code("6 * 7")

    old = psutil.Process(int(notebook.value("__import__('os').getpid()")))
    model.script(code("import time\nprint('begun', flush=True)\ntime.sleep(600)"), once_it_has_gone, "ok")
    wait_for(stream := ask(), "tool_progress")
    notebook.signal("restart")
    ends = [event for event in stream if event["type"] == "tool_execution_end"]
    assert ends[0]["is_error"]
    assert "restarted" in ends[0]["text"] or "KeyboardInterrupt" in ends[0]["text"]
    assert ends[1]["text"] == "42"


def test_a_kernel_without_the_package_starts_quietly_and_works(model, server, folder):
    spec = server.home / "jupyter_data_dir" / "kernels" / "bare"
    spec.mkdir(parents=True)
    (spec / "sitecustomize.py").write_text("import sys; sys.modules['agent_ext'] = None")
    argv = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    description = {
        "argv": argv,
        "language": "python",
        "display_name": "Bare",
        "env": {"PYTHONPATH": str(spec)},
    }
    (spec / "kernel.json").write_text(json.dumps(description))
    with server.open(f"{folder.name}/bare.ipynb", "bare") as notebook:
        assert notebook.run("rows = [1, 2, 3]").outputs == []
        model.script("ok")
        session = server.api("POST", "sessions", {"notebook": notebook.path})["id"]
        server.api("POST", f"sessions/{session}/chat", {"message": "hi", "notebook": notebook.path})
    assert "rows: list, length 3" in last(model, "user")


def test_the_agents_code_cannot_exit_the_kernel_but_the_users_can(model, notebook, ask):
    notebook.run("mine = 1\ndef leave(): quit()")
    model.script(code("exit()\nlate = 1"), code("leave()"), code("exit"), "ok")
    ends = [event for event in ask() if event["type"] == "tool_execution_end"]
    assert ["SystemExit" in end["text"] for end in ends] == [True] * 3
    assert notebook.value("mine, 'late' in globals(), get_ipython().exit_now") == "(1, False, False)"
    assert [payload["source"] for payload in notebook.run("exit()").payload] == ["ask_exit"]


async def test_a_scratch_kernel_that_dies_as_it_starts_is_started_again(home, tmp_path):
    second_time = 'test -e tried || { touch tried; exit 1; }; exec "$0" -m ipykernel_launcher -f "$1"'
    spec = {"argv": ["sh", "-c", second_time, sys.executable, "{connection_file}"], "language": "python"}
    (folder := home / "jupyter_data_dir/kernels/unlucky").mkdir(parents=True)
    (folder / "kernel.json").write_text(json.dumps(spec | {"display_name": "Unlucky"}))
    kernel = ScratchKernel(tmp_path, dict(os.environ), "unlucky")
    try:
        assert (await kernel.execute("6 * 7"))[0]["data"]["text/plain"] == "42"
    finally:
        await kernel.close()
