import asyncio

from hypothesis import given
from hypothesis import strategies as st

from agent_ext.engine.conversation import in_view
from agent_ext.harness.trimming import halve
from agent_ext.messages import Message, ToolCall, ToolResult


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


@given(histories())
def test_trimming_keeps_the_task_and_every_pair(messages):
    kept = asyncio.run(halve(messages))
    assert kept[0].role == "user"
    assert [m for m in messages if m.role == "user"][-1] in kept
    assert paired(kept)


@given(histories(), st.data())
def test_a_history_cut_anywhere_by_a_crash_is_made_valid(messages, data):
    cut = messages[: data.draw(st.integers(1, len(messages)))]
    assert paired(in_view([*cut, Message("user", "next")]))
