"""Cases and hits by the combination of strata that they are in, with no `cross` declared.

A case from (eu, ios, v7) adds to one key, those three rows. A reader expands that into the groups
that hold it: all, eu, ios, v7, eu and ios, and so on up to three names. When the lifetime table has
too many combinations, it is replaced by that expansion, which is far smaller and gives every group
the same counts. Only if that is too large as well are the smallest groups dropped.
"""

from itertools import combinations

import numpy as np

from stream_topk.batch.outcome import ABOVE, INVALID
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.counts.summed import Entries, Summed
from stream_topk.metrics.counts.sums import REST, Sums
from stream_topk.metrics.counts.tally import hits_at
from stream_topk.settings.counting import Counting

MOST_NAMES = 8
"""Of one batch. Further names are in no combination."""
GROUP_NAMES = 3

_EXPANDED = -2  # the last word of a key that is one group already


class Combinations(Summed):
    """A key is stratum rows, padded with 0. Its sums are labelled cases, then hits at each k."""

    name = "combinations"
    meaning = ("k",)
    key_words = stratum_words = MOST_NAMES
    most_in_lifetime, most_in_bucket = 2**18, 2**14

    @staticmethod
    def is_on(settings: Counting) -> bool:
        return settings.diagnose

    def value_count(self) -> int:
        return 1 + len(self.settings.k)

    def entries(self, cases: Counted) -> Entries | None:
        labelled = cases.outcomes[:, ABOVE] >= INVALID
        if not len(cases.rows) or not labelled.any():
            return None
        values = np.empty((len(labelled), self.value_count()))
        values[:, 0] = labelled
        values[:, 1:] = hits_at(cases.outcomes, np.array(self.settings.k), self.settings.ties)
        rows = cases.rows[:MOST_NAMES].T
        if isinstance(cases.time, int):  # Short keys add up faster.
            sums = Sums(rows.shape[1], self.value_count())
            sums.add(rows, values)
            rows, values = sums.keys, sums.values
        keys = np.zeros((len(rows), MOST_NAMES), np.int32)
        keys[:, : rows.shape[1]] = rows
        return Entries(None, keys, values)

    def shrink_lifetime(self) -> None:
        groups = groups_of(self.lifetime)
        groups.keep_largest(self.most_in_lifetime // 2)
        real = groups.keys[:, 0] != REST
        keys = np.zeros((np.count_nonzero(real), MOST_NAMES), np.int32)
        keys[:, :GROUP_NAMES], keys[:, -1] = groups.keys[real], _EXPANDED
        self.lifetime.replace(keys, groups.values[real])


def groups_of(table: Sums) -> Sums:
    """The sums of every group of up to three strata. Its key is their rows, largest first."""
    groups, last = Sums(GROUP_NAMES, table.values.shape[1]), table.keys[:, -1]
    ready, joint = last == _EXPANDED, last >= 0
    groups.add(-np.sort(-table.keys[ready, :GROUP_NAMES]), table.values[ready])
    rows, values = -np.sort(-table.keys[joint]), table.values[joint]
    for size in range(GROUP_NAMES + 1):
        for columns in combinations(range(np.count_nonzero(rows.any(0))), size):
            present = rows[:, columns[-1]] > 0 if size else np.ones(len(rows), bool)
            keys = np.zeros((len(rows), GROUP_NAMES), np.int32)
            keys[:, :size] = rows[:, list(columns)]
            own = slice(None) if present.all() else present
            groups.add(keys[own], values[own])
    return groups
