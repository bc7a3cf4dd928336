import uuid

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_ext.notebooks.cells import Cell, Notebook
from agent_ext.notebooks.names import names
from agent_ext.notebooks.outline import outline
from agent_ext.secrets import Secrets


def told(cells, offset=0, secrets=()):
    return outline(Notebook(cells), "n.ipynb", Secrets(secrets), {}, offset, 24_000)[0]


def code(id, source, count=None, **more):
    return Cell(id, "code", source, id, count, **more)


@pytest.mark.parametrize(
    ("source", "defines", "uses"),
    [
        ("df = df.dropna()", ["df"], ["df"]),
        ("a = 1\nb = a + c", ["a", "b"], ["c"]),
        ("n += 1", ["n"], ["n"]),
        ("df['k'] = 1", ["df"], ["df"]),
        ("import os.path, numpy as np\nfrom x import *", ["os", "np"], []),
        ("def f(x):\n    y = x\n    return y + z", ["f"], ["z"]),
        ("s = [v * k for v in rows]", ["s"], ["rows", "k"]),
        ("%%time\nfor i in r:\n    !ls\nout = !pwd\n%time t = u", ["i", "out", "t"], ["r", "u"]),
        ("def broken(", [], []),
    ],
)
def test_what_a_cell_defines_and_uses(source, defines, uses):
    found = names(source)
    assert (list(found[0]), found[1]) == (defines, uses)


@given(st.text(alphabet="ab =([{%!\n\0:\\'"))
def test_any_text_has_one_line_in_the_outline(source):
    assert told([code("a", source)]).count("\n") == 2


def test_the_outline_has_headings_flow_errors_and_stale_outputs():
    cells = [
        Cell("m", "markdown", "Intro\n# Load\n```\n# no heading\n```\n## Clean", "m"),
        code("i", "import pandas as pd", 9),
        code("a", "df = pd.read_csv('x')\ndf", 5, shows=("text/html",)),
        code("b", "top = df.head()", 2),
        code("c", "top.plot()", 6, shows=("image/png",)),
        code("d", "df.nope", 7, error="AttributeError: no\n\x1b[31mnope"),
        code("e", "edited", 8, mark={"stale": 8}),
    ]
    assert told(cells).splitlines()[2:] == [
        "m md # Load ## Clean +5",
        "i [9] import pandas as pd | =pd",
        "a [5] df = pd.read_csv('x') +1 | =df | html",
        "b [2] top = df.head() | =top <df | STALE",
        "c [6] top.plot() | <top | plot STALE",
        "d [7] df.nope | <df | ERROR AttributeError: no nope",
        "e [8] edited | STALE",
    ]


def test_a_first_line_is_never_cut_through_a_key():
    key = "Zq7" * 20
    assert "Zq7" not in told([code("a", f"{'x' * 80} = '{key}'")], secrets=[key])


def test_200_cells_with_plots_fit_in_16_kb_and_more_are_paged():
    source = (
        "figure_{0}, axes_{0} = plot_distribution(figure_{1}, column='measurement', bins=40)\naxes_{0}.grid()"
    )
    cells = [
        code(str(uuid.uuid4()), source.format(n, n and n - 1), n + 1, shows=("image/png",))
        for n in range(600)
    ]
    text = told(cells[:200])
    assert len(text.encode()) < 16_000
    assert text.count("| plot") == 200
    listed = []
    while len(listed) < len(cells):
        page = told(cells, len(listed))
        listed += [line.split()[0] for line in page.splitlines()[2:] if not line.startswith("[Go on")]
        assert len(listed) == len(cells) or page.endswith(f"offset={len(listed)}.]")
    assert [Notebook(cells).find(name) for name in listed] == cells
