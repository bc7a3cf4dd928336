import pytest

from agent_ext.errors import StoreError
from agent_ext.memory import journal as module
from agent_ext.memory.journal import Journal
from agent_ext.records import Session


@pytest.fixture
def journal(tmp_path):
    return Journal(tmp_path, 1)


def write(journal, ids):
    journal.append([Session(id=id, workspace="w") for id in ids])


def ids(batches):
    return "".join(session.id for batch, _ in batches for session in batch.sessions)


def drained(journal):
    return "".join(map(ids, journal.pending()))


def test_a_write_cut_at_any_byte_of_any_part_costs_only_itself(journal, tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_PART_BYTES", 0)
    path = tmp_path / "journal"
    write(journal, "a")
    first = path.stat().st_size
    write(journal, "bc")
    whole = path.read_bytes()
    assert whole.count(b"\n") == 3
    for cut in range(len(whole) + 1):
        path.write_bytes(whole[:cut])
        write(journal, "de")
        assert drained(journal) == "a" * (cut >= first) + "bc" * (cut == len(whole)) + "de"


def test_an_interrupted_fold_is_redone_before_newer_writes(journal):
    write(journal, "a")
    next(journal.pending())
    write(journal, "b")
    assert drained(journal) == "ab"
    assert drained(journal) == ""
    assert ids(journal.folded()) == "ab"


def test_damage_to_any_byte_is_named_or_costs_nothing(journal, tmp_path):
    path, folding = tmp_path / "journal", tmp_path / "journal.folding"
    for id in "ab":
        write(journal, id)
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(damaged := whole[:at] + b"\xff" + whole[at + 1 :])
        try:
            assert drained(journal) == "ab"
        except StoreError as error:
            line = whole[:at].count(b"\n") + 1
            assert f"Line {line} of {folding}" in str(error) and folding.read_bytes() == damaged
            folding.unlink()
