"""A model service that fails in every way, at every point of a reply, under a real `Agent`."""

import itertools
import json
import random
import re
import threading
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import pytest

from agent_ext import Agent, events
from agent_ext.providers import remote
from tests import model_server
from tests.jupyter_server import KEY, configure
from tests.model_replies import AFTER_TEXT
from tests.model_server import ModelServer, Reply
from tests.providers.conversation import APIS

FAULTS = ["stall", "reset", "hang-up", "truncate", "429", "500", "html", "garbage"]
STAGES = ["before headers", "after headers", "mid-text", "mid-arguments", "before the end", "after the end"]
REQUESTS = ["first", "after a tool", "summary"]
PAGE = b"<!DOCTYPE html>\n<html><body><h1>502 Bad Gateway</h1></body></html>\n"
ERRORS = {"429": "rate_limit_error", "500": "api_error"}
SAID = ["First, halfway, one.", "Second, halfway, two.", "Third, halfway, three."]
SUMMARY = "Summed up, halfway, briefly."


class Case(NamedTuple):
    api: str
    stream: bool
    fault: str
    stage: str
    request: str
    lasting: bool
    """The fault comes on every attempt, and not only on the first."""


CASES = [
    case
    for case in map(
        Case._make, itertools.product(APIS, [True, False], FAULTS, STAGES, REQUESTS, [False, True])
    )
    if (case.request, case.stage) != ("summary", "mid-arguments")
]


@dataclass
class Faulty(Reply):
    case: Case | None = None
    rng: random.Random | None = None


def as_event(event):
    return event if isinstance(event, bytes) else f"data: {json.dumps(event)}\n\n".encode()


class Handler(model_server._Handler):
    def play(self, reply, whole, stream):
        if not isinstance(reply, Faulty):
            return super().play(reply, whole, stream)
        self.close_connection = True
        fault, stage, rng = reply.case.fault, reply.case.stage, reply.rng
        error = {"type": "error", "error": {"type": ERRORS.get(fault), "message": "Not now."}}
        if stage == "before headers":
            return self.fail_unanswered(fault, error, rng)
        parts = (
            [as_event(e) for e in stream if e is not AFTER_TEXT] if stream else [json.dumps(whole).encode()]
        )
        body = b"".join(parts)
        cut = {
            "after headers": 0,
            "mid-text": body.find(b"halfway") + rng.randrange(7),
            "mid-arguments": body.find(b"zzz") + rng.randrange(3),
            "before the end": len(body) - (len(parts[-1]) if stream else 1),
            "after the end": len(body),
        }[stage]
        kind = "text/event-stream" if stream else "application/json"
        kind = "text/html" if (fault, cut) == ("html", 0) else kind
        self.begin(200, {"content-type": kind, "transfer-encoding": "chunked"})
        if fault in ERRORS and stream:
            self.send_chunk(b"".join(body[:cut].rpartition(b"\n\n")[:2]) + as_event(error))
        else:
            more = {"html": PAGE, "garbage": b"data: " + rng.randbytes(200) + b"\n\n"}.get(fault, b"")
            self.send_chunk(body[:cut] + (json.dumps(error).encode() if fault in ERRORS else more))
        return self.end_with(fault, b"0\r\n\r\n")

    def fail_unanswered(self, fault, error, rng):
        if fault in ERRORS:
            return self.send_json(int(fault), error, {"connection": "close"})
        if fault == "html":
            self.begin(502, {"content-type": "text/html", "connection": "close"})
        return self.end_with(
            fault, {"html": PAGE, "truncate": b"HTTP/1.1 200 O"}.get(fault, rng.randbytes(200))
        )

    def end_with(self, fault, data):
        if fault == "stall":
            self.hold(threading.Event())
        elif fault == "reset":
            self.reset()
        elif fault != "hang-up":
            self.wfile.write(data)

    def end_headers(self):
        # Or the next request could race the closing of this connection.
        if self.close_connection:
            self.send_header("connection", "close")
        super().end_headers()


class Service:
    """Answers by what a request holds, so that an attempt made twice gets the same reply."""

    def __init__(self, case):
        self.case, self.rng, self.met, self.armed = case, random.Random(repr(case)), 0, False
        self.overflows = case.request == "summary"

    def __call__(self, body):
        sent = json.dumps(body)
        results = sent.count("Counted to")
        if "<transcript>" in sent:
            self.overflows = False
            return self.reply("summary", SUMMARY)
        if not self.armed or not body.get("tools"):
            return "Noted."
        if self.overflows:
            return Reply("Void.", error={"code": "context_length_exceeded"})
        calls = [("count", {"step": results + 1, "note": "z" * 40})] * (results < 2)
        return self.reply(["first", "after a tool", None][results], SAID[results], calls)

    def reply(self, request, text, calls=()):
        pieces = re.findall(r"\S+ ?", text)
        if request != self.case.request or (self.met and not self.case.lasting):
            return Reply(pieces, calls)
        self.met += 1
        return Faulty(pieces, calls, case=self.case, rng=self.rng)


def as_shown(seen):
    """Each whole reply's deltas, of which a face discards those before the last `message_start`."""
    replies, deltas = [], []
    for event in seen:
        if isinstance(event, events.MessageStart):
            deltas = []
        elif isinstance(event, events.MessageDelta):
            deltas.append(event.text)
        elif isinstance(event, events.MessageEnd):
            replies.append("".join(deltas))
            assert replies[-1] == event.message.content
    assert any(said.startswith("".join(deltas)) for said in SAID)
    return replies


def suffer(case, server, config, workspace):
    """Meet the fault, check what must hold, and say how the run ended."""

    def set_limits(**limits):
        model = {"id": "m", "stream": case.stream}
        provider = {
            "name": "mock",
            "api": case.api,
            "base_url": server.url,
            "api_key": KEY,
            "models": [model],
        }
        configure(config, server.url, providers=[provider], limits=limits)

    def count(step: int, note: str) -> str:
        """Count one step."""
        steps.append(step)
        return f"Counted to {step}."

    def open_session():
        return Agent(workspace=workspace, tools=[count], session=f"case {CASES.index(case)}")

    steps, service = [], Service(case)
    server.default = service
    with open_session() as agent:
        if case.request == "summary":
            set_limits()
            agent.run("Remember this. " + "Something old. " * 400)
        # A busy machine may seem to stall too, which costs an attempt and changes nothing else.
        impatient = {"provider_silence_seconds": 0.2} if case.fault == "stall" else {}
        set_limits(provider_retries=1 if case.lasting else 50, **impatient)
        service.armed = True
        *seen, end = agent.stream("Count to two.")
    replies = as_shown(seen)
    assert service.met or impatient
    assert replies == SAID[: len(replies)] and steps == [1, 2][: len(replies)]
    if end.status == "done":
        assert (replies, end.text) == (SAID, SAID[-1])
    else:
        assert end.status == "failed" and re.fullmatch(r"mock .*|The .* mock .*", end.error)
        assert re.search("Try again|Check", end.error) and len(end.error) < 400 and "<" not in end.error
        assert case.lasting or (case.fault, case.stage) == ("html", "after headers")

    service.armed = False
    set_limits()
    with open_session() as agent:
        assert agent.run("Go on.").text == "Noted."
    stored = next(
        body for body in reversed(server.bodies) if b"Go on." in body and b'"tools"' in body
    ).decode()
    assert [stored.count(said) for said in SAID] == [said in replies for said in SAID]
    assert stored.count("halfway") == len(replies) + stored.count(SUMMARY) and stored.count(SUMMARY) <= 1
    assert (stored.count("Counted to"), "Void" in stored, server.rejected) == (len(steps), False, [])
    assert steps == [1, 2][: len(replies)]
    if any(isinstance(event, events.Compaction) and "summarising failed" in event.text for event in seen):
        return "went on without a summary"
    return "answered" if end.status == "done" else "failed clearly"


def sample(rng):
    """Each fault at each stage once."""
    pairs = itertools.product(FAULTS, STAGES)
    return [rng.choice([case for case in CASES if (case.fault, case.stage) == pair]) for pair in pairs]


@pytest.mark.timeout(1800)
def test_no_fault_hangs_a_run_doubles_its_text_repeats_a_tool_or_spoils_the_session(
    soak, home, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(remote, "FIRST_WAIT", 0)
    outcomes = Counter()
    with ModelServer() as server:
        server.RequestHandlerClass = Handler
        for case in CASES if soak else sample(random.Random(0)):
            try:
                outcomes[suffer(case, server, home / "jupyter_config_dir", tmp_path)] += 1
            except Exception as error:
                error.add_note(repr(case))
                raise
    assert len(outcomes) == 3
    if soak:
        with capsys.disabled():
            print(f"\nProvider faults: {outcomes.total():,} cases: {dict(outcomes)}")
