"""The sentences that open a report. People quote them, so each must be true by itself."""

from collections.abc import Iterator
from datetime import UTC, datetime

import polars as pl

from stream_topk.metrics.counts.strata import strata_in
from stream_topk.metrics.evaluator import Evaluator
from stream_topk.metrics.figures.frames import LOW_SAMPLE
from stream_topk.settings.counting import Counting
from stream_topk.settings.names import ALL
from stream_topk.views import tables
from stream_topk.views.charts import ChartRow
from stream_topk.views.phrases import window_name
from stream_topk.views.report.subject import Subject
from stream_topk.views.text import (
    LEFT_TO_RIGHT,
    count,
    distinct,
    inert,
    interval,
    is_right_to_left,
    moment,
    percent,
    plural,
    stratum_name,
)
from stream_topk.views.why_tables import moves_by_name

MANY_STRATA = 20
"""From here on, one of them is expected to fall outside its interval by chance."""

_TIE_RULES = {
    "expected": "the average over all orders of the tied candidates, so hits can be fractional",
    "optimistic": "the answer is put first among them",
    "pessimistic": "the answer is put last among them",
    "first": "they keep their listed order",
}
_MATCHING: dict[object, str] = {
    None: "exactly as given",
    "smiles": "as canonical SMILES (RDKit)",
    "smiles-flat": "as canonical SMILES without stereochemistry (RDKit)",
    "inchikey14": "by the first block of their InChIKey (RDKit)",
}


def alarms(subject: Subject) -> Iterator[str]:
    """What comes before any figure. Totals since the start hide a model that broke lately."""
    if pages := subject.pages:
        yield f"{plural(len(pages), 'page')} firing. {inert(pages[0].message)}"
    for doubt in subject.doubts:
        yield f"Do not trust the drops: {inert(doubt)}."


def findings(
    subject: Subject, rows: pl.DataFrame, moved: pl.DataFrame | None, culprits: pl.DataFrame | None
) -> Iterator[str]:
    """`rows` is the snapshot at its smallest k, and `moved` the explanation of the total."""
    total = tables.overall(rows).row(0, named=True)
    yield from _total(subject, total)
    if not total["n"]:
        return
    if moved is not None:
        yield from _why(moved.filter(k=total["k"]), total)
    for row in [] if culprits is None else culprits.head(1).to_dicts():
        group = " and ".join(_name(*part) for part in strata_in(row["by"], row["stratum"]))
        yield (
            f"The culprit, the smallest group that explains most, is {group}: from "
            f"{percent(row['baseline'])}% to {percent(row['accuracy'])}% "
            f"on {plural(row['n'], 'case')}."
        )
    if total["invalid"]:
        share = percent(total["invalid"] / total["n"])
        yield f"Scores hold NaN in {plural(total['invalid'], 'case')} ({share}%), all misses."
    strata = rows.filter(pl.col("by") != ALL)
    labelled = strata.filter(pl.col("n") > 0)
    # The worst of many thin strata is only the unluckiest.
    if labelled.height > 1 and (labelled.height < MANY_STRATA or not labelled["low_sample"].all()):
        yield from _strata(subject, labelled)
    if thin := strata.filter("low_sample").height:
        yield f"Too thin to rely on, and marked *: {count(thin)} of {count(strata.height)} strata."


def comparison(subject: Subject, row: ChartRow, digits: int = 2) -> str:
    """Where a row stands, as in "3.11 points below the earlier run"."""
    size = percent(abs(row["drop"]), digits)
    side = (
        f"{size} points {'below' if row['drop'] > 0 else 'above'}" if float(size) else "level with"
    )
    if isinstance(subject.baseline, tuple):
        return f"{side} {_name(*subject.baseline)} alone"
    return f"{side} {tables.baseline_name(subject.baseline)}"


def counting_rules(settings: Counting) -> list[str]:
    """How these figures were counted, as sentences for a methods section."""
    repeats = "only its best copy counts" if settings.dedupe else "each copy takes a place"
    matching = _MATCHING.get(settings.match, "in the canonical form of a custom function")
    return [
        "Rank is 1 plus the number of candidates scoring higher. A hit at k has rank k or less.",
        "Where a case has several right answers, the best-ranked one counts.",
        f"Ties with the answer ({settings.ties}): {_TIE_RULES[settings.ties]}.",
        f"When a candidate repeats, {repeats}. A case is one hit at most.",
        f"Labels and candidates are compared {matching}.",
        "A case with a NaN score, or whose answer is not a candidate, is a miss at every k.",
        "A case without a label is left out of n, and counted in the notes.",
        f"Intervals are at {100 * settings.confidence:g}%, and take cases as independent: Wilson "
        "for accuracy, Newcombe for the drop, MOVER for the relative drop.",
    ]


def _total(subject: Subject, total: ChartRow) -> Iterator[str]:
    if not total["n"]:
        yield f"No labelled cases {window_name(total['window'])}, so accuracy is unknown."
    else:
        period = "" if total["window"] == ALL else f" {window_name(total['window'])}"
        compared = ""
        # The total contains a reference stratum, so its drop is one that nobody should quote.
        if total.get("drop") is not None and not isinstance(subject.baseline, tuple):
            compared = f": {comparison(subject, total)}, which is {percent(total['baseline'])}%"
        yield f"Top-{total['k']} accuracy is {_reading(total)}{period}{compared}."
    if isinstance(subject.baseline, Evaluator):
        cases = tables.overall(subject.baseline.snapshot()).filter(window=ALL)["n"][0]
        named = f" is {distinct(subject.baseline_name)}. It" if subject.baseline_name else ""
        saved = subject.baseline_saved
        dated = f" was saved {moment(datetime.fromtimestamp(saved, UTC))}, and" if saved else ""
        yield f"The earlier run{named}{dated} has {plural(cases, 'labelled case')}."
    if total["n"] and total.get("baseline_note"):
        yield f"No drop can be given at this k: {inert(total['baseline_note'])}."
    if unlabelled := total["unlabelled"] + total["pending"] + total["expired"]:
        yield f"Left out for want of a label: {plural(unlabelled, 'case')}."
        if total.get("estimate") is not None:
            bounds = interval(total["estimate_low"], total["estimate_high"], 1)
            yield (
                f"Estimated, not measured: top-{total['k']} accuracy over all cases, labelled or "
                f"not, is about {percent(total['estimate'], 1)}% {bounds}."
            )


def _why(moved: pl.DataFrame, total: ChartRow) -> Iterator[str]:
    """By the name whose mix accounts for most of the change, or else by the costliest stratum's."""
    if moved.is_empty() or not float(percent(abs(total["drop"] or 0))):
        return
    costliest = moved.sort("hits_lost", descending=total["drop"] > 0, nulls_last=True).row(
        0, named=True
    )
    sums = moves_by_name(moved).sort(pl.col("mix") * total["drop"])
    by, mix, within = sums.row(0)
    if is_traffic := abs(mix) > abs(within) and mix * total["drop"] < 0:
        cause = f"Mostly the traffic changed, not the accuracy for each {distinct(by)}"
    else:
        by, mix, within = sums.filter(by=costliest["by"]).row(0)
        cause = "Mostly the strata's own accuracy changed"
    sentence = (
        f"{cause}: by {distinct(by)}, {100 * mix:+z.2f} points came from the traffic mix and "
        f"{100 * within:+z.2f} from within strata."
    )
    if total["drop"] > 0 and not is_traffic and costliest["hits_lost"] >= 0.5:
        name, lost = _name(costliest["by"], costliest["stratum"]), round(costliest["hits_lost"])
        sentence += f" The costliest stratum is {name}, with {plural(lost, 'hit')} lost."
    yield sentence


def _strata(subject: Subject, strata: pl.DataFrame) -> Iterator[str]:
    baseline, is_run = subject.baseline, isinstance(subject.baseline, Evaluator)
    weakest, among = _extreme(strata, -pl.col("accuracy"))
    if is_run and (fallen := strata.filter(pl.col("drop") > 0)).height:
        row, of = _extreme(fallen, pl.col("drop"))
        doubt = ""
        if row["drop_low"] <= 0:
            doubt = " That may be chance."
        elif strata.height >= MANY_STRATA and row["drop_low"] < row["drop"] / 2:
            doubt = f" The worst of {count(strata.height)} strata looks worse by chance alone."
        yield (
            f"The stratum that fell most is {_name(row['by'], row['stratum'])}{of}, from "
            f"{percent(row['baseline'])}% to {_reading(row)}{_drop(subject, row)}.{doubt}"
        )
    if isinstance(baseline, tuple) and weakest["by"] != baseline[0]:
        # This is the comparison that a reference stratum was chosen for.
        siblings = strata.filter(pl.col("drop") > 0, by=baseline[0])
        if siblings.height:
            row, among = _extreme(siblings, pl.col("drop"))
            yield (
                f"By {distinct(row['by'])}, the weakest is "
                f"{_name(row['by'], row['stratum'])}{among}, "
                f"with {_reading(row)}{_drop(subject, row)}."
            )
    drop = "" if is_run else _drop(subject, weakest)
    name = _name(weakest["by"], weakest["stratum"])
    yield f"The weakest stratum is {name}{among}, with {_reading(weakest)}{drop}."


def _extreme(strata: pl.DataFrame, measure: pl.Expr) -> tuple[ChartRow, str]:
    """The stratum where a measure is largest, and the words for any thin ones passed over."""
    ordered = strata.sort(measure, "n", descending=True, maintain_order=True)
    solid = ordered.filter(~pl.col("low_sample"))
    if solid.is_empty() or not ordered["low_sample"][0]:
        return ordered.row(0, named=True), ""
    return solid.row(0, named=True), f" (of those with {LOW_SAMPLE} cases or more)"


def _drop(subject: Subject, row: ChartRow) -> str:
    if (row.get("drop") or 0) <= 0:
        return ""
    return (
        f": {percent(row['drop'])} points {interval(row['drop_low'], row['drop_high'])} below "
        f"{tables.baseline_name(subject.baseline)}, a relative drop of "
        f"{percent(row['relative_drop'])}%"
    )


def _name(by: str, stratum: str) -> str:
    name = stratum_name(by, stratum)
    return name + LEFT_TO_RIGHT * is_right_to_left(name)


def _reading(row: ChartRow) -> str:
    bounds = interval(row["low"], row["high"])
    return f"{percent(row['accuracy'])}% {bounds} on {plural(row['n'], 'case')}"
