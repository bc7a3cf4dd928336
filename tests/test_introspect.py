import dataclasses
import os

import duckdb
import numpy
import pandas
import polars
import pyarrow
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from agent_ext import introspect

DATA = {"region": ["north", "south", None], "sales": [123456, 7, 8]}


@pytest.fixture
def namespace():
    yield InteractiveShell.instance(config=Config(HistoryManager={"enabled": False})).user_ns
    InteractiveShell.clear_instance()


@pytest.mark.parametrize("make", [pandas.DataFrame, polars.DataFrame, pyarrow.table])
def test_a_table_is_outlined_without_values_and_inspected_with_them(namespace, make):
    namespace["table"] = make(DATA)
    outline, summary = introspect.variables()["table"], introspect.summary("table")
    assert "3 rows x 2 columns (region: " in outline
    assert "north" not in outline and "123456" not in outline
    assert "north" in summary and "region: 1 missing" in summary


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (numpy.arange(6).reshape(2, 3), "0 to 5, mean 2.5"),
        (pandas.Series([4, 9]), "4 to 9"),
        (polars.Series("n", [4, 9]), "4 to 9"),
        (pyarrow.array([4, None]), "[4, None]"),
        ({"a": [1, pandas.DataFrame(DATA)]}, "{'a': [1, <pandas.DataFrame, 3 rows"),
        (dataclasses.make_dataclass("P", ["x"], slots=True)(3), ".x = 3"),
        (lambda first, second=2: 0, "(first, second)"),
        (numpy.float64(1.5), "1.5"),
    ],
)
def test_other_values_are_summarised(namespace, value, expected):
    namespace["value"] = value
    assert expected in introspect.summary("value")


def test_big_values_stay_within_the_budget(namespace):
    namespace.update(
        wide=pandas.DataFrame(numpy.zeros((3, 10_000))), text="x" * 10**7, rows=[[1] * 999] * 999
    )
    assert "and 9,960 more" in introspect.variables()["wide"]
    assert all(len(introspect.summary(name)) <= introspect.BUDGET + 40 for name in ("wide", "text", "rows"))


def test_nothing_lazy_or_foreign_is_evaluated(namespace):
    touched = []

    class Remote:
        shape = property(lambda self: touched.append("shape"))
        __repr__ = __len__ = lambda self: touched.append("called")

        def __getattr__(self, name):
            touched.append(name)

    lazy = polars.LazyFrame({"a": [1]}).map_batches(lambda frame: touched.append("polars") or frame)
    values = {"remote": Remote(), "held": [Remote()], "lazy": lazy, "stream": (n for n in range(3))}
    namespace.update(values, query=duckdb.sql("select error('ran')"))
    introspect.variables()
    assert [("lazy" in introspect.summary(name)) for name in ("lazy", "stream", "query")] == [True] * 3
    assert "Remote" in introspect.summary("remote") + introspect.summary("held")
    assert (touched, next(namespace["stream"])) == ([], 0)


def test_the_environment_is_withheld(namespace):
    namespace.update(
        os=os, environ=os.environ, copy=dict(os.environ), held=[os.environ], view=os.environ.items()
    )
    for name in ("os", "environ", "copy", "held", "view"):
        assert "PATH" not in introspect.summary(name)


def test_an_unknown_name_gets_the_nearest_ones(namespace):
    namespace["sales"] = 1
    assert introspect.summary("sale") == "!There is no variable `sale`; the nearest are sales."
