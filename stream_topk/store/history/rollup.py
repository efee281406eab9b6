"""The rows of history, and how they coarsen with age while every sum stays the same."""

from datetime import UTC, datetime

import polars as pl

from stream_topk.settings.daemon import Config
from stream_topk.settings.durations import seconds
from stream_topk.settings.names import ALL

MINUTE, HOUR, DAY = 60, 3600, 86400

SERIES = ("stream", "by", "stratum", "k")
_WHOLE = ("tied", "absent", "invalid", "unlabelled", "pending", "expired")
SUMMED_COLUMNS = ("n", "hits", "reciprocal_ranks", *_WHOLE)
SCHEMA = pl.Schema(
    {
        "stream": pl.String(),
        "time": pl.Datetime("us", "UTC"),
        "seconds": pl.Int64(),
        "by": pl.String(),
        "stratum": pl.String(),
        "k": pl.Int64(),
        "n": pl.Int64(),
        "hits": pl.Float64(),
        "reciprocal_ranks": pl.Float64(),
    }
    | dict.fromkeys(_WHOLE, pl.Int64())
)


def minute_rows(stream: str, changes: pl.DataFrame) -> pl.DataFrame:
    """An evaluator's history changes as rows of history."""
    constants = pl.DataFrame({"stream": [stream], "seconds": [MINUTE]})
    columns = [column.new_from_index(0, changes.height) for column in constants]
    rows = changes.hstack(columns)[SCHEMA.names()]
    return rows if rows.schema == SCHEMA else rows.cast(SCHEMA)


def summed(rows: pl.DataFrame) -> pl.DataFrame:
    """One row per bucket and series."""
    return rows.group_by("time", "seconds", *SERIES).agg(pl.sum(*SUMMED_COLUMNS))[SCHEMA.names()]


def roll_up(
    stored: pl.DataFrame, fresh: pl.DataFrame, present: int, latest: int, config: Config
) -> pl.DataFrame:
    """Add fresh rows, and pass old ones down from minutes to hours to days to one earlier row.

    Ages count from `present`. Where rows are too many, those nearest to `latest` keep their detail.
    """
    kept, arriving = [], fresh
    for width, coarser, retention in [
        (MINUTE, HOUR, config.history_minutes),
        (HOUR, DAY, config.history_hours),
        (DAY, DAY, config.history_days),
    ]:
        arriving = arriving.with_columns(
            pl.col("time").dt.truncate(f"{width}s"), seconds=pl.lit(width, pl.Int64)
        )
        rows = _add(stored.filter(pl.col("seconds") == width), arriving)
        oldest = (present - seconds(retention, "history")) // coarser * coarser
        stays = pl.col("time") >= datetime.fromtimestamp(oldest, UTC)
        stays &= _within_budget(rows, latest, config.history_rows)
        kept.append(rows.filter(stays))
        arriving = rows.filter(~stays)
    earlier = stored.filter(pl.col("seconds").is_null())
    if arriving.height:
        merged = pl.concat([earlier, arriving]).group_by(SERIES)
        earlier = merged.agg(
            pl.min("time"), pl.sum(*SUMMED_COLUMNS), seconds=pl.lit(None, pl.Int64)
        )
    return pl.concat([earlier[SCHEMA.names()], *reversed(kept)])


def _add(rows: pl.DataFrame, arriving: pl.DataFrame) -> pl.DataFrame:
    # Most buckets get nothing new, and grouping them again would be most of the work.
    touched = pl.col("time").is_in(arriving["time"].unique().implode())
    regrouped = summed(pl.concat([rows.filter(touched), arriving])).sort("time")
    return pl.concat([rows.filter(~touched), regrouped])


def _within_budget(rows: pl.DataFrame, present: int, budget: int) -> pl.Expr:
    """The whole buckets nearest the present that fit. Overall rows are few, and always stay."""
    if rows.height <= budget:
        return pl.lit(True)
    distance = (pl.col("time").dt.epoch("s") - present).abs()
    buckets = rows.group_by("time").len().sort(distance, "time")
    nearest = buckets.filter(pl.col("len").cum_sum() <= budget)["time"]
    return (pl.col("by") == ALL) | pl.col("time").is_in(nearest.implode())
