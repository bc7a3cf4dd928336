"""Real PostgreSQL and MariaDB servers, started here on loopback."""

import os
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import psycopg
import pymysql
import pytest

from agent_ext.errors import ToolError
from agent_ext.tools.database import db_query
from tests.jupyter_server import until
from tests.ports import free_port
from tests.programs import program

PASSWORD = "p@ss/w0rd#of-the-shop"
# Neither server runs as root.
ACCOUNT = {"user": 65534, "group": 65534, "extra_groups": []} if os.getuid() == 0 else {}


@contextmanager
def serving(commands, connect, setup=""):
    """`commands` gives one to prepare a directory, which reads `setup`, and one to serve it."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "setup").write_text(setup)
        if ACCOUNT:
            for path in (folder, f"{folder}/setup"):
                os.chown(path, ACCOUNT["user"], ACCOUNT["group"])
        prepare, serve = commands(folder)
        options = {"cwd": folder, "stdout": subprocess.DEVNULL, "env": {"PATH": os.defpath}, **ACCOUNT}
        subprocess.run(prepare, check=True, input=setup.encode(), **options)
        with subprocess.Popen(serve, **options) as process:

            def is_up():
                assert process.poll() is None, "the server ended"
                with suppress(psycopg.OperationalError, pymysql.OperationalError), connect():
                    return True

            try:
                until(is_up)
                with connect() as connection:
                    yield connection.cursor(), Path(folder)
            finally:
                process.terminate()


def postgres(port):
    def commands(folder):
        prepare = [program("initdb"), "data", "-U", "shop", "--pwfile=setup", "-A", "scram-sha-256"]
        serve = [program("postgres"), "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F"]
        return [*prepare, "--no-sync", "--no-locale", "-E", "UTF8"], serve

    where = {"host": "127.0.0.1", "port": port, "user": "shop", "password": PASSWORD, "autocommit": True}
    return serving(commands, lambda: psycopg.connect(dbname="postgres", **where), PASSWORD)


def mariadb(port):
    """Bootstrapped by hand: mariadb-install-db needs a package that would also install a service."""
    server = Path(program("mariadbd"))
    scripts = sorted(server.parents[1].glob("share/m*/m*_system_tables.sql"))
    setup = f"CREATE DATABASE mysql;\nUSE mysql;\nSET sql_mode = '';\n{scripts[0].read_text()}\n"

    def commands(folder):
        Path(folder, "grants").write_text(
            f"CREATE DATABASE shop;\nGRANT ALL ON *.* TO shop@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n"
        )
        both = [server, "--no-defaults", f"--datadir={folder}", "--innodb-log-file-size=4M"]
        network = ["--bind-address=127.0.0.1", f"--port={port}", "--socket=socket", "--skip-name-resolve"]
        return [*both, "--bootstrap"], [*both, *network, f"--init-file={folder}/grants"]

    where = {"host": "127.0.0.1", "port": port, "user": "shop", "password": PASSWORD, "autocommit": True}
    return serving(commands, lambda: pymysql.connect(database="shop", **where), setup)


@pytest.fixture(scope="module", params=["postgresql", "mysql"])
def running(request):
    """The account may do anything, so only the tool stands between it and a write."""
    port, (start, name) = (
        free_port(),
        (postgres, "postgres") if request.param == "postgresql" else (mariadb, "shop"),
    )
    with start(port) as (cursor, folder):
        cursor.execute("CREATE TABLE items (id int, name varchar(20), price decimal(6, 2), day date)")
        cursor.execute("INSERT INTO items VALUES (1, 'Füller', 2.50, '2024-02-01'), (2, NULL, NULL, NULL)")
        if request.param == "postgresql":
            body = "RETURNS int AS 'DELETE FROM items; SELECT 1' LANGUAGE sql"
        else:
            body = "RETURNS int BEGIN DELETE FROM items; RETURN 1; END"
        cursor.execute(f"CREATE FUNCTION wipe() {body}")
        yield f"{request.param}://shop:{quote(PASSWORD, safe='')}@127.0.0.1:{port}/{name}", cursor, folder


@pytest.fixture
def url(running, context):
    context.settings.environ["SHOP_URL"] = running[0]
    return running[0]


@pytest.fixture
def query(call, url):
    async def query(sql, database="$SHOP_URL", **arguments):
        return (await call(db_query, sql=sql, database=database, **arguments)).text

    return query


async def test_rows_come_with_their_types_and_are_cut_at_500(query):
    text = await query("SELECT * FROM items WHERE name LIKE 'F%' OR id = 2 ORDER BY id;")
    assert text.startswith("id,name,price,day\n1,Füller,2.50,2024-02-01\n2,NULL,NULL,NULL\n[2 rows.")
    assert "day date" in text.lower()
    many = "SELECT a0.id FROM " + ", ".join(f"items a{n}" for n in range(12))
    assert "[Over 500 rows, cut to the first 500;" in await query(f"{many} LIMIT 4000")


async def test_nothing_is_written_without_write(query, running, url):
    _, cursor, folder = running
    attempts = ["DROP TABLE items", "SELECT wipe()", "SELECT 1; COMMIT; DROP TABLE items"]
    if url.startswith("postgresql"):
        attempts += [
            f"COPY items TO '{folder}/leak'",
            f"/* /* */ SHOW */ COPY items TO '{folder}/leak'",
            "WITH gone AS (DELETE FROM items RETURNING id) SELECT * FROM gone",
            "EXPLAIN ANALYZE CREATE TABLE made AS SELECT 1",
            "SELECT set_config('transaction_read_only', 'off', true), wipe()",
        ]
    else:
        attempts += [
            f"SELECT 1 INTO OUTFILE '{folder}/leak'",
            "SET STATEMENT tx_read_only = 0 FOR DROP TABLE items",
            "/*!CREATE TABLE made */ SELECT 1",
            "# note\nDROP TABLE items",
        ]
    for sql in attempts:
        with pytest.raises(ToolError, match=r"write=true|multiple commands|syntax|read-write mode"):
            await query(sql)
    cursor.execute(
        "SELECT (SELECT count(*) FROM items), count(*) "
        "FROM information_schema.tables WHERE table_name = 'made'"
    )
    assert tuple(cursor.fetchone()) == (2, 0) and not (folder / "leak").exists()


async def test_a_write_shows_its_statement_and_server_and_is_committed(query, describe, running):
    sql = "UPDATE items SET price = 2.5 + id - 1 WHERE id = 2"
    action = await describe(db_query, sql=sql, database="SHOP_URL", write=True)
    assert (action.effects, action.hosts, action.preview) == ({"network", "write"}, ("127.0.0.1",), sql)
    assert "127.0.0.1" in action.danger and "w0rd" not in repr(action)
    assert await query(sql, write=True) == "[Done: 1 row changed.]"
    running[1].execute("UPDATE items SET price = NULL WHERE price = 3.5")
    assert running[1].rowcount == 1


async def test_the_password_is_in_no_result_or_error(query, url):
    assert "w0rd" not in await query(f"SELECT '{PASSWORD}' AS p", url)
    mistakes = {
        url.replace("-shop@", "-shed@"): "authentication failed|Access denied",
        url.replace("%2F", "/"): "write / as %2F",
        f"{url}?host=elsewhere": "one option",
        f"{url}?sslmode=require": "SSL",
    }
    for wrong, cause in mistakes.items():
        with pytest.raises(ToolError, match=cause) as caught:
            await query("SELECT 1", wrong)
        assert "w0rd" not in str(caught.value)


async def test_the_server_itself_ends_a_slow_statement(query, context, url):
    context.settings.limits.query_seconds = 0.05
    with pytest.raises(ToolError, match=r"timeout|max_statement_time"):
        await query("SELECT count(*) FROM " + ", ".join(f"items a{n}" for n in range(40)))


async def test_a_variable_that_holds_no_url_is_not_shown(describe, context):
    context.settings.environ["OTHER"] = "https://private-value.example"
    with pytest.raises(ToolError, match="value of OTHER is not") as caught:
        await describe(db_query, sql="SELECT 1", database="${OTHER}")
    assert "private-value" not in str(caught.value)
