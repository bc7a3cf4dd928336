import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_ext.ranking import bm25, terms


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("response", "parseHTTPResponse(x)"),
        ("max_rows", "maxRows"),
        ("cafe", "un CAFÉ"),
        ("Łódź", "lodz"),
        ("cafe\u0301s", "cafés"),
        ("東京", "私は東京都に住む"),
        ("猫", "我的猫很好"),
        ("서울", "서울에서"),
        ("plotting", "plotted"),
        ("buy", "bought"),
        ("Москва", "москва"),
    ],
)
def test_a_query_finds_other_forms_of_its_words(query, text):
    assert set(terms(query)) <= set(terms(text))
    assert terms(query)


def test_rare_terms_and_short_documents_rank_first():
    scores = bm25(
        "the zebra data", ["data", "zebra", "zebra among many other animals", "the", "data", "data"]
    )
    assert scores[1] > max(scores[0], scores[2]) and min(scores[0], scores[2]) > scores[3] == 0
    assert bm25("x", []) == []
    assert bm25("x", [""]) == [0]


@given(st.text())
def test_a_term_is_one_token_of_the_index(text):
    assert all(term and all(c.isalnum() or not c.isascii() for c in term) for term in terms(text))
