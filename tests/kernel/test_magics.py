"""`%agent` in a real kernel of a real server."""

import json
import threading

import pytest

from agent_ext.client.remote import RemoteClient
from tests.jupyter_server import KEY, TOKEN, configure, until
from tests.model_server import Reply

SALES = "region,year,sales\nnorth,2025,100\nnorth,2026,110\nsouth,2025,100\nsouth,2026,150\n"
ANALYSIS = """import pandas as pd
sales = pd.read_csv("sales.csv")
growth = sales.pivot(index="region", columns="year", values="sales").pct_change(axis=1)[2026]
growth.plot.bar()
growth.idxmax()"""


def code(source):
    return Reply(calls=[("run_code", {"code": source})])


def last(model, role):
    return [message["content"] for message in model.requests[-1]["messages"] if message["role"] == role][-1]


@pytest.fixture(scope="module")
def kept(shared_server):
    shared_server.configure(None)
    with shared_server.open("magics/work.ipynb") as notebook:
        yield notebook


@pytest.fixture
def kernel(server, kept):
    """One kernel for the tests that don't harm it, with a fresh conversation and namespace."""
    assert kept.run("%env AGENT_EXT_REPLAY=off\n%reset -f\n%agent /reset").status == "ok"
    return kept


def test_the_main_job(model, notebook):
    (notebook.directory / "sales.csv").write_text(SALES)
    seen = threading.Event()
    model.script(
        Reply(calls=[("read_file", {"path": "sales.csv"})]),
        code(ANALYSIS),
        Reply(["**South** grew ", seen, "fastest."]),
    )
    cell = notebook.run(
        "%%agent which region grew fastest? plot it",
        answers=["y"],
        watch=lambda cell: "South" in cell.markdown and seen.set(),
    )
    assert cell.status == "ok", cell.error
    assert model.requests[0]["messages"][-1]["content"].endswith("which region grew fastest? plot it")
    assert len(cell.prompts) == 1 and "runs code" in cell.prompts[0]
    assert cell.markdown == f"```python\n{ANALYSIS}\n```\n**South** grew fastest."
    assert cell.shown("image/png")
    assert "tokens in" in cell.shown("text/html")
    assert "'south'" in last(model, "tool")
    assert b"data:image/png;base64," in model.bodies[-1]
    assert notebook.value("float(growth['south'])") == "0.5"
    assert notebook.value("import sys; {'duckdb', 'httpx'} & set(sys.modules)") == "set()"
    (session,) = notebook.server.api("GET", f"sessions?workspace={notebook.directory}")["sessions"]
    assert session["title"] == "which region grew fastest? plot it"


def test_a_follow_up_has_the_history_and_only_the_changed_variables(model, kernel):
    model.script("first answer", "second", "third")
    kernel.run("import numpy\nold, gone = numpy.zeros((2, 3)), 'private value'")
    kernel.run("%agent one")
    assert "old: numpy.ndarray, shape (2, 3), float64\ngone: str, length 13" in last(model, "user")
    kernel.run("del gone; new = [1]")
    kernel.run("%agent two")
    assert "new: list, length 1\nNo longer defined: gone" in last(model, "user")
    assert "old" not in last(model, "user")
    kernel.run("""%agent it's {"a": 1} $x, what is this?""")
    assert last(model, "user") == """it's {"a": 1} $x, what is this?"""
    assert b"first answer" in model.bodies[-1] and b"private value" not in model.bodies[-1]


def test_mentions_point_at_variables_and_files(model, kernel):
    (kernel.directory / "my notes.txt").write_text("first line")
    (kernel.directory / ".hidden").write_text("private")
    model.script("ok")
    kernel.run("""limit = 42\n%agent is @limit in @"my notes.txt" or @.hidden? mail a@b.c""")
    assert "limit: int\n42" in last(model, "user")
    assert "first line" in last(model, "user")
    assert "private" not in last(model, "user")


def test_approvals_offer_the_session_or_a_reason(model, kernel):
    model.script(code("a = 1"), code("b = 2"), code("c = 3"), "ok")
    cell = kernel.run("%agent go", answers=["not that name", "s"])
    assert len(cell.prompts) == 2
    assert "not that name" in json.dumps(model.requests[1])
    assert kernel.value("[name in dir() or name in globals() for name in 'abc']") == "[False, True, True]"


def test_an_error_in_the_agents_code_goes_to_the_model_and_not_the_cell(model, kernel):
    model.script(code("print('before'); 1 / 0"), code("def ("), "mended")
    cell = kernel.run("%agent --yes go")
    first, second = (m["content"] for m in model.requests[-1]["messages"] if m["role"] == "tool")
    assert cell.status == "ok" and not cell.error
    assert "ZeroDivisionError" in cell.printed
    assert first.startswith("before\n") and "ZeroDivisionError" in first and "\x1b" not in first
    assert "SyntaxError" in second


def test_code_may_await_and_use_magics(model, kernel):
    model.script(code("import asyncio\nawait asyncio.sleep(0.01)\n!echo shell\n6 * 7"), "ok")
    kernel.run("%agent --yes go")
    assert last(model, "tool").split() == ["shell", "42"]


def test_keys_are_absent_from_the_saved_output(model, kernel):
    model.script(code(f"k = {(KEY + TOKEN)[::-1]!r}[::-1]\nprint(k); display(k); raise KeyError(k)"), "ok")
    cell = kernel.run("%agent --yes go")
    everything = json.dumps([cell.outputs, model.requests])
    assert "[redacted:" in cell.printed
    assert KEY not in everything and TOKEN not in everything


def test_a_401_fails_the_cell_briefly(model, kernel):
    model.script(Reply(status=401, error=f"Incorrect API key provided: {KEY}"))
    cell = kernel.run("%agent hello")
    assert cell.status == "error"
    assert "api_key" in cell.error and KEY not in cell.error and len(cell.error) < 400
    assert KEY not in kernel.server.log.read_text()


def test_code_goes_to_a_new_cell_unrun(model, kernel):
    model.script("```python\nx = 1\n```")
    cell = kernel.run("%%agent --code --to answer\nset x")
    assert cell.payload == [{"source": "set_next_input", "text": "x = 1", "replace": False}]
    assert "run_code" not in [tool["function"]["name"] for tool in model.requests[0]["tools"]]
    assert kernel.value("'x' in globals(), answer[:3]") == "(False, '```')"


def test_fix_is_about_the_users_last_error(model, kernel):
    kernel.run("prices = {}\nprices['pear']")
    model.script(Reply(status=400, error="try later"), code("1 / 0"), "ok", "ok")
    kernel.run("%agent /fix")
    kernel.run("%agent --yes other work")
    assert kernel.run("%agent /fix briefly").status == "ok"
    assert all(part in last(model, "user") for part in ("prices = {}", "KeyError: 'pear'", "briefly"))


def test_slash_commands(model, kernel):
    assert "`/usage`" in kernel.run("%agent").markdown
    assert "/help" in kernel.run("%agent /nonsense").error
    assert "--model M" in kernel.run("%agent --help").printed
    assert "message is empty" in kernel.run("%agent --code").error
    model.script("one", "two")
    kernel.run("%agent /model mock/org/name:8b\n%agent /scope ask\n%agent remember this")
    assert model.requests[0]["model"] == "org/name:8b" and "tools" not in model.requests[0]
    assert "tokens in" in kernel.run("%agent /usage").markdown
    kernel.run("%agent /reset\n%agent /model mock/m\n%agent /scope coding\n%agent /tmp/a.csv is what?")
    assert b"remember this" not in model.bodies[-1]
    assert last(model, "user").endswith("/tmp/a.csv is what?")


def test_a_saved_setting_is_used_by_the_next_message(model, kernel):
    model.script("ok")
    kernel.server.configure(model.url, system_prompt="Answer in French.")
    kernel.run("%agent hello")
    assert last(model, "system").endswith("Answer in French.")


@pytest.mark.parametrize("wait", ["time.sleep(600)", "await asyncio.sleep(600)"])
@pytest.mark.parametrize("stopped_by", ["interrupt", "cancel"])
def test_stopping_reaches_running_code_and_the_next_call_works(model, kernel, stopped_by, wait):
    def stop(cell):
        if "begun" in cell.printed and not stopped:
            stopped.append(True)
            if stopped_by == "interrupt":
                return kernel.signal("interrupt")
            session = kernel.server.api("GET", f"sessions?workspace={kernel.directory}")["sessions"][0]
            run = kernel.server.api("GET", f"sessions/{session['id']}")["run_id"]
            assert kernel.server.api("POST", f"runs/{run}/cancel")["status"] == "cancelled"
        return None

    stopped = []
    model.script(code(f"import asyncio, time\nprint('begun', flush=True)\n{wait}\nlate = 1"), "next")
    cell = kernel.run("%agent --yes go", watch=stop)
    assert (cell.status, cell.error) == ("error", "The agent was stopped.")
    assert kernel.run("%agent again").markdown == "next"
    assert kernel.value("'late' in globals()") == "False"


def test_an_interrupt_reaches_the_providers_stream(model, kernel):
    stopped = []
    model.script(Reply(["begun ", threading.Event()]))
    kernel.run(
        "%agent go", watch=lambda c: stopped or (c.markdown and stopped.append(kernel.signal("interrupt")))
    )
    assert model.disconnected.wait(30)


def test_the_time_limit_for_a_cell_interrupts_it_and_the_run_goes_on(model, kernel):
    kernel.server.configure(model.url, limits={"cell_seconds": 0.5})
    model.script(code("import time; time.sleep(600)"), "too slow")
    assert kernel.run("%agent --yes go").status == "ok"
    assert "limits.cell_seconds" in last(model, "tool")


def test_an_agent_in_a_notebook_uses_that_kernel(model, notebook):
    model.script(code("made = start + 1"), "ok")
    assert not notebook.run("from agent_ext import Agent\nstart = 1\nAgent(approve=True).run('go')").error
    assert notebook.value("made") == "2"


def test_a_kernel_that_dies_mid_tool_ends_the_run_and_the_session_goes_on(model, server, notebook):
    model.script(code("import os; os._exit(1)"), "back")
    notebook.client.execute("%agent --yes --session named go")
    until(lambda: model.requests)
    session = server.api("POST", "sessions", {"workspace": str(notebook.directory), "name": "named"})["id"]
    until(lambda: server.api("GET", f"sessions/{session}")["turns"][0]["status"] == "cancelled")
    assert server.api("POST", f"sessions/{session}/chat", {"message": "again"})["text"] == "back"


def test_a_deleted_session_is_begun_again(model, server, notebook):
    model.script("one", "two")
    notebook.run("%agent hello")
    (session,) = server.api("GET", f"sessions?workspace={notebook.directory}")["sessions"]
    server.api("DELETE", f"sessions/{session['id']}")
    assert notebook.run("%agent hello").markdown == "two"


def test_a_version_mismatch_is_explained(model, notebook):
    cell = notebook.run("import agent_ext.client.remote as remote; remote.__version__ = '0.0'\n%agent hi")
    assert "Install the same version" in cell.error


def test_the_magics_can_be_left_unloaded(model, server):
    configure(server.config_dir, model.url, load_magics=False)
    with server.open("plain.ipynb") as notebook:
        assert notebook.run("%agent /help").status == "error"
        assert notebook.run("%load_ext agent_ext\n%agent /help").status == "ok"


def test_the_agents_code_cannot_exit_the_kernel_and_gets_help(model, kernel):
    model.script(code("exit()"), code("len?"), "ok")
    cell = kernel.run("%agent --yes go")
    assert (cell.status, cell.payload) == ("ok", [])
    assert b"SystemExit" in model.bodies[-1] and "number of items" in last(model, "tool")


def test_a_kernel_that_has_no_token_says_so_and_works_alone(model, server, notebook):
    info = json.loads(next((server.home / "jupyter_runtime_dir").glob("jpserver-*.json")).read_text())
    (file := notebook.directory / "server.json").write_text(json.dumps(info | {"token": ""}))
    model.script("alone")
    cell = notebook.run(f"%env AGENT_EXT_SERVER={file}\n%agent hi", answers=[])
    assert "JUPYTER_TOKEN" in cell.printed and cell.markdown == "alone"


def test_a_kernel_signs_in_with_the_token_that_a_password_server_makes_for_it(server, tmp_path):
    info = json.loads(next((server.home / "jupyter_runtime_dir").glob("jpserver-*.json")).read_text())
    (file := tmp_path / "server.json").write_text(json.dumps(info | {"token": "", "agent_token": TOKEN}))
    assert RemoteClient(file).call("GET", "health")["instance"] == server.api("GET", "health")["instance"]


@pytest.mark.parametrize("flag", ["--yes", ""])
def test_a_key_in_the_agents_code_is_absent_from_the_saved_output(model, kernel, flag):
    model.script(code(f"len({KEY!r})"), "ok")
    cell = kernel.run(f"%agent {flag} go", answers=["y"])
    assert last(model, "tool") == str(len(KEY)) and KEY not in json.dumps(cell.outputs)
    assert cell.markdown.count("len(") == 1


def test_loading_the_magics_again_prints_nothing_that_nbval_would_miss(kernel):
    assert kernel.run("%load_ext agent_ext").outputs == []
