import itertools
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import msgspec
import pytest

from agent_ext.errors import ToolError
from agent_ext.secrets import Secrets
from agent_ext.tools import command, files, find, matching
from agent_ext.tools.find import grep, list_directory, search
from agent_ext.tools.walk import glob_matcher
from agent_ext.workspace import Workspace


@pytest.fixture
def tree(root):
    unseen = ".env .git/d.txt private/e.txt node_modules/f.txt env/pyvenv.cfg ../g.txt"
    for name in ["a.txt", "src/b.py", "src/deep/c.py", *unseen.split()]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("needle\n")
    links = {
        "out": "..",
        "out.txt": "../g.txt",
        "shy.txt": ".env",
        "git": ".git",
        "own": "private",
        "src/up": "..",
    }
    for name, target in links.items():
        (root / name).symlink_to(target)
    (root / "binary").write_bytes(b"\0\0\0\1needle")
    os.mkfifo(root / "pipe")


async def lines(call, tool, **arguments):
    return (await call(tool, **arguments)).text.split("\n")


async def test_walks_keep_out_of_hidden_protected_and_outside_paths(call, tree):
    assert await lines(call, search, pattern="*.{txt,py,cfg}") == ["a.txt", "src/b.py", "src/deep/c.py"]
    hits = [line for line in await lines(call, grep, pattern="needle") if "not searched" not in line]
    assert hits == ["a.txt:1:needle", "src/b.py:1:needle", "src/deep/c.py:1:needle"]
    assert await lines(call, list_directory) == [
        *("a.txt (7 B)", "binary (10 B)", "env/", "node_modules/", "pipe (0 B)", "src/"),
        "[8 hidden or out of bounds]",
    ]


async def test_what_walks_skip_is_searched_when_aimed_at(call, describe, tree, root):
    for path, hit in {
        ".git": ".git/d.txt:1",
        "node_modules": "node_modules/f.txt:1",
        "binary": "binary:1",
    }.items():
        assert (await call(grep, pattern="needle", path=path)).text.startswith(hit)
    for tool, arguments in [(grep, {"pattern": "x"}), (search, {"pattern": "x"}), (list_directory, {})]:
        assert (await describe(tool, path="git", **arguments)).reads == (root / ".git",)


async def test_names_are_found_by_a_part_in_any_case(call, tree):
    assert await lines(call, search, pattern="DEE") == ["src/deep/"]
    assert await lines(call, search, pattern="deep/c") == ["src/deep/c.py"]
    assert (await call(search, pattern="absent")).text.startswith("No matches")


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("*.PY", "a.py s/b.py s/t/c.py"),
        ("**/*.py", "a.py s/b.py s/t/c.py"),
        ("./*.py", "a.py"),
        ("s/*.py", "s/b.py"),
        ("s/**", "s/b.py s/t/c.py"),
        ("{a,c}.{py,md}", "a.py s/t/c.py"),
        ("**/" * 200 + "*a" * 50, ""),
    ],
    ids=range(7),
)
def test_globs_work_as_in_a_shell(glob, expected):
    assert (
        list(filter(glob_matcher(glob), ["a.py", "s/b.py", "s/t/c.py", "a" * 200 + "b"])) == expected.split()
    )


@pytest.mark.parametrize("tool", [list_directory, search, grep], ids=lambda tool: tool.name)
async def test_pages_hold_every_hit_once(call, context, root, tool):
    context.settings.limits.result_characters = 500
    for name in (names := [f"file{n:02}" for n in range(40)]):
        (root / name).write_text("file")
    found, more = [], [0]
    while more:
        text = (
            await call(tool, offset=int(more[0]), **{} if tool is list_directory else {"pattern": "file"})
        ).text
        assert len(text) <= 500
        found += re.findall(r"file\d+", text)
        more = re.findall(r"offset=(\d+)", text)
    assert found == names


async def test_grep_filters_shows_surroundings_and_cuts_long_lines(call, root):
    (root / "a.csv").write_bytes("one\r\nZoë\r\nthree\r\nfour".encode("utf-16"))
    (root / "b.js").write_text("x" * 400_000 + "zoë" + "y" * 400_000)
    found = await lines(call, grep, pattern="^zoë$", glob="*.csv", ignore_case=True, around=1)
    assert found == ["a.csv-1-one", "a.csv:2:Zoë", "a.csv-3-three"]
    assert await lines(call, grep, pattern="zoë") == [f"b.js:1:…{'x' * 100}zoë{'y' * 197}…"]


async def test_accents_are_found_however_they_are_stored(call, root):
    (root / "Zoe\u0308.txt").write_text("Zu\u0308rich")
    assert await lines(call, search, pattern="zoë") == ["Zoe\u0308.txt"]
    assert await lines(call, grep, pattern="Zürich", glob="Zoë*") == ["Zoe\u0308.txt:1:Zürich"]
    await call(files.edit_file, path="Zoe\u0308.txt", old="Zürich", new="Bern")
    assert (root / "Zoe\u0308.txt").read_text() == "Bern"


async def test_grep_cannot_spell_out_a_key(call, root, key):
    (root / "f").write_text(f"k={key}\n-----BEGIN PRIVATE KEY-----\nMIIE\n-----END PRIVATE KEY-----\nlast\n")
    assert await lines(call, grep, pattern=f"k={key[:3]}|MIIE|last") == ["f:5:last"]


async def test_grep_imports_nothing_from_the_workspace(call, root, monkeypatch):
    (root / "pickle.py").write_text("raise SystemExit('planted')")
    monkeypatch.chdir(root)
    assert (await call(grep, pattern="planted")).text.startswith("pickle.py:1:")


async def test_bad_and_endless_patterns_say_what_to_do(call, root, monkeypatch):
    (root / "f").write_text("a" * 100 + "!")
    with pytest.raises(ToolError, match="Not a regular expression"):
        await call(grep, pattern="f(")
    monkeypatch.setattr(find, "SEARCH_SECONDS", 0.4)
    with pytest.raises(ToolError, match="didn't finish"):
        await call(grep, pattern="(a+)+$")


def test_a_search_that_runs_out_of_time_keeps_what_it_found(root, monkeypatch):
    (root / "a").write_text("hit")
    (root / "b").write_text("hit")
    clock = itertools.count()
    monkeypatch.setattr(matching, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    query = matching.Query(Workspace(root), Secrets(), root, "hit", "", False, 0)
    assert query.page(0, 1000, seconds=3) == (["a:1:hit"], False)


def test_the_work_of_a_child_does_without_the_servers_imports():
    code = (
        "import sys, agent_ext.child_main; from agent_ext.tools import matching, survey; print(*sys.modules)"
    )
    assert not {"asyncio", "traitlets"} & set(
        subprocess.check_output([sys.executable, "-c", code], text=True).split()
    )


def test_the_seven_tools_are_told_in_under_3000_bytes():
    tools = [
        files.read_file,
        files.write_file,
        files.edit_file,
        list_directory,
        search,
        grep,
        command.execute_command,
    ]
    assert len(msgspec.json.encode([tool.spec for tool in tools])) < 3000
