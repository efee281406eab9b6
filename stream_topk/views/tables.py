"""Frames as tables of text with footnotes. The terminal, Markdown and HTML only lay them out."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from stream_topk.settings.counting import Counting
from stream_topk.settings.names import ALL, DEFAULT_STREAM
from stream_topk.views.text import (
    NOTHING,
    count,
    inert,
    interval,
    percent,
    stratum_name,
)

FAILURE_MODES = {
    "first": "First",
    "near_miss": "Near miss",
    "far_down": "Far down",
    "absent": "Absent",
    "invalid": "Invalid",
}
AUDIT_COLUMNS = {
    "tied": "tied with a wrong candidate",
    "absent": "without the answer among the candidates (misses)",
    "invalid": "with NaN scores (misses)",
    "unlabelled": "unlabelled (not in n)",
    "pending": "waiting for a label (not in n)",
    "expired": "whose label never came (not in n)",
}
IS_ESTIMATED = pl.col("estimate").is_not_null() & (pl.col("coverage") < 1)
"""Where every label is in, the estimate only repeats the measurement."""
_RANKING = {"recall": "Recall", "ndcg": "nDCG"}


@dataclass
class Column:
    """One column of a table, as text."""

    head: str
    cells: list[str]
    numeric: bool = True


@dataclass
class Table:
    """Text that is ready for a terminal, Markdown, LaTeX or HTML to lay out."""

    title: str
    keys: list[Column]
    """The columns that say what a row is about."""
    groups: list[list[Column]]
    """The figures. A narrow terminal shows one group at a time."""
    notes: list[str] = field(default_factory=list)
    source: pl.DataFrame | None = None
    """The frame behind it, unrounded, for saving as CSV."""

    @property
    def columns(self) -> list[Column]:
        return [*self.keys, *(column for group in self.groups for column in group)]

    @property
    def rows(self) -> list[tuple[str, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))


def overall(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.filter(by=ALL, stratum=ALL)


def has_baseline(frame: pl.DataFrame) -> bool:
    return "baseline" in frame.columns and frame["baseline"].is_not_null().any()


def has_estimates(frame: pl.DataFrame) -> bool:
    return "estimate" in frame.columns and not frame.filter(IS_ESTIMATED).is_empty()


def snapshot_table(
    frame: pl.DataFrame,
    settings: Counting | None = None,
    baseline: object = None,
    audit: Mapping[str, int] | None = None,
) -> Table:
    """Accuracy, and the drop where there is a baseline, one line for each row of a snapshot."""
    level = f"{100 * settings.confidence:g}% " if settings else ""
    accuracy = [
        spelt(frame, "n", "n", count),
        spelt(frame, "Hits", "hits", count),
        with_interval(frame, f"Accuracy [{level}CI]", "accuracy", "low", "high"),
    ]
    if "anytime_low" in frame.columns:
        bounds = frame.select("anytime_low", "anytime_high").iter_rows()
        accuracy.append(Column("Anytime CI", [interval(*pair) or NOTHING for pair in bounds]))
    notes = [f"Accuracy in %, with {level}Wilson intervals."]
    if has_baseline(frame):
        groups = [accuracy, _drop_columns(frame, baseline)]
        notes.append(
            f"Drop: from {baseline_name(baseline)}, in points (Newcombe interval). "
            "Relative drop: in % of the baseline (MOVER interval). Positive is worse."
        )
    else:
        mrr = spelt(frame, "MRR", "mrr", _mean)
        groups = [accuracy, [spelt(frame, "Chance", "chance", percent), mrr]]
    if ranking := [name for name in _RANKING if name in frame.columns]:
        groups.append([spelt(frame, _RANKING[name], name, _mean) for name in ranking])
        notes.append(
            f"{' and '.join(_RANKING[name] for name in ranking)}: cut off at k, from 0 to 1."
        )
    if has_estimates(frame):
        groups.append(_estimate_columns(frame))
        notes.append(
            "~ Estimated, not measured: accuracy over all cases, labelled or not, judged from the "
            "model's confidence and any labels. It cannot see a change in the right answers."
        )
    elif "estimate_note" in frame.columns:
        reasons = overall(frame).filter(n=0)["estimate_note"].drop_nulls().head(1)
        notes += [f"No estimate: {inert(reason)}." for reason in reasons]
    if frame["low_sample"].any():
        notes.append("* Fewer than 30 labelled cases: too few to rely on.")
    if "baseline_note" in frame.columns:
        reasons = frame["baseline_note"].drop_nulls().unique(maintain_order=True)
        notes += [f"Baseline: {inert(reason)}." for reason in reasons.head(10)]
    notes += audit_notes(frame, audit)
    if settings and frame["tied"].sum():
        notes.append(f"Ties are counted by the rule {settings.ties!r}.")
    return Table("Top-k accuracy", key_columns(frame), groups, notes, frame)


def audit_notes(frame: pl.DataFrame, audit: Mapping[str, int] | None = None) -> list[str]:
    """What happened to the cases that were not plain hits or misses."""
    notes = []
    totals = overall(frame)
    if ALL in totals["window"]:
        totals = totals.filter(window=ALL)
    several = "stream" in frame.columns and frame["stream"].n_unique() > 1
    for row in totals.filter(pl.col("k") == pl.col("k").min()).iter_rows(named=True):
        model = f" of {inert(row['stream'])}" if several else ""
        parts = [f"{count(row[name])} {what}" for name, what in AUDIT_COLUMNS.items() if row[name]]
        if parts:
            notes.append(f"Cases{model}: {'; '.join(parts)}.")
        if row["n"] and row.get("coverage") is not None and row["coverage"] < 1:
            notes.append(
                f"Labels cover {percent(row['coverage'])}% of cases{model}, so top-{row['k']} "
                f"over all of them lies between {percent(row['accuracy_worst'])} and "
                f"{percent(row['accuracy_best'])}."
            )
    events = [f"{name.replace('_', ' ')} {count(n)}" for name, n in (audit or {}).items() if n]
    return [*notes, f"Audit: {'; '.join(events)}."] if events else notes


def failure_table(frame: pl.DataFrame) -> Table:
    """Where the answer ranked, from `Evaluator.failure_modes`."""
    shares = frame.with_columns(pl.col(*FAILURE_MODES, "tied") / pl.col("n"))
    modes = [spelt(shares, head, name, percent) for name, head in FAILURE_MODES.items()]
    figures = [spelt(frame, "n", "n", count), *modes, spelt(shares, "Tied", "tied", percent)]
    note = (
        "In % of labelled cases. Near miss: not first, but within the largest k. Far down: below "
        "that. Absent: not a candidate. Invalid: NaN scores. These add up to 100; tied cases are "
        "among them."
    )
    return Table("Failure modes", key_columns(frame), [figures], [note], frame)


def macro_table(frame: pl.DataFrame, by: str) -> Table:
    """The mean over the strata of one name, from `Evaluator.macro`."""
    keys = [*_window_columns(frame), spelt(frame, "k", "k", str)]
    figures = [
        spelt(frame, "Strata", "strata", count),
        with_interval(frame, "Macro accuracy [CI]", "accuracy", "low", "high"),
    ]
    note = f"The mean accuracy over the values of {inert(by)}, in %. Each counts the same."
    return Table("Macro average", keys, [figures], [note], frame)


def frame_table(frame: pl.DataFrame, title: str = "") -> Table:
    """Any frame, column for column."""
    columns = [
        Column(inert(series.name), [_cell(value) for value in series], series.dtype.is_numeric())
        for series in frame
    ]
    return Table(title, [], [columns], source=frame)


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.4f}".rstrip("0").removesuffix(".")
    return NOTHING if value is None else inert(value)


def _mean(value: float | None) -> str:
    return NOTHING if value is None else f"{value:.4f}"


def _window_columns(frame: pl.DataFrame) -> list[Column]:
    return [
        Column(head, [inert(value) for value in frame[name]], numeric=False)
        for name, head, usual in [("stream", "Model", DEFAULT_STREAM), ("window", "Window", ALL)]
        if name in frame.columns and (frame[name] != usual).any()
    ]


def key_columns(frame: pl.DataFrame) -> list[Column]:
    keys = _window_columns(frame)
    thin = frame["low_sample"] if "low_sample" in frame.columns else [False] * frame.height
    names = [
        stratum_name(by, stratum) + " *" * is_thin
        for by, stratum, is_thin in zip(frame["by"], frame["stratum"], thin, strict=True)
    ]
    keys.append(Column("Stratum", names, numeric=False))
    return [*keys, spelt(frame, "k", "k", str)] if "k" in frame.columns else keys


def spelt(frame: pl.DataFrame, head: str, name: str, spell: Callable[[Any], str]) -> Column:
    return Column(head, [spell(value) for value in frame[name].to_list()])


def with_interval(frame: pl.DataFrame, head: str, value: str, low: str, high: str) -> Column:
    """Values with their intervals, padded so that both line up in a fixed-width font."""
    values = spelt(frame, head, value, percent).cells
    intervals = [interval(*pair) for pair in frame.select(low, high).iter_rows()]
    width = _longest(intervals)
    return Column(head, [f"{v} {i:<{width}}" for v, i in zip(values, intervals, strict=True)])


def _longest(cells: Iterable[str]) -> int:
    return max(map(len, cells), default=0)


def _estimate_columns(frame: pl.DataFrame) -> list[Column]:
    """To one decimal and marked, so that a copied cell still cannot pass for a measurement."""
    rows = frame.select(IS_ESTIMATED.alias("shown"), "estimate", "estimate_low", "estimate_high")
    cells = [
        f"~{percent(value, 1)} {interval(low, high, 1)}" if shown else NOTHING
        for shown, value, low, high in rows.iter_rows()
    ]
    return [spelt(frame, "Labelled %", "coverage", percent), Column("Estimated [range]", cells)]


def _drop_columns(frame: pl.DataFrame, baseline: object) -> list[Column]:
    columns = [
        with_interval(frame, head, name, f"{name}_low", f"{name}_high")
        for name, head in [("drop", "Drop [CI]"), ("relative_drop", "Relative drop [CI]")]
    ]
    if not isinstance(baseline, tuple):
        return [spelt(frame, "Baseline", "baseline", percent), *columns]
    for row, key in enumerate(frame.select("by", "stratum").iter_rows()):
        if key == baseline:
            for column in columns:
                column.cells[row] = "reference"
    return columns


def baseline_name(baseline: object) -> str:
    """A saved run may be given by its name."""
    if isinstance(baseline, tuple):
        return stratum_name(*map(str, baseline))
    if isinstance(baseline, Mapping):
        return "the published figure"
    if isinstance(baseline, Path | str):
        return f"the earlier run {inert(baseline)}"
    # Importing Evaluator would load the compiler into every command that prints a table.
    return "the earlier run" if hasattr(baseline, "snapshot") else "the baseline"
