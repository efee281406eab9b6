"""Lists and maps that are written in a cell of text, as JSON, Python, NumPy, R or by hand."""

import ast
import json
from contextlib import suppress

import polars as pl

from stream_topk.files.cases.cells import as_lists, each, ids, numbers, refuse

ENTRIES = r"^\s*[\[(]\s*\{"

_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_NUMPY_SCALAR = rf"(?:np\.\w+|tensor)\(({_QUOTED}|[^(),\[\]]*)(?:,[^()]*)?\)"
_BRACKETED = r"(?s)^\s*(\[.*\]|\(.*\)|\{.*\})\s*$"
# Stricter than brackets alone, which SMILES such as [NH4+] also have.
_SURELY_A_LIST = rf"^[\[({{]\s*((np\.\w+\()?({_QUOTED}|-?[\d.]+|null|None)\)?[\s,]*)*[\])}}]$"
# What PyTorch, NumPy and R print around a list.
_CALL = r"(?s)^\s*(?:(?:tensor|array)\(\s*(\[.*\])[^\[\]]*\)|c(\(.*\)))\s*$"


def uncalled(cells: pl.Series) -> pl.Series:
    """tensor([1, 2]) as [1, 2]."""
    cells = cells.cast(pl.String)
    return cells.str.replace(_CALL, "$1$2") if cells.str.ends_with(")").any() else cells


def bare(cells: pl.Series) -> pl.Series:
    """Single ids, with tensor(4) as 4."""
    cells = ids(cells)
    wrapped = cells.dtype == pl.String and cells.head(1).str.starts_with("tensor(").any()
    return _unwrapped(cells) if wrapped else cells


def looks_listed(cells: pl.Series) -> bool:
    """Whether these cells are lists in brackets, and not ids that happen to have them."""
    cells = uncalled(cells.drop_nulls())
    listed = cells.str.contains(_BRACKETED) & cells.str.contains(f"{_SURELY_A_LIST}|,|^.\\s*['\"]")
    return listed.any()


def split_scores(cells: pl.Series, separator: str | None, decimal_comma: bool) -> pl.Series:
    """Lists of numbers, in brackets or not, parted by commas, semicolons, bars or spaces."""
    if not decimal_comma and (lists := _from_json(cells, pl.Float64())) is not None:
        return lists
    text = _unwrapped(uncalled(cells))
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
    cells = uncalled(cells)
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
    if cells.str.contains(r"[)\]}]\s*$").any():
        cells = uncalled(cells).str.replace(r"^tensor\((-?\d+)[^()]*\)$", "$1")
        # An interval such as (0,10] is a name.
        listed = (cells.str.contains(_SURELY_A_LIST) & cells.str.contains(_BRACKETED)).fill_null(
            False
        )
    else:
        listed = cells.clear().is_null()
    if not listed.any():
        parted = separator and cells.str.contains(separator, literal=True).any()
        return split_ids(cells, separator, "labels") if parted else cells
    lists = split_ids(cells.zip_with(listed, cells.clear(len(cells))), None, "labels")
    return lists.zip_with(listed, as_lists(cells))


def split_maps(cells: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The candidates and scores of {"cat": 0.7, ...} or [["cat", 0.7], ...]."""
    if not cells.str.contains(r"^\s*[\[({]").any():  # cat 0.7 dog 0.3
        cells = "[" + cells.str.replace_all("[;|]", " ") + "]"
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
    names = keys.list.sort()
    refuse(names != names.head(1), entries, "does not have the fields of the others", "scores")
    if (keys == keys.head(1)).all():
        fields = {key: values.list.get(place) for place, key in enumerate(keys[0])}
    else:
        places = {key: keys.list.eval(pl.element().index_of(key)).list.first() for key in keys[0]}
        fields = {key: values.list.get(place) for key, place in places.items()}
    return pl.DataFrame(fields).to_struct()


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
