import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from statsmodels.stats import contingency_tables, multitest

from stream_topk.metrics.compare.paired import holm, mcnemar, paired_interval
from stream_topk.metrics.compare.sequential import anytime_p_value, boundary, growth_needed


def test_mcnemar_agrees_with_statsmodels():
    small = [(a, b) for a in range(13) for b in range(13)]
    large = [(0, 900), (500, 620), (10**6, 10**6 + 3000), (10**7, 10**7 + 1), (3, 2000)]
    only_a, only_b = np.array(small + large, float).T
    expected = [contingency_tables.mcnemar([[5, a], [b, 5]]).pvalue for a, b in small + large]
    np.testing.assert_allclose(mcnemar(only_a, only_b), expected, rtol=1e-6, atol=1e-300)


@pytest.mark.parametrize(
    ("only_a", "only_b", "n"), [(2, 12, 50), (0, 0, 30), (0, 9, 400), (90, 70, 1000)]
)
def test_the_limits_are_where_the_score_test_just_rejects(only_a, only_b, n):
    def score(difference):
        def misfit(lost):
            shares = [lost, lost + difference, 1 - 2 * lost - difference]
            return -np.log(shares) @ [only_a, only_b, n - only_a - only_b]

        bounds = max(0, -difference), (1 - difference) / 2
        lost = minimize_scalar(misfit, bounds=bounds, options={"xatol": 1e-12}).x
        return (only_b - only_a - n * difference) / np.sqrt(
            n * (2 * lost + difference - difference**2)
        )

    low, high = paired_interval(*np.array([[only_a], [only_b], [n]], float), 0.95)
    assert [score(low[0]), score(high[0])] == pytest.approx([1.959964, -1.959964], abs=1e-4)


def test_holm_agrees_with_statsmodels():
    p_values = np.random.default_rng(0).random(30) ** 4
    found = holm(np.append(p_values, np.nan))
    np.testing.assert_allclose(found[:-1], multitest.multipletests(p_values, method="holm")[1])
    assert np.isnan(found[-1])


def test_equal_models_seldom_get_a_verdict_however_often_one_looks():
    steps = np.random.default_rng(0).choice([-1.0, 1.0], (400, 4000))
    lead, variance = steps.cumsum(1), np.arange(1, 4001)
    assert (abs(lead) > 1.96 * np.sqrt(variance))[:, 30:].any(1).mean() > 0.35
    assert (anytime_p_value(lead, variance) < 0.05).any(1).mean() <= 0.05


def test_the_growth_needed_reaches_the_boundary():
    lead, variance, level = np.array([10.0, -3, 0]), np.array([200.0, 5, 8]), np.array(0.01)
    times = growth_needed(lead, variance, level)
    np.testing.assert_allclose(anytime_p_value(lead * times, variance * times)[:2], 0.01)
    np.testing.assert_allclose(boundary(variance * times, level), abs(lead) * times)
    assert np.isnan(times[2])
