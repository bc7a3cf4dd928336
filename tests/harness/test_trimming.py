from hypothesis import given
from hypothesis import strategies as st

from agent_ext.engine.conversation import in_view
from agent_ext.harness.trimming import shorten, size, split
from agent_ext.messages import Image, Message, ToolCall, ToolResult
from agent_ext.tokens import clip, tokens


@st.composite
def histories(draw):
    messages = []
    for rounds in draw(
        st.lists(st.lists(st.lists(st.integers(0, 3000), max_size=3), max_size=3), min_size=1)
    ):
        messages.append(Message("user", f"task {len(messages)}"))
        for sizes in rounds:
            calls = tuple(ToolCall(f"{len(messages)}.{n}", "t", {}) for n in range(len(sizes)))
            messages.append(Message("assistant", "text", tool_calls=calls))
            messages += [
                ToolResult("x" * size).answering(call) for size, call in zip(sizes, calls, strict=True)
            ]
    return messages


def paired(messages):
    calls = [call.id for message in messages for call in message.tool_calls]
    return calls == [message.call_id for message in messages if message.role == "tool"]


@given(histories(), st.integers(600, 4000), st.data())
def test_trimming_keeps_the_task_and_every_pair_within_the_budget(messages, budget, data):
    task = data.draw(st.sampled_from([n for n, m in enumerate(messages) if m.role == "user"][-2:]))
    dropped, kept = split(messages, task, budget // 2)
    assert len(dropped) + len(kept) == len(messages)
    kept = shorten(kept, budget)
    assert kept[0].role == "user"
    assert all(m in kept for m in messages[task:] if m.role == "user")
    assert paired(kept)
    assert size(kept) <= budget


def test_long_arguments_attachments_and_images_are_shortened_too():
    call = ToolCall("1", "edit_cells", {"edits": [{"source": "x = 1\n" * 50_000}]})
    result = ToolResult("done", (Image("image/png", "AAAA"),) * 6).answering(call)
    task = Message("user", "go", context="attached " * 50_000)
    kept = shorten([task, Message("assistant", "", tool_calls=(call,)), result], 4000)
    assert size(kept) <= 4000
    assert kept[0].content == "go"
    assert kept[1].tool_calls[0].arguments["edits"][0]["source"].startswith("x = 1")
    assert kept[2].content.count("Images were dropped") == 1


@given(st.text(), st.integers(1, 50), st.integers(10, 200))
def test_clipped_text_fits(text, times, budget):
    short = clip(text * times, budget)
    assert tokens(short) <= budget
    assert short == text * times or tokens(text * times) > budget


@given(histories(), st.data())
def test_a_history_cut_anywhere_by_a_crash_is_made_valid(messages, data):
    cut = messages[: data.draw(st.integers(1, len(messages)))]
    assert paired(in_view([*cut, Message("user", "next")]))
