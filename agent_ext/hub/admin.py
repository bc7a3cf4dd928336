"""The administrator's page of usage, and its exports."""

import calendar
import csv
import io
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from jupyterhub.services.auth import HubOAuthenticated
from tornado import web

from .budgets import day_of
from .gateway import Gateway
from .ledger import Row


class Total(NamedTuple):
    name: str
    calls: int
    estimated_calls: int
    input_tokens: int
    output_tokens: int
    cost: float | None

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


def totals(rows: Sequence[Row], names: Callable[[Row], Iterable[str]]) -> list[Total]:
    """The largest first."""
    grouped, found = defaultdict(list), []
    for row in rows:
        for name in names(row):
            grouped[name].append(row)
    for name, own in grouped.items():
        calls, estimated, read, written = (sum(getattr(r, f) for r in own) for f in Total._fields[1:5])
        costs = [row.cost for row in own if row.cost is not None]
        found.append(Total(name, calls, estimated, read, written, sum(costs) if costs else None))
    return sorted(found, key=lambda total: -total.tokens)


def as_csv(rows: Sequence[Row]) -> str:
    def inert(value: object) -> object:
        """A spreadsheet would run text that begins like a formula, also after a semicolon in some locales."""
        return re.sub(r"(^|[;\t\r\n])(?=[\s\"]*[=+@-])", r"\1'", value) if isinstance(value, str) else value

    text = io.StringIO()
    lines = (row._asdict() | {"groups": " ".join(row.groups)} for row in rows)
    csv.writer(text).writerows([Row._fields, *(map(inert, line.values()) for line in lines)])
    return text.getvalue()


class AdminHandler(HubOAuthenticated, web.RequestHandler):  # type: ignore[misc]
    def initialize(self, gateway: Gateway) -> None:
        self.gateway = gateway

    async def prepare(self) -> None:
        # Asked here, the answer is ready for `current_user`, which would block on it.
        await self.hub_auth.get_user(self, sync=False)
        self.set_header("content-security-policy", "default-src 'none'; style-src 'unsafe-inline'")
        self.set_header("cache-control", "no-store")
        self.set_header("x-content-type-options", "nosniff")

    @web.authenticated
    async def get(self, export: str | None) -> None:
        # The token in an administrator's own kernel is an administrator's too, but lacks the scope.
        logged_in = not self.hub_auth.get_token(self, in_cookie=False)
        if (
            not (self.current_user.get("admin") and logged_in)
            and "admin-ui" not in self.current_user["scopes"]
        ):
            raise web.HTTPError(403, reason="This page is for the Hub's administrators")
        month, reports = self.get_argument("month", "") or day_of(time.time())[:7], self.gateway.reports
        if not re.fullmatch(r"2[0-9]{3}-(0[1-9]|1[0-2])", month):
            raise web.HTTPError(400, reason="Give the month as YYYY-MM")
        if export:
            kind = "text/csv" if export == "usage.csv" else "application/jsonl"
            self.set_header("content-type", f"{kind}; charset=utf-8")
            self.set_header("content-disposition", f"attachment; filename={month}-{export}")
        if export == "transcripts.jsonl":
            for id in await reports.run(reports.transcribed, month):
                self.write(f"{await reports.run(reports.transcript, id)}\n")
                await self.flush()
            return
        rows = await reports.run(reports.usage, month)
        if export:
            self.write(as_csv(rows))
            return
        by_day = {int(total.name[8:]): total.tokens for total in totals(rows, lambda row: [row.day])}
        length = calendar.monthrange(int(month[:4]), int(month[5:]))[1]
        tables = {
            "User": totals(rows, lambda row: [row.user]),
            "Group": totals(rows, lambda row: row.groups),
            "Model": totals(rows, lambda row: [row.model]),
        }
        days, transcripts = [by_day.get(n + 1, 0) for n in range(length)], self.gateway.settings.transcripts
        await self.render("admin.html", month=month, days=days, tables=tables, transcripts=transcripts)
