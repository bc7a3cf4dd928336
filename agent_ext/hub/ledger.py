"""Every call and what it cost, in SQLite or, for several replicas, in PostgreSQL."""

import asyncio
import json
import logging
import sqlite3
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ..errors import ConfigError
from ..messages import Usage
from .budgets import Caller, Limit, Quote, Standing, Terms, day_of, fit
from .refusal import Refusal

T = TypeVar("T")

LONGEST_CALL = 1800
"""Seconds. A call that is open for longer was lost with its replica, and what it holds counts as spent."""
_SCHEMA = """
CREATE TABLE IF NOT EXISTS gateway_calls (
  id text PRIMARY KEY, at float8, day text, name text, teams text, model text,
  tokens bigint, output bigint, cost float8, state text);
CREATE INDEX IF NOT EXISTS gateway_calls_by_name ON gateway_calls (name, at);
CREATE INDEX IF NOT EXISTS gateway_calls_by_day ON gateway_calls (day);
CREATE INDEX IF NOT EXISTS gateway_calls_open ON gateway_calls (at) WHERE state = 'open';
CREATE TABLE IF NOT EXISTS gateway_totals (
  account text, period text, tokens bigint, cost float8, PRIMARY KEY (account, period));
CREATE TABLE IF NOT EXISTS gateway_transcripts (id text PRIMARY KEY, line text)"""


class Hold(NamedTuple):
    id: str
    caller: Caller
    day: str
    cap: int
    tokens: int
    cost: float


class Row(NamedTuple):
    day: str
    user: str
    groups: list[str]
    model: str
    calls: int
    estimated_calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None


class Ledger:
    """One connection, on a thread of its own. Its methods block: await them through `run`."""

    def __init__(self, where: str | Path) -> None:
        self._where, self._embedded = where, isinstance(where, Path)
        self._db: Any = None
        self._thread = ThreadPoolExecutor(1, "gateway-ledger")
        self._errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError)
        if isinstance(where, str):
            if not where.startswith(("postgresql://", "postgres://")):
                raise ConfigError("`gateway.database` must be a postgresql:// URL, or be left out.")
            import psycopg

            self._errors = (psycopg.Error,)

    def _connect(self) -> None:
        if isinstance(self._where, Path):
            self._where.parent.mkdir(0o700, parents=True, exist_ok=True)
            self._where.touch(0o600)
            self._db = sqlite3.connect(self._where, timeout=20, isolation_level=None)
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL")
        else:
            import psycopg

            self._db = psycopg.connect(self._where, autocommit=True, connect_timeout=5)
            # A replica that freezes with the lock must not stop the others.
            self._db.execute("SET idle_in_transaction_session_timeout = '10s'; SET lock_timeout = '20s'")

    def _sql(self, statement: str, *values: object) -> Any:
        return self._db.execute(statement if self._embedded else statement.replace("?", "%s"), values)

    async def run(self, method: Callable[..., T], *arguments: Any) -> T:
        def attempt() -> T:
            try:
                if self._db and not self._embedded:
                    # A connection that died while idle is found here, where nothing can be done twice.
                    with suppress(*self._errors):
                        self._sql("SELECT 1")
                if not self._db or getattr(self._db, "closed", False):
                    self._connect()
                return method(*arguments)
            except self._errors as error:
                # Not the message of an error in the URL, which may quote its password.
                reason = "its URL or schema is wrong" if "Programming" in type(error).__name__ else error
                logging.getLogger(__name__).error("The ledger failed: %s", reason)
                message = "The gateway can't reach its ledger. Its log says why."
                raise Refusal(503, "ledger_unavailable", message, wait=2) from None

        return await asyncio.get_running_loop().run_in_executor(self._thread, attempt)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """A transaction beside which no replica runs another."""
        self._sql("BEGIN IMMEDIATE" if self._embedded else "BEGIN ISOLATION LEVEL READ COMMITTED")
        try:
            if not self._embedded:
                self._sql("SELECT pg_advisory_xact_lock(hashtext('agent_ext.gateway'))")
            yield
            self._sql("COMMIT")
        except BaseException:
            with suppress(*self._errors):
                self._sql("ROLLBACK")
            raise

    def prepare(self) -> None:
        with self._alone():
            for statement in _SCHEMA.split(";"):
                self._sql(statement)

    def _add(self, caller: Caller, day: str, tokens: int, cost: float) -> None:
        rows = [(account, period, tokens, cost) for account in caller.accounts for period in (day, day[:7])]
        self._sql(
            f"INSERT INTO gateway_totals AS t VALUES {', '.join(['(?, ?, ?, ?)'] * len(rows))} "
            "ON CONFLICT (account, period) DO UPDATE "
            "SET tokens = t.tokens + excluded.tokens, cost = t.cost + excluded.cost",
            *(value for row in rows for value in row),
        )

    def used(self, limit: Limit, now: float) -> float:
        """Spent, or held by calls in progress."""
        query = f"SELECT {limit.unit} FROM gateway_totals WHERE account = ? AND period = ?"
        row = self._sql(query, limit.account, limit.period(day_of(now))).fetchone()
        return float(row[0]) if row else 0

    def _held(self, limit: Limit, now: float) -> float:
        query = f"SELECT name, teams, day, {limit.unit} FROM gateway_calls WHERE state = 'open' AND at > ?"
        return sum(
            float(amount or 0)
            for name, teams, day, amount in self._sql(query, now - LONGEST_CALL).fetchall()
            if limit.account in Caller(name, json.loads(teams)).accounts
            and limit.period(day) == limit.period(day_of(now))
        )

    def _pace(self, caller: Caller, most: int, now: float) -> None:
        query = "SELECT count(*), min(at) FROM gateway_calls WHERE name = ? AND at > ?"
        count, first = self._sql(query, caller.name, now - 60).fetchone()
        if count >= most:
            message = f"You may make {most} requests a minute. Wait a little, and try again."
            raise Refusal(429, "rate_limit_exceeded", message, wait=min(first + 60 - now, 60))

    def reserve(
        self, caller: Caller, terms: Terms, model: str, quotes: Mapping[str, Quote], cap: int, now: float
    ) -> Hold:
        """Charge the most that the call can cost. That stands unless `settle` replaces it."""
        with self._alone():
            standings = []
            for limit in terms.limits:
                used, quote = self.used(limit, now), quotes[limit.unit]
                ample = used + quote.highest + quote.each * cap <= limit.amount
                held = 0 if ample else self._held(limit, now)
                standings.append(Standing(limit, used - held, held))
            cap, amounts = fit(quotes, cap, standings)
            if terms.requests_per_minute:
                self._pace(caller, terms.requests_per_minute, now)
            day, tokens, cost = day_of(now), int(amounts["tokens"]), amounts.get("cost")
            hold = Hold(uuid.uuid4().hex, caller, day, cap, tokens, cost or 0)
            row = (hold.id, now, day, caller.name, json.dumps(caller.groups), model, tokens, cap, cost)
            self._sql("INSERT INTO gateway_calls VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 'open')", *row)
            self._add(caller, day, hold.tokens, hold.cost)
        return hold

    def settle(self, hold: Hold, usage: Usage, state: str, transcript: str = "") -> None:
        """`state` is `reported`, `estimated` or `failed`."""
        with self._alone():
            change = "UPDATE gateway_calls SET tokens = ?, output = ?, cost = ?, state = ? WHERE id = ?"
            self._sql(change, usage.total_tokens, usage.output_tokens, usage.cost, state, hold.id)
            self._add(hold.caller, hold.day, usage.total_tokens - hold.tokens, (usage.cost or 0) - hold.cost)
            if transcript:
                self._sql("INSERT INTO gateway_transcripts VALUES (?, ?)", hold.id, transcript)

    def usage(self, month: str) -> list[Row]:
        rows = self._sql(
            "SELECT day, name, teams, model, count(*), count(*) FILTER (WHERE state <> 'reported'), "
            "sum(tokens - output), sum(output), sum(cost) FROM gateway_calls "
            "WHERE day BETWEEN ? AND ? AND state <> 'failed' GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 4",
            *(f"{month}-01", f"{month}-31"),
        )
        return [
            Row(day, name, json.loads(teams), model, calls, estimated, int(read), int(written), cost)
            for day, name, teams, model, calls, estimated, read, written, cost in rows.fetchall()
        ]

    def transcribed(self, month: str) -> list[str]:
        """The calls that have a transcript, the oldest first."""
        query = "SELECT id FROM gateway_calls JOIN gateway_transcripts USING (id) WHERE day BETWEEN ? AND ?"
        return [id for (id,) in self._sql(f"{query} ORDER BY at", f"{month}-01", f"{month}-31").fetchall()]

    def transcript(self, id: str) -> str:
        return str(self._sql("SELECT line FROM gateway_transcripts WHERE id = ?", id).fetchone()[0])
