"""The accumulator behind the estimate: signal counts for the total and for some strata."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from stream_topk.batch.batch import Array, Signals
from stream_topk.metrics.counts.accumulator import Accumulator
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.counts.summed import Entries, Summed
from stream_topk.metrics.counts.sums import Sums
from stream_topk.metrics.counts.windows import span_starts
from stream_topk.metrics.estimate.counts import (
    CELL_SUMS,
    add_cells,
    cells_for,
    cells_of,
    counts_width,
)
from stream_topk.settings.counting import Counting

MOST_ESTIMATED_STRATA = 100
"""Strata with an estimate, for up to three k. With more k there are fewer in proportion."""
MOST_VALUES = 50
"""A name with more values than this in one batch takes no further places."""
_PIECE_CELLS = 2**16


class SignalSums(Summed):
    """Under (stratum row, cell): the sums that `counts.py` describes."""

    name = "signals"
    meaning = ("k",)

    def __init__(self, settings: Counting, earlier: Mapping[str, Accumulator]) -> None:
        super().__init__(settings, earlier)
        self.rows = np.zeros(1, np.int64)
        """The stratum rows that have a place, the overall one first."""
        self._places = np.array([0, -1])
        self._most = 1 + MOST_ESTIMATED_STRATA * 3 // max(3, len(settings.k))

    @staticmethod
    def is_on(settings: Counting) -> bool:
        return settings.estimate

    def value_count(self) -> int:
        return CELL_SUMS

    def add(self, cases: Counted) -> None:
        self.clock = cases.clock
        for piece in sampled_pieces(cases, len(self.settings.k)):
            super().add(piece)

    def entries(self, cases: Counted) -> Entries:
        """For one of `sampled_pieces`."""
        assert cases.signals is not None
        cells, sums = cells_of(cases, cases.signals, self.settings)
        places = np.zeros((1 + len(cases.rows), len(cells)), np.int64)
        if len(cases.rows):
            places[1:] = self._places_of(cases.rows, cases.late)
        size = len(self.rows), counts_width(self.settings.k)
        if 8 * cells.size > size[0] * size[1] and self._in_one_span(cases):
            # Many cases share few cells, so they are added up before they are looked up.
            table = np.zeros((size[0], size[1] // CELL_SUMS, CELL_SUMS))
            add_cells(table.reshape(size), places, cells, sums)
            place, cell = np.nonzero(table.any(2))
            return Entries(None, np.stack([self.rows[place], cell], 1), table[place, cell])
        name, case = (places >= 0).nonzero()
        keys = np.empty((len(case), cells.shape[1], 2), np.int32)
        keys[..., 0], keys[..., 1] = self.rows[places[name, case], None], cells[case]
        owners = case.repeat(cells.shape[1])
        return Entries(owners, keys.reshape(-1, 2), sums[case].reshape(-1, CELL_SUMS))

    def counts(self, tables: Sequence[Sums], rows: Array, k: tuple[int, ...]) -> Array:
        """(rows, cells, sums) for some of the k that are counted. Rows may repeat."""
        distinct, places = np.unique(rows, return_inverse=True)
        return self.grid(tables, distinct, cells_for(self.settings.k, k))[places]

    def has_place(self, rows: Array) -> Array:
        return self._places.take(rows, mode="clip") >= 0

    def merge(self, other: Self, rows: Array) -> None:
        self._admit(rows[other.rows])
        # What has no place here is added up under row -1, which nothing reads.
        super().merge(other, np.where(self.has_place(rows), rows, -1))

    def load(self, pieces: Mapping[str, bytes], recent: Sequence[Any], saved: Counting) -> None:
        super().load(pieces, recent, saved)
        self._admit(self.lifetime.keys[:, 0].clip(0))

    def _in_one_span(self, cases: Counted) -> bool:
        return isinstance(span_starts(cases.time, self.span_widths()), int)

    def _places_of(self, rows: Array, late: bool) -> Array:
        """A late case gives no stratum a place, since it was not counted there when it came."""
        places = self._places.take(rows, mode="clip")
        if not late and len(self.rows) < self._most:
            names = (np.unique(rows[name]) for name in np.flatnonzero((places < 0).any(1)))
            for values in sorted(names, key=len):
                if len(values) <= MOST_VALUES:
                    self._admit(values)
                    places = self._places.take(rows, mode="clip")
        return places

    def _admit(self, rows: Array) -> None:
        new = np.setdiff1d(rows, self.rows)[: self._most - len(self.rows)]
        self.rows = np.concatenate([self.rows, new])
        self._places = np.full(self.rows.max() + 2, -1)
        self._places[self.rows] = np.arange(len(self.rows))


def sampled_pieces(cases: Counted, k_count: int) -> Iterator[Counted]:
    """The sampled cases alone, few enough at a time for their cells to stay in the cache."""
    if (signals := cases.signals) is None:
        return
    at_a_time = 1 + _PIECE_CELLS // (1 + k_count)
    for first in range(0, len(signals.cases), at_a_time):
        some, values = signals.cases[first:][:at_a_time], signals.values[first:][:at_a_time]
        yield Counted(
            cases.outcomes.take(some, 0),
            cases.rows.take(some, 1) if len(cases.rows) else cases.rows,
            cases.time if isinstance(cases.time, int) else cases.time[some],
            cases.late,
            cases.sign,
            signals=Signals(np.arange(len(some)), values),
            clock=cases.clock,
        )
