"""Merging, saving, and going on from stored parts."""

import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from polars.testing import assert_frame_equal

from stream_topk import Evaluator, InputError
from stream_topk.errors import StoreError
from stream_topk.metrics.evaluator import state_of
from stream_topk.metrics.ranking import molecules as smiles
from stream_topk.metrics.saved import parts
from stream_topk.settings.counting import Counting
from tests.oracle import rows
from tests.states import restored

NOW = 1_800_000_000
FROZEN = Path(__file__).parents[1] / "frozen" / "evaluator-1.topk"


def sample():
    """What the frozen file holds."""
    evaluator = Evaluator(bins={"atoms": [19]}, windows=["1h"], label_wait="5000w")
    evaluator.update(ranks=[1, 2, 30, None], by={"atoms": [3, 19, 20, None]}, time=NOW)
    evaluator.update([[0.5, 0.5, 0.1]] * 2, ids=["matrix", "done"], time=NOW - 7200)
    evaluator.update(
        candidates=[["CCO", "a long candidate"]], ids=["a list with a long id"], time=NOW
    )
    evaluator.update_labels(["done", "early"], [2, 1])
    return evaluator


def finish(evaluator):
    evaluator.update_labels(["matrix", "done"], [1, 0])
    evaluator.update_labels(["a list with a long id"], ["a long candidate"])
    evaluator.update([[0, 1]], ids=["early"], time=NOW)
    return evaluator.snapshot(now=NOW)


def test_a_saved_evaluator_and_the_frozen_one_go_on_where_they_stopped(tmp_path):
    sample().save(tmp_path / "run")
    expected = finish(sample())
    assert [(row["n"], row["hits"]) for row in rows(expected)] == [(8, 2.5), (8, 6), (8, 6)]
    for path in (tmp_path / "run", FROZEN):
        assert_frame_equal(finish(Evaluator.load(path)), expected)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-1], lambda data: data[:-1] + b"?", lambda data: b"", bytes.upper]
)
def test_a_damaged_file_is_named(tmp_path, damage):
    (path := tmp_path / "run").write_bytes(damage(FROZEN.read_bytes()))
    with pytest.raises(InputError, match=r"run: .*saved evaluator"):
        Evaluator.load(path)


def test_a_later_format_is_refused(monkeypatch):
    monkeypatch.setattr(parts, "SAVED_VERSION", 0)
    with pytest.raises(StoreError, match="later release"):
        Evaluator.load(FROZEN)


def test_a_match_function_must_be_given_again(tmp_path):
    Evaluator(match=str.lower).save(tmp_path / "run")
    with pytest.raises(InputError, match=r"str\.lower"):
        Evaluator.load(tmp_path / "run").update(candidates=[["A"]], labels=["a"])
    evaluator = Evaluator.load(tmp_path / "run", match=str.lower)
    evaluator.update(candidates=[["A", None]], labels=["a"])
    assert rows(evaluator.snapshot())[0]["hits"] == 1


def test_a_failing_match_function_is_no_failing_model():
    with pytest.raises(InputError, match=r"match: .*ValueError.*'x'"):
        Evaluator(match=int).update(candidates=[["1", "x"]], labels=["1"])


def test_smiles_without_the_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "rdkit.Chem", None)
    smiles._rdkit.cache_clear()
    smiles.matcher.cache_clear()
    with pytest.raises(InputError, match=r"pip install '\.\[chem\]'"):
        Evaluator(match="smiles")


@pytest.mark.parametrize(
    "other",
    [{"k": 1}, {"ties": "first"}, {"dedupe": True}, {"bins": {"x": [1]}}, {"windows": ["1h"]}],
    ids=repr,
)
def test_merging_other_settings_changes_nothing(other):
    evaluator, alike = Evaluator(), Evaluator()
    alike.update(ranks=[1])
    with pytest.raises(InputError, match=f"^{next(iter(other))}: "):
        evaluator.merge(alike, Evaluator(**other))
    assert rows(evaluator.snapshot())[0]["n"] == 0


def test_counts_stay_exact_to_two_to_the_53():
    evaluator = Evaluator(k=1)
    evaluator.update(ranks=[1, 2])
    for _ in range(51):
        evaluator.merge(evaluator)
    evaluator.update(ranks=[1])
    assert evaluator.snapshot().select("n", "hits").row(0) == (2**52 + 1, 2**51 + 1)


def test_changed_parts_add_up_to_all_parts():
    evaluator, stored = Evaluator(windows=["1m"]), {}
    for step in range(60):
        strata = np.arange(50 * step, 50 * step + 60)
        evaluator.update(ranks=strata + 1, by={"x": strata}, time=1e9 + 3 * step)
        stored = {
            name: data for name, data in (stored | state_of(evaluator).changes()).items() if data
        }
    assert state_of(evaluator).changes() == {}
    now = 1e9 + 180
    assert_frame_equal(restored(stored).snapshot(now=now), evaluator.snapshot(now=now))


def test_a_new_k_or_window_is_read_from_the_stored_counts():
    settings = Counting(k=(2, 20), bins={"atoms": (19,)}, windows=("10m",))
    snapshot = restored(state_of(sample()).all_parts(), settings).snapshot(now=NOW)
    assert [(row["n"], row["hits"]) for row in rows(snapshot, window="10m")] == [(4, 2), (4, 2)]


@pytest.mark.parametrize("change", [{"k": (21,)}, {"ties": "first"}, {"bins": {}}], ids=repr)
def test_a_change_of_meaning_is_refused_by_name(change):
    with pytest.raises(InputError, match=f"^{next(iter(change))}: the stored counts"):
        restored(state_of(sample()).all_parts(), Counting(**{"bins": {"atoms": (19,)}} | change))


def test_threads_lose_no_case():
    evaluator, ranks = Evaluator(), np.ones(5000, int)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: evaluator.update(ranks=ranks, by={"x": i}), range(200)))
    assert evaluator.snapshot().filter(k=1)["n"].to_list() == [10**6] + [5000] * 200


def test_memory_does_not_follow_cases():
    evaluator, sizes = Evaluator(windows=["1m"]), []
    scores, labels = np.zeros((100, 5), np.float32), np.zeros(100, int)
    evaluator.update(scores, labels, by={"x": labels}, time=0)
    evaluator.snapshot()
    tracemalloc.start()
    for step in range(2000):
        evaluator.update(scores, labels, by={"x": labels}, time=step)
        if step % 1000 == 999:
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[1] - sizes[0] < 20_000


def fuller_sample():
    """What the frozen file of version 2 holds."""
    settings = {"windows": ["1h"], "also": "ndcg", "diagnose": True, "estimate": True}
    evaluator = Evaluator(label_wait="5000w", **settings)
    scores, names = [[0.6, 0.3, 0.1]] * 3, [["CCO", "CCN", "CC"]] * 3
    labels, by = [{"CCN": 2, "CC": 1}, {"CCO": 1}, None], {"lab": ["a", "b", "b"], "day": 1}
    evaluator.update(scores, labels, candidates=names, ids=[1, 2, 3], by=by, time=NOW)
    return evaluator


def test_the_frozen_file_of_version_2_keeps_every_accumulator():
    frozen, fresh = Evaluator.load(FROZEN.with_name("evaluator-2.topk")), fuller_sample()
    for evaluator in (frozen, fresh):
        evaluator.update_labels([3], ["CC"])
        evaluator.update_labels([2], ["CCN"], replace=True)
    assert_frame_equal(frozen.snapshot(now=NOW), fresh.snapshot(now=NOW))
    assert frozen.confusions().rows() == [("CCN", "CCO", 2, 2 / 3), ("CC", "CCO", 1, 1 / 3)]
    assert sorted(map(int, frozen.misses()["id"])) == [1, 2, 3]
