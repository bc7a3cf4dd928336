import json
import subprocess
import sys
from pathlib import Path

import pexpect

from tests.model_server import Reply

COMMAND = [str(Path(sys.executable).with_name("jupyter")), "agent"]
TOUCH = Reply("First this.", [("execute_command", {"command": "touch made"})])


def agent(directory, *arguments):
    return subprocess.run([*COMMAND, *arguments], cwd=directory, capture_output=True, text=True, input="")


def test_run_prints_the_answer_alone_and_continues_a_named_session(model, tmp_path):
    model.script(TOUCH, "Not allowed.", TOUCH, "Done.")
    first = agent(tmp_path, "run", "make it", "--session", "s")
    assert (first.returncode, first.stdout) == (0, "Not allowed.\n")
    assert "--yes" in first.stderr and "tokens in" in first.stderr
    assert not (tmp_path / "made").exists()
    second = agent(
        "/", "run", "again", "--session", "s", "--yes", "--stream-json", "--workspace", str(tmp_path)
    )
    assert json.loads(second.stdout.splitlines()[-1])["text"] == "Done."
    assert (tmp_path / "made").exists()
    assert b"make it" in model.bodies[-1]


def test_run_asks_at_a_terminal(model, tmp_path):
    model.script(TOUCH, "Done.")
    terminal = pexpect.spawn(COMMAND[0], [*COMMAND[1:], "run", "make it"], cwd=tmp_path, timeout=60)
    terminal.expect(r"touch made\s+This call runs a command.*why not: ")
    terminal.sendline("y")
    terminal.expect("Done.")
    assert terminal.wait() == 0
    assert (tmp_path / "made").exists()


def test_a_failure_is_one_line_and_the_exit_status(model, tmp_path):
    model.script(Reply(status=401, error="bad key"))
    done = agent(tmp_path, "run", "hello")
    assert (done.returncode, done.stdout) == (1, "")
    assert "api_key" in done.stderr and "Traceback" not in done.stderr


def test_doctor_passes_a_working_set_up(model, tmp_path):
    model.script("ok")
    done = agent(tmp_path, "doctor")
    assert done.returncode == 0, done.stdout
    assert all(
        f"ok    {topic}" in done.stdout
        for topic in ("configuration", "model", "database", "sandbox", "extension")
    )


def test_doctor_names_what_is_wrong(home, tmp_path):
    done = agent(tmp_path, "doctor")
    assert done.returncode == 1
    assert "FAIL  model" in done.stdout and "ok    database" in done.stdout
    (home / "jupyter_config_dir" / "agent.yaml").write_text("modle: a/b")
    assert "line 1: unknown key `modle`" in agent(tmp_path, "doctor").stdout
