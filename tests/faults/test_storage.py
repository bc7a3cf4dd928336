"""Full and read-only disks, damaged files and newer formats, through the server and the CLI."""

import asyncio
import random
import shlex
import shutil
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import duckdb
import nbformat
import pytest

from agent_ext.memory import DuckStore
from agent_ext.memory.database import CONFIG
from agent_ext.messages import Message
from agent_ext.records import Entry, Session, Turn
from tests.jupyter_server import JupyterServer, configure
from tests.model_server import Reply

PROGRAM = Path(sys.executable).with_name("jupyter-agent")
DATABASE, WAL, INDEX = "memory.duckdb", "memory.duckdb.wal", "search.sqlite"
NOISE = random.Random(0).randbytes(1 << 20)
SAID = [f"needle {NOISE[n * 100 : n * 100 + 100].hex()}" for n in range(300)]


class Failed(Exception):
    """With what the user was told."""


class Rest:
    def __init__(self, server, model, workspace, data):
        self.server, self.workspace = server, str(workspace)
        server.configure(model.url, data_dir=str(data))

    def call(self, method, path, body=None, **options):
        response = self.server.request(method, path, body, **options)
        if not response.is_success:
            assert response.json()["error"] == "StoreError", response.text
            raise Failed(response.json()["message"])
        return response.json()

    def say(self, text):
        id = self.call("POST", "sessions", {"workspace": self.workspace, "name": "kept"})["id"]
        result = self.call("POST", f"sessions/{id}/chat", {"message": text})
        if result["status"] != "done":
            raise Failed(result["error"])
        return result["text"]


class Cli:
    def __init__(self, server, model, workspace, data, enter=()):
        self.command = [*enter, PROGRAM, "run", "--workspace", workspace, "--session", "kept"]
        self.environ = server.environ
        configure(server.config_dir, model.url, data_dir=str(data))

    def say(self, text):
        done = subprocess.run(self.command, input=text, env=self.environ, capture_output=True, text=True)
        assert "Traceback" not in done.stderr, done.stderr
        if done.returncode:
            assert done.returncode == 1, done
            raise Failed(done.stderr)
        return done.stdout.strip()


@pytest.fixture(params=[Rest, Cli])
def face(request, soak):
    if request.param is Cli and not (soak or "garbled header" in request.node.name):
        pytest.skip("only with --soak")
    return request.param


def sent(model):
    return [message["content"] for message in model.requests[-1]["messages"] if message["role"] == "user"]


def contents(directory):
    return {p.name: p.read_bytes() for p in directory.iterdir() if p.is_file() and p.suffix != ".lock"}


async def store_session(data, workspace, state):
    """Leave half of `SAID` checkpointed and indexed, and the rest as a crash in that `state` would."""
    store = DuckStore(data.with_name("live"))
    session = Session(workspace=str(workspace), name="kept", head="t")
    entries = [Entry(session.id, "t", at, Message("user", text)) for at, text in enumerate(SAID)]
    await store.write(
        session, Turn(id="t", session_id=session.id, parent_id=None, status="done"), *entries[:150]
    )
    await store.recall.catch_up()
    await store.close()
    for start in range(150, 300, 50):
        await store.write(*entries[start : start + 50])
        if state == "folded":
            await store.recall.catch_up()
    if state == "closed":
        await store.recall.catch_up()
        await store.close()
    shutil.copytree(data.with_name("live"), data)
    await store.close()


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def garble(start, length):
    def damage(path):
        with path.open("r+b") as file:
            file.seek(int(start * path.stat().st_size))
            file.write(NOISE[: int(length * path.stat().st_size) + 16])

    return damage


def migrate_further(path):
    with duckdb.connect(path, config=CONFIG) as db:
        db.execute("INSERT INTO migrations VALUES (1000, 'later', 0)")


def raise_storage_version(path):
    data = bytearray(path.read_bytes())
    data[12:20] = (998).to_bytes(8, "little")
    checksum = 5381
    for at in range(8, 4096, 8):
        checksum ^= int.from_bytes(data[at : at + 8], "little") * 0xBF58476D1CE4E5B9 % 2**64
    path.write_bytes(checksum.to_bytes(8, "little") + data[8:])


def raise_index_version(path):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 1000")


RESTORE, UPGRADE = "damaged, restore the whole directory", "newer .*Upgrade agent-ext"
DAMAGE = {
    "cut database": (DATABASE, "closed", cut, RESTORE),
    "garbled header": (DATABASE, "journalled", garble(0, 0), f"not a valid DuckDB.*{RESTORE}"),
    "garbled blocks": (DATABASE, "closed", garble(0.3, 0.6), f"Corrupt.*{RESTORE}"),
    "newer tables": (DATABASE, "journalled", migrate_further, UPGRADE),
    "newer DuckDB": (DATABASE, "closed", raise_storage_version, UPGRADE),
    "garbled log": (WAL, "folded", garble(0.5, 0), f"Move the damaged {WAL} away"),
    "garbled journal": ("journal", "journalled", garble(0.5, 0), "Line 2 of .* is damaged.*Remove that line"),
    "cut index": (INDEX, "closed", cut, "damaged, delete it"),
    "garbled index": (INDEX, "closed", garble(0, 0), "damaged, delete it"),
    "newer index": (INDEX, "closed", raise_index_version, UPGRADE),
}


@pytest.fixture(scope="module")
def still(tmp_path_factory):
    """A server without the upkeep that follows runs, which would open the files while a test moves them."""
    server = JupyterServer(tmp_path_factory.mktemp("still"))
    no_upkeep = "from agent_ext.engine import upkeep; upkeep.QUIET_SECONDS = 86_400"
    (server.config_dir / "jupyter_server_config.py").write_text(no_upkeep)
    with server:
        yield server


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_or_newer_file_is_named_and_kept(kind, face, still, model, tmp_path):
    name, state, damage, advice = DAMAGE[kind]
    data, folder, model.default = tmp_path / "data", still.root, "Done."
    asyncio.run(store_session(data, folder, state))
    good = (data / name).read_bytes()
    damage(data / name)
    before, user = contents(data), face(still, model, folder, data)
    with pytest.raises(Failed, match=advice) as failure:
        user.say("/search needle" if name == INDEX else "Go on")
    assert str(data / name) in str(failure.value)
    if name == "journal":
        (data / "journal.folding").replace(data / "journal")
    assert contents(data) == before
    if name in (INDEX, WAL):
        (data / name).unlink()
    else:
        (data / name).write_bytes(good)
    assert user.say("Go on") == "Done." and sent(model)[:-1] == SAID
    assert SAID[-1][:100] in user.say(f"/search {SAID[-1]}")


@pytest.mark.parametrize("damage", [cut, garble(0, 0), Path.unlink], ids=["cut", "garbled header", "gone"])
def test_damage_that_duckdb_takes_for_its_logs_end_loses_nothing(damage, server, model, folder, tmp_path):
    data, model.default = tmp_path / "data", "Done."
    asyncio.run(store_session(data, folder, "folded"))
    damage(data / WAL)
    user = Rest(server, model, folder, data)
    assert user.say("A haystack") == "Done." and sent(model)[:-1] == SAID
    assert "A haystack" in user.say("/search haystack")


class Disks:
    """Small file systems, in a mount namespace that only the processes started by `enter` are in."""

    def __init__(self, holder, server):
        self.enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        self._root, self.server = Path(f"/proc/{holder.pid}/root"), server

    def run(self, command, *paths):
        subprocess.run([*self.enter, *shlex.split(command), *paths], check=True)

    def new(self, name):
        (path := self.server.root / name).mkdir()
        self.run("mount -t tmpfs -o size=8m small", path)
        return path

    def seen(self, path):
        return self._root / path.relative_to("/")

    def fill(self, path, free=0):
        """The file that takes all but `free` bytes."""
        with (filler := self.seen(path) / "filler").open("ab", buffering=0) as file:
            with suppress(OSError):
                while True:
                    file.write(NOISE)
            file.truncate(file.tell() - free)
        return filler


@pytest.fixture(scope="module")
def disks(tmp_path_factory):
    unshare = ["unshare", "--map-root-user", "--mount", "sh", "-c", "echo; cat"]
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("there is no unshare or nsenter")
    with subprocess.Popen(unshare, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this system allows no private mounts")
        disks = Disks(holder, JupyterServer(tmp_path_factory.mktemp("disks")))
        disks.server.command[:0] = disks.enter
        with disks.server:
            yield disks


def user_on(disks, face, model, workspace, data):
    return face(disks.server, model, workspace, data, *[disks.enter] * (face is Cli))


@pytest.mark.timeout(900)
def test_a_full_data_directory_is_named_and_loses_nothing(face, disks, model, soak, capsys):
    data, model.default = disks.new(f"full-{face.__name__}"), "Done."
    user = user_on(disks, face, model, disks.server.root, data)
    long, outcomes, acknowledged = NOISE[:10_000].hex(), Counter(), []
    # With more room, a later step is the one that fails: the journal, the fold, the index, the checkpoint.
    for free in range(0, 600_000, 15_000 if face is Rest else 75_000) if soak else (0, 60_000):
        filler = disks.fill(data, free)
        for text in (f"{free} {long}", "/search needle", "/vacuum"):
            try:
                user.say(text)
                acknowledged += [text] * text.endswith(long)
                outcomes["done"] += 1
            except Failed as failure:
                assert str(data) in str(failure) and "Free some space" in str(failure)
                outcomes["refused"] += 1
        filler.unlink()
        assert user.say(f"needle {free}") == "Done."
        acknowledged.append(f"needle {free}")
        assert set(acknowledged) <= set(sent(model))
        assert f"needle {free}" in user.say(f"/search needle {free}")
        assert not list(disks.seen(data).glob("*.draft*"))
    assert outcomes["refused"]
    if soak:
        with capsys.disabled():
            print(f"\nfull disk, {face.__name__}: {dict(outcomes)}")


def test_a_read_only_data_directory_is_named(face, disks, model):
    data, model.default = disks.new(f"read-only-{face.__name__}"), "Done."
    user = user_on(disks, face, model, disks.server.root, data)
    user.say("one")
    disks.run("mount --bind -o ro", data, data)
    with pytest.raises(Failed, match=f"{data}.*[Rr]ead-only.*Make it writable"):
        user.say("two")
    disks.run("umount --lazy", data)
    assert user.say("three") == "Done." and sent(model) == ["one", "three"]


def test_a_full_workspace_keeps_its_files_whole(face, disks, model, tmp_path):
    workspace, long = disks.new(f"workspace-{face.__name__}"), NOISE[:10_000].hex()
    files = disks.seen(workspace)
    (files / "a.txt").write_text("old")
    nbformat.write(nbformat.v4.new_notebook(), files / "a.ipynb")
    calls = [
        ("edit_file", {"path": "a.txt", "old": "old", "new": long}),
        ("write_file", {"path": "new/b.txt", "content": long}),
        ("edit_cells", {"path": "a.ipynb", "edits": [{"op": "add", "source": long}]}),
    ]
    model.script(*[Reply(calls=calls), "Done."] * 2)
    user = user_on(disks, face, model, workspace, tmp_path)
    filler = disks.fill(workspace, 8192)
    before = contents(files)
    user.say("Write")
    assert all("No space left on device" in m["content"] for m in model.requests[-1]["messages"][-3:])
    assert contents(files) == before and not (files / "new").exists()
    filler.unlink()
    user.say("Again")
    assert all(long in (files / name).read_text() for name in ("a.txt", "new/b.txt", "a.ipynb"))
