"""Runs of alike cases take a short cut to the overall tally, which must end at any other case."""

import numpy as np
import pytest

from stream_topk import Evaluator
from tests.oracle import assert_agrees, judge


@pytest.mark.parametrize("share", [0, 0.003, 0.03, 0.5])
@pytest.mark.parametrize("width", [3, 25])
def test_odd_cases_among_alike_ones(share, width):
    random, cases = np.random.default_rng(width), 403
    scores, labels = random.random((cases, width)), random.integers(0, width, cases)
    for value in (np.nan, -np.inf, scores[np.arange(cases), labels][:, None]):
        odd = (random.random((cases, 1)) < share) & (random.random(scores.shape) < 1 / width)
        scores = np.where(odd, value, scores)
    labels[random.random(cases) < share] = -100
    evaluator = Evaluator(k=(1, 2, 20))
    evaluator.update(scores, labels, by={"every": np.zeros(cases, int)})
    pairs = zip(scores.tolist(), labels, strict=True)
    judged = [judge(range(width), row, None if at < 0 else [at]) for row, at in pairs]
    assert_agrees(evaluator.snapshot(), judged)
    assert_agrees(evaluator.snapshot(), judged, by="every", stratum="0")
