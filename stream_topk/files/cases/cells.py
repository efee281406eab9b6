"""Cells of text to numbers, flags, ids, lists and maps, a column at a time.

Columns that are already typed pass through. An error's row is its place in the column.
"""

import ast
import json
from collections.abc import Callable
from contextlib import suppress

import polars as pl

from stream_topk.errors import InputError

JSON_NAN = "\ufdd0NaN"
"""Stands for JSON's bare NaN, which as an id or a stratum is null. No text has a noncharacter."""
NUMBER = (
    r"(?i)^\s*[-+\u2212]?(\d+[.]?\d*(e[-+]?\d+)?|[.]\d+(e[-+]?\d+)?|\ufdd0?nan|inf|infinity)\s*$"
)
GRADE = r"(?i)^(-?\d(\.\d+)?|true|false|yes|no)$"
ENTRIES = r"^\s*[\[(]\s*\{"

_NULLS = ["", "null", "none", "na", "n/a", "<na>"]
_TRUE, _FALSE = ["true", "yes", "y", "t"], ["false", "no", "n", "f"]
_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_NUMPY_SCALAR = rf"np\.\w+\(({_QUOTED}|[^()]*)\)"
_BRACKETED = r"(?s)^\s*(\[.*\]|\(.*\)|\{.*\})\s*$"
# Stricter than brackets alone, which SMILES such as [NH4+] also have.
_SURELY_A_LIST = rf"^[\[({{]\s*((np\.\w+\()?({_QUOTED}|-?[\d.]+|null|None)\)?[\s,]*)*[\])}}]$"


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
        items = change(lists.explode(empty_as_null=False, keep_nulls=False))
    except InputError as error:
        row = None if error.row is None else ends.search_sorted(error.row, side="right")
        raise InputError(error.problem, error.argument, row) from None
    if (width := lengths.max()) and width == lengths.min() and not lists.null_count():
        return items.reshape((len(lists), -1)).arr.to_list()
    filled = lengths.fill_null(0) > 0
    owners = filled.arg_true().repeat_by(lengths.filter(filled)).explode(empty_as_null=False)
    grouped = pl.DataFrame({"owner": owners.set_sorted(), "items": items})
    rebuilt = grouped.group_by("owner", maintain_order=True).agg("items")["items"]
    rebuilt = rebuilt.append(pl.Series([[], None], dtype=rebuilt.dtype))
    nothing = len(rebuilt) - 2 + lengths.is_null().cast(pl.Int64)
    return rebuilt.gather((filled.cast(pl.Int64).cum_sum() - 1).zip_with(filled, nothing))


def numbers(cells: pl.Series, argument: str, decimal_comma: bool = False) -> pl.Series:
    """Numbers, or lists of them. An empty cell, NA and null are null."""
    if is_list(cells.dtype):
        inner = cells.dtype.inner  # type: ignore[attr-defined]
        return each(cells, lambda items: numbers(items, argument)) if is_text(inner) else cells
    if not is_text(cells.dtype):
        return cells.cast(pl.Float64) if cells.dtype.is_decimal() else cells
    cells = cells.cast(pl.String)
    values = cells.cast(pl.Float64, strict=False)
    if values.null_count() == cells.null_count():
        return values
    text = cells.str.strip_chars().str.replace_many(["\u2212", JSON_NAN], ["-", "nan"])
    text = text.str.replace(",", ".", literal=True) if decimal_comma else text
    values = text.cast(pl.Float64, strict=False)
    bad = values.is_null() & ~text.str.to_lowercase().is_in(_NULLS)
    refuse(bad, cells, "is not a number", argument)
    return values


def flags(cells: pl.Series, argument: str) -> pl.Series:
    """True for true, yes, and grades above 0."""
    if is_text(cells.dtype):
        words = dict.fromkeys(_TRUE, "1") | dict.fromkeys(_FALSE, "0")
        cells = numbers(cells.cast(pl.String).str.to_lowercase().replace(words), argument)
    return cells.cast(pl.Float64).fill_nan(None) > 0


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


def flat(cells: pl.Series) -> pl.Series:
    """Every value, or every item of every list, without nulls."""
    return (cells.explode() if is_list(cells.dtype) else cells).drop_nulls()


def are_grades(text: pl.Series) -> bool:
    """Whether these could say how right a candidate is."""
    return text.str.contains(GRADE).all()


def as_text(cells: pl.Series) -> pl.Series:
    """Ids, or lists of them, as text."""
    return cells.cast(pl.List(pl.String)) if is_list(cells.dtype) else ids(cells).cast(pl.String)


def as_lists(cells: pl.Series) -> pl.Series:
    """A list of one for each single value. Null stays null."""
    if is_list(cells.dtype):
        return cells.arr.to_list() if isinstance(cells.dtype, pl.Array) else cells
    return pl.select(pl.when(cells.is_not_null()).then(pl.concat_list(cells))).to_series()


def looks_listed(cells: pl.Series) -> bool:
    """Whether these cells are lists in brackets, and not ids that happen to have them."""
    cells = cells.drop_nulls()
    listed = cells.str.contains(_BRACKETED) & cells.str.contains(f"{_SURELY_A_LIST}|,|^.\\s*['\"]")
    return listed.any()


def split_scores(cells: pl.Series, separator: str | None, decimal_comma: bool) -> pl.Series:
    """Lists of numbers, in brackets or not, parted by commas, semicolons, bars or spaces."""
    if not decimal_comma and (lists := _from_json(cells, pl.Float64())) is not None:
        return lists
    text = _unwrapped(cells)
    cut = text.str.contains(r"^[\[({]") & ~text.str.contains(r"[\])}]\s*$")
    refuse(cut, cells, "is not a whole list", "scores")
    text = text.str.strip_chars("[](){} \t\n")
    if separator:
        text = text.str.replace_all(separator, "|", literal=True)
    if decimal_comma:
        commas = text.str.contains(r"[;|\s]") & ~text.str.contains(".", literal=True)
        text = text.str.replace_all(r"(\d),(\d)", "$1.$2").zip_with(commas.fill_null(False), text)
    return numbers(text.str.extract_all(r"""[^,;|\s"']+"""), "scores")


def split_ids(cells: pl.Series, separator: str | None, argument: str) -> pl.Series:
    """Lists as JSON, Python or NumPy write them or, given a separator, without brackets."""
    cells = cells.cast(pl.String)
    if separator == " ":
        return cells.str.extract_all(r"\S+")
    if separator:
        return each(
            cells.str.split(separator), lambda items: items.str.strip_chars().replace("", None)
        )
    refuse(~cells.str.contains(_BRACKETED), cells, "is not a whole list, as others are", argument)
    if (lists := _from_json(cells, pl.String())) is not None:
        return lists
    inside = _unwrapped(cells).str.strip_chars().str.slice(1).str.head(-1)
    by_comma = inside.str.extract_all(rf"{_QUOTED}|[^,\s][^,]*")
    by_space = inside.str.extract_all(rf"{_QUOTED}|\S+")
    items = by_comma.zip_with(inside.str.contains(",").fill_null(False), by_space)
    return each(items, lambda items: _items(items, argument))


def split_labels(cells: pl.Series, separator: str | None) -> pl.Series:
    """Labels, of which any may be a list of acceptable answers."""
    cells = ids(cells)
    if cells.dtype != pl.String:
        return cells
    if separator and cells.str.contains(separator, literal=True).any():
        return split_ids(cells, separator, "labels")
    listed = cells.str.contains(_SURELY_A_LIST).fill_null(False)
    if not listed.any():
        return cells
    lists = split_ids(cells.zip_with(listed, cells.clear(len(cells))), None, "labels")
    return lists.zip_with(listed, as_lists(cells))


def split_maps(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The candidates and scores of {"cat": 0.7, ...} or [["cat", 0.7], ...]."""
    refuse(~cells.str.contains(_BRACKETED), cells, "is not a whole map, as others are", "scores")
    words = _unwrapped(cells).str.extract_all(rf"{_QUOTED}|[^\s,:\[\](){{}}]+")
    refuse(words.list.len() % 2 == 1, cells, "does not pair candidates with scores", "scores")
    words = each(words, lambda items: _items(items, "scores"))
    return words.list.gather_every(2), words.list.gather_every(2, offset=1)


def split_entries(cells: pl.Series) -> pl.Series:
    """Lists such as [{"label": "cat", "score": 0.7}, ...], with every field as text."""
    whole = cells.str.contains(_BRACKETED) & cells.str.contains(rf"{ENTRIES}|^.\s*.$")
    refuse(~whole, cells, "is not a whole list of entries, as others are", "scores")
    entries = cells.str.extract_all(rf"""\{{(?:{_QUOTED}|[^{{}}"'])*\}}""")
    return each(entries, _fields)


def _fields(entries: pl.Series) -> pl.Series:
    keys, values = split_maps(entries)
    refuse(keys != keys.head(1), entries, "does not have the fields of the others", "scores")
    fields = {key: values.list.get(place) for place, key in enumerate(keys[0])}
    return pl.DataFrame(fields).to_struct()


def refuse(bad: pl.Series, cells: pl.Series, problem: str, argument: str) -> None:
    if bad.any():
        row = bad.arg_true()[0]
        raise InputError(f"{cells[row]!r:.60} {problem}", argument, row)


def _from_json(cells: pl.Series, item: pl.DataType) -> pl.Series | None:
    """The quick way, for cells that are all JSON."""
    try:
        lists = cells.cast(pl.String).str.json_decode(pl.List(item))
    except pl.exceptions.PolarsError:
        return None
    # Polars decodes the cells as one text, so "[1],[2]" would become two rows.
    return lists if len(lists) == len(cells) else None


def _unwrapped(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String).str.replace_all(_NUMPY_SCALAR, "$1")


def _items(items: pl.Series, argument: str) -> pl.Series:
    items = items.str.strip_chars_end()
    refuse(items == "...", items, "shows that the list was shortened for printing", argument)
    quoted = items.str.contains(f"^(?:{_QUOTED})$")
    text = items.str.slice(1).str.head(-1).zip_with(quoted, items)
    escaped = (quoted & items.str.contains("\\", literal=True)).arg_true()
    if len(escaped):
        text = text.scatter(escaped, [_unescape(item) for item in items.gather(escaped)])
    return text.set(items.is_in(["null", "None"]), None)


def _unescape(item: str) -> str:
    """Text in JSON's quotes, or in Python's."""
    with suppress(ValueError):
        return str(json.loads(item))
    with suppress(ValueError, SyntaxError):
        return str(ast.literal_eval(item))
    return item[1:-1]
