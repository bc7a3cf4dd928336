import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_ext.providers import markup
from agent_ext.providers.reading import _parsed
from tests.model_server import Reply
from tests.providers.conversation import RUN

D = "\uff5cDSML\uff5c"


def dsml(wrapper, space=""):
    tag = D + space
    return (
        f'<{D}{wrapper}>\n<{tag}invoke name="run">\n'
        f'<{tag}parameter name="code" string="true">1<2</{tag}parameter>\n'
        f'<{tag}parameter name="n" string="false">3</{tag}parameter>\n</{tag}invoke>\n</{D}{wrapper}>'
    )


JSON = '{"code": "1<2", "n": 3}'
QWEN = "<function=run>\n<parameter=code>\n1<2\n</parameter>\n<parameter=n>\n3\n</parameter>\n</function>"
KIMI = (
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.run:0<|tool_call_argument_begin|>"
    f"{JSON}<|tool_call_end|><|tool_calls_section_end|>"
)
LEAKS = [
    *map(dsml, ["tool_calls", "function_calls", "toolcalls", "tool", " tool_calls"]),
    dsml(" calls", " "),
    KIMI,
    '<|open|>tools<|sep|><|open|>call tool="run" index="1"<|sep|><|open|>argument key="code" type="string"'
    '<|sep|>1<2<|close|>argument<|sep|><|open|>argument key="n" type="number"<|sep|>3<|close|>argument<|sep|>'
    "<|close|>call<|sep|><|close|>tools<|sep|>",
    f'<tool_call>\n{{"name": "run", "arguments": {JSON}}}\n</tool_call>',
    f'<tool_call>{{"name": "run", "arguments": {JSON}}}',
    f"<tool_call>\n{QWEN}\n</tool_call>",
    QWEN,
]
CALL = ("run", {"code": "1<2", "n": 3})


def sift(text, size=10**9):
    shown = []
    sieve = markup.Sieve(shown.append)
    for at in range(0, len(text), size):
        sieve.feed(text[at : at + size])
    calls = sieve.finish({"run": RUN.parameters})
    assert sieve.text == "".join(shown)
    return sieve.text, [(call.name, _parsed(call.arguments, False)[0]) for call in calls]


@pytest.mark.parametrize("leak", LEAKS)
@pytest.mark.parametrize("size", [1, 2, 7, 1000])
def test_leaked_calls_are_parsed_and_never_shown(leak, size):
    before = "If a < b, `x`:\n```py\n1\n```\n"
    assert sift(f"{before}{leak}{leak}Done.", size) == (f"{before}Done.", [CALL, CALL])


@pytest.mark.parametrize("leak", LEAKS)
@pytest.mark.parametrize(
    "quote", ["```\n{}\n```", "~~~xml\n{}\n~~~", "````\n```\n{}\n```\n````", "1. ```\n{}", "`{}`", "\n    {}"]
)
def test_the_same_markup_in_code_stays_text(leak, quote):
    lines = leak.replace("\n", "" if quote == "`{}`" else "\n    " if "    " in quote else "\n")
    text = quote.format(lines)
    assert sift(text, 3) == (text, [])


@pytest.mark.parametrize("leak", LEAKS)
def test_a_call_cut_short_never_has_only_some_of_its_arguments(leak):
    for end in range(len(leak)):
        shown, calls = sift(leak[:end])
        assert "1<2" not in shown
        assert all(arguments in ({}, CALL[1]) for _, arguments in calls)


def test_prose_about_a_tag_stays_text():
    text = "Hermes wraps calls in <tool_call> tags, and Qwen in <function=name> tags. 1 <"
    assert sift(text, 1) == (text, [])


def test_a_closing_tag_within_an_argument_stays_there():
    assert sift('<tool_call>{"name": "run", "arguments": {"code": "</tool_call>"}}</tool_call>') == (
        "",
        [("run", {"code": "</tool_call>"})],
    )


def test_untyped_values_follow_the_schema():
    assert sift(QWEN.replace("1<2", "42"))[1] == [("run", {"code": "42", "n": 3})]


def test_calls_past_the_limit_become_one_malformed_call():
    assert sift(QWEN * 200)[1] == [*[CALL] * markup.MAX_CALLS, ("run", {})]


@given(
    st.lists(st.sampled_from([*LEAKS, *markup.MARKERS, "`", "```", "\n", "    ", "<", '"', "{", "a"])),
    st.integers(1, 30),
)
def test_chunking_makes_no_difference(parts, size):
    assert sift("".join(parts), size) == sift("".join(parts))


@given(st.text("ab<>|`~\n/"), st.integers(1, 5))
def test_other_text_passes_unchanged(text, size):
    assert sift(text, size) == (text, [])


async def test_only_kimis_calls_are_taken_from_reasoning(talk, server):
    server.script(Reply("No.", reasoning=f"Maybe {QWEN}"), Reply(reasoning=f"So {KIMI}"))
    chat = talk()
    assert (await chat.say()).tool_calls == ()
    reply = await chat.say()
    assert (reply.reasoning, reply.tool_calls[0].id) == ("So ", "functions.run:0")


async def test_a_call_that_was_both_parsed_and_leaked_runs_once(talk, server):
    server.script(Reply(QWEN, [CALL]))
    assert len((await talk().say()).tool_calls) == 1
