import os
import re

import pytest

from agent_ext.errors import Refused, ToolError
from agent_ext.tools import reading, redacted
from agent_ext.tools.files import read_file
from tests.documents.samples import paragraph, pdf, picture, word

PEM = "-----BEGIN PRIVATE KEY-----\n" + "MIIEvQIBADANBgkq\n" * 20 + "-----END PRIVATE KEY-----"


async def pages(call, path):
    """The whole file, by doing as each page says."""
    text, place = "", {}
    while True:
        page = (await call(read_file, path=path, **place)).text
        assert len(page) <= 500
        more = re.search(r"(\n\[Line \d+ is cut here|\[Lines [\d-]+)\. Go on with (.*)\.\]$", page)
        if not more:
            return text + page
        text += page[: more.start()]
        place = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", more[2])}


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
async def test_pages_add_up_to_the_redacted_file(call, context, root, key, monkeypatch, end):
    monkeypatch.setattr(redacted, "_BLOCK_BYTES", 1499)
    monkeypatch.setattr(redacted, "MARGIN", 600)
    context.settings.limits.result_characters = 500
    text = (f"é\n\n{'x' * 240}{key}{'語' * 700}\nkey: {PEM} after\n" * 4 + "last").replace("\n", end)
    (root / "f").write_bytes(text.encode())
    assert await pages(call, "f") == context.run.secrets.redact(text).replace(end, "\n")


async def test_no_offset_shows_part_of_a_key_and_later_lines_keep_their_numbers(call, root):
    (root / "f").write_text(f"{PEM}\nline 23\n")
    for offset in range(1, 23):
        assert "MIIE" not in (await call(read_file, path="f", offset=offset)).text
    assert (await call(read_file, path="f", offset=23)).text == "line 23\n"


async def test_offset_and_limit_pick_lines(call, root):
    (root / "f").write_text("a\nb\nc\nd\n")
    assert (
        await call(read_file, path="f", offset=2, limit=2)
    ).text == "b\nc\n[Lines 2-3. Go on with offset=4.]"
    assert (await call(read_file, path="f", offset=3, limit=2)).text == "c\nd\n"
    with pytest.raises(ToolError, match="has 4 lines"):
        await call(read_file, path="f", offset=5)


async def test_a_page_of_a_huge_file_reads_only_its_beginning(call, root):
    (root / "f").write_text("row\n" * 300_000)
    os.truncate(root / "f", 200_000_000_000)
    assert (await call(read_file, path="f", limit=1)).text.startswith("row\n[Lines 1-1.")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        *(("a,b\nZoë,1\n", encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        ("page = '<meta charset=\"iso-8859-1\">é'\n", "utf-8"),
        ("\x1b[31mrouge\x1b[0m, doré\n", "utf-8"),
        *((f"place,{unit}\nOslo,3\n", "cp1252") for unit in ("°C", "£", "m³", "µg", "¥", "¼")),
        ("Zażółć gęślą jaźń, miasto Łódź\n", "cp1250"),
        ("# coding: latin-1\nx = 'é'\n", "utf-8"),
        ("A stray NUL, as fixed-width exports leave them, is text\0\n", "utf-8"),
        ("+/v8 is not UTF-7\n", "utf-8"),
        ("name,city\nJosé,São Paulo\nZoë,Zürich\n", "cp1252"),
        ("café = 1\n", "cp1252"),
        ("Привет, мир! Это тестовый файл.\n", "cp1251"),
        ("地区,销售额\n华东,100\n华北,200\n", "gbk"),
        ("こんにちは、世界。これはテストです。\n", "cp932"),
    ],
)
async def test_text_is_read_in_its_encoding_and_a_guess_is_called_one(call, root, text, encoding):
    (root / "f").write_bytes(text.encode(encoding))
    shown, _, note = (await call(read_file, path="f")).text.partition("\n[Not UTF-8")
    assert shown == text
    assert bool(note) != encoding.startswith("utf")


async def test_a_sample_that_ends_within_a_character_is_still_utf_8(call, root):
    (root / "f").write_text("語語語語\n" * 100_000)
    assert (await call(read_file, path="f", limit=1)).text == "語語語語\n[Lines 1-1. Go on with offset=2.]"


@pytest.mark.parametrize("encoding", ["utf-16-be", "utf-32"])
async def test_wide_text_that_cannot_be_told_is_refused_and_not_garbled(call, root, encoding):
    (root / "f").write_bytes("a,b\nZoë,1\n".encode(encoding))
    with pytest.raises(ToolError, match="with code"):
        await call(read_file, path="f")


async def test_a_long_document_is_parsed_once_for_all_its_pages(call, root, monkeypatch):
    (root / "a.docx").write_bytes(word(paragraph("old") * 10_000))
    await call(read_file, path="a.docx")
    with monkeypatch.context() as patch:
        patch.setattr(reading, "parsed", None)
        assert (await call(read_file, path="a.docx", offset=10_000)).text == "old"
    (root / "a.docx").write_bytes(word(paragraph("new")))
    assert (await call(read_file, path="a.docx")).text == "new"


async def test_an_image_comes_back_as_one_scaled(call, root):
    (root / "plot").write_bytes(picture((4000, 100)))
    result = await call(read_file, path="plot")
    assert result.text.startswith("plot: 2000 by 50 pixels") and result.images[0].media_type == "image/png"


async def test_a_document_is_paged_as_redacted_text(call, root, key):
    (root / "a.pdf").write_bytes(pdf("First", f"Second {key}", None))
    text = (await call(read_file, path="a.pdf", offset=3, limit=2)).text
    assert text.startswith("[Page 2 of 3]\nSecond [redacted:") and "offset=5" in text and "scanned" in text


async def test_what_is_not_text_gets_an_error_with_a_way_out(call, root):
    (root / "data.bin").write_bytes(bytes(range(256)))
    (root / "loop").symlink_to("loop")
    os.mkfifo(root / "pipe")
    ways = {
        "data.bin": "binary file of 256 bytes",
        ".": "list_directory",
        "pipe": "a pipe",
        "date.bin": "Did you mean data.bin",
        "loop": "symbolic links",
        "x" * 300: "too long",
    }
    for path, way in ways.items():
        with pytest.raises(ToolError, match=way):
            await call(read_file, path=path)


async def test_a_link_is_judged_by_where_it_leads(describe, root):
    (root / "out").symlink_to(root.parent)
    (root / "plain").symlink_to(".env")
    assert (await describe(read_file, path="plain")).reads == (root / ".env",)
    with pytest.raises(Refused):
        await describe(read_file, path="out/f")
