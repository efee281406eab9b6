import numpy as np
import pytest

from stream_topk.metrics.estimate.series import estimate_series
from stream_topk.metrics.evaluator import state_of
from tests.metrics.estimate.simulated import cases, confidence, counted, holds, late_stream, overall

DELAYS = {
    "alike": lambda logits, hits, random: random.exponential(20, len(hits)),
    "misses sooner": lambda logits, hits, random: random.exponential(np.where(hits, 30, 4)),
    "misses alone": lambda logits, hits, random: np.where(hits, 60, 10),
    "unsure sooner": lambda logits, _, random: random.exponential(
        4 + 26 * (confidence(logits) > 0.8)
    ),
}


@pytest.mark.parametrize("delays", DELAYS)
def test_the_order_of_labels_is_learned_from_matured_periods(delays):
    evaluator, truth, now = late_stream(
        300, DELAYS[delays], lambda minute: 3 if minute < 240 else 2
    )
    row = overall(evaluator, None, "1h", now)
    assert (row["accuracy"] < truth[-60:].mean() - 0.03) == (delays != "alike")
    assert row["estimate"] == pytest.approx(truth[-60:].mean(), abs=0.025)
    assert holds(row, truth[-60:].mean())


def test_the_interval_is_wide_until_that_order_is_known():
    evaluator, truth, now = late_stream(40, DELAYS["misses alone"])
    for baseline in None, counted(*cases(3000)):
        row = overall(evaluator, baseline, "1h", now)
        assert row["accuracy"] == 0
        assert holds(row, truth.mean())


def test_trouble_that_only_labels_show_carries_on_past_the_last_label():
    evaluator, truth, now = late_stream(
        330, lambda logits, *_: np.full(100, 64), swapped=lambda minute: minute >= 144
    )
    recent, lifetime = (overall(evaluator, None, window, now) for window in ("1h", "all"))
    assert recent["n"] == 0
    assert recent["estimate"] == pytest.approx(truth[-60:].mean(), abs=0.03)
    assert lifetime["estimate"] == pytest.approx(truth.mean(), abs=0.01)

    series = estimate_series(state_of(evaluator), "1d", ("all", "all"), 1, now)
    by_bucket = [truth[start : start + 48].mean() for start in range(0, 330, 48)]
    assert series["estimate"].to_list() == pytest.approx(by_bucket, abs=0.03)
    assert series["n"][-1] == 0
    # Before its labels came, the first bucket of the swap looked as good as those before it.
    assert series["blind"][:5].to_list() == pytest.approx([None, 0.89, 0.89, 0.89, 0.6], abs=0.03)
    assert estimate_series(state_of(evaluator), "1d", ("no", "such"), 1, now).is_empty()
