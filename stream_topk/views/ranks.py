"""The rank distribution in bands few enough to read, however deep ranks are told apart."""

from itertools import pairwise

import polars as pl

from stream_topk.settings.counting import MAX_K
from stream_topk.views.tables import Table, key_columns, spelt
from stream_topk.views.text import percent

_EDGES = (0, 1, 2, 3, 4, 5, 10, 20, 50, 100, 1000, 10_000, MAX_K)
UNRANKED = ("beyond", "absent", "invalid")


def rank_bands(distribution: pl.DataFrame, depth: int) -> pl.DataFrame:
    """`by`, `stratum`, then the share of labelled cases in each band, as a column of its own."""
    edges = [*(edge for edge in _EDGES if edge < depth), depth]
    rank = pl.col("rank").cast(pl.String)
    number = rank.cast(pl.Int64, strict=False)
    bands = {
        (f"{low + 1}-{high}" if high > low + 1 else str(high)): number.is_between(low + 1, high)
        for low, high in pairwise(edges)
    } | {name: rank == name for name in UNRANKED}
    return distribution.group_by("by", "stratum", maintain_order=True).agg(
        pl.when(pl.col("cases").sum() > 0).then(pl.col("share").filter(within).sum()).alias(name)
        for name, within in bands.items()
    )


def rank_table(bands: pl.DataFrame) -> Table:
    names = bands.drop("by", "stratum", "low_sample", strict=False).columns
    shares = [spelt(bands, name.capitalize(), name, percent) for name in names]
    note = "Rank of the answer, in % of labelled cases. Beyond: ranked below the last band."
    return Table("Error distribution", key_columns(bands), [shares], [note], bands)
