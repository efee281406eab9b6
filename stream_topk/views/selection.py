"""What the reader is looking at. It lives in the URL, so a link shows the same thing to others."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from urllib.parse import urlencode

import polars as pl

from stream_topk.settings.alerts import PAGE, WARN
from stream_topk.settings.names import ALL

PAGE_SIZE = 20
MAX_SEARCH = 200


@dataclass(frozen=True)
class Selection:
    """An empty value means the default: the worst model, a recent window, the smallest k."""

    model: str = ""
    window: str = ""
    k: str = ""
    by: str = ""
    stratum: str = ""
    search: str = ""
    sort: str = ""
    page: str = ""

    @classmethod
    def from_query(cls, query: Mapping[str, str]) -> "Selection":
        return cls(**{name: query.get(name, "") for name in cls.__dataclass_fields__})

    def link(self, **changes: object) -> str:
        """The address of this selection with some values changed."""
        values = asdict(self) | changes
        return "?" + urlencode({name: value for name, value in values.items() if value != ""})

    @property
    def key(self) -> tuple[str, str]:
        return (self.by, self.stratum) if self.by else (ALL, ALL)


def worst_first(rows: pl.DataFrame, sort: str = "") -> pl.DataFrame:
    """Strata of one window and k in order. An `alert` column, if there is one, comes first.

    The worst stratum is the one most surely below its baseline, or below the total if it has none:
    the top of its interval is compared. A thin stratum is given twice that margin, since among
    hundreds of them some are always unlucky.
    """
    total = pl.col("accuracy").filter(by=ALL, stratum=ALL).first()
    bar = pl.coalesce("baseline", total) if "baseline" in rows.columns else total
    leeway = (pl.col("high") - pl.col("accuracy")) * pl.col("low_sample")
    worst = [pl.col("high") + leeway - bar]
    if "alert" in rows.columns:
        worst.insert(0, pl.col("alert").replace_strict({PAGE: 0, WARN: 1}, default=2))
    orders = {"name": [], "n": [-pl.col("n").cast(pl.Float64)], "accuracy": [pl.col("accuracy")]}
    if order := orders.get(sort, worst):
        rows = rows.sort(order, nulls_last=True, maintain_order=True)
    return rows.filter((pl.col("by") != ALL) | (pl.col("stratum") != ALL))


def matching(rows: pl.DataFrame, search: str) -> pl.DataFrame:
    """The strata whose name holds every word of the search, in any case."""
    name = pl.concat_str("by", pl.lit(" = "), "stratum", pl.lit(" "), "by", pl.lit("="), "stratum")
    for word in search[:MAX_SEARCH].lower().split():
        rows = rows.filter(name.str.to_lowercase().str.contains(word, literal=True))
    return rows


def paged(rows: pl.DataFrame, page: str) -> tuple[pl.DataFrame, int, int]:
    """One page of rows, its number and the number of pages. A page past the end is the last."""
    pages = max(1, -(-rows.height // PAGE_SIZE))
    number = min(max(1, int(page[:9])), pages) if page.isdecimal() else 1
    return rows.slice((number - 1) * PAGE_SIZE, PAGE_SIZE), number, pages
