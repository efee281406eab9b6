"""Cells that pair ids with numbers: maps, lists of pairs, and lists of records."""

import re
from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from stream_topk.errors import InputError
from stream_topk.files.cases import cells, literals
from stream_topk.files.infer.names import precedence, usual_role, word

_ID_FIELDS = ("candidate", "id", "label", "key", "name", "token_str", "text", "answer")
_OTHER_SCORES = ("value", "sim")
_GRADES = ("grade", "rating", "has_answer", "hasanswer")
_CELLS_JUDGED = 200


class EntryFields(NamedTuple):
    """The fields to take from records such as {"label": "cat", "score": 0.7}."""

    id: str
    score: str | None
    grade: str | None
    trimmed: bool = False
    """Whether to drop the space that a tokenizer puts before a word."""


def are_scored(dtype: pl.DataType) -> bool:
    """Whether this is the type of lists of records with a score."""
    entry = getattr(dtype, "inner", None)
    fields = entry.fields if isinstance(entry, pl.Struct) else ()
    return any(usual_role(each.name) == "scores" for each in fields)


def choose_fields(
    first: pl.Series, fit: Callable[[pl.Series], int], labels: bool = False, scored: bool = False
) -> EntryFields | None:
    """None if these cells are not lists of records.

    `fit` says how many answers are among some ids, and `scored` that the scores are elsewhere.
    """
    records = _as_records(first.head(_CELLS_JUDGED))
    if records is None:
        return None
    flat = cells.items_of(records).struct.unnest().select(pl.exclude(pl.List, pl.Struct))
    text = {each.name: cells.as_text(each).drop_nulls() for each in flat}
    scores = [name for name in text if usual_role(name) == "scores" or word(name) in _OTHER_SCORES]
    grades = [name for name in text if usual_role(name) == "relevant" or word(name) in _GRADES]
    fractions = [name for name in text if text[name].str.contains(r"^-?\d*\.\d+(e-?\d+)?$").all()]
    others = [name for name in text if name not in (*scores, *grades)]
    usual = [name for each in _ID_FIELDS for name in others if word(name) == each]
    usual += [name for name in others if usual_role(name) == "candidates"]
    ids = [*usual, *(name for name in others if name not in (*usual, *fractions, "rank"))]
    if not ids:
        raise InputError("has entries with no field for the candidate")
    best = max(ids, key=lambda name: fit(text[name]) > 0)
    if labels:
        numbers = [name for name in others if name != best and len(text) == 2]
        return EntryFields(best, None, next(iter([*grades, *scores, *numbers]), None))
    unknown = [name for name in fractions if name not in scores and len(text[name])]
    if unknown and not (scores or scored):
        raise InputError(f"has entries without a score; name it, as in --scores {unknown[0]}")
    score = None if scored else min(scores, key=precedence, default=None)
    return EntryFields(best, score, next(iter(grades), None), word(best) == "token_str")


def fields_of(values: pl.Series, fields: EntryFields) -> dict[str, pl.Series]:
    """The lists of each field, under the names id, score and grade."""
    taken = {role: name for role in ("id", "score", "grade") if (name := getattr(fields, role))}
    records = _as_records(values)
    if records is None:
        # No cell of this block has an entry.
        return dict.fromkeys(taken, literals.split_ids(values, None, "candidates"))
    lists = {
        role: records.list.eval(pl.element().struct.field(name)) for role, name in taken.items()
    }
    if fields.trimmed:
        lists["id"] = cells.each(lists["id"], lambda ids: ids.str.strip_chars())
    return lists


def pairs_of(maps: pl.Series) -> tuple[pl.Series, pl.Series]:
    """The ids and the numbers of a column of maps, or of lists of pairs."""
    if cells.is_text(maps.dtype):
        return _id_first(*literals.split_maps(maps.cast(pl.String)))
    if isinstance(maps.dtype, pl.Map):
        return maps.map.keys(), maps.map.values()
    if isinstance(maps.dtype, pl.Struct):
        names = pl.Series([maps.struct.fields]).new_from_index(0, len(maps))
        return names, cells.as_lists(cells.side_by_side(maps.struct.unnest().get_columns()))
    first, second = (pl.element().list.get(place, null_on_oob=True) for place in (0, 1))
    return _id_first(cells.as_lists(maps).list.eval(first), cells.as_lists(maps).list.eval(second))


def _id_first(left: pl.Series, right: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Pairs may as well be written (0.7, "cat")."""
    ours, theirs = (cells.flat(side.head(_CELLS_JUDGED)).to_list() for side in (left, right))
    fraction = re.compile(r"-?\d*\.\d+(e-?\d+)?|-?\de-\d+")
    swapped = (
        ours and all(map(fraction.fullmatch, ours)) and not any(map(fraction.fullmatch, theirs))
    )
    return (right, left) if swapped else (left, right)


def _as_records(values: pl.Series) -> pl.Series | None:
    if cells.is_text(values.dtype):
        text = values.cast(pl.String)
        return literals.split_entries(text) if text.str.contains(literals.ENTRIES).any() else None
    listed = isinstance(getattr(values.dtype, "inner", None), pl.Struct)
    return cells.as_lists(values) if listed else None
