"""Files as people save them. The engine runs in this process here, which is quicker."""

import csv
import datetime
import gzip
import io
import tempfile
from pathlib import Path

import duckdb
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agent_ext.errors import ToolError
from agent_ext.tools.sql import columns, local, views
from agent_ext.tools.sql.statement import Source, mentions, quoted
from tests.documents.samples import workbook

PLAIN = "zip,city,day,amount\n01234,Zürich,2024-01-15,1234.5\n90210,São Paulo,2024-02-03,-7.25\n"
COLUMNS = [("zip", "VARCHAR"), ("city", "VARCHAR"), ("day", "DATE"), ("amount", "DOUBLE")]
ROWS = [["01234", "Zürich", "2024-01-15", "1234.5"], ["90210", "São Paulo", "2024-02-03", "-7.25"]]
GERMAN = "zip;city;day;amount\r\n01234;Zürich;15.01.2024;1.234,50\r\n90210;São Paulo;03.02.2024;-7,25\r\n"


def read(data, name="f.csv"):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "data")).write_bytes(data.encode() if isinstance(data, str) else data)
        (scratch := Path(folder, "scratch").resolve()).mkdir()
        sql = f"FROM '{name}'"
        sources = [Source(mention, {name.partition("#")[0]: path}) for mention in mentions(sql)]
        return local.run(local.Query(sql, False, "", None, sources, scratch, 1000, {}))


@pytest.fixture(params=["copied", "in place"])
def size(request, monkeypatch):
    """A small file is read as a large one too."""
    monkeypatch.setattr(views, "_IN_PLACE_BYTES", 0 if request.param == "in place" else 1 << 40)


SAME = {
    "plain": PLAIN,
    "german excel": GERMAN.encode("cp1252"),
    "utf-16 tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "bom and sep": ("sep=;\n" + GERMAN).encode("utf-8-sig"),
    "old mac": PLAIN.replace("\n", "\r"),
    "title": "Sales, all regions\nExported 2024-03-01\n\n" + PLAIN,
    "padded title": "Sales;;;\n;;;\n" + GERMAN,
    "two header rows": "Where,,,How much\n" + PLAIN,
    "remarks": "# made by a, b, c, d\n" + PLAIN,
    "empty rows and columns": "".join(f",{line},\n,,,,,\n\n" for line in PLAIN.splitlines()),
    "spaces": PLAIN.replace(",", " , "),
    "total and footnote": PLAIN + "Total,,,1227.25\n\nSource: the ledger\n",
    "repeated header": PLAIN.replace("\n90210", "\nzip,city,day,amount\n90210"),
    "american": PLAIN.replace("2024-01-15", "1/15/24").replace("2024-02-03", "2/3/24"),
    "named months": PLAIN.replace("2024-01-15", "15-Jan-24").replace("2024-02-03", '"February 3, 2024"'),
    "accounting": PLAIN.replace("1234.5", '"$1,234.50"').replace("-7.25", "($7.25)"),
    "french": GERMAN.replace("1.234,50", "1\u202f234,50 €").replace("-7,25", "\u22127,25 €"),
}


@pytest.mark.parametrize("case", SAME)
def test_every_way_to_save_a_table_gives_the_same_one(size, case):
    table = read(SAME[case])
    assert (table.columns, table.rows) == (COLUMNS, ROWS)


def test_a_workbook_and_a_compressed_file_give_it_too():
    rows = [
        ["01234", "Zürich", datetime.date(2024, 1, 15), 1234.5],
        ["90210", "São Paulo", "2024-02-03", -7.25],
    ]
    book = workbook(Empty=[], Sales=[["Sales"], [], [name for name, _ in COLUMNS], *rows])
    for table in (read(book, "f.xlsx"), read(gzip.compress(GERMAN.encode()), "f.csv.gz")):
        assert (table.columns, table.rows) == (COLUMNS, ROWS)


def test_a_numeric_cell_is_never_taken_for_thousands():
    table = read(workbook(S=[["a", "b"], [1.234, "2,5"]]), "f.xlsx")
    assert table.rows == [["1.234", "2.5"]]


def test_what_was_left_out_is_said():
    notes = " ".join(read("Sales\n" + SAME["total and footnote"]).notes)
    assert "'Sales'" in notes and "'Total, 1227.25'" in notes and "Source: the ledger" in notes


@pytest.mark.parametrize(
    ("text", "doubt"),
    [
        ("a,b\nx,01/02/2024\ny,03/04/2024\n", "'01/02/2024' may have the day or the month first"),
        ("a;b\nx;1.234\ny;12\n", "'1.234' may have a decimal mark or a thousands separator"),
        ('a,b\nx,"1,234"\ny,12\n', "'1,234' may have a decimal mark or a thousands separator"),
        ("a,b\nx,$5\ny,€5\n", "mixes units"),
        ("a,b\n" + "x,1\n" * 5000 + "y,about 2\n", "because of 'about 2'"),
        ("a,b\nx,2024-01-01\ny,2024-02-30\n", "because of '2024-02-30'"),
    ],
    ids=range(6),
)
def test_a_doubtful_column_stays_text_with_the_value_that_causes_it(text, doubt):
    table = read(text)
    assert table.columns[1] == ("b", "VARCHAR") and doubt in table.notes[0]


@pytest.mark.parametrize(
    ("text", "last"),
    [
        ("a;b\n1,5;1.234\n", ["1.5", "1234"]),
        ("a,b\n25/12/2024,01/02/2024\n", ["2024-12-25", "2024-02-01"]),
        ("a,b\nx,1.234\n", ["x", "1.234"]),
        ("a,b\nDE,1\nNA,NA\n", ["NA", None]),
        ("a,b\n+4915112345678,12345678901234567890123\n", ["+4915112345678", "12345678901234567890123"]),
        ("a,b\n0.5,x\n9007199254740993,y\n", ["9007199254740993", "y"]),
        ("price\n1,5\n2,25\n", ["2.25"]),
        ("name\nSmith, Ann\nBo\nCy\n", ["Cy"]),
        ("a,b,c\n1,2,3\n4\n", ["4", None, None]),
        ("a,b\nx,13.01.2024 14:30\n", ["x", "2024-01-13 14:30:00"]),
        ("a,b\n" + "x,1\n" * 300_000 + "café crème brûlée,2\n", None),
    ],
    ids=range(11),
)
def test_values_keep_their_meaning(text, last):
    table = read(text.encode("cp1252"))
    assert table.rows[-1] == last if last else table.more and "cp1252" in table.notes[0]


@pytest.mark.parametrize(
    ("text", "names", "count"),
    [
        ("1,2.5\n3,4.5\n", ["column1", "column2"], 2),
        ("land,2023,2024\nx,1,2\n", ["land", "2023", "2024"], 1),
        (",a\n0,5\n1,6\n", ["column1", "a"], 2),
        ("a,a,A\n1,2,3\n", ["a", "a_2", "A_3"], 1),
        ("Exported,2024-01-31\n\nname,count\nx,1\ny,2\n", ["name", "count"], 2),
        ("a,b\n", ["a", "b"], 0),
        ('"it\'s {0}","""q"""\n1,2\n', ["it's {0}", '"q"'], 1),
    ],
)
def test_the_header_is_found_or_made(size, text, names, count):
    table = read(text)
    assert ([name for name, _ in table.columns], len(table.rows)) == (names, count)


@pytest.mark.parametrize(
    ("data", "name", "cause"),
    [
        ("a,b\n1,2\n3,4\n5,6,7\n", "f.csv", "row 4: it has 3 values, and the header 2"),
        ('a,b\n1,"2\n3,4\n', "f.csv", "line 2: a quote is not closed"),
        ("\n\n", "f.csv", "is empty"),
        (bytes(range(256)), "f.csv", "not text"),
        (workbook(A=[["x"], [1]], B=[["y"], [2]]), "f.xlsx", "sheets 'A', 'B'. Pick one"),
        (workbook(A=[["x"], [1]]), "f.xlsx#C", "sheets 'A'"),
        ("a,b", "f.xlsx", "is damaged"),
    ],
    ids=range(7),
)
def test_what_cannot_be_read_names_the_cause(size, data, name, cause):
    with pytest.raises(ToolError, match=cause):
        read(data, name)


def test_a_tidy_file_is_not_copied(monkeypatch):
    monkeypatch.setattr(views, "_IN_PLACE_BYTES", 0)
    monkeypatch.setattr(views.Views, "_load", None)
    assert read(PLAIN, "year=2024/f.csv").rows == read(PLAIN.encode("utf-8-sig")).rows == ROWS
    assert read(gzip.compress(GERMAN.encode()), "f.csv.gz").rows == ROWS


def test_a_repeated_header_is_found_whatever_its_signs(size):
    header = 'Größe (m²) [#],"a\\b\n~&-*\'"\n'
    assert read(f"{header}1,2\n{header}3,4\n").rows == [["1", "2"], ["3", "4"]]
    assert bool(read(f"{header}1,2\n").known) == (views._IN_PLACE_BYTES == 0)


@pytest.mark.parametrize("title", ["a\nb", "a\r\nb", "a\rb", "a,b", 'a"",b'])
def test_a_quoted_title_after_a_bom_makes_no_row(size, title):
    assert read(f'"{title}",c\n1,2\n'.encode("utf-8-sig")).rows == [["1", "2"]]


def test_no_reading_gives_a_value_for_a_missing_one():
    marks = "unnest(['NA', 'n/a', '#N/A', 'NaN', 'nan', 'NULL', 'None', '-', '\u2013', '\\N']) AS t(mark)"
    counts = ", ".join(f"count({reading.convert.format('mark')})" for reading in columns.READINGS)
    assert set(duckdb.sql(f"SELECT {counts} FROM {marks}").fetchall()[0]) == {0}


CELLS = [
    "1",
    "2.5",
    "x",
    "a",
    "b",
    "",
    " ",
    " y",
    "y\u00a0",
    "Total",
    '"p,q"',
    '"r\ns"',
    '""',
    '"',
    'u"v',
    "#",
]
LINES = st.tuples(st.lists(st.sampled_from(CELLS), max_size=3), st.sampled_from(["\n"] * 6 + ["\r\n", "\r"]))


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(st.sampled_from(["a,b", "a", ",b", "a,b,c"]), st.lists(LINES, max_size=3))
def test_a_file_read_in_place_gives_what_its_cleaned_copy_does(monkeypatch, header, lines):
    text = (
        f"{header}\n" + f"{'7,' * header.count(',')}7\n" * 3 + "".join(",".join(c) + end for c, end in lines)
    )
    outcomes = []
    for least in (0, 1 << 40):
        monkeypatch.setattr(views, "_IN_PLACE_BYTES", least)
        try:
            outcomes.append(read(text).text(1000))
        except ToolError as error:
            outcomes.append(str(error))
    assert outcomes[0] == outcomes[1]


def test_json_in_another_encoding_is_read():
    assert read('[{"city": "Köln"}]'.encode("utf-16"), "f.json").rows == [["Köln"]]


WORDS = st.text("xyzé ,;|\t\"\n'", max_size=8).map(lambda text: f"x{text}y")


@settings(max_examples=25)
@given(st.lists(st.tuples(WORDS, st.integers(-(10**15), 10**15)), min_size=1), st.sampled_from(",;\t|"))
def test_what_a_csv_writer_wrote_comes_back(rows, delimiter):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([("word", "number"), *rows])
    assert read(text.getvalue()).rows == [[word, str(number)] for word, number in rows]


@given(st.text(), st.text(min_size=1).filter(lambda name: "\n" not in name))
def test_only_a_name_in_a_files_place_is_a_mention(noise, name):
    sql = f"SELECT {quoted(noise)}, 'x.csv' /* FROM 'y.csv' */ FROM {quoted(name + '.csv')}"
    sql += " WHERE a IN (1, 'z.csv')"
    assert [(found.name, found.role) for found in mentions(sql)] == [(name + ".csv", "table")]
