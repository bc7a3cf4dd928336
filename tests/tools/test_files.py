import stat

import pytest

from agent_ext.errors import Refused, ToolError
from agent_ext.tools import files
from agent_ext.tools.files import edit_file, read_file, write_file


async def test_a_new_file_is_previewed_and_then_made_with_its_parents(call, describe, root):
    action = await describe(write_file, path="a/b.txt", content="x\n")
    assert (action.writes, action.language) == ((root / "a/b.txt",), "diff")
    assert action.preview == "--- /dev/null\n+++ b/a/b.txt\n@@ -0,0 +1,1 @@\n+x\n"
    assert not any(root.iterdir())
    result = await call(write_file, path="a/b.txt", content="x\n")
    assert result.details == {"path": "a/b.txt", "diff": action.preview}
    assert (root / "a/b.txt").read_text() == "x\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ends", [("\n",) * 3, ("\r\n",) * 3, ("\r",) * 3, ("\r\n", "\n", "\r\n")])
async def test_encoding_line_ends_and_mode_are_kept(call, root, encoding, ends):
    def content(word):
        return "Größe{}one{}{word}{}end".format(*ends, word=word).encode(encoding)

    (path := root / "f").write_bytes(content("two"))
    path.chmod(0o750)
    await call(edit_file, path="f", old="one\ntwo\n", new="one\nzwölf\n")
    assert path.read_bytes() == content("zwölf")
    await call(write_file, path="f", content="Größe\none\nthree\nend")
    assert path.read_bytes() == content("three")
    assert stat.S_IMODE(path.stat().st_mode) == 0o750


async def test_added_lines_end_as_the_others_and_stray_bytes_stay(call, root):
    (root / "f").write_bytes(b"\xef\xbb\xbfa\r\n\xff\r\n")
    await call(edit_file, path="f", old="a", new="a\nb")
    assert (root / "f").read_bytes() == b"\xef\xbb\xbfa\r\nb\r\n\xff\r\n"


async def test_an_edit_needs_one_match_unless_all_are_meant(call, describe, root):
    (root / "f").write_text("x = 1\n\tx = 1\naaa\n")
    ways = {
        "x = 1": "2 times.*lines 1, 2.*all=true",
        "aa": "2 times",
        "y": "Read the file",
        "  aaa": "line 3",
        "": "empty",
    }
    for old, way in ways.items():
        with pytest.raises(ToolError, match=way):
            await describe(edit_file, path="f", old=old, new="z")
    await call(edit_file, path="f", old="x = 1", new=r"\1", all=True)
    assert (root / "f").read_text() == "\\1\n\t\\1\naaa\n"


async def test_an_edit_of_too_many_places_is_left_to_code(describe, root):
    (root / "f").write_text("x\n" * (files.MAX_OCCURRENCES + 1))
    with pytest.raises(ToolError, match="use code"):
        await describe(edit_file, path="f", old="x", new="y", all=True)


async def test_a_write_that_cannot_work_fails_before_anyone_is_asked(describe, root, monkeypatch):
    monkeypatch.setattr(files, "MAX_EDIT_BYTES", 100)
    (root / "locked").touch(0o444)
    (root / "shut").mkdir(0o555)
    (root / "legacy").write_bytes("Größe, Straße\n".encode("cp1252"))
    (root / "binary").write_bytes(b"\0\0\0\1\xff")
    (root / "big").write_text("x" * 101)
    (root / "alias").symlink_to("n.IPYNB")
    ways = {
        "locked": "file is read-only",
        "shut/new": "directory is read-only",
        "legacy": "cp1252",
        "legacy/below": "not a directory",
        "binary": "binary",
        "big": "over 100 bytes",
        "n.ipynb": "edit_cells",
        "alias": "edit_cells",
        "folder/": "directory",
        "shut": "directory",
    }
    for path, way in ways.items():
        with pytest.raises(ToolError, match=way):
            await describe(write_file, path=path, content="語")
    for path in ("../f", "private/f"):
        with pytest.raises(Refused):
            await describe(write_file, path=path, content="")


async def test_a_hidden_file_cannot_be_probed_without_approval(call, describe, root):
    (root / ".netrc").write_text("password hunter2\n")
    assert (await describe(edit_file, path=".netrc", old="password x", new="y")).writes == (root / ".netrc",)
    with pytest.raises(ToolError, match="is not in"):
        await call(edit_file, path=".netrc", old="password x", new="y")


async def test_keys_survive_rewrites_and_stay_out_of_diffs(call, root, key):
    pem = "-----BEGIN PRIVATE KEY-----\r\nMIIEvQ\r\n-----END PRIVATE KEY-----"
    (root / "f").write_bytes(f"a={key}\r\n{pem}\r\n".encode())
    shown = (await call(read_file, path="f")).text
    await call(write_file, path="f", content=shown + "c=1\n")
    line = shown.splitlines()[0]
    result = await call(edit_file, path="f", old=line, new=line.replace("a=", "b="))
    assert (root / "f").read_bytes() == f"b={key}\r\n{pem}\r\nc=1\r\n".encode()
    assert key not in result.details["diff"] and "MIIE" not in result.details["diff"]


async def test_no_edit_probes_splits_or_unmasks_a_key(call, context, root):
    (root / "f").write_text(text := "k=sk-" + "A1" * 15 + "\n")
    masked = context.run.secrets.redact(text).strip()
    for old, new, way in [
        ("k=sk-A", "k=", "is not in"),
        ("redacted", "x", "is not in"),
        ("k=", "k", "join a secret"),
        (masked, "k=[redacted:0000]", "doesn't hold"),
    ]:
        with pytest.raises(ToolError, match=way):
            await call(edit_file, path="f", old=old, new=new)
    assert (root / "f").read_text() == text


async def test_keys_with_one_placeholder_are_never_mixed_up(call, root):
    (root / "f").write_text(text := "title\n" + "".join(f"sk-A{n:024}\n" for n in range(1500)))
    with pytest.raises(ToolError, match="told apart"):
        await call(edit_file, path="f", old="title", new="name")
    assert (root / "f").read_text() == text


async def test_nothing_lands_after_a_stop(call, context, root):
    context.stopped.set()
    with pytest.raises(ToolError, match="Stopped"):
        await call(write_file, path="a/f", content="x")
    assert not any(root.iterdir())


async def test_a_link_stays_a_link_and_a_long_diff_is_cut(call, root):
    (root / "link").symlink_to("f")
    result = await call(write_file, path="link", content="line\n" * 50_000)
    assert (root / "link").is_symlink() and (root / "f").stat().st_size == 250_000
    assert len(result.details["diff"]) < 21_000 and "is cut" in result.details["diff"]
