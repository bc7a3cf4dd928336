import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st
from IPython.core.inputtransformer2 import TransformerManager

from agent_ext.errors import BadRequest
from agent_ext.kernel import syntax

PIECES = [
    '{"a": 1}',
    r"\frac{1}{2}",
    "$x",
    "it's",
    '"""',
    "what?",
    "??",
    "(",
    ">>> 1",
    "In [1]: a",
    "#",
    "é",
    "\\",
]
LINES = st.lists(st.sampled_from(PIECES), min_size=1, max_size=4).map(" ".join)


def transformed(cell):
    manager = TransformerManager()
    manager.cleanup_transforms.insert(0, syntax.protect)
    return manager.transform_cell(cell)


def received(cell):
    call = ast.parse(transformed(cell)).body[-1].value
    return syntax.split(*(argument.value for argument in call.args[1:]))[1]


@given(LINES)
def test_a_line_arrives_as_typed(text):
    assert received(f"%agent {text}") == received(f"x = 1\n%agent --yes {text}") == text
    assert received(f"%%agent {text}") == text


@given(st.lists(LINES, min_size=1, max_size=4).map("\n".join))
def test_a_cell_arrives_as_typed(text):
    assert received(f"%%agent --model a/b\n{text}\n") == received(f"\n%%agent {text}") == text


@pytest.mark.parametrize(
    "cell", ['text = """\n%agent hi?\n"""\n', "%%writefile a\n%agent hi?\n", "%agent?\n"]
)
def test_what_only_looks_like_the_magic_is_left_alone(cell):
    assert transformed(cell) == TransformerManager().transform_cell(cell)


def test_comments_may_stand_above_a_cell_magic():
    assert received("# Step 1\n\n%%agent\nhi?") == "hi?"


def test_options_lead_the_text():
    options, text = syntax.split('--yes --model=a/b:c/d --session "my notes" what does --help do', "more")
    assert options == {"yes": "yes", "model": "a/b:c/d", "session": "my notes"}
    assert text == "what does --help do\nmore"


@pytest.mark.parametrize(
    ("line", "message"),
    [("--modle a", "--model"), ("--scope --yes", "needs a value"), ("--yes=no", "no value")],
)
def test_a_wrong_option_is_named(line, message):
    with pytest.raises(BadRequest, match=message):
        syntax.split(line)


@pytest.mark.parametrize("kind", ["dict[str, int]", 'Literal["a", "b c"]', '{"type": "string"}'])
def test_an_output_type_may_hold_spaces(kind):
    assert syntax.split(f"--output {kind} --to x go") == ({"output": kind, "to": "x"}, "go")
