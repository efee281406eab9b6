"""Accuracy over time: stored history, summed into steps wide enough to be read.

A day of minutes is drawn in steps of a quarter of an hour. If accuracy falls at 13:23, the step
from 13:15 would hold some of each level and show the fall too early. So sharp changes are found
first, in the minutes themselves, and each begins a step: 13:15 to 13:23, then 13:23 to 13:45.
"""

from datetime import UTC, datetime

import numpy as np
import polars as pl

from stream_topk.batch.batch import Array
from stream_topk.metrics.figures.intervals import wilson

Key = tuple[str, str]

STEPS = (60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400, 604800, 2592000)
FEWEST_POINTS, MOST_POINTS = 20, 120
CASES_PER_POINT = 800
SPARK_POINTS = 12

_LABELS_ARE_IN, _FEWEST_CHECKED = 0.5, 30
_MOST_CHANGES = 8
_SHARP = 20
"""The squared standard score that a change must have. Noise seldom reaches it in a day."""


def labelled_buckets(
    history: pl.LazyFrame,
    stream: str,
    keys: list[Key],
    k: int,
    since: float | None = None,
    until: float | None = None,
) -> pl.DataFrame:
    """The history of a few strata, where it has labelled cases and a known time."""
    wanted = pl.DataFrame(keys, {"by": pl.String, "stratum": pl.String}, orient="row")
    rows = history.filter(
        pl.col("seconds").is_not_null(),
        pl.col("n") > 0,
        pl.col("stratum").is_in([stratum for _, stratum in keys]),
        stream=stream,
        k=k,
    )
    if since is not None:
        rows = rows.filter(pl.col("time") >= _moment(since))
    if until is not None:
        rows = rows.filter(pl.col("time") <= datetime.fromtimestamp(until, UTC))
    buckets = rows.select("by", "stratum", "time", "seconds", "n", "hits").collect()
    return buckets.join(wanted, on=["by", "stratum"], how="semi")


def trend(buckets: pl.DataFrame, key: Key, confidence: float) -> pl.DataFrame:
    """One stratum's steps: from `time` to `end`, with `n`, `accuracy`, `low` and `high`.

    `joined` is false after a gap, which a chart must not draw a line across.
    """
    buckets = (
        buckets.filter(by=key[0], stratum=key[1])
        .group_by("time")
        .agg(pl.col("n", "hits").sum(), pl.col("seconds").max())
        .sort("time")
    )
    step = _step(buckets)
    ends = pl.col("time") + pl.duration(seconds="seconds")
    points = (
        buckets.with_columns(step=_step_numbers(buckets, step))
        .group_by("step", maintain_order=True)
        .agg(pl.col("time").min(), pl.col("n", "hits").sum(), end=ends.max())
    )
    low, high = wilson(points["hits"].to_numpy(), points["n"].to_numpy(), confidence)
    gap = (pl.col("time") - pl.col("end").shift()).dt.total_seconds()
    return points.select(
        "time",
        "end",
        "n",
        accuracy=pl.col("hits") / pl.col("n"),
        low=pl.Series(low, dtype=pl.Float64),
        high=pl.Series(high, dtype=pl.Float64),
        joined=(gap <= step).fill_null(False),
    )


def estimate_steps(series: pl.DataFrame, since: float | None, now: float) -> pl.DataFrame:
    """From an `estimate_series`, the steps of a trend for the buckets that lack most labels."""
    end = pl.col("time") + pl.duration(microseconds=(pl.col("seconds") * 1e6).cast(pl.Int64))
    present = datetime.fromtimestamp(now, UTC)
    steps = series.filter(
        pl.col("n") < pl.col("cases") * _LABELS_ARE_IN, pl.col("estimate").is_not_null()
    )
    steps = steps.filter(end > _moment(since)).select(
        pl.col("time").clip(lower_bound=_moment(since)),
        end=end.clip(upper_bound=present),
        accuracy="estimate",
        low="estimate_low",
        high="estimate_high",
    )
    return steps.with_columns(joined=(pl.col("time") == pl.col("end").shift()).fill_null(False))


def past_estimates(series: pl.DataFrame) -> pl.DataFrame:
    """From an `estimate_series`, the buckets whose labels are in, and how far off it had been.

    `time` is their middle, `off` the distance of `blind` from `accuracy`, and `held` says whether
    its range held that.
    """
    labelled = pl.col("n") >= (pl.col("cases") * _LABELS_ARE_IN).clip(lower_bound=_FEWEST_CHECKED)
    return series.filter(labelled, pl.col("blind").is_not_null()).with_columns(
        pl.col("time") + pl.duration(milliseconds=(pl.col("seconds") * 500).cast(pl.Int64)),
        off=(pl.col("blind") - pl.col("accuracy")).abs(),
        held=pl.col("accuracy").is_between("blind_low", "blind_high"),
    )


def sparks(buckets: pl.DataFrame) -> dict[Key, list[float | None]]:
    """Each stratum's accuracy in a few equal steps of the same period; None where it had none."""
    elapsed = (pl.col("time") - pl.col("time").min()).dt.total_seconds()
    place = elapsed * SPARK_POINTS // (elapsed.max() + 1)
    steps = buckets.group_by("by", "stratum", place=place).agg(
        pl.col("hits").sum() / pl.col("n").sum()
    )
    lines: dict[Key, list[float | None]] = {}
    for by, stratum, index, accuracy in steps.iter_rows():
        lines.setdefault((by, stratum), [None] * SPARK_POINTS)[index] = accuracy
    return lines


def spark_heights(line: list[float | None]) -> list[float | None]:
    """A spark scaled to 0..1, over at least 20 points of accuracy so that noise looks flat."""
    known = [value for value in line if value is not None] or [0.0]
    reach = max(0.2, max(known) - min(known))
    floor = (max(known) + min(known) - reach) / 2
    return [None if value is None else (value - floor) / reach for value in line]


def _moment(since: float | None) -> datetime:
    return datetime.fromtimestamp(max(0, since or 0), UTC)


def _step(buckets: pl.DataFrame) -> int:
    if buckets.is_empty():
        return STEPS[0]
    length, cases = buckets.select(
        (pl.col("time").max() - pl.col("time").min()).dt.total_seconds(), pl.col("n").sum()
    ).row(0)
    points = min(max(cases / CASES_PER_POINT, FEWEST_POINTS), MOST_POINTS)
    return next((step for step in STEPS if step * points >= length), STEPS[-1])


def _step_numbers(buckets: pl.DataFrame, step: int) -> Array:
    """The step that each bucket belongs to: a round one, cut at each sharp change."""
    if buckets.is_empty():
        return np.zeros(0, np.int64)
    times = buckets["time"].dt.epoch("s").to_numpy()
    round_edges = np.unique(times // step * step)
    counts = buckets.select(pl.col("n", "hits").cast(pl.Float64)).to_numpy()
    changes = times[_sharp_changes(counts, step_buckets=len(times) // len(round_edges))]
    # A sliver beside a change would hold too few cases to be read.
    clear = (np.abs(round_edges[:, None] - changes) >= step / 2).all(1)
    return np.searchsorted(np.union1d(round_edges[clear], changes), times, side="right")


def _sharp_changes(counts: Array, step_buckets: int) -> list[int]:
    """The buckets at which accuracy jumps, from their (n, hits).

    Each boundary is scored by the difference between the buckets before it and after it, over a
    few reaches, so that a short outage and a small lasting drop both stand out.
    """
    sums = np.vstack([[0, 0], counts.cumsum(0)])
    places, strength = np.arange(len(counts)), np.zeros(len(counts))
    for reach in (1 + step_buckets // 4, step_buckets, 4 * step_buckets):
        n0, hits0 = (sums[places] - sums[np.maximum(places - reach, 0)]).T
        n1, hits1 = (sums[np.minimum(places + reach, len(counts))] - sums[places]).T
        n, hits = n0 + n1, hits0 + hits1
        spread = n0 * n1 * hits * (n - hits) / n
        score = (hits0 * n1 - hits1 * n0) ** 2 / np.where(spread > 0, spread, np.inf)
        # Only a peak is a change: the boundaries beside it score highly for the same reason.
        around = np.lib.stride_tricks.sliding_window_view(np.pad(score, reach), 2 * reach - 1)
        strength = np.maximum(strength, score * (score >= around[1:-1].max(1)))
    return [
        int(place) for place in np.argsort(-strength)[:_MOST_CHANGES] if strength[place] > _SHARP
    ]
