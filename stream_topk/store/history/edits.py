"""Changes to all of a stream's history at once.

An edit waits in the outbox as a row without a time, so it commits with the counts, and applies to
exactly the rows that came before it.
"""

from typing import NamedTuple

import polars as pl

from stream_topk.store.history.rollup import SCHEMA, SUMMED_COLUMNS, summed

FORGET, EXPIRE_PENDING = "forget", "expire pending"


class Edit(NamedTuple):
    """An edit as it is read from the outbox."""

    commit: int
    stream: str
    action: str

    def apply(self, rows: pl.DataFrame) -> pl.DataFrame:
        own = pl.col("stream") == self.stream
        if self.action == FORGET:
            return rows.filter(~own)
        moved = pl.when(own).then("pending").otherwise(0)
        return rows.with_columns(
            expired=pl.col("expired") + moved, pending=pl.col("pending") - moved
        )


def edit_row(stream: str, action: str) -> pl.DataFrame:
    """An edit as it is queued."""
    return pl.DataFrame([dict.fromkeys(SCHEMA) | {"stream": stream, "by": action}], SCHEMA)


def pending_moved(rows: pl.LazyFrame, source: int, k: tuple[int, ...]) -> pl.DataFrame:
    """Rows that leave each of `k` with the pending cases of `source`, and any other k with none."""
    waiting = rows.filter(pl.col("pending") != 0).with_columns(
        pl.lit(0, SCHEMA[name]).alias(name) for name in SUMMED_COLUMNS if name != "pending"
    )
    given = [waiting.filter(k=source).with_columns(k=pl.lit(one, pl.Int64)) for one in k]
    taken = waiting.with_columns(-pl.col("pending"))
    return summed(pl.concat([taken, *given]).collect()).filter(pl.col("pending") != 0)


def without_debts(rows: pl.DataFrame, lost_before: int) -> pl.DataFrame:
    """Where rows were lost, a late label or a correction takes away what is no longer there."""
    if not lost_before:
        return rows
    lost = pl.col("time").dt.epoch("s") <= lost_before
    return rows.with_columns(
        pl.when(lost).then(pl.col(SUMMED_COLUMNS).clip(0)).otherwise(pl.col(SUMMED_COLUMNS))
    )
