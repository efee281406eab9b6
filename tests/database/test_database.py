import os
import random
import sqlite3
from contextlib import closing

import pytest

from stream_topk.database.folder import lock
from stream_topk.database.sqlite import Database, read_contents
from stream_topk.errors import InputError, StoreError

PARTS = {"a": {"one": b"1" * 40_000, "two": b""}, "stream:../\0é": {"one": b"3"}}


@pytest.fixture
def stored(tmp_path):
    with closing(Database(tmp_path)) as database:
        database.commit({("a", "one"): b"old", ("a", "gone"): b"x"}, b"first")
        changes = {(owner, name): PARTS[owner][name] for owner in PARTS for name in PARTS[owner]}
        database.commit(changes | {("a", "gone"): None, ("a", "never"): None}, b"second")
    return tmp_path / "state.sqlite"


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


def test_parts_and_outbox_come_back(stored):
    with closing(Database(stored.parent)) as database:
        assert database.parts == PARTS
        assert list(database.outbox(0, 2)) == [(1, b"first"), (2, b"second")]
        database.commit({("a", "two"): b"2"}, None, published=1)
        assert list(database.outbox(0, 3)) == [(2, b"second")]
        assert read_contents(stored.parent).parts["a"]["two"] == b"2"
    assert [path.name for path in stored.parent.iterdir()] == ["state.sqlite"]


@pytest.mark.parametrize(
    ("harm", "said"),
    [
        (lambda path: os.truncate(path, 0), "damaged"),
        (lambda path: os.truncate(path, path.stat().st_size // 2), "damaged"),
        (lambda path: path.write_bytes(b"not a database" * 999), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"111", b"112", 9)), "checksum"),
        (lambda path: run_sql(path, "DELETE FROM parts WHERE name = 'two'"), "missing"),
        (lambda path: run_sql(path, "DROP TABLE head"), "damaged"),
        (lambda path: run_sql(path, "PRAGMA user_version = 2"), "format 2.*upgrade"),
    ],
)
def test_a_harmed_database_is_refused_and_left_alone(stored, harm, said):
    harm(stored)
    before = stored.read_bytes()
    with pytest.raises(StoreError, match=said):
        Database(stored.parent)
    assert stored.read_bytes() == before


def test_no_flipped_bit_changes_a_part_unnoticed(stored):
    sound, dice, refused = stored.read_bytes(), random.Random(0), 0
    used = [place for place, byte in enumerate(sound) if byte not in b"\x001"]
    for place in dice.sample(used, 300):
        harmed = bytearray(sound)
        harmed[place] ^= 1 << dice.randrange(8)
        stored.write_bytes(harmed)
        try:
            assert Database(stored.parent).parts == PARTS
        except StoreError:
            refused += 1
    assert refused > 100


def test_a_wiped_database_is_a_new_store_with_the_old_files_set_aside(stored):
    identity = read_contents(stored.parent).identity
    (stored.parent / "history").mkdir()
    (stored.parent / "history" / "days-00.parquet").write_bytes(b"old")
    stored.unlink()
    assert Database(stored.parent).identity != identity
    assert not (stored.parent / "history").exists()
    assert [path.read_bytes() for path in stored.parent.glob("set-aside-*/history/*")] == [b"old"]


def test_a_folder_has_one_writer(tmp_path):
    with lock(tmp_path), pytest.raises(StoreError, match="in use"):
        lock(tmp_path)
    lock(tmp_path).close()


def test_a_file_is_not_taken_for_a_folder(stored):
    with pytest.raises(InputError, match="is a file"):
        lock(stored)


def test_nothing_is_committed_to_a_deleted_database(stored):
    with closing(Database(stored.parent)) as database:
        database.commit({("a", "two"): b"2"}, None)
        stored.unlink()
        with pytest.raises(StoreError, match="deleted"):
            database.commit({("a", "two"): b"3"}, None)
