import re
from threading import Event

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_ext import Agent, events, secrets
from agent_ext.redacting import Redactor
from agent_ext.secrets import Secrets
from tests.jupyter_server import KEY
from tests.model_server import Reply

KNOWN = ["hunter2-is-mine-always", "hunter2-is-mine", "pass phrase: 7 words", "ys-overlapping-value"]
BODY = "Ab3dEf6hIj9lMn2pQr5tUv8xYz1bCd4fGh7"
PEM = "-----BEGIN RSA PRIVATE KEY-----\nMIIEow-IBAAK\nCAQEA\n-----END RSA PRIVATE KEY-----"
OPENERS = ["sk-", "gsk_", "ghp_", "ghs_", "github_pat_", "glpat-", "hf_", "xoxb-", "AIza"]
KEYS = [*(opener + BODY for opener in OPENERS), "AKIA" + BODY[:16].upper(), "ASIA" + BODY[:16].upper(), PEM]
PROSE = [
    " ",
    "\n",
    ". ",
    "é ",
    " task-" + BODY + " ",
    " sk-learn-pipeline-2024-notes ",
    " --- ",
    " is ",
    " hunter2 ",
]


def shown(*pieces, flush=True):
    redactor = Redactor(Secrets(KNOWN), (seen := []).append)
    for piece in pieces:
        redactor.feed(piece)
    if flush:
        redactor.flush()
    return "".join(seen)


def test_every_form_of_key_has_an_example_here():
    for pattern in secrets._KEY_PATTERNS:
        assert any(map(pattern.fullmatch, KEYS)), f"{pattern.pattern} needs one, and a place in `_OPENERS`"


@settings(max_examples=300)
@given(st.lists(st.tuples(st.sampled_from(KNOWN + KEYS + PROSE), st.sampled_from(PROSE))), st.integers(1, 40))
def test_pieces_are_redacted_as_the_whole_is(parts, size):
    text = "".join(map("".join, parts))
    assert shown(*re.findall(f"(?s).{{1,{size}}}", text)) == Secrets(KNOWN).redact(text)


@pytest.mark.parametrize("secret", KNOWN + KEYS)
def test_no_part_of_a_secret_shows_while_it_arrives(secret):
    for end in range(len(secret) + 1):
        assert re.fullmatch(r"It is: (\[redacted:....\])?", shown("It is: ", *secret[:end], flush=False))


def test_only_what_could_begin_a_secret_waits():
    assert shown("The first part", flush=False) == "The first part"
    assert shown("See hunter", flush=False) == "See "
    assert shown("See hunter", "s, too.", flush=False) == "See hunters, too."
    assert shown(start := "-----BEGIN CERTIFICATE-----\nMIIE.", flush=False) == start
    assert shown("sk-", *["a" * 1000] * 50, flush=False)


def test_a_key_that_the_model_writes_is_in_no_event(model, tmp_path):
    model.script(Reply(["It is ", KEY[:7], KEY[7:], " as it says"], reasoning=f"I saw {KEY}"))
    seen = list(Agent(workspace=tmp_path).stream("What does the picture say?"))
    [reply] = [event.message for event in seen if isinstance(event, events.MessageEnd)]
    assert KEY[:7] not in repr(seen)
    assert "".join(e.text for e in seen if isinstance(e, events.MessageDelta)) == reply.content
    assert "".join(e.text for e in seen if isinstance(e, events.ReasoningDelta)) == reply.reasoning


def test_a_reply_that_is_stopped_within_a_key_keeps_none_of_it(model, tmp_path):
    model.script(Reply([f"It is {KEY[:-1]}", Event()]), "Yes.")
    agent = Agent(workspace=tmp_path)
    stream = agent.stream("What does the picture say?")
    next(event for event in stream if isinstance(event, events.MessageDelta))
    stream.close()
    agent.run("Are you there?")
    assert model.requests[-1]["messages"][-2]["content"] == "It is "
