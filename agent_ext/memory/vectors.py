"""Passages as vectors, in the index. All of it blocks.

A search compares signs alone, a bit for each dimension, and then the nearest few in full.
That is quick without NumPy.
"""

import heapq
import math
import sqlite3
import struct
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import repeat
from operator import xor

from .index import CODE_BYTES, SHIFT, span

Vector = Sequence[float]
BATCH = 32
_LEFT = "count - iif(model = :model, embedded, 0)"
_WAITING = f"FROM sessions WHERE {_LEFT} > 0 AND tag = coalesce(:tag, tag)"


def waiting(db: sqlite3.Connection, model: str, tag: str | None) -> int:
    return int(db.execute(f"SELECT total({_LEFT}) {_WAITING}", {"model": model, "tag": tag}).fetchone()[0])


def next_batch(db: sqlite3.Connection, model: str, tag: str | None) -> dict[int, int]:
    """Passages that have no vector of this model, with their messages' numbers. New sessions come first."""
    batch: dict[int, int] = {}
    sessions = f"SELECT id, count - ({_LEFT}) {_WAITING} ORDER BY id DESC LIMIT {BATCH}"
    for session, done in db.execute(sessions, {"model": model, "tag": tag}).fetchall():
        following = "SELECT id, number FROM passages WHERE id BETWEEN ? + ? AND ? ORDER BY id LIMIT ?"
        batch.update(db.execute(following, (done, *span(session), BATCH - len(batch))))
    return batch


def before(db: sqlite3.Connection, ids: Collection[int]) -> dict[int, int]:
    """The numbers of the messages that these passages follow."""
    earlier = ", ".join(str(id - 1) for id in ids)
    return dict(db.execute(f"SELECT id + 1, number FROM passages WHERE id IN ({earlier})"))


def put(db: sqlite3.Connection, model: str, batch: dict[int, int], vectors: Sequence[Vector]) -> None:
    """Those are left out that were erased, written again or embedded by another process in the meantime."""
    db.execute("BEGIN IMMEDIATE")
    for (id, number), vector in zip(batch.items(), vectors, strict=True):
        session, place = divmod(id, 1 << SHIFT)
        if not db.execute(
            f"""UPDATE sessions SET model = :model, embedded = :place + 1
            WHERE id = :session AND count - ({_LEFT}) = :place
                AND :number = (SELECT number FROM passages WHERE id = :id)""",
            {"model": model, "place": place, "session": session, "number": number, "id": id},
        ).rowcount:
            continue
        (signs,) = db.execute("SELECT signs FROM codes WHERE id = ?", [session]).fetchone() or (b"",)
        signs = signs[: place * CODE_BYTES] + _signs(vector).to_bytes(CODE_BYTES)
        db.execute("REPLACE INTO codes VALUES (?, ?)", (session, signs))
        db.execute("REPLACE INTO vectors VALUES (?, ?)", (id, struct.pack(f"<{len(vector)}e", *vector)))
    db.execute("UPDATE mark SET version = version + 1")


def _signs(vector: Vector) -> int:
    return int("".join("01"[value > 0] for value in vector[: 8 * CODE_BYTES]), 2)


@dataclass(frozen=True)
class Codes:
    """The signs of one workspace's vectors, as of one version of the index."""

    key: object = None
    ids: Sequence[int] = ()
    signs: Sequence[int] = ()

    def current(self, db: sqlite3.Connection, model: str, tag: str) -> "Codes":
        key = model, tag, *db.execute("SELECT database, version FROM mark").fetchone()
        if key == self.key:
            return self
        ids: list[int] = []
        signs: list[int] = []
        own = "SELECT id, signs FROM sessions JOIN codes USING (id) WHERE model = ? AND tag = ?"
        for session, packed in db.execute(own, (model, tag)):
            ids += range(session << SHIFT, (session << SHIFT) + len(packed) // CODE_BYTES)
            signs += [int.from_bytes(code) for (code,) in struct.iter_unpack(f"{CODE_BYTES}s", packed)]
        return Codes(key, ids, signs)

    def among(self, allowed: Collection[int]) -> "Codes":
        kept = {id: signs for id, signs in zip(self.ids, self.signs, strict=True) if id in allowed}
        return Codes(None, list(kept), list(kept.values()))

    def nearest(self, vector: Vector, count: int) -> list[int]:
        distances = list(map(int.bit_count, map(xor, self.signs, repeat(_signs(vector)))))
        return [self.ids[at] for at in heapq.nsmallest(count, range(len(distances)), distances.__getitem__)]


def similarities(
    db: sqlite3.Connection, model: str, ids: Collection[int], vector: Vector
) -> dict[int, float]:
    shape, point = struct.Struct(f"<{len(vector)}e"), tuple(vector)
    found = db.execute(
        f"""SELECT v.id, vector FROM vectors v JOIN sessions s ON s.id = v.id >> {SHIFT}
        WHERE v.id IN ({", ".join(map(str, ids))}) AND model = ? AND length(vector) = ?
            AND v.id - (s.id << {SHIFT}) < embedded""",
        (model, shape.size),
    )
    return {id: 1 - math.dist(point, shape.unpack(packed)) ** 2 / 2 for id, packed in found}
