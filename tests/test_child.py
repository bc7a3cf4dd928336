import asyncio
import os
import threading
from functools import partial
from pathlib import Path

import psutil
import pytest

from agent_ext.child import THREAD_BYTES, Overrun, apart, in_child
from agent_ext.notebooks.tabs import Stale
from tests.jupyter_server import until


def variables() -> list[str]:
    print("A library's chatter")
    return list(os.environ)


def hoard() -> int:
    return len([b"x" * (1 << 20) for _ in range(3000)])


def crash() -> None:
    os._exit(9)


def wait(path: Path) -> None:
    path.with_suffix(".new").write_text(str(os.getpid()))
    path.with_suffix(".new").rename(path)
    threading.Event().wait()


def stale() -> None:
    raise Stale


def child(function, *arguments, seconds=60):
    return in_child(partial(function, *arguments), seconds, 200, threading.Event())


async def test_the_child_sees_no_environment(monkeypatch):
    monkeypatch.setenv("PLAIN", "value")
    assert set(await child(variables)) <= {"SYSTEMROOT", "TZ"}


async def test_only_a_large_notebook_gets_a_process_with_jupyters_variables_and_our_errors():
    assert await apart(THREAD_BYTES, os.getpid) == os.getpid()
    assert await apart(THREAD_BYTES + 1, os.getenv, "JUPYTER_DATA_DIR") == os.environ["JUPYTER_DATA_DIR"]
    with pytest.raises(Stale):
        await apart(THREAD_BYTES + 1, stale)


async def test_many_megabytes_go_there_and_back():
    data = os.urandom(5_000_000)
    assert await child(list, (data, "é" * 3_000_000)) == [data, "é" * 3_000_000]


async def test_an_overrun_names_what_ran_out(tmp_path):
    with pytest.raises(Overrun, match="over 200 MB"):
        await child(hoard)
    with pytest.raises(Overrun, match=r"over 0\.1 s"):
        await child(wait, tmp_path / "pid", seconds=0.1)
    with pytest.raises(Overrun, match="crashed"):
        await child(crash)


async def test_cancelling_ends_the_child(tmp_path):
    task = asyncio.create_task(child(wait, tmp_path / "pid"))
    await asyncio.to_thread(until, (tmp_path / "pid").exists)
    task.cancel()
    await asyncio.wait([task])
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))
