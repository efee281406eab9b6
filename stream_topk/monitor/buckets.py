"""A bucket: the counts of one short stretch of a stream, per stratum."""

import msgspec
import numpy as np

from stream_topk.batch import outcome
from stream_topk.batch.batch import Array, Signals
from stream_topk.batch.outcome import ABOVE, TIED
from stream_topk.kernels.jit import bare_kernel, inlined
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.counts.tally import add_tallies, hits_at

SECOND, MINUTE = 1_000_000, 60_000_000

# Columns. From HITS on there is one for each k: the cases that hit at that k and at none below.
PENDING, UNLABELLED, PROBED, PROBED_INVALID, INVALID, MISSES, HITS = range(7)
"""PROBED cases have no label, but their scores were sampled."""


class Bucket(msgspec.Struct, kw_only=True):
    serial: int
    first: int
    last: int
    """With `first`: the span of its cases' times, in epoch microseconds."""
    counts: Array
    """float64 (strata, columns), with the total in row 0."""
    confidence: Array | None = None
    touched: float = 0.0
    """When its latest case arrived, in epoch seconds."""
    fresh: bool = True
    """False for the stragglers of a minute that was judged before."""
    partial: bool = False
    """A shard was missing."""
    summed: bool = False
    """It holds shards' arrivals, whose labels are in no fair order and so are not judged."""
    by_count: bool = False
    """Closed by its size, not by the clock."""
    minutes: float = 1.0
    cases: int = 0
    first_case: int = 0
    last_case: int = 0
    """With `first_case`: its place in the stream, known once it is closed."""

    def fit(self, strata: int) -> None:
        self.counts = grown(self.counts, strata)

    def absorb(self, other: "Bucket") -> None:
        self.fit(len(other.counts))
        self.counts[: len(other.counts)] += other.counts
        self.first, self.last = min(self.first, other.first), max(self.last, other.last)
        self.first_case = min(self.first_case, other.first_case)
        self.last_case = max(self.last_case, other.last_case)
        self.touched = max(self.touched, other.touched)
        self.minutes += other.minutes
        self.cases += other.cases


class Counter:
    """Adds cases to buckets, for given values of k and a tie rule."""

    def __init__(self, k: tuple[int, ...], ties: str) -> None:
        self.k, self.ties, self.width = np.array(k), ties, HITS + len(k)
        ranked = HITS + np.searchsorted(self.k, np.arange(k[-1]), side="right")
        states = [UNLABELLED, PENDING, UNLABELLED, INVALID, MISSES]  # EXPIRED up to ABSENT
        self._columns = np.array([*states, *ranked, MISSES], np.uint32)
        self._total = np.zeros(self.width, np.int64)

    def first_hits(self, outcomes: Array) -> Array:
        """Whether each case is, more likely than not, a hit at the smallest k."""
        return hits_at(outcomes, self.k[:1], self.ties)[:, 0] > 0.5

    def add(self, counts: Array, cases: Counted, start: int, stop: int) -> int:
        """Returns how many of the cases have a label."""
        labelled, any_tied = _add(
            counts, cases.outcomes, cases.rows, self._columns, start, stop, cases.late, self._total
        )
        if not any_tied:
            return labelled
        outcomes = cases.outcomes[start:stop]
        tied = np.flatnonzero((outcomes[:, TIED] > 0) & (outcomes[:, ABOVE] >= 0))
        hits = hits_at(outcomes[tied], self.k, self.ties)
        shares = np.zeros((len(tied), self.width))
        shares[:, HITS:], shares[:, MISSES] = np.diff(hits, prepend=0), -hits[:, -1]
        counts[0] += shares.sum(0)
        for dimension in cases.rows:
            add_tallies(counts, dimension[start + tied], shares)
        return labelled


def selected(
    cases: Counted, signals: Signals | None, order: Array
) -> tuple[Counted, Signals | None]:
    """The cases at the given places, with their signals."""
    if signals is not None:
        sample = np.full(len(cases.outcomes), -1)
        sample[signals.cases] = np.arange(len(signals.cases))
        kept = np.flatnonzero(sample[order] >= 0)
        signals = Signals(kept.astype(np.int32), signals.values[sample[order[kept]]])
    rows = np.take(cases.rows, order, axis=1) if len(cases.rows) else cases.rows
    time = cases.time if isinstance(cases.time, int) else cases.time[order]
    return Counted(np.take(cases.outcomes, order, axis=0), rows, time, cases.late), signals


def runs(keys: Array) -> list[tuple[int, int, int]]:
    """The key, start and stop of each run of equal keys."""
    starts = [0, *(np.flatnonzero(keys[1:] != keys[:-1]) + 1).tolist()]
    return list(zip(keys[starts].tolist(), starts, [*starts[1:], len(keys)], strict=True))


def grown(table: Array, rows: int) -> Array:
    """The table with at least so many rows; new ones are zero."""
    if len(table) >= rows:
        return table
    larger = np.zeros((rows, *table.shape[1:]), table.dtype)
    larger[: len(table)] = table
    return larger


@inlined
def _column(outcomes: Array, case: int, columns: Array) -> int:
    """Tied cases land among the misses, until their shares are moved."""
    above, last = outcomes[case, ABOVE], len(columns) - 1
    place = (
        last if (outcomes[case, TIED] > 0) & (above >= 0) else min(above - outcome.EXPIRED, last)
    )
    column: int = columns[np.uint64(place)]
    return column


@bare_kernel
def _add(
    counts: Array,
    outcomes: Array,
    rows: Array,
    columns: Array,
    start: int,
    stop: int,
    late: bool,
    total: Array,
) -> tuple[int, int]:
    tied = 0
    for case in range(start, stop):
        column = _column(outcomes, case, columns)
        tied += (outcomes[case, TIED] > 0) & (outcomes[case, ABOVE] >= 0)
        total[column] += 1
        for dimension in range(len(rows)):
            row = np.uint64(rows[dimension, case])
            counts[row, column] += 1
            if late:
                counts[row, PENDING] -= 1
    total[PENDING] -= (stop - start) * late
    labelled = stop - start - max(total[PENDING], 0) - total[UNLABELLED]
    for column in range(len(total)):
        counts[0, column] += total[column]
        total[column] = 0
    return labelled, tied


def labelled_in(counts: Array) -> Array:
    cases: Array = counts[:, INVALID:].sum(1)
    return cases
