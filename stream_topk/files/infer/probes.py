"""What a column holds, judged by its type or by its first values."""

from collections.abc import Sequence
from contextlib import suppress
from enum import Enum, auto
from itertools import chain

import numpy as np
import polars as pl

from stream_topk.batch.batch import Array
from stream_topk.errors import InputError
from stream_topk.files.cases import cells, literals
from stream_topk.files.formats.table import FileTable
from stream_topk.files.infer.names import fold

_MAP = r"^\s*(\{.*:|\[\s*[\[({])"
_FRACTION = r"(?i)^[-+]?(\d*[.,]\d*[1-9]\d*(e[-+]?\d+)?|[\d.]+e-\d+)$"
_PAIR = r"[\w-]+[ :]-?(\d*\.\d+(e-?\d+)?|[01]|\de-\d+)"
_PAIRS = rf"^{_PAIR}([ ,;|]+{_PAIR})+$"
_CELLS_JUDGED = 50
_SEVERAL_NUMBERS = r"^(\[|tensor\(\[|array\(|c\()|[\w.][,;|\s]+[-+\w.]"
# Bars are rare in ids. The others also occur in names and InChIs, so they need evidence.
_SURE_MARKS, _OTHER_MARKS = "|", ";, "
_NO_VALUE = ["", "NA", "N/A", "<NA>", "null", "None"]
_MOST_IDS_KEPT = 1 << 20


class Cell(Enum):
    """What a cell of scores, candidates, labels or grades holds."""

    ONE = auto()
    LIST = auto()
    MAP = auto()


def holds(table: FileTable, column: str, role: str) -> Cell:
    dtype = table.schema[column]
    inner = getattr(dtype, "inner", None)
    if isinstance(dtype, pl.Map | pl.Struct) or isinstance(inner, pl.Struct):
        return Cell.MAP
    if cells.is_list(dtype):
        return Cell.MAP if inner == pl.List(pl.String) else Cell.LIST
    if not cells.is_text(dtype):
        return Cell.ONE
    text = head_text(table, column) if role == "label" else sample(table, column)
    if text.is_empty():
        return Cell.ONE if role == "label" else Cell.LIST
    if text.str.contains(_MAP).any() and (
        role == "scores" or text.str.contains(r"""['"][,:]|\d[,:]""").any()
    ):
        return (
            Cell.MAP if role != "label" or text.str.contains(r"^[\[{].*[\]}]$").all() else Cell.ONE
        )
    if (
        role == "candidates"
        and text.str.contains(_PAIRS).all()
        and text.str.contains(r"\.\d").any()
    ):
        return Cell.MAP
    if role != "scores":
        return Cell.LIST if literals.looks_listed(text) else Cell.ONE
    text = text.str.replace(r"^([^.,]*),([^.,]*)$", "$1.$2") if table.decimal_comma else text
    # A stray word, or a mark between thousands, is among single numbers no sign of lists.
    single = text.str.contains(cells.NUMBER).sum()
    several = text.str.contains(_SEVERAL_NUMBERS) & ~text.str.contains(cells.GROUPED_DIGITS)
    return Cell.LIST if several.sum() > single / 10 else Cell.ONE


def separator(table: FileTable, candidates: str, answers: pl.Series, listed: bool) -> str | None:
    """The mark between candidates that have no brackets. `listed`: their scores are lists."""
    text = sample(table, candidates)
    for mark in _SURE_MARKS + _OTHER_MARKS:
        share = text.str.contains(mark, literal=True).sum() / max(1, len(text))
        in_no_id = len(answers) and not answers.str.contains(mark, literal=True).any()
        if share and (listed or mark in _SURE_MARKS or (share >= 0.5 and in_no_id)):
            return mark
    return None


def lists(table: FileTable, column: str, mark: str | None = None) -> pl.Series | None:
    """A column's first cells as lists of text, if they are flat lists."""
    values = table.head([column])[column].head(_CELLS_JUDGED)
    if cells.is_list(values.dtype):
        nested = values.dtype.inner.is_nested()  # type: ignore[attr-defined]
        return None if nested else cells.as_lists(values).cast(pl.List(pl.String))
    if cells.is_text(values.dtype):
        with suppress(InputError):
            if literals.looks_listed(values.cast(pl.String)):
                return literals.split_ids(values, None, column)
            if mark:
                return literals.split_ids(values, mark, column)
    return None


def items(table: FileTable, column: str) -> pl.Series:
    """A column's first values, or the items of its first lists, as text."""
    if (listed := lists(table, column)) is not None:
        return cells.flat(listed)
    return head_text(table, column)


def has_fractions(values: pl.Series) -> bool:
    """Whether this text is of numbers, not all whole, as scores are and ids are not."""
    numbers = values.str.replace(",", ".").str.contains(cells.NUMBER) | values.is_in(_NO_VALUE)
    return values.str.contains(_FRACTION).any() and 2 * numbers.sum() > len(values)


def overlap(values: pl.Series | Sequence[str], answers: pl.Series) -> int:
    """How many of the answers are among these values."""
    ours = {fold(each).removesuffix(".0") for each in set(values)}
    return sum(fold(each).removesuffix(".0") in ours for each in answers)


def matrix(table: FileTable, columns: Sequence[str]) -> tuple[list[str], Array]:
    """Those of these columns that hold numbers, and their first rows. A gap is NaN."""
    flat = [name for name in columns if not table.schema[name].is_nested()]
    head = table.head(flat).head(4 * _CELLS_JUDGED)
    if not head.width or not head.height:
        return flat, np.zeros((0, len(flat)))
    fit = [each for each in head if each.dtype.is_numeric() or each.dtype in (pl.String, pl.Null)]
    if not fit:
        return [], np.zeros((head.height, 0))
    text = pl.concat([each.alias("").cast(pl.String) for each in fit], rechunk=True)
    plain = text.str.replace_many([",", "%", "\u2212", cells.JSON_NAN], [".", "e-2", "-", "nan"])
    values = plain.cast(pl.Float64, strict=False)
    words = (values.is_null() & ~text.is_in(_NO_VALUE)).fill_null(False)
    shape = (len(fit), head.height)
    # A stray word is an error to locate later.
    numbers = values.is_not_null().to_numpy().reshape(shape).sum(1)
    numeric = words.to_numpy().reshape(shape).sum(1) <= numbers
    names = [each.name for each, kept in zip(fit, numeric, strict=True) if kept]
    return names, values.to_numpy().reshape(shape)[numeric].T


def has_spaced_ids(table: FileTable, column: str) -> bool:
    """Whether these lists or maps have ids that start with a space, as tokens of text do."""
    return sample(table, column).str.contains(r"""[\[({,]\s*["'] [^\s"']""").any()


def has_grades(table: FileTable, column: str) -> bool:
    return not table.schema[column].is_nested() and cells.are_grades(sample(table, column))


def has_repeats(table: FileTable, column: str) -> bool:
    """Whether any value of the whole column repeats. Of very many, a share by hash is watched."""
    seen, shift = pl.Series(dtype=pl.UInt64), 0
    for block in chain([table.head([column])], [None], table.blocks([column])):
        if block is None:
            seen = seen.clear()
            continue
        seen = pl.concat([seen, block[column].drop_nulls().hash()])
        shift += len(seen) > _MOST_IDS_KEPT
        seen = seen.filter(seen % (1 << shift) == 0)
        if seen.n_unique() < len(seen):
            return True
    return False


def head_text(table: FileTable, column: str) -> pl.Series:
    """The values of a column's first rows, as text."""
    return _text(table.head([column])[column])


def sample(table: FileTable, column: str) -> pl.Series:
    """Some of a column's first values as text, however far down they are."""
    blocks = chain([table.head([column])], table.blocks([column]))
    values = (_text(block[column]) for block in blocks)
    return next((each for each in values if len(each)), pl.Series(dtype=pl.String))


def _text(values: pl.Series) -> pl.Series:
    values = cells.flat(values)
    return pl.Series(dtype=pl.String) if values.dtype.is_nested() else cells.as_text(values)
