"""Two streams on different cases, compared within each period of prediction time.

Say a canary gets 1% of the traffic by day, when both models score 90%, and half of it at night,
when both score 70%. Its total would look far worse. Within each period the two are equal, so
differences are taken there, and then added with the weights of Mantel and Haenszel.
"""

import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.batch.read.times import MICROSECONDS
from stream_topk.metrics.counts.sums import Sums

PERIOD_SECONDS = 300
PERIOD_CASES, PERIOD_WEIGHT, WEIGHTED_A, WEIGHTED_B, VARIANCE = range(PERIOD_SUMS := 5)

_MOST_OPEN = 10_000


class Periods:
    """Once too many are open the older half are closed. A later label opens its period anew."""

    def __init__(self, k_count: int) -> None:
        self.open = Sums(2, 2 * (1 + k_count))
        """Under (period, row): a's cases and hits at each k, then b's."""
        self.closed = Sums(1, k_count * PERIOD_SUMS)
        self._k_count = k_count

    def add(self, cases: Array, side: int, sign: int) -> None:
        periods, rows = cases["time"] // (PERIOD_SECONDS * MICROSECONDS), cases["rows"]
        sides = np.zeros((len(cases), 2, 1 + self._k_count))
        sides[:, side, 0], sides[:, side, 1:] = sign, sign * cases["hits"]
        values = sides.reshape(len(cases), -1)
        self.open.add(np.stack([periods, np.zeros_like(periods)], 1), values)
        for name in np.flatnonzero(rows.any(0)):
            chosen = rows[:, name] > 0
            self.open.add(np.stack([periods, rows[:, name]], 1)[chosen], values[chosen])
        if len(self.open) > _MOST_OPEN:
            order = self.open.keys[:, 0].argsort(kind="stable")
            old, new = order[: -_MOST_OPEN // 2], order[-_MOST_OPEN // 2 :]
            self.closed.add(self.open.keys[old, 1:], self._compared(self.open.values[old]))
            self.open.replace(self.open.keys[new], self.open.values[new])

    def totals(self, rows: int) -> Array:
        """(rows, k, PERIOD_SUMS), over the periods in which both streams have labelled cases."""
        totals = np.zeros((rows, self._k_count * PERIOD_SUMS))
        totals[self.closed.keys[:, 0]] = self.closed.values
        np.add.at(totals, self.open.keys[:, 1], self._compared(self.open.values))
        return totals.reshape(rows, self._k_count, PERIOD_SUMS)

    def _compared(self, values: Array) -> Array:
        sides = values.reshape(len(values), 2, 1 + self._k_count)
        # A correction may reach a period that has been closed, and leave less than nothing.
        n = sides[:, :, :1].clip(0)
        hits, both = sides[:, :, 1:].clip(0, n), n.prod(1) > 0.5
        cases = np.maximum(n.sum(1), 2)
        weight, rate = n.prod(1) / cases, hits.sum(1) / cases
        weighted = np.moveaxis(weight[:, None] * hits / np.maximum(n, 1), 1, 0)
        variance = weight * rate * (1 - rate) * cases / (cases - 1)
        sums = np.stack(np.broadcast_arrays(cases * both, weight, *weighted, variance), 2)
        return sums.reshape(len(values), self._k_count * PERIOD_SUMS)
