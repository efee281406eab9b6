import time
import tracemalloc

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_topk import Evaluator
from stream_topk.batch.read.arguments import read_batch
from stream_topk.metrics.evaluator import state_of
from tests.oracle import rows
from tests.states import restored

START = 1_700_000_000


def in_window(evaluator, window, now=None):
    return rows(evaluator.snapshot(now=now), window=window)[0]["n"]


@given(st.integers(0, 2**32), st.sampled_from([START, 4_000_000_000]))
def test_windows_match_a_recount_at_every_prefix(seed, now):
    random = np.random.default_rng(seed)
    lengths = {"30s": 30, "7m": 420}
    evaluator, seen = Evaluator(k=1, windows=lengths), []
    for _ in range(12):
        now += int(random.exponential(60))
        size = random.integers(1, 30)
        times = now - random.exponential(random.choice([0.1, 20, 900]), size).astype(int)
        ranks, sides = random.integers(1, 3, size), random.choice(["a", "b"], size)
        evaluator.update(ranks=ranks, time=times, by={"side": sides})
        seen += zip(times, ranks, sides, strict=True)
        for row in evaluator.snapshot(now=now).to_dicts():
            bucket = lengths.get(row["window"], 3e11) // 30
            inside = [
                rank
                for moment, rank, side in seen
                if now // bucket - moment // bucket < 30 and row["stratum"] in (side, "all")
            ]
            assert (row["n"], row["hits"]) == (len(inside), inside.count(1))


def test_an_idle_window_empties_and_the_lifetime_stays():
    evaluator = Evaluator(windows=["5m"])
    evaluator.update(ranks=[1, 2])
    assert in_window(evaluator, "5m") == 2
    later = evaluator.snapshot(now=time.time() + 301)
    assert later.filter(k=1).select("n", "accuracy").rows() == [(2, 0.5), (0, None)]
    assert in_window(evaluator, "5m") == 2


def test_the_outline_changes_when_the_snapshot_does():
    evaluator, start = Evaluator(windows=["5m"], label_wait="1h"), time.time()
    evaluator.update([[1, 0]], ids=["a"])
    first, soon, emptied, later, expired = (
        state_of(evaluator).outline(start + seconds) for seconds in (10, 200, 400, 3000, 4000)
    )
    assert first == soon != emptied == later != expired


@pytest.mark.parametrize("now", [START, None])
def test_absurd_timestamps_flush_nothing(now):
    evaluator = Evaluator(windows=["5m"])
    base = now or time.time()
    evaluator.update(ranks=[1] * 250, time=base - np.arange(250))
    evaluator.update(ranks=[1], time=time.time() + 1000)
    evaluator.update(ranks=[1] * 500, time=9e9 + 1000 * np.arange(500))
    assert (in_window(evaluator, "5m", base), in_window(evaluator, "all")) == (250, 751)


def test_history_adds_up_to_the_lifetime_by_prediction_time():
    evaluator = Evaluator(k=1)
    state_of(evaluator).keep_history(60)
    evaluator.update([[1, 0]] * 3, [0, None, None], ids=[1, 2, 3], time=[59, 60, 120])
    early = state_of(evaluator).take_history()
    evaluator.update_labels([2], [1])
    sums = pl.concat([early, state_of(evaluator).take_history()]).group_by(
        pl.col("time").dt.epoch("s")
    )
    found = sums.agg(pl.sum("n", "hits", "pending")).sort("time").rows()
    assert found == [(0, 1, 1, 0), (60, 1, 0, 0), (120, 0, 0, 1)]
    assert state_of(evaluator).take_history().is_empty()


def test_cases_from_the_far_future_do_not_displace_those_of_a_fast_host():
    evaluator, now = Evaluator(1, windows=["5m"]), 1_790_000_000
    state = state_of(evaluator)
    state.count(read_batch(ranks=[1] * 40, time=4.07e9 + 60 * np.arange(40)), now)
    state.count(read_batch(ranks=[1] * 51), now)
    state.count(read_batch(ranks=[2] * 49, time=now + 15), now)
    assert evaluator.snapshot(now=now + 20).filter(window="5m")["accuracy"].item() == 0.51


def test_deep_tallies_take_room_by_cases_and_not_by_depth():
    rng, size = np.random.default_rng(0), 5000
    evaluator, ranks = Evaluator((1, 1000), windows=["5m", "1h", "1d"]), rng.integers(1, 2000, size)
    state_of(evaluator).keep_history(60)
    evaluator.update(ranks=[1], time=0)
    by, times = {"x": rng.integers(0, 3000, size)}, 1.79e9 - rng.random(size) * 7 * 86400
    tracemalloc.start()
    evaluator.update(ranks=ranks, by=by, time=times)
    state_of(evaluator).changes()
    kept, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 1000 * size
    assert peak < 20e6
    hits = state_of(evaluator).take_history().filter(by="x", k=1000)["hits"].sum()
    assert hits == evaluator.snapshot().filter(window="all", by="x", k=1000)["hits"].sum()
    assert hits == np.count_nonzero(ranks <= 1000)


def test_a_commit_writes_what_its_cases_added():
    evaluator, now = Evaluator(windows=["5m", "1h"], also="ndcg"), 1_790_000_000
    state = state_of(evaluator)
    state.count(read_batch(ranks=np.ones(5000), by={"x": np.arange(5000)}), now)
    stored, written = state.changes(), 0
    for step in range(100):
        state.count(read_batch(ranks=[2], by={"x": step}), now + step)
        changes = state.changes()
        stored = {name: data for name, data in (stored | changes).items() if data}
        written += sum(map(len, filter(None, changes.values())))
    assert written < 100 * 1000
    assert restored(stored).snapshot(now=now + 100).equals(evaluator.snapshot(now=now + 100))
