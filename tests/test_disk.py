import errno
import os
import stat
import struct
import subprocess
import sys

import pytest

from agent_ext import disk

ACL = "system.posix_acl_access"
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


@pytest.mark.skipif(sys.platform != "linux", reason="the ACLs are Linux's")
def test_a_replaced_file_is_shared_with_those_that_it_was_and_no_others(tmp_path):
    def acl_for(user):
        entries = [(1, 6, -1), (2, 4, user), (4, 4, -1), (16, 4, -1), (32, 0, -1)]
        return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)

    own, shared, new = (tmp_path / name for name in ("own", "shared", "new"))
    own.touch(0o640)
    shared.touch(0o640)
    try:
        os.setxattr(shared, ACL, acl_for(1001))
    except OSError:
        pytest.skip("this file system has no ACLs")
    os.setxattr(tmp_path, "system.posix_acl_default", acl_for(1002))
    for path in (own, shared, new):
        disk.write_atomically(path, b"new")
    assert ACL not in os.listxattr(own)
    assert (os.getxattr(shared, ACL), os.getxattr(new, ACL)) == (acl_for(1001), acl_for(1002))
