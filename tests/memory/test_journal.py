import pytest

from agent_ext.errors import StoreError
from agent_ext.memory.journal import Batch, Journal


def drained(journal):
    return [batch.time for batches in journal.pending() for batch, _ in batches]


def test_a_write_cut_at_any_byte_costs_only_itself(tmp_path):
    journal, path = Journal(tmp_path, 1), tmp_path / "journal"
    journal.append(Batch(1))
    first = path.stat().st_size
    journal.append(Batch(2))
    whole = path.read_bytes()
    for cut in range(len(whole)):
        path.write_bytes(whole[:cut])
        journal.append(Batch(3))
        assert drained(journal) == ([1, 3] if cut >= first else [3])


def test_an_interrupted_fold_is_redone_before_newer_writes(tmp_path):
    journal = Journal(tmp_path, 1)
    journal.append(Batch(1))
    next(journal.pending())
    journal.append(Batch(2))
    assert drained(journal) == [1, 2]
    assert drained(journal) == []


def test_a_damaged_line_is_named_and_kept(tmp_path):
    journal, path = Journal(tmp_path, 1), tmp_path / "journal"
    journal.append(Batch(1.5))
    journal.append(Batch(2.5))
    path.write_bytes(path.read_bytes().replace(b"2.5", b"7.5"))
    for _ in range(2):
        with pytest.raises(StoreError, match=r"Line 2 of .*journal\.folding"):
            drained(journal)
