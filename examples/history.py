"""Asks a data folder's history two questions with plain Polars. The daemon may be running.

Run `python examples/history.py [FOLDER]`, for instance after examples/producer.py.
"""

import sys

import polars as pl

folder = sys.argv[1] if len(sys.argv) > 1 else "stream-topk-data"
history = pl.scan_parquet(f"{folder}/history/*.parquet")

# Rows hold counts, which add up. Sum them first and divide last: never average accuracies.
n = pl.col("n").sum()
accuracy = (pl.col("hits").sum() / n).alias("accuracy")

# Older rows are a day wide, so they have no place among hours.
hourly = (
    history.filter(pl.col("k") == 1, pl.col("seconds") <= 3600)
    .group_by("stream", "by", "stratum", hour=pl.col("time").dt.truncate("1h"))
    .agg(n, accuracy)
    .filter(pl.col("n") >= 30)
    .collect()
)

print("Top-1 accuracy by hour")
print(hourly.filter(by="all").select("stream", "hour", "n", "accuracy").sort("stream", "hour"))
print("The worst hours of any stratum")
print(hourly.filter(pl.col("by") != "all").sort("accuracy").head(3))
