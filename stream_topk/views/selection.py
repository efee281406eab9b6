"""What the reader is looking at. It lives in the URL, so a link shows the same thing to others."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import NamedTuple
from urllib.parse import urlencode

import polars as pl

from stream_topk.settings.alerts import PAGE, WARN
from stream_topk.settings.names import ALL

PAGE_SIZE = 20
MAX_SEARCH = 200
WORST = "drop"
SORTS = (WORST, "name", "n", "accuracy")
"""Each is reversed by a minus sign before it."""

_DIGITS = 24
_PLAIN_LETTERS = {"ß": "ss", "æ": "ae", "œ": "oe", "ø": "o", "ł": "l", "đ": "d", "\u0131": "i"}


@dataclass(frozen=True)
class Selection:
    """An empty value means the default: the worst stream, a recent window, the smallest k."""

    model: str = ""
    window: str = ""
    k: str = ""
    by: str = ""
    stratum: str = ""
    search: str = ""
    sort: str = ""
    page: str = ""
    alerts_page: str = ""
    incident: str = ""

    @classmethod
    def from_query(cls, query: Mapping[str, str]) -> "Selection":
        # The other routes call a model `stream`, so people write that here too.
        given = {"model": query.get("stream", ""), **query}
        return cls(**{name: given.get(name, "") for name in cls.__dataclass_fields__})

    def link(self, **changes: object) -> str:
        """The address of this selection with some values changed."""
        values = asdict(self) | changes
        return "?" + urlencode({name: value for name, value in values.items() if value != ""})

    @property
    def key(self) -> tuple[str, str]:
        return (self.by, self.stratum) if self.by or self.stratum else (ALL, ALL)


class Paging(NamedTuple):
    """One page of a long list."""

    number: int
    pages: int
    total: int

    @classmethod
    def of(cls, total: int, asked: str) -> "Paging":
        """A page past the end is the last."""
        pages = max(1, -(-total // PAGE_SIZE))
        return cls(min(max(1, int(asked[:9])), pages) if asked.isdecimal() else 1, pages, total)

    @property
    def rows(self) -> slice:
        return slice((self.number - 1) * PAGE_SIZE, self.number * PAGE_SIZE)


def worst_first(rows: pl.DataFrame) -> pl.DataFrame:
    """The strata of one window and k, without the total. Those with an `alert` come first.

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
    rows = rows.sort(worst, nulls_last=True, maintain_order=True)
    return rows.filter((pl.col("by") != ALL) | (pl.col("stratum") != ALL))


def natural_order(rows: pl.DataFrame) -> pl.DataFrame:
    """The total, then strata as a person lists them: apple, shop 2, shop 10, Zebra."""
    stratum = pl.col("stratum")
    lower_edge = stratum.str.extract(r"^[(>]([^,]+)")
    number = pl.coalesce(lower_edge, stratum).cast(pl.Float64, strict=False)
    number = pl.when(stratum.str.starts_with("<=")).then(float("-inf")).otherwise(number)
    order = [pl.col("by") != ALL, _padded(pl.col("by")), "by", number, _padded(stratum), "stratum"]
    return rows.sort(order, nulls_last=True, maintain_order=True)


def in_order(rows: pl.DataFrame, sort: str) -> pl.DataFrame:
    """The strata of one window and k, by one of SORTS. Any other word means the worst first."""
    rows, column = worst_first(rows), sort.removeprefix("-")
    if column == "name":
        rows = natural_order(rows)
    elif column in ("n", "accuracy"):
        rows = rows.sort(column, descending=column == "n", maintain_order=True)
    if sort.startswith("-"):
        rows = rows.reverse()
    # A stratum without a labelled case is neither the best nor the worst.
    unknown = pl.col("n") == 0
    return rows.sort(unknown, maintain_order=True) if column == "accuracy" else rows


def matching(rows: pl.DataFrame, search: str) -> pl.DataFrame:
    """The strata whose name holds every word of the search, whatever its case and accents.

    The very name comes first, then names that hold the words as they were typed, then the rest.
    """
    phrase = pl.select(_spelt_plainly(pl.lit(search[:MAX_SEARCH]))).item()
    if not phrase:
        return rows
    name, stratum = pl.col("_name"), _spelt_plainly(pl.col("stratum"))
    rows = rows.with_columns(_name=_spelt_plainly(pl.concat_str("by", "stratum", separator=" ")))
    rows = rows.filter(name.str.contains(word, literal=True) for word in phrase.split())
    inexact = (name != phrase) & (stratum != phrase)
    scattered = ~name.str.contains(phrase, literal=True)
    return rows.sort(inexact, scattered, maintain_order=True).drop("_name")


def _folded(text: pl.Expr) -> pl.Expr:
    bare = text.str.normalize("NFKD").str.replace_all(r"\p{Mn}", "").str.to_lowercase()
    return bare.str.replace_many(_PLAIN_LETTERS)


def _spelt_plainly(text: pl.Expr) -> pl.Expr:
    """One spelling for "Site = Zürich", "site=zurich" and "site zurich"."""
    return (
        _folded(text)
        .str.replace_all(r"(^|[^<>])=|\s", "$1 ")
        .str.replace_all(" +", " ")
        .str.strip_chars()
    )


def _padded(text: pl.Expr) -> pl.Expr:
    """Every run of digits at one width, so that text sorts as its numbers do."""
    widened = _folded(text).str.replace_all("[0-9]+", "0" * _DIGITS + "$0")
    return widened.str.replace_all(f"0*([0-9]{{{_DIGITS},}})", "$1")
