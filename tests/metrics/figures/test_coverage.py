"""Intervals that have no published example, held to their stated coverage by simulation."""

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

from stream_topk import Evaluator, InputError
from stream_topk.metrics.figures import intervals

RUNS = 4000


def share_covering(estimate, truth):
    return np.mean((estimate.low <= truth) & (truth <= estimate.high))


@pytest.mark.parametrize(
    ("n", "share", "inside", "outside"),
    [(7000, 0.67, 0.26, 0.17), (500, 0.5, 0.9, 0.6), (2000, 0.95, 0.9, 0.7), (300, 0.1, 0.8, 0.8)],
)
def test_the_drop_of_a_row_that_contains_its_reference(n, share, inside, outside):
    rng = np.random.default_rng(n)
    n0 = rng.binomial(n, share, RUNS)
    hits0 = rng.binomial(n0, inside)
    p0, p1 = hits0 / n0, (hits0 + rng.binomial(n - n0, outside)) / n
    sides = intervals.estimate(p0, n0, 0.95), intervals.estimate(p1, n, 0.95)
    drop, relative = intervals.drop_intervals(*sides, intervals.correlation(p0, n0, p1, n, n0))
    truth = (1 - share) * (inside - outside)
    assert 0.935 < share_covering(drop, truth) < 0.97
    assert 0.935 < share_covering(relative, truth / inside) < 0.97


def test_the_snapshot_allows_for_shared_cases():
    evaluator = Evaluator(1, windows=["1h"])
    evaluator.update(ranks=[1] * 9000 + [2] * 1000, by={"size": "small"})
    evaluator.update(ranks=[1] * 800 + [2] * 200, by={"size": "large"})
    rows = evaluator.snapshot(("size", "small")).select("stratum", "drop_low", "drop_high")
    limits = {stratum: (low, high) for stratum, low, high in rows.rows()}
    # The total is a tenth part large, so it drops by that part of what the large ones do.
    assert limits["all"] == pytest.approx(np.array(limits["large"]) / 11, abs=5e-4)
    assert limits["small"] == (0, 0)


@pytest.mark.parametrize("sizes", [[5] * 200, [1] * 60, [3, 10, 2000], [50] * 4, [1, 2, 30] * 10])
def test_the_macro_average(sizes):
    rng, n = np.random.default_rng(len(sizes)), np.array(sizes)[:, None]
    rates = rng.uniform(0.6, 0.98, n.shape)
    mean = intervals.mean_of_rates(rng.binomial(n, rates, (len(n), RUNS)), n, 0.95)
    assert 0.935 < share_covering(mean, rates.mean()) < 0.999


def test_the_macro_average_is_balanced_accuracy():
    rng = np.random.default_rng(0)
    scores, labels = rng.random((300, 4)), rng.choice(4, 300, p=[0.7, 0.2, 0.07, 0.03])
    evaluator = Evaluator(k=(1, 4), windows=["1m"])
    evaluator.update(scores, labels, by={"label": labels}, time=0)
    first, last, empty, _ = evaluator.macro("label").to_dicts()
    assert first["accuracy"] == pytest.approx(balanced_accuracy_score(labels, scores.argmax(1)))
    assert first["low"] < first["accuracy"] < first["high"]
    assert (first["strata"], last["accuracy"], last["high"]) == (4, 1, 1)
    assert (empty["window"], empty["strata"], empty["accuracy"]) == ("1m", 0, None)
    with pytest.raises(InputError, match="the names are: 'label'"):
        evaluator.macro("class")


def test_the_macro_average_takes_no_catch_all_for_a_class():
    evaluator = Evaluator(k=1, max_strata=2)
    evaluator.update(ranks=[1, 2], by={"label": ["a", None]})
    assert evaluator.macro("label").select("accuracy", "strata").row(0) == (1, 1)
    evaluator.update(ranks=[2, 2], by={"label": ["b", "c"]})
    assert evaluator.macro("label")["accuracy"].item() is None


def test_a_rate_is_not_taken_for_a_number_of_hits():
    with pytest.raises(InputError, match="neither a fraction"):
        Evaluator().snapshot(baseline={1: (0.7, 1000)})
