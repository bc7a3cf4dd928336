import re

import mistune
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from agent_ext.markdown import JOINER, code_in, fenced, inert

HOSTILE = [
    "<img src=x>",
    "<script>",
    "![a](http://h/a.png)",
    "![a][r]",
    "[r]: javascript:x",
    "[r]",
    "[a](javascript:x)",
]
STRUCTURE = [
    "```",
    "````",
    "~~~",
    "`",
    "- ",
    "> ",
    "  ",
    "    ",
    "\n",
    "\n",
    "\n",
    "\r",
    "py",
    "\\",
    "1. ",
    "|",
]
RENDERERS = [mistune.create_markdown(escape=False), MarkdownIt("commonmark").render]


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(HOSTILE + STRUCTURE + ["\n```\n"] * 3), max_size=14).map("".join))
def test_no_markup_fetches_or_runs_anything(text):
    for render in RENDERERS:
        assert not re.search(r'<(img|script)|href="(?!https?://)', render(inert(text)))


def test_prose_reads_the_same_and_code_blocks_stay_exact():
    text = "Use `a<b`, see [docs](https://example.org).\n\n```python\nx = y[0](a<b)\n```\n\n<b>"
    assert inert(text).replace(JOINER, "") == text
    assert "[docs](https://example.org)" in inert(text)
    assert "x = y[0](a<b)" in inert(text)


@given(st.text("`a\n ", min_size=1).map(lambda text: f"x{text}x"))
def test_fenced_code_comes_back_whole(code):
    assert code_in(f"Here:\n{fenced(code, 'python')}\nDone.") == code


@pytest.mark.parametrize(
    "text",
    [
        "$2x$ and $3 + y $, or $$5 \\$6$$",
        "`$1 $2`\n\ncosts $5\n\nand $6",
        "- awk:\n  ```sh\n  print $1 $2\n  ```",
        "    echo $1 $2",
        "[a](https://example.org/A_(b)?c=d&e#f) in `C:\\data`",
    ],
)
def test_maths_code_and_links_are_left_alone(text):
    assert inert(text) == text


@pytest.mark.parametrize("render", RENDERERS)
def test_prices_read_the_same_in_other_viewers(render):
    shown = re.sub("</?span>", "", render(inert("**$5** and \\$10.50, or $5-$6")))
    assert shown == "<p><strong>$5</strong> and $10.50, or $5-$6</p>\n"


def test_maths_in_brackets_gets_the_delimiters_that_notebooks_know():
    assert inert("\\( x \\) and \\[y\\] but `\\(z\\)`") == "$x$ and $$y$$ but `\\(z\\)`"
