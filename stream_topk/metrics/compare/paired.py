"""One look at two models on the same cases. Only the cases on which they differ tell them apart.

`only_a` and `only_b` are the hits that the other model missed. Ties can make them fractions.
"""

import math
from statistics import NormalDist

import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.kernels.jit import bare_kernel

PAIRS, HITS_A, HITS_B, ONLY_A, ONLY_B = range(PAIR_SUMS := 5)


def add_pairs(sums: Array, rows: Array, hits_a: Array, hits_b: Array, sign: int = 1) -> None:
    """Add cases to `sums` (rows, k, PAIR_SUMS): to row 0, and to their `rows` above 0."""
    a, b = (np.ascontiguousarray(side, np.float64) for side in (hits_a, hits_b))
    _add_pairs(sums, np.ascontiguousarray(rows, np.int32), a, b, float(sign))


def mcnemar(only_a: Array, only_b: Array) -> Array:
    """The two-sided p-value of McNemar's exact test."""
    tails = np.empty(only_a.shape)
    fewer, more = np.minimum(only_a, only_b).clip(0), np.maximum(only_a, only_b).clip(0)
    _fair_coin_tails(fewer.ravel(), more.ravel(), tails.reshape(-1))
    return np.minimum(2 * tails, 1)


def paired_interval(
    only_a: Array, only_b: Array, n: Array, confidence: float
) -> tuple[Array, Array]:
    """The score interval for b's accuracy minus a's (Tango, 1998). NaN where n is 0."""
    z = NormalDist().inv_cdf(0.5 + confidence / 2)
    with np.errstate(invalid="ignore", divide="ignore"):
        return _lowest(only_a, only_b, n, z), 0.0 - _lowest(only_b, only_a, n, z)


def holm(p_values: Array) -> Array:
    """P-values raised to allow for their number (Holm, 1979). NaN is no test."""
    flat = p_values.ravel()
    order = flat.argsort()[: np.count_nonzero(~np.isnan(flat))]
    raised = np.full(len(flat), np.nan)
    raised[order] = np.maximum.accumulate(flat[order] * np.arange(len(order), 0, -1)).clip(0, 1)
    return raised.reshape(p_values.shape)


def _lowest(lost: Array, won: Array, n: Array, z: float) -> Array:
    inside = (won - lost) / n
    outside = np.full(inside.shape, -1.0)
    for _ in range(45):
        difference = (inside + outside) / 2
        # The likeliest share of lost cases, were this the difference, is the root of a quadratic.
        linear = (2 * n - won + lost) * difference - won - lost
        square = linear**2 + 8 * n * lost * difference * (1 - difference)
        share = (np.sqrt(square.clip(0)) - linear) / (4 * n)
        variance = n * (2 * share + difference * (1 - difference))
        kept = won - lost - n * difference <= z * np.sqrt(variance.clip(0))
        inside, outside = np.where(kept, difference, inside), np.where(kept, outside, difference)
    return inside  # type: ignore[no-any-return]


@bare_kernel
def _fair_coin_tails(fewer: Array, more: Array, tails: Array) -> None:
    """The chance of at most `fewer` heads: the incomplete beta function, by its series."""
    for index in range(len(tails)):
        heads, others = fewer[index], more[index]
        tosses = heads + others
        first = math.lgamma(tosses + 1) - math.lgamma(heads + 1) - math.lgamma(others + 1)
        total, term, step = 0.0, 1.0, 0
        while term > 1e-17 * total and others > 0:
            total += term
            step += 1
            term *= (tosses + step) / (2 * (others + step))
        tails[index] = total * math.exp(first - (tosses + 1) * math.log(2)) if others > 0 else 1.0


@bare_kernel
def _add_pairs(sums: Array, rows: Array, hits_a: Array, hits_b: Array, sign: float) -> None:
    for name in range(-1, len(rows)):
        for case in range(len(hits_a)):
            row = rows[name, case] if name >= 0 else 0
            if name >= 0 and row <= 0:
                continue
            for k in range(hits_a.shape[1]):
                a, b = hits_a[case, k], hits_b[case, k]
                sums[row, k, PAIRS] += sign
                sums[row, k, HITS_A] += sign * a
                sums[row, k, HITS_B] += sign * b
                sums[row, k, ONLY_A] += sign * max(a - b, 0.0)
                sums[row, k, ONLY_B] += sign * max(b - a, 0.0)
