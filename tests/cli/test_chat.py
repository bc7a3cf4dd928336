import os
import re
import stat
import threading

import pexpect
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_ext.cli import main, rendering, terminal
from tests.cli.test_cli import COMMAND, TOUCH
from tests.model_server import Reply

KEY = "sk-" + "A1b2" * 8
READY = r"\x1b\[\?2004h"
"""The prompt turns bracketed paste on."""


def chat(directory, *arguments):
    environ = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    return pexpect.spawn(
        COMMAND[0],
        [*COMMAND[1:], "chat", *arguments],
        cwd=directory,
        env=environ,
        encoding="utf-8",
        timeout=60,
    )


def type_in(screen, keys):
    screen.expect(READY)
    screen.send(keys)


def test_a_conversation_at_a_terminal(model, home, tmp_path, capsys):
    model.script(TOUCH, "**Made** \x1b]0;title\x07", Reply(["Slow.\n\nMore", threading.Event()]), "Again.")
    screen = chat(tmp_path)
    type_in(screen, f"make\x1b\rit {KEY}\r")
    screen.expect(r"made.*Allow.*> ")
    screen.sendline("y")
    screen.expect_exact("\x1b[1mMade\x1b[0m \\x1b]0;title\\x07")
    screen.expect(r"tokens in.* s")
    assert (tmp_path / "made").exists() and b"make\\nit [redacted" in model.bodies[0]
    type_in(screen, "/nothing\r")
    screen.expect("There is no command")
    type_in(screen, "slowly\r")
    screen.expect("More")
    screen.sendintr()
    screen.expect("Stopped")
    type_in(screen, "\x04")
    screen.expect(r"--resume (\w+)")
    id = screen.match[1]
    screen.expect(pexpect.EOF)
    assert "Traceback" not in screen.before and screen.wait() == 0
    (history,) = home.rglob(f"history/{id}*")
    assert stat.S_IMODE(history.stat().st_mode) == 0o600 and KEY not in history.read_text()

    screen = chat(tmp_path, "--resume")
    screen.expect("after turn 2")
    screen.expect(READY)
    screen.expect(">")
    screen.send("\x1b[A")
    screen.expect("slowly")
    screen.send("\r")
    screen.expect("Again.")
    type_in(screen, "/exit\r")
    screen.expect(pexpect.EOF)
    assert b"First this." in model.bodies[-1]
    assert main(["sessions", "delete", id]) == 0 and not history.exists()


def test_markdown_is_laid_out_within_the_width():
    text = "# Title\n\n3. one two three four five\n   - 内\n\n| a | n |\n|---|--:|\n| x\\_y &amp; z | 10 |\n\n[it](http://h/?a&copy=1)"
    assert rendering.render(text, 20).split("\n") == [
        *("Title", "", "3. one two three", "   four five", "   • 内", ""),
        *("a         n", "───────  ──", "x_y & z  10", "", "it", "(http://h/?a&copy=1)"),
    ]


FRAGMENTS = [
    "\x1b[2J",
    "\x9b",
    "\r",
    "&#27;",
    "&#x9d;",
    "&#13;",
    "%1b",
    "```",
    "py",
    "\n",
    "\n\n",
    "|a|b|\n|-|-|\n",
    "|",
]
markdown = st.lists(st.sampled_from([*FRAGMENTS, *"*`[]()<>#- \t~内\u202e", "1. ", "word"]), max_size=30).map(
    "".join
)


@given(markdown, st.integers(1, 60))
def test_nothing_in_markdown_acts_on_the_terminal(text, width):
    with pytest.MonkeyPatch.context() as patch:
        for module in (terminal, rendering):
            patch.setattr(module, "styled", lambda: True)
        shown = re.sub(r"\x1b\[[\d;]*m", "", rendering.render(text, width))
    assert not re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202e]|\r(?!\n)", shown)


@given(st.lists(markdown, max_size=5))
def test_streamed_pieces_add_up_to_the_text(deltas):
    pieces = rendering.Pieces()
    assert "".join([piece for delta in deltas for piece in pieces.add(delta)]) + pieces.rest() == "".join(
        deltas
    )


def test_a_piece_never_ends_inside_code_or_a_list_item():
    text = "```\na\n\nb\n```\n\n- c\n\n  d\n\ne"
    assert rendering.Pieces().add(text) == ["```\na\n\nb\n```\n\n", "- c\n\n  d\n\n"]
