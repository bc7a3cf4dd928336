"""Gives columns of text their types: only where every value agrees, and never by a silent guess."""

import re
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass, replace
from itertools import filterfalse, islice
from typing import Any

from .statement import quoted

_SAMPLE_ROWS = 50
_BATCH = 100
_MISSING = "(?i:na|#?n/a|nan|null|none|[-\u2013\u2014]|\\\\n)"
_MINUS = "\u2212"
_SPACES = " \u00a0\u202f'\u2019"
_UNITS = "$€£¥₹%"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)?"
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_TIME = rf"(,? {_CLOCK}( [AaPp][Mm])?)?"


@dataclass(frozen=True)
class Reading:
    """One way to understand a column. Its pattern means the same to Python and to DuckDB."""

    pattern: str
    convert: str
    """SQL over `{0}`, which gives NULL for what it can't convert, and for a missing value."""
    convention: str = ""
    """Where a rival convention fits the same text."""


def _cast(text: str, kind: str) -> str:
    return f"nullif(try_cast({text} AS DOUBLE), 'NaN')" if kind == "DOUBLE" else f"try_cast({text} AS {kind})"


def _number(decimal: str, groups: str, kind: str, convention: str = "") -> Reading:
    # A leading zero, a plus before many digits, or more digits than a type holds makes it a code.
    grouped = rf"[1-9]\d{{0,2}}([{groups}{_SPACES}]\d{{3}}){{1,4}}"
    lakhs = r"|[1-9]\d?(,\d\d){1,5},\d{3}" * (groups == ",")
    whole = rf"(0|[1-9]\d{{0,14}}|{grouped}{lakhs})"
    digits = rf"({whole}(\{decimal}\d*)?|\{decimal}\d+)([eE][+-]\d+)?" if decimal else whole
    unit = f"[{_SPACES}]?[{_UNITS}][{_SPACES}]?"
    amount = f"(({unit})?{digits}|{digits}{unit})"
    plus = r"\+\d{1,6}" + (rf"(\{decimal}\d+)?%?" if decimal else "")
    pattern = rf"[-{_MINUS}]?{amount}|{unit}-{digits}|\({amount}\)|{digits}-|{plus}"
    dropped = quoted(f"{_MINUS}({decimal}){groups}{_SPACES}{_UNITS}")
    plain = f"translate({{0}}, {dropped}, '--{'.' * bool(decimal)}')"
    return Reading(pattern, _cast(f"regexp_replace({plain}, '^(.+)-$', '-\\1')", kind), convention)


def _date(pattern: str, forms: list[str], convention: str = "") -> list[Reading]:
    def parse(clocks: tuple[str, ...]) -> str:
        formats = [form + clock for form in forms for clock in clocks]
        return f"try_strptime(regexp_replace({{0}}, '[-/., ]+', ' ', 'g'), {formats})"

    clocks = tuple(clock.replace(".", " ") for clock in _CLOCKS)
    return [
        Reading(pattern, f"{parse(('',))}::DATE", convention),
        Reading(pattern + _TIME, parse(clocks), convention),
    ]


_PLAIN = r"-?(0|[1-9]\d{0,17})"
_ISO = r"\d{4}[-/]\d\d?[-/]\d\d?"
_SHORT = r"\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?"
_NAMED = rf"(\d\d?\.?[- ]{_MONTH}\.?[- ]|{_MONTH}\.? \d\d?,? )\d\d(\d\d)?"
READINGS = [
    Reading(_PLAIN, "try_cast({0} AS BIGINT)"),
    Reading(r"-?((0|[1-9]\d{0,14})(\.\d+)?([eE][+-]?\d+)?|inf)", _cast("{0}", "DOUBLE"), "point"),
    _number("", " ", "BIGINT"),
    _number("", ",", "BIGINT", "point"),
    _number("", ".", "BIGINT", "comma"),
    _number(".", ",", "DOUBLE", "point"),
    _number(",", ".", "DOUBLE", "comma"),
    Reading("(?i:true|false)", "try_cast({0} AS BOOLEAN)"),
    Reading(_ISO, "try_cast({0} AS DATE)"),
    Reading(rf"{_ISO}([T ]{_CLOCK})?", "try_cast({0} AS TIMESTAMP)"),
    Reading(rf"{_ISO}[T ]{_CLOCK}(Z|[+-]\d\d(:?\d\d)?)", "try_cast({0} AS TIMESTAMPTZ)"),
    *_date(r"\d{4}[-/.]\d\d?[-/.]\d\d?", ["%Y %m %d"]),
    *_date(_SHORT, ["%d %m %y", "%d %m %Y"], "day"),
    *_date(_SHORT.replace("[-/.]", "[-/]"), ["%m %d %y", "%m %d %Y"], "month"),
    *_date(_NAMED, [f"{d} {y}" for d in ("%d %b", "%d %B", "%b %d", "%B %d") for y in ("%y", "%Y")]),
]
_RIVALS = {"point": "comma", "comma": "point", "day": "month", "month": "day"}
_DOUBTS = {
    "point": "may have a decimal mark or a thousands separator. Ask, then convert it with replace()",
    "day": "may have the day or the month first. Ask, then convert it with strptime()",
}
_VALUE = re.compile(rf"[-+({_UNITS}{_MINUS}]*\d[\d{_SPACES}{_UNITS}.,:/)TZeE+-]*|{_NAMED}")

Ask = Callable[[str], list[tuple[Any, ...]]]
Inquiry = Generator[str, Any, "_Verdict"]
"""Yields aggregates over a column, and is sent their values."""


def is_value(cell: str) -> bool:
    """Whether it looks like a number or a date."""
    return _VALUE.fullmatch(cell) is not None


@dataclass(frozen=True)
class _Verdict:
    readings: list[Reading]
    """The first that fits, and its rival if that fits too and gives other values."""
    witness: str = ""
    """The value on which the rivals differ, or that stands in the way of any reading."""
    units: str = ""


class _Column:
    def __init__(self, name: str) -> None:
        self.text = quoted(name, '"')
        self._present = f"NOT regexp_full_match({self.text}, {quoted(_MISSING)})"

    def value(self, reading: Reading) -> str:
        return reading.convert.format(self.text)

    def _example(self, condition: str) -> str:
        # Nested, so that the slow test is made only of the few values that get so far.
        return f"any_value(CASE WHEN {condition} THEN CASE WHEN {self._present} THEN {self.text} END END)"

    def weigh(self, values: Iterable[str | None]) -> Inquiry:
        """`values` are a sample, which spares most readings a look at the whole column."""
        sample = [value for value in values if value and not re.fullmatch(_MISSING, value)]
        sample = sample or list(filter(None, [(yield self._example("true"))]))
        fitting: list[Reading] = []
        witness = ""
        for reading in READINGS if sample else ():
            if fitting and reading.convention != _RIVALS.get(fitting[0].convention):
                continue
            misfits = list(filterfalse(re.compile(reading.pattern, re.ASCII).fullmatch, sample))
            if misfits:
                witness = misfits[0] if len(misfits) * 2 <= len(sample) else witness
                continue
            matches = f"regexp_full_match({self.text}, {quoted(reading.pattern)})"
            misfit = yield self._example(f"NOT {matches} OR {self.value(reading)} IS NULL")
            if misfit:
                witness = misfit
            elif fitting:
                witness = yield self._example(f"{self.value(reading)} <> {self.value(fitting[0])}")
                fitting = [*fitting, reading] if witness else [replace(fitting[0], convention="")]
                break
            else:
                fitting = [reading]
        unit = f"CASE WHEN {self._present} THEN regexp_extract({self.text}, '[{_UNITS}]') END"
        units = (yield f"list(DISTINCT {unit})") if fitting and _UNITS in fitting[0].pattern else []
        # A bare number among percentages could be a fraction or a percentage.
        bare = "1" * ("%" in units and "" in units)
        return _Verdict(fitting, witness or "", "".join(sorted(filter(None, units))) + bare)


def _answered(ask: Ask, table: str, inquiries: list[Inquiry]) -> list[_Verdict]:
    """In rounds, with one query for many columns: one for each would be quadratic in a wide table."""
    verdicts: dict[int, _Verdict] = {}
    answers: dict[int, Any] = dict.fromkeys(range(len(inquiries)))
    while answers:
        questions = {}
        for at in list(islice(answers, _BATCH)):
            try:
                questions[at] = inquiries[at].send(answers.pop(at))
            except StopIteration as end:
                verdicts[at] = end.value
        if questions:
            answers |= zip(
                questions, ask(f"SELECT {', '.join(questions.values())} FROM {table}")[0], strict=True
            )
    return [verdicts[at] for at in range(len(inquiries))]


def typed(ask: Ask, table: str, names: list[str], usual: set[str], say: Callable[[str], object]) -> list[str]:
    """An expression for each column of `table`. `usual` settles what no other column does."""
    sample = ask(f"FROM {table} LIMIT {_SAMPLE_ROWS}")
    columns = [_Column(name) for name in names]
    verdicts = _answered(ask, table, [c.weigh([row[at] for row in sample]) for at, c in enumerate(columns)])
    seen = {verdict.readings[0].convention for verdict in verdicts if len(verdict.readings) == 1}
    settled = {c for c in seen | usual if c and _RIVALS[c] not in seen}
    expressions = []
    for column, verdict in zip(columns, verdicts, strict=True):
        readings, witness, left = verdict.readings, verdict.witness, f"{column.text} is left as text"
        shown = repr(witness) if len(witness) < 200 else "a long text"
        if len(readings) > 1:
            doubt = _DOUBTS.get(readings[0].convention) or _DOUBTS[readings[1].convention]
            # Commas as decimal marks are rare where they are the delimiter, but not unheard of.
            trusted = settled & seen if "," in witness else settled
            if not (readings := [reading for reading in readings if reading.convention in trusted]):
                say(f"{left}: {shown} {doubt}.")
        elif witness and not readings and not witness.lstrip("+").isdigit():
            say(f"{left} because of {shown}, and sorts as text. Use try_cast().")
        if len(verdict.units) > 1:
            say(f"{left}: it mixes units.")
            readings = []
        elif verdict.units and readings:
            say(f"{column.text} is in {verdict.units}.")
        expressions.append(f"{column.value(readings[0])} AS {column.text}" if readings else column.text)
    return expressions
