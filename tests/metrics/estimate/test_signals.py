import ml_dtypes
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from stream_topk.batch.read.arguments import read_batch
from stream_topk.metrics.estimate.odds import SIGNAL_DEPTHS
from stream_topk.metrics.estimate.signals import (
    ANSWER,
    WEIGHT,
    SignalSampler,
    read_signals,
)


def batch_of(scores, candidates=None):
    return read_batch(scores, None, candidates, None, None, None, None, True)


def odds_of(scores, candidates=None):
    return read_signals(batch_of(scores, candidates)).values[:, :ANSWER]


def plain_odds(probabilities):
    ordered = np.sort(probabilities)[:, ::-1]
    unlisted = np.maximum(1 - ordered.sum(1), 0).round(12)
    return np.transpose(
        [
            np.log(ordered[:, :k].sum(1) - k * ordered[:, k:].mean(1))
            - np.log(ordered[:, k:].sum(1) + unlisted)
            for k in SIGNAL_DEPTHS
        ]
    )


@pytest.mark.parametrize("classes", [11, 40, 3000])
def test_logits_probabilities_and_their_logs_give_the_same_odds(classes):
    logits = np.random.default_rng(classes).normal(size=(50, classes)) * 4
    expected = plain_odds(softmax(logits, 1))
    forms = logits, logits - 60, softmax(logits, 1), log_softmax(logits, 1)
    for scores in (*forms, *(form.astype(np.float32) for form in forms), np.asfortranarray(logits)):
        np.testing.assert_allclose(odds_of(scores), expected, atol=2e-3)


def test_half_precision_and_steps_are_read():
    logits = np.random.default_rng(0).normal(size=(4, 6, 30)) * 3
    for dtype in (np.float16, ml_dtypes.bfloat16):
        scores = logits.astype(dtype)[:, :-1]
        expected = plain_odds(softmax(scores.astype(float).reshape(-1, 30), 1))
        np.testing.assert_allclose(odds_of(scores), expected, atol=2e-3)


def test_a_short_list_of_probabilities_leaves_the_rest_to_other_candidates():
    listed = np.random.default_rng(1).dirichlet(np.ones(50), 20)[:, :12]
    candidates = np.tile(np.arange(12), (20, 1))
    for scores in (listed, np.log(listed)):
        np.testing.assert_allclose(odds_of(scores, candidates), plain_odds(listed), atol=2e-3)


def test_scores_that_lie_close_together_are_spread_out():
    cosines = [[0.7 + margin, 0.7, 0.7] for margin in (0.002, 0.02, 0.2)]
    assert (np.diff(odds_of(cosines, [["a", "b", "c"]] * 3)[:, 0]) > 2).all()


def test_odd_cases():
    scores = [[np.nan, 1.0], [], [-np.inf], [np.inf, 0.0], [2.0, 2.0], [0.0, 0.0], [3.5], [0.5]]
    values = read_signals(batch_of(scores, [list(range(len(row))) for row in scores])).values
    odds = values[:, :ANSWER]
    assert np.isnan(values[:, ANSWER]).tolist() == [True] + [False] * 7
    expected = [np.nan, np.nan, np.nan, 40, -40, -40, 3.5, 0]
    np.testing.assert_array_equal(odds, np.transpose([expected] * 4))


def test_the_answer_is_the_best_candidate_wherever_it_is_listed():
    for names in ([64, 128, 192], ["a", "b", "c"]):
        batch = batch_of([[3, 1, 2], [1, 2, 3], [1, 3, 2]], [names, names[::-1], names])
        first, again, other = read_signals(batch).values[:, ANSWER]
        assert first == again != other


@pytest.mark.parametrize(("size", "batches"), [(1, 50_000), (50, 50_000), (5000, 4000)])
def test_a_heavy_stream_is_sampled_fairly(size, batches):
    sampler = SignalSampler()
    read, stood_for = 0, np.zeros(4)
    for turn in range(batches):
        if chosen := sampler.choose(size, 100, turn * 1e-4):
            cases, weight = chosen
            assert (np.diff(cases) > 0).all()
            assert 0 <= cases[0] <= cases[-1] < size
            read += len(cases)
            stood_for[turn % 4] += weight * len(cases)
    assert read < 20_000 + batches * size / 200
    np.testing.assert_allclose(stood_for, batches * size / 4, rtol=0.35)


def test_the_end_of_a_burst_is_read_too():
    sampler = SignalSampler()
    read = [len(sampler.choose(3000, 200, 0)[0]) for _ in range(5)]
    assert read == sorted(read, reverse=True)
    assert read[-1] > 400


def test_a_light_stream_is_read_in_full():
    sampler, batch = SignalSampler(), batch_of(np.eye(15))
    for second in range(300):
        assert sampler.signals(batch, second).values[:, WEIGHT].tolist() == [1] * 15
