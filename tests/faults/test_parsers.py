"""The readers of events, of the three protocols and of calls in text, on damaged and on huge input."""

import itertools
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_ext import Agent
from agent_ext.errors import RunFailed
from agent_ext.providers import codec, markup
from tests.faults import fuzzing
from tests.model_replies import AFTER_TEXT, Reply, as_anthropic, as_chat, as_responses
from tests.providers.conversation import APIS
from tests.providers.test_markup import LEAKS

RENDER = dict(zip(APIS, [as_chat, as_responses, as_anthropic], strict=True))
BITS = [
    *markup.MARKERS,
    "data:",
    "data: [DONE]",
    "\r",
    "\n",
    "\n\n",
    "`",
    "```",
    '"',
    "\\",
    "{",
    "[",
    "\ufeff",
]
FUZZED_RUNS = 30_000


def event(value):
    return value if isinstance(value, bytes) else f"data: {json.dumps(value)}\n\n".encode()


def rendered(api, text, arguments='{"n": 1}', stream=True):
    request = {"model": "gemini", "input": [], "messages": [], "stream_options": {"include_usage": True}}
    reply, calls = Reply(text, reasoning="Hm."), [("c1", "run", arguments)]
    whole, events = RENDER[api](reply, calls, request | {"stream": stream})
    return b"".join(event(e) for e in events if e is not AFTER_TEXT) if stream else json.dumps(whole).encode()


def seeds(name):
    if name == "markup":
        return [f"Say `x`:\n{leak} Done.".encode() for leak in LEAKS]
    api = name if name in APIS else APIS[0]
    failed = {"error": {"code": "tool_use_failed", "message": "No.", "failed_generation": LEAKS[-1]}}
    made = [rendered(api, text, stream=stream) for text in ("é <", LEAKS[-1]) for stream in (True, False)]
    return [*made, event(failed)]


@pytest.mark.parametrize("name", fuzzing.READERS)
def test_damaged_input_gives_a_sound_reply_or_our_own_error_however_it_is_cut(name, soak):
    splice = st.tuples(
        st.integers(0, 5000), st.integers(0, 9), st.binary() | st.sampled_from(BITS).map(str.encode)
    )

    @settings(max_examples=3000 if soak else 60)
    @given(st.sampled_from(seeds(name)), st.randoms(use_true_random=True), st.lists(splice, max_size=2))
    def holds(data, rng, splices):
        for _ in range(rng.randrange(5)):
            data = fuzzing.reshaped(data, rng)
        for at, dropped, more in splices:
            at %= len(data) + 1
            data = data[:at] + more + data[at + dropped :]
        fuzzing.check(name, data)

    holds()


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("name", fuzzing.READERS)
def test_a_fuzzer_that_follows_coverage_finds_nothing_either(name, soak, tmp_path, request, capsys):
    if not soak:
        pytest.skip("it runs under --soak")
    pytest.importorskip("atheris")
    recordings = (request.getfixturevalue("public_data") / "streams" / name).glob("*.sse")
    for n, data in enumerate([*seeds(name), *map(Path.read_bytes, recordings)]):
        (tmp_path / str(n)).write_bytes(data)
    options = [
        f"-runs={FUZZED_RUNS}",
        "-seed=1",
        "-max_len=8000",
        "-timeout=30",
        f"-artifact_prefix={tmp_path}/",
    ]
    command = [sys.executable, "-m", fuzzing.__name__, name, tmp_path, *options]
    done = subprocess.run(
        command, cwd=request.config.rootpath, capture_output=True, text=True, errors="replace"
    )
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    with capsys.disabled():
        edges = re.findall(r"cov: (\d+)", done.stderr)[-1]
        print(f"\nFuzzing {name}: {FUZZED_RUNS:,} inputs, {edges} edges, no failure")


# At these sizes, quadratic time would meet the test's time limit.


@pytest.fixture
def size(soak):
    return 10_000_000 if soak else 300_000


@pytest.mark.parametrize("api", APIS)
def test_one_huge_line_in_tiny_chunks_is_read(api, size):
    text = "x" * size
    assert fuzzing.read_reply(api, rendered(api, text), 10)[0] == text


@pytest.mark.parametrize(
    "unit",
    [
        "<",
        "`",
        " ",
        "<tool_call>",
        "<function=",
        '<tool_call>{"',
        "\\",
        "<parameter=a>",
        "</parameter> ",
        "\n> ",
    ],
)
@pytest.mark.parametrize("before", ["", "```\n", "<function=run><parameter=code>", '<tool_call>{"a": "'])
def test_huge_runs_of_markup_are_read(before, unit, size):
    data = (before + unit * (size // 10 // len(unit)) + "<tool_call>").encode()
    assert fuzzing.read_markup(data, 10) == fuzzing.read_markup(data, len(data))


@pytest.mark.parametrize("api", APIS)
@pytest.mark.parametrize("depth", [codec.MAX_DEPTH, 600, 100_000])
def test_deep_json_is_a_malformed_call_or_an_unreadable_reply(api, depth):
    deep = "[" * depth + "]" * depth
    [(_, arguments, malformed)] = fuzzing.read_reply(api, rendered(api, "", f'{{"n": {deep}}}'), 4096)[2]
    assert (arguments, deep in malformed) == ({}, True)
    assert "didn't answer in the protocol" in fuzzing.read_reply(
        api, f'data: {{"n": {deep}}}\n\n'.encode(), 4096
    )


def said(**delta):
    return event({"choices": [{"delta": delta}]})


ENDLESS = {
    "words": said(content="a ") * 1000,
    "paragraphs": said(content="word " * 20_000),
    "arguments": said(tool_calls=[{"index": 0, "function": {"name": "run", "arguments": "a" * 100_000}}]),
    "comments": b": " + b"waiting " * 10_000 + b"\n\n",
}


@pytest.mark.parametrize("kind", ENDLESS)
def test_an_endless_reply_is_refused_and_the_session_goes_on(model, tmp_path, kind, soak, monkeypatch):
    if not soak:
        monkeypatch.setattr(codec, "MAX_STREAM", 1_000_000)
        monkeypatch.setattr(codec, "MAX_EVENTS", 5000)
    model.script(Reply(raw=itertools.repeat(ENDLESS[kind])), "Short.")
    with Agent(workspace=tmp_path) as agent:
        with pytest.raises(RunFailed, match=r"more than .* in one reply"):
            agent.run("Go on for ever.")
        assert agent.run("Be brief.").text == "Short."
