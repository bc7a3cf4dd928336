"""Statements for PostgreSQL, MySQL and MariaDB. Nothing but the URL says where to go, or as whom."""

import re
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from ...errors import ToolError
from .statement import verb
from .table import MAX_ROWS, READ_ONLY, Table

_PORTS = {"postgresql": 5432, "postgres": 5432, "mysql": 3306, "mariadb": 3306}
_TLS = ("disable", "prefer", "require", "verify-ca", "verify-full")
_READING = ("select", "with", "values", "table", "show", "explain", "describe", "desc")
_CONNECT_SECONDS = 10
_SQL_NAMES = {1: "TINYINT", 2: "SMALLINT", 3: "INT", 8: "BIGINT", 246: "DECIMAL", 252: "TEXT", 253: "VARCHAR"}
"""Of MySQL's type codes, where its protocol has other names for them."""


@dataclass(frozen=True)
class Server:
    postgres: bool
    host: str
    port: int
    user: str
    password: str = field(repr=False)
    database: str
    tls: str

    @classmethod
    def parse(cls, url: str, name: str) -> "Server":
        """Its errors repeat no part of the URL, any of which may be a misplaced password."""
        try:
            parts = urlsplit(url.strip())
            scheme = parts.scheme.partition("+")[0]  # SQLAlchemy adds its driver.
            port, options = parts.port or _PORTS[scheme], dict(parse_qsl(parts.query))
            plain = re.fullmatch(r"[\w.:-]+", parts.hostname or "", re.ASCII)
            if scheme not in _PORTS or not plain or "@" in parts.path + parts.query + parts.fragment:
                raise ValueError
        except (ValueError, KeyError):
            raise ToolError(
                f"{name} is not of the form postgresql://user:password@host:port/database, or mysql://…. "
                "In a password, write / as %2F, ? as %3F and # as %23."
            ) from None
        tls = options.pop("sslmode", "prefer")
        if options or tls not in _TLS:
            raise ToolError(f"{name} may have one option, sslmode, which is one of {', '.join(_TLS)}.")
        user, password, database = (
            unquote(p or "") for p in (parts.username, parts.password, parts.path[1:])
        )
        return cls(scheme.startswith("postgres"), plain[0], port, user, password, database, tls)

    def __str__(self) -> str:
        kind = "PostgreSQL" if self.postgres else "MySQL"
        return f"the {kind} database {self.database!r} at {self.host}:{self.port}, as {self.user!r}"


@dataclass(frozen=True)
class Query:
    sql: str
    write: bool
    server: Server
    seconds: float
    authorities: str
    scratch: Path


def run(query: Query) -> Table:
    # A read-only transaction still lets COPY, DO, SET GLOBAL and the like through.
    if not query.write and verb(query.sql) not in _READING:
        raise ToolError(READ_ONLY)
    try:
        return _postgres(query) if query.server.postgres else _mysql(query)
    except ImportError:
        raise ToolError("Database servers need an extra: pip install 'agent-ext[databases]'.") from None


def _postgres(query: Query) -> Table:
    import psycopg

    # All else that reads runs as a cursor's query, which can be nothing but one.
    about = re.match(r"\s*(show|explain)\b", query.sql, re.IGNORECASE)
    # A read-only transaction lets EXPLAIN ANALYZE create a table, though here it would never be committed.
    if about and not query.write and re.search(r"\b(create|into|refresh)\b", query.sql, re.IGNORECASE):
        raise ToolError(READ_ONLY)
    server, absent = query.server, str(query.scratch / "absent")
    try:
        with closing(
            psycopg.connect(
                host=server.host,
                port=server.port,
                user=server.user,
                password=server.password,
                dbname=server.database,
                connect_timeout=_CONNECT_SECONDS,
                client_encoding="utf8",
                application_name="agent-ext",
                # Left alone, libpq would offer the passwords, certificates and tickets of this account.
                passfile=absent,
                sslcert=absent,
                gssencmode="disable",
                sslmode=server.tls,
                sslrootcert=query.authorities if server.tls.startswith("verify") else absent,
            )
        ) as connection:
            connection.read_only = not query.write
            connection.execute(f"SET LOCAL statement_timeout = {int(query.seconds * 1000)}")
            cursor = connection.cursor()
            if query.write or about:
                # A prepared statement can't be several.
                cursor.execute(query.sql.encode(), prepare=True)
            else:
                cursor.execute(f"DECLARE result NO SCROLL CURSOR FOR {query.sql}".encode(), prepare=True)
                cursor.execute(f"FETCH {MAX_ROWS + 1} FROM result")
            table = _postgres_table(cursor)
            if query.write:
                connection.commit()
            return table
    except psycopg.Error as error:
        refused = not query.write and (error.sqlstate == "25006" or "data-modifying" in str(error))
        text = str(error).replace("DECLARE result NO SCROLL CURSOR FOR ", "")
        raise ToolError(READ_ONLY if refused else re.sub(r"\n *\^", "", text)) from None


def _postgres_table(cursor: Any) -> Table:
    """With values as the server spells them: Python's types can't hold them all."""
    if cursor.description is None:
        return Table(changed=cursor.rowcount if cursor.rowcount >= 0 else None)
    result = cursor.pgresult
    cells = ([result.get_value(r, c) for c in range(result.nfields)] for r in range(result.ntuples))
    rows = ([None if cell is None else cell.decode() for cell in row] for row in cells)
    return Table.of([(column.name, column.type_display) for column in cursor.description], rows)


def _mysql(query: Query) -> Table:
    import ssl

    import pymysql
    from pymysql.constants import FIELD_TYPE

    # The server runs what stands in /*! … */, and lets a read-only transaction write files.
    if not query.write and re.search(r"/\*M?!|(out|dump)file\b", query.sql, re.IGNORECASE):
        raise ToolError(f"OUTFILE, DUMPFILE and /*! comments may write. {READ_ONLY}")
    server, context = query.server, None
    if server.tls not in ("disable", "prefer"):
        context = ssl.create_default_context(cafile=query.authorities)
        context.check_hostname = server.tls == "verify-full"
        context.verify_mode = ssl.CERT_NONE if server.tls == "require" else ssl.CERT_REQUIRED
    try:
        connection = pymysql.connect(
            host=server.host,
            port=server.port,
            user=server.user,
            password=server.password.encode(),
            database=server.database or None,
            connect_timeout=_CONNECT_SECONDS,
            ssl=context,
            ssl_disabled=server.tls == "disable",
            # No decoders, so values stay as the server spells them.
            conv=dict(pymysql.converters.encoders.items()),
        )
        cursor = connection.cursor(pymysql.cursors.Cursor if query.write else pymysql.cursors.SSCursor)
        if "MariaDB" in connection.get_server_info():
            cursor.execute(f"SET SESSION max_statement_time = {query.seconds}")
        else:
            cursor.execute(f"SET SESSION max_execution_time = {int(query.seconds * 1000)}")
        if not query.write:
            cursor.execute(f"SET SESSION sql_select_limit = {MAX_ROWS + 1}")
            cursor.execute("SET SESSION TRANSACTION READ ONLY")
        changed = cursor.execute(query.sql)
        kinds = {
            code: name for name, code in reversed(vars(FIELD_TYPE).items()) if name.isupper()
        } | _SQL_NAMES
        columns = [(column[0], kinds.get(column[1], "")) for column in cursor.description or ()]
        table = Table.of(columns, cursor.fetchmany(MAX_ROWS + 1)) if columns else Table(changed=changed)
        if query.write:
            connection.commit()
        return table
    except pymysql.Error as error:
        raise ToolError(READ_ONLY if error.args[0] == 1792 else str(error.args[-1])) from None
