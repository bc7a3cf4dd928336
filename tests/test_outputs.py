from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from agent_ext.outputs import MAX_STREAM, Outputs, settled, told


@given(st.lists(st.tuples(st.sampled_from(["stdout", "stderr"]), st.text("ab\n", min_size=1))))
def test_streams_merge_and_lose_nothing(writes):
    outputs = Outputs()
    for name, text in writes:
        outputs.add("stream", {"name": name, "text": text})
    merged = outputs.snapshot()
    assert "".join(output["text"] for output in merged) == "".join(text for _, text in writes)
    assert all(a["name"] != b["name"] for a, b in pairwise(merged))


@given(st.text("ab\r\b\n"))
def test_a_settled_stream_has_its_lines_and_nothing_left_to_carry_out(text):
    result = settled(text)
    assert result.count("\n") == text.count("\n") and not {"\r", "\b"} & set(result)


def test_endless_output_keeps_its_beginning_and_end():
    outputs = Outputs()
    for text in ("first", "x" * 5 * MAX_STREAM, "last"):
        outputs.add("stream", {"name": "stdout", "text": text})
    text = outputs.snapshot()[0]["text"]
    assert text.startswith("first") and text.endswith("last")
    assert len(text) < MAX_STREAM + 100


def test_a_model_gets_no_colours_progress_bars_or_base64():
    result = told(
        [
            {"output_type": "stream", "name": "stderr", "text": ["10%\r", "100%\r\n"]},
            {"output_type": "display_data", "data": {"image/png": "AAAA\n", "text/plain": "<Figure>"}},
            {"output_type": "error", "ename": "E", "evalue": "", "traceback": ["\x1b[0;31mE\x1b[0m: bad"]},
        ]
    )
    assert (result.text, result.images[0].data, result.is_error) == ("100%\n[figure 1]\nE: bad", "AAAA", True)
