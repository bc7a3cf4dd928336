import base64
import datetime
import io
import os
import struct
import zlib

import pypdf
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from agent_ext import documents
from agent_ext.documents import images
from agent_ext.errors import ToolError
from agent_ext.outputs import MAX_IMAGE_BASE64
from tests.documents.samples import archive, paragraph, pdf, picture, word, workbook

COMPOUND = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(504)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("documents") / "file"

    def read(data, name="file"):
        path.write_bytes(data)
        return documents.read(path, name)

    return read


def opened(document):
    return Image.open(io.BytesIO(base64.b64decode(document.image.data)))


def test_the_public_documents_read_right(public_data):
    paper, letter, book = (
        documents.read(public_data / "documents" / name, name)
        for name in ("test.pdf", "test.docx", "test.xlsx")
    )
    assert "[Page 1 of 1]\n1 Introduction\nLarge language models (LLMs)" in paper.text
    assert letter.text.startswith("# AutoGen: Enabling") and "\n# Abstract\n" in letter.text
    assert "| 49e168b7-d2ae-407f-a055-2167576f39a1 |" in letter.text
    assert book.text.startswith("[Sheet: Sheet1]\nAlpha,Beta,Gamma,Delta\n89,82,100,12\n")
    assert book.text.endswith("13,14,15,affc7dad-52dc-4b98-9b5d-51e65d8a8ad0")


def test_a_partly_scanned_pdf_names_the_pages_that_were_not_read(read):
    document = read(pdf("First words", None, "Last words"))
    assert document.text == "[Page 1 of 3]\nFirst words\n[Page 2 of 3]\n\n[Page 3 of 3]\nLast words"
    assert document.warning.endswith("not read: 2.")


def encrypted(password):
    writer = pypdf.PdfWriter(clone_from=io.BytesIO(pdf("Locked words")))
    writer.encrypt(password, "owner")
    writer.write(data := io.BytesIO())
    return data.getvalue()


def test_a_pdf_that_only_restricts_editing_is_read(read):
    assert "Locked words" in read(encrypted("")).text


def claiming_pixels(side):
    png = bytearray(picture())
    png[16:24] = struct.pack(">II", side, side)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    return bytes(png)


def claiming_bytes(size):
    data = bytearray(word(paragraph("x")))
    struct.pack_into("<I", data, data.index(b"PK\x01\x02") + 24, size)
    return bytes(data)


UNUSABLE = {
    "scanned pdf": (lambda: pdf(None, None), "is scanned"),
    "scanned docx": (lambda: word("<w:p><w:r><w:blip/></w:r></w:p>"), "is scanned"),
    "encrypted pdf": (lambda: encrypted("secret"), "is encrypted"),
    "encrypted office": (lambda: COMPOUND + "EncryptedPackage\0".encode("utf-16-le"), "is encrypted"),
    "old word": (lambda: COMPOUND + "WordDocument\0".encode("utf-16-le"), "old Office format"),
    "cut pdf": (lambda: pdf("words")[:300], "is damaged"),
    "cut xlsx": (lambda: workbook(a=[[1]])[:-100], "is damaged"),
    "cut png": (lambda: picture((400, 400))[:200], "is damaged"),
    "broken xml": (lambda: word("<w:p>"), "is damaged"),
    "error page": (lambda: b"<html>404</html>", "doesn't fit its name"),
    "slides": (lambda: archive({"ppt/presentation.xml": ""}), "export slides"),
    "heic": (lambda: b"\0\0\0\x18ftypheic" + bytes(40), "Export it as JPEG"),
    "image bomb": (lambda: claiming_pixels(50_000), "50,000 by 50,000 pixels"),
    "zip bomb": (lambda: claiming_bytes(4_000_000_000), "unpacks to 4,000,000,000 bytes"),
}


@pytest.mark.parametrize("case", UNUSABLE)
def test_an_unusable_file_gets_a_message_that_names_it_and_the_cause(read, case):
    make, cause = UNUSABLE[case]
    with pytest.raises(ToolError, match=f"^report .*{cause}"):
        read(make(), "report")


SOUND = [picture(), picture(format="JPEG"), word(paragraph("x")), b"%PDF-1.4\n" + bytes(50)]


@given(st.sampled_from(SOUND), st.integers(0, 400), st.binary(min_size=1, max_size=4))
def test_damage_anywhere_gives_a_document_or_a_message(read, data, at, noise):
    try:
        assert read(data[:at] + noise + data[at + len(noise) :]).kind in ("image", "word")
    except ToolError as error:
        assert str(error).startswith("file ")


def test_word_keeps_numbering_tables_and_notes_and_accepts_tracked_changes(read):
    def item(text, depth):
        return paragraph(text, f'<w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="1"/></w:numPr>')

    def cell(text, span=1):
        return f'<w:tc><w:tcPr><w:gridSpan w:val="{span}"/></w:tcPr>{paragraph(text)}</w:tc>'

    changed = (
        "<w:p><w:del><w:r><w:delText>5</w:delText></w:r></w:del><w:ins><w:r><w:t>10</w:t></w:r></w:ins>"
        '<w:r><w:rPr><w:vertAlign w:val="superscript"/></w:rPr><w:t>2</w:t></w:r>'
        '<w:r><w:footnoteReference w:id="2"/></w:r></w:p>'
    )
    table = f"<w:tbl><w:tr>{cell('wide', 2)}</w:tr><w:tr>{cell('a|b')}{cell('c')}</w:tr></w:tbl>"
    levels = "".join(
        f'<w:lvl w:ilvl="{depth}"><w:numFmt w:val="{form}"/><w:lvlText w:val="{text}"/></w:lvl>'
        for depth, (form, text) in enumerate([("decimal", "%1."), ("lowerLetter", "%1(%2)")])
    )
    document = word(
        item("One", 0) + item("Sub", 1) + item("Two", 0) + item("Sub", 1) + changed + table,
        numbering=f'<w:abstractNum w:abstractNumId="7">{levels}</w:abstractNum>'
        '<w:num w:numId="1"><w:abstractNumId w:val="7"/></w:num>',
        footnotes=f'<w:footnote w:id="2">{paragraph("Roughly")}</w:footnote>',
    )
    assert read(document).text.splitlines() == [
        *("1. One", "  1(a) Sub", "2. Two", "  2(a) Sub", "10^(2)[^footnote 2]"),
        *("| wide |  |", "| --- | --- |", r"| a\|b | c |", "[^footnote 2]: Roughly"),
    ]


def test_cells_read_as_they_were_typed(read):
    row = ["007", 3, 0.1 + 0.2, datetime.date(2024, 2, 1), True, "a,b"]
    text = read(workbook(first=[row], blank=[], far={"C5": "x"})).text
    assert text.splitlines()[:4] == [
        "[Sheet: first]",
        '007,3,0.3,2024-02-01,TRUE,"a,b"',
        "[Sheet: blank]",
        "[Sheet: far]",
    ]
    assert text.endswith("x")


def test_a_photo_is_turned_upright_and_scaled_and_loses_its_location(read):
    photo = Image.new("RGB", (3000, 1500), "blue")
    photo.paste("red", (0, 0, 1500, 1500))
    exif = Image.Exif()
    exif[0x0112] = 6  # Turn a quarter clockwise to view.
    exif.get_ifd(0x8825)[1] = "N"
    photo.save(data := io.BytesIO(), "JPEG", exif=exif)
    shown = opened(read(data.getvalue()))
    assert shown.size == (1000, 2000) and not shown.getexif()
    assert shown.getpixel((500, 10))[0] > 200 > shown.getpixel((500, 1990))[0]


def test_an_image_that_will_not_compress_still_fits(read):
    noise = Image.frombytes("RGB", (1300, 1300), os.urandom(1300 * 1300 * 3))
    noise.save(data := io.BytesIO(), "BMP")
    document = read(data.getvalue())
    assert len(document.image.data) <= MAX_IMAGE_BASE64 and max(opened(document).size) <= images.MAX_SIDE


@pytest.mark.parametrize(
    ("mode", "ground", "ink"), [("RGBA", 0, "black"), ("RGBA", 0, "white"), ("I;16", 900, 4000)]
)
def test_transparent_and_deep_images_keep_their_contrast(read, mode, ground, ink):
    image = Image.new(mode, (2, 1), ground)
    image.paste(Image.new(mode, (1, 1), ink))
    image.save(data := io.BytesIO(), "PNG")
    darkest, lightest = opened(read(data.getvalue())).convert("L").getextrema()
    assert lightest - darkest > 250
