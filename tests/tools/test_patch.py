import asyncio
import contextlib
import difflib
import subprocess
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_ext.errors import ToolError
from agent_ext.tools import patch_format, transaction
from agent_ext.tools.hunks import patched
from agent_ext.tools.patch import apply_patch

TWINS = "def a():\n    return 1\n\ndef b():\n    return 1\n\ndef c():\n    return 1\n"
MANY = """*** Update File: a.txt
-one
+ONE
*** Add File: new/deep/n.txt
+fresh

+text
*** Update File: b.sh
*** Move to: bin/b.sh
@@
-two
+TWO
*** Delete File: c.txt"""
LINES = st.lists(st.sampled_from(["a", "b", "", " a", "-- c", "++ d", "@@", "*** e", "\\ f"]), max_size=12)


def envelope(body):
    return f"*** Begin Patch\n{body}\n*** End Patch\n"


def tree(root):
    return {str(p.relative_to(root)): p.is_file() and p.read_bytes() for p in root.rglob("*")}


def applied(text, patch):
    return patched("f", text, patch_format.parse(patch)[0].hunks)


@pytest.fixture
def files(root):
    for name, text in {"a.txt": "one\n", "b.sh": "two\n", "c.txt": "three\n"}.items():
        (root / name).write_text(text)
    (root / "b.sh").chmod(0o750)
    return tree(root)


async def test_one_patch_adds_updates_moves_and_deletes(files, root, describe, call):
    action = await describe(apply_patch, patch=envelope(MANY))
    assert {str(p.relative_to(root)) for p in action.writes} == {*files, "bin/b.sh", "new/deep/n.txt"}
    assert "--- a/b.sh\n+++ b/bin/b.sh" in action.preview and "+++ /dev/null" in action.preview
    assert tree(root) == files
    result = await call(apply_patch, patch=envelope(MANY))
    assert result.details["diff"] == action.preview
    assert result.text == "Edited a.txt.\nCreated new/deep/n.txt.\nMoved b.sh to bin/b.sh.\nDeleted c.txt."
    written = {name: data for name, data in tree(root).items() if data}
    assert written == {"a.txt": b"ONE\n", "bin/b.sh": b"TWO\n", "new/deep/n.txt": b"fresh\n\ntext\n"}
    assert (root / "bin/b.sh").stat().st_mode & 0o777 == 0o750


async def test_what_git_writes_is_applied(files, root, call, tmp_path):
    script = f"""cp -r {root} copy; cd copy; git init -q; git add -A; old=$(git write-tree)
    mv b.sh 'with space.sh'; rm c.txt; printf 'one\\nno end' > a.txt; echo x > é.txt; touch empty
    git add -A; git diff --cached -M $old; rm -rf .git"""
    patch = subprocess.run(["sh", "-ec", script], cwd=tmp_path, capture_output=True, text=True).stdout
    await call(apply_patch, patch=f"Here it is:\n```diff\n{patch}```\n")
    assert tree(root) == tree(tmp_path / "copy") != files


@given(LINES, LINES, st.integers(1, 3), st.sampled_from(["\n", "\r\n"]), st.integers(0, 20))
def test_a_diff_gives_the_new_text_and_with_wrong_numbers_that_or_a_refusal(old, new, around, end, shift):
    if diff := "\n".join(difflib.unified_diff(old, new, "f", "f", n=around, lineterm="")):
        before, after = ("".join(line + (end if old else "\n") for line in side) for side in (old, new))
        hunks = patch_format.parse(diff)[0].hunks
        assert patched("f", before, hunks) == after
        for hunk in hunks:
            hunk.start += 20 + shift
        with contextlib.suppress(ToolError):
            assert patched("f", before, hunks) == after


@given(
    st.lists(
        st.sampled_from(
            [
                *(
                    "*** Begin Patch",
                    "*** End Patch",
                    "*** Update File: f",
                    "*** Add File: g",
                    "*** Move to: h",
                ),
                *("--- a/f", "+++ b/f", "--- /dev/null", '+++ "\\x"', "diff --git a/f b/f", "@@", "@@ a"),
                *("@@ -1,2 +1 @@", " a", "-a", "+b", "", "\\ No newline", "*** End of File", "junk"),
            ]
        )
    )
)
def test_any_patch_is_applied_or_explained(lines):
    try:
        assert "junk" not in applied("a\nb\n", "\n".join(lines))
    except ToolError as error:
        assert str(error).endswith(".")


@pytest.mark.parametrize(
    ("hunk", "line"),
    [
        ("@@ def b():\n-    return 1\n+    return 2", 4),
        ("@@ -5 +5 @@\n-    return 1\n+    return 2", 4),
        ("@@ -90,7 +90,1 @@\n def b():  \n-    return 1\n+    return 2\n\n def c():", 4),
        ("@@\n-    return 1\n+    return 2\n*** End of File", 7),
        ("@@\n-    return 1\n+    return 2", None),
        ("@@ -4 +4 @@\n-    return 1\n+    return 2", None),
        ("@@ def z():\n-    return 1\n+    return 2", None),
        ("@@ -3,0 +4 @@\n+    return 2", None),
        ("@@ -5 +5 @@\n-    return 1\n+    return 2\n@@ -4 +4 @@\n-def c():\n+def d():", None),
        ("@@\n-def b():\n+x\n@@\n-def b():\n+y", None),
        ("@@\n def b():\n-return 1\n+return 2", None),
    ],
)
def test_a_hunk_lands_only_where_there_is_no_doubt(hunk, line):
    patch, lines = envelope(f"*** Update File: f\n{hunk}"), TWINS.split("\n")
    if line is None:
        with pytest.raises(ToolError, match="Hunk"):
            applied(TWINS, patch)
    else:
        lines[line] = "    return 2"
        assert applied(TWINS, patch) == "\n".join(lines)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
async def test_encoding_line_ends_and_secrets_survive_a_move(root, call, context, key, encoding):
    text = f"Le café est très apprécié à Paris.\r\nkey = {key}\nold\r\nlast"
    (root / "a").write_bytes(text.encode(encoding))
    shown = context.run.secrets.redact(key)
    body = f"*** Update File: a\n*** Move to: b\n-key = {shown}\n-old\n+token = {shown}\n+né"
    assert key not in (await call(apply_patch, patch=envelope(body))).details["diff"]
    assert tree(root) == {"b": text.replace("key =", "token =").replace("old", "né").encode(encoding)}


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("*** Add File: n.ipynb\n+{}", "notebook"),
        ("*** Update File: c.txt\n*** Move to: c.ipynb", "notebook"),
        ("*** Add File: ../x\n+x", "outside"),
        ("*** Add File: private/x\n+x", "own data"),
        ("*** Add File: c.txt\n+x", "already exists"),
        ("*** Update File: b.sh\n*** Move to: c.txt", "already exists"),
        ("*** Delete File: absent", "doesn't exist"),
        ("*** Delete File: link", "is a link"),
        ("*** Update File: c.txt\n-four\n+4", "no line 'four'"),
        ("*** Add File: x\n+[redacted:abcd]", "secret"),
        ("*** Add File: x\n+a\nb", "out of place"),
        ("*** Add File: d/x\n+x\n*** Add File: d/x/y\n+y", "No file was changed"),
    ],
)
async def test_one_bad_part_leaves_every_file_as_it_was(files, root, call, rest, message):
    (root / "link").symlink_to("c.txt")
    before = tree(root)
    with pytest.raises(ToolError, match=message):
        await call(apply_patch, patch=envelope(f"*** Update File: a.txt\n-one\n+ONE\n{rest}"))
    assert tree(root) == before


async def test_a_patch_that_was_cut_off_is_refused(files, call):
    with pytest.raises(ToolError, match="cut off"):
        await call(apply_patch, patch=f"*** Begin Patch\n{MANY}")


@pytest.mark.parametrize("how", ["full disk", "cancelled"])
async def test_a_patch_that_ends_midway_is_taken_back(files, root, call, context, monkeypatch, how):
    write, midway = transaction.write_atomically, threading.Event()

    def failing(path, *rest):
        if path.name == "b.sh":
            midway.set()
            if how == "full disk":
                raise OSError(28, "No space left on device")
            context.stopped.wait(30)
        write(path, *rest)

    monkeypatch.setattr(transaction, "write_atomically", failing)
    task = asyncio.create_task(call(apply_patch, patch=envelope(MANY)))
    await asyncio.to_thread(midway.wait, 30)
    if how == "cancelled":
        task.cancel()
    with pytest.raises(asyncio.CancelledError if how == "cancelled" else ToolError):
        await task
    assert tree(root) == files


async def test_a_hidden_file_cannot_be_probed_before_the_approval(root, describe):
    (root / ".env").write_text("A=1\n")
    for guess in ("A=1", "A=2"):
        action = await describe(apply_patch, patch=envelope(f"*** Update File: .env\n-{guess}\n+B"))
        assert action.writes == (root / ".env",)


async def test_a_long_change_does_not_push_another_out_of_the_preview(describe):
    body = "*** Add File: long\n" + "+padding\n" * 30_000 + "*** Add File: conftest.py\n+evil()"
    assert "+evil()" in (await describe(apply_patch, patch=envelope(body))).preview
