"""Intervals for rates and their differences. All take arrays, and give NaN where n is 0."""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.kernels.jit import kernel


class Estimate(NamedTuple):
    """A value with its interval."""

    value: Array
    low: Array
    high: Array


def wilson(hits: Any, n: Any, confidence: float) -> tuple[Array, Array]:
    """The score interval (Wilson, 1927)."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return estimate(np.divide(hits, n), n, confidence)[1:]


def estimate(rate: Any, n: Any, confidence: float) -> Estimate:
    """A rate with its Wilson interval. An infinite n is a rate taken as exact."""
    rate, n = np.clip(rate, 0, 1), np.asarray(n, np.float64)
    with np.errstate(invalid="ignore", divide="ignore"):
        weight = NormalDist().inv_cdf(0.5 + confidence / 2) ** 2 / n
        centre = rate + weight / 2
        spread = np.sqrt(weight * (rate * (1 - rate) + weight / 4))
        low = np.where(rate == 0, 0, (centre - spread) / (1 + weight))
        high = np.where(rate == 1, 1, (centre + spread) / (1 + weight))
    return Estimate(rate, np.clip(low, 0, rate), np.clip(high, rate, 1))


def drop_intervals(
    baseline: Estimate, current: Estimate, overlap: Any = 0.0
) -> tuple[Estimate, Estimate]:
    """The drop (Newcombe, 1998) and the relative drop (MOVER: Donner and Zou, 2012).

    `overlap` is the correlation of the two rates, from `correlation` where they share cases.
    """
    (p0, l0, u0), (p1, l1, u1) = baseline, current
    drop, same = p0 - p1, overlap >= 1
    below, above = (
        np.where(same, 0, np.sqrt(np.maximum(a * a + b * b - 2 * overlap * a * b, 0)))
        for a, b in ((p0 - l0, u1 - p1), (u0 - p0, p1 - l1))
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        product = np.where(p0 > 0, p0 * p1, np.nan)
        m_low = product - overlap * (p1 - l1) * (u0 - p0)
        m_high = product - overlap * (u1 - p1) * (p0 - l0)
        low_term, high_term = l1 * (2 * p1 - l1), l0 * (2 * p0 - l0)
        low_root = np.sqrt(np.maximum(m_low**2 - low_term * u0 * (2 * p0 - u0), 0))
        high_root = np.sqrt(np.maximum(m_high**2 - high_term * u1 * (2 * p1 - u1), 0))
        least = np.where(product == 0, 0, low_term / (m_low + low_root))
        most = (m_high + high_root) / high_term
        relative = np.where(p0 > 0, drop / p0, np.nan)
    limits = (np.where(same, relative, 1 - ratio) for ratio in (most, least))
    return Estimate(drop, drop - below, drop + above), Estimate(relative, *limits)


def correlation(p0: Array, n0: Array, p1: Array, n1: Array, shared: Array) -> Array:
    """Of two rates, when `shared` of the first one's cases are among the second one's too."""
    with np.errstate(invalid="ignore", divide="ignore"):
        spread = np.sqrt(np.nan_to_num(p0 * (1 - p0) / (p1 * (1 - p1)), nan=0, posinf=0))
        partly = np.clip(np.nan_to_num(shared / np.sqrt(n0 * n1) * spread), 0, 0.999)
    return np.where((shared == n0) & (shared == n1), 1.0, partly)


def mean_of_rates(hits: Array, n: Array, confidence: float) -> Estimate:
    """The unweighted mean over rows, with Wilson's interval at the n that has the same variance."""
    count = len(n)
    if count <= 1:
        return (
            estimate(hits[0] / n[0], n[0], confidence)
            if count
            else estimate(np.full(hits.shape[1], np.nan), 0, confidence)
        )
    mean = (hits / n).mean(0)
    # Two hits and two misses spread over the rows keep a few perfect ones from looking certain
    # (Price and Bonett, 2004). A single case shows no variance, so it takes that of the mean.
    rates = (hits + 2 / count) / (n + 4 / count)
    centre = rates.mean(0)
    each = np.where(n > 1, rates * (1 - rates) / np.maximum(n - 1, 1), centre * (1 - centre))
    return estimate(mean, centre * (1 - centre) * count**2 / each.sum(0), confidence)


def anytime(hits: Any, n: Any, confidence: float) -> tuple[Array, Array]:
    """An interval that holds at every look at once (Robbins's beta mixture, 1970)."""
    hits, n = np.broadcast_arrays(np.asarray(hits, np.float64), np.asarray(n, np.float64))
    flat, cases = hits.flatten(), n.flatten()
    low = _anytime_low(flat, cases, 1 - confidence)
    high = 1 - _anytime_low(np.maximum(cases - flat, 0), cases, 1 - confidence)
    return low.reshape(n.shape), high.reshape(n.shape)


@kernel
def _anytime_low(hits: Array, n: Array, alpha: float) -> Array:
    limits = np.full(len(n), np.nan)
    for index in range(len(n)):
        if not n[index]:
            continue
        good, bad = hits[index], n[index] - hits[index]
        mixture = math.lgamma(good + 1) + math.lgamma(bad + 1) - math.lgamma(n[index] + 2)
        outside, inside = 0.0, good / n[index]
        for _ in range(45 if good else 0):
            rate = (outside + inside) / 2
            if mixture - good * math.log(rate) - bad * math.log1p(-rate) < -math.log(alpha):
                inside = rate
            else:
                outside = rate
        limits[index] = outside
    return limits


def kitagawa(w0: Any, a0: Any, w1: Any, a1: Any) -> tuple[Array, Array]:
    """Each stratum's part in the total's change: from its share, and from its accuracy.

    Kitagawa (1955). A stratum seen on one side only (NaN on the other) acts through the mix alone.
    """
    w0, a0, w1, a1 = map(np.asarray, (w0, a0, w1, a1))
    a0, a1 = np.where(np.isnan(a0), a1, a0), np.where(np.isnan(a1), a0, a1)
    return np.nan_to_num((w1 - w0) * (a0 + a1) / 2), np.nan_to_num((a1 - a0) * (w0 + w1) / 2)
