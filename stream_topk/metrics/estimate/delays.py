"""How long labels take, for hits and for misses, and what that says of the cases that still wait.

Say complaints label misses within ten minutes, and hits are labelled after an hour. In a window of
two hours, the last hour's hits all wait but only ten minutes' misses do. So those who wait are far
better than the labelled ones. Matured cases show by how much: each is weighed by the share of such
a window for which it waited, and the odds of a hit are compared between waiting and labelled. That
is done within bands of confidence (Mantel and Haenszel), which the estimate allows for already.
"""

from collections.abc import Sequence

import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.batch.read.times import MICROSECONDS
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.counts.summed import Entries, Summed
from stream_topk.metrics.counts.sums import Sums
from stream_topk.metrics.estimate.counts import FIRST_BIN_CELL, LABELLED_CASES, ODDS_BINS, cells_of
from stream_topk.metrics.estimate.sums import sampled_pieces
from stream_topk.settings.counting import Counting

_DELAY_BINS, _BINS_PER_BAND = 48, 4
_BANDS = ODDS_BINS // _BINS_PER_BAND
_DELAYS = 2 ** (np.arange(_DELAY_BINS) / 2)
"""In seconds, from one second to over four months."""
_SPANS = 2 ** np.arange(0, 40, 0.25)
_MATURED_SHARE = 0.95
_STANDARD_ERRORS = 3
_LARGEST_BIAS = 6.0


class LabelDelays(Summed):
    """Under (0, a column for each k, band and delay): hits and cases that were labelled late."""

    name = "delays"
    meaning = ("k",)

    @staticmethod
    def is_on(settings: Counting) -> bool:
        return settings.estimate

    def value_count(self) -> int:
        return 2

    def add(self, cases: Counted) -> None:
        self.clock = cases.clock
        for piece in sampled_pieces(cases, len(self.settings.k)) if cases.late else ():
            super().add(piece)

    def entries(self, cases: Counted) -> Entries:
        """For one of `sampled_pieces`."""
        assert cases.signals is not None
        cells, sums = cells_of(cases, cases.signals, self.settings)
        waited = np.broadcast_to(cases.clock - cases.time, len(cells))
        delay = np.rint(2 * np.log2(np.maximum(waited / MICROSECONDS, 1))).clip(0, _DELAY_BINS - 1)
        case, k = sums[:, 1:, LABELLED_CASES].nonzero()
        keys = np.zeros((len(case), 2), np.int32)
        keys[:, 1] = (cells[case, 1 + k] - FIRST_BIN_CELL) // _BINS_PER_BAND * _DELAY_BINS + delay[
            case
        ]
        return Entries(case, keys, sums[case, 1 + k, :2])

    def maturing_time(self) -> int:
        """The microseconds within which nearly every label has come."""
        self.settle()
        labels = self._table([self.lifetime])[0, ..., 1].sum(0).cumsum()
        last = labels.searchsorted(_MATURED_SHARE * labels[-1])
        return round(_DELAYS[last] * MICROSECONDS) if last else 0

    def matured(self, now: int) -> Array:
        """(k, bands, delays, 2): hits and cases, without periods that still await labels."""
        young, table = self.maturing_time(), self._table([self.lifetime])
        widths = sorted(self.windows)
        if widths and young:
            width = next((each for each in widths if each * 30 >= young), widths[-1])
            table -= self._table(self.windows[width].between(now - young, now))
        return table.clip(0)

    def _table(self, tables: Sequence[Sums]) -> Array:
        shape = len(self.settings.k), _BANDS, _DELAY_BINS
        return self.grid(tables, np.zeros(1, np.int64), np.arange(np.prod(shape))).reshape(
            *shape, 2
        )


def waiting_bias(matured: Array, waiting_share: Array) -> Array:
    """(rows, k): the log-odds by which waiting cases beat labelled ones, where that is clear."""
    seen = matured[..., 1].any((0, 1))
    if seen.sum() < 2:
        return np.zeros((len(waiting_share), len(matured)))
    delays, hits, cases = _DELAYS[seen], matured[..., seen, 0], matured[..., seen, 1]
    # The span of steady traffic in which so large a share would be waiting.
    waits = np.minimum(delays / _SPANS[:, None], 1) @ cases.sum((0, 1)) / cases.sum()
    span = np.interp(-waiting_share, -waits, _SPANS)
    waiting = np.minimum(delays / span[:, None], 1)
    waiting_hits, waiting_cases = (np.moveaxis(part @ waiting.T, 2, 0) for part in (hits, cases))
    all_hits, all_cases = hits.sum(-1), cases.sum(-1) + 1e-9
    waiting_misses = waiting_cases - waiting_hits
    ahead = (waiting_hits * (all_cases - all_hits - waiting_misses) / all_cases).sum(-1)
    behind = (waiting_misses * (all_hits - waiting_hits) / all_cases).sum(-1)
    # Were delays the same for hits and misses, `ahead - behind` would have this variance.
    squares = np.moveaxis(cases @ waiting.T**2, 2, 0) - waiting_cases**2 / all_cases
    variance = (squares * all_hits * (all_cases - all_hits) / all_cases**2).sum(-1).clip(0)
    clear = abs(ahead - behind) > _STANDARD_ERRORS * np.sqrt(variance + 1)
    bias = np.log((ahead.clip(0) + 0.5) / (behind.clip(0) + 0.5))
    return np.where(clear, bias.clip(-_LARGEST_BIAS, _LARGEST_BIAS), 0)
