import math

import numpy as np
import pytest

from stream_topk.monitor.detector import CELL, FALLS
from tests.monitor.simulate import NOISES, binomial, pages, run_unguarded


def test_worth_is_the_sum_of_likelihood_ratios_over_every_start_and_fall(random):
    hits = random.binomial(20, 0.7, (40, 1))
    for end, cells in enumerate(run_unguarded(20, hits, 0.75, 1e-30), 1):
        expected = 0.0
        for fall in FALLS:
            fallen = 1 / (1 + math.exp(fall) / 3)
            for start in range(end):
                good, n = hits[start:end].sum(), 20 * (end - start)
                expected += (fallen / 0.75) ** good * ((1 - fallen) / 0.25) ** (n - good)
        assert cells["worth"].sum() == pytest.approx(expected * 1e-30 / 6, rel=1e-6, abs=0)


def test_false_alarms_stay_under_the_sum_staked(random):
    alarms, hits = 0, random.binomial(10, 0.9, (1000, 400))
    for cells in run_unguarded(10, hits, 0.9, 1 / 500):
        alarms += cells["firing"].sum()
        cells[cells["firing"]] = np.zeros((), CELL)
    assert 200 < alarms <= hits.size / 500


@pytest.mark.parametrize("noise", NOISES)
def test_noise_does_not_page_a_daemon_of_many_strata(random, noise):
    rate = np.full((3000, 20), 0.9)
    assert pages(*NOISES[noise](random, random.poisson(1000, rate.shape), rate), True) == []


@pytest.mark.parametrize(
    ("per_minute", "before", "after", "minutes"),
    [
        (1000, 0.9, 0.85, 30),
        (1000, 0.9, 0.7, 5),
        (1000, 0.5, 0.44, 40),
        (1000, 0.99, 0.96, 10),
        (1000, 0.2, 0.1, 8),
        (5, 0.9, 0.6, 60),
    ],
)
def test_a_drop_pages_once_and_in_time(random, per_minute, before, after, minutes):
    rate = np.r_[np.full(400, before), np.full(400, after)][:, None] * np.ones(20)
    found = pages(*binomial(random, random.poisson(per_minute, rate.shape), rate), False)
    assert sorted(stream for _, stream in found) == list(range(20))
    assert all(400 <= minute < 400 + minutes for minute, _ in found)
