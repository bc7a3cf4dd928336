"""Words as a search compares them, and how well texts match a query."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

# Scripts that put no space between words, or join particles to them: Thai, kana, Han and Hangul.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003134f"
# `\w` leaves out combining marks, such as the vowels of Indic scripts.
_WORD = re.compile(r"[\w\u0300-\u036f\u0900-\u0963\u0966-\u0dff\u0e00-\u0e7f\u3099\u309a]{1,200}")
_RUN = re.compile(f"([{_UNSPACED}]+)")
_JOINT = re.compile(r"_+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|(?<=\d)(?=\D)|(?<=\D)(?=\d)")
_ACCENT = re.compile("[\u0300-\u036f]")
_PLAIN = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe", "\u0131": "i"})
_STOP = """a about after again all also am an and any are as at be because been before being both but by can
    could d did didn do does doesn doing don during each for from had has have having he her here hers him his
    how i if in into is isn it its just ll m me more most my no nor not of on once only or other our ours out
    over own re s same she should so some such t than that the their theirs them then there these they this
    those through to too until up us ve very was wasn we were what when where which while who whom whose why
    will with would you your yours"""
_STOP_WORDS = frozenset(_STOP.split())
# A stemmer works on endings, and so can't bring these together.
_IRREGULAR = """began:begin begun:begin bought:buy broke:break broken:break brought:bring built:build
    came:come caught:catch children:child chose:choose chosen:choose drawn:draw drew:draw driven:drive
    drove:drive ate:eat eaten:eat fell:fall felt:feel flew:fly forgot:forget forgotten:forget found:find
    gave:give given:give gone:go got:get grew:grow grown:grow heard:hear held:hold hid:hide indices:index
    kept:keep knew:know known:know lost:lose made:make matrices:matrix meant:mean men:man met:meet paid:pay
    ran:run said:say saw:see seen:see sent:send shown:show sold:sell spent:spend spoke:speak taken:take
    taught:teach thought:think threw:throw thrown:throw told:tell took:take understood:understand went:go
    women:woman won:win written:write wrote:write"""
_BASE_FORMS = dict(pair.split(":") for pair in _IRREGULAR.split())
_SATURATION, _LENGTH = 1.2, 0.75


def terms(text: str) -> list[str]:
    """Stems without case, accents or stop words. An identifier gives its parts as well as itself."""
    return [term for word in _WORD.finditer(text) for term in _terms_of(word[0])]


@lru_cache(50_000)
def _terms_of(word: str) -> tuple[str, ...]:
    # The package's own `stemmer()` would hand over to another library, if that is installed.
    from snowballstemmer.english_stemmer import EnglishStemmer

    found: list[str] = []
    word = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", word)))
    for index, run in enumerate(_RUN.split(word)):
        if index % 2:
            found += [*run, *map("".join, pairwise(run))]
            continue
        parts = [part.casefold().translate(_PLAIN) for part in _JOINT.split(run) if part]
        words = [*parts, "".join(parts)] if len(parts) > 1 else parts
        bases = (_BASE_FORMS.get(w, w) for w in words if w not in _STOP_WORDS)
        # A stemmer has state, so threads can't share one.
        found += [EnglishStemmer().stemWord(w) if w[-1].isalpha() else w for w in bases]
    return tuple(found)


def bm25(query: str, documents: Sequence[str]) -> list[float]:
    """A score for each document, 0 where it shares no term. Every call reads them all, so keep them few."""
    counts = [Counter(terms(document)) for document in documents]
    usual = sum(count.total() for count in counts) / max(len(counts), 1)
    scores = [0.0] * len(counts)
    for term in dict.fromkeys(terms(query)):
        holders = [index for index, count in enumerate(counts) if term in count]
        for index in holders:
            count = counts[index]
            scores[index] += rarity(len(holders), len(counts)) * weight(count[term], count.total() / usual)
    return scores


def rarity(holders: float, documents: float) -> float:
    return math.log(1 + (documents - holders + 0.5) / (holders + 0.5))


def weight(times: int, length: float) -> float:
    """Of a term that occurs so many times, in a document of `length` times the usual."""
    return times * (_SATURATION + 1) / (times + _SATURATION * (1 - _LENGTH + _LENGTH * length))
