"""Tallies as the Polars frames that users read. NaN, which stands for "no cases", becomes null."""

from typing import Any

import msgspec
import numpy as np
import polars as pl

from stream_topk.batch.batch import Array
from stream_topk.metrics.counts.tally import (
    CASES,
    COUNTER_COLUMNS,
    N_ABSENT,
    N_BEYOND,
    N_INVALID,
    N_TIED,
    N_WITH_CHANCE,
    RANKS,
    Figures,
    N,
    figures,
    histogram,
    whole_if_near,
)
from stream_topk.metrics.figures import intervals
from stream_topk.settings.counting import Counting
from stream_topk.settings.names import ALL

LOW_SAMPLE = 30


class Reference(msgspec.Struct):
    """A baseline as arrays of (stratum rows, k). A rate is NaN where the baseline lacks it."""

    rate: Array
    n: Array
    """Infinite for a published rate."""
    lacks_k: Array
    stratum_note: str
    row: int | None = None
    """The stratum row that the baseline is, if it is one."""

    def of_rows(self, rows: Array) -> "Reference":
        """For these rows only. A stratum that is newer than the reference has no rate."""
        newer = (rows >= len(self.rate))[:, None]
        rate, n = (
            np.where(newer, np.nan, each.take(rows, 0, mode="clip")) for each in (self.rate, self.n)
        )
        places = np.flatnonzero(rows == self.row).tolist()
        return msgspec.structs.replace(self, rate=rate, n=n, row=places[0] if places else None)


def name_frame(names: list[tuple[str, str]]) -> pl.DataFrame:
    by, stratum = zip(*names, strict=True)
    return pl.DataFrame({"by": by, "stratum": stratum}, {"by": pl.String, "stratum": pl.String})


@np.errstate(invalid="ignore", divide="ignore")
def snapshot(
    names: pl.DataFrame,
    windows: dict[str, Array],
    settings: Counting,
    further: dict[str, Array],
    reference: Reference | None,
    anytime: bool,
) -> pl.DataFrame:
    """`windows` holds summarised tallies in the order of `names`, the lifetime first.

    `further` are more columns, each with a row for every stratum of every window.
    """
    tallies = np.concatenate(list(windows.values()))
    counters = {name: tallies[:, [column]] for name, column in COUNTER_COLUMNS.items()}
    n, cases = counters.pop("n"), tallies[:, CASES].sum(1, keepdims=True)
    hits, reciprocal_ranks, chance_hits = np.hsplit(tallies[:, RANKS:], len(Figures._fields))
    hits = np.minimum(hits, n)
    accuracy = intervals.estimate(hits / n, n, settings.confidence)
    columns: dict[str, Any] = {
        "k": np.array(settings.k),
        "n": n.astype(np.int64),
        "hits": hits,
        **dict(zip(("accuracy", "low", "high"), accuracy, strict=True)),
        "low_sample": n < LOW_SAMPLE,
        "chance": np.minimum(chance_hits / tallies[:, [N_WITH_CHANCE]], 1),
        "mrr": reciprocal_ranks / n,
        **{name: counter.astype(np.int64) for name, counter in counters.items()},
        "coverage": n / cases,
        "accuracy_worst": hits / cases,
        "accuracy_best": (hits + cases - n) / cases,
        **further,
    }
    if anytime:
        lifetime = np.where(np.arange(len(n))[:, None] < len(names), n, 0)
        limits = intervals.anytime(hits, lifetime, settings.confidence)
        columns["anytime_low"], columns["anytime_high"] = limits
    if reference is not None:
        baseline = intervals.estimate(reference.rate, reference.n, settings.confidence)
        baseline = intervals.Estimate(*(np.tile(part, (len(windows), 1)) for part in baseline))
        columns["baseline"] = baseline.value
        shared = _shared_with(reference, n, len(names))
        overlap = intervals.correlation(baseline.value, reference.n[:1], accuracy.value, n, shared)
        drops = intervals.drop_intervals(baseline, accuracy, overlap)
        for name, drop in zip(("drop", "relative_drop"), drops, strict=True):
            columns.update(zip((name, f"{name}_low", f"{name}_high"), drop, strict=True))
    frame = _long(names, np.tile(np.arange(len(names)), len(windows)), columns)
    window = np.repeat(np.arange(len(windows)), len(frame) // len(windows))
    frame.insert_column(0, pl.Series("window", list(windows)).gather(window))
    if reference is None:
        return frame
    lacking = pl.col("k").is_in(np.array(settings.k)[reference.lacks_k].tolist())
    return frame.with_columns(
        baseline_note=pl.when(lacking)
        .then(pl.format("the baseline has no top-{}", "k"))
        .when(pl.col("baseline").is_null())
        .then(pl.lit(reference.stratum_note))
    )


@np.errstate(invalid="ignore")
def rank_distribution(names: pl.DataFrame, tallies: Array) -> pl.DataFrame:
    cases = whole_if_near(
        np.hstack([histogram(tallies), tallies[:, [N_BEYOND, N_ABSENT, N_INVALID]]])
    )
    ranks = pl.Series(
        "rank", [*map(str, range(1, cases.shape[1] - 2)), "beyond", "absent", "invalid"]
    )
    frame = _long(names, np.arange(len(names)), {"cases": cases, "share": cases / tallies[:, [N]]})
    return frame.insert_column(2, ranks.gather(np.tile(np.arange(len(ranks)), len(names))))


def failure_modes(names: pl.DataFrame, tallies: Array, largest_k: int) -> pl.DataFrame:
    ranks = histogram(tallies)
    shares = {
        "first": ranks[:, 0],
        "near_miss": ranks[:, 1:largest_k].sum(1),
        "far_down": ranks[:, largest_k:].sum(1) + tallies[:, N_BEYOND],
    }
    n, absent, invalid, tied = tallies[:, [N, N_ABSENT, N_INVALID, N_TIED]].astype(np.int64).T
    columns = {name: whole_if_near(cases) for name, cases in shares.items()}
    return names.hstack(
        pl.DataFrame({"n": n, **columns, "absent": absent, "invalid": invalid, "tied": tied})
    )


@np.errstate(invalid="ignore", divide="ignore")
def explanation(
    names: pl.DataFrame, before: Array, after: Array, k: tuple[int, ...]
) -> pl.DataFrame:
    """Split the total's change over the strata of each name. Row 0 is the overall one."""
    parts = []
    for (by,), group in names.with_row_index().filter(pl.col("by") != ALL).group_by("by"):
        rows = group["index"].to_numpy()
        # Cases that came without this name still move the total.
        sides = [np.vstack([side[rows], side[0] - side[rows].sum(0)]) for side in (before, after)]
        if not all(side[:-1, N].any() for side in sides):
            continue
        (w0, a0), (w1, a1) = (
            (n / n.sum(), np.where(n > 0, figures(side, k).hits / n, np.nan))
            for side in sides
            for n in [side[:, [N]]]
        )
        mix, within = intervals.kitagawa(w0, a0, w1, a1)
        # A stratum costs hits by growing only if it is below the average.
        average = (np.nansum(w0 * a0, 0) + np.nansum(w1 * a1, 0)) / 2
        lost = -(mix - (w1 - w0) * average + within) * after[0, N]
        columns = {"k": np.array(k), "share": w1, "baseline_share": w0, "accuracy": a1}
        columns |= {"baseline": a0, "mix": mix, "within": within, "hits_lost": lost}
        strata = pl.concat([group.drop("index"), name_frame([(by, "(not given)")])])
        parts.append(_long(strata, np.arange(len(strata)), columns))
    if not parts:
        numbers = ("share", "baseline_share", "accuracy", "baseline", "mix", "within", "hits_lost")
        return pl.DataFrame(schema={**names.schema, "k": pl.Int64, **dict.fromkeys(numbers, float)})
    seen = pl.concat(parts).filter(pl.col("share") + pl.col("baseline_share") > 0)
    return seen.sort("by", "k", "hits_lost", "stratum", descending=[False, False, True, False])


def history(
    names: pl.DataFrame, starts: Array, rows: Array, tallies: Array, k: tuple[int, ...]
) -> pl.DataFrame:
    hits, reciprocal_ranks, _ = figures(tallies, k)
    counters = {
        name: tallies[:, [column]].astype(np.int64) for name, column in COUNTER_COLUMNS.items()
    }
    columns = {"time": starts[:, None], "k": np.array(k), "n": counters.pop("n"), "hits": hits}
    frame = _long(names, rows, columns | {"reciprocal_ranks": reciprocal_ranks} | counters)
    return frame.insert_column(0, frame.drop_in_place("time").cast(pl.Datetime("us", "UTC")))


def _shared_with(reference: Reference, n: Array, strata: int) -> Array:
    """The cases that each row is known to share with a reference stratum.

    In each window they are that stratum's cases, which the overall row holds too.
    """
    shared = np.zeros_like(n)
    if reference.row is not None:
        shared[::strata] = shared[reference.row :: strata] = n[reference.row :: strata]
    return shared


@np.errstate(invalid="ignore", divide="ignore")
def macro(windows: dict[str, Array], settings: Counting) -> pl.DataFrame:
    """The mean accuracy over strata. `windows` holds their summarised tallies."""
    rows = []
    for window, summaries in windows.items():
        seen = summaries[summaries[:, N] > 0]
        hits = seen[:, RANKS : RANKS + len(settings.k)]
        mean = intervals.mean_of_rates(hits, seen[:, [N]], settings.confidence)
        columns: dict[str, Any] = {"window": window, "k": settings.k, "accuracy": mean.value}
        columns |= {"low": mean.low, "high": mean.high, "strata": np.int64(len(seen))}
        rows.append(pl.DataFrame(columns, nan_to_null=True))
    return pl.concat(rows)


def _long(names: pl.DataFrame, rows: Array, columns: dict[str, Any]) -> pl.DataFrame:
    """One row per entry of columns that broadcast to (len(rows), anything)."""
    arrays = np.broadcast_arrays(*columns.values())
    series = [
        pl.Series(name, array.ravel(), nan_to_null=True)
        for name, array in zip(columns, arrays, strict=True)
    ]
    return names[np.repeat(rows, arrays[0].shape[1])].hstack(series)
