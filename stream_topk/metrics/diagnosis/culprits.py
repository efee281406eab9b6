"""The smallest groups of cases that explain a drop.

Suppose that only the cases from both eu and ios got worse. Every group of up to three strata is
given the log likelihood ratio of "its accuracy fell" against "it did not", less a price for the
number of groups up to its size that were tried. The group eu scores less than (eu, ios), as healthy
cases dilute it, and (eu, ios, v7) scores less, since it has only some of the evidence. So (eu, ios)
is named. Its cases are then taken out of every group that shares them, which leaves eu with nothing
to explain, and the search goes on for another cause.

The price makes the chance of naming any group of a healthy model at most FALSE_CULPRIT_CHANCE.
"""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from stream_topk.batch.batch import Array
from stream_topk.metrics.counts.strata import crossed_name
from stream_topk.metrics.counts.sums import Sums
from stream_topk.metrics.diagnosis.combinations import GROUP_NAMES

FALSE_CULPRIT_CHANCE = 0.05
MOST_CULPRITS = 10

_FEWEST_CASES = 5
_LEAST_SHARE = 0.05  # of the first culprit's lost hits, for another to be worth naming
_NO_DROP = 2.0  # the evidence of a drop of two standard errors
_MOST_SUSPECTS = 3000
_NO_COUNTS = np.zeros(4)
_SCHEMA = {"by": str, "stratum": str, "n": int, "accuracy": float, "baseline": float}

Group = tuple[int, ...]


def culprit_frame(counts: Sums, names: Sequence[tuple[str, str]]) -> pl.DataFrame:
    """`counts` holds, for each group: its cases and hits, then those of the baseline."""
    rows = []
    for group, n, accuracy, baseline in _Search(counts, names).run():
        by, strata = zip(*sorted(names[row] for row in group), strict=True)
        stratum = crossed_name(strata) if len(strata) > 1 else strata[0]
        rows.append((",".join(by), stratum, round(n), accuracy, baseline))
    frame = pl.DataFrame(rows, _SCHEMA, orient="row")
    return frame.with_columns(hits_lost=(pl.col("baseline") - pl.col("accuracy")) * pl.col("n"))


class _Search:
    """Counts are rows of four: cases and hits, then the baseline's."""

    def __init__(self, table: Sums, names: Sequence[tuple[str, str]]) -> None:
        self._names, keys, counts = names, table.keys, table.values.copy()
        sizes = np.count_nonzero(keys, axis=1)
        new = (sizes == 1) & (counts[:, 2] <= 0)
        counts[new, 2:] = _stand_in(counts[new, :2], counts[sizes == 0].sum(0))
        tried = np.flatnonzero((counts[:, 0] >= _FEWEST_CASES) & (counts[:, 2] > 0))
        rivals = np.bincount(sizes[tried], minlength=GROUP_NAMES + 1).cumsum()[sizes[tried]]
        prices = np.log(rivals * (GROUP_NAMES + 1) / FALSE_CULPRIT_CHANCE)
        margins = _evidence(counts[tried]) - prices
        best = (-margins).argsort()[: min(_MOST_SUSPECTS, int(np.count_nonzero(margins > 0)))]
        near = np.isin(keys, [0, *np.unique(keys[tried[best]])]).all(1)
        self._counts: dict[Group, Array] = dict(
            zip(map(_group, keys[near].tolist()), table.values[near], strict=True)
        )
        best = best[[self._is_narrower(_group(key)) for key in keys[tried[best]].tolist()]]
        self._suspects = list(map(_group, keys[tried[best]].tolist()))
        self._whole, self._prices = counts[tried[best]], prices[best]

    def run(self) -> list[tuple[Group, float, float, float]]:
        found: list[tuple[Group, float, float, float]] = []
        left, first_loss = self._whole.copy(), 0.0
        for _ in range(MOST_CULPRITS):
            scores = _evidence(left) - self._prices
            if scores.max(initial=0) <= len(found):  # Each further claim is another try.
                break
            best = self._narrowed(int(scores.argmax()), scores, left)
            group, (n, hits, n0, hits0) = self._suspects[best], left[best]
            drop = hits0 / n0 - hits / n
            if group and drop * n >= _LEAST_SHARE * first_loss:
                first_loss = first_loss or drop * n
                n, hits, n0, hits0 = self._whole[best]
                found.append((group, n, hits / n, hits0 / n0))
            if group:
                left -= [self._shared(other, group) for other in self._suspects]
            else:  # Everything fell, so a group stands out only if it fell further.
                left[:, 1] += drop * left[:, 0]
            left[best] = 0
            np.clip(left, 0, left[:, [0, 0, 2, 2]].clip(0), out=left)
        return found

    def _is_narrower(self, group: Group) -> bool:
        """Whether each of a group's names rules some cases out."""
        wider = (group[:place] + group[place + 1 :] for place in range(len(group)))
        return len(group) < 2 or all(self._cases(each) != self._cases(group) for each in wider)

    def _narrowed(self, best: int, scores: Array, left: Array) -> int:
        """A group's best part by one more name, if the drop is not spread over the group."""
        group = set(self._suspects[best])
        parts: dict[str, list[int]] = {}
        for index in np.flatnonzero(scores > 0).tolist():
            other = set(self._suspects[index])
            if len(other) == len(group) + 1 and other > group:
                parts.setdefault(self._names[(other - group).pop()][0], []).append(index)
        for split in sorted(parts.values(), key=lambda each: -scores[each].sum()):
            inside = left[split].sum(0)
            alone = _fell_alone(inside, left[best] - inside, self._prices[split[0]])
            if alone or scores[split].sum() > scores[best]:
                return self._narrowed(split[scores[split].argmax()], scores, left)
        return best

    def _shared(self, group: Group, culprit: Group) -> Array:
        """The counts that two groups share: exact up to three names, and estimated beyond."""
        union = tuple(sorted({*group, *culprit}, reverse=True))
        if len({self._names[row][0] for row in union}) < len(union):
            return _NO_COUNTS
        if len(union) <= GROUP_NAMES:
            return self._counts.get(union, _NO_COUNTS)
        shares = (
            max(self._shared((own,), (row,))[0] / self._cases((own,)) for own in group)
            for row in set(culprit) - set(group)
        )
        part = min(1.0, self._cases(group) * math.prod(shares) / self._cases(culprit))
        return np.asarray(self._counts[culprit] * part)

    def _cases(self, group: Group) -> float:
        return max(1.0, float(self._counts.get(group, _NO_COUNTS)[0]))


def _stand_in(strata: Array, total: Array) -> Array:
    """What strata that the baseline lacks, such as a new version, are held against.

    That is the baseline's total, or the rest of the present cases if those do worse.
    """
    rest = total[:2] - strata
    is_worse = rest[:, 1] * total[2] < total[3] * rest[:, 0]
    return np.where(is_worse[:, None], rest, total[2:])


def _fell_alone(inside: Array, rest: Array, price: float) -> bool:
    """Whether the rest of a group shows no drop, and clearly less of one than a part does.

    The whole can score more than that part, when the part has also grown and was always weaker.
    """
    n, hits = np.array([inside, rest]).reshape(4, 2).T
    if n.min() < _FEWEST_CASES or _evidence(rest[None])[0] > _NO_DROP:
        return False
    rates = (hits.clip(0, n) + 1) / (n + 2)
    excess = rates @ [-1, 1, 1, -1]
    return bool(excess > math.sqrt(2 * price * (rates * (1 - rates) / n).sum()))


def _group(key: list[int]) -> Group:
    return tuple(filter(None, key))


def _evidence(counts: Array) -> Array:
    """The log likelihood ratio of two rates against one, where the present rate is the lower."""
    n, hits, n0, hits0 = counts.T
    apart = _log_likelihood(hits, n) + _log_likelihood(hits0, n0)
    return np.where(hits * n0 < hits0 * n, apart - _log_likelihood(hits + hits0, n + n0), 0.0)


def _log_likelihood(hits: Array, n: Array) -> Array:
    parts = (np.maximum(each, 1e-12) for each in (hits, n - hits))
    return sum((part * np.log(part / np.maximum(n, 1e-12)) for part in parts), np.zeros(len(n)))
