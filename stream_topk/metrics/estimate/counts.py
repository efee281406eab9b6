"""The counts that an estimate is read from: three sums in each of a few hundred cells. They add.

    a cell for each k and bin of log-odds:     hits,           labelled cases, unlabelled cases
    a cell for each bucket of the best answer: squared weights, labelled cases, unlabelled cases
    a cell for NaN and empty cases:            squared weights, labelled cases, unlabelled cases

Only sampled cases are here. A labelled one counts once, since it is evidence. An unlabelled one
counts with its weight, since it stands for others. The bins are fixed, so any two sets merge.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from stream_topk.batch.batch import Array, Signals, for_kernel
from stream_topk.batch.outcome import ABOVE, EXPIRED, INVALID, UNLABELLED
from stream_topk.kernels.jit import bare_kernel, inlined
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.counts.tally import hits_at
from stream_topk.metrics.estimate.odds import SIGNAL_DEPTHS
from stream_topk.metrics.estimate.signals import ANSWER, ANSWER_BUCKETS, WEIGHT
from stream_topk.settings.counting import Counting

HIT_CASES, LABELLED_CASES, UNLABELLED_CASES = range(CELL_SUMS := 3)
ODDS_BINS = 64
_BINS_PER_UNIT, _EVEN_BIN, _EVEN_SPAN = 13.0, 27.0, 3.0
BIN_ODDS = _EVEN_SPAN * np.sinh((np.arange(ODDS_BINS) + 0.5 - _EVEN_BIN) / _BINS_PER_UNIT)
"""The log-odds in the middle of each bin: from -11 to 25, and finest around even odds."""
FIRST_BIN_CELL = ANSWER_BUCKETS + 1
_HOPELESS_CELL = ANSWER_BUCKETS
_HEAVIEST = 1e6


class SignalCounts(NamedTuple):
    """The parts of counts that are (rows, cells, sums)."""

    hits: Array
    """(rows, k, bins), as are the next two."""
    labelled: Array
    unlabelled: Array
    labelled_answers: Array
    """(rows, buckets), as is the next."""
    unlabelled_answers: Array
    sure_misses: Array
    """(rows,), as is the next: unlabelled cases with a NaN score or no candidate."""
    squared_weights: Array
    """Of the unlabelled cases."""

    @classmethod
    def of(cls, counts: Array) -> "SignalCounts":
        # What late labels take away again can leave a rounding error.
        counts = np.where(counts > 1e-6, counts, 0.0)
        bins = counts[:, FIRST_BIN_CELL:].reshape(len(counts), -1, ODDS_BINS, CELL_SUMS)
        squares, labelled, unlabelled = np.moveaxis(counts[:, :FIRST_BIN_CELL], 2, 0)
        hits, by_bin, waiting = np.moveaxis(bins, 3, 0)
        answers = labelled[:, :-1], unlabelled[:, :-1]
        return cls(hits, by_bin, waiting, *answers, unlabelled[:, -1], squares.sum(1))


class CaseCells(NamedTuple):
    """What sampled cases add, before their sign."""

    cells: Array
    """(cases, 1 + k): the answer's cell, then that of each k."""
    sums: Array
    """(cases, 1 + k, sums)."""


def cell_count(k: tuple[int, ...]) -> int:
    return FIRST_BIN_CELL + len(k) * ODDS_BINS


def cells_for(counted: tuple[int, ...], wanted: tuple[int, ...]) -> Array:
    """The cells that, taken from counts for some k, are the counts for fewer."""
    starts = [FIRST_BIN_CELL + ODDS_BINS * counted.index(k) for k in wanted]
    return np.concatenate(
        [range(FIRST_BIN_CELL), *(start + np.arange(ODDS_BINS) for start in starts)]
    )


def counts_width(k: tuple[int, ...]) -> int:
    """The length of one set of counts as a flat vector."""
    return cell_count(k) * CELL_SUMS


def labelled_cases(counts: Array) -> Array:
    """How many labelled cases with usable scores each set of counts has, for its scarcest k."""
    bins = counts[..., FIRST_BIN_CELL:, LABELLED_CASES]
    return bins.reshape(*bins.shape[:-1], -1, ODDS_BINS).sum(-1).min(-1)  # type: ignore[no-any-return]


def unlabelled_cases(counts: Array) -> Array:
    """How many unlabelled cases each set of counts stands for."""
    return counts[..., :FIRST_BIN_CELL, UNLABELLED_CASES].sum(-1)  # type: ignore[no-any-return]


def without_labels(counts: Array, labelled: Array) -> Array:
    """The counts as they stood before any label came. Each row has `labelled` cases in all."""
    counts = np.maximum(counts, 0)
    sampled = counts[:, :, LABELLED_CASES]
    weight = np.maximum(labelled / np.maximum(sampled[:, :FIRST_BIN_CELL].sum(1), 1), 1)[:, None]
    blind = np.zeros_like(counts)
    blind[:, :, UNLABELLED_CASES] = counts[:, :, UNLABELLED_CASES] + sampled * weight
    blind[:, :FIRST_BIN_CELL, 0] = (counts[:, :, 0] + sampled * weight**2)[:, :FIRST_BIN_CELL]
    return blind


def cells_of(cases: Counted, signals: Signals, settings: Counting) -> CaseCells:
    """The cells of the sampled cases."""
    k, nearest = _signal_of_each(settings.k)
    outcomes = cases.outcomes.take(signals.cases, 0)
    cells = np.empty((len(outcomes), 1 + len(k)), np.int32)
    sums, hits = np.zeros((*cells.shape, CELL_SUMS)), hits_at(outcomes, k, settings.ties)
    _fill_cells(outcomes, hits, for_kernel(signals.values), nearest, cases.late, cells, sums)
    return CaseCells(cells, sums)


def add_signals(
    table: Array, targets: Array, cases: Counted, signals: Signals, settings: Counting
) -> None:
    """Add each sampled case to the flat counts in `table` that `targets` (any, sampled) names.

    A target below zero is passed over.
    """
    cells, sums = cells_of(cases, signals, settings)
    add_cells(table, for_kernel(targets, np.int64), cells, sums * cases.sign)


@bare_kernel
def add_cells(table: Array, targets: Array, cells: Array, sums: Array) -> None:
    """As `add_signals`, for what `cells_of` gave."""
    for name in range(len(targets)):
        for case in range(len(cells)):
            row = targets[name, case]
            for place in range(cells.shape[1] if row >= 0 else 0):
                first = np.uint64(cells[case, place] * CELL_SUMS)
                for each in range(CELL_SUMS):
                    table[np.uint64(row), first + np.uint64(each)] += sums[case, place, each]


@lru_cache(16)
def _signal_of_each(k: tuple[int, ...]) -> tuple[Array, Array]:
    """The k as an array, and the signal that is nearest to each."""
    return np.array(k), abs(np.log(np.divide.outer(k, SIGNAL_DEPTHS))).argmin(1)


@inlined
def _within(value: float, count: int) -> int:
    """A whole number from 0 to below `count`, even for NaN."""
    return int(min(value, count - 1)) if value > 0 else 0


@bare_kernel
def _fill_cells(
    outcomes: Array,
    hits: Array,
    signals: Array,
    nearest: Array,
    late: bool,
    cells: Array,
    sums: Array,
) -> None:
    """Signals come from the network, so any float must be safe."""
    for case in range(len(cells)):
        state, weight, hopeless = outcomes[case, ABOVE], float(signals[case, WEIGHT]), False
        for place in range(len(nearest)):
            odds = signals[case, nearest[place]] / _EVEN_SPAN
            hopeless |= math.isnan(odds)
            asinh = math.copysign(math.log(abs(odds) + math.sqrt(odds * odds + 1)), odds)
            first = FIRST_BIN_CELL + ODDS_BINS * place
            cells[case, 1 + place] = first + _within(asinh * _BINS_PER_UNIT + _EVEN_BIN, ODDS_BINS)
        answer = _within(float(signals[case, ANSWER]), ANSWER_BUCKETS)
        cells[case, 0] = _HOPELESS_CELL if hopeless else answer
        if not 0 < weight <= _HEAVIEST:
            continue
        unlabelled = weight * (int(EXPIRED <= state <= UNLABELLED) - int(late))
        for place in range(1 if hopeless else 1 + len(nearest)):
            sums[case, place, HIT_CASES] = hits[case, place - 1] if place else unlabelled * weight
            sums[case, place, LABELLED_CASES] = state >= INVALID
            sums[case, place, UNLABELLED_CASES] = unlabelled
