import argparse
import json
import os
import re
import socket
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pexpect
import pytest

from agent_ext.cli import COMMANDS, main
from tests.jupyter_server import configure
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


def test_run_takes_standard_input_as_the_prompt_or_beside_it(model, tmp_path):
    model.default = "ok \x1b[2J"
    for arguments in ([], ["sum this", "--stdin"]):
        done = subprocess.run(
            [*COMMAND, "run", *arguments], cwd=tmp_path, capture_output=True, input=b"3,4\n"
        )
        assert done.stdout == b"ok \\x1b[2J\n"
    alone, beside = (request["messages"][-1]["content"] for request in model.requests)
    assert alone.endswith("3,4") and "3,4" in beside and beside.endswith("sum this")


def test_run_leaves_a_silent_pipe_and_still_asks_at_the_terminal(model, tmp_path):
    model.script(TOUCH, "Done.")
    os.mkfifo(tmp_path / "pipe")
    terminal = pexpect.spawn("sh", ["-c", '"$@" run go <>pipe', "sh", *COMMAND], cwd=tmp_path, timeout=60)
    terminal.expect("without standard input.*why not: ")
    terminal.sendline("y")
    terminal.expect("Done.")
    assert terminal.wait() == 0 and (tmp_path / "made").exists()


def test_sessions_are_imported_listed_exported_and_deleted(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("good").write_text(good := '{"role":"user","content":"hello \\u009b"}\n')
    Path("bad").write_text('{"role": "user", "content": "lost"}\n{')
    assert main(["sessions", "import", "bad", "absent", "good", "good", "--workspace", "."]) == 1
    out, err = capsys.readouterr()
    assert "bad: Line 2" in err and "absent: No such file" in err and "already in" in out
    id = out[:8]
    main(["sessions", "list"])
    assert re.fullmatch(rf"ID .*\n{id} .* hello \\x9b\n", capsys.readouterr().out)
    main(["sessions", "export", id, "--format", "messages"])
    assert capsys.readouterr().out == good
    assert [main(["sessions", "export", id, "-o", "copy"]) for _ in range(2)] == [0, 1]
    assert [main(["sessions", "delete", id]) for _ in range(2)] == [0, 1]
    assert main(["sessions", "import", "copy"]) == 0 and id in capsys.readouterr().out.splitlines()[-1]


def test_serve_takes_its_token_from_the_environment_and_tidies_up(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT_EXT_RPC_TOKEN", "sesame")
    monkeypatch.chdir(tmp_path)
    with (
        subprocess.Popen([*COMMAND, "serve", "s"], stderr=subprocess.PIPE) as server,
        socket.socket(socket.AF_UNIX) as peer,
    ):
        try:
            assert b"Listening" in server.stderr.readline()
            peer.connect("s")
            peer.sendall(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
            assert b"authenticate" in peer.recv(1000)
        finally:
            server.terminate()
        assert (server.stderr.read(), server.wait()) == (b"", 0)
    assert not Path("s").exists()


@pytest.mark.parametrize("name", COMMANDS)
def test_the_reference_has_each_command_with_exactly_its_options(name):
    def words(parser):
        for action in parser._actions:
            yield from (option for option in action.option_strings if option.startswith("--"))
            for inner in action.choices.values() if isinstance(action.choices, dict) else ():
                yield from words(inner)

    import_module(f"agent_ext.cli.{name}").add_arguments(parser := argparse.ArgumentParser(add_help=False))
    reference = (Path(__file__).parents[2] / "docs" / "cli.md").read_text("utf-8")
    usage = re.search(rf"^## {name}\n\n```\n(.*?)```", reference, re.M | re.S)
    assert usage, f"docs/cli.md needs a section `## {name}` that begins with its usage"
    assert set(re.findall(r"--[a-z-]+", usage[1])) == set(words(parser)) - {"--help"}


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["rnu", "hi"], "Did you mean `run`?"),
        (["sessions", "lsit"], "Did you mean `list`?"),
        (["run", "hi", "--modle", "m"], "Did you mean --model?"),
        (["run", "what", "is", "this"], "in quotes"),
        (["verify", "absent.ipynb"], "there is no .ipynb file"),
        ([], "To begin"),
    ],
)
def test_a_mistake_in_the_arguments_gets_advice(arguments, advice, capsys):
    with pytest.raises(SystemExit):
        main(arguments)
    assert advice in "".join(capsys.readouterr())


@pytest.mark.parametrize(("redirect", "status"), [(">&-", 0), ("2>&-", 0), (">/dev/full", 1)])
def test_a_closed_or_full_stream_gives_no_traceback_and_no_stray_note(model, tmp_path, redirect, status):
    if "/dev/" in redirect and not os.path.exists("/dev/full"):
        pytest.skip("this system has no full device")
    model.script("ok")
    command = ["sh", "-c", f'"$@" run hi {redirect}', "sh", *COMMAND]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, input="")
    assert (done.returncode, "Traceback" in done.stderr) == (status, False), done.stderr
    assert done.stdout in ("", "ok\n")


def test_what_a_hook_prints_stays_out_of_the_answer(model, home, tmp_path):
    (hook := home / "hook.py").write_text("def before_prompt(context, text): print('stray')")
    configure(home / "jupyter_config_dir", model.url, hooks=[str(hook)])
    model.script("ok")
    done = agent(tmp_path, "run", "hi")
    assert (done.stdout, "stray" in done.stderr) == ("ok\n", True)
