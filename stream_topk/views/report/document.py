"""A run as one document: the same sections in HTML, with charts, or in Markdown."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import polars as pl

from stream_topk.metrics.evaluator import Evaluator
from stream_topk.settings.counting import Counting
from stream_topk.settings.names import ALL, DEFAULT_STREAM
from stream_topk.views import charts, markdown, tables
from stream_topk.views.markup import asset, content_policy, templates
from stream_topk.views.ranks import rank_bands, rank_table
from stream_topk.views.selection import worst_first
from stream_topk.views.status import window_name
from stream_topk.views.text import count, inert, interval, moment, percent, plural, stratum_name
from stream_topk.views.time_chart import over_time
from stream_topk.views.trend import labelled_buckets, trend
from stream_topk.views.why_tables import explain_table

CHARTED_STRATA = 16
_TIE_RULES = {
    "expected": "the average over all orders of the tied candidates, so hits can be fractional",
    "optimistic": "the answer is put first among them",
    "pessimistic": "the answer is put last among them",
    "first": "they keep their listed order",
}


@dataclass
class Section:
    table: tables.Table
    figures: dict[str, charts.Figure] = field(default_factory=dict)
    """By caption."""


@dataclass
class Chapter:
    """The report on one model."""

    title: str
    findings: list[str]
    totals: list[dict[str, Any]]
    sections: list[Section]
    rules: list[str]


def chapter(
    stream: str,
    evaluator: Evaluator,
    baseline: Any = None,
    history: pl.LazyFrame | None = None,
    window: str = ALL,
    firing: Sequence[str] = (),
) -> Chapter:
    """`firing` holds the messages of the model's open pages."""
    settings = evaluator.settings
    snapshot = evaluator.snapshot(baseline).filter(window=window)
    worst = worst_first(snapshot.filter(k=settings.k[0]))
    chosen = pl.concat([tables.overall(snapshot), worst.head(CHARTED_STRATA)], how="vertical")

    def charted(frame: pl.DataFrame) -> pl.DataFrame:
        return frame.join(chosen, on=["by", "stratum"], how="semi", maintain_order="left")

    some = f", the {CHARTED_STRATA} worst strata" if worst.height > CHARTED_STRATA else ""
    shown, totals = charted(snapshot), tables.overall(snapshot).to_dicts()
    figures = {f"Accuracy{some}": charts.by_stratum(shown, "accuracy", "low", "high")}
    if tables.has_baseline(snapshot):
        shown = _without_own_interval(shown, baseline)
        for name, caption in [("drop", "Absolute drop"), ("relative_drop", "Relative drop")]:
            figures[caption] = charts.by_stratum(shown, name, f"{name}_low", f"{name}_high")
    if history is not None and window == ALL:
        buckets = labelled_buckets(history, stream, [(ALL, ALL)], settings.k[0])
        if (points := trend(buckets, (ALL, ALL), settings.confidence)).height > 1:
            caption = f"Top-{settings.k[0]} accuracy over time, UTC"
            figures[caption] = over_time(points, totals[0])
    accuracy = tables.snapshot_table(snapshot, settings, baseline, evaluator.audit())
    sections = [Section(accuracy, figures)]

    explicable = isinstance(baseline, Evaluator) and window == ALL
    if explicable and (moved := evaluator.explain(baseline)).height:
        sections.append(Section(explain_table(moved)))
    modes = _with_thin_marks(evaluator.failure_modes(window), snapshot)
    figures = {f"Share of labelled cases{some}": charts.failure_shares(charted(modes))}
    sections.append(Section(tables.failure_table(modes), figures))

    bands = rank_bands(evaluator.rank_distribution(window), settings.depth)
    figures = {"Rank of the answer, all cases": charts.rank_shares(tables.overall(bands))}
    sections.append(Section(rank_table(_with_thin_marks(bands, snapshot)), figures))

    title = "" if stream == DEFAULT_STREAM else inert(stream)
    findings = list(_findings(totals[0], worst, baseline))
    if firing:
        # Totals since the start hide a model that broke lately.
        findings.insert(0, f"{plural(len(firing), 'page')} firing. {inert(firing[0])}")
    return Chapter(title, findings, totals, sections, counting_rules(settings))


def as_html(source: str, chapters: list[Chapter]) -> str:
    """One file that needs no network. Its policy lets only its own two scripts run."""
    scripts = [asset("plotly.js"), asset("charts.js")]
    digests = (base64.b64encode(hashlib.sha256(s.encode()).digest()).decode() for s in scripts)
    return templates.get_template("report.html").render(
        origin=_origin(source),
        chapters=chapters,
        style=asset("page.css"),
        scripts=scripts,
        policy=content_policy(" ".join(f"'sha256-{digest}'" for digest in digests), "data:"),
    )


def as_markdown(source: str, chapters: list[Chapter]) -> str:
    blocks = ["# Top-k accuracy report", markdown.escape(_origin(source))]
    for part in chapters:
        level = "###" if part.title else "##"
        if part.title:
            blocks.append(f"## {markdown.escape(part.title)}")
        blocks += map(markdown.escape, part.findings)
        for section in part.sections:
            blocks += [f"{level} {section.table.title}", markdown.table(section.table)]
        rules = "\n".join(f"- {markdown.escape(rule)}" for rule in part.rules)
        blocks += [f"{level} Counting rules", rules]
    return "\n\n".join(blocks) + "\n"


def counting_rules(settings: Counting) -> list[str]:
    """How these figures were counted, as sentences for a methods section."""
    repeats = "only its best copy counts" if settings.dedupe else "each copy takes a place"
    matching = {None: "exactly as given", "smiles": "as canonical SMILES (RDKit)"}
    return [
        "Rank is 1 plus the number of candidates scoring higher. A hit at k has rank k or less.",
        "Where a case has several right answers, the best-ranked one counts.",
        f"Ties with the answer ({settings.ties}): {_TIE_RULES[settings.ties]}.",
        f"When a candidate repeats, {repeats}. A case is one hit at most.",
        "Labels and candidates are compared "
        f"{matching.get(settings.match, 'in the canonical form of a custom function')}.",
        "A case with a NaN score, or whose answer is not a candidate, is a miss at every k.",
        "A case without a label is left out of n, and counted in the notes.",
        f"Intervals are at {100 * settings.confidence:g}%, and take cases as independent: Wilson "
        "for accuracy, Newcombe for the drop, MOVER for the relative drop.",
    ]


def _origin(source: str) -> str:
    return f"From {inert(source)}, written {moment(datetime.now(UTC))} by stream-topk."


def _without_own_interval(snapshot: pl.DataFrame, baseline: Any) -> pl.DataFrame:
    """A reference stratum is no distance from itself, with no doubt about it."""
    if not isinstance(baseline, tuple):
        return snapshot
    other = (pl.col("by") != baseline[0]) | (pl.col("stratum") != baseline[1])
    return snapshot.with_columns(pl.when(other).then(pl.col("^.*drop_(low|high)$")))


def _with_thin_marks(frame: pl.DataFrame, snapshot: pl.DataFrame) -> pl.DataFrame:
    thin = snapshot.select("by", "stratum", "low_sample").unique(["by", "stratum"])
    marked = frame.join(thin, on=["by", "stratum"], how="left", maintain_order="left")
    return marked.with_columns(pl.col("low_sample").fill_null(True))


def _findings(total: dict[str, Any], worst: pl.DataFrame, baseline: Any) -> Iterator[str]:
    if not total["n"]:
        yield f"No labelled cases {window_name(total['window'])}, so accuracy is unknown."
        return
    period = "" if total["window"] == ALL else f" {window_name(total['window'])}"
    yield f"Top-{total['k']} accuracy is {_reading(total)}{period}."
    if total["invalid"]:
        share = percent(total["invalid"] / total["n"])
        yield f"Scores hold NaN in {plural(total['invalid'], 'case')} ({share}%), all misses."
    if unlabelled := total["unlabelled"] + total["pending"] + total["expired"]:
        yield f"Left out for want of a label: {plural(unlabelled, 'case')}."
    for row in worst.filter(pl.col("n") > 0).head(1).iter_rows(named=True):
        drop = ""
        if (row.get("drop") or 0) > 0:
            drop = (
                f": {percent(row['drop'])} points {interval(row['drop_low'], row['drop_high'])} "
                f"below {tables.baseline_name(baseline)}, a relative drop of "
                f"{percent(row['relative_drop'])}%"
            )
        name = stratum_name(row["by"], row["stratum"])
        yield f"The weakest stratum is {name}, with {_reading(row)}{drop}."
    if thin := worst.filter("low_sample").height:
        yield f"Too thin to rely on, and marked *: {count(thin)} of {count(worst.height)} strata."


def _reading(row: dict[str, Any]) -> str:
    bounds = interval(row["low"], row["high"])
    return f"{percent(row['accuracy'])}% {bounds} on {plural(row['n'], 'case')}"
