import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_ext.errors import ToolError
from agent_ext.secrets import Secrets
from agent_ext.tools import survey
from agent_ext.tools.definitions import SUFFIXES, definitions
from agent_ext.tools.repo_map import repo_map
from agent_ext.workspace import Workspace

SOURCES = {
    ".py": (
        'class A(B, make("VALUE")):\n """\n def VALUE(): ..."""\n'
        ' async def f(s, *, k: Literal["VALUE"] = 9): ...',
        ["class A(B, …)", "async def f(s, *, k: Literal[…])"],
    ),
    ".pyi": ("def f(a, b='VALUE'):\n'''\nclass VALUE\n'''\nbroken(", ["def f(a, b)"]),
    ".ts": (
        "/*\nclass VALUE */\nexport class A {\n  run(a: string, b = VALUE): void {\n    if (a) {}\n  }\n}\n"
        "export const go = (x = 'VALUE', y = [1, VALUE]) => `\nfunction VALUE() {}`",
        ["class A", "run(a: string, b)", "go(x, y)"],
    ),
    ".r": ('fit.all <- function(d, by = c("VALUE", 9)) {}', ["function fit.all(d, by)"]),
    ".go": ("type A struct {}\nfunc (a *A) Run(n int) {}", ["type A", "func Run(n int)"]),
    ".rs": ("pub fn run<'a>(x: &'a str) {}", ["fn run(x: &'a str)"]),
    ".cpp": ("static int *add(int a, int b = 9)\n{\n    call(VALUE);\n}", ["add(int a, int b)"]),
    ".rb": ("def go(a, key: :VALUE)\n<<~END\ndef VALUE\nEND\nend", ["def go(a, key)"]),
    ".sql": ("CREATE TABLE sales (a text DEFAULT 'VALUE');", ["TABLE sales"]),
}


def fill(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize("suffix", SOURCES)
def test_signatures_hold_no_values(suffix):
    code, expected = SOURCES[suffix]
    assert [found.signature for found in definitions(suffix, code)] == expected


@given(st.sampled_from(sorted(SUFFIXES)), st.text("\n (){}=,#/*abc", max_size=30))
def test_no_string_reaches_a_signature(suffix, text):
    code = f'def f(a="VALUE{text}\\\nclass VALUE"): pass\n'
    assert "VALUE" not in str(definitions(suffix, code))


async def test_the_most_referenced_come_first_and_notebooks_and_data_are_named(root, call):
    cell = {
        "cell_type": "code",
        "source": ["%time 1\n", "def plot_all(n=9): load_sales()"],
        "outputs": ["VALUE"],
    }
    fill(
        root,
        {
            "a.py": "def rarely_used(): load_sales()",
            "lib/z.py": "def load_sales(path='VALUE'): ...",
            "study.ipynb": json.dumps({"cells": [cell]}),
            "broken.ipynb": "{",
            "data/sales.csv": "VALUE",
            **dict.fromkeys([".hidden/h.py", "private/p.py", "../out.py"], "def VALUE(): ..."),
        },
    )
    (root / "link.py").symlink_to("../out.py")
    assert (await call(repo_map)).text.split("\n") == [
        *("lib/z.py", "  def load_sales(path)", "a.py", "  def rarely_used()"),
        *("study.ipynb", "  def plot_all(n)", "./: broken.ipynb", "data/: sales.csv"),
    ]
    assert repo_map.discreet
    with pytest.raises(ToolError, match="not a directory"):
        await call(repo_map, path="a.py")


@pytest.mark.parametrize("room", [450, 2000, 6000])
def test_a_large_project_keeps_to_the_budget_and_says_what_is_left_out(root, monkeypatch, room):
    fill(root, {f"src/m{n}.py": f"def function_{n}(a, b): function_0()" for n in range(200)})
    fill(root, {f"data/part{n}.csv": "" for n in range(200)} | {"z/last.ipynb": ""})
    monkeypatch.setattr(survey, "MAX_SOURCES", 150)
    text = survey.Survey(Workspace(root), Secrets(), root, room, 60).text()
    assert room / 2 < len(text) <= room
    assert text.startswith("src/m0.py") and "last.ipynb" in text
    assert "more files" in text and "150 source files" in text
