from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from stream_topk.views.trend import labelled_buckets, spark_heights, sparks, trend

START = datetime(2026, 1, 1, tzinfo=UTC)
KEY = ("size", "large")


def buckets(minutes, **limits):
    """History with the given hits in 1,000 cases, among rows that must not be counted."""
    rows = []
    for minute, hits in minutes.items():
        row = {"stream": "a", "by": KEY[0], "stratum": KEY[1], "k": 1, "seconds": 60}
        row |= {"time": START + timedelta(minutes=minute), "n": 500, "hits": hits / 2}
        others = [{"stream": "b"}, {"by": "shape"}, {"k": 3}, {"seconds": None}]
        rows += [row, row, *(row | {"hits": 0.0} | other for other in others)]
    return labelled_buckets(pl.LazyFrame(rows), "a", [KEY], 1, **limits)


def test_points_are_sums_with_wilson_bands_and_gaps_stay_open():
    points = trend(buckets({0: 900, 1: 800, 9: 700}), KEY, 0.95)
    assert points["accuracy"].to_list() == [0.9, 0.8, 0.7]
    assert points.select("low", "high").row(0) == pytest.approx((0.87985, 0.91709), abs=1e-5)
    assert points["joined"].to_list() == [False, True, False]


def test_long_histories_are_summed_into_few_points():
    points = trend(buckets(dict.fromkeys(range(1440), 900)), KEY, 0.95)
    assert 20 <= points.height <= 121
    assert points["n"].sum() == 1_440_000


def test_the_period_can_be_empty():
    nothing = buckets({0: 900}, since=START.timestamp() + 1)
    assert trend(nothing, KEY, 0.95).is_empty()
    assert sparks(nothing) == {}


def test_sparks_show_a_drop_and_flatten_noise():
    line = sparks(buckets({0: 900, 30: 500}))[KEY]
    assert spark_heights(line) == pytest.approx([1, *[None] * 10, 0])
    assert spark_heights([0.90, 0.91]) == pytest.approx([0.475, 0.525])


@pytest.mark.parametrize("seed", range(12))
def test_a_step_begins_where_accuracy_fell_and_where_it_came_back(seed):
    random = np.random.default_rng(seed)
    fell = int(random.integers(100, 1300))
    back = fell + int(random.integers(3, 120))
    rates = np.where((fell <= np.arange(1440)) & (np.arange(1440) < back), 0.75, 0.9)
    points = trend(buckets(dict(enumerate(random.binomial(1000, rates)))), KEY, 0.95)
    low = points.filter(pl.col("accuracy") < 0.87)
    assert low["time"].min() == START + timedelta(minutes=fell)
    assert low["end"].max() == START + timedelta(minutes=back)
    assert points["n"].sum() == 1_440_000


def test_noise_leaves_the_steps_round():
    hits = np.random.default_rng(0).binomial(1000, 0.9, 1440)
    assert set(trend(buckets(dict(enumerate(hits))), KEY, 0.95)["n"]) == {15_000}
