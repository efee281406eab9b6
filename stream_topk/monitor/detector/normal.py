"""What is normal for one row of a rate: running sums over its buckets, and what is read from them.

The normal is the row's first day, without the buckets that are marked as trouble. It is worked out
again from the buckets at every look, so late labels and old cases correct it. Only buckets that
have left the history are carried in a stored total.

`gather` makes one entry for each bucket that has trials. `sums[m]` covers the first m entries, so a
window is a difference of two, and the normal before a window is one look-up.
"""

import math
from typing import NamedTuple

from stream_topk.batch.batch import Array
from stream_topk.kernels.jit import step
from stream_topk.monitor.detector.tuning import (
    CAUTION,
    DEEPEST_SWING,
    FLOOR_SIGMAS,
    LEARNING_MINUTES,
    LONGEST_GAP,
    OUTAGE_MISSES,
    OUTLIER,
    SHORTEST_STRETCH_MINUTES,
    STRETCH_MINUTES,
)

# The columns of `sums`. The first six cover normal buckets only, and the others cover all.
NORMAL_N, NORMAL_GOOD, NORMAL_CASES, NORMAL_SHIFT, NORMAL_ELAPSED, NORMAL_MINUTES = range(6)
(
    SUM_N,
    SUM_GOOD,
    SUM_CASES,
    SUM_PENDING,
    SUM_SHIFT,
    SUM_MINUTES,
    LEARNED_TO,
    DISPERSION,
    BUCKET_SIZE,
    SUMS,
) = range(6, 16)
# The columns of a carried normal: the same first six, then what `hours` found. Zeros are no normal.
WORST_HOUR, FIRST_HOUR, HARDEST_MIX, EASIEST_MIX, CARRIED = range(6, 11)


class Series(NamedTuple):
    """One rate of a stream, by bucket. The arrays are contiguous."""

    n: Array
    """(1 or columns, rows, buckets): trials."""
    good: Array
    """(columns, rows, buckets): the trials that went well."""
    cases: Array
    """(rows, buckets), as is the next: the cases that the trials are drawn from, if not all."""
    pending: Array
    shifts: Array
    """(columns, groups, buckets): what the traffic mix adds to the rate."""
    groups: Array
    """Each row's group in `shifts`."""
    spans: Array
    """For each column, the first bucket that may be read and the first that may not."""
    marks: Array
    """(rows, buckets): bits, as `Rule` names them."""
    minutes: Array
    """For each bucket, its minutes that had cases."""
    elapsed: Array
    """The stream's age in minutes before the first bucket, and after each."""


class Rule(NamedTuple):
    """How one rate is judged."""

    share: float
    least: float
    most: float
    """The tolerance is `share` of the rate or of its complement, within `least` and `most`."""
    relative: bool
    """The tolerance is a share of the rate itself, even near 100%."""
    learn: float
    fewest_minutes: int
    trouble: int
    """With the next two: the marks of a bucket that is not normal, of the last one whose evidence
    is spent, and of the last one before learning starts again."""
    spent: int
    reset: int
    total_threshold: float
    stratum_threshold: float
    blip: int
    """The worst minutes that a window must do without."""
    settled: int
    """The buckets whose counts will hardly change. Only they can show a recovery."""
    fold: int
    """The oldest buckets, which leave the history after this look."""


@step
def tolerance(rule: Rule, rate: float) -> float:
    room = rate if rule.relative else min(rate, 1 - rate)
    return min(max(rule.share * room, rule.least), rule.most)


@step
def gather(
    series: Series, rule: Rule, column: int, row: int, carried: Array, sums: Array
) -> tuple[int, int, int, int]:
    """Fill `sums`. Returns how many entries there are, and how many of them are spent, are enough
    for the normal, and are about to be folded."""
    entries = spent = learned = folded = 0
    for field in range(SUMS):
        sums[0, field] = carried[field] if field < SUM_N else 0.0
    trials, group = min(column, len(series.n) - 1), series.groups[row]
    sampled, start, stop = len(series.cases) > 0, series.spans[column, 0], series.spans[column, 1]
    waiting = pending = 0.0
    for bucket in range(len(series.minutes)):
        marks, n = series.marks[row, bucket], series.n[trials, row, bucket]
        if marks & rule.reset:
            entries = spent = learned = folded = 0
            waiting = pending = 0.0
            for field in range(CARRIED):
                carried[field] = sums[0, field] = 0.0
            sums[0, LEARNED_TO] = bucket + 1
            continue
        if start <= bucket < stop and n <= 0 and sampled:
            waiting += series.cases[row, bucket]
            pending += series.pending[row, bucket]
        elif start <= bucket < stop and n > 0:
            m = entries
            bad = sums[m, SUM_N] - sums[m, SUM_GOOD]
            if waiting * (bad + 1) > OUTAGE_MISSES * (sums[m, SUM_CASES] + 1):
                waiting = pending = 0.0
            cases = waiting + (series.cases[row, bucket] if sampled else n)
            pending += series.pending[row, bucket] if sampled else 0.0
            good = min(max(series.good[column, row, bucket], 0.0), n)
            shift = n * series.shifts[column, group, bucket]
            sums[m + 1, SUM_N], sums[m + 1, SUM_GOOD] = sums[m, SUM_N] + n, sums[m, SUM_GOOD] + good
            sums[m + 1, SUM_CASES] = sums[m, SUM_CASES] + cases
            sums[m + 1, SUM_PENDING] = sums[m, SUM_PENDING] + pending
            sums[m + 1, SUM_SHIFT] = sums[m, SUM_SHIFT] + shift
            sums[m + 1, SUM_MINUTES] = sums[m, SUM_MINUTES] + series.minutes[bucket]
            sums[m + 1, LEARNED_TO] = bucket + 1
            if (
                sums[learned, NORMAL_ELAPSED] < LEARNING_MINUTES
                or sums[learned, NORMAL_N] < rule.learn
            ):
                learned, taken = m + 1, 0.0 if marks & rule.trouble else 1.0
                since = series.elapsed[int(sums[m, LEARNED_TO]) if m else bucket]
                gap = min(series.elapsed[bucket] - since, LONGEST_GAP)
                gap += series.elapsed[bucket + 1] - series.elapsed[bucket]
                added = (n, good, cases, shift, gap, series.minutes[bucket])
                for field in range(SUM_N):
                    sums[learned, field] = sums[m, field] + taken * added[field]
            entries, waiting, pending = m + 1, 0.0, 0.0
        if marks & rule.spent:
            spent = entries
        if bucket < rule.fold:
            folded = entries
    return entries, spent, learned, folded


@step
def measure_dispersion(sums: Array, entries: int) -> None:
    """For each entry, how many times the binomial's variance the buckets before it have shown.

    Neighbours are compared, so a lasting change disturbs one pair only. Pairs of short buckets
    weigh most, since a daily swing would pass for noise in long ones.
    """
    weights = squares = total = sizes = 0.0
    sums[0, DISPERSION] = sums[min(entries, 1), DISPERSION] = 1 + CAUTION
    sums[0, BUCKET_SIZE] = sums[min(entries, 1), BUCKET_SIZE] = math.inf
    for m in range(2, entries + 1):
        n0, n1 = sums[m - 1, SUM_N] - sums[m - 2, SUM_N], sums[m, SUM_N] - sums[m - 1, SUM_N]
        pooled = (sums[m, SUM_GOOD] - sums[m - 2, SUM_GOOD]) / (n0 + n1)
        minutes = sums[m, SUM_MINUTES] - sums[m - 2, SUM_MINUTES]
        if m == 2:
            weights = total = 2 / minutes
            squares = weights * weights
        ratio = 1.0
        if 1e-9 < pooled < 1 - 1e-9:
            good0 = (
                sums[m - 1, SUM_GOOD]
                - sums[m - 2, SUM_GOOD]
                - sums[m - 1, SUM_SHIFT]
                + sums[m - 2, SUM_SHIFT]
            )
            good1 = (
                sums[m, SUM_GOOD]
                - sums[m - 1, SUM_GOOD]
                - sums[m, SUM_SHIFT]
                + sums[m - 1, SUM_SHIFT]
            )
            change = good1 / n1 - good0 / n0
            ratio = change * change * n0 * n1 * (n0 + n1 - 1) / (n0 + n1) ** 2
            ratio = min(ratio / (pooled * (1 - pooled)), OUTLIER * max(total / weights, 1.0))
        elif total > weights:
            ratio = total / weights  # a pair that is all alike says nothing of the noise
        weight = 2 / minutes
        weights, squares, total = weights + weight, squares + weight**2, total + weight * ratio
        sizes += weight * (n0 + n1) / minutes
        sums[m, DISPERSION] = max(total / weights, 1.0) * (1 + CAUTION * squares / weights**2)
        sums[m, BUCKET_SIZE] = sizes / weights


@step
def hours(
    sums: Array, carried: Array, stop: int, dispersion: float
) -> tuple[float, float, float, float]:
    """Of the normal's first `stop` entries: the failure rates of the worst hour and the first one,
    with chance and the mix taken out, and the least and most that the mix added to an hour."""
    worst, first, hardest = carried[WORST_HOUR], carried[FIRST_HOUR], carried[HARDEST_MIX]
    easiest = carried[EASIEST_MIX]
    coverage = sums[stop, NORMAL_N] / max(sums[stop, NORMAL_CASES], 1e-9)
    start = 0
    for m in range(1, stop + 1):
        length = sums[m, NORMAL_ELAPSED] - sums[start, NORMAL_ELAPSED]
        length = max(length, sums[m, NORMAL_MINUTES] - sums[start, NORMAL_MINUTES])
        if length < (STRETCH_MINUTES if m < stop else SHORTEST_STRETCH_MINUTES):
            continue
        n = sums[m, NORMAL_N] - sums[start, NORMAL_N]
        shift = (sums[m, NORMAL_SHIFT] - sums[start, NORMAL_SHIFT]) / n
        bad = n - sums[m, NORMAL_GOOD] + sums[start, NORMAL_GOOD]
        n = max(n, coverage * (sums[m, NORMAL_CASES] - sums[start, NORMAL_CASES]))
        noise = FLOOR_SIGMAS * math.sqrt(dispersion * (bad + 1) * (n - bad + 1) / (n + 2)) / n
        worst = max(worst, bad / n + shift - noise)
        hardest, easiest = min(hardest, shift), max(easiest, shift)
        first = first or bad / n + shift + noise
        start = m
    return worst, first, hardest, easiest


@step
def floor(sums: Array, stop: int, worst: float, first: float, unit: float) -> float:
    """The lowest rate that is normal, at the normal's own mix."""
    n = sums[stop, NORMAL_N]
    rate, shift = sums[stop, NORMAL_GOOD] / n, sums[stop, NORMAL_SHIFT] / n
    # While the mean still moves, a slow decline would drag it along, so the first hour stands in.
    anchor = 1 - first + shift if first and sums[stop, NORMAL_ELAPSED] < LEARNING_MINUTES else rate
    # But a poor warm-up must not keep the floor low all day.
    anchor = max(anchor, rate) if sums[stop, NORMAL_ELAPSED] > LEARNING_MINUTES / 2 else anchor
    return min(rate, max(1 - worst + shift, anchor - DEEPEST_SWING * unit))  # type: ignore[no-any-return]
