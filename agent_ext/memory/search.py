"""One search of the index: gather candidates cheaply, then score those in full. All of it blocks."""

import heapq
import sqlite3
import time
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import msgspec

from ..api import MemoryQuery
from ..ranking import rarity, terms, weight
from . import index, vectors

MAX_TERMS = 32
_POSTINGS = 24_000
"""How many are read for one query. Of a term that has more than its share, the newest."""
_CANDIDATES = 150
_SAMPLE = 500
_EVERYWHERE = 0.15

# An answer seldom repeats the words of its question, so a passage takes on some of its neighbours' scores.
_NEIGHBOURS = {-2: 0.25, -1: 0.2, 1: 0.2, 2: 0.15}
_AFTER_QUESTION = 0.4
_SESSION = 0.6
_LENGTH = 0.15
_MEANING = 0.5


@dataclass(frozen=True)
class Bounds:
    """What a search may find."""

    workspace: str
    private: bool = False
    """Only what a model saw or wrote in privacy mode."""
    without_turn: str = ""


class _Passage(NamedTuple):
    number: int
    created: float
    asks: bool
    length: int
    terms: str


class Search:
    def __init__(self, db: sqlite3.Connection, query: MemoryQuery, bounds: Bounds) -> None:
        self._db, self._query, self._tag = db, query, index.tag(bounds.workspace)
        self._values = {
            "tag": self._tag,
            "tool": f" {query.tool} ",
            "since": time.time() - (query.days or 0) * 86400,
            "turn": bounds.without_turn,
        }
        filters = {
            "instr(tools, :tool)": query.tool,
            "created >= :since": query.days,
            "private": bounds.private,
        }
        self._filters = "".join(f" AND {sql}" for sql, wanted in filters.items() if wanted)
        self._allowed = f"tag = :tag AND turn != :turn {self._filters}"
        self._passages: dict[int, _Passage] = {}

    def latest(self) -> dict[int, float]:
        """The numbers of the newest messages that hold all of the query's terms, each with a score of 0."""
        source, values = "passages WHERE", self._values | {"limit": self._query.limit}
        if self._query.q.strip():
            source = "words CROSS JOIN passages ON id = words.rowid WHERE words MATCH :match AND"
            values["match"] = self._match(terms(self._query.q)[:MAX_TERMS] or [""])
        sql = f"SELECT number, 0.0 FROM {source} {self._allowed} ORDER BY created DESC, id DESC LIMIT :limit"
        return dict(self._db.execute(sql, values))

    def distinctive(self) -> str:
        """The query without the words that are all over the workspace, which would dominate its vector."""
        count = self._totals()[0]

        def everywhere(word: str) -> bool:
            ids = self._holding(terms(word) or [""], _SAMPLE)
            return self._estimate(ids, _SAMPLE, count) > max(_EVERYWHERE * count, 30)

        words = self._query.q.split()
        dull = set(filter(everywhere, set(words[:MAX_TERMS])))
        rest = " ".join(word for word in words if word not in dull)
        return rest if dull and terms(rest) else self._query.q

    def best(self, model: str, vector: vectors.Vector, codes: vectors.Codes) -> dict[int, float]:
        """The numbers of the best messages, with their scores. With no vector, by keyword alone."""
        wanted = max(_CANDIDATES, 2 * self._query.limit)
        rarities, candidates, usual = self._by_keyword(wanted) if self._query.by != "meaning" else ({}, [], 1)
        if vector and self._filters:
            allowed = self._db.execute(f"SELECT id FROM passages WHERE {self._allowed}", self._values)
            codes = codes.among({id for (id,) in allowed})
        candidates += codes.nearest(vector, wanted) if vector else []
        self._load(candidates)
        near: dict[int, float] = {}

        def own_scores() -> dict[int, float]:
            scores = {id: _bm25(passage, rarities, usual) for id, passage in self._passages.items()}
            scores = _scaled(scores, 0)
            if vector:
                near.update(
                    vectors.similarities(self._db, model, self._passages.keys() - near.keys(), vector)
                )
                floor = sorted(near.values())[len(near) // 2] if len(near) > wanted // 2 else 0
                for id, score in _scaled(near, max(floor, 0)).items():
                    scores[id] += _MEANING * score
            return scores

        scores = own_scores()
        if self._query.by != "meaning":
            leaders = heapq.nlargest(wanted // 5, scores, scores.__getitem__)
            self._load([id + step for id in leaders for step in _NEIGHBOURS])
            scores = self._in_context(own_scores())
        best = heapq.nlargest(self._query.limit, scores, lambda id: (scores[id], self._passages[id].created))
        return {self._passages[id].number: scores[id] for id in best if scores[id] > 0}

    def _in_context(self, own: dict[int, float]) -> dict[int, float]:
        sessions: dict[int, float] = defaultdict(float)
        for id, score in own.items():
            sessions[id >> index.SHIFT] = max(sessions[id >> index.SHIFT], score)
        scores = {}
        for id, score in own.items():
            score += sum(share * own.get(id + step, 0) for step, share in _NEIGHBOURS.items())
            if id - 1 in own and self._passages[id - 1].asks:
                score += _AFTER_QUESTION * own[id - 1]
            if score > 0:
                substance = min(self._passages[id].length + 1, 40) ** _LENGTH
                scores[id] = (score + _SESSION * sessions[id >> index.SHIFT]) * substance
        return scores

    def _load(self, ids: Collection[int]) -> None:
        new = ", ".join(str(id) for id in ids if id not in self._passages)
        sql = f"""SELECT id, {", ".join(_Passage._fields)} FROM passages NOT INDEXED
            WHERE id IN ({new}) AND {self._allowed}"""
        self._passages.update((id, _Passage(*rest)) for id, *rest in self._db.execute(sql, self._values))

    def _by_keyword(self, wanted: int) -> tuple[dict[str, float], list[int], float]:
        """Each term's rarity, the passages with the most rarity in them, and the usual length."""
        count, length = self._totals()
        words = list(dict.fromkeys(terms(self._query.q)))[:MAX_TERMS]
        share = _POSTINGS // max(len(words), 4)
        holders = {word: set(ids) for word in words if (ids := self._holding([word], share))}
        common = [word for word, ids in holders.items() if len(ids) == share]
        counts = {word: self._estimate(ids, share, count) for word, ids in holders.items()}
        # Older passages count too where they hold several of the terms.
        rarest = sorted(counts, key=counts.__getitem__)
        for group in {*combinations(rarest[:3], 2), tuple(rarest)}:
            if len(group) > 1 and set(group) & set(common):
                ids = self._holding(group, share // 4)
                for word in group:
                    holders[word].update(ids)
        rarities = {word: rarity(n, count) for word, n in counts.items()}
        sums: dict[int, float] = defaultdict(float)
        for word, worth in rarities.items():
            for id in holders[word]:
                sums[id] += worth
        best = heapq.nlargest(wanted, zip(sums.values(), sums, strict=True))
        return rarities, [id for _, id in best], max(length, 1) / max(count, 1)

    def _totals(self, first: int = 0) -> tuple[float, float]:
        """The passages and terms in the sessions from that passage's on."""
        sql = "SELECT total(count), total(length) FROM sessions WHERE tag = ? AND id >= ?"
        count, length = self._db.execute(sql, (self._tag, first >> index.SHIFT)).fetchone()
        return count, length

    def _estimate(self, ids: Collection[int], most: int, count: float) -> float:
        """A term is taken to be as dense in all sessions as in those that were read."""
        return len(ids) * (count / self._totals(min(ids))[0] if len(ids) == most else 1)

    def _holding(self, words: Collection[str], most: int) -> list[int]:
        join = f"CROSS JOIN passages ON id = words.rowid {self._filters}" if self._filters else ""
        sql = f"""SELECT json_group_array(id) FROM (SELECT words.rowid AS id FROM words {join}
            WHERE words MATCH :match ORDER BY 1 DESC LIMIT {most})"""
        (ids,) = self._db.execute(sql, self._values | {"match": self._match(words)}).fetchone()
        return msgspec.json.decode(ids, type=list[int])

    def _match(self, words: Collection[str]) -> str:
        return " ".join(f'"{self._tag}{word}"' for word in words)


def _bm25(passage: _Passage, rarities: dict[str, float], usual: float) -> float:
    counts = ((worth, passage.terms.count(f" {word} ")) for word, worth in rarities.items())
    return sum(worth * weight(times, passage.length / usual) for worth, times in counts if times)


def _scaled(scores: dict[int, float], floor: float) -> dict[int, float]:
    """From 0 at the floor to 1 at the top."""
    height = max(scores.values(), default=0) - floor
    return {id: max(score - floor, 0) / height if height > 0 else 0 for id, score in scores.items()}
