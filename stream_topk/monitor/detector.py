"""Has a rate fallen? A mixture Shiryaev-Roberts e-detector (Shin, Ramdas and Rinaldo) on counts.

Each bucket places a small stake on "the fall starts here", for each of six sizes of fall. Stakes
grow by the likelihood ratio against the bound, and the cell fires when they are worth 1. While
cases are independent and the rate is at or above the bound no stake grows in expectation, so the
expected number of false alarms is at most the sum staked, over any number of cells.

The guards only ever shrink a likelihood ratio or raise it to a power below 1, which keeps that.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.kernels.jit import bare_kernel, inlined
from stream_topk.monitor import dispersion
from stream_topk.monitor.dispersion import inflation, measure

FALLS = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0)
"""In log-odds below the bound."""
ODDS = tuple(math.exp(fall) for fall in FALLS)
PERSISTENCE = (20.0, 15.0, 9.0, 3.5, 3.5, 3.5)
"""Minutes that each size of fall must last, however many cases show it."""
FEWEST_BUCKETS = 3.5
RECOVERY, RECOVERY_BUCKETS = math.log(10_000), 10
LEAST_CASES, LEAST_BUCKETS = 20, 4
"""A learned baseline is not used on less. An early fall would otherwise be learned as normal."""
FAIR_CASES, FAIR_BUCKETS = 300, 10
"""On less than this it is held to wider margins, since its burstiness is barely known."""
UNSETTLED = 4.0
"""Further tolerances, so that only a collapse fires."""
OUTAGE_SIGMAS = 5.0
SWING_MINUTES = 100
"""A dip that has lasted so long and stays so shallow is part of the baseline being learned."""

CELL = np.dtype(
    [
        *[
            (name, np.float64)
            for name in ("learned_hits", "learned_n", "seen", "fired_at", "quiet_from", "quiet_to")
        ],
        # For each size of fall, a CUSUM's present run tells when it began and how it looks.
        *[(name, np.float64, len(FALLS)) for name in ("worth", "run_time", "run_case")],
        *[(name, np.float32, len(FALLS)) for name in ("run", "run_hits", "run_n")],
        *dispersion.FIELDS,
        *[
            (name, np.float32)
            for name in ("rate", "bound", "inflation", "needed", "recovery", "buckets", "minutes")
        ],
        *[(name, np.float32) for name in ("held_hits", "held_n", "held_minutes", "rise")],
        *[(name, np.bool_) for name in ("firing", "configured", "relearned")],
    ],
    align=True,
)


class Rule(NamedTuple):
    """What is not worth an alert: a fall of `share` of min(rate, 1 - rate), within two limits."""

    share: float
    least: float
    most: float
    floor: float = 0.0
    """A rate below this is never normal, whatever was learned."""
    guarded: bool = True


class Step(NamedTuple):
    """One bucket's place in its stream, and its part of the budget."""

    time: float
    order: float
    """`time`, but never in the future."""
    case: float
    minutes: float
    total_stake: float
    stratum_stake: float
    total_z: float
    stratum_z: float
    """Standard errors allowed for a baseline that is an estimate."""
    learn_cases: float
    learn_minutes: float
    settled: bool
    """False in the first cases of a stream that is bucketed by count."""
    coverage: float
    """The share of labels in, where the rest may still come."""


@bare_kernel
def advance(
    cells: Array, n: Array, hits: Array, given: Array, given_n: Array, rule: Rule, step: Step
) -> int:
    """Judge one bucket, and count the cells that fired or recovered.

    Rows are strata, with the total first. `given` holds configured baselines, or NaN, for as many
    rows as it has.
    """
    changed = 0
    for row in range(len(n)):
        if n[row] <= 0:
            continue
        stake = step.stratum_stake if row else step.total_stake
        z = step.stratum_z if row else step.total_z
        for column in range(cells.shape[1]):
            cell, h = cells[row, column], hits[row, column]
            # A past incident's stragglers must neither end it nor raise it again.
            if cell.quiet_from < step.order < cell.quiet_to:
                continue
            cell.inflation = inflation(cell, n[row]) if rule.guarded else 1.0
            cell.needed = -math.log(stake / len(FALLS))
            _learned_bound(cell, rule, step, z)
            cell.configured = row < len(given) and given[row, column] >= 0 and not cell.relearned
            if cell.configured:
                _given_bound(cell, rule, step, z, given[row, column], given_n[row, column])
            was_firing = cell.firing
            if was_firing:
                _recover(cell, h, n[row], step)
            else:
                _accuse(cell, h, n[row], rule, step, stake)
            _learn(cell, h, n[row], step)
            changed += cell.firing != was_firing
            if rule.guarded:
                suspect = cell.firing or cell.run[_largest(cell.run)] > cell.needed / 4
                measure(cell, h, n[row], cell.inflation, suspect)
            cell.seen += n[row]
            cell.buckets += 1
            cell.minutes += step.minutes
    return changed


@inlined
def _bound(rate: float, n: float, z: float, rule: Rule, caution: float) -> float:
    tolerance = min(max(rule.share * min(rate, 1 - rate), rule.least), rule.most)
    # The smallest fall is more points at middling rates, so there the bound is nearer the rate.
    nearer = 1.3 * tolerance - FALLS[0] / 2 * rate * (1 - rate)
    tolerance = min(max(nearer, tolerance / 2), tolerance)
    spread = z * math.sqrt(rate * (1 - rate) / n + (z / n) ** 2 / 4)
    lowest_plausible = (rate + z * z / (2 * n) - spread) / (1 + z * z / n)
    return min(rate - caution * tolerance, lowest_plausible, 1 - 1e-6)


@inlined
def _learned_bound(cell: Any, rule: Rule, step: Step, z: float) -> None:
    """A bound of 0 or less means that the cell is not watching."""
    cell.rate = (cell.learned_hits + 0.5) / (cell.learned_n + 1)
    cell.bound = 0.0
    if cell.learned_n >= LEAST_CASES and cell.buckets >= LEAST_BUCKETS:
        # A baseline of a few minutes may have caught the top of a wander.
        caution = 1 + FAIR_BUCKETS / 2 / cell.buckets
        caution += max(FAIR_BUCKETS - cell.buckets, 0) / 3 if step.settled else UNSETTLED
        doubt = max(cell.inflation, 2 - cell.learned_n / FAIR_CASES)
        cell.bound = _bound(cell.rate, cell.learned_n / doubt, z, rule, caution)
    if cell.bound < rule.floor:
        cell.bound = rule.floor
        cell.rate = max(cell.rate, rule.floor + rule.least) if rule.floor else cell.rate


@inlined
def _given_bound(cell: Any, rule: Rule, step: Step, z: float, rate: float, n: float) -> None:
    """Labels that are still out may all be hits, so partial ones can only show a change."""
    bound = _bound(rate, max(n, 1e-9), z, rule, 1.0)
    if_rest_are_hits = 1 - (1 - bound) / step.coverage
    cell.bound = max(if_rest_are_hits, min(bound, cell.bound))
    cell.rate = rate


@inlined
def _accuse(cell: Any, hits: float, n: float, rule: Rule, step: Step, stake: float) -> None:
    bound, worth = float(cell.bound), 0.0
    if bound <= 0:
        _clear(cell)
        return
    for size in range(len(FALLS)):
        evidence = FALLS[size] * (n - hits) - n * math.log(bound + (1 - bound) * ODDS[size])
        if rule.guarded:
            buckets = max(PERSISTENCE[size] / max(step.minutes, 1.0), FEWEST_BUCKETS)
            evidence = min(evidence / cell.inflation, cell.needed / buckets)
        cell.worth[size] = (cell.worth[size] + stake / len(FALLS)) * math.exp(evidence)
        worth += cell.worth[size]
        if cell.run[size] == 0:
            cell.run_time[size], cell.run_case[size] = step.time, step.case
            cell.run_hits[size] = cell.run_n[size] = 0
        cell.run[size] = max(0.0, cell.run[size] + evidence)
        cell.run_hits[size] += hits
        cell.run_n[size] += n
    if worth >= 1:
        cell.firing, cell.recovery, cell.fired_at = True, 0.0, step.order
        cell.quiet_from, cell.quiet_to = -np.inf, step.order


@inlined
def _learn(cell: Any, hits: float, n: float, step: Step) -> None:
    """Buckets join the baseline only once they have proved not to be the start of a change.

    A rise is kept out too, or the return from it would look like a fall.
    """
    enough = step.learn_cases * max(1.0, cell.inflation / 2)
    frozen = cell.minutes >= step.learn_minutes and cell.learned_n >= enough
    if not frozen and cell.learned_n >= FAIR_CASES and cell.buckets >= 2 * FAIR_BUCKETS:
        rate = cell.learned_hits / cell.learned_n
        high = min(rate + max(rate - cell.bound, 0.0) / 2, 1.0)
        evidence = (FALLS[1] * hits - n * math.log(1 - high + high * ODDS[1])) / cell.inflation
        cell.rise = min(max(cell.rise + min(evidence, cell.needed / 6), 0.0), cell.needed)
    if frozen or cell.firing or cell.rise > cell.needed / 2:
        cell.held_hits = cell.held_n = cell.held_minutes = 0
        return
    # An outage too brief to page would otherwise lower the baseline for good.
    bound = max(float(cell.bound), 0.0)
    noise = math.sqrt(n * cell.inflation * bound * (1 - bound)) + 1
    cell.held_hits += max(hits, n * bound - OUTAGE_SIGMAS * noise)
    cell.held_n += n
    cell.held_minutes += step.minutes
    shallow = cell.held_hits / cell.held_n > cell.bound * (1 - FALLS[0] * (1 - cell.bound))
    mere_swing = shallow and cell.held_minutes > SWING_MINUTES
    if cell.run[0] == cell.rise == 0 or mere_swing:
        cell.learned_hits += cell.held_hits
        cell.learned_n += cell.held_n
        cell.held_hits = cell.held_n = cell.held_minutes = 0


@inlined
def _recover(cell: Any, hits: float, n: float, step: Step) -> None:
    """A CUSUM that breaks even at the bound, while firing takes a rate clearly below it."""
    bound = max(float(cell.bound), 1e-3)
    gap = min(max(cell.rate - bound, 0.1 * bound * (1 - bound)), bound / 2, (1 - bound) * 0.9)
    good, bad = bound + gap, bound - gap
    evidence = hits * math.log(good / bad) + (n - hits) * math.log((1 - good) / (1 - bad))
    evidence = min(evidence / cell.inflation, RECOVERY / RECOVERY_BUCKETS * max(step.minutes, 1.0))
    cell.recovery = max(0.0, cell.recovery + min(evidence, RECOVERY / FEWEST_BUCKETS))
    if cell.recovery >= RECOVERY:
        cell.firing, began = False, cell.run_time[_largest(cell.worth)]
        cell.quiet_from, cell.quiet_to = min(began, cell.fired_at), step.order
        _clear(cell)


@inlined
def _clear(cell: Any) -> None:
    for size in range(len(FALLS)):
        cell.worth[size] = cell.run[size] = 0


@inlined
def _largest(values: Array) -> int:
    best = 0
    for index in range(1, len(values)):
        best = index if values[index] > values[best] else best
    return best
