"""One SQL statement, over files or on a server."""

import asyncio
import glob
import os
import re
import shutil
import tempfile
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from ..child import Overrun, in_child
from ..disk import check_writable, explained, write_atomically
from ..errors import ToolError
from ..messages import ToolResult, well_formed
from ..secrets import Secrets
from ..tooling import Action, Context, Effect, tool
from .sql import local, servers
from .sql.statement import DATA_FILE, Mention, Source, mentions, verb
from .sql.table import Table
from .walk import Walk, glob_matcher

MAX_FILES = 2000
_WALK_SECONDS = 10
_VARIABLE = re.compile(r"\$\{?(\w+)\}?|([A-Z][A-Z0-9_]*)")
_COMPANIONS = (".wal", ".wal.checkpoint", "-wal", "-shm", "-journal")


@dataclass(frozen=True)
class _Plan:
    name: str = ""
    server: servers.Server | None = None
    database: Path | None = None
    sources: list[Source] = field(default_factory=list)

    @property
    def writable(self) -> Path | None:
        """A data file is only ever read."""
        return None if DATA_FILE.fullmatch(self.name) else self.database

    @property
    def changed(self) -> list[Path]:
        return [*filter(None, [self.writable]), *self.files(written=True)]

    def files(self, *, written: bool) -> list[Path]:
        sources = (s for s in self.sources if (s.mention.role == "target") == written)
        return list(dict.fromkeys(path for source in sources for path in source.files.values()))


def _plan(context: Context, sql: str, database: str, write: bool) -> _Plan:
    if not verb(sql):
        raise ToolError("`sql` is empty. Give one statement.")
    database = re.sub(r"^(sqlite|duckdb):///|^:memory:$", "", database)
    variable = _VARIABLE.fullmatch(database)
    if variable and (variable[1] or database in context.settings.environ):
        name = variable[1] or database
        if not (url := context.settings.environ.get(name)):
            raise ToolError(f"{name} is not set, in the environment or in the .env beside agent.yaml.")
        return _Plan(server=servers.Server.parse(url, f"The value of {name}"))
    if "://" in database:
        return _Plan(server=servers.Server.parse(database, "The URL"))
    real = context.workspace.resolve(database) if database else None
    if real and any(os.path.islink(f"{real}{suffix}") for suffix in _COMPANIONS):
        raise ToolError(f"The journal beside {database} is a link, which the engine would follow. Remove it.")
    plan = _Plan(database, None, real, [Source(m, _files(context, m)) for m in mentions(sql)])
    if write and not plan.changed:
        raise ToolError(
            "Nothing would be kept. Give a .duckdb or .sqlite `database`, or use COPY (…) TO 'out.csv'."
        )
    return plan


def _files(context: Context, mention: Mention) -> dict[str, Path]:
    workspace, match = context.workspace, DATA_FILE.fullmatch(mention.name)
    name = match["path"] if match and mention.role == "table" else mention.name
    if "://" in name:
        raise ToolError("A statement can't reach the network. Download the file into the workspace first.")
    if mention.role == "target" and not match:
        raise ToolError(f"{name} needs a data file's suffix, such as .csv, .parquet or .json.")
    real = workspace.resolve(name)
    if mention.role == "target" or not glob.has_magic(name) or os.path.exists(real):
        return {
            Path(os.path.relpath(workspace.root / os.path.expanduser(name), workspace.root)).as_posix(): real
        }
    parts = Path(name).parts
    fixed = next(at for at, part in enumerate(parts) if glob.has_magic(part))
    start, matches = workspace.resolve(Path(*parts[:fixed])), glob_matcher("/".join(["top", *parts[fixed:]]))
    if workspace.hides(start):
        raise ToolError("A pattern never matches hidden files. Name each one.")
    walk, deadline, files = Walk(workspace, start), time.monotonic() + _WALK_SECONDS, {}
    with explained(name):
        for found in walk.children(str(start)) if fixed == len(parts) - 1 else walk:
            if not found.is_dir and matches(f"top/{found.name}"):
                files[workspace.relative(start / found.name)] = Path(found.path)
            if len(files) > MAX_FILES or time.monotonic() > deadline:
                raise ToolError(f"{name} covers over {MAX_FILES:,} files. Use a narrower pattern.")
    return files


def _describe(context: Context, sql: str, database: str, write: bool) -> Action:
    plan = _plan(context, sql, database, write)
    effects: set[Effect] = {"network" if plan.server else "read"}
    reads = [*filter(None, [plan.database]), *plan.files(written=False)]
    writes = plan.changed if write else []
    where = str(plan.server or ", ".join(map(context.workspace.relative, writes)))
    return Action(
        frozenset(effects | {"write"} if write else effects),
        tuple(reads),
        tuple(writes),
        hosts=(plan.server.host,) if plan.server else (),
        preview=sql,
        language="sql",
        note=f"It runs in a read-only transaction on {where}." if plan.server and not write else "",
        danger=f"it changes {where}" if write else "",
    )


@tool(effect="read", describe=_describe)
async def db_query(
    context: Context, sql: Annotated[str, Meta(max_length=200_000)], database: str = "", write: bool = False
) -> ToolResult:
    """Run one SQL statement, and get up to 500 rows.

    With no `database` it is DuckDB's SQL over CSV, Parquet, JSON and Excel files: FROM 'a.csv',
    FROM 'logs/*.parquet', FROM 'book.xlsx#Sheet1'.

    Args:
        database: A SQLite or DuckDB file, a postgresql:// or mysql:// URL, or $NAME for a variable that
            holds one.
        write: Allow changes, or COPY … TO a file. The user is asked.
    """
    sql, limits = well_formed(sql), context.settings.limits
    plan = await asyncio.to_thread(_plan, context, sql, database, write)
    await asyncio.to_thread(_check, plan, write)
    password = plan.server.password if plan.server else ""
    secrets = Secrets([*context.run.secrets.values, password])
    scratch = Path(tempfile.mkdtemp(prefix="agent-query-")).resolve()
    try:
        table = await in_child(
            _call(context, plan, sql, write, scratch),
            # A server is given time to end the statement itself.
            limits.query_seconds + (2 if plan.server else 0),
            limits.query_megabytes,
            context.stopped,
        )
        for target in plan.files(written=True) if write else ():
            await asyncio.to_thread(_export, context, scratch / "export", target)
    except Overrun as error:
        unsure = " Check whether its change was made." * write
        raise ToolError(
            f"The statement {error}, and was ended.{unsure} Ask for less, or raise limits.query_seconds or "
            "limits.query_megabytes."
        ) from None
    except ToolError as error:
        raise ToolError(secrets.redact(str(error))) from None
    finally:
        await asyncio.shield(asyncio.to_thread(shutil.rmtree, scratch, ignore_errors=True))
    context.run.notes.setdefault(__name__, {}).update(table.known)
    return await asyncio.to_thread(_result, table, secrets, limits.result_characters)


def _check(plan: _Plan, write: bool) -> None:
    """After any approval, since it tells which files exist."""
    needed = {plan.name: plan.database} if plan.database and not (write and plan.writable) else {}
    for source in plan.sources:
        if not source.files:
            raise ToolError(f"No file matches {source.mention.name}. Find them with search.")
        needed |= source.files if source.mention.role != "target" else {}
    for name, path in needed.items():
        if not path.is_file():
            raise ToolError(
                f"{name} {'is not a file' if path.exists() else 'does not exist'}. Find it with search."
            )
    for path in plan.changed if write else ():
        with explained(path.name):
            check_writable(path)


def _call(context: Context, plan: _Plan, sql: str, write: bool, scratch: Path) -> "partial[Table]":
    settings = context.settings
    if plan.server:
        import certifi

        authorities = settings.ca_bundle or certifi.where()
        seconds = settings.limits.query_seconds
        return partial(servers.run, servers.Query(sql, write, plan.server, seconds, authorities, scratch))
    megabytes, known = settings.limits.query_megabytes, context.run.notes.get(__name__, {})
    query = local.Query(sql, write, plan.name, plan.database, plan.sources, scratch, megabytes, known)
    return partial(local.run, query)


def _export(context: Context, folder: Path, target: Path) -> None:
    made = list(folder.iterdir())
    if len(made) != 1 or not made[0].is_file():
        raise ToolError("COPY can write one file, so nothing was kept. Leave out PARTITION_BY and the like.")
    with explained(target.name), made[0].open("rb") as file:
        write_atomically(target, file, context.stopped)


def _result(table: Table, secrets: Secrets, room: int) -> ToolResult:
    rows = [[cell and secrets.redact(cell) for cell in row] for row in table.rows]
    return ToolResult(secrets.redact(replace(table, rows=rows).text(room)), outline=table.outline())
