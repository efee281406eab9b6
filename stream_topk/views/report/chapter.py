"""The report on one stream: its findings, and its sections of tables and charts."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from stream_topk.metrics.evaluator import Evaluator
from stream_topk.settings.names import ALL, DEFAULT_STREAM
from stream_topk.views import charts, tables
from stream_topk.views.charts import Chart, ChartRow
from stream_topk.views.ranks import rank_bands, rank_table
from stream_topk.views.report import diagnosis, figures
from stream_topk.views.report.findings import alarms, comparison, counting_rules, findings
from stream_topk.views.report.subject import Subject
from stream_topk.views.selection import natural_order, worst_first
from stream_topk.views.text import count, distinct, percent
from stream_topk.views.time_chart import over_time
from stream_topk.views.trend import labelled_buckets, trend
from stream_topk.views.why_tables import confusion_table, culprit_table, explain_table, miss_table


class Tile(NamedTuple):
    """The total at one k, and what it is compared with, in words."""

    row: ChartRow
    compared: str = ""
    is_worse: bool = False


@dataclass
class Section:
    """A table, under the charts that show the same figures."""

    table: tables.Table
    figures: dict[str, Chart] = field(default_factory=dict)
    """By caption."""
    drawings: list[list[diagnosis.Drawing]] = field(default_factory=list)


@dataclass
class Chapter:
    """The report on one stream."""

    title: str
    is_paging: bool
    alarms: list[str]
    findings: list[str]
    tiles: list[Tile]
    sections: list[Section]
    rules: list[str]


def chapter(subject: Subject, alone: bool = True) -> Chapter:
    evaluator, baseline, window = subject.evaluator, subject.baseline, subject.window
    settings = evaluator.settings
    snapshot = natural_order(evaluator.snapshot(baseline).filter(window=window))
    moved = None
    if isinstance(baseline, Evaluator) and window == ALL and tables.has_baseline(snapshot):
        moved = evaluator.explain(baseline)
    culprits = diagnosis.culprits_of(subject)
    return Chapter(
        title="" if alone and subject.stream == DEFAULT_STREAM else distinct(subject.stream),
        is_paging=bool(subject.pages),
        alarms=list(alarms(subject)),
        findings=list(findings(subject, snapshot.filter(k=settings.k[0]), moved, culprits)),
        tiles=[_tile(subject, row) for row in tables.overall(snapshot).to_dicts()],
        sections=list(_sections(subject, snapshot, moved, culprits)),
        rules=counting_rules(settings),
    )


def _tile(subject: Subject, row: ChartRow) -> Tile:
    if row.get("drop") is None:
        return Tile(row)
    words = f"{comparison(subject, row, 1)} ({percent(row['baseline'], 1)}%)"
    if isinstance(subject.baseline, tuple):
        return Tile(row, f"All cases together are {words}")
    return Tile(row, words, row["drop_low"] > 0)


def _sections(
    subject: Subject,
    snapshot: pl.DataFrame,
    moved: pl.DataFrame | None,
    culprits: pl.DataFrame | None,
) -> Iterator[Section]:
    evaluator, window, settings = subject.evaluator, subject.window, subject.evaluator.settings
    accuracy = tables.snapshot_table(snapshot, settings, subject.compared_with, evaluator.audit())
    if not snapshot["n"].sum():
        yield Section(accuracy)
        return
    if moved is not None and moved.height:
        yield Section(explain_table(moved))
    if culprits is not None and culprits.height:
        yield Section(culprit_table(culprits))

    numeric = figures.numeric_names(snapshot)
    chosen, which = _charted(snapshot.filter(~pl.col("by").is_in(numeric), k=settings.k[0]))

    def charted(frame: pl.DataFrame) -> pl.DataFrame:
        return chosen.join(frame, on=["by", "stratum"], maintain_order="left_right")

    drawn = {
        f"Accuracy against {distinct(by)}": figures.against_number(
            snapshot, by, settings.confidence
        )
        for by in numeric
    }
    if chosen.height > 1 or not numeric:
        drawn |= _stratum_figures(subject, charted(snapshot), which)
    yield Section(accuracy, drawn | _time_figure(subject, snapshot))
    if "label" in snapshot["by"]:
        yield Section(tables.macro_table(evaluator.macro("label").filter(window=window), "label"))

    modes = _marked(evaluator.failure_modes(window), snapshot)
    shares = figures.failure_shares(charted(modes))
    yield Section(tables.failure_table(modes), {f"Where the answer ranked{which}": shares})

    bands = rank_bands(evaluator.rank_distribution(window), settings.depth)
    ranks = charts.rank_shares(tables.overall(bands))
    ranks = figures.titled(ranks, "Rank of the answer", "Share of labelled cases")
    yield Section(rank_table(_marked(bands, snapshot)), {"Rank of the answer, all cases": ranks})

    if settings.diagnose:
        if (confusions := diagnosis.confusions_of(subject)).height:
            yield Section(confusion_table(confusions))
        misses = diagnosis.misses_of(subject, culprits)
        if not subject.is_timed:
            misses = misses.drop("time")
        if misses.select("id", "label").count().sum_horizontal().item():
            yield Section(miss_table(misses), drawings=diagnosis.drawings_of(subject, misses))


def _charted(rows: pl.DataFrame) -> tuple[pl.DataFrame, str]:
    """The total and the strata that charts show, in order, and the words for that choice."""
    strata = worst_first(rows).filter(pl.col("n") > 0)
    if (shown := figures.fitting(strata)).height == strata.height:
        return rows.filter(pl.col("n") > 0).select("by", "stratum"), ""
    bar = "baseline" if tables.has_baseline(rows) else "total"
    which = f": the {shown.height} of {count(strata.height)} strata worst against the {bar}"
    return pl.concat([tables.overall(rows), shown]).select("by", "stratum"), which


def _stratum_figures(subject: Subject, shown: pl.DataFrame, which: str) -> dict[str, Chart]:
    drawn = {f"Accuracy{which}": figures.by_stratum(shown, figures.ACCURACY)}
    if not tables.has_baseline(shown):
        return drawn
    if isinstance(subject.baseline, tuple):
        # A reference stratum is no distance from itself, with no doubt about it.
        other = (pl.col("by") != subject.baseline[0]) | (pl.col("stratum") != subject.baseline[1])
        shown = shown.with_columns(pl.when(other).then(pl.col("^.*drop_(low|high)$")))
    name = tables.baseline_name(subject.compared_with)
    return drawn | {
        f"Absolute drop from {name}": figures.by_stratum(shown, figures.DROP),
        f"Relative drop from {name}": figures.by_stratum(shown, figures.RELATIVE_DROP),
    }


def _time_figure(subject: Subject, snapshot: pl.DataFrame) -> dict[str, Chart]:
    if subject.history is None or subject.window != ALL:
        return {}
    settings = subject.evaluator.settings
    buckets = labelled_buckets(subject.history, subject.stream, [(ALL, ALL)], settings.k[0])
    if (points := trend(buckets, (ALL, ALL), settings.confidence)).height < 2:
        return {}
    total = tables.overall(snapshot).row(0, named=True)
    notes = [(each.time, each.text) for each in subject.annotations]
    figure = over_time(points, total, subject.events, annotations=notes)
    name = f"Top-{settings.k[0]} accuracy"
    return {f"{name} over time": figures.titled(figure, "Time of prediction (UTC)", name)}


def _marked(frame: pl.DataFrame, snapshot: pl.DataFrame) -> pl.DataFrame:
    """In the snapshot's order, with its marks of thin strata."""
    keys = ["by", "stratum"]
    thin = snapshot.select(*keys, "low_sample").unique(keys, maintain_order=True)
    marked = frame.join(thin, on=keys, how="left").with_columns(
        pl.col("low_sample").fill_null(True)
    )
    return natural_order(marked)
