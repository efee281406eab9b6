"""What confidence alone says: hit rates by log-odds, and how far to trust them after a shift.

Say the reference scored 93%, and at its hit rates today's confidence would give 80%. If the model
gives the same answers as often as before, that is the forecast. If its answers have also piled up
on a few classes, it has met inputs that it does not know, and on those it is too sure, so the
forecast is lower. Either way the doubt grows with the distance from the reference.

The five fitted numbers are below. tests/bench/bench_estimate.py refits them without each family of
real shifts in turn. Accuracies are in log-odds throughout.
"""

from typing import NamedTuple

import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.kernels.jit import bare_kernel
from stream_topk.metrics.estimate.counts import BIN_ODDS


class Tuning(NamedTuple):
    """The fitted numbers."""

    overconfidence: float = 0.9
    """Accuracy falls this much further than confidence says, once the answers have moved."""
    answers_moved: float = 0.35
    """The distance between the answers' shares at which that is so in full."""
    any_shift: float = 0.1
    """What any clear shift costs beyond what confidence shows."""
    least_doubt: float = 0.12
    """The scale of the error with no shift in sight."""
    doubt_per_distance: float = 0.45
    """How that scale grows with the distance from the reference."""


USUAL_TUNING = Tuning()

_SLIGHT_SHIFT, _CLEAR_SHIFT = 0.05, 0.2
_ONE_ANSWER, _UNLIKE, _STUCK_DOUBT = (0.98, 0.995), (0.6, 0.7), 2.0
_COMPARED_BINS = 16
_FEW_CASES = 3


class Profile(NamedTuple):
    """How a set of cases is spread over log-odds and over answers. Shares add up to 1, or to 0."""

    odds: Array
    """(rows, k, bins)."""
    answers: Array
    """(rows, buckets)."""
    cases: Array
    """(rows,): the size of a plain sample that would be as exact."""

    @classmethod
    def of(cls, odds: Array, answers: Array, cases: Array) -> "Profile":
        return cls(shares(odds), shares(answers), cases)


class Shift(NamedTuple):
    """What a move from one profile to another does to accuracy, each (rows, k)."""

    surprise: Array
    """The change that the hit rates do not show: zero or less."""
    doubt: Array
    """The scale of the error in that."""


def shares(counts: Array) -> Array:
    result: Array = counts / np.maximum(counts.sum(-1, keepdims=True), 1e-300)
    return result


def logit(rate: Array) -> Array:
    rate = np.clip(rate, 1e-9, 1 - 1e-9)
    return np.log(rate) - np.log1p(-rate)


def expit(odds: Array) -> Array:
    return 1 / (1 + np.exp(-odds))  # type: ignore[no-any-return]


def hit_rates(hits: Array, labelled: Array) -> Array:
    """A rate for each bin that never falls as the log-odds rise, and is never quite 0 or 1."""
    bins = hits.shape[-1]
    rates = np.empty(hits.shape)
    _pool(
        np.minimum(hits, labelled).reshape(-1, bins),
        np.ascontiguousarray(labelled).reshape(-1, bins),
        np.empty((3, bins)),
        rates.reshape(-1, bins),
    )
    # A reference that was never this unsure cannot vouch for such cases, so the model is believed.
    unknown = np.exp(-labelled.cumsum(-1) / _FEW_CASES)
    return rates - unknown * (rates - expit(BIN_ODDS)).clip(0)  # type: ignore[no-any-return]


def shift(rates: Array, before: Profile, after: Profile, tuning: Tuning) -> Shift:
    """Top-1, or the smallest k, shows a shift best, so it speaks for every k."""
    base, now = (logit((rates * side.odds).sum(-1)) for side in (before, after))
    sizes = before.cases, after.cases
    confidence = _distance(*_coarse(before.odds[:, 0], after.odds[:, 0]), *sizes)
    answers = _distance(before.answers, after.answers, *sizes)
    fall = np.maximum(base - now, 0)[:, :1]
    # With the answers as they were, a fall in confidence is as often a mere change of scale.
    moved = np.minimum(1, (answers - _SLIGHT_SHIFT) / (tuning.answers_moved - _SLIGHT_SHIFT))
    clear = np.minimum(1, np.maximum(confidence, answers) / _CLEAR_SHIFT)
    # The nearer to perfect a rate is, the further its log-odds move.
    room = np.maximum(1, base)
    further = tuning.overconfidence * fall * moved * np.sqrt(room / room[:, :1])
    surprise = np.minimum(-further - tuning.any_shift * clear, 0)
    doubt = tuning.doubt_per_distance * np.maximum(confidence, answers / 2) * room
    # One answer for every case is a stuck model, or a run of one class. Confidence cannot tell.
    stuck = _ramp(after.answers.max(1, keepdims=True), *_ONE_ANSWER) * _ramp(answers, *_UNLIKE)
    either = logit(expit(base) * (1 - answers / 2))
    surprise += stuck * np.minimum(either - now - surprise, 0)
    return Shift(surprise, doubt + stuck * _STUCK_DOUBT)


def _ramp(value: Array, start: float, end: float) -> Array:
    return ((value - start) / (end - start)).clip(0, 1)


def _coarse(first: Array, second: Array) -> tuple[Array, Array]:
    """Pool neighbouring bins, since chance would hide a shift among many small ones."""
    both = (first + second) / 2
    group = np.minimum((both.cumsum(1) - both / 2) * _COMPARED_BINS, _COMPARED_BINS - 1)
    return pooled(first, group, _COMPARED_BINS), pooled(second, group, _COMPARED_BINS)


def pooled(values: Array, group: Array, groups: int) -> Array:
    """Sum the last axis into `groups`."""
    rows = values.size // values.shape[-1]
    places = group.astype(np.int64).reshape(rows, -1) + groups * np.arange(rows)[:, None]
    sums = np.bincount(places.ravel(), values.ravel(), rows * groups)
    return sums.reshape(*values.shape[:-1], groups)


def _distance(first: Array, second: Array, first_cases: Array, second_cases: Array) -> Array:
    """(rows, 1): the total variation between two sets of shares, less what chance would give."""
    a, b = np.maximum(first_cases, 1e-9)[:, None], np.maximum(second_cases, 1e-9)[:, None]
    share = (first * a + second * b) / (a + b)
    variance = share * (1 - share).clip(0) * (1 / a + 1 / b)
    # Each share is off by the mean of a half-normal; the second term is the spread of their sum.
    chance = 0.4 * np.sqrt(variance).sum(1) + 0.3 * np.sqrt(variance.sum(1))
    distance: Array = np.maximum(abs(first - second).sum(1) / 2 - chance, 0)
    return distance[:, None]


@bare_kernel
def _pool(hits: Array, labelled: Array, blocks: Array, rates: Array) -> None:
    """Isotonic regression by pooling adjacent violators. An empty bin joins the block before it."""
    bins = hits.shape[1]
    for row in range(len(hits)):
        count, all_hits, all_cases = 0, 0.5, 1.0
        for place in range(bins):
            good, cases, start = hits[row, place], labelled[row, place], float(place)
            if cases <= 0:
                continue
            all_hits, all_cases = all_hits + good, all_cases + cases
            while count and blocks[0, count - 1] * cases >= good * blocks[1, count - 1]:
                count -= 1
                good, cases = good + blocks[0, count], cases + blocks[1, count]
                start = blocks[2, count]
            blocks[0, count], blocks[1, count], blocks[2, count] = good, cases, start
            count += 1
        block, mean = 0, all_hits / all_cases
        for place in range(bins):
            block += block + 1 < count and blocks[2, block + 1] <= place
            # One more case keeps a small block from being sure. It lies between even and average.
            good, cases = (blocks[0, block], blocks[1, block]) if count else (0.0, 0.0)
            rates[row, place] = (good + (0.5 + mean) / 2) / (cases + 1)
