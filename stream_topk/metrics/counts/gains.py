"""The sums of recall and nDCG at each k, by stratum."""

import numpy as np

from stream_topk.batch.batch import Array
from stream_topk.batch.outcome import ABOVE, INVALID
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.counts.summed import Entries, Summed
from stream_topk.metrics.counts.sums import Sums
from stream_topk.metrics.counts.tally import hits_at
from stream_topk.metrics.ranking.relevance import discounts
from stream_topk.settings.counting import ALSO_NAMES, Counting


class Gains(Summed):
    """Under (stratum row, k): labelled cases, and their sums of recall and nDCG."""

    name = "gains"

    @staticmethod
    def is_on(settings: Counting) -> bool:
        return bool(settings.also)

    def value_count(self) -> int:
        return 1 + len(ALSO_NAMES)

    def entries(self, cases: Counted) -> Entries:
        k, gains = np.array(self.settings.k), cases.gains
        labelled = np.flatnonzero(cases.outcomes[:, ABOVE] >= INVALID)
        if gains is None:
            worths = np.ones(k[-1]), discounts(k[-1])
            gains = np.dstack([hits_at(cases.outcomes, k, self.settings.ties, w) for w in worths])
        values = np.ones((len(labelled), len(k), self.value_count()))
        values[..., 1:] = gains if len(labelled) == len(gains) else gains[labelled]
        rows = np.zeros((1 + len(cases.rows), len(labelled)), np.int32)
        if len(cases.rows):
            rows[1:] = cases.rows[:, labelled]
        owners: Array | None = np.tile(labelled, len(rows)).repeat(len(k))
        if isinstance(cases.time, int):  # All cases of a stratum can be summed at once.
            sums = Sums(1, len(k) * self.value_count())
            for own in rows:
                sums.add(own[:, None], values.reshape(len(own), sums.values.shape[1]))
            owners, rows, values = None, sums.keys, sums.values
        else:
            values = np.tile(values, (len(rows), 1, 1))
        keys = np.column_stack([rows.ravel().repeat(len(k)), np.tile(k, rows.size)])
        return Entries(owners, keys, values.reshape(-1, self.value_count()))

    def means(self, window: str, now: int, rows: Array) -> dict[str, Array]:
        """Each figure that was asked for, as (rows, k). NaN where there is no labelled case."""
        sums = self.grid(self.tables(window, now), rows, np.array(self.settings.k))
        with np.errstate(invalid="ignore", divide="ignore"):
            means = np.where(
                sums[..., :1] > 0, np.clip(sums[..., 1:] / sums[..., :1], 0, 1), np.nan
            )
        return {name: means[..., ALSO_NAMES.index(name)] for name in self.settings.also}
