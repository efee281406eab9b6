"""Which answers are mistaken for which: cases by right answer and by the candidate put first."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import polars as pl

from stream_topk.batch.batch import Array
from stream_topk.batch.outcome import ABOVE, INVALID
from stream_topk.metrics.counts.counted import Counted
from stream_topk.metrics.counts.summed import Entries, Summed
from stream_topk.metrics.counts.sums import REST, Sums
from stream_topk.metrics.ranking.reduction import mistaken
from stream_topk.settings.counting import Counting


class Confusions(Summed):
    """A key is the two 64-bit keys of a mistake. All other labelled cases are under REST."""

    name = "confusions"
    key_words, stratum_words = 4, 0
    most_in_lifetime, most_in_bucket = 2**17, 2**12

    @staticmethod
    def is_on(settings: Counting) -> bool:
        return settings.diagnose

    def entries(self, cases: Counted) -> Entries | None:
        if cases.mistakes is None:
            return None
        labelled = cases.outcomes[:, ABOVE] >= INVALID
        if not isinstance(cases.time, int):
            rows = np.flatnonzero(labelled)
            return Entries(
                rows, cases.mistakes.take(rows, 0).view(np.int32), np.ones((len(rows), 1))
            )
        # One entry stands for all the cases that were right, which are most.
        rows = mistaken(cases.outcomes)
        pairs, counts = np.full((len(rows) + 1, 2), REST, np.int64), np.ones((len(rows) + 1, 1))
        pairs[1:], counts[0] = cases.mistakes.take(rows, 0), np.count_nonzero(labelled) - len(rows)
        return Entries(None, pairs.view(np.int32), counts) if counts[0] or len(rows) else None

    def commonest(self, count: int) -> Array:
        """The keys of the commonest mistakes, a pair in each row."""
        self.settle()
        return self.lifetime.keys[(-self.lifetime.values[:, 0]).argsort()[:count]].view(np.int64)


def confusion_frame(
    present: Sums,
    baseline: Sums | None,
    spell: Callable[[Array], list[Any]],
    most: int | None = None,
) -> pl.DataFrame:
    """The mistakes that occur at present, the commonest or the most grown first."""
    both = Sums(Confusions.key_words, 2)
    both.add(present.keys, present.values * [1, 0])
    if baseline is not None:
        both.add(baseline.keys, baseline.values * [0, 1])
    pairs, cases = both.keys.view(np.int64), both.values
    with np.errstate(invalid="ignore"):
        shares = cases / cases.sum(0)
    shown = np.flatnonzero((cases[:, 0] > 0) & (pairs[:, 0] != pairs[:, 1]))
    growth = (shares[:, 0] - np.nan_to_num(shares[:, 1]))[shown]
    shown = shown[np.lexsort((pairs[shown, 1], pairs[shown, 0], -growth))][:most]
    texts = typed_alike(spell(pairs[shown].ravel()))
    columns: dict[str, Array | pl.Series] = {
        "label": texts.gather_every(2),
        "predicted": texts.gather_every(2, 1),
        "cases": cases[shown, 0].astype(np.int64),
        "share": shares[shown, 0],
    }
    if baseline is not None:
        columns["baseline_share"] = shares[shown, 1]
    return pl.DataFrame(columns, nan_to_null=True)


def typed_alike(values: Sequence[Any]) -> pl.Series:
    """Integers if all were given as integers, and otherwise text."""
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {int}:
        return pl.Series(values, dtype=pl.Int64)
    return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
