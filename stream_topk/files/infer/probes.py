"""What a column holds, judged by its type or, for text, by its first values."""

from enum import Enum, auto
from itertools import chain

import polars as pl

from stream_topk.files.cases import cells
from stream_topk.files.formats.table import FileTable

_MAP = r"^\s*(\{.*:|\[\s*[\[({])"
_FRACTION = r"^-?\d*[.,]\d*[1-9]\d*([eE][-+]?\d+)?$"
_CELLS_JUDGED = 20
_SEVERAL_NUMBERS = r"^\[|[\w.][,;|\s]+[-+\w.]"
# Bars are rare in ids. The others also occur in names and InChIs, so they need evidence.
_SURE_MARKS, _OTHER_MARKS = "|", ";, "


class Cell(Enum):
    """What a cell of scores or candidates holds."""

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
    text = sample(table, column)
    if text.is_empty():
        return Cell.LIST
    if text.str.contains(_MAP).any() and (
        role == "scores" or text.str.contains("""['"],|\\d,""").any()
    ):
        return Cell.MAP
    if role == "candidates":
        return Cell.LIST if cells.looks_listed(text) else Cell.ONE
    text = text.str.replace(r"^([^.,]*),([^.,]*)$", "$1.$2") if table.decimal_comma else text
    # A stray word among single numbers is an error to locate, not a sign of lists.
    several = text.str.contains(_SEVERAL_NUMBERS).sum()
    return Cell.LIST if several > text.str.contains(cells.NUMBER).sum() / 10 else Cell.ONE


def separator(table: FileTable, candidates: str, label: str | None, listed: bool) -> str | None:
    """The mark between candidates that have no brackets. `listed`: their scores are lists."""
    text, answers = sample(table, candidates), sample(table, label)
    for mark in _SURE_MARKS + _OTHER_MARKS:
        share = text.str.contains(mark, literal=True).sum() / max(1, len(text))
        in_no_id = len(answers) and not answers.str.contains(mark, literal=True).any()
        if share and (listed or mark in _SURE_MARKS or (share >= 0.5 and in_no_id)):
            return mark
    return None


def has_fractions(table: FileTable, column: str) -> bool:
    return sample(table, column).str.contains(_FRACTION).any()


def has_only_fractions(table: FileTable, column: str) -> bool:
    """Whether these lists are of bare numbers, not all whole, as scores are."""
    values = cells.flat(table.head([column])[column].head(_CELLS_JUDGED))
    if values.dtype.is_float():
        return (values != values.round()).any()
    if not cells.is_text(table.schema[column]):
        return False
    items = cells.flat(values.cast(pl.String).str.extract_all(r"[^\s,;|\[\]]+"))
    return items.str.contains(cells.NUMBER).all() and items.str.contains(_FRACTION).any()


def has_spaced_ids(table: FileTable, column: str) -> bool:
    """Whether these lists or maps have ids that start with a space, as tokens of text do."""
    return sample(table, column).str.contains(r"""[\[({,]\s*["'] [^\s"']""").any()


def has_grades(table: FileTable, column: str) -> bool:
    return cells.are_grades(sample(table, column))


def has_repeats(table: FileTable, column: str) -> bool:
    return sample(table, column).is_duplicated().any()


def sample(table: FileTable, column: str | None) -> pl.Series:
    """Some of a column's first values, as text."""
    nothing = pl.Series(dtype=pl.String)
    if column is None:
        return nothing
    blocks = chain([table.head([column])], table.blocks([column]))
    values = (cells.flat(cells.as_text(block[column])) for block in blocks)
    return next((each for each in values if len(each)), nothing)
