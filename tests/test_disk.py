import errno
import os
import stat
import subprocess
import sys

import pytest

from agent_ext import disk

KILLED = """
import os, pathlib, sys
from agent_ext.disk import write_atomically
setattr(os, sys.argv[2], lambda *_, **__: os.kill(os.getpid(), 9))
write_atomically(pathlib.Path(sys.argv[1]), b"new")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has unnamed files")
@pytest.mark.parametrize("step", ["fsync", "link", "replace"])
def test_a_kill_at_any_step_leaves_the_old_file_and_nothing_beside_it(tmp_path, step):
    (path := tmp_path / "a.txt").write_text("old")
    assert subprocess.run([sys.executable, "-c", KILLED, path, step]).returncode == -9
    assert (os.listdir(tmp_path), path.read_text()) == (["a.txt"], "old")


@pytest.mark.parametrize("lacking", ["unnamed files", "a shared mount"])
def test_a_write_lands_whatever_the_file_system_lacks(tmp_path, monkeypatch, lacking):
    def link_within(source, target, link=os.link, **options):
        if target.parent != tmp_path:
            raise OSError(errno.EXDEV, "another mount")
        link(source, target, **options)

    if lacking == "unnamed files":
        monkeypatch.setattr(disk, "_unnamed", lambda *_: None)
    monkeypatch.setattr(os, "link", link_within)
    disk.write_atomically(path := tmp_path / "a.txt", b"old", mode=0o640)
    disk.write_atomically(path, b"new")
    assert (os.listdir(tmp_path), path.read_text()) == (["a.txt"], "new")
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
