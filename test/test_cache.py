import pytest

from bnn_perception.cache import read_entry, remove_other_entries, write_entry
from support.damage import DAMAGE

DATA = bytes(range(256)) * 4


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_entry_is_absent(tmp_path, kind):
    write_entry(path := tmp_path / "entry", DATA)
    assert read_entry(path) == DATA
    path.write_bytes(DAMAGE[kind](path.read_bytes()))
    assert read_entry(path) is None


def test_an_entry_under_another_name_is_absent(tmp_path):
    write_entry(tmp_path / "one", DATA)
    assert read_entry((tmp_path / "one").rename(tmp_path / "other")) is None


def test_only_our_own_entries_are_removed(tmp_path):
    kept, stale, theirs = (tmp_path / f"{digit * 64}.zip" for digit in "012")
    write_entry(kept, DATA)
    write_entry(stale, DATA)
    theirs.write_bytes(DATA)
    remove_other_entries(tmp_path, ".zip", keep=[kept])
    assert sorted(tmp_path.iterdir()) == [kept, theirs]
