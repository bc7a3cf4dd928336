import sqlite3
from contextlib import closing

import duckdb
import pytest

from agent_ext import Agent
from agent_ext.errors import Refused, ToolError
from agent_ext.tools.database import db_query
from tests.documents.samples import workbook
from tests.model_server import Reply


@pytest.fixture
def query(call):
    async def query(sql, database="", **arguments):
        return (await call(db_query, sql=sql, database=database, **arguments)).text

    return query


@pytest.fixture(autouse=True)
def files(root):
    (root / "private").mkdir()
    for name in ("a.csv", ".hidden.csv", "private/own.csv", "../outside.csv"):
        (root / name).write_text(f"id,word\n1,{'plain' if name == 'a.csv' else 'unseen'}\n")


@pytest.fixture(params=["shop.sqlite", "shop.duckdb"])
def shop(request, root):
    connect = sqlite3.connect if "sqlite" in request.param else duckdb.connect
    with closing(connect(root / request.param)) as connection:
        connection.execute("CREATE TABLE items AS SELECT 1 AS id, 'pen' AS name")
        connection.commit()
    return request.param


async def test_files_of_every_format_join_and_are_all_in_the_action(query, describe, root):
    duckdb.execute(f"COPY (SELECT 1 AS id, 2.5 AS price) TO '{root}/b [1].parquet'")
    (root / "c.json").write_text('[{"id": 1, "tags": ["x", null]}]')
    (root / "d.xlsx").write_bytes(workbook(One=[["id"], [7]], Two=[["id", "size"], [1, None]]))
    sql = """FROM a.csv JOIN 'b [1].parquet' USING (id) JOIN read_json('c.json') USING (id)
        JOIN "d.xlsx#Two" USING (id); -- all of them"""
    assert (await query(sql)).splitlines()[:2] == ["id,word,price,tags,size", '1,plain,2.5,"[x, NULL]",NULL']
    action = await describe(db_query, sql=sql)
    assert [path.name for path in action.reads] == ["a.csv", "b [1].parquet", "c.json", "d.xlsx"]
    assert (action.effects, action.writes, action.danger) == ({"read"}, (), "")
    assert (await query("SELECT id FROM One", "d.xlsx")).startswith("id\n7\n")


async def test_a_parquet_file_that_threads_read_at_once_gives_its_own_values(query, root):
    options = "ROW_GROUP_SIZE 2048, COMPRESSION uncompressed"
    duckdb.execute(f"COPY (SELECT range AS n FROM range(2000000)) TO '{root}/n.parquet' ({options})")
    assert (await query("SELECT sum(n) AS s FROM 'n.parquet'")).startswith(f"s\n{sum(range(2_000_000))}\n")


async def test_a_large_files_types_are_found_once_for_each_version(query, context, root):
    (root / "b.csv").write_text(text := "price,word\n" + "$12,plain\n" * 120_000)
    sql = "SELECT max(price) AS most FROM 'b.csv'"
    first = await query(sql)
    assert first.startswith("most\n12\n") and "is in $" in first and await query(sql) == first
    (known,) = context.run.notes.values()
    (version,) = known
    known[version] = "SELECT 'recalled' AS price", []
    assert "recalled" in await query(sql)
    (root / "b.csv").write_text(text + "$12.5,plain\n")
    assert (await query(sql)).startswith("most\n12.5\n")


async def test_the_public_tables_read_right(query, root, public_data):
    for name in ("test_mskanji.csv", "test.xlsx"):
        (root / name).write_bytes((public_data / "documents" / name).read_bytes())
    assert "髙橋淳,35,名古屋" in await query(
        "FROM test_mskanji ORDER BY 年齢 DESC LIMIT 1", "test_mskanji.csv"
    )
    assert "\n23,89\n" in await query("SELECT count(*), first(Alpha) FROM 'test.xlsx#Sheet1'")


async def test_a_cut_is_said_and_the_outline_holds_no_value(call, context, key):
    result = await call(db_query, sql="SELECT 'v' || range AS word FROM range(100000000000)")
    assert "\nv499\n[Over 500 rows, cut to the first 500;" in result.text
    assert result.outline == "Over 500 rows. Columns: word VARCHAR"
    wide = (await call(db_query, sql=f"SELECT repeat('x', 1990) || '{key}' AS w FROM range(50)")).text
    assert len(wide) < context.settings.limits.result_characters and "[50 rows, cut to the first 11;" in wide
    assert key[:8] not in wide


async def test_null_and_its_spelling_and_the_empty_text_differ(query):
    assert (await query("SELECT NULL AS a, 'NULL' AS b, '' AS c")).startswith('a,b,c\nNULL,"NULL",""\n')


async def test_a_pattern_passes_over_what_is_hidden_protected_or_outside(query, describe, root):
    (root / "sub").mkdir()
    (root / "sub/b.csv").write_text("word;id\nother;2\n")
    (root / "link.csv").symlink_to(".hidden.csv")
    (root / "out.csv").symlink_to("../outside.csv")
    assert (await query("FROM '**/*.csv' ORDER BY id")).startswith("id,word\n1,plain\n2,other\n[2 rows")
    assert "unseen" not in await query("FROM read_text('**')")
    assert (await describe(db_query, sql="FROM read_csv('*.csv')")).reads == (root / "a.csv",)
    assert (await describe(db_query, sql="FROM 'link.csv'")).reads == (root / ".hidden.csv",)
    for sql in ("FROM 'out.csv'", "FROM read_text('../*')", "FROM read_csv(['a.csv', 'private/own.csv'])"):
        with pytest.raises(Refused):
            await describe(db_query, sql=sql)


@pytest.mark.parametrize(
    "sql",
    [
        "FROM read_text(concat('{root}/.hid', 'den.csv'))",
        "FROM read_text(concat('workspace:/', '/.hidden.csv'))",
        "FROM query('FROM ''{root}/.hidden.csv''')",
        "FROM glob('{root}/.*')",
        "FROM peek",
        "SELECT getenv('PATH')",
    ],
)
async def test_what_the_action_does_not_list_is_out_of_reach(query, describe, root, sql):
    with duckdb.connect(root / "views.duckdb") as connection:
        connection.execute(f"CREATE VIEW peek AS FROM read_csv('{root}/.hidden.csv')")
    database = "views.duckdb" if "peek" in sql else ""
    sql = sql.format(root=root)
    assert not any(path.name.startswith(".") for path in (await describe(db_query, sql=sql)).reads)
    with pytest.raises(ToolError, match=r"named? plainly|getenv does not exist") as caught:
        await query(sql, database)
    assert "unseen" not in str(caught.value)


async def test_no_select_can_overwrite_a_file_that_it_may_read(query, root):
    duckdb.connect(root / "d.duckdb").close()
    before = {path: path.read_bytes() for path in root.glob("*.*")}
    for target, database in (
        (root / "a.csv", ""),
        ("workspace://a.csv", ""),
        (root / "d.duckdb", "d.duckdb"),
    ):
        copy = f"WITH x AS (COPY (SELECT 1) TO '{target}' (FORMAT csv, USE_TMP_FILE false)) SELECT 1"
        with pytest.raises(ToolError):
            sql = f"FROM read_csv('a.csv'), json_execute_serialized_sql(json_serialize_sql($${copy}$$))"
            await query(sql, database)
    assert {path: path.read_bytes() for path in root.glob("*.*")} == before


async def test_a_database_changes_only_with_write(query, describe, root, shop):
    before = (root / shop).read_bytes()
    with pytest.raises(ToolError, match="write=true"):
        await query("DELETE FROM items", shop)
    with pytest.raises(ToolError, match="one statement"):
        await query("SELECT 1; DELETE FROM items", shop)
    assert (root / shop).read_bytes() == before
    action = await describe(db_query, sql=(sql := "UPDATE items SET name = 'ink'"), database=shop, write=True)
    assert (action.writes, action.preview, action.danger) == ((root / shop,), sql, f"it changes {shop}")
    assert await query(sql, shop, write=True) == "[Done: 1 row changed.]"
    assert (await query("SELECT * FROM items", shop)).startswith(
        "id,name\n1,ink\n[1 row. Columns: id INTEGER"
    )


async def test_even_a_write_reaches_no_other_file(query, root, shop):
    other = root / "other.db"
    for sql in (
        f"ATTACH '{other}' AS other",
        f"VACUUM INTO '{other}'" if "sqlite" in shop else "INSTALL httpfs",
    ):
        with pytest.raises(ToolError, match=r"out of reach|didn't name plainly"):
            await query(sql, shop, write=True)
    assert not other.exists()


async def test_a_write_makes_a_database_or_exports_a_file(query, describe, root):
    await query("CREATE TABLE t AS FROM 'a.csv'", "new.duckdb", write=True)
    arguments = {"sql": "COPY t TO 'out/t.tsv' (DELIMITER '\t')", "database": "new.duckdb", "write": True}
    assert root / "out/t.tsv" in (await describe(db_query, **arguments)).writes
    await query(**arguments)
    assert (root / "out/t.tsv").read_text() == "id\tword\n1\tplain\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"sql": "FROM 'b.csv'"}, "b.csv does not exist"),
        ({"sql": "FROM '*.parquet'"}, "No file matches"),
        ({"sql": "SELECT 1", "database": "b.db"}, "b.db does not exist"),
        ({"sql": "SELECT 1", "database": "$ABSENT"}, "ABSENT is not set"),
        ({"sql": "FROM 'http://127.0.0.1:9/a.csv'"}, "can't reach the network"),
        ({"sql": "DELETE FROM a", "database": "a.csv", "write": True}, "Nothing would be kept"),
        ({"sql": "COPY (SELECT 1) TO 'conftest.py'", "write": True}, "data file's suffix"),
        ({"sql": "-- nothing"}, "is empty"),
        ({"sql": "SELECT wort FROM 'a.csv'"}, '"word"'),
    ],
)
async def test_a_mistake_gets_its_cause(query, arguments, cause):
    with pytest.raises(ToolError, match=cause):
        await query(**arguments)


async def test_a_runaway_statement_is_ended(query, context, root):
    sqlite3.connect(root / "e.db").close()
    context.settings.limits.query_megabytes = 150
    with pytest.raises(ToolError, match="over 150 MB"):
        await query(
            "WITH n AS (SELECT 1 i UNION ALL SELECT i + 1 FROM n) SELECT randomblob(1e6) FROM n", "e.db"
        )
    with pytest.raises(ToolError, match=r"limits\.query_megabytes"):
        await query("SELECT list(range) FROM range(10000000000)")
    context.settings.limits.query_seconds = 0.3
    with pytest.raises(ToolError, match=r"over 0\.3 s"):
        await query("SELECT sum(hash(range)) FROM range(100000000000000)")


def test_the_gate_asks_before_hidden_reads_and_before_every_write(model, root):
    asked = []

    def approve(request):
        asked.append(request.preview)
        return (
            "deny" if "hidden" in request.preview else "session" if "session" in request.options else "once"
        )

    write = {"sql": "CREATE TABLE IF NOT EXISTS t (a)", "database": "n.db", "write": True}
    calls = [{"sql": "FROM 'a.csv'"}, {"sql": "FROM '.hidden.csv'"}, write, write]
    model.script(*(Reply(calls=[("db_query", arguments)]) for arguments in calls), "Done.")
    Agent(workspace=root, tools=["db_query"], approve=approve).run("go")
    assert asked == ["FROM '.hidden.csv'", write["sql"], write["sql"]]
    assert b"plain" in model.bodies[-1] and b"unseen" not in model.bodies[-1]
