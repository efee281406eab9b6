"""The tally of one stratum: a float64 row of counters, a rank histogram and chance.

Tallies merge by addition, and every figure is read from one. The tie rules live here alone.

    counters | cases at rank 1..depth | chance steps 1..depth

Chance falls with rank, so it is kept as steps: step j adds its height to ranks 1 to j. A case with
one right answer among N then costs one addition, 1/N at step N.
"""

from typing import NamedTuple

import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.batch.outcome import (
    ABOVE,
    ABSENT,
    BEFORE,
    EXPIRED,
    INVALID,
    PENDING,
    RIGHT,
    RIGHT_TIED,
    SIZE,
    TIED,
    UNLABELLED,
)
from stream_topk.kernels.jit import bare_kernel, inlined, step
from stream_topk.kernels.simd import choose
from stream_topk.settings.counting import TIE_RULES

(
    N,
    N_UNLABELLED,
    N_PENDING,
    N_EXPIRED,
    N_TIED,
    N_ABSENT,
    N_INVALID,
    N_BEYOND,
    N_WITH_CHANCE,
    RANKS,
) = range(10)
COUNTER_COLUMNS = {
    "n": N,
    "tied": N_TIED,
    "absent": N_ABSENT,
    "invalid": N_INVALID,
    "unlabelled": N_UNLABELLED,
    "pending": N_PENDING,
    "expired": N_EXPIRED,
}
CASES = slice(N, N_EXPIRED + 1)

EXPECTED, OPTIMISTIC, PESSIMISTIC, FIRST = range(len(TIE_RULES))
_BANKS = 4
_SHORT_RUN = 8


class Figures(NamedTuple):
    """Sums over cases, each (tallies, k)."""

    hits: Array
    reciprocal_ranks: Array
    chance_hits: Array


def width_of(depth: int) -> int:
    return RANKS + 2 * depth


def scratch_for(depth: int) -> Array:
    return np.zeros(_BANKS * (depth + 1), np.int64)


def histogram(tallies: Array) -> Array:
    return tallies[:, RANKS : (tallies.shape[1] + RANKS) // 2]


def figures(tallies: Array, k: tuple[int, ...]) -> Figures:
    cases = histogram(tallies)
    ranks, last = np.arange(1, cases.shape[1] + 1), np.array(k) - 1
    chance = tallies[:, : -len(ranks) - 1 : -1].cumsum(1)[:, ::-1]
    top = slice(k[-1])
    sums = (
        part.cumsum(1)[:, last]
        for part in (cases[:, top], cases[:, top] / ranks[top], chance[:, top])
    )
    hits, reciprocal_ranks, chance_hits = sums
    return Figures(whole_if_near(hits), reciprocal_ranks, whole_if_near(chance_hits))


def whole_if_near(counts: Array) -> Array:
    """Three thirds of a tied case are one case, whatever floating point says."""
    whole = np.rint(counts)
    return np.where(abs(counts - whole) < 1e-10, whole, counts)


def summarised(tallies: Array, k: tuple[int, ...]) -> Array:
    """All that a snapshot reads of each tally: its counters, then its Figures side by side."""
    return np.hstack([tallies[:, :RANKS], *figures(tallies, k)])


def nonzero_entries(tallies: Array, rows: Array) -> tuple[Array, Array]:
    """Take what these rows hold out of them, as keys of (row, column) and values."""
    room = len(rows) * tallies.shape[1]
    keys, values = np.empty((room, 2), np.int32), np.empty((room, 1))
    count = _take_nonzero(tallies, rows, keys, values)
    return keys[:count], values[:count]


def hits_at(outcomes: Array, k: Array, ties: str, worth: Array | None = None) -> Array:
    """Each case's share of a hit at each k, which must rise. `worth` weighs a hit by its rank."""
    hits, scratch = np.zeros((len(outcomes), len(k))), np.zeros((1, width_of(k[-1])))
    worth = np.ones(k[-1]) if worth is None else worth
    _hits_at(outcomes, k, TIE_RULES.index(ties), worth, scratch, hits)
    return hits


@inlined
def next_chance(chance: float, wrong: int, right: int, passed: int) -> float:
    """From the chance that a shuffle puts `passed` wrong ones first, to that of one more."""
    return chance * (wrong - passed) / (wrong + right - passed - 1) if passed < wrong else 0.0


@step
def _add_tie(tallies: Array, row: int, outcomes: Array, case: int, ties: int) -> None:
    depth = (tallies.shape[1] - RANKS) // 2
    above, wrong = outcomes[case, ABOVE], outcomes[case, TIED]
    if ties != EXPECTED:
        above += wrong if ties == PESSIMISTIC else outcomes[case, BEFORE] if ties == FIRST else 0
        tallies[row, RANKS + above if above < depth else N_BEYOND] += 1
        return
    right = outcomes[case, RIGHT_TIED]
    chance, left = right / (wrong + right), 1.0
    for passed in range(min(wrong + 1, depth - above)):
        tallies[row, RANKS + above + passed] += chance
        left -= chance
        chance = next_chance(chance, wrong, right, passed)
    if above + wrong >= depth:
        tallies[row, N_BEYOND] += max(left, 0.0)


@step
def _add_chance(tallies: Array, row: int, wrong: int, right: int) -> None:
    depth = (tallies.shape[1] - RANKS) // 2
    chance = right / (wrong + right)
    if right == 1:
        tallies[row, RANKS + depth + min(wrong, depth - 1)] += chance
        return
    for passed in range(min(wrong + 1, depth)):
        following = next_chance(chance, wrong, right, passed) if passed + 1 < depth else 0.0
        tallies[row, RANKS + depth + passed] += chance - following
        chance = following


@inlined
def _add_plain(tallies: Array, row: int, above: int, size: int, cases: int) -> None:
    """Add cases that have one right answer and no tie, or that have no right answer."""
    depth, at = (tallies.shape[1] - RANKS) // 2, np.uint64(row)
    column = choose(above == ABSENT, N_ABSENT, choose(above < depth, RANKS + above, N_BEYOND))
    tallies[at, N] += cases
    tallies[at, np.uint64(column)] += cases
    if size >= 0:
        size, answers = max(size, 1), choose(above == ABSENT, 0, cases)
        tallies[at, N_WITH_CHANCE] += cases
        tallies[at, np.uint64(RANKS + depth + min(size, depth) - 1)] += answers / size


@step
def _add_other(tallies: Array, row: int, outcomes: Array, case: int, ties: int) -> None:
    state, size, right = outcomes[case, ABOVE], outcomes[case, SIZE], outcomes[case, RIGHT]
    if state < INVALID:
        tallies[row, N_UNLABELLED] += state == UNLABELLED
        tallies[row, N_PENDING] += state == PENDING
        tallies[row, N_EXPIRED] += state == EXPIRED
        return
    tallies[row, N] += 1
    tallies[row, N_WITH_CHANCE] += size >= 0
    if 0 < right <= size:
        _add_chance(tallies, row, size - right, right)
    if state < 0:
        tallies[row, N_ABSENT if state == ABSENT else N_INVALID] += 1
    else:
        tallies[row, N_TIED] += outcomes[case, TIED] > 0
        _add_tie(tallies, row, outcomes, case, ties)


@inlined
def _add_case(tallies: Array, row: int, outcomes: Array, case: int, ties: int) -> None:
    at = np.uint64(case)
    state, tied, right = outcomes[at, ABOVE], outcomes[at, TIED], outcomes[at, RIGHT]
    # A ranked case passes with one right answer, ABSENT with none, and a lower state never.
    if tied | (right - min(state, 0) - 1) == 0:
        _add_plain(tallies, row, state, outcomes[at, SIZE], 1)
    else:
        _add_other(tallies, row, outcomes, case, ties)


@step
def _count_alike(outcomes: Array, case: int, size: int, alike: Array) -> tuple[int, int]:
    """Count by rank a run of cases with one size, one right answer and no tie.

    Gives its end, and a bound on its ABOVE. Additions to one number wait for each other, so
    neighbours are counted in different banks.
    """
    depth, deepest = np.uint64(len(alike) // _BANKS - 1), np.uint64(0)
    # As 64-bit words, an outcome is ABOVE with TIED, another pair, and SIZE with RIGHT.
    words = outcomes.reshape(-1).view(np.uint64)
    usual = np.uint64(np.uint32(size)) | np.uint64(1 << 32)
    while case + _BANKS <= len(outcomes):
        first, ranks, unlike = np.uint64(3 * case), np.uint64(0), np.uint64(0)
        for bank in range(_BANKS):
            ranks |= words[first + np.uint64(3 * bank)]
            unlike |= words[first + np.uint64(3 * bank + 2)] ^ usual
        if unlike | (ranks >> np.uint64(31)):
            break
        for bank in range(_BANKS):
            above = min(words[first + np.uint64(3 * bank)], depth)
            alike[np.uint64(_BANKS) * above + np.uint64(bank)] += 1
        case, deepest = case + _BANKS, deepest | ranks
    return case, int(np.int64(deepest))


@inlined
def _add_overall(tallies: Array, row: int, outcomes: Array, ties: int, alike: Array) -> None:
    done = deepest = usual = int(np.int64(0))  # not a literal, so steps compile once
    for case in range(min(len(outcomes), _SHORT_RUN)):
        usual = max(usual, outcomes[case, SIZE]) if case else outcomes[case, SIZE]
    while done < len(outcomes):
        end, deepest_here = _count_alike(outcomes, done, usual, alike)
        done = min(len(outcomes), end + (_BANKS if end - done >= _SHORT_RUN else 4 * _SHORT_RUN))
        deepest |= deepest_here
        for case in range(end, done):
            _add_case(tallies, row, outcomes, case, ties)
    for above in range(min(deepest + 1, len(alike) // _BANKS)):
        cases = 0
        for place in range(_BANKS * above, _BANKS * (above + 1)):
            cases, alike[place] = cases + alike[place], 0
        if cases:
            _add_plain(tallies, row, above, usual, cases)


def add_cases(
    tallies: Array, overall: int, rows: Array, outcomes: Array, ties: int, late: bool, alike: Array
) -> None:
    """Add each case to the tallies that `rows` (dimensions, cases) names, and to `overall` if >= 0.

    Late cases were counted as pending before. `alike` is from `scratch_for`, and is left as zeros.
    """
    _add_cases(tallies, overall, rows, np.ascontiguousarray(outcomes), ties, late, alike)


@bare_kernel
def _add_cases(
    tallies: Array, overall: int, rows: Array, outcomes: Array, ties: int, late: bool, alike: Array
) -> None:
    for dimension in range(len(rows)):
        for case in range(len(outcomes)):
            row = int(np.int64(rows[dimension, case]))  # as `overall`, so steps compile once
            _add_case(tallies, row, outcomes, case, ties)
            if late:
                tallies[row, N_PENDING] -= 1
    if overall >= 0 and len(outcomes):
        _add_overall(tallies, overall, outcomes, ties, alike)
        tallies[overall, N_PENDING] -= late * len(outcomes)


@bare_kernel
def _take_nonzero(tallies: Array, rows: Array, keys: Array, values: Array) -> int:
    count = 0
    for row in rows:
        for column in range(tallies.shape[1]):
            at = np.uint64(count)
            keys[at, 0], keys[at, 1], values[at, 0] = row, column, tallies[row, column]
            count += tallies[row, column] != 0
            tallies[row, column] = 0
    return count


@bare_kernel
def _hits_at(
    outcomes: Array, k: Array, ties: int, worth: Array, scratch: Array, hits: Array
) -> None:
    for case in range(len(outcomes)):
        above = outcomes[case, ABOVE]
        if not 0 <= above < k[-1]:
            continue
        if outcomes[case, TIED] == 0:
            for index in range(len(k)):
                hits[case, index] = worth[above] * (above < k[index])
            continue
        _add_tie(scratch, len(scratch) - 1, outcomes, case, ties)
        share = 0.0
        for index in range(len(k)):
            while above < k[index]:
                share += scratch[0, RANKS + above] * worth[above]
                scratch[0, RANKS + above] = 0
                above += 1
            hits[case, index] = min(share, 1.0)
