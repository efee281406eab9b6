"""Accuracy over time: stored history, summed into steps wide enough to be read."""

from datetime import UTC, datetime

import polars as pl

from stream_topk.metrics.figures.intervals import wilson

Key = tuple[str, str]

STEPS = (60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400, 604800, 2592000)
FEWEST_POINTS, MOST_POINTS = 20, 120
CASES_PER_POINT = 800
SPARK_POINTS = 12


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
        rows = rows.filter(pl.col("time") >= datetime.fromtimestamp(max(0, since), UTC))
    if until is not None:
        rows = rows.filter(pl.col("time") <= datetime.fromtimestamp(until, UTC))
    buckets = rows.select("by", "stratum", "time", "seconds", "n", "hits").collect()
    return buckets.join(wanted, on=["by", "stratum"], how="semi")


def trend(buckets: pl.DataFrame, key: Key, confidence: float) -> pl.DataFrame:
    """`time`, `n`, `accuracy`, `low` and `high` of one stratum.

    `joined` is false after a gap, which a chart must not draw a line across.
    """
    buckets = buckets.filter(by=key[0], stratum=key[1])
    step = _step(buckets)
    points = (
        buckets.group_by(pl.col("time").dt.truncate(f"{step}s"))
        .agg(pl.col("n", "hits").sum(), pl.col("seconds").max().clip(lower_bound=step))
        .sort("time")
    )
    low, high = wilson(points["hits"].to_numpy(), points["n"].to_numpy(), confidence)
    apart = pl.col("time").diff().dt.total_seconds()
    return points.select(
        "time",
        "n",
        accuracy=pl.col("hits") / pl.col("n"),
        low=pl.Series(low, dtype=pl.Float64),
        high=pl.Series(high, dtype=pl.Float64),
        joined=(apart <= 2 * pl.col("seconds").shift()).fill_null(False),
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


def _step(buckets: pl.DataFrame) -> int:
    if buckets.is_empty():
        return STEPS[0]
    length, cases = buckets.select(
        (pl.col("time").max() - pl.col("time").min()).dt.total_seconds(), pl.col("n").sum()
    ).row(0)
    points = min(max(cases / CASES_PER_POINT, FEWEST_POINTS), MOST_POINTS)
    return next((step for step in STEPS if step * points >= length), STEPS[-1])
