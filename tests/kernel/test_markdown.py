import re

import mistune
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from agent_ext.kernel.markdown import JOINER, code_in, fenced, inert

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
    text = "Use `a<b`, see [docs](https://example.org).\n\n```python\nx = y[0](a<b)\n```\n<b>"
    assert inert(text).replace(JOINER, "") == text
    assert "[docs](https://example.org)" in inert(text)
    assert "x = y[0](a<b)" in inert(text)


@given(st.text("`a\n ", min_size=1).map(lambda text: f"x{text}x"))
def test_fenced_code_comes_back_whole(code):
    assert code_in(f"Here:\n{fenced(code, 'python')}\nDone.") == code
