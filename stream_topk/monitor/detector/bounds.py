"""The levels that a window is held against: to open an incident, to worsen it, and to close it."""

import math
from typing import Any

from stream_topk.batch.batch import Array
from stream_topk.kernels.jit import step
from stream_topk.monitor.detector.evidence import evidence
from stream_topk.monitor.detector.normal import (
    NORMAL_ELAPSED,
    NORMAL_GOOD,
    NORMAL_N,
    NORMAL_SHIFT,
    Rule,
    floor,
    hours,
    tolerance,
)
from stream_topk.monitor.detector.tuning import (
    DRIFT_PER_HOUR,
    FAIR_SIGMAS,
    LARGEST_SHIFT,
    LEARNING_MINUTES,
    MOST_DRIFT,
    RECOVERY_EVIDENCE,
    WORSE_FACTOR,
    WORSE_TOLERANCES,
)


@step
def bound_of(
    rule: Rule,
    sums: Array,
    carried: Array,
    given: Any,
    row: int,
    normal: int,
    shift: float,
    passed: float,
    noise: float,
) -> tuple[float, float]:
    """The learned bound at this shift of the mix, and the drift that a first day is allowed."""
    n = sums[normal, NORMAL_N]
    allowed, usual = tolerance(rule, sums[normal, NORMAL_GOOD] / n), sums[normal, NORMAL_SHIFT] / n
    unit, young = (
        allowed if rule.relative else rule.most,
        sums[normal, NORMAL_ELAPSED] < LEARNING_MINUTES,
    )
    worst, first, hardest, easiest = hours(sums, carried, normal, noise)
    if row:
        # A stratum may lie wholly in the easy traffic, and gain nothing when there is more of it.
        shift = min(shift, max(easiest - usual, 0.0))
    else:
        shift = max(shift, hardest - unit * (LARGEST_SHIFT + MOST_DRIFT * young) - given.excused)
    drift = unit * min(DRIFT_PER_HOUR * passed / 60, MOST_DRIFT) * young
    return floor(sums, normal, worst, first, unit) + shift - allowed, drift


@step
def worse_bound(rule: Rule, level: float, told: float) -> float:
    doubled = level - max(WORSE_FACTOR * told, told + WORSE_TOLERANCES * rule.most)
    # Past half of the rate a loss cannot double, so what is left halves instead.
    return max(doubled, min((level - told) / 2, level - told - rule.most))


@step
def is_recovered(
    given: Any,
    n: float,
    good: float,
    cases: float,
    noise: float,
    bound: float,
    level: float,
    allowed: float,
) -> bool:
    """Whether a window is back above its bound, and clearly above where a lasting drop would be.

    The labels that are still out are now taken for misses, up to the coverage that showed the drop.
    """
    owed = cases * given.fired_coverage
    fair = good - n * level < FAIR_SIGMAS * math.sqrt(noise * n * max(level * (1 - level), 0.0)) + 1
    n = max(n, owed - fair * 2 * math.sqrt(max(owed * (1 - given.fired_coverage), 0.0)))
    rate, n = good / n, n / noise
    error = math.sqrt(max(bound * (1 - bound), 1e-4) / n)
    if given.lenient:
        return rate >= max(bound - 2 * error, level - given.told / 2)
    loss = max(min(WORSE_TOLERANCES * allowed, 0.8 * given.told), given.told / 2)
    lasting = max(min(level - loss, bound - allowed / 2), 0.0)
    clear = evidence(n, n * rate, 1 - lasting, math.inf) >= RECOVERY_EVIDENCE
    return clear and rate >= bound + max(allowed / 2 - error, 0.0)
