import ml_dtypes
import numpy as np
import pytest

from stream_topk.batch.read.arguments import read_batch
from stream_topk.metrics.estimate.old_signals import MOST, Sampler, signals


def oracle(row):
    row = np.sort(row[row > -np.inf].astype(float))[-10:]
    weights = row if row.min() >= 0 and 0 < row.max() <= 1 else np.exp(row - row.max())
    shares = weights[weights > 0] / weights.sum()
    return -(shares * np.log(shares)).sum(), row[-1], row[-1] - row[-2]


@pytest.mark.parametrize("dtype", [np.float16, np.float32, ">f8", ml_dtypes.bfloat16])
@pytest.mark.parametrize("kind", ["logits", "probabilities"])
def test_signals_match_the_oracle_for_matrices_and_lists(dtype, kind):
    random = np.random.default_rng(0)
    scores = random.normal(0, 5, (40, 48)) if kind == "logits" else random.random((40, 48))
    scores[:, 8:][random.random((40, 40)) < 0.3] = -np.inf
    scores = scores.astype(dtype)[::-1, ::2]
    rows = scores.astype(float)
    lists = [row[row > -np.inf].tolist() for row in rows]
    for batch in read_batch(scores), read_batch(lists, None, [list(range(len(r))) for r in lists]):
        found = signals(batch)
        assert found.cases.tolist() == list(range(40))
        np.testing.assert_allclose(found.values, list(map(oracle, rows)), atol=1e-4)


def test_nan_is_told_from_an_empty_case():
    values = signals(read_batch(np.array([[1, np.nan], [-np.inf, -np.inf], [3, -np.inf]]))).values
    np.testing.assert_array_equal(values, [[np.nan] * 3, [np.inf] * 3, [0, 3, 0]])
    assert signals(read_batch(ranks=[1, 2])) is None


def test_a_large_batch_is_sampled_evenly_and_off_its_pattern():
    cases = signals(read_batch(np.zeros((16_000, 980), np.float16))).cases
    assert 0 < len(cases) * 980 <= MOST
    assert (np.diff(cases) > 0).all()
    assert np.bincount(cases // 4000).min() > 0.2 * len(cases)
    assert np.bincount(cases % 4).min() > 0.2 * len(cases)


def test_a_light_stream_is_read_whole_and_a_heavy_one_thinly():
    batch, sampler = read_batch(np.zeros((100, 1000), np.float32)), Sampler()

    def sampled(times):
        return sum(len(found.cases) for now in times if (found := sampler.signals(batch, now)))

    assert sampled(range(0, 600, 60)) == 1000
    sampled([600] * 2000)
    assert 0 < sampled([600] * 1000) < 1000 * 100 / 150
    assert sampled([6000]) == 100
