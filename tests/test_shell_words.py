import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_ext.errors import ToolError
from agent_ext.shell_words import is_simple, simple_commands

NOISE = st.lists(st.sampled_from([*"\\'\"`$(){}<>;&|#=\n -a", "<<", "sh -c ", "case ", "eval "])).map("".join)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("a 1; b && c || d | e & f\ng", "a 1,b,c,d,e,f,g"),
        ("X=1 a 2>&1 >out <in 'x'\"y\"\\z # b", "a xyz"),
        ("$'\\x61' \\\n 1", "a 1"),
        ("if ! a; then { b; }; else (c); fi; for x in 1; do d; done", "a,b,c,d"),
        ("sudo -Eu me env -i X=1 a", "sudo -Eu me env -i X=1 a,env -i X=1 a,a"),
        ("timeout -s KILL 5 a", "timeout -s KILL 5 a,a"),
        ("find -exec a {} ';' -ok b +", "find -exec a {} ; -ok b +,a {},b"),
        ("x=$(a `b`) y=${z:-$(c)}", "b,a `b`,c"),
        ("a <<E\n$(b) it's\nc\nE\nd", "a,b,d"),
        ("a <<'E'\n$(b)\nE", "a"),
        ("bash <<-E\n\ta\n\tE", "bash,a"),
        ("echo a | sh", "echo a,sh,a"),
        ("x=$(case 1 in 1) a;; esac)", "a"),
        ("((x<<2))\na\n2", "x,a,2"),
        ("a ';' \"\\$(b)\"", "a ; $(b)"),
        ("command -v a", "command -v a"),
    ],
)
def test_a_line_comes_apart_into_what_it_runs(line, expected):
    assert ",".join(map(" ".join, simple_commands(line))) == expected


@given(st.lists(st.text(max_size=8), max_size=4))
def test_quoted_words_come_back_as_they_were(words):
    line = shlex.join(["a", *words])
    assert simple_commands(line) == [["a", *words]]
    assert is_simple(line)


@pytest.mark.parametrize(
    "line",
    [
        "",
        "a;b",
        "a\nb",
        "a &",
        "a >b",
        "a $b",
        'a "$(b)"',
        "a `b`",
        "X=1 a",
        "x[1 ]=1 a",
        "a {b,c}",
        "! a",
        "a '",
    ],
)
def test_anything_but_one_plain_command_is_not_simple(line):
    assert not is_simple(line)


@given(NOISE)
def test_any_text_is_read_and_bash_agrees_on_what_is_simple(noise):
    line = f"printf '%s\\0' {noise}"
    try:
        commands = simple_commands(line)
    except ToolError:
        return
    if is_simple(line):
        printed = subprocess.run(["bash", "-c", line], capture_output=True, text=True, check=True).stdout
        assert [printed.split("\0")[:-1]] == [words[2:] or [""] for words in commands]


@pytest.mark.parametrize("line", ["$(" * 99, "sudo " * 99, "eval " * 99, '"${' * 99, "a" * 100_001])
def test_a_line_past_the_limits_is_refused(line):
    with pytest.raises(ToolError):
        simple_commands(line)
