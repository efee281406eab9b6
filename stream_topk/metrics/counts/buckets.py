"""The tallies of every stratum over time, and their changes for the history.

They are stored as sums under (stratum row, tally column), since most of a tally is zeros. Cases
first land in one dense table for the present span of time, which keeps a small update to one kernel
call. Cases from several spans, and tallies too large for that table, are tallied in bounded steps.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Self

import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.kernels.hashing import distinct
from stream_topk.metrics.counts.accumulator import Accumulator
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.counts.summed import Summed
from stream_topk.metrics.counts.sums import Sums
from stream_topk.metrics.counts.tally import (
    CASES,
    N_EXPIRED,
    N_PENDING,
    add_cases,
    nonzero_entries,
    scratch_for,
    width_of,
)
from stream_topk.metrics.counts.windows import span_starts
from stream_topk.settings.counting import TIE_RULES, Counting

Digest = Callable[[Array], Array]
"""Reduces dense tallies to what is wanted of them, row for row."""

_FOREVER = 2**63
_DENSE_NUMBERS = 2**22  # bounds the dense tallies in hand at once
_STEP_NUMBERS = 2**17  # a step of scattered cases stays in the processor's cache


class TallyBuckets(Summed):
    """Always on. Every count in a snapshot is read from here."""

    name = "tallies"

    def __init__(self, settings: Counting, earlier: Mapping[str, Accumulator]) -> None:
        super().__init__(settings, earlier)
        self.width = width_of(settings.depth)
        self.revision = 0
        """Rises with every change."""
        self.history_width = 0
        self.history: list[tuple[Array, Array, Array]] = []
        """Changes not yet taken: bucket starts, keys and values."""
        self._ties = TIE_RULES.index(settings.ties)
        self._dense = np.zeros((1, self.width))
        self._alike = scratch_for(settings.depth)
        self._filled = False
        self._start = self._end = 0

    @staticmethod
    def is_on(settings: Counting) -> bool:
        return True

    def entries(self, cases: Counted) -> None:
        """Tallies are made by a kernel, many cases to an entry."""

    def add(self, cases: Counted) -> None:
        if not len(cases.outcomes):
            return
        self.clock, time = cases.clock, cases.time
        self.revision += 1
        if not isinstance(time, int):
            time = span_starts(time, self.span_widths())
        if (
            not isinstance(time, int)
            or cases.sign < 0
            or (cases.strata > len(self._dense) and not self._widened(cases.strata))
        ):
            self._add_scattered(cases, span_starts(time, self.span_widths()))
            return
        if not self._start <= time < self._end:
            self._open_at(time)
        self._filled = True
        add_cases(self._dense, 0, cases.rows, cases.outcomes, self._ties, cases.late, self._alike)

    def settle(self) -> None:
        self._empty_dense()
        super().settle()

    def read(self, window: str, now: int, rows: Array, digest: Digest | None = None) -> Array:
        """The tallies of distinct `rows`, over the lifetime or over a window that ends at `now`."""
        return self.dense(self.tables(window, now), rows, digest)

    def dense(self, tables: list[Sums], rows: Array, digest: Digest | None = None) -> Array:
        """The tallies of `rows` in these tables. With a digest, few are ever in hand at once."""
        columns = np.arange(self.width)
        if digest is None:
            return self.grid(tables, rows, columns)[:, :, 0]
        step = max(1, _DENSE_NUMBERS // self.width)
        runs = (rows[start : start + step] for start in range(0, max(1, len(rows)), step))
        return np.concatenate([digest(self.grid(tables, run, columns)[:, :, 0]) for run in runs])

    def rows_with_cases(self, strata: int) -> Array:
        """Whether each stratum row has ever had a case."""
        self.settle()
        return np.bincount(self.lifetime.keys[:, 0], minlength=strata) > 0

    def keep_history(self, width: int) -> None:
        self.settle()
        self.history_width, self._end = width, self._start

    def take_history(self) -> Iterator[tuple[Array, Array, Array]]:
        """The changes so far, in at least one step of bucket starts, stratum rows and tallies."""
        self.settle()
        changes, self.history = self.history, []
        empty = self.new_sums()
        nothing = np.zeros(0, np.int64), empty.keys, empty.values
        starts, keys, values = map(np.concatenate, zip(nothing, *changes, strict=True))
        return self._by_bucket_and_row(starts, keys, values)

    def merge(self, other: Self, rows: Array) -> None:
        super().merge(other, rows)
        self.revision += 1
        if self.history_width:
            for starts, keys, values in other.history:
                self.history.append((starts, self.translated(keys, rows), values))

    def expire_pending(self) -> None:
        """Count every pending case as expired, in the lifetime, the windows and untaken history."""
        for sums in self.save().values():
            sums.replace(_as_expired(sums.keys), sums.values)
        self.history = [(starts, _as_expired(keys), v) for starts, keys, v in self.history]
        self.revision += 1

    def span_widths(self) -> list[int]:
        return [*self.windows, self.history_width] if self.history_width else [*self.windows]

    def spread(self, times: Array, keys: Array, values: Array) -> None:
        super().spread(times, keys, values)
        if self.history_width:
            self.history.append((times - times % self.history_width, keys, values))

    def _widened(self, strata: int) -> bool:
        """Make the dense table hold so many strata, unless that would be too large."""
        if strata <= _DENSE_NUMBERS // self.width:
            self._empty_dense()
            self._dense = np.zeros((strata + strata // 2, self.width))
        return strata <= len(self._dense)

    def _open_at(self, time: int) -> None:
        self.settle()
        starts = {width: time - time % width for width in self.span_widths()}
        self._start = max(starts.values(), default=-_FOREVER)
        self._end = min((start + width for width, start in starts.items()), default=_FOREVER)

    def _empty_dense(self) -> None:
        if self._filled:
            self._filled = False
            rows = np.flatnonzero(self._dense[:, CASES].any(1))
            keys, values = nonzero_entries(self._dense, rows)
            self.hold(np.full(len(keys), self._start), keys, values)

    def _add_scattered(self, cases: Counted, starts: int | Array) -> None:
        """Tally cases by span and stratum: each pair that occurs is a cell of a small table."""
        size = len(cases.outcomes)
        rows = np.zeros((1 + len(cases.rows), size), np.int32)
        if len(cases.rows):
            rows[1:] = cases.rows
        times = np.broadcast_to(starts, size)
        spans = distinct(np.array(times))[0] * np.int64(cases.strata)
        pending = [slice(0, size)]
        while pending:
            part = pending.pop()
            cells, first = distinct((spans[part] + rows[:, part]).ravel())
            count = part.stop - part.start
            if (pieces := min(count, -(-len(first) * self.width // _STEP_NUMBERS))) > 2:
                edges = np.linspace(part.start, part.stop, pieces + 1, dtype=int).tolist()
                pending += map(slice, edges, edges[1:])
                continue
            tallies, outcomes = np.zeros((len(first), self.width)), cases.outcomes[part]
            cells = cells.reshape(-1, count)
            add_cases(tallies, -1, cells, outcomes, self._ties, cases.late, self._alike)
            keys, values = nonzero_entries(tallies, np.arange(len(first)))
            cell = keys[:, 0].astype(np.int64)
            keys[:, 0] = rows[:, part].ravel()[first][cell]
            self.hold(times[part][first % count][cell], keys.copy(), cases.sign * values)

    def _by_bucket_and_row(
        self, starts: Array, keys: Array, values: Array
    ) -> Iterator[tuple[Array, Array, Array]]:
        cells, first = distinct((distinct(starts)[0].astype(np.int64) << 32) + keys[:, 0])
        order = cells.argsort(kind="stable")
        ordered, step = cells[order], max(1, _DENSE_NUMBERS // self.width)
        for start in range(0, max(1, len(first)), step):
            own = first[start : start + step]
            entries = order[slice(*ordered.searchsorted((start, start + step)))]
            places = (cells[entries] - start) * self.width + keys[entries, 1]
            tallies = np.bincount(places, values[entries, 0], len(own) * self.width)
            yield starts[own], keys[own, 0], tallies.reshape(len(own), self.width)


def _as_expired(keys: Array) -> Array:
    keys = keys.copy()
    keys[keys[:, 1] == N_PENDING, 1] = N_EXPIRED
    return keys
