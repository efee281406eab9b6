"""A comparison as users read it: a row for each stratum and k, and a summary in words."""

from typing import Any, NamedTuple

import msgspec
import numpy as np
import polars as pl

from stream_topk.batch.batch import Array
from stream_topk.metrics.compare.paired import HITS_A, HITS_B, ONLY_A, ONLY_B, PAIRS, mcnemar
from stream_topk.metrics.counts.strata import Strata
from stream_topk.metrics.counts.tally import whole_if_near
from stream_topk.settings.names import ALL

BETTER, WORSE, UNDECIDED = "better", "worse", "undecided"

_COUNTS = "k", "n", "missing_a", "missing_b", "cases_needed"
_COLUMNS = (
    *("k", "n", "accuracy_a", "accuracy_b", "only_a", "only_b", "difference", "low", "high"),
    *("p_value", "verdict", "p_adjusted", "missing_a", "missing_b", "cases_needed"),
)
COMPARISON_SCHEMA: dict[str, Any] = {"by": pl.String, "stratum": pl.String} | {
    name: pl.Int64 if name in _COUNTS else pl.String if name == "verdict" else pl.Float64
    for name in _COLUMNS
}


class ComparisonSummary(msgspec.Struct):
    """Its text holds users' names as they are."""

    a: str
    b: str
    design: str
    """How cases were matched: "by id" or "by row" for files, "shadow" or "canary" for streams."""
    verdict: str
    headline: str
    notes: list[str]
    least_gain: float | None
    """The lowest overall limit of b minus a, with nothing gained from a skipped case."""


class Comparison(NamedTuple):
    """Model b against model a."""

    rows: pl.DataFrame
    summary: ComparisonSummary


class ComparisonAnswer(msgspec.Struct):
    """A Comparison as JSON."""

    summary: ComparisonSummary
    rows: list[dict[str, Any]]


@np.errstate(invalid="ignore", divide="ignore")
def paired_columns(sums: Array) -> dict[str, Array]:
    """The figures that need no more than (rows, k, PAIR_SUMS)."""
    sums = whole_if_near(sums)
    n, only_a, only_b = sums[..., PAIRS], sums[..., ONLY_A], sums[..., ONLY_B]
    return {
        "n": n,
        "accuracy_a": sums[..., HITS_A] / n,
        "accuracy_b": sums[..., HITS_B] / n,
        "only_a": only_a,
        "only_b": only_b,
        "difference": (only_b - only_a) / n,
        "p_value": np.where(n > 0, mcnemar(only_a, only_b), np.nan),
    }


def verdicts(columns: dict[str, Array], confidence: float, may_win: Array | bool) -> Array:
    clear, difference = columns["p_adjusted"] < 1 - confidence, columns["difference"]
    cases = [clear & (difference < 0), clear & (difference > 0) & may_win]
    return np.select(cases, [WORSE, BETTER], UNDECIDED)


def comparison_rows(strata: Strata, k: tuple[int, ...], columns: dict[str, Array]) -> pl.DataFrame:
    """`columns` broadcast to (stratum rows, k). One that is left out is null."""
    order, shape = strata.order(), columns["n"].shape
    order = order[(columns["n"][order, 0] > 0) | (order == 0)]
    names = pl.DataFrame(strata.names, ["by", "stratum"], orient="row")[order.repeat(len(k))]
    columns = columns | {"k": np.array(k)}
    figures = (np.broadcast_to(columns.get(name, np.nan), shape)[order] for name in _COLUMNS)
    series = [
        pl.Series(name, figure.ravel(), nan_to_null=True)
        for name, figure in zip(_COLUMNS, figures, strict=True)
    ]
    return pl.DataFrame([*names, *series]).cast(pl.Schema(COMPARISON_SCHEMA))


def summed_up(
    rows: pl.DataFrame, a: str, b: str, design: str, notes: list[str], fair_lows: Array
) -> Comparison:
    """B is worse if it is in any row, and else better if it is in an overall row."""
    overall = rows.filter(by=ALL, stratum=ALL)
    worse = pl.concat(
        [overall.filter(verdict=WORSE), rows.filter(verdict=WORSE).sort("p_adjusted")]
    )
    better, verdict = overall.filter(verdict=BETTER), UNDECIDED
    if worse.height or better.height:
        row = (worse if worse.height else better).row(0, named=True)
        verdict, where = row["verdict"], f" in {row['by']} = {row['stratum']}" * (row["by"] != ALL)
        headline = f"{b} is {verdict} than {a}{where}: {_change(row)}."
    elif not overall["n"][0]:
        headline = f"{a} and {b} have no labelled cases to compare yet."
    else:
        row = min(overall.iter_rows(named=True), key=lambda row: row.get("cases_needed") or np.inf)
        headline = f"It is undecided whether {b} is better than {a}: {_change(row)}."
        if needed := row.get("cases_needed"):
            headline += f" If that holds, about {needed:,} more labelled cases will decide."
    least = None if np.isnan(fair_lows).any() else float(fair_lows.min())
    return Comparison(rows, ComparisonSummary(a, b, design, verdict, headline, notes, least))


def _change(row: dict[str, Any]) -> str:
    change, low, high = (f"{100 * row[name]:+z.2f}" for name in ("difference", "low", "high"))
    return f"top-{row['k']} moves by {change} points ({low} to {high}) on {row['n']:,} cases"
