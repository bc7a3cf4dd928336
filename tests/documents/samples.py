"""Small documents, made on the spot."""

import io
import zipfile

import matplotlib
import xlsxwriter
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from PIL import Image

WORD = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'


def picture(size=(40, 20), format="PNG", mode="RGB", colour="red", **options):
    Image.new(mode, size, colour).save(data := io.BytesIO(), format, **options)
    return data.getvalue()


def pdf(*pages):
    """A page of None is a picture alone."""
    with matplotlib.rc_context({"pdf.use14corefonts": True}), PdfPages(data := io.BytesIO()) as document:
        for text in pages:
            figure = Figure()
            figure.figimage([[0, 1], [1, 0]]) if text is None else figure.text(0.1, 0.5, text)
            document.savefig(figure)
    return data.getvalue()


def archive(parts):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in parts.items():
            file.writestr(name, content)
    return data.getvalue()


def word(body, **parts):
    parts["document"] = f"<w:body>{body}</w:body>"
    return archive({f"word/{name}.xml": f"<w:{name} {WORD}>{xml}</w:{name}>" for name, xml in parts.items()})


def paragraph(text, properties=""):
    return f"<w:p><w:pPr>{properties}</w:pPr><w:r><w:t>{text}</w:t></w:r></w:p>"


def workbook(**sheets):
    """Each sheet is a list of rows, or a dictionary from a cell's address to its value."""
    with xlsxwriter.Workbook(data := io.BytesIO(), {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            if isinstance(rows, dict):
                for address, value in rows.items():
                    sheet.write(address, value)
            else:
                for number, row in enumerate(rows):
                    sheet.write_row(number, 0, row)
    return data.getvalue()
