import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_ext.tools import diffs

lines = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "\n", "@@\n"]), max_size=25)


@pytest.mark.parametrize("exact_lines", [2000, 0])
def test_a_diff_turns_the_old_text_into_the_new(exact_lines, monkeypatch):
    monkeypatch.setattr(diffs, "_EXACT_LINES", exact_lines)

    @given(lines, lines)
    def check(old, new):
        patched, at = [], 0
        for line in diffs.unified("f", "".join(old), "".join(new), 10**6).splitlines(keepends=True)[2:]:
            if hunk := re.match(r"@@ -(\d+),(\d+)", line):
                start = int(hunk[1]) - (hunk[2] != "0")
                patched, at = patched + old[at:start], start
                continue
            if line[0] != "+":
                assert old[at] == line[1:]
                at += 1
            if line[0] != "-":
                patched.append(line[1:])
        assert patched + old[at:] == new

    check()


def test_changes_far_apart_in_a_long_file_give_a_short_diff():
    old = [f"{n}\n" for n in range(20_000)]
    new = ["first\n", *old[:9000], "changed\n", *old[9001:-1]]
    diff = diffs.unified("f", "".join(old), "".join(new), 10**6).splitlines()[2:]
    assert [line for line in diff if line[0] in "+-"] == ["+first", "-9000", "+changed", "-19999"]


@given(st.text("ab\r\n", max_size=20), st.text("ab\n", max_size=20))
def test_taking_over_line_ends_changes_nothing_else(old, new):
    def unix(text):
        return re.sub("\r\n?", "\n", text)

    assert unix(diffs.with_ends_of(old, new, diffs.usual_end(old))) == new
    assert diffs.with_ends_of(old, unix(old), diffs.usual_end(old)) == old
