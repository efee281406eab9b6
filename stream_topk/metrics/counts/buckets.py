"""Tallies over time: the lifetime, the buckets of each window, and changes for the history.

Cases first land in one dense open table, which covers a span of time in which no bucket changes.
That keeps a small update to one kernel call. The table is emptied into the lifetime and the buckets
when time leaves the span, or when anything is read.
"""

from collections.abc import Iterator

import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.kernels.hashing import distinct
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.counts.tally import CASES, add_cases, add_tallies, scratch_for, width_of
from stream_topk.metrics.counts.windows import Block, Window, bucket_width
from stream_topk.settings.counting import TIE_RULES, Counting
from stream_topk.settings.names import ALL

_FOREVER = 2**63
_CELL_BYTES = 2**25  # bounds the tallies in hand when every case has a bucket of its own


class Buckets:
    def __init__(self, settings: Counting) -> None:
        self.width = width_of(settings.depth)
        self.lifetime = Block.empty(self.width)
        self.windows = {width: Window(width) for width in map(bucket_width, settings.windows)}
        self.history_width = 0
        self.history: list[tuple[Array, Array, Array]] = []
        """Changes not yet taken: bucket starts, stratum rows, tallies."""
        self.clock = 0
        """The latest time that the caller saw, which tells past buckets from future ones."""
        self._ties = TIE_RULES.index(settings.ties)
        self._open = np.zeros((1, self.width))
        self._alike = scratch_for(settings.depth)
        self._filled = False
        self._start = self._end = 0

    def add(self, cases: Counted, strata: int) -> None:
        first = last = cases.time
        if not isinstance(first, int):
            if not len(first):
                return
            first, last = (int(first.min()), int(first.max())) if self._widths() else (0, 0)
        if not self._start <= first <= last < self._end:
            self._open_at(first)
            if last >= self._end:
                self._add_scattered(cases, strata)
                return
        if strata > len(self._open):
            self.settle()
            self._open = np.zeros((strata + strata // 2, self.width))
        self._filled = True
        add_cases(self._open, 0, cases.rows, cases.outcomes, self._ties, cases.late, self._alike)

    def settle(self) -> None:
        """Empty the open table, after which the lifetime, windows and history are up to date."""
        if self._filled:
            rows = np.flatnonzero(self._open[:, CASES].any(1))
            tallies = self._open[rows]
            self._open[rows], self._filled = 0, False
            self._spread(np.full(len(rows), max(self._start, -_FOREVER + 1)), rows, tallies)

    def read(self, window: str, now: int, rows: Array, strata: int) -> Array:
        """The tallies of distinct `rows`, over the lifetime or over a window that ends at `now`."""
        self.settle()
        blocks = (
            [self.lifetime] if window == ALL else self.windows[bucket_width(window)].ending_at(now)
        )
        places = np.full(strata, -1)
        places[rows] = np.arange(len(rows))
        total = np.zeros((len(rows), self.width))
        for block in blocks:
            add_tallies(total, places[block.rows], block.tallies)
        return total

    def keep_history(self, width: int) -> None:
        self.settle()
        self.history_width, self._end = width, self._start

    def merge(self, other: "Buckets", rows: Array) -> None:
        """Add settled counts whose stratum r is our rows[r]."""
        self.clock = max(self.clock, other.clock)
        self.lifetime.add(rows[other.lifetime.rows], other.lifetime.tallies)
        for width, window in other.windows.items():
            for bucket, block in window.blocks.items():
                self.windows[width].add(bucket, rows[block.rows], block.tallies)
            self.windows[width].prune(self.clock)
        if self.history_width:
            self.history += [(start, rows[own], tallies) for start, own, tallies in other.history]

    def _widths(self) -> list[int]:
        return [*self.windows, self.history_width] if self.history_width else [*self.windows]

    def _open_at(self, time: int) -> None:
        self.settle()
        starts = {width: time - time % width for width in self._widths()}
        self._start = max(starts.values(), default=-_FOREVER)
        self._end = min((start + width for width, start in starts.items()), default=_FOREVER)

    def _add_scattered(self, cases: Counted, strata: int) -> None:
        """Tally cases by span and stratum, for a batch that crosses a bucket's edge."""
        for times, rows, outcomes in self._in_steps(cases):
            # Every bucket number rises with time, so their sum tells the spans apart.
            spans, _ = distinct(np.sum([times // width for width in self._widths()], axis=0))
            cells, first = distinct((spans * np.int64(strata) + rows).ravel())
            tallies = np.zeros((len(first), self.width))
            cells = cells.reshape(rows.shape)
            add_cases(tallies, -1, cells, outcomes, self._ties, cases.late, self._alike)
            self._spread(times[first % len(times)], rows.ravel()[first], tallies)

    def _in_steps(self, cases: Counted) -> Iterator[tuple[Array, Array, Array]]:
        times = np.asarray(cases.time)
        rows = np.zeros((1 + len(cases.rows), len(times)), np.int32)
        if len(cases.rows):
            rows[1:] = cases.rows
        step = max(1, _CELL_BYTES // (8 * self.width * len(rows)))
        for start in range(0, len(times), step):
            part = slice(start, start + step)
            yield times[part], rows[:, part], cases.outcomes[part]

    def _spread(self, times: Array, rows: Array, tallies: Array) -> None:
        if not len(rows):
            return
        self.lifetime.add(rows, tallies)
        for window in self.windows.values():
            window.add_timed(times, rows, tallies, self.clock)
        if self.history_width:
            self.history.append((times - times % self.history_width, rows, tallies))
