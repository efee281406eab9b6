"""A comparison of two models as a table."""

from typing import Any

import polars as pl

from stream_topk.metrics.compare.rows import UNDECIDED, Comparison
from stream_topk.settings.names import ALL
from stream_topk.views.tables import Column, Table
from stream_topk.views.text import NOTHING, count, inert, interval, percent, plural, stratum_name

_MOST_UNDECIDED_STRATA = 20


def comparison_table(comparison: Comparison) -> Table:
    """The overall rows, then the strata that got worse, then the rest unless they are many."""
    frame, summary = comparison
    notes = [inert(note) for note in summary.notes]
    strata = frame.filter(pl.col("by") != ALL)
    worst = pl.col("difference").min().over("by", "stratum")
    decided = strata.filter(pl.col("verdict") != UNDECIDED).sort(worst, maintain_order=True)
    undecided = strata.filter(verdict=UNDECIDED)
    if undecided.n_unique(["by", "stratum"]) > _MOST_UNDECIDED_STRATA:
        notes.append(
            f"Not shown: {plural(undecided.height, 'undecided row')}; --json has them all."
        )
        undecided = undecided.clear()
    rows = pl.concat([frame.filter(by=ALL), decided, undecided]).to_dicts()

    def column(head: str, name: str, shown: Any = percent) -> Column:
        return Column(head, [shown(row[name]) for row in rows])

    names = [stratum_name(row["by"], row["stratum"]) for row in rows]
    keys = [Column("stratum", names, numeric=False), column("k", "k", str)]
    counts = [column("n", "n", count), column("A %", "accuracy_a"), column("B %", "accuracy_b")]
    if summary.design != "canary":
        counts += [column("only A", "only_a", count), column("only B", "only_b", count)]
    test = [
        column("B - A", "difference"),
        Column("interval", [interval(row["low"], row["high"]) for row in rows]),
        column("adjusted p", "p_adjusted", lambda p: NOTHING if p is None else f"{p:.2g}"),
        Column("verdict", [row["verdict"] for row in rows], numeric=False),
    ]
    title = f"{inert(summary.b)} against {inert(summary.a)} ({summary.design})"
    return Table(title, keys, [counts, test], notes)
