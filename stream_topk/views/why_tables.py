"""Why accuracy fell, as tables: what moved the total, the culprits, confusions and misses."""

from typing import Any

import polars as pl

from stream_topk.views.tables import Column, Table, key_columns, spelt
from stream_topk.views.text import NOTHING, count, distinct, inert, moment, percent, plural

_MISS_COLUMNS = ("id", "time", "label", "rank", "candidates")
_CANDIDATES_SHOWN = 3


def explain_table(frame: pl.DataFrame, top: int = 10) -> Table:
    """Why the total moved, from `Evaluator.explain`, at its smallest k."""
    frame = frame.filter(pl.col("k") == pl.col("k").min())
    # A stratum's growth costs only as far as it is below average. The sums over a name stay.
    weighted = pl.col("share") * pl.col("accuracy"), pl.col("baseline_share") * pl.col("baseline")
    average = (weighted[0].sum() + weighted[1].sum()).over("by") / 2
    growth = pl.col("share") - pl.col("baseline_share")
    frame = frame.with_columns(mix=pl.col("mix") - growth * average)
    frame = frame.sort("hits_lost", descending=True, nulls_last=True, maintain_order=True)
    shown = frame.head(top)
    before_and_after = [
        spelt(shown, head, name, percent)
        for name, head in [
            ("baseline_share", "Share before"),
            ("share", "Share now"),
            ("baseline", "Accuracy before"),
            ("accuracy", "Accuracy now"),
        ]
    ]
    effects = [
        spelt(shown, "Mix", "mix", percent),
        spelt(shown, "Within", "within", percent),
        spelt(shown, "Hits lost", "hits_lost", _whole),
    ]
    notes = [
        f"By {inert(by)}: the total moved {percent(mix + within)} points, {percent(mix)} from "
        f"traffic mix and {percent(within)} within strata."
        for by, mix, within in moves_by_name(frame).iter_rows()
    ]
    notes.append(
        "Shares and accuracy in %. Mix and Within: the points that a stratum added to the total, "
        "by changing its share and by changing its accuracy. Hits lost is both, in cases."
    )
    if frame.height > top:
        strata = plural(frame.height, "stratum", "strata")
        notes.append(f"The {top} costliest of {strata}, by hits lost.")
    groups = [before_and_after, effects]
    return Table("Why the total moved", key_columns(shown), groups, notes, frame)


def moves_by_name(frame: pl.DataFrame) -> pl.DataFrame:
    """`by`, and the sums of `mix` and `within` over its strata, for the rows of one k."""
    return frame.group_by("by", maintain_order=True).agg(pl.col("mix", "within").sum())


def culprit_table(frame: pl.DataFrame) -> Table:
    """From `Evaluator.culprits`."""
    figures = [
        spelt(frame, "n", "n", count),
        spelt(frame, "Accuracy before", "baseline", percent),
        spelt(frame, "Accuracy now", "accuracy", percent),
        spelt(frame, "Hits lost", "hits_lost", _whole),
    ]
    note = "The smallest groups of cases that explain the drop, best first. Accuracy in %."
    notes = [note if frame.height else "No one group of cases clearly explains a drop."]
    return Table("Culprits", key_columns(frame), [figures], notes, frame)


def confusion_table(frame: pl.DataFrame, top: int = 10) -> Table:
    """From `Evaluator.confusions`."""
    shown, compared = frame.head(top), "baseline_share" in frame.columns
    keys = [_words(shown, "Label", "label"), _words(shown, "Predicted", "predicted")]
    figures = [spelt(shown, "Cases", "cases", _whole)]
    if compared:
        figures.append(spelt(shown, "Share before", "baseline_share", percent))
    figures.append(spelt(shown, "Share now" if compared else "Share", "share", percent))
    order = "that grew most" if compared else "that are most common"
    note = f"The wrong first answers {order}. Shares are in % of labelled cases."
    return Table("Confusions", keys, [figures], [note], frame)


def miss_table(frame: pl.DataFrame, top: int = 10) -> Table:
    """From `Evaluator.misses`. A column that holds nothing is left out."""
    shown = frame.head(top)
    known = [name for name in shown.columns if shown[name].is_not_null().any()]
    keys = [_words(shown, "Id", "id")] if "id" in known else []
    # One time for all is that of reading a file which has none.
    if "time" in known and len(set(times := [moment(time) for time in shown["time"]])) > 1:
        keys.append(Column("Time", times, numeric=False))
    answers = [_words(shown, "Label", "label")] if "label" in known else []
    answers.append(spelt(shown, "Rank", "rank", count))
    if "candidates" in known:
        best = shown.select(pl.col("candidates").list.head(_CANDIDATES_SHOWN))
        answers.append(_words(best, "Best candidates", "candidates"))
    strata = [_words(shown, inert(name), name) for name in known if name not in _MISS_COLUMNS]
    note = (
        f"A sample of recent misses at the smallest k. A rank of {NOTHING} is absent or far down."
    )
    return Table("Sampled misses", keys, [answers, strata] if strata else [answers], [note], frame)


def _words(frame: pl.DataFrame, head: str, name: str) -> Column:
    return Column(head, [_text(value) for value in frame[name].to_list()], numeric=False)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return NOTHING if value is None else distinct(str(value))


def _whole(value: float | None) -> str:
    return count(None if value is None else round(value))
