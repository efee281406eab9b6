"""Cells of text to numbers, grades and ids, a column at a time.

Columns that are already typed pass through. An error's row is its place in the column.
"""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl
import pyarrow as pa

from stream_topk.errors import InputError

JSON_NAN = "\ufdd0NaN"
"""Stands for JSON's bare NaN, which as an id or a stratum is null. No text has a noncharacter."""
NUMBER = (
    r"(?i)^\s*[-+\u2212]?(\d+[.]?\d*(e[-+]?\d+)?|[.]\d+(e[-+]?\d+)?|\ufdd0?nan|inf|infinity)\s*$"
)
GRADE = r"(?i)^(-?\d(\.\d+)?|true|false|yes|no)$"
GROUPED_DIGITS = r"^-?[1-9]\d{0,2}((,\d{3})+(\.\d+)?|(\.\d{3})+,\d+|(\s\d{3})+[.,]\d+)$"
FLOAT_TAIL = r"^(-?\d+)[.,]0+$"

_NULLS = ["", "null", "none", "na", "n/a", "<na>"]
_TRUE, _FALSE = ["true", "yes", "y", "t"], ["false", "no", "n", "f"]


def is_text(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.String | pl.Categorical | pl.Enum | pl.Binary)


def is_list(dtype: pl.DataType) -> bool:
    return isinstance(dtype, pl.List | pl.Array)


def each(lists: pl.Series, change: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Apply a change of a flat column to all the items of a list column at once."""
    if not is_list(lists.dtype):
        return change(lists)
    lists = as_lists(lists)
    lengths = lists.list.len()
    ends = lengths.fill_null(0).cast(pl.Int64).cum_sum()
    try:
        items = change(items_of(lists))
    except InputError as error:
        row = None if error.row is None else ends.search_sorted(error.row, side="right")
        raise InputError(error.problem, error.argument, row) from None
    return cut(items, ends, lists.is_not_null() if lists.null_count() else None)


def cut(items: pl.Series, ends: pl.Series, present: pl.Series | None = None) -> pl.Series:
    """Items as lists that end at these places, without a copy. The lists not `present` are null."""
    offsets = pl.Series(np.append(0, ends.to_numpy().astype(np.int64))).to_arrow()
    values = items.alias("").rechunk().to_arrow(compat_level=pl.CompatLevel.newest())
    mask = None if present is None else (~present).alias("").rechunk().to_arrow()
    return pl.Series(items.name, pa.LargeListArray.from_arrays(offsets, values, mask=mask))


def items_of(lists: pl.Series) -> pl.Series:
    """Every item of every list, nulls included."""
    return lists.explode(empty_as_null=False, keep_nulls=False)


def keep(lists: pl.Series, wanted: pl.Series) -> pl.Series:
    """Lists with only the items that `wanted`, one flag for each of `items_of`, marks."""
    wanted = wanted.fill_null(False)
    kept = pl.concat([pl.Series([0]), wanted.cast(pl.Int64).cum_sum()])
    ends = kept.gather(lists.list.len().fill_null(0).cum_sum())
    present = lists.is_not_null() if lists.null_count() else None
    return cut(items_of(lists).filter(wanted), ends, present)


def side_by_side(columns: Sequence[pl.Series]) -> pl.Series:
    """Columns as one column of arrays."""
    kinds = [pl.DataFrame(schema={"cell": dtype}) for dtype in {each.dtype for each in columns}]
    common = pl.concat(kinds, how="vertical_relaxed").dtypes[0]
    frame = pl.DataFrame({str(place): each.cast(common) for place, each in enumerate(columns)})
    return frame.select(pl.concat_arr(pl.all())).to_series()


def numbers(cells: pl.Series, argument: str, decimal_comma: bool = False) -> pl.Series:
    """Numbers, or lists of them. An empty cell, NA and null are null."""
    if is_list(cells.dtype):
        inner = cells.dtype.inner  # type: ignore[attr-defined]
        if not is_text(inner):
            return cells
        return each(cells, lambda items: numbers(items, argument, decimal_comma))
    if not is_text(cells.dtype):
        return cells.cast(pl.Float64) if cells.dtype.is_decimal() else cells
    cells = cells.cast(pl.String)
    values = cells.cast(pl.Float64, strict=False)
    if values.null_count() == cells.null_count():
        return values
    text = cells.str.strip_chars().str.replace_many(["\u2212", JSON_NAN], ["-", "nan"])
    # With both marks, as in 1,204.5 or 1.204,5, the first can only group thousands.
    text = text.str.replace_all(",", "").zip_with(_has(text, r"^-?\d{1,3}(,\d{3})+\.\d+$"), text)
    grouped = _has(text, r"^-?\d{1,3}(\.\d{3})+,\d+$")
    text = text.str.replace_many([".", ","], ["", "."]).zip_with(grouped, text)
    grouped = _has(text, r"^-?\d{1,3}(\s\d{3})+[.,]\d+$")
    text = text.str.replace_all(r"\s", "").str.replace(",", ".").zip_with(grouped, text)
    text = text.str.replace(",", ".", literal=True) if decimal_comma else text
    values = text.str.replace(r"(\d)\s?%$", "${1}e-2").cast(pl.Float64, strict=False)
    bad = values.is_null() & ~text.str.to_lowercase().is_in(_NULLS)
    refuse(bad, cells, "is not a number", argument)
    return values


def grades(cells: pl.Series, argument: str) -> pl.Series:
    """How right each candidate is. True and yes are 1, and what is not above 0 is wrong."""
    if is_list(cells.dtype):
        return each(cells, lambda items: grades(items, argument))
    if cells.dtype.is_nested():
        raise InputError("needs one grade for each candidate", argument)
    if is_text(cells.dtype):
        words = dict.fromkeys(_TRUE, "1") | dict.fromkeys(_FALSE, "0")
        text = cells.cast(pl.String).str.to_lowercase().replace(words)
        cells = numbers(text, argument, decimal_comma=True)
    return cells.cast(pl.Float64).fill_nan(None)


def ids(cells: pl.Series) -> pl.Series:
    """Text or integers. A float column is one of integers that was given gaps."""
    if cells.dtype.is_float():
        cells = cells.fill_nan(None)
        whole = cells.cast(pl.Int64, strict=False)
        return whole if whole.eq_missing(cells).all() else cells
    if not is_text(cells.dtype):
        return cells
    cells = cells.cast(pl.String)
    return cells.replace(JSON_NAN, None) if (cells == JSON_NAN).any() else cells


def untailed(cells: pl.Series) -> pl.Series:
    """Text, or lists of it, with 3.0 as 3."""
    if getattr(cells.dtype, "inner", cells.dtype) != pl.String:
        return cells
    return each(cells, lambda items: items.str.replace(FLOAT_TAIL, "$1"))


def composed(cells: pl.Series) -> pl.Series:
    """Text, or lists of it, with each accent joined to its letter. macOS writes them apart."""
    if getattr(cells.dtype, "inner", cells.dtype) != pl.String:
        return cells
    return each(cells, lambda text: text if is_ascii(text) else text.str.normalize("NFC"))


def is_ascii(text: pl.Series) -> bool:
    return text.str.len_bytes().equals(text.str.len_chars())


def flat(cells: pl.Series) -> pl.Series:
    """Every value, or every item of every list, without nulls."""
    return (items_of(cells) if is_list(cells.dtype) else cells).drop_nulls()


def are_grades(text: pl.Series) -> bool:
    """Whether these could say how right a candidate is."""
    return text.str.contains(GRADE).all()


def as_text(cells: pl.Series) -> pl.Series:
    """Ids, or lists of them, as text."""
    return each(cells, lambda items: ids(items).cast(pl.String))


def as_lists(cells: pl.Series) -> pl.Series:
    """A list of one for each single value. Null stays null."""
    if is_list(cells.dtype):
        return cells.arr.to_list() if isinstance(cells.dtype, pl.Array) else cells
    return pl.select(pl.when(cells.is_not_null()).then(pl.concat_list(cells))).to_series()


def refuse(bad: pl.Series, cells: pl.Series, problem: str, argument: str) -> None:
    if bad.any():
        row = bad.arg_true()[0]
        raise InputError(f"{cells[row]!r:.60} {problem}", argument, row)


def _has(text: pl.Series, pattern: str) -> pl.Series:
    return text.str.contains(pattern).fill_null(False)
