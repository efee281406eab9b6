"""From a case's scores, of any kind, to the log-odds that its answer is among the best few.

Take the probabilities 0.7, 0.2 and 0.1. The best one holds 0.7 and the others 0.3. One of those
holds 0.15 on average, so the best one's lead is 0.55, and its log-odds are log(0.55 / 0.3).

For a sure model that is the plain log-odds. Taking the lead spreads out scores that lie close
together, such as cosines, so that one fixed grid serves every kind of score. Scores are read as
probabilities or log-probabilities if they can be, and otherwise as logits.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.kernels.best import gather_best, room_for
from stream_topk.kernels.jit import bare_kernel, inlined, step

SIGNAL_DEPTHS = (1, 3, 5, 10)
SUMMARY_DEPTH = SIGNAL_DEPTHS[-1]

_FARTHEST_ODDS = 40.0
_ROUNDING = 0.01
"""Probabilities that add up to 1 give or take this, as half precision leaves them, are complete."""
_LEAST_LOG_MASS = -15.0
"""Negative scores that would be this little probability in all are logits."""


class ScoreSummary(NamedTuple):
    """All that the signals need of each case's scores."""

    top: Array
    """float64 (cases, up to SUMMARY_DEPTH), best first, then -inf. NaN first if any is NaN."""
    best: Array
    """int64: the place of the first best score."""
    size: Array
    """int64: the candidates."""
    negative: Array
    """bool: whether any score is below zero."""
    rest_sum: Array
    """float64: the sum of the scores outside `top`."""
    rest_exp: Array
    """float64: the sum of their exp(score - the best score)."""


def summarise(scores: Array, starts: Array, stops: Array) -> ScoreSummary:
    """Scores are flat float32 or float64. Of the two sums, the one that is not read is left out."""
    cases, room = len(starts), room_for(SUMMARY_DEPTH)
    (best, size), sums = np.zeros((2, cases), np.int64), np.zeros((2, cases))
    summary = ScoreSummary(
        np.empty((cases, SUMMARY_DEPTH)), best, size, np.zeros(cases, bool), *sums
    )
    _summarise(
        scores, starts, stops, np.empty(room, scores.dtype), np.empty(room, np.int64), *summary
    )
    return summary


def fill_odds(summary: ScoreSummary, whole: bool, odds: Array) -> None:
    """Fill the first columns of `odds`, one for each of SIGNAL_DEPTHS."""
    _fill_odds(summary.top, *summary[2:], whole, np.empty(SUMMARY_DEPTH + 1), odds)


@inlined
def _are_probabilities(total: float, negative: bool) -> bool:
    return not negative and 0 < total <= 1 + _ROUNDING


@bare_kernel
def _summarise(
    scores: Array,
    starts: Array,
    stops: Array,
    held: Array,
    found: Array,
    top: Array,
    best: Array,
    size: Array,
    negative: Array,
    rest_sum: Array,
    rest_exp: Array,
) -> None:
    for case in range(len(starts)):
        start, stop = starts[case], stops[case]
        kept, size[case], broken = gather_best(scores, start, stop, SUMMARY_DEPTH, held, found)
        total = 0.0
        for place in range(SUMMARY_DEPTH):
            top[case, place] = held[place] if place < kept else -np.inf
            total += held[place] if place < kept else 0.0
        if broken or not kept:
            top[case, 0] = np.nan
            continue
        row, cut = scores[start:stop], held[kept - 1]
        best[case], negative[case], rest = found[0], cut < 0, size[case] - kept
        if rest and _are_probabilities(total, negative[case]):
            below, negative[case], rest_sum[case] = _sum_below(row, cut)
            rest_sum[case] += (rest - below) * cut
        if rest and not _are_probabilities(total + rest_sum[case], negative[case]):
            below, rest_exp[case] = _exponentials_below(row, cut, held[0])
            rest_exp[case] += (rest - below) * math.exp(cut - held[0])


@bare_kernel
def _fill_odds(
    top: Array,
    size: Array,
    negative: Array,
    rest_sum: Array,
    rest_exp: Array,
    whole: bool,
    beyond: Array,
    odds: Array,
) -> None:
    """`beyond` is scratch, for the weight of the listed candidates from each place on."""
    for case in range(len(top)):
        highest, kept, mass = top[case, 0], min(size[case], top.shape[1]), rest_sum[case]
        if not -np.inf < highest < np.inf:
            # Several infinite scores are an overflow, which ties them.
            sure = _FARTHEST_ODDS if kept < 2 or top[case, 1] < np.inf else -_FARTHEST_ODDS
            for column in range(len(SIGNAL_DEPTHS)):
                odds[case, column] = sure if highest > 0 else np.nan
            continue
        for place in range(kept):
            mass += top[case, place]
        plain = _are_probabilities(mass, negative[case])
        beyond[kept] = rest_sum[case] if plain else rest_exp[case]
        for place in range(kept - 1, -1, -1):
            score = top[case, place]
            beyond[place] = beyond[place + 1] + (score if plain else math.exp(score - highest))
        # What a list's probabilities leave over belongs to candidates that it does not name.
        unlisted = 0.0
        if plain:
            unlisted = 1 - mass if 1 - mass > (_ROUNDING if whole else 1e-6) else 0.0
        elif not whole and _LEAST_LOG_MASS < highest + math.log(beyond[0]) < -1e-6:
            unlisted = math.exp(-highest) - beyond[0]
        # Where nothing is left to hold the best against, the last log-odds stand, or the score.
        last = highest
        for column, depth in enumerate(SIGNAL_DEPTHS):
            if size[case] > depth or unlisted > 0:
                others = beyond[min(depth, kept)]
                lead = beyond[0] - others - depth * others / max(size[case] - depth, 1)
                lead = lead if lead > 1e-9 * beyond[0] else 0.0
                last = math.log(lead / (others + unlisted + 1e-300) + 1e-300)
            odds[case, column] = min(max(last, -_FARTHEST_ODDS), _FARTHEST_ODDS)


def _sum_below(row: Array, cut: float) -> tuple[int, bool, float]:
    below = negative = 0
    total = 0.0
    for index in range(len(row)):
        counted = (row[index] > -np.inf) & (row[index] < cut)
        below += counted
        negative += counted & (row[index] < 0)
        total += row[index] if counted else 0.0
    return below, negative > 0, total


def _exponentials_below(row: Array, cut: float, highest: float) -> tuple[int, float]:
    """Sum exp(score - highest) to four digits. The library's exp would not be vectorised."""
    below, total = np.int32(0), np.float32(0)
    for index in range(len(row)):
        counted = (row[index] > -np.inf) & (row[index] < cut)
        power = np.float32(row[index] - highest) * np.float32(1.442695041)
        power = power if power > np.float32(-100) else np.float32(-100)
        floor = np.floor(power)
        part = power - floor
        curve = np.float32(0.22606716) + part * np.float32(0.07802452)
        curve = np.float32(0.99992522) + part * (np.float32(0.69583356) + part * curve)
        scale = np.int32((np.int32(floor) + np.int32(127)) << np.int32(23)).view(np.float32)
        below = np.int32(below + counted)
        total += curve * scale if counted else np.float32(0)
    return int(below), float(total)


_sum_below = step(_sum_below, fastmath={"reassoc", "contract"})
_exponentials_below = step(_exponentials_below, fastmath={"reassoc", "contract"})
