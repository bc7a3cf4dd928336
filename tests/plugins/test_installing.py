import functools
import http.server
import ntpath
import posixpath
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_ext import config_files
from agent_ext.cli import main
from agent_ext.plugins import finding, installing


def contents():
    folder = finding.folder(config_files.load())
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and p.name != ".lock"}


def refusal(capsys, *arguments):
    before = contents()
    assert main(["plugins", *arguments]) == 1
    assert contents() == before
    return capsys.readouterr().err


def test_a_plugin_is_found_installed_listed_and_removed(shop, capsys):
    shop.offer("one", shop.wheel("one", "@tool(effect='read')\ndef ping(): ..."), description="Pings")
    shop.offer("two", shop.wheel("two"))
    assert main(["plugins", "search", "PING"]) == 0
    assert capsys.readouterr().out.split() == ["one", "Pings"]
    assert main(["plugins", "install", "one"]) == 0
    assert "plug_one" not in sys.modules
    assert main(["plugins", "list"]) == 0
    assert capsys.readouterr().out.splitlines()[-1].split() == ["one", "1", "ping"]
    assert main(["plugins", "remove", "one"]) == 0
    assert contents() == {}
    assert "not among those installed" in refusal(capsys, "remove", "one")


def test_there_is_no_index_by_default(capsys):
    assert "No index is set" in refusal(capsys, "search")


def test_missing_dependencies_are_named_and_not_installed(shop):
    needs = ["not-there>=2", "httpx<0.1", "msgspec", "optional; extra == 'x'"]
    metadata = "".join(f"Requires-Dist: {need}\n" for need in needs)
    assert shop.install("one", metadata=metadata) == ["not-there>=2", "httpx<0.1"]


LINK = zipfile.ZipInfo("link")
LINK.external_attr = 0o120777 << 16
UNSAFE = ["../out.py", "/abs.py", "a/../../b", "a\\..\\b", "C:x", "nul.txt", "PLUG_ONE.py", LINK]


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        *(({"files": {path: ""}}, "unsafe path") for path in UNSAFE),
        ({"module": "json"}, "already installed"),
        ({"files": {"httpx/__init__.py": ""}}, "already installed"),
        ({"files": {"one-1.dist-info/METADATA": "Name: other\n"}}, "that of 'other'"),
        ({"files": {"one-1.dist-info/entry_points.txt": ""}}, "no entry point"),
        (
            {"files": {"one-1.dist-info/entry_points.txt": "[agent_ext.plugins]\nlsp = x"}},
            "part of the agent",
        ),
        (
            {"files": {"one-1.dist-info/entry_points.txt": "[agent_ext.plugins]\none = x:y"}},
            "as `x`, not `x:y`",
        ),
        ({"files": {"one-1.dist-info/entry_points.txt": "[agent_ext.plugins]\none"}}, "NAME = MODULE"),
        ({"tag": "cp27-cp27m-win32"}, "another system"),
        ({"metadata": "Requires-Python: <3\n"}, "another version"),
    ],
)
def test_a_faulty_wheel_leaves_the_installed_version_alone(shop, capsys, fault, said):
    shop.install("one")
    shop.offer("one", shop.wheel("one", "new = 1", **fault))
    assert said in refusal(capsys, "install", "one")


def test_a_wrong_sum_a_bad_name_and_a_non_wheel_are_refused(shop, capsys):
    shop.offer("one", shop.wheel("one"), sha256="0" * 64)
    shop.offer("two", b"a tarball")
    assert "sha256" in refusal(capsys, "install", "one")
    assert "not a sound wheel" in refusal(capsys, "install", "two")
    for action in ("install", "remove"):
        assert "not a plugin's name" in refusal(capsys, action, "../one")


def test_the_blocklist_takes_names_and_sums_from_every_file(shop, capsys):
    shop.offer("bad_one", shop.wheel("bad_one"))
    shop.offer("two", shop.wheel("two"))
    config_files.save({"plugins": {"blocklist": ["Bad.*"]}})
    shop.configure({"blocklist": [shop.entries["two"]["sha256"]]})
    for name in ("bad-one", "two"):
        assert "blocklist" in refusal(capsys, "install", name)


def test_a_replacement_that_fails_at_the_last_step_is_rolled_back(shop, capsys, monkeypatch):
    shop.install("one")
    shop.offer("one", shop.wheel("one", "new = 1"))
    rename = Path.rename
    monkeypatch.setattr(Path, "rename", lambda p, to: rename(p, to / "no/such" if p.name == "new" else to))
    assert "was not installed" in refusal(capsys, "install", "one")


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_a_kill_at_any_step_of_a_replacement_leaves_one_version_in_use(shop, capsys, renames):
    shop.install("one", "COMMANDS = {'old': print}")
    shop.offer("one", shop.wheel("one", "COMMANDS = {'new': print}"))
    code = f"""
import os, pathlib
from agent_ext.cli import main
left = iter([pathlib.Path.rename] * {renames})
pathlib.Path.rename = lambda *paths: next(left, lambda *_: os._exit(9))(*paths)
main(["plugins", "install", "one"])
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9
    assert main(["plugins", "list"]) == 0
    assert ("/new" if renames == 2 else "/old") in capsys.readouterr().out
    assert main(["plugins", "remove", "one"]) == 0
    assert contents() == {}


def test_what_a_killed_install_left_is_cleared_by_the_next(shop):
    folder = finding.folder(config_files.load())
    (folder / ".stage-killed" / "new").mkdir(parents=True)
    shop.install("one")
    assert {path.name for path in folder.iterdir()} - {".lock"} == {"one"}


def test_an_index_on_the_web_serves_wheels_and_cannot_name_local_files(shop, capsys):
    shop.offer("one", shop.wheel("one"))
    shop.offer("two", shop.wheel("two"), url=(shop.folder / "two.whl").as_uri())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=shop.folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as web:
        threading.Thread(target=web.serve_forever, args=(0.01,), daemon=True).start()
        shop.configure({"index": f"http://127.0.0.1:{web.server_port}/index.json"})
        assert main(["plugins", "install", "one"]) == 0
        assert "only https" in refusal(capsys, "install", "two")
        web.shutdown()


@given(st.text("a./\\: C", max_size=8))
def test_a_safe_path_stays_inside_on_every_system(path):
    if installing.is_safe_path(path):
        assert posixpath.normpath(posixpath.join("/in", path)).startswith("/in/")
        assert ntpath.normpath(ntpath.join("D:\\in", path)).startswith("D:\\in\\")
