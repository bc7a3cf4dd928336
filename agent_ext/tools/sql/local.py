"""Statements over files: DuckDB's and SQLite's own, and data files."""

import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ...errors import ToolError
from .statement import DATA_FILE, Source, format_of, quoted, verb
from .table import KEPT_CELL, MAX_ROWS, READ_ONLY, Known, Table

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

    from .shelf import Shelf
    from .views import Views

_MAX_NOTES = 12
_OUT_OF_REACH = (
    "The statement reaches for something that it didn't name plainly. Give each file as a quoted path, as in "
    "FROM 'data/a.csv', and a database as `database`. Views of other files, ATTACH and extensions don't work."
)
_DESCRIBING_PRAGMAS = re.compile(
    r"(table|index)_(x?info|list)|foreign_key_(list|check)|(integrity|quick)_check"
)


@dataclass(frozen=True)
class Query:
    sql: str
    write: bool
    name: str
    database: Path | None
    sources: list[Source]
    scratch: Path
    """Where a COPY leaves its file, named `export`."""
    megabytes: int
    known: Known


def run(query: Query) -> Table:
    head = b""
    if query.database and query.database.exists():
        with query.database.open("rb") as file:
            head = file.read(16)
    if head == b"SQLite format 3\0":
        return _sqlite(query)
    if query.database is None or head[8:12] == b"DUCK" or DATA_FILE.fullmatch(query.name):
        return _duckdb(query, attach=head[8:12] == b"DUCK")
    if head:
        raise ToolError(
            f"{query.name} is not a SQLite or DuckDB database, or it is encrypted or damaged. "
            f"For text under another suffix, use read_csv({quoted(query.name)})."
        )
    return _duckdb(query, attach=True) if query.name.lower().endswith((".duckdb", ".ddb")) else _sqlite(query)


def _sqlite(query: Query) -> Table:
    def authorise(action: int, first: str | None, second: str | None, *_: str | None) -> int:
        # VACUUM attaches a nameless file; VACUUM INTO, a named one.
        attaches = action == sqlite3.SQLITE_ATTACH and (first != "" or not query.write)
        sets = (
            action == sqlite3.SQLITE_PRAGMA
            and second
            and not _DESCRIBING_PRAGMAS.fullmatch(str(first).lower())
        )
        refused = sets and (not query.write or str(first).lower().endswith(("_directory", "_file")))
        return sqlite3.SQLITE_DENY if attaches or refused else sqlite3.SQLITE_OK

    assert query.database
    address = f"{query.database.as_uri()}?mode={'rwc' if query.write else 'ro'}"
    try:
        with closing(sqlite3.connect(address, uri=True, isolation_level=None)) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            for setting in ("trusted_schema = 0", "temp_store = MEMORY", "foreign_keys = 1"):
                connection.execute(f"PRAGMA {setting}")
            connection.execute(f"PRAGMA query_only = {not query.write}")
            connection.set_authorizer(authorise)
            with closing(connection.execute(query.sql)) as cursor:
                rows = cursor.fetchall() if query.write else cursor.fetchmany(MAX_ROWS + 1)
                if cursor.description is None:
                    return Table(changed=cursor.rowcount if cursor.rowcount >= 0 else None)
                names = [column[0] for column in cursor.description]
    except sqlite3.Error as error:
        hint = {
            "SQLITE_READONLY": READ_ONLY,
            "SQLITE_AUTH": "Other files and settings are out of reach.",
            "SQLITE_ERROR": "This is SQLite; `SELECT sql FROM sqlite_schema` shows its tables.",
        }.get(getattr(error, "sqlite_errorname", ""), "")
        raise ToolError(f"{str(error).rstrip('.')}. {hint}".strip()) from None
    # In SQLite values have types, and columns don't.
    kinds = {int: "INTEGER", float: "REAL", str: "TEXT", bytes: "BLOB"}
    types = [{kinds[type(row[at])] for row in rows if row[at] is not None} for at in range(len(names))]
    return Table.of([(name, "|".join(sorted(kind))) for name, kind in zip(names, types, strict=True)], rows)


def _duckdb(query: Query, attach: bool) -> Table:
    import duckdb

    from .shelf import PREFIX, Shelf
    from .views import Views

    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "allow_persistent_secrets": False,
            "python_enable_replacements": False,
            "temp_directory": str(query.scratch / "spill"),
            "max_temp_directory_size": f"{query.megabytes * 5}MB",
            "memory_limit": f"{query.megabytes * 2 // 3}MB",
        }
    )
    shelf = Shelf()
    views = Views(connection, shelf, query.scratch, query.known)
    try:
        with connection:
            connection.register_filesystem(shelf)
            connection.execute("ATTACH ':memory:' AS loaded")
            if attach:
                mode = "" if query.write else ", READ_ONLY"
                connection.execute(f"ATTACH {quoted(str(query.database))} AS db (TYPE duckdb{mode}); USE db")
            connection.execute(f"SET allowed_directories = [{quoted(str(query.scratch))}, '{PREFIX}']")
            connection.execute("SET enable_external_access = false")
            if query.database and not attach:
                _offer(query, query.database, views)
            sql = _rewritten(query, shelf, views)
            if attach and not query.write:
                # An attached file stays among the allowed paths, where a COPY could replace it.
                connection.execute("SET disabled_filesystems = 'LocalFileSystem'")
            connection.execute("SET lock_configuration = true")
            table = (_write if query.write else _read)(connection, sql)
    except (duckdb.Error, OSError, UnicodeError, EOFError) as error:
        text = re.sub(r"\n+LINE \d+: .*\n *\^+\s*", "", str(error)).replace(PREFIX, "")
        if isinstance(error, duckdb.PermissionException):
            text = _OUT_OF_REACH
        elif isinstance(error, duckdb.OutOfMemoryException):
            text = "The statement ran out of memory. Ask for less, or raise limits.query_megabytes."
        elif "Could not set lock" in text:
            text = f"{query.name} is open in another process, such as a kernel. Close or query it there."
        raise ToolError("\n".join([text, *(f"[{note}]" for note in _first(views.notes))])) from None
    return replace(table, notes=_first(views.notes), known=views.known)


def _first(notes: list[str]) -> list[str]:
    notes = list(dict.fromkeys(notes))
    more = [f"And {len(notes) - _MAX_NOTES} more such notes."] if len(notes) > _MAX_NOTES else []
    return notes[:_MAX_NOTES] + more


def _offer(query: Query, path: Path, views: "Views") -> None:
    """A data file as a database: a table for each sheet, or one that is named after the file."""
    if format_of(query.name) == "workbook":
        sheets = views.sheets(query.name, path)
        for sheet in [sheet for sheet in sheets if sheet.casefold() in query.sql.casefold()] or sheets:
            views.create(sheet, {query.name: path}, sheet)
    else:
        views.create(Path(query.name.removesuffix(".gz")).stem, {query.name: path})


def _rewritten(query: Query, shelf: "Shelf", views: "Views") -> str:
    parts, done, created = [], 0, set()
    for source in query.sources:
        mention = source.mention
        if mention.role == "target":
            # The suffixes tell DuckDB the format.
            text = quoted(str(query.scratch / "export" / Path(mention.name).name))
            (query.scratch / "export").mkdir(exist_ok=True)
        elif mention.role == "table":
            if mention.name not in created:
                created.add(mention.name)
                views.create(mention.name, source.files, mention.sheet)
            text = quoted(mention.name, '"')
        else:
            text = ", ".join(quoted(shelf.add(name, path)) for name, path in source.files.items())
            text = f"[{text}]" if mention.role == "argument" and len(source.files) > 1 else text
        parts += [query.sql[done : mention.start], text]
        done = mention.end
    return "".join([*parts, query.sql[done:]])


def _statement_type(connection: "DuckDBPyConnection", sql: str) -> str:
    statements = connection.extract_statements(sql)
    if len(statements) != 1:
        raise ToolError("Give one statement at a time.")
    return statements[0].type.name


def _read(connection: "DuckDBPyConnection", sql: str) -> Table:
    kind = _statement_type(connection, sql)
    if explain := re.match(r"\s*explain(\s+analy[sz]e)?\s", sql, re.IGNORECASE):
        plan = connection.execute(f"{explain[0]} FROM query({quoted(sql[explain.end() :])})").fetchall()
        return Table.of([("plan", "VARCHAR")], [[line] for _, text in plan for line in text.splitlines()])
    if kind in ("PRAGMA", "CALL"):
        raise ToolError("Use SELECT, DESCRIBE, SUMMARIZE or SHOW TABLES.")
    if kind not in ("SELECT", "MULTI"):
        raise ToolError(READ_ONLY)
    # `query` takes nothing but a SELECT, where the statement's type lets a COPY within a CTE pass.
    select = f"query({quoted(sql)})"
    columns = [(name, kind) for name, kind, *_ in connection.execute(f"DESCRIBE FROM {select}").fetchall()]
    cells = f"left(COLUMNS(*)::VARCHAR, {KEPT_CELL})"
    return Table.of(
        columns, connection.execute(f"SELECT {cells} FROM {select} LIMIT {MAX_ROWS + 1}").fetchall()
    )


def _write(connection: "DuckDBPyConnection", sql: str) -> Table:
    _statement_type(connection, sql)
    cursor = connection.execute(sql)
    columns, rows = [(column[0], str(column[1])) for column in cursor.description or ()], cursor.fetchall()
    if verb(sql) != "select" and [name for name, _ in columns] in (["Count"], ["Success"]):
        return Table(changed=rows[0][0] if rows and columns[0][0] == "Count" else None)
    return Table.of(columns, rows)
