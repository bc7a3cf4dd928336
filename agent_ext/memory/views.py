"""A user's SQL. It runs in a process of its own, on tables made from a copy of the database."""

import re
from pathlib import Path

import msgspec

from ..api import Frame
from ..errors import ToolError
from .database import CONFIG, attach

MAX_ROWS = 100_000
MAX_BYTES = 20_000_000

_TIME = "make_timestamp(({} * 1e6)::BIGINT)".format
_CREATED = f"{_TIME('created')} AS created"
_RECORDED = f"""{_TIME("(record ->> 'created')::DOUBLE")} AS created"""
_HERE = "WHERE workspace = coalesce(getvariable('workspace'), workspace)"
_OWN = "WHERE session_id IN (SELECT id FROM own)"
VIEWS = {
    "sessions": f"""SELECT id, workspace, name, title, record ->> 'model' AS model, {_RECORDED},
        {_TIME("updated")} AS updated FROM own""",
    "turns": f"""SELECT session_id, id, parent_id, {_RECORDED}, record ->> 'status' AS status,
        record ->> 'error' AS error, nullif(record ->> 'child', '') AS child FROM store.turns {_OWN}""",
    "messages": f"""SELECT session_id, turn_id, position, {_CREATED}, role, content,
        nullif(model, '') AS model, CASE role WHEN 'tool' THEN rest ->> 'name' END AS tool,
        role = 'tool' AND (rest ->> 'is_error') IS NOT NULL AS is_error FROM store.messages {_OWN}""",
    "tool_calls": f"SELECT * REPLACE ({_CREATED}) FROM store.tool_calls {_OWN}",
    "usage": f"SELECT * EXCLUDE (session_key) REPLACE ({_CREATED}) FROM store.usage {_OWN}",
    "facts": f"""SELECT id, workspace, record ->> 'title' AS title, record ->> 'kind' AS kind,
        record ->> 'text' AS text, session_id, record ->> 'turn_id' AS turn_id, {_RECORDED}
        FROM store.facts {_HERE}""",
}
LISTING = """SELECT table_name AS view, string_agg(column_name, ', ' ORDER BY column_index) AS columns
    FROM duckdb_columns WHERE NOT internal GROUP BY 1 ORDER BY 1"""
_READ_ONLY = "The memory can only be read here: give one SELECT, DESCRIBE, SUMMARIZE or SHOW TABLES."


def query(snapshot: Path, workspace: str | None, sql: str) -> Frame:
    """A `workspace` of None stands for all."""
    import duckdb

    try:
        with duckdb.connect(config=CONFIG | {"allow_persistent_secrets": False}) as db:
            statements = db.extract_statements(sql)
            if [statement.type.name for statement in statements] != ["SELECT"]:
                raise ToolError(_READ_ONLY)
            attach(db, snapshot, "store", "READ_ONLY")
            db.execute("SET VARIABLE workspace = ?::VARCHAR", [workspace])
            db.execute(f"CREATE TABLE own AS FROM store.sessions {_HERE}")
            named = [name for name in VIEWS if re.search(rf"\b{name}\b", sql, re.IGNORECASE)]
            for name in named or VIEWS:
                db.execute(f"CREATE TABLE {name} AS {VIEWS[name]}")
            db.execute(
                """DROP TABLE own; DETACH store; SET enable_external_access = false;
                SET disabled_filesystems = 'LocalFileSystem'; SET lock_configuration = true;
                BEGIN TRANSACTION READ ONLY"""
            )
            result = db.sql("FROM query('{}')".format(sql.replace("'", "''")))
            columns = [(name, str(kind)) for name, kind in zip(result.columns, result.types, strict=True)]
            # Python gets zoned times only by way of a package that may be missing.
            fields = [
                f"timezone('UTC', #{at})" if kind == "TIMESTAMP WITH TIME ZONE" else f"#{at}"
                for at, (_, kind) in enumerate(columns, 1)
            ]
            rows = result.project(", ".join(fields)).limit(MAX_ROWS + 1).fetchall()
    except duckdb.Error as error:
        cause = str(error).partition("\n\nLINE")[0][:1000]
        raise ToolError(f"{cause}\nThe views, which can only be read, are {', '.join(VIEWS)}.") from None
    encoded = msgspec.json.Encoder(enc_hook=str, decimal_format="number").encode(rows)
    if len(rows) > MAX_ROWS or len(encoded) > MAX_BYTES:
        raise ToolError(
            f"The result has over {MAX_ROWS:,} rows or {MAX_BYTES // 10**6} MB. Filter it, or add LIMIT."
        )
    return Frame(columns, encoded.decode())
