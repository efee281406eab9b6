"""Every file under waiting/, harmed in every way, with the store running and stopped."""

import os
import shutil
import time
from contextlib import closing
from functools import partial

import numpy as np
import polars as pl
import pytest

from stream_topk import Config
from stream_topk.batch.read.arguments import read_labels
from stream_topk.metrics.evaluator import state_of
from stream_topk.metrics.late import index
from stream_topk.metrics.late.entries import CASE, JOINED
from stream_topk.store import waiting
from stream_topk.store.store import Store
from tests.store.traffic import history_of

SIZE = 600
COUNTS = ["n", "hits", "pending", "expired"]


@pytest.fixture(autouse=True)
def small_files(monkeypatch):
    monkeypatch.setattr(waiting, "FileLog", partial(waiting.FileLog, segment_bytes=20_000))
    monkeypatch.setattr(waiting, "RECENT_BYTES", 0)
    monkeypatch.setattr(waiting, "_LOOK_SECONDS", 0)
    monkeypatch.setattr(os, "fsync", lambda _: None)


class Folder:
    """Case i is in stratum i % 3 and minute i % 7, and its label is right unless i % 5 is 0."""

    def __init__(self, path):
        self.path, self.minute = path, int(time.time()) // 60 * 60 - 600
        self.open()
        self.label(range(SIZE - 50, SIZE))
        self.send(range(SIZE - 20))
        self.label(range(100))

    def open(self):
        self.store = Store(Config(data=self.path, k=1, windows=["30m"]))
        self.evaluator = self.store.evaluator("default")

    def send(self, ids):
        ids = np.array(ids)
        by, times = {"third": ids % 3}, self.minute + 60 * (ids % 7)
        self.evaluator.update(np.tile([3.0, 2, 1], (len(ids), 1)), ids=ids, by=by, time=times)
        self.commit()

    def label(self, ids):
        self.evaluator.update_labels(np.array(ids), (np.array(ids) % 5 == 0).astype(int))
        self.commit()

    def commit(self):
        self.store.stage()
        self.store.commit()

    def files(self):
        return sorted(self.path.glob("waiting/*/*.log"))

    def finish(self):
        """Send the rest and every label. Returns the damage named, and the cases that expired."""
        self.send(range(SIZE - 20, SIZE))
        self.label(range(SIZE))
        snapshot, join = self.evaluator.snapshot(), state_of(self.evaluator).join
        counted = join.states(np.arange(SIZE)) == JOINED
        self.commit()
        self.store.close()
        total = snapshot.filter(window="all", by="all").row(0, named=True)
        assert (total["n"] + total["expired"], total["pending"]) == (SIZE, 0)
        assert self.evaluator.audit()["lost_cases"] == total["expired"]
        history = history_of(self.path).group_by("time", "stratum").agg(pl.sum(*COUNTS))
        for moment, stratum, n, hits, pending, expired in history.rows():
            own = [case for case in range(SIZE) if stratum in ("all", str(case % 3))]
            own = [case for case in own if self.minute + 60 * (case % 7) == moment.timestamp()]
            assert (n + expired, pending) == (len(own), 0)
            assert n >= counted[own].sum()
            assert n - hits <= sum(case % 5 == 0 for case in own)
        by_stratum = history.group_by("stratum").agg(pl.sum(*COUNTS)).sort("stratum").rows()
        for window in ("all", "30m"):
            found = snapshot.filter(window=window).sort("stratum").select("stratum", *COUNTS)
            assert found.rows() == by_stratum
        return " ".join(join.damage), total["expired"]


def delete(path, random):
    path.unlink()


def cut(path, random):
    os.truncate(path, random.integers(max(1, path.stat().st_size)))


def flip(path, random, place=None):
    data = bytearray(path.read_bytes())
    data[random.integers(len(data)) if place is None else place] ^= 1 << random.integers(8)
    path.write_bytes(data)


def harmed(path, running, harm):
    folder = Folder(path)
    if not running:
        folder.store.close()
    harm(folder)
    if not running:
        folder.open()
    return folder


@pytest.mark.parametrize("running", [True, False])
@pytest.mark.parametrize("harm", [delete, cut, flip])
def test_each_file_harmed_loses_only_its_own_cases_and_is_named(tmp_path, caplog, harm, running):
    random, whole = np.random.default_rng(0), Folder(tmp_path / "whole")
    names = [path.name for path in whole.files()]
    assert whole.finish() == ("", 0)
    for name in names:

        def harm_one(folder, name=name):
            harm(folder.files()[0].with_name(name), random)

        caplog.clear()
        folder = harmed(tmp_path / name, running, harm_one)
        damage, expired = folder.finish()
        most = 0 if name.startswith("entries") else 1 if harm is flip else 20_000 // 50
        assert expired <= most
        if expired or harm is not flip:
            assert name in damage
            assert name in caplog.text
        folder.open()
        with closing(folder.store):
            assert folder.evaluator.snapshot()["expired"][0] == expired
            again = " ".join(state_of(folder.evaluator).join.damage)
            assert not again or (harm is flip and name in again)


@pytest.mark.parametrize("running", [True, False])
def test_the_whole_folder_gone(tmp_path, running):
    folder = harmed(tmp_path, running, lambda _: shutil.rmtree(tmp_path / "waiting"))
    damage, expired = folder.finish()
    assert "records-000000000000.log is missing" in damage
    assert expired == SIZE - 150


def test_the_last_bit_of_a_waiting_record(tmp_path):
    folder = Folder(tmp_path)
    folder.label(range(SIZE - 20, SIZE))
    folder.evaluator.update([[1, 0]], ids=["last"], by={"third": 0})
    folder.commit()
    folder.store.close()
    flip(last := folder.files()[-1], np.random.default_rng(0), -1)
    folder.open()
    with closing(folder.store):
        folder.evaluator.update_labels(["last"], [0])
        assert folder.evaluator.snapshot()["expired"].to_list()[:4] == [1, 1, 0, 0]
        assert state_of(folder.evaluator).join.damage == [f"{last} is damaged"]


def test_a_change_lost_from_both_journals_never_counts_a_case_twice(tmp_path):
    def lose_a_label(folder):
        for name in ("entries", "entries-copy"):
            flip(
                folder.files()[0].with_name(f"{name}-000000000001.log"),
                np.random.default_rng(0),
                -99,
            )

    damage, expired = harmed(tmp_path, False, lose_a_label).finish()
    assert "entries-copy-000000000001.log" in damage
    assert expired == SIZE - 150


def test_the_files_of_another_folder_are_not_believed(tmp_path):
    other = Folder(tmp_path / "other")
    other.store.close()

    def swap(folder):
        shutil.copytree(other.path / "waiting", folder.path / "waiting", dirs_exist_ok=True)

    assert harmed(tmp_path / "own", False, swap).finish()[1] == SIZE - 150


def test_records_still_in_memory_make_a_deleted_file_whole_again(tmp_path, monkeypatch):
    monkeypatch.setattr(waiting, "RECENT_BYTES", 1 << 20)
    folder = harmed(tmp_path, True, lambda _: shutil.rmtree(tmp_path / "waiting"))
    folder.send(range(SIZE - 20, SIZE - 10))
    folder.label([200])
    folder.store.close()
    folder.open()
    assert folder.finish() == ("", 0)


@pytest.mark.parametrize("seed", range(2))
def test_counts_follow_a_model_through_compaction_crashes_and_harm(tmp_path, monkeypatch, seed):
    """The store says which ids a label reached, and the model what they must then add up to."""
    for name in ("_LEAST_SLACK_BYTES", "_LEAST_SLACK_ENTRIES", "LEAST_REMEMBERED_JOINED"):
        monkeypatch.setattr(index, name, 50)
    monkeypatch.setattr(waiting, "RECENT_BYTES", 5000 * (seed % 2))
    random, config = np.random.default_rng(seed), Config(data=tmp_path, k=1, max_waiting=4000)
    store, issued, counted = Store(config), 0, {}
    for _ in range(40):
        evaluator = store.evaluator("default")
        before = issued, dict(counted)
        ids = np.arange(issued, issued := issued + random.integers(1, 200))
        evaluator.update(np.tile([3.0, 2, 1], (len(ids), 1)), ids=ids, by={"third": ids % 3})
        ids = random.permutation(issued)[: random.integers(1, 2000)]
        labels = random.integers(0, 2, len(ids))
        given = dict(zip(ids.tolist(), labels.tolist(), strict=True))
        for cases in state_of(evaluator).label(read_labels(ids, labels, replace=True)):
            counted |= {int(case): given[int(case)] for case in cases.ids}
        if crashed := random.random() < 0.2:
            issued, counted = before
        else:
            store.stage()
            store.commit()
        if (files := sorted(tmp_path.glob("waiting/*/*.log"))) and random.random() < 0.3:
            random.choice([delete, cut, flip])(random.choice(files), random)
        if crashed:
            store.close()
            store = Store(config)
    with closing(store):
        found = store.evaluator("default").snapshot().filter(window="all", by="third")
        waits = state_of(store.evaluator("default")).join.states(np.arange(issued)) == CASE
        store.stage()
        store.commit()
    history = history_of(tmp_path).filter(by="third").group_by("stratum").agg(pl.sum(*COUNTS))
    assert found.select("stratum", *COUNTS).rows() == history.sort("stratum").rows()
    for third, (n, hits, pending, expired) in enumerate(found.select(COUNTS).rows()):
        own = [label for case, label in counted.items() if case % 3 == third]
        assert (n, hits, pending) == (len(own), own.count(0), waits[third::3].sum())
        assert n + pending + expired == len(range(third, issued, 3))
